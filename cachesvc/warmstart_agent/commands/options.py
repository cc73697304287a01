"""The options of `run` and `prewarm`, some of which other commands take too."""

import argparse
import re
from collections.abc import Mapping

from warmstart_agent.settings import CacheMode, Settings
from warmstart_agent.workspace.kinds import KINDS
from warmstart_core.flags import (
    Parser,
    namespace,
    one_of,
    path,
    positive_duration,
    split_command,
    variable_of,
)
from warmstart_core.formats import layout
from warmstart_core.formats.manifest import COMMIT
from warmstart_core.store import Store
from warmstart_core.store.address import locate, open_store
from warmstart_core.store.folder import Folder
from warmstart_core.store.service import HOLDER_HEADER
from warmstart_core.util.errors import CommandError
from warmstart_core.util.user_dirs import default_store_folder

_DESCRIPTIONS = {
    "run": "Start vLLM with what the cache holds, and publish what it had to compile.",
    "prewarm": "Start vLLM, send it requests, verify what it compiled, publish that and exit.",
}
_NOT_CACHES = ("HOME", "TMPDIR", "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE")


def add_cache_options(parser: Parser) -> None:
    parser.option(
        "--cache", "DIR|URL", "a folder or a cache service", default=str(default_store_folder())
    )
    parser.option("--token-file", "FILE", "the token to show the service", type=path)
    parser.option("--ca-file", "FILE", "the service's CA; by default, the system's", type=path)


def add_store_options(parser: Parser) -> None:
    add_cache_options(parser)
    parser.option(
        "--namespace", "NAME", "the part of the cache to use", type=namespace, default="default"
    )


def add_entry_options(parser: Parser) -> None:
    """All that decides which entry a command finds."""
    add_store_options(parser)
    parser.option(
        "--extra-caches",
        "A,B",
        "carry more folders: the variables by which their programs find them",
        type=_variables,
    )
    about = "leave a variable, a flag or a dotted path of a flag out of the launch key; repeatable"
    parser.option("--ignore", "NAME", about, type=_names)


def own_and_command(arguments: list[str]) -> tuple[list[str], list[str]]:
    """With every --ignore in one word, since its value may itself look like an option."""
    own, argv = split_command(arguments)
    words, others, names = iter(own), [], []
    for word in words:
        if word.partition("=")[0] == "--ignore":
            names.append(word.partition("=")[2] if "=" in word else next(words, ""))
        else:
            others.append(word)
    return others + ([f"--ignore={','.join(names)}"] if names else []), argv


def add_machine_options(parser: Parser, with_mode: bool) -> None:
    about = "the local place for every compiler cache; by default, under ~/.cache/warmstart/work"
    parser.option("--work-dir", "DIR", about, type=path)
    if with_mode:
        modes = list(CacheMode)
        about = "ReadWrite; ReadOnly, never to publish or quarantine; or Disabled, for stock vLLM"
        parser.option("--cache-mode", "MODE", about, type=one_of(modes), default=modes[0])


def add_operator_options(parser: Parser) -> None:
    parser.option("--holder", "ID", argparse.SUPPRESS, type=_holder)
    parser.option("--commits", "MODEL@COMMIT,...", argparse.SUPPRESS, type=_commits)


def commits_of(options: argparse.Namespace) -> dict[str, str]:
    return dict(one.split("@") for one in options.commits or ())


def store_of(options: argparse.Namespace, holder: str | None = None) -> Store:
    headers = {HOLDER_HEADER: holder} if holder else {}
    place = locate(options.cache, options.token_file, options.ca_file, headers)
    return open_store(place, options.namespace)


def parse_settings(command: str, arguments: list[str]) -> Settings:
    example = f"warmstart {command} -- vllm serve Qwen/Qwen3-8B"
    parser = _parser(command, example)
    own, argv = own_and_command(arguments)
    options, strays = parser.parse_known_args(own)
    if strays and (argv or strays[0].startswith("-")):
        parser.error(f"unknown argument {strays[0]}")
    if not argv:
        raise CommandError(f"no command to start: give it after --, as in: {example}")
    return Settings(
        argv=argv,
        store=store_of(options, options.holder),
        namespace=options.namespace,
        mode=CacheMode(options.cache_mode),
        work_dir=options.work_dir,
        report=options.report,
        pod_phases=options.pod_phases,
        transfer_timeout=options.transfer_timeout,
        hang_timeout=options.hang_timeout,
        drain_timeout=options.drain_timeout,
        compare_eager=options.compare_eager,
        leaves_check=options.leave_check,
        quiet_probes=options.quiet_probes,
        republish_after=options.republish_after,
        preload=options.preload,
        extra_caches=options.extra_caches or [],
        ignored=options.ignore or [],
        weights=options.weights,
        weights_dir=options.weights_dir,
        commits=commits_of(options),
        is_prewarm=command == "prewarm",
        variables=_as_variables(options),
    )


def variables_for_run(keywords: Mapping[str, object]) -> dict[str, str]:
    """For `warmstart.enable`. Raises TypeError or ValueError."""
    words = []
    for name, value in keywords.items():
        flag = f"--{name.replace('_', '-')}"
        if not re.search(rf"^  {re.escape(flag)}\s", _parser("run", "").format_help(), re.M):
            raise TypeError(f"enable() got an unexpected keyword argument {name!r}")
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else value
        if text not in (None, "") and text is not False:
            words.append(flag if text is True else f"{flag}={text}")
    try:
        return parse_settings("run", [*words, "--", "python"]).variables
    except CommandError as error:
        raise ValueError(str(error)) from None


def _as_variables(options: argparse.Namespace) -> dict[str, str]:
    """A launcher may change its folder, so paths are absolute."""
    place = locate(options.cache)
    values = vars(options) | ({"cache": place.root} if isinstance(place, Folder) else {})
    return {
        variable_of(name): ",".join(value) if isinstance(value, list) else str(value)
        for name, value in values.items()
        if value
    }


def _parser(command: str, example: str) -> Parser:
    parser = Parser(
        command,
        f"{_DESCRIPTIONS[command]}\n\nexample:\n  {example}",
        usage="%(prog)s [options] -- vllm serve MODEL ...\n"
        "       %(prog)s [options] -- ANY COMMAND THAT STARTS VLLM",
    )
    parser.set_defaults(
        cache_mode=CacheMode.READ_WRITE,
        compare_eager="never",
        drain_timeout=None,
        leave_check=False,
        quiet_probes=False,
        republish_after=0,
    )
    add_entry_options(parser)
    add_machine_options(parser, with_mode=command == "run")
    # Between the operator and its pods only.
    add_operator_options(parser)
    parser.option("--pod-phases", "FILE", argparse.SUPPRESS, type=path)
    about = "where a hub model's weights come from: hub, or cache"
    parser.option("--weights", "SOURCE", about, type=one_of(["hub", "cache"]), default="hub")
    about = "where to keep weights from the cache; by default, in the work directory"
    parser.option("--weights-dir", "DIR", about, type=path)
    parser.option("--report", "FILE", "write a JSON report of the start here", type=path)
    parser.option(
        "--transfer-timeout",
        "TIME",
        "the limit on downloading, or on uploading, one entry",
        type=positive_duration,
        default="2m",
    )
    parser.option(
        "--hang-timeout",
        "TIME",
        "start again with less of the cache after this long with no progress",
        type=positive_duration,
        default="10m",
    )
    parser.option(
        "--preload",
        "MODE",
        "fork vLLM's processes, or start them early: off, safe, full or auto",
        type=one_of(["auto", "off", "safe", "full"]),
        default="auto",
    )
    if command == "run":
        parser.option(
            "--republish-after",
            "TIME",
            "how often to look for kernels compiled while serving",
            type=positive_duration,
            default="1m",
        )
        parser.option(
            "--drain-timeout",
            "TIME",
            "on SIGTERM, let requests finish for this long, if this vLLM can",
            type=positive_duration,
        )
        parser.switch("--quiet-probes", "keep /health and /metrics out of vLLM's log, if it can")
    else:
        parser.switch("--leave-check", argparse.SUPPRESS)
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


def _commits(text: str) -> list[str]:
    for pair in text.split(","):
        if not re.fullmatch(f"[^@]+@{COMMIT.pattern}", pair):
            raise argparse.ArgumentTypeError(f"{pair!r} is not MODEL@COMMIT")
    return text.split(",")


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if not re.fullmatch(r"-{0,2}\w[^\s=]*", name):
            raise argparse.ArgumentTypeError(f"{name!r} is not the name of a variable or a flag")
    return names


def _variables(text: str) -> list[str]:
    names = sorted({name.strip() for name in text.split(",")})
    taken = {kind.variable[0] for kind in KINDS.values() if kind.variable}
    for name in names:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise argparse.ArgumentTypeError(f"{name!r} is not the name of a variable")
        if name in _NOT_CACHES:
            raise argparse.ArgumentTypeError(f"{name} would put weights or secrets in the cache")
    return [name for name in names if name not in taken]
