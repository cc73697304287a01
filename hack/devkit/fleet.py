"""Stores of a fleet's size, made without waiting for each object."""

import hashlib
import io
import tarfile
import time
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from devkit.servers import BUCKET, Minio
from warmstart_core.formats import layout
from warmstart_core.formats.manifest import Blob, Graph, Manifest, new_weights_id
from warmstart_core.formats.report import now
from warmstart_server.security.signing import Keyring

_OBJECTS_A_TAR = 2000

Objects = dict[str, bytes]


def sha(of: object) -> str:
    return hashlib.sha256(str(of).encode()).hexdigest()


def inputs_of(number: int) -> dict[str, Any]:
    software = {f"package{one}": "1.2.3 0123456789ab" for one in range(190)}
    return {"model": {"name": f"m{number}"}, "software": software, "arguments": {"seed": number}}


def compiled(namespace: str, number: int) -> Manifest:
    """With a manifest of the usual 30 kB."""
    key, blob = sha(number), Blob("graphs", "g", sha("x"), 1, 1)
    graphs = [Graph("t", "p", 0, sha(-number), "g")]
    entry_id, padding = f"{key[:12]}4{key[13:32]}", {"padding": "x" * 20_000}
    return Manifest(
        entry_id, namespace, key, inputs_of(number), now(), graphs, [blob], [], padding, ""
    )


def weights(namespace: str, chunks: int) -> Manifest:
    blobs = [Blob("weights", f"chunk{one}", sha(one), 1, 1) for one in range(chunks)]
    key = sha(f"weights {chunks}")
    return Manifest(
        new_weights_id(key), namespace, key, {"holds": "weights"}, now(), [], blobs, [], {}, ""
    )


def objects_of(entry: Manifest, keyring: Keyring) -> Objects:
    parts = {layout.MANIFEST: entry.encode(), layout.MANIFEST_SIGNATURE: keyring.sign(entry)}
    parts |= {layout.blob(blob.sha256): b"x" for blob in entry.blobs}
    return {
        **{layout.in_entry(entry.namespace, entry.id, part): parts[part] for part in parts},
        layout.pointer(entry.namespace, entry.launch_key): entry.id.encode(),
        **{
            layout.graph(entry.namespace, one): entry.launch_key.encode()
            for one in entry.signatures
        },
    }


def put_all(minio: Minio, groups: Iterable[Mapping[str, bytes]]) -> None:
    """As if a day ago. MinIO unpacks a tar archive that has this mark."""
    objects = (item for group in groups for item in group.items())
    while some := list(islice(objects, _OBJECTS_A_TAR)):
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
            for name, content in some:
                member = tarfile.TarInfo(f"some/prefix/{name}")
                member.size, member.mtime = len(content), int(time.time() - 86400)
                archive.addfile(member, io.BytesIO(content))
        mark = {"snowball-auto-extract": "true"}
        minio.client.put_object(Bucket=BUCKET, Key="all.tar", Body=packed.getvalue(), Metadata=mark)
