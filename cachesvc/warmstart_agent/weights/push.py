"""Bringing one revision of a hub model into the cache."""

import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from warmstart_agent.engine.hub_models import HubModel, Role, in_hub_cache
from warmstart_agent.weights.chunking import check_count
from warmstart_agent.weights.hub import Hub, Listed
from warmstart_agent.weights.lookup import commit_of, find, selection_in
from warmstart_agent.weights.references import left_to_the_hub, needed_too
from warmstart_agent.weights.selection import Loading, load_order, select
from warmstart_agent.weights.sources import Sources
from warmstart_agent.weights.upload import Upload
from warmstart_agent.weights.web import RateLimitError
from warmstart_core.formats.manifest import COMMIT, Manifest, new_weights_id
from warmstart_core.formats.report import now
from warmstart_core.formats.weights import of_commit, of_revision
from warmstart_core.store import Store
from warmstart_core.util.deadline import checkpoint, thread_pool
from warmstart_core.util.digests import digest
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.log import say
from warmstart_core.util.retry import for_seconds, retrying

_LEASE_SECONDS, _LOOK_SECONDS = 60, 1
_MOST_WAITS, _LONGEST_LIMIT_SECONDS = 3, 900  # for the hub's rate limit
_READERS = 6
_DIGEST_LENGTH = 12  # enough to tell a repository's files apart
_LONGEST_PAUSE_SECONDS = 15

T = TypeVar("T")


@dataclass
class Push:
    """After a failure, `commit` and `size` say as much as was found out."""

    store: Store
    namespace: str
    hub: Hub
    model: HubModel
    patience: float  # for each step whose trouble may pass
    download_dir: object = None  # vLLM's. What is there already is not read from the hub again.
    trusts_pods: bool = False  # or what a serving pod has published is copied again
    loading: Loading = field(default_factory=Loading)
    runs_code: bool = True
    verifies: bool = False  # an entry that is there already, by reading all of it
    commit: str = field(default="", init=False)
    size: int = field(default=0, init=False)  # of what a pod fetches
    references: list[HubModel] = field(default_factory=list, init=False)
    left_to_the_hub: list[str] = field(default_factory=list, init=False)

    def run(self) -> None:
        self._resolve()
        if entry := self._whole():
            say(f"{self._title} is there already")
            if self.verifies:
                self._verify(entry)
        else:
            self._upload_in_turn()
            self._whole()
        if self.model.revision != self.commit and self._known_commit() != self.commit:
            named = self._manifest(of_revision(self.model.name, self.model.revision))
            self._patiently(partial(self.store.commit, named))

    @property
    def _title(self) -> str:
        return f"{self.model.name} at commit {self.commit[:12]}"

    def _resolve(self) -> None:
        """If the cache has an answer to fall back on, nobody is kept waiting for the hub's."""
        if COMMIT.fullmatch(self.model.revision):
            self.commit = self.model.revision
            return
        try:
            self.commit = self.hub.resolve(self.model)
        except CacheError as error:
            self.commit = self._known_commit()
            if self.commit and self._whole():
                raise CacheError(error.reason, f"{error}; the cache keeps {self._title}") from None
            self.commit = self._patiently(partial(self.hub.resolve, self.model))

    def _known_commit(self) -> str:
        return self._if_there(partial(commit_of, self.store, self.model, self.trusts_pods)) or ""

    def _stored(self) -> Manifest | None:
        model = replace(self.model, revision=self.commit)
        return self._if_there(partial(find, self.store, model, self.trusts_pods))

    def _whole(self) -> Manifest | None:
        """The commit's entry, if it has all that this command reads. That is then noted."""
        if not (entry := self._stored()):
            return None
        sources = Sources(self.store, entry, self.hub, self.patience)
        read = sources.read_file
        try:
            names = selection_in(entry, read, self.model.role, self.loading).names
        except CacheError as error:
            if error.is_transient:
                raise
            return None
        self.size = sum(chunk.size for name in names for chunk in sources.chunks[name])
        self.references = needed_too(names, read, self.runs_code)
        self.left_to_the_hub = left_to_the_hub(names, read) if self.model.role is Role.MODEL else []
        return entry

    def _verify(self, entry: Manifest) -> None:
        sources = Sources(self.store, entry, self.hub, self.patience)
        every = [chunk for chunks in sources.chunks.values() for chunk in chunks]
        with thread_pool(_READERS) as pool:
            list(pool.map(lambda chunk: len(sources.read(chunk)[0]), every))
        sources.mend(lambda chunk: sources.read(chunk)[0])

    def _if_there(self, look: Callable[[], T]) -> T | None:
        try:
            return self._patiently(look)
        except CacheError as error:
            if error.is_transient or error.reason is Reason.ACCESS_DENIED:
                raise
            return None

    def _upload_in_turn(self) -> None:
        with self._turn() as renew:
            if self._whole():
                say(f"{self._title} has been copied by another push")
                return
            listed = self._patiently(partial(self.hub.files, self.model.name, self.commit))
            current, repository = self._stored(), {file.name: file.oid for file in listed}
            files = {file.name: file for file in listed}

            def read(name: str) -> bytes:
                return self._read(files[name], 0, files[name].size)

            chosen = select(repository, read, self.model.role, self.loading)
            # It keeps what other commands have chosen of this commit.
            kept = [file for file in (current.files if current else ()) if file.name in files]
            names = sorted({*chosen.names, *(file.name for file in kept)}, key=load_order)
            shards = chosen.shards | {file.name for file in kept if file.is_shard}
            check_count(wanted := [files[name] for name in names], shards)
            self.size = sum(files[name].size for name in chosen.names)
            draft = replace(
                self._manifest(of_commit(self.model.name, self.commit)),
                repository={name: oid[:_DIGEST_LENGTH] for name, oid in repository.items()},
                has_other_format=chosen.is_mistrals,
            )
            steps = (self._read, self._read_locally, self._patiently, renew)
            self._upload(Upload(self.store, wanted, shards, *steps), draft, current)

    def _upload(self, upload: Upload, draft: Manifest, current: Manifest | None) -> None:
        # The same id each time, so that it finds what a push that was stopped has left.
        seed = digest([self.namespace, draft.launch_key, current and current.id, self.trusts_pods])
        try:
            resumable = replace(draft, id=new_weights_id(seed))
            upload.run(resumable, current or self._parent(draft), self._title)
        except CacheError as error:
            if error.reason is not Reason.CORRUPT_ENTRY:
                raise
            say(f"cannot build on what the cache has: {error}")
            upload.run(draft, None, self._title)

    @contextmanager
    def _turn(self) -> Iterator[Callable[[], object]]:
        key = digest(of_commit(self.model.name, self.commit))
        lease = partial(self.store.lease, key, uuid.uuid4().hex)
        if not self._patiently(partial(lease, _LEASE_SECONDS)):
            say(f"waiting for another push of {self._title}")
            while not self._patiently(partial(lease, _LEASE_SECONDS)):
                time.sleep(_LOOK_SECONDS)
                checkpoint()
        try:
            yield partial(lease, _LEASE_SECONDS)
        finally:
            with suppress(CacheError):
                lease(0)

    def _parent(self, draft: Manifest) -> Manifest | None:
        with suppress(CacheError):
            nearest, _ = self.store.nearest(draft.inputs)
            if nearest.files and (self.trusts_pods or not nearest.by_serving_pod):
                return nearest
        return None

    def _read_locally(self, file: Listed, offset: int, size: int) -> bytes | None:
        with suppress(OSError):
            snapshot = in_hub_cache(replace(self.model, revision=self.commit), self.download_dir)
            with (snapshot / file.name).open("rb") as local:
                if os.fstat(local.fileno()).st_size == file.size:
                    return os.pread(local.fileno(), size, offset)
        return None

    def _read(self, file: Listed, offset: int, size: int) -> bytes:
        from_the_hub = partial(self.hub.read, self.model.name, self.commit, file.name, offset, size)
        return self._read_locally(file, offset, size) or bytes(self._patiently(from_the_hub))

    def _manifest(self, inputs: dict[str, Any]) -> Manifest:
        place = (new_weights_id(), self.namespace, digest(inputs), inputs)
        return Manifest(*place, now(), [], [], [], {}, "", commit=self.commit)

    def _patiently(self, step: Callable[[], T]) -> T:
        def tell(error: CacheError) -> None:
            say(f"{error}; trying again for up to {self.patience:g} s")

        def within_the_limit() -> T:
            for _ in range(_MOST_WAITS):
                try:
                    return step()
                except RateLimitError as error:
                    if error.seconds > _LONGEST_LIMIT_SECONDS:
                        message = f"{error}, and its limit lifts only in {error.seconds:g} s"
                        raise CacheError(Reason.LIMIT_EXCEEDED, message) from None
                    say(f"{error}; waiting {error.seconds:g} s for its limit to lift")
                    is_limited = for_seconds(error.seconds)
                while is_limited():
                    time.sleep(_LOOK_SECONDS / 10)
                    checkpoint()
            return step()

        return retrying(within_the_limit, for_seconds(self.patience), _LONGEST_PAUSE_SECONDS, tell)


def with_references(pushes: list[Push], commits: Mapping[str, str] | None = None) -> Iterator[Push]:
    """Each of them, to be run at once. The repositories that it turns out to name are added."""
    for push in pushes:
        yield push
        for other in push.references:
            if all(other.name != one.model.name for one in pushes):
                model = replace(other, revision=(commits or {}).get(other.name, other.revision))
                pushes.append(replace(push, model=model))
