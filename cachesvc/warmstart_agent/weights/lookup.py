"""Finding a model's entry, and its files. Here, a branch names what it did at the last push."""

from typing import Any

from warmstart_agent.engine.hub_models import HubModel, Role
from warmstart_agent.weights.selection import Loading, Read, Selection, select
from warmstart_core.formats.manifest import COMMIT, Manifest
from warmstart_core.formats.weights import of_commit, of_revision
from warmstart_core.store import Store
from warmstart_core.store.entries import check_not_a_pods
from warmstart_core.util.digests import digest
from warmstart_core.util.errors import CacheError, Reason


def commit_of(store: Store, model: HubModel, trusts_pods: bool) -> str:
    if COMMIT.fullmatch(model.revision):
        return model.revision
    inputs = of_revision(model.name, model.revision)
    return _entry(store, inputs, model.revision, trusts_pods).commit


def find(store: Store, model: HubModel, trusts_pods: bool = True) -> Manifest:
    commit = commit_of(store, model, trusts_pods)
    return _entry(store, of_commit(model.name, commit), f"commit {commit[:12]}", trusts_pods)


def selection_in(entry: Manifest, read: Read, role: Role, loading: Loading) -> Selection:
    """Raises CacheError if the entry lacks a file that vLLM would read."""
    stored = {file.name: file.oid for file in entry.files}
    found = select(entry.repository or stored, read, role, loading)
    if lacking := set(found.names) - stored.keys():
        raise CacheError(Reason.NO_ENTRY, f"the cache's copy lacks {min(lacking)}")
    if not entry.repository and entry.has_other_format and not found.is_mistrals:
        raise CacheError(Reason.NO_ENTRY, "the cache has them only in Mistral's format")
    return found


def _entry(store: Store, inputs: dict[str, Any], what: str, trusts_pods: bool) -> Manifest:
    try:
        entry = store.lookup(digest(inputs))
    except CacheError as error:
        if error.reason is Reason.NO_ENTRY:
            _, bracket, expiry = str(error).partition(" (")
            message = f"the cache does not have {what}{bracket}{expiry}"
            raise CacheError(Reason.NO_ENTRY, message) from None
        raise
    if entry.inputs != inputs or not entry.commit:
        raise CacheError(Reason.CORRUPT_ENTRY, f"entry {entry.id} is not that of {what}")
    if not trusts_pods:  # a repository may hold code, and weights decide the answers
        check_not_a_pods(entry)
    return entry
