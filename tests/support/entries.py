import gzip
import json
import shutil
import uuid

import pytest

from warmstart_agent.engine.answers import Answers
from warmstart_agent.key import LaunchKey
from warmstart_agent.transfer.pack import pack
from warmstart_agent.transfer.restore import restore
from warmstart_agent.workspace import Workspace
from warmstart_core.admin import export
from warmstart_core.admin.admins import BucketAdmin, ServiceAdmin
from warmstart_core.store.address import locate, open_store
from warmstart_core.store.folder import Folder
from warmstart_core.store.http import HttpClient
from warmstart_core.util.errors import CacheError
from warmstart_server.security.signing import Keyring

KEY = LaunchKey({"model": "example"})


def empty_workspace(folder):
    folder.mkdir(parents=True)
    workspace = Workspace(folder)
    workspace.reset()
    return workspace


def workspace_with(folder, files):
    workspace = empty_workspace(folder)
    for name, content in files.items():
        (workspace.root / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace.root / name).write_bytes(content)
    return workspace


def draft_of(folder, files, key=KEY, namespace="default"):
    return pack(workspace_with(folder, files), key, namespace, Answers())


def published(store, folder, namespace="default", model="example", content=b"kernel"):
    key, files = LaunchKey({"model": model}), {"inductor/k.so": content}
    draft = draft_of(folder / uuid.uuid4().hex, files, key, namespace)
    draft.publish(store, 60)
    return draft.manifest


def admin_of(address):
    place = locate(str(address))
    return ServiceAdmin(place) if isinstance(place, HttpClient) else BucketAdmin(place)


def everything_stored(address):
    """Every manifest, and every blob unzipped."""
    admin, data = admin_of(address), b""
    for entry in admin.entries(None):
        store = admin.store(entry.namespace)
        data += (manifest := store.manifest(entry.id)).encode()
        for blob in manifest.blobs:
            with store.open_blob(entry.id, blob.sha256) as content:
                data += gzip.decompress(content.read())
    return data


def refusal_of(step, *arguments):
    with pytest.raises(CacheError) as refusal:
        step(*arguments)
    return refusal.value


def files_in(workspace):
    paths = (path for path in workspace.root.rglob("*") if path.is_file())
    return {str(path.relative_to(workspace.root)): path.read_bytes() for path in paths}


def republish(source, report, change, cache):
    """A start's entry, changed, as a whole and valid entry of the folder `cache`. Gives its id."""
    workspace = empty_workspace(cache.parent / uuid.uuid4().hex)
    entry = restore(open_store(str(source), "default"), report["launch_key"], workspace, 60).entry
    change(workspace)
    draft = pack(workspace, LaunchKey(entry.inputs), "default", Answers())
    draft = draft.having(answers=entry.answers, weights=entry.weights, processes=entry.processes)
    draft.publish(open_store(str(cache), "default"), 60)
    return draft.manifest.id


def quarantined_in(folder):
    """The ids of the first compiles that a verdict names."""
    verdicts = (json.loads(path.read_text()) for path in folder.glob("v1/*/verdicts/*"))
    return [origin for verdict in verdicts for origin in verdict["origins"]]


def opened_sample(sample, way, scratch):
    """A release's stored data: `signed` as it lay in its store, or else from its export."""
    keyring = Keyring()
    keyring.load("the-signing-key-of-the-format-1-sample")
    admin = BucketAdmin(Folder(scratch / "store"), keyring)
    if way == "signed":
        shutil.copytree(sample / "store", scratch / "store")
    else:
        export.read_export(admin, sample / "export.tar", None, print)
    return admin
