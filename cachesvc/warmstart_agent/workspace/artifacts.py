"""Each compiled module's artifact: a folder of the workspace, with a record of what it is for."""

import json
import re
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from warmstart_agent.legacy.files import was_sealed_too_soon
from warmstart_core.util.digests import digest
from warmstart_core.util.files import write_json

_RECORD = "graph.json"


@dataclass(frozen=True)
class Identity:
    tag: str
    prefix: str
    rank: int

    def __str__(self) -> str:
        return f"{self.tag}/{self.prefix} on rank {self.rank}"

    @property
    def stem(self) -> str:
        """How its artifacts' names begin. The digest keeps apart what the clean-up would merge."""
        readable = re.sub(r"\W", "_", f"{self.tag[:40]}_{self.prefix[-60:]}", flags=re.ASCII)
        return f"{readable}_rank{self.rank}_{digest([self.tag, self.prefix])[:8]}"


@dataclass(frozen=True)
class Artifact:
    folder: Path

    @staticmethod
    def new(graphs: Path, identity: Identity) -> "Artifact":
        return Artifact(graphs / f"{identity.stem}.{uuid.uuid4().hex[:12]}")

    @staticmethod
    def sealed(graphs: Path, stem: str = "*") -> list["Artifact"]:
        """Newest first."""
        found = (Artifact(record.parent) for record in graphs.glob(f"{stem}.*/{_RECORD}"))
        whole = (one for one in found if not was_sealed_too_soon(one.function, one.facts))
        return sorted(whole, key=lambda artifact: -artifact.record()["created"])

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def stem(self) -> str:
        return self.name.partition(".")[0]

    @property
    def function(self) -> Path:
        return self.folder / "function"

    @property
    def pieces(self) -> Path:
        return self.folder / "pieces"

    @property
    def facts(self) -> Path:
        return self.folder / "facts.json"

    def record(self) -> dict[str, Any]:
        record: dict[str, Any] = json.loads((self.folder / _RECORD).read_bytes())
        return record

    @property
    def signature_digest(self) -> str:
        record = self.record()
        return str(record.get("digest") or digest(record["signature"]))

    def seal(self, signature: dict[str, Any], **more: Any) -> None:
        """Written last: an artifact with no record is neither loaded nor published."""
        write_json(self.folder / _RECORD, {"created": time.time(), "signature": signature, **more})
