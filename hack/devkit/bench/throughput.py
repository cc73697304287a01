"""hack/bench --throughput: three servers take batches in turn, so that drift hits all alike."""

import time
from contextlib import ExitStack
from pathlib import Path

from devkit.models import completion
from devkit.script import spread, step
from devkit.starts import Starter, check_hit
from warmstart_agent.engine.client import Endpoint

_BATCH, _TOKENS, _ROUNDS = 8, 24, 15
_SETTLE_SECONDS = 1.5  # vLLM's processes spin for a second after their last request


def throughput_table(starter: Starter, scratch: Path) -> str:
    agent = ["run", f"--cache={scratch / 'cache'}"]
    with ExitStack() as stack:
        starts, endpoints = {}, {}
        for name, command in (("stock", None), ("a miss", agent), ("a hit", agent)):
            step(f"starting: {name}")
            server = starter.serving(command, publish=bool(command))
            starts[name], endpoints[name] = stack.enter_context(server)
        check_hit(starts["a hit"], starts["stock"])
        speeds: dict[str, list[float]] = {name: [] for name in endpoints}
        for number in range(_ROUNDS + 1):
            for name, endpoint in endpoints.items():
                speed = _tokens_a_second(endpoint, number)
                speeds[name] += [speed] if number else []  # the first warms up
    lines = ["| After | Tokens a second | Over stock |", "|---|---|---|"]
    for name, own in speeds.items():
        ratios = [ours / stock for ours, stock in zip(own, speeds["stock"], strict=True)]
        lines.append(f"| {name} | {spread(own)} | {spread(ratios, 2)} |")
    return "\n".join(lines)


def _tokens_a_second(endpoint: Endpoint, number: int) -> float:
    time.sleep(_SETTLE_SECONDS)
    batch = [[5 + number, 6 + row, 7] for row in range(_BATCH)]
    began = time.monotonic()
    endpoint.request("/v1/completions", completion(batch, _TOKENS))
    return _BATCH * _TOKENS / (time.monotonic() - began)
