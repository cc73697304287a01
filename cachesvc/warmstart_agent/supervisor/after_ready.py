"""What `warmstart run` does once vLLM has served: report, publish, and publish again for news."""

import shutil
from collections.abc import Callable
from functools import cache

from warmstart_agent.engine.answers import Answers
from warmstart_agent.engine.client import RequestError
from warmstart_agent.supervisor.outcome import late_files
from warmstart_agent.supervisor.send_report import Reporter
from warmstart_agent.supervisor.settings import CacheMode
from warmstart_agent.supervisor.start import Start
from warmstart_agent.transfer.pack import pack
from warmstart_agent.transfer.restore import Files, mix_in
from warmstart_agent.workspace.kinds import BYTECODE
from warmstart_core.formats.report import Outcome
from warmstart_core.store import ANSWER_SECONDS
from warmstart_core.util.deadline import within
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.log import say


class Publisher:
    def __init__(self, start: Start, answers: Callable[[], Answers]) -> None:
        """`answers` shows that the start serves. It is called once, and only to publish."""
        self._start, self._answers = start, cache(answers)
        self._settings, self._workspace = start.launch.settings, start.workspace
        self._base, self._report = start.own_entry, start.report()
        kernels, late = self._kernels(), late_files(self._workspace, start.restorer.restoration)
        self._offered = {kind: files - late.get(kind, set()) for kind, files in kernels.items()}
        self._taken: Files = {}  # from other replicas
        self.reporter = Reporter(self._settings, self._report)

    def publish_first(self) -> None:
        self.reporter.announce()
        say(str(self._report))
        if self._start.has_news(self._report):
            self._publish(lambda: None)

    def publish_news(self) -> bool:
        """Kernels that were compiled for users' requests. Returns whether there were any."""
        self._count_late_files()
        if (
            self._settings.mode is not CacheMode.READ_WRITE
            or self._report.outcome is Outcome.BYPASS
        ):
            return False
        if all(files <= self._offered[kind] for kind, files in self._kernels().items()):
            return False
        self._publish(self._take_in_others)
        return True

    def _count_late_files(self) -> None:
        late = late_files(self._workspace, self._start.restorer.restoration)
        counts = {kind: len(files - self._taken.get(kind, set())) for kind, files in late.items()}
        if counts != self._report.late_files:
            self._report.late_files = counts
            self.reporter.write()

    def _publish(self, prepare: Callable[[], None]) -> None:
        settings, report = self._settings, self._report
        try:
            if settings.mode is CacheMode.READ_ONLY:
                raise CacheError(Reason.DISABLED, "the cache mode is ReadOnly")
            answers = self._answers()
            prepare()
            self._offered = self._kernels()
            key, cold = self._start.launch.key, self._start.cold_phases(report)
            draft = pack(self._workspace, key, settings.namespace, answers, cold)
            draft.publish(settings.store, settings.transfer_timeout)
            self._base, report.published = draft.manifest, True
            self._offered = draft.files
            say(f"published {draft}")
        except (CacheError, RequestError) as error:
            self._offered = self._kernels()
            if not report.published and "not published" not in report.message:
                report.message += f"; not published: {error}"
            say(f"not published: {error}")
        self.reporter.write()
        shutil.rmtree(self._workspace.outbox, ignore_errors=True)

    def _take_in_others(self) -> None:
        """Or replicas would each replace the kernels that the others had added."""
        store, key = self._settings.store, self._start.launch.key.digest
        try:
            current = within(ANSWER_SECONDS, "the look-up", lambda: store.lookup(key))
        except CacheError as error:
            if error.reason is Reason.NO_ENTRY:
                return
            raise  # if it is quarantined, what we restored must not come back under a new id
        if self._base is None or current.id != self._base.id:
            own = self._kernels()
            mix_in(store, current, self._workspace, self._settings.transfer_timeout)
            for kind, files in self._kernels().items():
                self._taken.setdefault(kind, set()).update(files - own[kind])

    def _kernels(self) -> Files:
        kinds = (kind for kind in self._workspace.kinds.values() if kind is not BYTECODE)
        return {kind.name: kind.files(self._workspace.root) for kind in kinds}
