"""Fetches a model from a cache, in a process that holds nothing else. Prints seconds and MiB."""

import os
import sys
import time
from pathlib import Path

from devkit.local import peak_mebibytes
from warmstart_agent.engine.hub_models import HubModel, Role
from warmstart_agent.weights.fetch import Fetch
from warmstart_agent.weights.hub import Hub
from warmstart_agent.weights.lookup import find, selection_in
from warmstart_agent.weights.selection import Loading
from warmstart_agent.weights.sources import Sources
from warmstart_core.store.address import open_store

if __name__ == "__main__":
    address, model, folder = sys.argv[1:]
    began, store = time.monotonic(), open_store(address, "default")
    entry = find(store, HubModel(model))
    sources = Sources(store, entry, Hub(), 0)
    selection = selection_in(entry, sources.read_file, Role.MODEL, Loading())
    fetch = Fetch(entry, selection, sources, Path(folder))
    fetch.run(Path(folder, "snapshots", entry.commit), lambda: None)
    assert fetch.bytes_from.keys() == {"cache"}
    print(time.monotonic() - began, peak_mebibytes(os.getpid()))
