"""The Kubernetes API, in plain dictionaries."""

import json
from typing import Any

from kubernetes import client, config, dynamic

from warmstart_agent.errors import CommandError, cause
from warmstart_operator import names
from warmstart_operator.resource import Object

_COLLECTIONS = {
    names.KIND: (f"apis/{names.GROUP}/{names.VERSION}", names.PLURAL),
    "Deployment": ("apis/apps/v1", "deployments"),
    "Job": ("apis/batch/v1", "jobs"),
    "Event": ("api/v1", "events"),
    "Pod": ("api/v1", "pods"),
    "Service": ("api/v1", "services"),
}
_TIMEOUT_SECONDS = 30  # the client has none of its own
_MERGE_PATCH = "application/merge-patch+json"


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Cluster:
    def __init__(self) -> None:
        try:
            try:
                config.load_incluster_config()
            except config.ConfigException:
                config.load_kube_config()
        except (config.ConfigException, OSError) as error:
            raise CommandError(f"found no cluster to work on: {cause(error)}") from None
        # We know our few paths, and without discovery an API outage cannot stop us from starting.
        self._api = dynamic.DynamicClient(client.ApiClient(), discoverer=lambda *_: None)

    def get(self, kind: str, namespace: str, name: str) -> Object | None:
        try:
            return self._request("get", kind, namespace, name)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def find(self, kind: str, namespace: str, selector: str) -> list[Object]:
        return list(self._request("get", kind, namespace, label_selector=selector)["items"])

    def create(self, item: Object) -> Object:
        namespace = item["metadata"]["namespace"]
        return self._request("post", item["kind"], namespace, body=item, strict=True)

    def apply(self, item: Object) -> Object:
        return self._request(
            "patch",
            item["kind"],
            item["metadata"]["namespace"],
            item["metadata"]["name"],
            body=item,
            content_type="application/apply-patch+yaml",
            field_manager=names.MANAGER,
            force_conflicts=True,
        )

    def patch(self, kind: str, namespace: str, path: str, change: Object) -> Object:
        return self._request("patch", kind, namespace, path, body=change, content_type=_MERGE_PATCH)

    def delete(self, kind: str, namespace: str, name: str) -> None:
        try:  # without a policy, a Job's pods would be left running
            self._request("delete", kind, namespace, name, propagation_policy="Background")
        except ApiError as error:
            if error.status != 404:
                raise

    def _request(
        self,
        method: str,
        kind: str,
        namespace: str,
        name: str = "",
        strict: bool = False,
        **options: Any,
    ) -> Object:
        api, plural = _COLLECTIONS[kind]
        path = f"/{api}/namespaces/{namespace}/{plural}/{name}".rstrip("/")
        if strict:  # a misspelt field of the user's template must not be dropped in silence
            options["query_params"] = [("fieldValidation", "Strict")]
        try:
            response = self._api.request(
                method, path, serialize=False, _request_timeout=_TIMEOUT_SECONDS, **options
            )
        except dynamic.exceptions.DynamicApiError as error:
            raise ApiError(error.status, _message(error)) from None
        found: Object = json.loads(response.data)
        return found


def _message(error: Any) -> str:
    try:
        return str(json.loads(error.body)["message"])
    except (ValueError, TypeError, KeyError):
        return f"{error.status} {error.reason}"
