"""Fetches a model from a cache, in a process that holds nothing else. Prints seconds and MiB."""

import os
import sys
import time
from pathlib import Path

from devkit.local import peak_mebibytes
from warmstart_agent.engine.hub_models import HubModel
from warmstart_agent.weights.fetch import Fetch
from warmstart_agent.weights.hub import Hub
from warmstart_agent.weights.lookup import find
from warmstart_agent.weights.sources import Sources
from warmstart_core.store.address import open_store

if __name__ == "__main__":
    address, model, folder = sys.argv[1:]
    began, store = time.monotonic(), open_store(address, "default")
    entry = find(store, HubModel(model))
    fetch = Fetch(entry, Sources(store, entry, Hub(), 0), Path(folder))
    fetch.run(Path(folder, "snapshots", entry.commit), lambda: None)
    assert fetch.bytes_from.keys() == {"cache"}
    print(time.monotonic() - began, peak_mebibytes(os.getpid()))
