"""The few calls that the service makes to Kubernetes. The full client would double its memory."""

import os
from pathlib import Path
from typing import Any

import urllib3

from warmstart_core.util.errors import CacheError, Reason, cause

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TIMEOUT_SECONDS = 15  # an agent waits less, and finds the answer when it asks again
CONNECTIONS = 128

Object = dict[str, Any]


class KubeError(CacheError):
    def __init__(self, message: str) -> None:
        super().__init__(Reason.CACHE_UNAVAILABLE, message)


class AwayError(KubeError):
    """It is down or overloaded, which passes."""


class ConflictError(KubeError):
    """Another replica wrote first."""


class Kube:
    def __init__(self) -> None:
        """Raises OSError or KeyError outside a pod."""
        self.namespace = (_ACCOUNT / "namespace").read_text().strip()
        self._pool = urllib3.HTTPSConnectionPool(
            os.environ["KUBERNETES_SERVICE_HOST"],
            int(os.environ["KUBERNETES_SERVICE_PORT"]),
            ca_certs=str(_ACCOUNT / "ca.crt"),
            maxsize=CONNECTIONS,
            timeout=urllib3.Timeout(connect=3, read=_TIMEOUT_SECONDS),
            retries=urllib3.Retry(1, allowed_methods=None),  # a kept connection may have died
        )

    def review(self, api: str, kind: str, spec: Object) -> Object:
        body = {"apiVersion": f"{api}/v1", "kind": kind, "spec": spec}
        return dict(self._request("POST", f"/apis/{api}/v1/{kind.lower()}s", body)["status"])

    def cluster_id(self) -> str:
        """Kubernetes has none of its own, and this one is the usual stand-in."""
        return str(self._request("GET", "/api/v1/namespaces/kube-system", None)["metadata"]["uid"])

    def get(self, plural: str, name: str) -> Object:
        return self._request("GET", self._path(plural, name), None)

    def update(self, plural: str, item: Object) -> None:
        self._request("PUT", self._path(plural, item["metadata"]["name"]), item)

    def _path(self, plural: str, name: str) -> str:
        return f"/api/v1/namespaces/{self.namespace}/{plural}/{name}"

    def _request(self, method: str, path: str, body: Object | None) -> Object:
        try:
            headers = {"Authorization": f"Bearer {(_ACCOUNT / 'token').read_text().strip()}"}
            response = self._pool.request(method, path, json=body, headers=headers)
            if response.status < 300:
                return dict(response.json())
        except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
            message = f"the cache service cannot reach Kubernetes: {cause(error)}"
            raise AwayError(message) from None
        # Not the answer's text, which may quote the token or the Secret that we sent.
        message = f"Kubernetes answered {response.status} to the cache service's {method} {path}"
        if response.status == 429 or response.status >= 500:
            raise AwayError(message)
        raise ConflictError(message) if response.status == 409 else KubeError(message)
