"""Whether a start whose launch key has no entry will compile, judged against the nearest entry."""

from typing import NamedTuple

from warmstart_agent.key import LaunchKey
from warmstart_agent.transfer.usage import telling_packages
from warmstart_core.formats.key_diff import changes, summary
from warmstart_core.formats.manifest import Manifest, is_program
from warmstart_core.util.digests import differences

_COMPILED_IN = """compilation-config dtype enable-expert-parallel enable-lora kv-cache-dtype
    max-lora-rank max-model-len max-num-batched-tokens max-num-seqs model-impl optimization-level
    pipeline-parallel-size quantization tensor-parallel-size"""
_BESIDE_THE_GRAPH = """api-server-count ignore-patterns load-format logprobs-mode middleware
    prefix-caching-hash-algo seed skip-tokenizer-init stream-interval tokenizer tokenizer-mode
    tokenizer-revision tool-parser-plugin"""


class Foresight(NamedTuple):
    compiles: bool | None  # None if that cannot be told
    why: str


def foresee(key: LaunchKey, entry: Manifest) -> Foresight:
    theirs, ours = entry.inputs, key.shown
    if counted := changes(key.environment(theirs), key.environment(ours)):
        return Foresight(True, f"every graph depends on {summary(counted)}")
    if theirs["software"] != ours["software"] and not entry.usage.engines:
        return Foresight(True, "an earlier release made the entry, so every package counts")
    if packages := telling_packages(entry, key, []):
        is_sure = packages[0] in entry.usage.packages or None
        return Foresight(is_sure, f"vLLM {'used' if is_sure else 'looks for'} {packages[0]}")
    if is_program(theirs) or is_program(ours):
        return Foresight(None, "a program's model and settings show only when it runs")
    flags = differences(theirs["arguments"], ours["arguments"])
    found = [_of_flag(one.path[0], one.old, one.new) for one in flags]
    config = ours["model"]["config"]
    if theirs["model"] != ours["model"] and not (config and config == theirs["model"]["config"]):
        found.append(Foresight(None, "another model shares the graphs only if it is a fine-tune"))
    found.sort(key=lambda one: (True, None, False).index(one.compiles))
    if found and found[0].compiles is not False:
        return found[0]
    return Foresight(False, f"no difference is compiled in, so it uses entry {entry.id[:12]}")


def _of_flag(name: str, old: object, new: object) -> Foresight:
    if name in _BESIDE_THE_GRAPH.split():
        return Foresight(False, "")
    if name not in _COMPILED_IN.split():
        return Foresight(None, f"only vLLM knows whether --{name} changes the graphs")
    if old is None or new is None or "auto" in (old, new):
        return Foresight(None, f"--{name} is compiled in, unless its value is vLLM's own choice")
    return Foresight(True, f"--{name} is compiled in")
