"""The places where the hook enters vLLM and its libraries. Each module here has a few."""

from importlib.util import find_spec
from types import ModuleType

from warmstart_agent.hook.features import (  # noqa: F401 - importing them fills the table
    content,
    cute,
    gate,
    graphs,
    inductor,
    programs,
    restore_wait,
    weights,
    workers,
)
from warmstart_agent.hook.features.base import FEATURES

BY_PATCHED_MODULE = {feature.module: feature for feature in FEATURES if feature.install}


def apply(module: ModuleType) -> None:
    feature = BY_PATCHED_MODULE[module.__name__]
    with feature.guarded():
        if feature.install and (feature.is_checked_later or feature.is_supported()):
            feature.install(module)


def walk() -> None:
    """For `warmstart doctor`. Importing installs the patches, and the journal gets the result."""
    for feature in sorted(FEATURES, key=lambda feature: not feature.is_required):
        is_installed = find_spec(feature.module.partition(".")[0])
        is_in_use = not (feature in graphs.BY_SIGNATURE and content.is_on())
        if is_installed and is_in_use and not feature.is_supported() and feature.is_required:
            return
