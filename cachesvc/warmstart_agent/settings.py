"""The options of `warmstart run` and `warmstart prewarm`."""

import argparse
import os
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from warmstart_agent.errors import CommandError
from warmstart_agent.options import Parser, namespace, one_of, path, seconds
from warmstart_agent.store import Store, layout
from warmstart_agent.store.address import locate, open_store
from warmstart_agent.store.service import HOLDER_HEADER

_DESCRIPTIONS = {
    "run": "Start vLLM with what the cache holds, and publish what it had to compile.",
    "prewarm": "Start vLLM, send it requests, verify what it compiled, publish that and exit.",
}


class CacheMode(StrEnum):
    READ_WRITE = "ReadWrite"
    READ_ONLY = "ReadOnly"
    DISABLED = "Disabled"


@dataclass(frozen=True)
class Settings:
    argv: list[str]
    store: Store
    namespace: str
    mode: CacheMode
    work_dir: Path | None
    report: Path | None
    transfer_timeout: float
    hang_timeout: float
    drain_timeout: float | None
    compare_eager: str


def user_cache_dir() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    # expanduser leaves the tilde where a UID has no home; never make a folder named "~".
    return Path(base if os.path.isabs(base) else "/.cache") / "warmstart"


def default_store_folder() -> Path:
    return user_cache_dir() / "store"


def add_cache_options(parser: Parser) -> None:
    parser.option(
        "--cache", "DIR|URL", "a folder or a cache service", default=str(default_store_folder())
    )
    parser.option("--token-file", "FILE", "the token to show the service", type=path)
    parser.option("--ca-file", "FILE", "the service's CA; by default, the system's", type=path)


def parse_settings(command: str, arguments: list[str]) -> Settings:
    example = f"warmstart {command} -- vllm serve Qwen/Qwen3-8B"
    parser = _parser(command, example)
    split = arguments.index("--") if "--" in arguments else len(arguments)
    options, strays = parser.parse_known_args(arguments[:split])
    argv = arguments[split + 1 :]
    if strays and (argv or strays[0].startswith("-")):
        parser.error(f"unknown argument {strays[0]}")
    if not argv:
        raise CommandError(f"no command to start: give it after --, as in: {example}")
    headers = {HOLDER_HEADER: options.holder} if options.holder else {}
    place = locate(options.cache, options.token_file, options.ca_file, headers)
    return Settings(
        argv=argv,
        store=open_store(place, options.namespace),
        namespace=options.namespace,
        mode=CacheMode(options.cache_mode),
        work_dir=options.work_dir,
        report=options.report,
        transfer_timeout=options.transfer_timeout,
        hang_timeout=options.hang_timeout,
        drain_timeout=options.drain_timeout,
        compare_eager=options.compare_eager,
    )


def _parser(command: str, example: str) -> Parser:
    parser = Parser(
        command,
        f"{_DESCRIPTIONS[command]}\n\nexample:\n  {example}",
        usage="%(prog)s [options] -- vllm serve MODEL ...",
    )
    parser.set_defaults(cache_mode=CacheMode.READ_WRITE, compare_eager="never", drain_timeout=None)
    add_cache_options(parser)
    parser.option("--holder", "ID", "set by the operator: whose pin keeps the entry", type=_holder)
    parser.option("--work-dir", "DIR", "the local place for every compiler cache", type=path)
    parser.option("--report", "FILE", "write a JSON report of the start here", type=path)
    parser.option(
        "--namespace", "NAME", "the part of the cache to use", type=namespace, default="default"
    )
    parser.option(
        "--transfer-timeout",
        "SECONDS",
        "the limit on downloading, or on uploading, one entry",
        type=seconds,
        default=120,
    )
    parser.option(
        "--hang-timeout",
        "SECONDS",
        "start again without restored files after this long with no progress",
        type=seconds,
        default=600,
    )
    if command == "run":
        modes = list(CacheMode)
        parser.option(
            "--cache-mode", "MODE", ", ".join(modes), type=one_of(modes), default=modes[0]
        )
        parser.option(
            "--drain-timeout",
            "SECONDS",
            "on SIGTERM, let requests finish for this long, if this vLLM can",
            type=seconds,
        )
    else:
        parser.option(
            "--compare-eager",
            "WHEN",
            "compare with an eager start: always, never, or auto (given a compilation config)",
            type=one_of(["auto", "always", "never"]),
            default="auto",
        )
    return parser


def _holder(text: str) -> str:
    if not layout.HOLDER.fullmatch(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not 32 hexadecimal digits")
    return text
