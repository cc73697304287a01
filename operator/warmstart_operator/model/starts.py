"""What the status says of the pods' starts: the last one, and the last before the rollout."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime

from warmstart_core.formats.key_diff import changes
from warmstart_core.formats.report import Report
from warmstart_core.formats.shown import shown_inputs
from warmstart_core.util.digests import digest
from warmstart_core.util.text import printable
from warmstart_operator.model.pod_status import holder_of, vllm_container
from warmstart_operator.model.spec import Object
from warmstart_operator.model.state import SavedState

FIELDS = ("previousStart", "lastStart")

# A pod wrote the report, and must not make its resource too large to store.
_MOST_INPUT_BYTES, _MOST_CHANGES, _LONGEST_TEXT = 64 << 10, 100, 1024


@dataclass(frozen=True)
class Start:
    pod: str
    holder: str
    report: Report
    gpus: int = 0

    @property
    def began(self) -> float:
        return datetime.fromisoformat(self.report.time).timestamp() - (
            self.report.ready_seconds or 0
        )

    @property
    def message(self) -> str:
        return _storable(self.report.message)


def image_of(pod: Object) -> str:
    return str(vllm_container(pod["spec"]).get("image", ""))


def with_starts(
    status: Object, state: SavedState, arrived: list[Start], images: dict[str, str] | None = None
) -> Object:
    """The two fields, brought up to date. The state keeps what a later comparison needs.

    `images` has the holders whose starts count, with their images; by default, the Deployment's.
    """
    if images is None:
        template = state.serving and state.serving.template
        images = {holder_of(template): image_of(template)} if template else {}
    found = {name: status[name] for name in FIELDS if name in status}
    for start in sorted(arrived, key=lambda start: start.report.time):
        if start.holder not in images:
            continue  # a pod of the spec that is being replaced
        image, inputs = images[start.holder], shown_inputs(start.report.inputs)
        rollout, last = digest([start.holder, image])[:16], found.get("lastStart")
        changed = last.get("changes", []) if last else []
        if last and rollout != state.last_start.get("rollout"):
            found["previousStart"] = last
            before = state.last_start.get("inputs")
            changed = changes(before, inputs)[:_MOST_CHANGES] if before and inputs else []
        found["lastStart"] = _described(start, image, changed)
        is_small = len(json.dumps(inputs)) <= _MOST_INPUT_BYTES
        state.last_start = {"rollout": rollout, "inputs": inputs if is_small else {}}
    return found


def _described(start: Start, image: str, changed: list[str]) -> Object:
    report = start.report
    described = {
        "pod": start.pod,
        "image": image,
        "time": f"{datetime.fromisoformat(report.time).astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "outcome": str(report.outcome),
        "reason": _storable(report.reason),
        "message": _storable(report.message),
        "seconds": report.total_seconds,
        "phases": report.all_phases,
        "changes": list(map(_storable, changed)),
    }
    saved = report.saved_seconds
    return described if saved is None else described | {"savedSeconds": saved}


def _storable(text: str) -> str:
    return printable(text[:_LONGEST_TEXT])[:_LONGEST_TEXT]
