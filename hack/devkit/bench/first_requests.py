"""What the first request of each kind costs, so that a faster start cannot hide work there."""

import time
from pathlib import Path

from devkit.script import spread
from devkit.starts import Starter
from warmstart_agent.engine.client import Endpoint, RequestError

_CHAT = {"messages": [{"role": "user", "content": "A question"}], "max_tokens": 2}
_SCHEMA = {"name": "answer", "schema": {"type": "object", "properties": {"a": {"type": "string"}}}}
_REQUESTS: dict[str, dict[str, object]] = {
    "chat": {"temperature": 0},
    "JSON schema": {"response_format": {"type": "json_schema", "json_schema": _SCHEMA}},
    "`top_p` and `logprobs`": {"top_p": 0.9, "logprobs": True, "top_logprobs": 5},
}


def first_requests_table(starter: Starter, kept: Path, cache: Path, rounds: int) -> str:
    ways = {"stock, kept disk": (None, kept), "a hit": (["run", f"--cache={cache}"], None)}
    seconds: dict[str, list[list[float]]] = {name: [] for name in ways}
    for number in range(rounds + 1):  # the first leaves stock's kernels on its disk
        for name, (agent, disk) in ways.items():
            if number or disk:
                with starter.serving(agent, publish=False, kept_disk=disk) as (_, server):
                    taken = [_seconds(server, more) for more in _REQUESTS.values()]
                seconds[name] += [taken] if number else []
    lines = [f"| The first request (s) | {' | '.join(ways)} |", "|---|---|---|"]
    for at, kind in enumerate(_REQUESTS):
        cells = (spread([one[at] for one in found], 2) for found in seconds.values())
        lines.append(f"| {kind} | {' | '.join(cells)} |")
    return "\n".join(lines)


def _seconds(server: Endpoint, more: dict[str, object]) -> float:
    began = time.monotonic()
    try:
        server.request("/v1/chat/completions", _CHAT | more)
    except RequestError as error:  # the null GPU's one token breaks any grammar, once it is built
        if error.status != 500 or "response_format" not in more:
            raise
    return time.monotonic() - began
