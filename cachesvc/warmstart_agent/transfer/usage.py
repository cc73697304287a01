"""What a start used of its packages, and whether an entry of another launch key agrees with it."""

from warmstart_agent.key import LaunchKey
from warmstart_agent.key.packages import providers
from warmstart_agent.workspace.journal import EngineKnown, Journal, ModulesUsed
from warmstart_core.formats.manifest import Manifest, Usage


def usage_of(journal: Journal, key: LaunchKey) -> Usage:
    events = journal.events(ModulesUsed)
    loaded = {name for event in events for name in (*event.with_torch, *event.without_torch)}
    return Usage(
        {event.signature: event.model for event in journal.events(EngineKnown)},
        providers({name for event in events for name in event.with_torch}, key.packages),
        sorted({name for event in events for name in event.absent} - loaded),
    )


def telling_packages(entry: Manifest, key: LaunchKey, ours: list[ModulesUsed]) -> list[str]:
    """Of those that differ from the entry's, the ones that can have shaped its code, or ours."""
    theirs, own = entry.inputs.get("software"), key.inputs["software"]
    theirs = theirs if isinstance(theirs, dict) else {}
    changed = {name for name in theirs | own if theirs.get(name) != own.get(name)}
    modules = set(entry.usage.absent).difference(*(event.without_torch for event in ours))
    modules.update(*(event.with_torch for event in ours))
    here = providers(modules, [one for one in key.packages if one.name in changed])
    return sorted(changed & {*entry.usage.packages, *here})
