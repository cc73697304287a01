"""One fault of each sort with real vLLM. tests/services/test_faults.py has them all."""

import json
import uuid
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from devkit.local import free_port, wait_for
from devkit.servers import BUCKET, CacheService, Redis
from devkit.starts import Starter
from support.faults import Faulty
from support.models import reference_tokens

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def chain(tmp_path_factory, minio, tiny):
    folder, namespace = tmp_path_factory.mktemp("chain"), uuid.uuid4().hex
    with ExitStack() as stack:
        index = stack.enter_context(Redis(folder / "redis"))
        to_s3, to_index = (stack.enter_context(Faulty(server)) for server in (minio, index))
        service = stack.enter_context(CacheService(folder, to_s3, to_index, "--blob-cache-size=0"))
        to_service = stack.enter_context(Faulty(service))
        starter, (right,) = Starter(folder, tiny), reference_tokens(tiny)

        def start(publish=False):
            index.client().flushall()
            mode = f"--cache-mode={'ReadWrite' if publish else 'ReadOnly'}"
            done = starter.run(to_service.url, f"--namespace={namespace}", mode, publish=publish)
            to_service.fault = to_s3.fault = to_index.fault = None
            assert done.tokens == right
            return done.report

        def replace(part, data):
            listed = minio.client.list_objects_v2(
                Bucket=BUCKET, Prefix=f"some/prefix/v1/{namespace}"
            )
            for item in listed["Contents"]:
                if part in item["Key"]:
                    minio.client.put_object(Bucket=BUCKET, Key=item["Key"], Body=data)

        assert start(publish=True)["published"]
        yield SimpleNamespace(
            start=start, replace=replace, service=to_service, s3=to_s3, redis=to_index
        )


@pytest.mark.parametrize(
    ("part", "fault", "reason"),
    [
        ("service", "cut", "CacheUnavailable"),
        ("s3", "throttle", "CacheUnavailable"),
        ("redis", "silent", "Restored"),
    ],
)
def test_a_server_in_trouble_costs_a_compile_at_most(chain, part, fault, reason):
    getattr(chain, part).fault = fault
    assert chain.start()["reason"] == reason


@pytest.mark.parametrize(
    ("part", "data", "reason"),
    [
        ("/blobs/", b"damaged", "CorruptEntry"),
        ("/manifest", json.dumps({"format": 2}).encode(), "NewerFormat"),
    ],
    ids=["blob", "format"],
)
def test_an_unreadable_entry_costs_one_compile(chain, part, data, reason):
    chain.replace(part, data)
    assert chain.start(publish=True)["reason"] == reason
    assert chain.start()["outcome"] == "hit"


@pytest.mark.full
def test_while_the_service_is_down_a_kept_disk_compiles_once(tiny, tmp_path):
    starter, agent = Starter(tmp_path, tiny), ["run", f"--cache=http://127.0.0.1:{free_port()}"]
    starts = []
    for _ in range(2):
        with starter.serving(agent, publish=False, kept_disk=tmp_path / "home") as (start, _):
            wait_for(
                "the copy", lambda: "not published" in (tmp_path / "home/log").read_text(), 120
            )
            starts.append(start)
        for name in ("report.json", "log"):
            (start.disk / name).unlink()
    assert [one.report["outcome"] for one in starts] == ["miss", "hit"]
    assert starts[0].tokens == starts[1].tokens
    assert list((tmp_path / "home").glob("torchinductor_*/??/*.so"))
