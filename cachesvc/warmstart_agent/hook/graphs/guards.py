"""What each type of Dynamo's guards asserts of a value. A type that is not here is unshareable."""

import json
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo import guards as dynamo

from warmstart_agent.hook.graphs.values import Describer, IndescribableError

# Takes a describer, the guarded value and the guard's argument, and gives a JSON value.
Observer = Callable[[Describer, Any, Any], Any]

# These have no source. The signature holds their values; `SHAPE_ENV` has facts of its own.
GLOBAL = {
    "AUTOGRAD_SAVED_TENSORS_HOOKS",
    "DEFAULT_DEVICE",
    "DETERMINISTIC_ALGORITHMS",
    "DUAL_LEVEL",
    "FSDP_TRAINING_STATE",
    "FUNCTORCH_STACK_MATCH",
    "GLOBAL_STATE",
    "GRAD_MODE",
    "TORCH_FUNCTION_STATE",
}


def _value(describe: Describer, value: Any, _: Any) -> str:
    return describe.value(value)


def _identity(describe: Describer, value: Any, _: Any) -> str:
    """Dynamo guards apart what it reads of a layer, and the aliasing facts say which one it is."""
    return describe.value(type(value) if isinstance(value, torch.nn.Module) else value)


def _type(describe: Describer, value: Any, _: Any) -> str:
    return describe.type(type(value))


def _length(describe: Describer, value: Any, _: Any) -> str:
    return f"{type(value).__name__} of length {len(value)}"


def _keys(describe: Describer, value: Any, _: Any) -> str:
    keys = list(dict.keys(value) if isinstance(value, dict) else value.keys())
    # Dynamo guards each key that is not a constant apart, so here its type is enough.
    return f"keys {[_key(describe, key) for key in keys]}"


def _key(describe: Describer, key: Any) -> str:
    try:
        return describe.value(key)
    except IndescribableError:
        return describe.type(type(key))


def _version(describe: Describer, value: Any, _: Any) -> str:
    """Dynamo asserts that nothing in the dictionary changed."""
    if value is torch.utils._pytree.SUPPORTED_NODES:  # it grows with whatever has been imported
        return "pytree's registry"
    return describe.value(value)


def _contains(describe: Describer, value: Any, key: str) -> bool:
    return any(_key(describe, held) == key for held in value)


def _contains_key(describe: Describer, value: Any, key: Any) -> bool:
    literal, described = key
    return literal in value if described is None else _contains(describe, value, described)


def _tensor(describe: Describer, value: Any, dynamic: list[list[int]]) -> str:
    if not isinstance(value, torch.Tensor):
        return describe.type(type(value))
    strided = value.layout is torch.strided
    sizes, strides = (
        ["any" if index in free else number for index, number in enumerate(numbers)]
        for numbers, free in zip(
            (value.shape, value.stride() if strided else ()), dynamic, strict=True
        )
    )
    return (
        f"{describe.type(type(value))} {value.dtype} {sizes} on {value.device}, strides {strides}, "
        f"grad {value.requires_grad}, keys {torch._C._dispatch_keys(value).raw_repr()}"
    )


def _of(read: Callable[[Any], Any]) -> Observer:
    return lambda describe, value, _: describe.value(read(value))


OBSERVERS: dict[str, Observer] = {
    "BOOL_MATCH": _value,
    "BUILTIN_MATCH": _value,
    "CLASS_MATCH": _value,
    "CLOSURE_MATCH": _value,
    "CONSTANT_MATCH": _value,
    "CONSTANT_SUBCLASS_MATCH": _value,
    "DISPATCH_KEY_SET_MATCH": _value,
    "EQUALS_MATCH": _value,
    "FUNCTION_MATCH": _value,
    "ID_MATCH": _identity,
    "MODULE_MATCH": _value,
    "NONE_MATCH": _value,
    "TYPE_MATCH": _type,
    "FAKE_SCRIPT_TYPE_MATCH": _type,
    "NOT_NONE_MATCH": _of(lambda value: value is not None),
    "WEAKREF_ALIVE": _of(lambda value: value is not None),
    "SEQUENCE_LENGTH": _length,
    "EMPTY_NN_MODULE_HOOKS_DICT": _length,
    "DICT_KEYS_MATCH": _keys,
    "MAPPING_KEYS_CHECK": _keys,
    "DICT_VERSION": _version,
    "DICT_CONTAINS": _contains_key,
    "DICT_NOT_CONTAINS": _contains_key,
    "SET_CONTAINS": _contains_key,
    "SET_NOT_CONTAINS": _contains_key,
    "HASATTR": lambda _, value, name: hasattr(value, name),
    "NOT_PRESENT_IN_GENERIC_DICT": lambda _, value, name: name in vars(value),
    "TENSOR_MATCH": _tensor,
    "TENSOR_SUBCLASS_METADATA_MATCH": _of(lambda value: value.__tensor_flatten__()),
    "OPAQUE_OBJ_GUARD_FN_MATCH": _of(lambda value: dynamo.extract_opaque_obj(None, value)),
    "TUPLE_ITERATOR_LEN": _of(lambda value: dynamo.tuple_iterator_len(value)),
    "RANGE_ITERATOR_MATCH": _of(lambda value: dynamo.normalize_range_iter(value)),
    "COUNT_ITERATOR_MATCH": _of(lambda value: dynamo.normalize_count_iter(value)),
}


def read(guard: Any, describe: Describer, output_graph: Any) -> tuple[Any, Any]:
    """The source that it is about, and its argument in the form that its observer takes."""
    source, argument = guard.originating_source, _argument(guard, describe, output_graph)
    if guard.create_fn_name() != "HASATTR" or argument is not None:
        return source, argument
    while source.base.name == source.name:  # before torch 2.12, it is the attribute's own source
        source = source.base
    return source.base, getattr(source, "member", None) or source.name.rpartition(".")[2]


def _argument(guard: Any, describe: Describer, output_graph: Any) -> Any:
    keywords = getattr(guard.create_fn, "keywords", {})
    if "attr" in keywords:
        return keywords["attr"]
    if "key" in keywords:
        key = keywords["key"]
        return [key, None] if type(key) in (str, int) else [None, describe.value(key)]
    if guard.create_fn_name() == "TENSOR_MATCH":
        if dynamo.match_on_id_for_tensor(guard):
            raise IndescribableError("the identity of a tensor")
        traced = output_graph.input_source_to_sizes_strides[guard.originating_source]
        return [
            [index for index, number in enumerate(traced[part]) if _is_dynamic(number)]
            for part in ("size", "stride")
        ]
    return None


def _is_dynamic(number: Any) -> bool:
    return not isinstance(number, int) and (number is None or not number.node.expr.is_number)


def global_state(describe: Describer) -> dict[str, Any]:
    """What the guards in `GLOBAL` assert, and Dynamo's own settings."""
    state: dict[str, Any] = json.loads(torch._C._dynamo.guards.GlobalStateGuard().__getstate__())
    state.pop("num_threads", None)  # kernels take the thread count when they run
    modes = torch.overrides._get_current_function_mode_stack()
    return state | {
        "default_device": str(torch.utils._device.CURRENT_DEVICE),
        "function_modes": [describe.type(type(mode)) for mode in modes],
        "dual_level": torch.autograd.forward_ad._current_level,
        "functorch_layers": len(torch._C._functorch.get_interpreter_stack() or ()),
        "saved_tensors_hooks": bool(torch._C._autograd._top_saved_tensors_default_hooks(True)),
        "inference_mode": torch.is_inference_mode_enabled(),
    }
