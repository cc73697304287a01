"""What the benchmarks put in a transfer's way: a slow link, and an empty page cache."""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import cast

from devkit.local import free_port
from devkit.servers import Server
from warmstart_core.util.files import CHUNK

_BURST_SECONDS = 0.05


@dataclass
class Link:
    """A proxy that delays what goes to a server, and holds all its answers together to a rate."""

    target: int
    seconds: float = 0
    bytes_a_second: float = 0
    port: int = field(default_factory=free_port)
    _free_at: float = 0
    tls = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @contextmanager
    def running(self) -> Iterator[Server]:
        loop = asyncio.new_event_loop()
        serving = asyncio.start_server(self._join, "127.0.0.1", self.port)
        listener = loop.run_until_complete(serving)
        threading.Thread(target=loop.run_forever, daemon=True).start()
        yield cast(Server, self)
        loop.call_soon_threadsafe(listener.close)

    async def _join(self, asked: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        answered, server = await asyncio.open_connection("127.0.0.1", self.target, limit=CHUNK)
        await asyncio.gather(self._relay(asked, server, True), self._relay(answered, client, False))

    async def _relay(
        self, source: asyncio.StreamReader, target: asyncio.StreamWriter, is_request: bool
    ) -> None:
        with suppress(OSError):
            while data := await source.read(CHUNK):
                await asyncio.sleep(self.seconds if is_request else self._queued(len(data)))
                target.write(data)
                await target.drain()
        target.close()

    def _queued(self, size: int) -> float:
        if not self.bytes_a_second:
            return 0
        now = time.monotonic()
        self._free_at = max(self._free_at, now - _BURST_SECONDS) + size / self.bytes_a_second
        return self._free_at - now
