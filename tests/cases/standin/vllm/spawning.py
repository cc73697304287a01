"""Processes as vLLM spawns them. Each writes what it has seen to $STANDIN_SEEN/NAME.json."""

import atexit
import importlib
import json
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time
from pathlib import Path

# The second as native code reads it, which Python cannot observe.
AT_IMPORT = {
    "VLLM_READ_EARLY": os.environ.get("VLLM_READ_EARLY"),
    "OMP_NUM_THREADS": os.environb.get(b"OMP_NUM_THREADS", b"").decode(),
}
IMPORTED_BY = os.getpid()
if os.environ.get("STANDIN_THREAD"):  # as OpenMP's would be
    threading.Thread(target=time.sleep, args=(600,), daemon=True).start()


def start_engine(variables):
    os.environ.update(variables)
    os.environ["LD_PRELOAD"] = "libm.so.6"  # the CPU back end sets one, and so cannot be forked
    os.environ["VLLM_NEW_AT_EACH_START"] = str(os.getpid())
    resource.setrlimit(resource.RLIMIT_NOFILE, (777, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    return _spawn("engine")


def _spawn(name):
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    lock = context.Lock()
    process = context.Process(target=_live, args=(name, theirs, lock))
    process.start()
    theirs.close()
    assert ours.recv() == process.pid
    atexit.register(ours.close)
    return process, lock


def _live(name, pipe, lock):
    if "warmstart_agent.hook.preload.early_process" in sys.modules:
        {"crash": os.abort, "hang": signal.pause}.get(os.environ.get("STANDIN_EARLY"), int)()
    workers = []
    for rank in range(2) if name == "engine" else ():
        if os.environ.get("STANDIN_BIND"):
            os.environ["OMP_NUM_THREADS"] = str(rank + 1)
        workers.append(_spawn(f"worker{rank}"))
    early = "colorsys" in sys.modules
    if name != "engine":
        importlib.import_module("vllm.v1.worker.gpu_worker")
        importlib.import_module("colorsys")  # as a running worker imports numba or FlashInfer
    seen = {
        "imported_out_of_turn": early,
        "at_import": AT_IMPORT,
        "was_forked": os.getpid() != IMPORTED_BY,
        "is_parents_child": os.getppid() == multiprocessing.parent_process().pid,
        "has_fresh_variable": os.environ["VLLM_NEW_AT_EACH_START"].isdecimal(),
        "open_files": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
        "interrupt": repr(signal.getsignal(signal.SIGINT)),
        "pid": os.getpid(),
    }
    with lock:
        Path(os.environ["STANDIN_SEEN"], f"{name}.json").write_text(json.dumps(seen))
    pipe.send(os.getpid())
    pipe.poll(None)  # until the parent has gone
    os._exit(0)
