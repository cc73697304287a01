"""The subcommands of `warmstart cache`. Each gives its result as a document and as text."""

import json
from argparse import Namespace
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from warmstart_agent.commands.cache import views
from warmstart_core.admin import Admin, Policy, Removal, State, Summary
from warmstart_core.admin.audit import in_clear
from warmstart_core.admin.export import Show, read_export, write_export
from warmstart_core.formats.archive import copy_verified
from warmstart_core.formats.manifest import Manifest
from warmstart_core.util.errors import CacheError, CommandError, Reason, cause
from warmstart_core.util.text import table

FAILED = 1


class Result(NamedTuple):
    document: dict[str, Any]
    text: str
    code: int = 0


def ls(admin: Admin, options: Namespace, show: Show) -> Result:
    entries = admin.entries(options.namespace, by_index=True)
    return Result({"entries": list(map(vars, entries))}, views.listing(entries))


def show_entry(admin: Admin, options: Namespace, show: Show) -> Result:
    (entry,) = _chosen(admin, options)
    has_manifest = entry.state not in (State.INCOMPLETE, State.UNREADABLE)
    manifest = admin.store(entry.namespace).manifest(entry.id) if has_manifest else None
    document = asdict(entry) | {"manifest": json.loads(manifest.encode()) if manifest else None}
    return Result(document, views.details(entry, manifest))


def rm(admin: Admin, options: Namespace, show: Show) -> Result:
    entries = _chosen(admin, options)
    for number, entry in enumerate([] if options.dry_run else entries, start=1):
        show(f"removing entry {number} of {len(entries)}")
        admin.remove(entry.namespace, entry.id)
    removed = [Removal(entry.namespace, entry.id, entry.size, "asked") for entry in entries]
    document = {"dry_run": options.dry_run, "removed": [asdict(one) for one in removed]}
    return Result(document, views.removals(removed, options.dry_run))


def gc(admin: Admin, options: Namespace, show: Show) -> Result:
    policy = Policy(options.max_age, options.max_size, options.grace, options.weights_max_size)
    signs = options.sign_again and not options.dry_run
    signed_anew = admin.sign_again(options.namespace) if signs else 0
    done = replace(
        admin.collect(policy, options.dry_run, options.namespace), signed_anew=signed_anew
    )
    document = {"dry_run": options.dry_run, **asdict(done)}
    return Result(document, views.collection(done, options.dry_run))


def verify(admin: Admin, options: Namespace, show: Show) -> Result:
    entries = [entry for entry in _chosen(admin, options) if entry.state != State.INCOMPLETE]
    damaged = []
    for number, entry in enumerate(entries, start=1):
        show(f"checking entry {number} of {len(entries)}")
        try:
            store = admin.store(entry.namespace)
            for blob in store.manifest(entry.id).blobs:
                with store.open_blob(entry.id, blob.sha256) as source:
                    copy_verified(blob, source, None)
        except CacheError as error:
            if error.reason in (Reason.CACHE_UNAVAILABLE, Reason.ACCESS_DENIED):
                raise
            place = {"namespace": entry.namespace, "id": entry.id}
            damaged.append(place | {"reason": error.reason, "message": str(error)})
    rows = [("NAMESPACE", "ID", "REASON", "MESSAGE"), *(tuple(one.values()) for one in damaged)]
    checked = views.amount(len(entries), sum(entry.size for entry in entries))
    lines = [table(rows)] if damaged else []
    text = "\n".join([*lines, f"checked {checked}: {len(damaged) or 'none'} damaged"])
    return Result({"checked": len(entries), "damaged": damaged}, text, FAILED if damaged else 0)


def audit(admin: Admin, options: Namespace, show: Show) -> Result:
    entries = [entry for entry in _chosen(admin, options) if entry.holds == "compiled"]
    found: list[dict[str, Any]] = []
    unreadable = (State.INCOMPLETE, State.UNREADABLE)
    for number, entry in enumerate(entries, start=1):
        show(f"checking entry {number} of {len(entries)}")
        store = admin.store(entry.namespace)
        if entry.state not in unreadable and (names := in_clear(store, store.manifest(entry.id))):
            found.append({"namespace": entry.namespace, "id": entry.id, "in_clear": names})
    rows = [(one["namespace"], one["id"], ", ".join(one["in_clear"])) for one in found]
    lines = [table([("NAMESPACE", "ID", "STORED IN CLEAR"), *rows])] if found else []
    checked = views.amount(len(entries), sum(entry.size for entry in entries))
    text = "\n".join([*lines, f"checked {checked}: {len(found) or 'none'} may hold a secret"])
    return Result({"checked": len(entries), "exposed": found}, text, FAILED if found else 0)


def export(admin: Admin, options: Namespace, show: Show) -> Result:
    entries = [e for e in _chosen(admin, options) if options.ids or e.state == State.CURRENT]
    if not entries:
        raise CommandError("there is no current entry to export", FAILED)
    if options.file.exists():
        raise CommandError(f"{options.file} exists already: remove it, or name another file")
    try:  # oldest first, so that a key ends up with its newest entry
        entries.sort(key=lambda entry: (entry.state == State.CURRENT, entry.created or ""))
        return _moved("exported", write_export(admin, entries, options.file, show))
    except OSError as error:
        raise CommandError(f"cannot write {options.file}: {cause(error)}", FAILED) from None


def bring_in(admin: Admin, options: Namespace, show: Show) -> Result:
    return _moved("imported", read_export(admin, options.file, options.to_namespace, show))


def _moved(verb: str, manifests: list[Manifest]) -> Result:
    moved = [{"namespace": one.namespace, "id": one.id, "size": one.size} for one in manifests]
    size = sum(one.size for one in manifests)
    return Result({verb: moved}, f"{verb} {views.amount(len(moved), size)}")


def _chosen(admin: Admin, options: Namespace) -> list[Summary]:
    """All entries, or those that the ids name. One bad id stops the command before it acts."""
    chosen = {}
    for prefix in options.ids:
        matches = admin.entries(options.namespace, prefix.lower()) if prefix else []
        if not matches:
            raise CommandError(f"no entry's id begins with {prefix!r}", FAILED)
        if len(matches) > 1:
            raise CommandError(f"{prefix!r} fits several entries: give more of it, or --namespace")
        chosen[matches[0].namespace, matches[0].id] = matches[0]
    return list(chosen.values()) if options.ids else admin.entries(options.namespace)
