"""Finding what earlier releases stored in clear, and is not known to be safe."""

import io
import re
from collections.abc import Iterator
from typing import Any

from warmstart_core.formats import archive
from warmstart_core.formats.manifest import Manifest
from warmstart_core.formats.shown import shown_inputs, shown_variable
from warmstart_core.store import Store
from warmstart_core.util.digests import differences

_INSTALLED = re.compile(r"(^|/)(python3[^/]*|warmstart_agent|warmstart_core)/")


def in_clear(store: Store, entry: Manifest) -> list[str]:
    """The names of such values and modules. Never the values themselves."""
    if entry.hides_values:
        return []
    paths = (one.path for one in differences(entry.inputs, shown_inputs(entry.inputs)))
    found = {f"--{path[1]}" if path[0] == "arguments" else path[1] for path in paths}
    found.update(_variables_of(entry.processes))
    for blob in (blob for blob in entry.blobs if blob.kind == "bytecode"):
        with store.open_blob(entry.id, blob.sha256) as source:
            names = archive.unpack(blob, io.BytesIO(source.read()), None)
        found.update(f"/{name}" for name in names if not _INSTALLED.search(name))
    return sorted(found)


def _variables_of(processes: list[Any]) -> Iterator[str]:
    for process in processes:
        variables = process.get("variables", {}).items()
        yield from (name for name, value in variables if shown_variable(name, value) != value)
        yield from _variables_of(process.get("children", []))
