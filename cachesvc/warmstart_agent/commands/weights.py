"""`warmstart weights push`: copying a hub model into the cache."""

import argparse
import json
import os
import signal
from dataclasses import replace
from functools import partial

from warmstart_agent.commands.options import (
    add_operator_options,
    add_store_options,
    commits_of,
    store_of,
)
from warmstart_agent.engine.child import hold_signals, unless_interrupted
from warmstart_agent.engine.command import parse_serve_command
from warmstart_agent.engine.hub_models import (
    HUB_ID,
    HubModel,
    asked_of_the_hub,
    hub_models,
    why_not_from_a_folder,
)
from warmstart_agent.weights.hub import Hub
from warmstart_agent.weights.push import Push, with_references
from warmstart_agent.weights.selection import Loading
from warmstart_core.flags import Parser, path, positive_duration, split_command
from warmstart_core.util.errors import CacheError, CommandError, ExitCode, cause
from warmstart_core.util.log import say

_DESCRIPTION = """Copy a hub model into the cache, for `run --weights cache`.

It needs no GPU or vLLM. The hub's token and address come from HF_TOKEN and HF_ENDPOINT.
Given a command, it copies the files that the command would load, with any draft model, tokenizer
and adapters.

examples:
  warmstart weights push Qwen/Qwen3-8B --revision main
  warmstart weights push -- vllm serve Qwen/Qwen3-8B"""


def main(arguments: list[str]) -> int:
    own, argv = split_command(arguments)
    options = _parser().parse_intermixed_args(own)
    hold_signals()
    (pushes, from_the_hub), problems = _pushes(options, argv), []
    for push in with_references(pushes, commits_of(options)):
        try:
            unless_interrupted(push.run)
        except CacheError as error:
            problems.append(f"cannot push {push.model.name}: {error}")
        except InterruptedError:
            raise CommandError("interrupted", 128 + signal.SIGTERM) from None
    from_the_hub += [phrase for push in pushes for phrase in push.left_to_the_hub]
    for phrase in from_the_hub:
        say(f"a start still needs the hub for {phrase}")
    if options.summary:
        _summarise(options, pushes, "; ".join(problems), "; ".join(from_the_hub))
    if problems:
        raise CommandError("; ".join(problems), ExitCode.CACHE_UNAVAILABLE)
    return ExitCode.OK


def _parser() -> Parser:
    usage = "%(prog)s push [options] MODEL\n       %(prog)s push [options] -- vllm serve MODEL ..."
    parser = Parser("weights", _DESCRIPTION, usage)
    parser.add_argument("action", choices=["push"], help=argparse.SUPPRESS)
    parser.add_argument("model", metavar="MODEL", nargs="?", help="its id on the hub")
    parser.option("--revision", "NAME", "a branch, a tag or a commit; by default, main")
    add_store_options(parser)
    about = "try each step again for twice this long, if its trouble may pass"
    parser.option("--transfer-timeout", "TIME", about, type=positive_duration, default="2m")
    add_operator_options(parser)
    parser.option("--summary", "FILE", argparse.SUPPRESS, type=path)  # for the operator
    return parser


def _pushes(options: argparse.Namespace, argv: list[str]) -> tuple[list[Push], list[str]]:
    """With what a start will ask the hub for all the same."""
    if bool(options.model) == bool(argv) or (argv and options.revision):
        raise CommandError("give either a model and its --revision, or a command after --")
    token, loading, runs_code, from_the_hub = None, Loading(), True, []
    if argv:
        try:
            command = parse_serve_command(argv)
        except CacheError as error:
            raise CommandError(str(error)) from None
        why, token = why_not_from_a_folder(command), command.options.get("hf-token")
        loading, runs_code = Loading.of(command), bool(command.options.get("trust-remote-code"))
        from_the_hub = asked_of_the_hub(command)
        if not (models := [] if why else hub_models(command)):
            say(f"nothing to push, as {why or 'the command names no model on the hub'}")
    elif HUB_ID.fullmatch(options.model) and not os.path.exists(options.model):
        models = [HubModel(options.model, options.revision or "main")]
    else:
        raise CommandError(f"{options.model!r} is not a model's id on the hub, like Qwen/Qwen3-8B")
    commits = commits_of(options)
    models = [replace(one, revision=commits.get(one.name, one.revision)) for one in models]
    push = partial(
        Push,
        store_of(options, options.holder),
        options.namespace,
        Hub(token),
        patience=2 * options.transfer_timeout,
        loading=loading,
        runs_code=runs_code,
        verifies=not options.summary,  # the operator's prewarm comes next, and reads all of it
    )
    return list(map(push, models)), from_the_hub


def _summarise(options: argparse.Namespace, pushes: list[Push], problem: str, needs: str) -> None:
    """In place, since the file is a container's termination message."""
    models = [
        {"model": p.model.name, "commit": p.commit, "bytes": p.size} for p in pushes if p.commit
    ]
    try:
        summary = {"models": models, "problem": problem[:600], "needs_hub_for": needs[:600]}
        options.summary.write_text(json.dumps(summary))
    except OSError as error:
        say(f"cannot write {options.summary}: {cause(error)}")
