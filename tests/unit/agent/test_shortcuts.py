"""When the hook takes a shortcut. tests/cuda shows that vLLM then computes the same."""

import gc
import json
import multiprocessing
import os
import sys
import threading
import weakref
from importlib import import_module
from types import ModuleType, SimpleNamespace
from unittest.mock import Mock

import pytest

from support.entries import empty_workspace
from warmstart_agent.engine.entry_points import WORKSPACE_VARIABLE
from warmstart_agent.engine.shortcuts import Shortcut

HOOK, METHOD = "warmstart_agent.hook", "VLLM_WORKER_MULTIPROC_METHOD"
ENGINE = {"variables": {"OMP_NUM_THREADS": "2"}, "children": []}


@pytest.fixture
def hook(tmp_path, monkeypatch):
    """Imports one of its modules afresh, for a launch that takes those shortcuts."""
    monkeypatch.setenv(WORKSPACE_VARIABLE, str(tmp_path / "slot"))
    monkeypatch.setattr(os, "environ", os.environ.copy())
    workspace = empty_workspace(tmp_path / "slot")

    def forget():
        for name in [name for name in sys.modules if name.startswith(HOOK)]:
            del sys.modules[name]

    def load(name, shortcuts=tuple(Shortcut)):
        forget()
        workspace.launch.write_text(json.dumps({"prefix": sys.prefix, "shortcuts": shortcuts}))
        return import_module(f"{HOOK}.{name}")

    yield load
    forget()


def module_named(monkeypatch, name, **attributes):
    vars(module := ModuleType(name)).update(attributes)
    monkeypatch.setitem(sys.modules, name, module)
    return module


def test_an_engine_is_forked_only_where_nothing_speaks_against_it(hook, monkeypatch):
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    assert not hook("preload.fork", shortcuts=[]).suits([ENGINE])
    fork = hook("preload.fork")
    assert fork.suits([ENGINE])
    assert fork.suits([ENGINE | {"children": [ENGINE, ENGINE]}])
    unfit = [ENGINE | {"after_driver": True}, ENGINE | {"variables": {"LD_PRELOAD": "x"}}]
    with_workers = [ENGINE | {"children": [ENGINE, worker]} for worker in unfit]
    for plan in ([], [ENGINE, ENGINE], *([engine] for engine in unfit + with_workers)):
        assert not fork.suits(plan)
    for owner, name, value in (
        (os, "environ", {METHOD: "spawn"}),
        (threading, "active_count", lambda: 2),
        (fork.variables, "plugins", {*fork.variables.plugins, "a_plugin"}),
    ):
        with monkeypatch.context() as meanwhile:
            meanwhile.setattr(owner, name, value)
            assert not fork.suits([ENGINE])


@pytest.mark.parametrize(
    ("in_the_engine", "has_workers", "method"),
    [(False, False, "spawn"), (True, True, "spawn"), (True, False, "fork")],
)
def test_a_driver_that_is_open_after_all_turns_vllms_fork_into_a_spawn(
    hook, monkeypatch, tmp_path, in_the_engine, has_workers, method
):
    monkeypatch.setattr(multiprocessing, "get_context", str)
    monkeypatch.setattr(gc, "freeze", Mock())
    fork = hook("preload.fork")
    with monkeypatch.context() as in_the_server:
        in_the_server.setattr(os, "getpid", os.getppid if in_the_engine else os.getpid)
        fork.prefer(has_workers)
    assert multiprocessing.get_context(os.environ[METHOD]) == "fork"
    with (tmp_path / "nvidia-uvm").open("w"):
        assert (multiprocessing.get_context("fork"), os.environ[METHOD]) == (method, method)


def test_transformers_index_is_remembered_until_a_file_is_edited(hook, monkeypatch, tmp_path):
    for name in ("utils/import_utils.py", "models/a/modeling_a.py", "models/__init__.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("A")
        os.utime(tmp_path / name, (0, 0))
    source, reads = tmp_path / "models/a/modeling_a.py", []

    def start(**options):
        module = module_named(
            monkeypatch,
            "transformers.utils.import_utils",
            __file__=str(tmp_path / "utils/import_utils.py"),
            define_import_structure=lambda _: reads.append(1) or source.read_text(),
        )
        hook("features", **options).apply(module)
        return module.define_import_structure(tmp_path / "models"), len(reads)

    assert [start(), start(), start(shortcuts=[])] == [("A", 1), ("A", 1), ("A", 2)]
    source.write_text("B")
    assert start() == ("B", 3)


@pytest.mark.parametrize("edited", ["_C/libtriton.so", "language/core.py", "runtime/cache.py"])
def test_tritons_key_is_remembered_until_a_file_is_replaced(hook, monkeypatch, tmp_path, edited):
    for name in (
        "_C/libtriton.so",
        "language/core.py",
        "runtime/cache.py",
        "compiler/",
        "backends/",
    ):
        (tmp_path / os.path.dirname(name)).mkdir()
        name.endswith("/") or (tmp_path / name).write_text("A")
    keys = iter("123")

    def start():
        own = {"__file__": str(tmp_path / "runtime/cache.py"), "__version__": "3"}
        module = module_named(monkeypatch, "triton.runtime.cache", triton_key=keys.__next__, **own)
        hook("features").apply(module)
        return module.triton_key()

    assert [start(), start()] == ["1", "1"]
    (tmp_path / edited).write_text("B")
    assert start() == "2"


def test_tilelang_is_watched_once_something_imports_it(hook, monkeypatch):
    features, watch = hook("features"), Mock(__name__="watch")
    monitor = module_named(monkeypatch, "vllm.utils.jit_monitor", _setup_tilelang_jit_hook=watch)
    features.apply(monitor)
    monitor._setup_tilelang_jit_hook()
    assert watch.call_count == 0
    features.apply(module_named(monkeypatch, "tilelang"))
    assert watch.call_count == 1


def test_what_a_worker_makes_is_collected_though_the_imports_stay_frozen(hook, monkeypatch):
    class Tensor:
        def __init__(self):
            self.cycle = self

    class Worker:
        def load_model(self):
            self.tensor = Tensor()

        def compile_or_warm_up_model(self):
            gc.freeze()  # as a capture does
            gc.unfreeze()
            gone, self.tensor = weakref.ref(self.tensor), None
            gc.collect()
            return gone() is None, gc.get_freeze_count() > 0

    monkeypatch.setattr(multiprocessing, "parent_process", lambda: True)
    stock, features = (gc.freeze, gc.unfreeze), hook("features")
    (feature,) = (one for one in features.FEATURES if one.shortcut is Shortcut.FROZEN_HEAP)
    feature.install(SimpleNamespace(Worker=Worker))
    try:
        (worker := Worker()).load_model()
        assert worker.compile_or_warm_up_model() == (True, True)
        assert (gc.freeze, gc.unfreeze) == stock
    finally:
        gc.freeze, gc.unfreeze = stock
        gc.unfreeze()
