"""What the operator remembers about a resource. It is kept as text in `status.memo`.

Later releases read it, so fields may be added, with defaults, and never renamed.
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace

from warmstart_core.util.digests import digest
from warmstart_core.util.records import from_json
from warmstart_operator.model import legacy, spec_digests
from warmstart_operator.model.job_result import PoolResult, State
from warmstart_operator.model.resource import Resource
from warmstart_operator.model.spec import Object, Spec
from warmstart_operator.model.weights import Resolved

_EARLIER_REVISIONS = 3  # going back to one of these needs no Job
_MOST_HOLDERS = 16


@dataclass
class Revision:
    """All specs that compile alike, with the images chosen for them and their prewarms."""

    inputs: str
    retry: str
    images: dict[str, str]
    pools: list[PoolResult] = field(default_factory=list)
    was_rolled_out: bool = False
    launch_key: str = ""  # see spec_digests.of_launch_key
    latest: str = ""  # as `inputs`, of its latest spec, if that is not its first
    warm_keys: list[str] | None = None  # those of its holder that last had entries
    weights_job: PoolResult | None = None
    weights: list[Resolved] = field(default_factory=list)
    hub_revisions: str = ""  # what those were resolved from: see spec_digests.of_hub_revisions
    # Those of a labelled workload's pods, and of another resource whose Job did the work.
    other_holders: list[str] = field(default_factory=list)
    hardware: dict[str, list[str]] = field(default_factory=dict)  # by pool: see hardware.py

    def holders(self, resource_uid: str) -> list[str]:
        return [self.holder(resource_uid), *self.other_holders]

    def add_holder(self, holder: str) -> None:
        if holder not in self.other_holders:
            self.other_holders = [*self.other_holders, holder][-_MOST_HOLDERS:]

    def holder(self, resource_uid: str) -> str:
        """What its pods show the cache service, and what a pin names."""
        return digest([resource_uid, self.inputs])[:32]

    def placed(self, pool: Object) -> str:
        """Equal for two Jobs if either's entry would do for the other."""
        return digest([self.inputs, self.retry, self.images, pool])[:16]


@dataclass
class Serving:
    """The Deployment's pod template, which only a change of the spec replaces."""

    inputs: str
    template: Object
    settled: str = ""  # a digest of what we last asked for, and of what Kubernetes made of it
    seen: str = ""  # a digest of the Deployment's template, as we left it
    was_paused: bool = False


@dataclass
class SavedState:
    retry: str = ""
    revisions: list[Revision] = field(default_factory=list)  # the current one first
    serving: Serving | None = None
    last_start: Object = field(default_factory=dict)  # see starts.py
    has_budget: bool = False
    warm_for: list[str] = field(default_factory=list)  # see hooks.of_pod
    command: str = ""  # of a labelled workload: see hooks.of_command

    @staticmethod
    def of(body: Object) -> "SavedState":
        try:
            return from_json(SavedState, json.loads(body["status"]["memo"]))
        except (KeyError, TypeError, ValueError):  # new, or restored without its status
            return SavedState()

    def encode(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    def turn_to(self, resource: Resource) -> Revision:
        """Make the spec's revision the current one."""
        wanted = spec_digests.of_compilation(resource.spec)
        key = _launch_key(resource.spec) or wanted
        fitting = (
            r for r in self.revisions if wanted in (r.inputs, r.latest) or r.launch_key == key
        )
        current = known = next(fitting, None)
        if current is None or resource.retry != self.retry:
            images = {
                "vllm": resource.spec.image or resource.settings.vllm_image,
                "agent": resource.settings.agent_image,
            }
            was_rolled_out = current is not None and current.was_rolled_out
            inputs = known.inputs if known else wanted
            current = Revision(inputs, resource.retry, images, was_rolled_out=was_rolled_out)
        if wanted != (current.latest or current.inputs):  # only what is warm is known to fit
            current.pools = [pool for pool in current.pools if pool.state is State.WARM]
        current.launch_key, current.latest = key, "" if wanted == current.inputs else wanted
        self._keep_commits(current, resource)
        earlier = [r for r in self.revisions if r is not known and r.was_rolled_out]
        self.retry = resource.retry
        self.revisions = [current, *map(_set_aside, earlier[:_EARLIER_REVISIONS])]
        return current

    def _keep_commits(self, current: Revision, resource: Resource) -> None:
        """A branch may have moved, and only another model or revision, or a retry, follows it."""
        spec = resource.spec
        words = [f"--revision={spec.revision or 'main'}", *spec.args]
        current.hub_revisions = asked = spec_digests.of_hub_revisions(words)
        is_turning = all(current is not latest for latest in self.revisions[:1])
        if not (is_turning and spec.caches_weights and resource.retry == self.retry):
            return
        for other in self.revisions:  # the latest first
            theirs = other.hub_revisions
            if self.serving and not theirs:
                theirs = legacy.hub_revisions(self.serving.template, other.holder(resource.uid))
            if theirs == asked and any(one.model == spec.model for one in other.weights):
                if other.weights != current.weights:
                    current.weights, current.weights_job = other.weights, None
                return


def _launch_key(spec: Spec) -> str | None:
    with suppress(AttributeError, KeyError, TypeError):  # the builders report a shapeless template
        return spec_digests.of_launch_key(spec)
    return None


def _set_aside(revision: Revision) -> Revision:
    passed = [pool for pool in revision.pools if pool.state in (State.WARM, State.COLD)]
    return replace(revision, pools=passed)
