"""The names of stored objects, the same in a folder and in S3. See docs/reference/format.md."""

import re

from warmstart_core.formats.manifest import ENTRY_ID, NAMESPACE, SHA256

ROOT = "v1/"
PINS = f"{ROOT}_pins/"  # no namespace has an underscore
RETENTION_LEASE = f"{ROOT}_retention/lease"

MANIFEST = "manifest.json"
MANIFEST_SIGNATURE = "signature"
USED = "used"
PROGRESS = "progress"
SUCCEEDS = "succeeds"
HOMES = "homes"
LENT = "lent/"

HOLDER = re.compile(r"[0-9a-f]{32}")
POD_UID = re.compile(r"[0-9a-f-]{36}")

_IN_NAMESPACE = f"{ROOT}(?P<namespace>{NAMESPACE.pattern})"
POINTER = re.compile(f"{_IN_NAMESPACE}/(keys|verified)/(?P<key>{SHA256.pattern})")
GRAPH = re.compile(f"{_IN_NAMESPACE}/graphs/(?P<signature>{SHA256.pattern})")
ENTRY_PART = re.compile(f"{_IN_NAMESPACE}/entries/(?P<id>{ENTRY_ID.pattern})/(?P<part>.+)")
VERDICT = re.compile(f"{_IN_NAMESPACE}/verdicts/{SHA256.pattern}(-[a-z0-9]+)?")
EXPIRY = re.compile(f"{_IN_NAMESPACE}/expired/{SHA256.pattern}")
LEASE = re.compile(f"{_IN_NAMESPACE}/leases/{SHA256.pattern}")
REPORT = re.compile(f"{_IN_NAMESPACE}/reports/{POD_UID.pattern}")
CLAIM = re.compile(f"{_IN_NAMESPACE}/claims/(?P<holder>{HOLDER.pattern})-(?P<key>{SHA256.pattern})")


def is_ours(name: str) -> bool:
    patterns = (POINTER, GRAPH, ENTRY_PART, VERDICT, EXPIRY, LEASE, REPORT, CLAIM)
    return name.startswith((PINS, RETENTION_LEASE)) or any(
        pattern.fullmatch(name) for pattern in patterns
    )


def pointer(namespace: str, launch_key: str) -> str:
    return f"{ROOT}{namespace}/keys/{launch_key}"


def verified_pointer(namespace: str, launch_key: str) -> str:
    return f"{ROOT}{namespace}/verified/{launch_key}"


def verdict(namespace: str, launch_key: str, fact: str = "") -> str:
    return f"{ROOT}{namespace}/verdicts/{launch_key}" + (f"-{fact}" if fact else "")


def expiry(namespace: str, launch_key: str) -> str:
    return f"{ROOT}{namespace}/expired/{launch_key}"


def lease(namespace: str, launch_key: str) -> str:
    return f"{ROOT}{namespace}/leases/{launch_key}"


def graph(namespace: str, graph_signature: str) -> str:
    return f"{ROOT}{namespace}/graphs/{graph_signature}"


def entries(namespace: str) -> str:
    return f"{ROOT}{namespace}/entries/"


def in_entry(namespace: str, entry_id: str, part: str = "") -> str:
    return f"{entries(namespace)}{entry_id}/{part}"


def blob(sha256: str) -> str:
    return f"blobs/{sha256}"


def report(namespace: str, pod_uid: str) -> str:
    return f"{ROOT}{namespace}/reports/{pod_uid}"


def claims(namespace: str) -> str:
    return f"{ROOT}{namespace}/claims/"


def claim(namespace: str, holder: str, launch_key: str) -> str:
    return f"{claims(namespace)}{holder}-{launch_key}"
