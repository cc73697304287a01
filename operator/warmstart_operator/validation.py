"""What the CRD's schema cannot check."""

import re

from warmstart_operator import children, names
from warmstart_operator.resource import Resource

_MOVES_THE_SERVER = re.compile(r"--(port|uds)(=|$)")
_COMPILATION_CONFIG = re.compile(r"(-cc|--compilation[-_]config)([=.]|$)")


def spec_problem(resource: Resource) -> str | None:
    for word in resource.spec.get("args", ()):
        if _MOVES_THE_SERVER.match(word):
            return (
                f"spec.args may not have {word}: the Service and the probes use port {names.PORT}"
            )
        if resource.spec.get("compilationConfig") and _COMPILATION_CONFIG.match(word):
            return "spec.compilationConfig and spec.args both give a compilation config: keep one"
    try:
        children.deployment(resource)
        children.job(resource, {"name": "default"})
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        return f"spec.template does not have the shape of a pod template: {error!r}"
    return None
