"""Versioned buckets, narrow policies, Redis Cluster, and a folder that two users share."""

import json
import os
import time
import uuid
from contextlib import ExitStack

import boto3
import pytest

from devkit.local import free_port, run, wait_for
from devkit.servers import REDIS_PASSWORD, CacheService, Redis
from support.entries import KEY, admin_of, published, refusal_of
from support.faults import Faulty
from warmstart_core.admin import Policy
from warmstart_core.store.address import open_store

pytestmark = pytest.mark.usefixtures("quick_packing")

EVERYTHING = Policy(max_size=1, grace=0)
OBJECTS = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]


@pytest.fixture
def bucket(minio):
    minio.client.create_bucket(Bucket=(name := uuid.uuid4().hex))
    return name


def with_versions(minio, bucket):
    minio.client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})


def versions(minio, bucket):
    found = minio.client.list_object_versions(Bucket=bucket)
    return found.get("Versions", []) + found.get("DeleteMarkers", [])


def confined(minio, bucket, *more):
    """Credentials for the prefix `ours` alone."""
    listing = {"Action": ["s3:ListBucket"], "Resource": [f"arn:aws:s3:::{bucket}"]}
    statements = [
        {"Effect": "Allow", "Action": OBJECTS, "Resource": [f"arn:aws:s3:::{bucket}/ours/*"]},
        {"Effect": "Allow", **listing, "Condition": {"StringLike": {"s3:prefix": ["ours/*"]}}},
        *more,
    ]
    given = boto3.client("sts", "us-east-1", endpoint_url=minio.url).assume_role(
        RoleArn="arn:minio:iam:::role/any",
        RoleSessionName="cache",
        Policy=json.dumps({"Version": "2012-10-17", "Statement": statements}),
    )["Credentials"]
    return {
        "AWS_ACCESS_KEY_ID": given["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": given["SecretAccessKey"],
        "AWS_SESSION_TOKEN": given["SessionToken"],
    }


def publish_and_collect(minio, bucket, folder, variables=None):
    store = f"--store=s3://{bucket}/ours"
    with CacheService(folder, minio, None, store, variables=variables) as service:
        for _ in range(2):
            published(open_store(service.url, "default"), folder, content=os.urandom(100_000))
        time.sleep(1.1)  # S3's times are in seconds
        done = admin_of(service.url).collect(EVERYTHING, dry_run=False)
        assert (len(done.removed), admin_of(service.url).entries(None)) == (2, [])
        return done


def test_retention_frees_the_space_of_a_versioned_bucket(minio, bucket, tmp_path):
    with_versions(minio, bucket)
    for _ in range(2):
        minio.client.put_object(Bucket=bucket, Key="ours/v1/notes", Body=b"not the service's")
    done = publish_and_collect(minio, bucket, tmp_path)
    assert (done.kept_bytes, done.warnings) == (0, [])
    left = [one["Key"].split("/")[-2] for one in versions(minio, bucket)]
    assert left == ["expired", "v1", "v1"]  # why the key misses, and what is not ours


def test_versions_that_may_not_be_deleted_are_counted_and_said(minio, bucket, tmp_path):
    with_versions(minio, bucket)
    denial = {
        "Effect": "Deny",
        "Action": ["s3:DeleteObjectVersion"],
        "Resource": ["arn:aws:s3:::*"],
    }
    done = publish_and_collect(minio, bucket, tmp_path, confined(minio, bucket, denial))
    old = [one for one in versions(minio, bucket) if "/expired/" not in one["Key"]]
    assert done.kept_bytes == sum(one.get("Size", 0) for one in old) > 200_000
    assert any("old versions stay" in warning for warning in done.warnings)


def test_retention_works_under_a_policy_that_is_confined_to_our_prefix(minio, bucket, tmp_path):
    (warning,) = publish_and_collect(minio, bucket, tmp_path, confined(minio, bucket)).warnings
    left = [one["Key"].split("/")[-2] for one in versions(minio, bucket)]
    assert ("unfinished uploads stay" in warning, left) == (True, ["expired"])


def test_a_redis_cluster_answers_every_look_up(minio, tmp_path):
    with ExitStack() as stack:
        nodes = []
        for number in range(3):
            options = ["--cluster-enabled", "yes", "--cluster-port", free_port()]
            nodes.append(stack.enter_context(Redis(tmp_path / str(number), *options)))
        addresses = [f"127.0.0.1:{node.port}" for node in nodes]
        run("redis-cli", "-a", REDIS_PASSWORD, "--cluster", "create", *addresses, "--cluster-yes")
        for client in (node.client() for node in nodes):
            wait_for("the cluster", lambda c=client: c.cluster("info")["cluster_state"] == "ok", 30)
        service = stack.enter_context(CacheService(tmp_path, minio, nodes[0]))
        store = open_store(service.url, "sharded")
        entries = [published(store, tmp_path, "sharded", str(number)) for number in range(24)]
        assert [store.lookup(entry.launch_key) for entry in entries] == entries
        assert service.metric("lookups_total", result="index") == 24
        assert service.metric("errors_total", backend="index") == 0
        assert sum(bool(node.client().dbsize()) for node in nodes) > 1
        for node in nodes:
            node.process.kill()
        assert [store.lookup(entry.launch_key) for entry in entries] == entries


@pytest.mark.parametrize("fate", ["quarantine", "key", "remove"])
def test_an_index_that_missed_a_verdict_does_not_serve_the_entry(
    minio, redis_server, service, tmp_path, fate
):
    namespace = uuid.uuid4().hex
    entry = published(store := open_store(service.url, namespace), tmp_path, namespace)
    keys = f"--signing-keys={service.log.parent}/warmstart/signing-keys"
    with Faulty(redis_server) as away, CacheService(tmp_path, minio, away, keys) as other_replica:
        away.fault, admin = "refuse", admin_of(other_replica.url)
        {
            "quarantine": lambda: admin.store(namespace).quarantine(entry.id, "bad"),
            "key": lambda: admin.store(namespace).quarantine_key(KEY.digest, "bad"),
            "remove": lambda: admin.remove(namespace, entry.id),
        }[fate]()
    assert redis_server.client().keys(f"*:{namespace}:*")
    wanted = "NoEntry" if fate == "remove" else "Quarantined"
    assert refusal_of(store.lookup, KEY.digest).reason == wanted
