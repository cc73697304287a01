"""What differs between two launch keys' inputs, in the words of whoever starts vLLM."""

from typing import Any

from warmstart_core.formats.manifest import is_program
from warmstart_core.formats.shown import shown_inputs
from warmstart_core.util.digests import Difference, differences, digest, shown

Inputs = dict[str, Any]

EDITED = "edited "  # in a package's description, before a digest of what its RECORD does not have

_PARTS = ("model", "hardware", "arguments", "variables", "software")
_LEADING_PACKAGES = ("vllm", "torch", "triton", "python")
_IN_A_SENTENCE = 4


def changes(old: Inputs, new: Inputs) -> list[str]:
    """One phrase each, such as `torch 2.13.0 -> 2.14.1`, the likeliest causes first."""
    leaves = sorted(_differences(old, new), key=lambda leaf: (_rank(leaf.path), leaf.path))
    if not (is_program(old) or is_program(new)):
        return [_phrase(*leaf) for leaf in leaves]
    others = [_phrase(*leaf) for leaf in leaves if leaf.path[0] not in ("model", "arguments")]
    return others + _program_changes(old, new)


def _program_changes(old: Inputs, new: Inputs) -> list[str]:
    """Its key has neither a model nor flags."""
    if not (is_program(old) and is_program(new)):
        return ["one is a server and the other a program"]
    paths = differing_paths(old, new)
    if paths & {("model", "name"), ("arguments", "code")}:
        return ["the script differs"]
    return ["the script's arguments differ"] if ("arguments", "words") in paths else []


def distance(old: Inputs, new: Inputs) -> tuple[bool, int, int]:
    return distance_of(differing_paths(old, new))


def differing_paths(old: Inputs, new: Inputs) -> set[tuple[str, ...]]:
    return {leaf.path for leaf in _differences(old, new)}


def distance_of(paths: set[tuple[str, ...]]) -> tuple[bool, int, int]:
    """A new image changes dozens of packages, yet is nearer than another model."""
    return ("model", "name") in paths, len({path[0] for path in paths}), len(paths)


def differing(old: Inputs, new: Inputs) -> list[str]:
    """The dotted path of each input that differs, such as `variables.CUDA_HOME`."""
    return sorted(map(".".join, differing_paths(old, new)))


def traits(inputs: Inputs) -> dict[str, str]:
    """What may tell entries of one model apart, each in a few words."""

    def part(name: str) -> dict[str, Any]:
        return found if isinstance(found := inputs.get(name), dict) else {}

    inputs = shown_inputs(inputs)
    hardware, software = part("hardware"), part("software")
    flags = {f"--{name}": value for name, value in part("arguments").items()}
    if is_program(inputs):
        script = str(part("model").get("name")).removeprefix("python").strip()
        flags = {"script": script, "command": digest(flags)[:8]}
    named = {
        "hardware": hardware.get("gpus") or f"CPU {digest(hardware)[:8]}",
        "vllm": str(software.get("vllm", "")).partition(" ")[0],
        **flags,
        **part("variables"),
        "config.json": part("model").get("config"),
        "software": digest(software)[:8],
    }
    return {name: shown(value) for name, value in named.items() if value not in (None, "")}


def summary(phrases: list[str]) -> str:
    more = len(phrases) - _IN_A_SENTENCE
    return ", ".join(phrases[:_IN_A_SENTENCE]) + (f" and {more} more" if more > 0 else "")


def _differences(old: Inputs, new: Inputs) -> list[Difference]:
    return differences(shown_inputs(old), shown_inputs(new))


def _rank(path: tuple[str, ...]) -> tuple[int, int]:
    if path[0] == "software" and path[-1] in _LEADING_PACKAGES:
        return 1, _LEADING_PACKAGES.index(path[-1])
    return (2 * _PARTS.index(path[0]) if path[0] in _PARTS else 2 * len(_PARTS)), 0


def _phrase(path: tuple[str, ...], old: Any, new: Any) -> str:
    part, name = path[0], ".".join(path[1:]) or path[0]
    if path == ("hardware", "cpu", "flags"):
        had, has = (set(str(flags or "").split()) for flags in (old, new))
        flags = [f"+{one}" for one in sorted(has - had)] + [f"-{one}" for one in sorted(had - has)]
        return f"CPU flags {shown(' '.join(flags))}"
    if path == ("model", "config"):
        return "the model's config.json differs"
    if part == "software":  # a version, and a digest of the package's files
        is_edited = any(EDITED in str(side) for side in (old, new))
        old, new = (str(side).split(" ")[0] if side else "absent" for side in (old, new))
        if is_edited and (old == new or EDITED.strip() in (old, new)):
            return f"the files of {name} differ, and are not those of an installed package"
        if old == new:
            return f"{name} {shown(new)} is another build"
    prefixes = {"arguments": "--", "hardware": "hardware "}
    named = {("model", "name"): "model", ("version",): "Warmstart's key version"}
    return f"{named.get(path, prefixes.get(part, '') + name)} {_value(old)} -> {_value(new)}"


def _value(value: object) -> str:
    return "unset" if value is None else shown(value)
