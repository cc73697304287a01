"""Describing entries for `warmstart cache ls`. What a manifest says is kept apart: it lasts."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from warmstart_core.admin import State, Summary
from warmstart_core.admin.inventory import Found, charged_sizes, pinned_keys
from warmstart_core.formats import layout
from warmstart_core.formats.key_diff import traits
from warmstart_core.formats.manifest import Manifest, holds_weights
from warmstart_core.store.bucket import Bucket, reaching
from warmstart_core.store.entries import BucketStore
from warmstart_core.util.errors import CacheError, Reason

_KEY_LENGTH = 64


@dataclass(slots=True)
class Facts:
    """Of one version of an entry's manifest."""

    launch_key: str | None = None
    model: str | None = None
    created: str | None = None
    traits: dict[str, str] = field(default_factory=dict)
    holds: str | None = None
    origin_keys: list[str] = field(default_factory=list)  # whose verdicts it is also under
    trouble: str = ""  # why it is unreadable


def read_facts(store: BucketStore, entry: Found) -> tuple[Facts, Manifest | None]:
    if not (entry.published or entry.launch_key):
        return Facts(), None
    try:
        manifest = store.manifest(entry.id)
    except CacheError as error:
        if error.reason is Reason.CACHE_UNAVAILABLE:
            raise
        return Facts(trouble=str(error)), None
    holds = str(manifest.inputs["holds"]) if "holds" in manifest.inputs else None
    described = (manifest.model, manifest.created, _traits(manifest), holds)
    return Facts(manifest.launch_key, *described, manifest.related_keys[1:]), manifest


def with_its_key(store: BucketStore, entry: Found, facts: Facts) -> Found:
    """For an entry that was found without an inventory."""
    key = facts.launch_key or entry.launch_key
    return replace(
        entry, launch_key=key if key and store.pointers.current(key) == entry.id else None
    )


def summaries(
    bucket: Bucket, store: BucketStore, namespace: str, entries: Iterable[tuple[Found, Facts]]
) -> list[Summary]:
    """Pins and verdicts are few and run out by themselves, so they are read each time."""
    pairs = [pair for pair in entries if not pair[0].is_empty]
    if not pairs:
        return []
    sizes, pinned = charged_sizes(entry for entry, _ in pairs), pinned_keys(bucket, namespace)
    with reaching(bucket):
        listed = bucket.list(prefix := layout.verdict(namespace, ""))
        judged = {one.name.removeprefix(prefix)[:_KEY_LENGTH] for one in listed}

    def state_of(entry: Found, facts: Facts) -> tuple[State, str]:
        if facts.trouble:
            return State.UNREADABLE, facts.trouble
        if not facts.launch_key:
            return State.INCOMPLETE, ""
        try:
            if entry.has_old_note or not judged.isdisjoint([facts.launch_key, *facts.origin_keys]):
                store.refuse_quarantined(store.manifest(entry.id))
        except CacheError as error:
            if error.reason is Reason.CACHE_UNAVAILABLE:
                raise
            is_quarantined = error.reason is Reason.QUARANTINED
            return State.QUARANTINED if is_quarantined else State.UNREADABLE, str(error)
        return State.CURRENT if entry.launch_key else State.SUPERSEDED, ""

    def summary(entry: Found, facts: Facts) -> Summary:
        state, message = state_of(entry, facts)
        return Summary(
            *(namespace, entry.id, state, entry.launch_key in pinned, sizes[namespace, entry.id]),
            last_used=datetime.fromtimestamp(entry.last_used, UTC).isoformat(timespec="seconds"),
            launch_key=facts.launch_key or entry.launch_key,
            model=facts.model,
            created=facts.created,
            message=message,
            traits=facts.traits,
            holds=facts.holds or ("weights" if holds_weights(entry.id) else "compiled"),
        )

    pairs.sort(key=lambda pair: -pair[0].last_used)
    return [summary(*pair) for pair in pairs if (namespace, pair[0].id) in sizes]


def last_used_first(found: Iterable[Summary]) -> list[Summary]:
    return sorted(found, key=lambda summary: summary.last_used, reverse=True)


def _traits(manifest: Manifest) -> dict[str, str]:
    if not manifest.commit:
        return traits(manifest.inputs)
    revision = manifest.inputs.get("revision")
    return ({"revision": str(revision)} if revision else {}) | {"commit": manifest.commit}
