"""What `warmstart cache` prints for people."""

import json
from collections import defaultdict
from datetime import UTC, datetime

from warmstart_core.admin import Collection, Removal, Summary
from warmstart_core.formats.manifest import Manifest
from warmstart_core.formats.shown import shown_inputs
from warmstart_core.util.log import counted, megabytes
from warmstart_core.util.text import table

_SHORT_ID = 12


def listing(entries: list[Summary]) -> str:
    if not entries:
        return "no entries"
    values: dict[tuple[str, str | None], list[dict[str, str]]] = defaultdict(list)
    for entry in (one for one in entries if one.holds == "compiled"):
        values[entry.namespace, entry.model].append(entry.traits)
    telling = {model: _differing(all_traits) for model, all_traits in values.items()}

    def difference(entry: Summary) -> str:
        if entry.holds != "compiled":
            commit = entry.traits.get("commit", "unknown")[:_SHORT_ID]
            revision = entry.traits.get("revision")
            return f"{revision} is commit {commit}" if revision else f"weights of commit {commit}"
        names = telling[entry.namespace, entry.model]
        return ", ".join(f"{name} {value}" for name, value in entry.traits.items() if name in names)

    rows = [
        (
            entry.namespace,
            entry.id[:_SHORT_ID],
            entry.model,
            entry.state + (", pinned" if entry.pinned else ""),
            megabytes(entry.size),
            _ago(entry.last_used),
            difference(entry),
        )
        for entry in entries
    ]
    return table([("NAMESPACE", "ID", "MODEL", "STATE", "SIZE", "LAST USED", "DIFFERS BY"), *rows])


def _differing(all_traits: list[dict[str, str]]) -> set[str]:
    pairs = [set(traits.items()) for traits in all_traits]
    return {name for name, _ in set.union(*pairs) - set.intersection(*pairs)}


def _ago(moment: str) -> str:
    seconds = max((datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds(), 0)
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit} ago"
    return f"{seconds:.0f}s ago"


def details(entry: Summary, manifest: Manifest | None) -> str:
    rows: list[tuple[str, object]] = [
        ("id", entry.id),
        ("namespace", entry.namespace),
        ("state", ": ".join(filter(None, [entry.state, entry.message]))),
        ("pinned", "yes" if entry.pinned else "no"),
        ("launch key", entry.launch_key),
        ("model", entry.model),
        ("created", entry.created),
        ("last used", entry.last_used),
        ("size", megabytes(manifest.size if manifest else entry.size)),
    ]
    if manifest and manifest.commit:
        sizes = {blob.sha256: blob.size for blob in manifest.blobs}
        rows += entry.traits.items()
        for file in manifest.files:
            rows.append(("file", f"{file.name}, {megabytes(sum(sizes[c] for c in file.chunks))}"))
    elif manifest:
        rows.append(("checks", ", ".join(map(str, manifest.checks))))
        for part in ("hardware", "arguments", "variables"):
            rows.append((part, json.dumps(shown_inputs(manifest.inputs).get(part))))
        rows += [("graph", f"{g.tag}/{g.prefix} on rank {g.rank}") for g in manifest.graphs]
        rows += [("blob", f"{blob.name}, {megabytes(blob.size)}") for blob in manifest.blobs]
    return table(rows)


def removals(removed: list[Removal], dry_run: bool) -> str:
    rows = [(one.namespace, one.id[:_SHORT_ID], megabytes(one.size), one.why) for one in removed]
    lines = [table([("NAMESPACE", "ID", "SIZE", "WHY"), *rows])] if rows else []
    verb = "would remove" if dry_run else "removed"
    return "\n".join([*lines, f"{verb} {amount(len(removed), sum(r.size for r in removed))}"])


def collection(done: Collection, dry_run: bool) -> str:
    text = (
        f"{removals(done.removed, dry_run)}; keeping {amount(done.kept_entries, done.kept_bytes)}"
    )
    if done.signed_anew:
        text += f"; renewed {counted(done.signed_anew, 'manifest signature')}"
    return "\n".join([text, *(f"warning: {warning}" for warning in done.warnings)])


def amount(count: int, size: int) -> str:
    return f"{count} {'entry' if count == 1 else 'entries'} ({megabytes(size)})"
