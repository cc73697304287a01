"""The Kubernetes API, in plain dictionaries."""

import json
from collections.abc import Iterator
from typing import Any

from kubernetes import client, config, dynamic

from warmstart_core.util.errors import CommandError, cause
from warmstart_operator.model import names
from warmstart_operator.model.spec import Object

_COLLECTIONS = {
    names.KIND: (f"apis/{names.GROUP}/{names.VERSION}", names.PLURAL),
    names.WORKLOAD_KIND: (f"apis/{names.GROUP}/{names.VERSION}", names.WORKLOAD_PLURAL),
    "ConfigMap": ("api/v1", "configmaps"),
    "CustomResourceDefinition": ("apis/apiextensions.k8s.io/v1", "customresourcedefinitions"),
    "Deployment": ("apis/apps/v1", "deployments"),
    "Job": ("apis/batch/v1", "jobs"),
    "Lease": ("apis/coordination.k8s.io/v1", "leases"),
    "Node": ("api/v1", "nodes"),
    "Event": ("api/v1", "events"),
    "MutatingWebhookConfiguration": (
        "apis/admissionregistration.k8s.io/v1",
        "mutatingwebhookconfigurations",
    ),
    "Pod": ("api/v1", "pods"),
    "PodDisruptionBudget": ("apis/policy/v1", "poddisruptionbudgets"),
    "Secret": ("api/v1", "secrets"),
    "StatefulSet": ("apis/apps/v1", "statefulsets"),
    "Service": ("api/v1", "services"),
}
_TIMEOUT_SECONDS = 30  # the client has none of its own
_PAGE = 100


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def may_pass(self) -> bool:
        return self.status in (409, 429) or self.status >= 500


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

    def find(self, kind: str, namespace: str, **selectors: str) -> Iterator[Object]:
        """With no namespace, in all."""
        more = None
        while more != "":
            page = self._request("get", kind, namespace, limit=_PAGE, _continue=more, **selectors)
            yield from page["items"]
            more = page["metadata"].get("continue", "")

    def serves(self, kind: str, namespace: str) -> bool:
        """False only if the API server says that it has no such kind."""
        try:
            self._request("get", kind, namespace, limit=1)
        except ApiError as error:
            return error.status != 404
        return True

    def create(self, item: Object, **options: str) -> Object:
        place = (item["kind"], item["metadata"]["namespace"])
        return self._request("post", *place, body=item, **options)

    def apply(self, item: Object) -> Object:
        """Server-side: it makes the object, or sets the fields that `item` has and no others."""
        metadata = item["metadata"]
        how: Object = {"content_type": "application/apply-patch+yaml", "force_conflicts": True}
        place = (item["kind"], metadata["namespace"], metadata["name"])
        return self._request("patch", *place, body=item, **how)

    def set(self, item: Object, values: Object, subresource: str = "") -> Object:
        """Replace the values at these JSON paths, unless a namesake has taken the item's place."""
        metadata = item["metadata"]
        patch = [{"op": "test", "path": "/metadata/uid", "value": metadata["uid"]}]
        patch += [{"op": "add", "path": path, "value": value} for path, value in values.items()]
        return self._request(
            "patch",
            item["kind"],
            metadata.get("namespace", ""),
            f"{metadata['name']}/{subresource}",
            body=patch,
            content_type="application/json-patch+json",
        )

    def set_if_unchanged(self, item: Object, values: Object) -> Object:
        """Raises ApiError, with 409, if another has written since we read it."""
        return self.set(
            item, values | {"/metadata/resourceVersion": item["metadata"]["resourceVersion"]}
        )

    def annotate(self, item: Object, annotations: Object, marks: str = "annotations") -> None:
        """Or label it. None removes one."""
        metadata = item["metadata"]
        patch = {"metadata": {"uid": metadata["uid"], marks: annotations}}
        place = (item["kind"], metadata["namespace"], metadata["name"])
        self._request("patch", *place, body=patch, content_type="application/merge-patch+json")

    def delete(self, item: Object) -> None:
        metadata = item["metadata"]
        # Without a policy, a Job's pods would be left running.
        how = {"propagationPolicy": "Background", "preconditions": {"uid": metadata["uid"]}}
        try:
            self._request("delete", item["kind"], metadata["namespace"], metadata["name"], body=how)
        except ApiError as error:
            if error.status != 404:
                raise

    def _request(
        self, method: str, kind: str, namespace: str, name: str = "", **options: Any
    ) -> Object:
        api, plural = _COLLECTIONS[kind]
        scope = f"namespaces/{namespace}/" if namespace else ""
        path = f"/{api}/{scope}{plural}/{name}".rstrip("/")
        if method in ("post", "patch"):
            options["field_manager"] = names.MANAGER
            # A misspelt field of the template must not vanish in silence.
            if kind not in (names.KIND, names.WORKLOAD_KIND):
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
