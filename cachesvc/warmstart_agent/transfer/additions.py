"""Adding to a key's entry: only what it lacks is packed, and the store copies the rest."""

import uuid
from dataclasses import replace
from functools import partial

from warmstart_agent.transfer.download import fetched
from warmstart_agent.transfer.pack import Draft, Packed, listing, pack_files, worth_keeping
from warmstart_agent.transfer.restore import Restoration, mix_in
from warmstart_agent.workspace import Workspace, process_tree
from warmstart_agent.workspace.artifacts import Artifact
from warmstart_agent.workspace.kinds import GRAPHS
from warmstart_agent.workspace.ledger import TAKEN, Files
from warmstart_core.formats import archive
from warmstart_core.formats.manifest import SERVED, Blob, Manifest, Origin
from warmstart_core.formats.report import now
from warmstart_core.store import Store
from warmstart_core.util.deadline import within
from warmstart_core.util.errors import CacheError, Reason, cause

_MOST_BLOBS = 16  # of one kind; then they are joined, since each costs a restore a request


class Additions:
    def __init__(
        self, store: Store, workspace: Workspace, timeout: float, restoration: Restoration
    ) -> None:
        self._store, self._workspace, self._timeout = store, workspace, timeout
        self._names = dict(restoration.names)  # in each blob that we have seen
        self._restored = restoration.names
        self._ours = set(restoration.names)  # the blobs whose files the workspace has

    def note_published(self, draft: Draft) -> None:
        self._names |= draft.names
        self._ours |= draft.names.keys()

    def graphs_for(self, parent: Manifest) -> list[Artifact]:
        """Ours, less those that it has, or that another start has compiled for it meanwhile."""
        names = {graph.blob for graph in parent.graphs}
        others = {g.signature for g in parent.graphs if not self._has_graph(g.blob)}
        return [
            artifact
            for artifact in worth_keeping(self._workspace)
            if artifact.name not in names and artifact.signature_digest not in others
        ]

    def lacking(self, parent: Manifest, news: Files) -> Files:
        """Of the news, what the parent does not have."""
        found = {GRAPHS.name: {artifact.name for artifact in self.graphs_for(parent)}}
        for kind, new in news.items():
            if new and kind != GRAPHS.name:
                there = (self._names_in(parent, blob, new) for blob in _blobs(parent, kind))
                found[kind] = self._workspace.publishable(
                    self._workspace.kinds[kind], new.difference(*there)
                )
        for built in self._workspace.kernel_kinds:
            restored = (self._restored.get(b.sha256, ()) for b in _blobs(parent, built.name))
            if rebuilt := self._workspace.rebuilt(built, set().union(*restored)):
                found[built.name] = found.get(built.name, set()) | rebuilt
        return {kind: names for kind, names in found.items() if names}

    def pack(self, parent: Manifest, lacking: Files, origins: list[Origin]) -> Draft:
        """`origins` are those of the files that we restored."""
        whole = {kind for kind in lacking if kind != GRAPHS.name and self._goes_whole(parent, kind)}
        self._take_in(parent, whole)
        artifacts = self.graphs_for(parent)

        def select(inventory: Files) -> Files:
            return {kind: inventory[kind] if kind in whole else lacking[kind] for kind in lacking}

        new = pack_files(self._workspace, artifacts, select)
        manifest = self._joined(parent, new, whole)
        child = Draft(manifest, self._workspace.outbox, new.inventory, new.names)
        return child.grown_from([*parent.lineage, *origins])

    def _joined(self, parent: Manifest, new: Packed, whole: set[str]) -> Manifest:
        wanted = {artifact.name for artifact in worth_keeping(self._workspace)}
        graphs = [g for g in parent.graphs if g.blob in wanted or not self._has_graph(g.blob)]
        kept = [
            blob
            for blob in parent.blobs
            if blob.kind not in whole
            and (blob.kind != GRAPHS.name or any(graph.blob == blob.name for graph in graphs))
        ]
        listings = {
            b.sha256: parent.listings[b.sha256] for b in kept if b.sha256 in parent.listings
        }
        return replace(
            parent,
            id=uuid.uuid4().hex,
            created=now(),
            graphs=graphs + new.graphs,
            blobs=kept + new.blobs,
            checks=[SERVED] if new.graphs else parent.checks,
            cpu=parent.cpu or new.cpu,
            processes=process_tree.recorded(self._workspace) or parent.processes,
            parent=parent.id,
            has_verified_part=parent.is_protected,
            repairs="",
            awaits_check=parent.awaits_check and not new.graphs,
            listings=listings | new.listings,
        )

    def _has_graph(self, name: str) -> bool:
        return (self._workspace.graphs / name).exists()

    def _goes_whole(self, parent: Manifest, name: str) -> bool:
        """Files that change under their names cannot be spread over several blobs."""
        kind = self._workspace.kinds[name]
        is_crowded = len(_blobs(parent, name)) >= _MOST_BLOBS
        return not kind.mixes or bool(kind.rebuilt_in_place) or is_crowded

    def _take_in(self, parent: Manifest, whole: set[str]) -> None:
        """Or replicas would each replace the kernels that the others had added."""
        blobs = [b for b in parent.blobs if b.kind in whole and b.sha256 not in self._ours]
        if blobs:
            part = replace(parent, blobs=blobs)
            found = mix_in(self._store, part, self._workspace, self._timeout, source=TAKEN)
            self._ours |= found.names.keys()

    def _names_in(self, parent: Manifest, blob: Blob, new: set[str]) -> set[str]:
        """A replica that met the same kernels has listed the same names, which saves a download."""
        if blob.sha256 not in self._names:
            guesses = (new, self._workspace.files(self._workspace.kinds[blob.kind]))
            fitting = [one for one in guesses if listing(one) == parent.listings.get(blob.sha256)]
            read = partial(within, self._timeout, "the download", partial(self._list, parent, blob))
            self._names[blob.sha256] = fitting[0] if fitting else read()
        return self._names[blob.sha256]

    def _list(self, parent: Manifest, blob: Blob) -> set[str]:
        try:
            with fetched(self._store, parent.id, blob, self._workspace.root) as packed:
                return archive.unpack(blob, packed, None)
        except OSError as error:
            message = f"cannot look into entry {parent.id}: {cause(error)}"
            raise CacheError(Reason.RESTORE_FAILED, message) from None


def _blobs(entry: Manifest, kind: str) -> list[Blob]:
    return [blob for blob in entry.blobs if blob.kind == kind]
