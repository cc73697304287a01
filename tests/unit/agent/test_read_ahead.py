import os
from pathlib import Path

import pytest

from warmstart_agent.weights import read_ahead

NAMES = ["model-9-of-10.safetensors", "model-10-of-10.safetensors"]
MEBIBYTE = 1 << 20


@pytest.mark.parametrize(
    ("free", "is_wanted", "read"), [(1000, True, NAMES), (20, True, NAMES[:1]), (1000, False, [])]
)
def test_shards_are_read_in_load_order_while_memory_lasts(
    tmp_path, monkeypatch, free, is_wanted, read
):
    for name in (*NAMES, "optimizer.pt"):
        (tmp_path / name).write_bytes(bytes(8 * MEBIBYTE))
    seen, stock = [], os.sendfile

    def sendfile(target, source, *span):
        if sent := stock(target, source, *span):
            seen.append(Path(f"/proc/self/fd/{source}").readlink().name)
        return sent

    monkeypatch.setattr(os, "sendfile", sendfile)
    monkeypatch.setattr(read_ahead, "_free_memory", lambda: free * MEBIBYTE)
    read_ahead.read_ahead(tmp_path, lambda: is_wanted)
    assert seen == read
