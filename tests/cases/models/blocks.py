"""Small compiled modules in two variants each, whose traced graphs differ in one way.

Each case is a function from the variant, 0 or 1, to a module. The graphs use only a matrix product,
for which Inductor builds no kernel, so a case compiles in a fraction of a second.
"""

import collections
import dataclasses
import enum
import functools
import inspect
import os
import threading
import types

import einops
import numpy as np
import torch
from torch import nn
from vllm.compilation import decorators
from vllm.compilation.backends import set_model_tag
from vllm.config import get_current_vllm_config

WIDTH = 4
GAINS = (2.0, -3.0)

# Cases in which two instances can differ, in which only two starts can, and that cannot be saved.
INSTANCE_CASES, START_CASES, TRACED_CASES = {}, {}, {}
PLUGIN_CASES = {}  # they differ by a variable of the start, and run only if they are named


def support_torch_compile(**options):
    """Older releases build a module only from a config and keywords."""

    def adapted(kind):
        own = kind.__init__
        kind.__init__ = lambda self, vllm_config, prefix, given: own(self, *given[0], **given[1])
        theirs = decorators.support_torch_compile(**options)(kind).__init__
        kind.__init__ = lambda self, *args, **kwargs: theirs(
            self, vllm_config=get_current_vllm_config(), given=(args, kwargs)
        )
        return kind

    takes_any = "old_init(self, *args" in inspect.getsource(decorators)
    return decorators.support_torch_compile(**options) if takes_any else adapted


def case(table):
    return lambda build: table.setdefault(build.__name__, build)


def times(x, weight, gain):
    return torch.addmm(x, x, weight, alpha=gain)


@support_torch_compile(dynamic_arg_dims={"x": 0})
class Block(nn.Module):
    """Multiplies by `read(self)`, which is traced with the rest."""

    def __init__(self, read=lambda self: 1.0, **attributes):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(WIDTH, WIDTH), requires_grad=False)
        self.read = read
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return times(x, self.weight, self.read(self))


@support_torch_compile(dynamic_arg_dims={"x": 0})
class Layers(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


class Gain(nn.Module):
    def __init__(self, gain=1.0):
        super().__init__()
        self.weight, self.gain = nn.Parameter(torch.randn(WIDTH, WIDTH), requires_grad=False), gain

    def forward(self, x):
        return times(x, self.weight, self.gain)


class OtherGain(Gain):
    def forward(self, x):
        return times(x, self.weight, -self.gain)


class Mode(enum.Enum):
    UP, DOWN = 1, 2


@dataclasses.dataclass
class Options:
    gain: float

    def get(self):
        return self.gain


Pair = collections.namedtuple("Pair", "gain other")
FIRST, SECOND = object(), object()


def pick(condition):
    return GAINS[0] if condition else GAINS[1]


@case(INSTANCE_CASES)
def float_attribute(v):
    return Block(lambda self: self.gain, gain=GAINS[v])


@case(INSTANCE_CASES)
def bool_or_int(v):
    return Block(lambda self: pick(self.flag is True), flag=(True, 1)[v])


@case(INSTANCE_CASES)
def string(v):
    return Block(lambda self: pick(self.kind == "gelu"), kind=("gelu", "relu")[v])


@case(INSTANCE_CASES)
def none_attribute(v):
    return Block(lambda self: pick(self.extra is None), extra=(None, 5)[v])


@case(INSTANCE_CASES)
def absent_attribute(v):
    return Block(lambda self: pick(hasattr(self, "extra")), **({}, {"extra": 1})[v])


@case(INSTANCE_CASES)
def getattr_default(v):
    return Block(lambda self: getattr(self, "gain", GAINS[0]), **({}, {"gain": GAINS[1]})[v])


@case(INSTANCE_CASES)
def enum_member(v):
    return Block(lambda self: pick(self.mode is Mode.UP), mode=list(Mode)[v])


@case(INSTANCE_CASES)
def dtype_attribute(v):
    return Block(lambda self: pick(self.kind == torch.half), kind=(torch.half, torch.int8)[v])


@case(INSTANCE_CASES)
def list_length(v):
    return Block(lambda self: sum(self.gains), gains=[1.0] * (v + 1))


@case(INSTANCE_CASES)
def dict_order(v):
    gains = dict([("a", 2.0), ("b", -3.0)][:: 1 - 2 * v])
    return Block(lambda self: next(iter(self.gains.values())), gains=gains)


@case(INSTANCE_CASES)
def dict_membership(v):
    return Block(lambda self: pick("a" in self.table), table={"ab"[v]: 1})


@case(INSTANCE_CASES)
def set_membership(v):
    return Block(lambda self: pick("a" in self.names), names={"ab"[v], "c", "d"})


@case(INSTANCE_CASES)
def dataclass_field(v):
    return Block(lambda self: self.options.gain, options=Options(GAINS[v]))


@case(INSTANCE_CASES)
def objects_made_while_tracing(v):
    return Block(lambda self: Options(Pair(self.gain, 0).gain).gain, gain=GAINS[v])


@case(INSTANCE_CASES)
def nested_object(v):
    config = types.SimpleNamespace(pairs=[Pair(GAINS[v], 0)])
    return Block(lambda self: self.config.pairs[0].gain, config=config)


@case(INSTANCE_CASES)
def lambdas_of_one_name(v):
    return Block((lambda self: 2.0, lambda self: -3.0)[v])


@case(INSTANCE_CASES)
def closure_cell(v):
    gain = GAINS[v]
    return Block(lambda self: gain)


@case(INSTANCE_CASES)
def default_argument(v):
    return Block(lambda self, gain=GAINS[v]: gain)


@case(INSTANCE_CASES)
def partial_argument(v):
    return Block(functools.partial(lambda gain, self: gain, GAINS[v]))


@case(INSTANCE_CASES)
def builtin_function(v):
    return Block(lambda self: self.choose(*GAINS), choose=(max, min)[v])


@case(INSTANCE_CASES)
def classes_of_one_name(v):
    class Policy:
        gain = GAINS[v]

    return Block(lambda self: self.policy.gain, policy=Policy)


@case(INSTANCE_CASES)
def sentinel(v):
    return Block(lambda self: pick(self.mark is FIRST), mark=(FIRST, SECOND)[v])


@case(INSTANCE_CASES)
def same_object(v):
    one, other = Options(1.0), Options(1.0)
    return Block(lambda self: pick(self.a is self.b), a=one, b=(one, other)[v])


@case(INSTANCE_CASES)
def layer_in_a_set(v):
    one, other = Gain(), Gain()
    return Block(
        lambda self: pick(self.one in self.chosen), one=one, other=other, chosen={(one, other)[v]}
    )


@case(INSTANCE_CASES)
def numpy_array_shape(v):
    return Block(lambda self: float(self.table.shape[0]), table=np.zeros(2 + v))


@case(INSTANCE_CASES)
def torch_function(v):
    return Block(lambda self: pick(self.act is torch.tanh), act=(torch.tanh, nn.functional.silu)[v])


@case(INSTANCE_CASES)
def attribute_of_a_torch_layer(v):
    return Block(lambda self: self.act.negative_slope, act=nn.LeakyReLU(GAINS[v]))


@case(INSTANCE_CASES)
def method_of_another_object(v):
    return Block(lambda self: self.get(), get=Options(GAINS[v]).get)


@case(INSTANCE_CASES)
def training_flag(v):
    return Block(lambda self: pick(self.training)).train(v == 0)


@case(INSTANCE_CASES)
def tensor_shape(v):
    return Block(lambda self: float(self.table.shape[0]), table=torch.zeros(2 + v))


@case(INSTANCE_CASES)
def tensor_strides(v):
    block = Block()
    block.weight.data = (block.weight.data, block.weight.data.t())[v]
    return block


@case(INSTANCE_CASES)
def bias(v):
    return Layers(nn.Linear(WIDTH, WIDTH, bias=bool(v)).requires_grad_(False))


@case(INSTANCE_CASES)
def layer_class(v):
    return Layers((Gain, OtherGain)[v]())


@case(INSTANCE_CASES)
def layer_count(v):
    return Layers(*(Gain() for _ in range(1 + v)))


@case(INSTANCE_CASES)
def tied_weights(v):
    one, other = Gain(), Gain()
    other.weight = (one.weight, other.weight)[v]
    return Layers(one, other)


@case(INSTANCE_CASES)
def forward_hook(v):
    layer = Gain()
    if v:
        layer.register_forward_hook(lambda module, _, output: output @ module.weight)
    return Layers(layer)


@case(INSTANCE_CASES)
def forward_replaced_on_the_instance(v):
    layer = Gain()
    if v:
        layer.forward = types.MethodType(OtherGain.forward, layer)
    return Layers(layer)


@support_torch_compile(dynamic_arg_dims={"x": 0})
class Optional(nn.Module):
    def __init__(self, **arguments):
        super().__init__()
        self.weight, self.arguments = torch.randn(WIDTH, WIDTH), arguments

    def forward(self, x, other=None, gain=1.0):
        return times(x, self.weight if other is None else other, gain)


@case(INSTANCE_CASES)
def argument_none_or_tensor(v):
    return Optional(other=(None, torch.randn(WIDTH, WIDTH))[v])


@case(INSTANCE_CASES)
def argument_value(v):
    return Optional(gain=GAINS[v])


@case(START_CASES)
def model_tag(v):
    with set_model_tag(("draft", "head")[v]):
        return Block()


@case(START_CASES)
def global_constant(v):
    globals()["GLOBAL_GAIN"] = GAINS[v]
    return Block(lambda self: GLOBAL_GAIN)  # noqa: F821


@case(START_CASES)
def variable_read_while_tracing(v):
    os.environ["BLOCK_GAIN"] = str(GAINS[v])
    return Block(lambda self: float(os.environ.get("BLOCK_GAIN", "1")))


def by_an_operator(x, weight):
    return times(x, weight, float(os.environ.get("OPERATOR_GAIN", "1")))


_library = torch.library.Library("blocks", "DEF")
_library.define("times(Tensor x, Tensor weight) -> Tensor")
_library.impl("times", by_an_operator, "CompositeImplicitAutograd")


@functools.cache
def gain_read_once():
    return float(os.getenv("ONCE_GAIN"))


@torch.compiler.allow_in_graph
def by_an_untraced_function(x, weight):
    return times(x, weight, gain_read_once())


@support_torch_compile(dynamic_arg_dims={"x": 0})
class BelowTheTracer(Gain):
    def forward(self, x):
        return self.gain(x, self.weight)


@case(PLUGIN_CASES)
def variable_read_by_an_operator(v):
    return BelowTheTracer(torch.ops.blocks.times)


@case(PLUGIN_CASES)
def variable_read_once(v):
    return BelowTheTracer(by_an_untraced_function)


GAIN_AT_IMPORT = float(os.environ.get("IMPORT_GAIN", "1"))


_library.define("by_constant(Tensor x, Tensor weight) -> Tensor")
_library.impl("by_constant", lambda x, w: times(x, w, GAIN_AT_IMPORT), "CompositeImplicitAutograd")


@case(PLUGIN_CASES)
def variable_read_at_import(v):
    return BelowTheTracer(torch.ops.blocks.by_constant)


@case(START_CASES)
def class_attribute(v):
    Options.shared = GAINS[v]
    return Block(lambda self: self.options.shared, options=Options(0.0))


@case(START_CASES)
def attribute_of_an_enum_member(v):
    Mode.UP.gain = GAINS[v]
    return Block(lambda self: self.mode.gain, mode=Mode.UP)


class Wrapped(Gain):
    def forward(self, x):
        return times(x, self.weight, self.gain)


@case(START_CASES)
def layer_wrapped_by_a_plugin(v):
    if v:
        stock = Wrapped.forward
        Wrapped.forward = functools.wraps(stock)(lambda self, x: stock(self, stock(self, x)))
    return Layers(Wrapped())


class Helper:
    def gain(self):
        return GAINS[0]


@case(START_CASES)
def method_patched_by_a_plugin(v):
    if v:
        Helper.gain = lambda self: GAINS[1]
    return Block(lambda self: self.helper.gain(), helper=Helper())


@case(INSTANCE_CASES)
def type_of_a_tensor(v):
    weight = (torch.zeros(1), nn.Parameter(torch.zeros(1), requires_grad=False))[v]
    return Block(lambda self: pick(type(self.table) is torch.Tensor), table=weight)


@support_torch_compile(dynamic_arg_dims={"x": 0})
class Forward(nn.Module):
    def __init__(self, step, *layers):
        super().__init__()
        self.step, self.layers = step, nn.ModuleList(layers)

    def forward(self, x):
        return self.step(self, x)


@case(INSTANCE_CASES)
def einops_pattern(v):
    def step(self, x):
        layer = self.layers[0]
        return times(x, einops.rearrange(layer.weight, ("a b -> a b", "a b -> b a")[v]), 1.0)

    return Forward(step, Gain())


@case(INSTANCE_CASES)
def slice_of_layers(v):
    def step(self, x):
        for layer in self.layers[v : v + 1]:
            x = layer(x)
        return x

    return Forward(step, Gain(), Gain())


@case(INSTANCE_CASES)
def sequential_built_in_forward(v):
    return Forward(lambda self, x: nn.Sequential(self.layers[v])(x), Gain(), Gain())


def decorated(forward):
    """As transformers decorates its models. No lock can be pickled."""
    lock = threading.Lock()

    @functools.wraps(forward)
    def wrapper(self, *args, **kwargs):
        return forward(self, *args, **kwargs) if lock is not None else None

    return wrapper


@support_torch_compile(dynamic_arg_dims={"x": 0})
class Decorated(Gain):
    forward = decorated(Gain.forward)


@case(INSTANCE_CASES)
def decorated_forward(v):
    return Decorated(GAINS[v])


@support_torch_compile(dynamic_arg_dims={"x": 0})
class Unsavable(Gain):
    def forward(self, x, unpicklable=threading.Lock()):  # noqa: B008
        return times(x, self.weight, self.gain)


@case(TRACED_CASES)
def unsavable(v):
    return Unsavable(GAINS[v])


@torch.compiler.assume_constant_result
def unguarded_gain():
    return float(os.environ["UNGUARDED_GAIN"])


@case(TRACED_CASES)
def assumed_constant(v):
    os.environ["UNGUARDED_GAIN"] = str(GAINS[v])
    return Block(lambda self: unguarded_gain())


@support_torch_compile(dynamic_arg_dims={"x": 0})
class TwoPieces(nn.Module):
    """Split at `mm`, its two pieces have equal shapes and compute different things."""

    def __init__(self, gains):
        super().__init__()
        self.weight, self.gains = torch.randn(WIDTH, WIDTH), gains

    def forward(self, x):
        x = torch.ops.aten.mm(times(x, self.weight, self.gains[0]), self.weight)
        return times(x, self.weight, self.gains[1])


@case(INSTANCE_CASES)
def pieces_of_equal_shapes(v):
    return TwoPieces(GAINS[:: 1 - 2 * v])
