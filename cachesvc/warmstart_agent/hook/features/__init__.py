"""The places where the hook enters vLLM and its libraries. Each module here has a few."""

from importlib.util import find_spec
from types import ModuleType

from warmstart_agent.hook.features import (  # noqa: F401 - importing them fills the table
    chores,
    content,
    cute,
    gate,
    graphs,
    heap,
    inductor,
    memos,
    programs,
    restore_wait,
    weights,
    workers,
)
from warmstart_agent.hook.features.base import FEATURES
from warmstart_agent.hook.session import takes

BY_PATCHED_MODULE = {
    module: [feature for feature in FEATURES if feature.install and feature.module == module]
    for module in {feature.module for feature in FEATURES if feature.install}
}


def apply(module: ModuleType) -> None:
    for feature in BY_PATCHED_MODULE[module.__name__]:
        with feature.guarded():
            is_wanted = feature.shortcut is None or takes(feature.shortcut)
            if (
                feature.install
                and is_wanted
                and (feature.is_checked_later or feature.is_supported())
            ):
                feature.install(module)


def walk() -> None:
    """For `warmstart doctor`. Importing installs the patches, and the journal gets the result."""
    for feature in sorted(FEATURES, key=lambda feature: not feature.is_required):
        is_installed = find_spec(feature.module.partition(".")[0])
        is_in_use = not (feature.shortcut or (feature in graphs.BY_SIGNATURE and content.is_on()))
        if is_installed and is_in_use and not feature.is_supported() and feature.is_required:
            return
