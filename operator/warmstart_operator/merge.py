"""A strategic merge of one pod template over another, for the lists that ours has."""

from typing import Any

# Lists whose items are merged by this field. Any other list is replaced.
_MERGE_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "volumeMounts": "mountPath",
    "ports": "containerPort",
}
# An item of these lists is one of several alternatives, so the user's replaces ours whole.
_REPLACED_ITEMS = ("env", "volumes", "volumeMounts")
_HANDLERS = {"httpGet", "exec", "tcpSocket", "grpc", "sleep"}


def merged(ours: Any, theirs: Any, field: str = "") -> Any:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        if chosen := _HANDLERS & theirs.keys():  # a probe or a hook has only one
            ours = {name: value for name, value in ours.items() if name not in _HANDLERS - chosen}
        both = ours | {name: merged(ours.get(name), value, name) for name, value in theirs.items()}
        return {name: value for name, value in both.items() if value is not None}
    if isinstance(ours, list) and isinstance(theirs, list):
        if field == "tolerations":
            return ours + [item for item in theirs if item not in ours]
        if field in _MERGE_KEYS:
            return _merged_list(ours, theirs, field)
    return theirs


def _merged_list(ours: list[Any], theirs: list[Any], field: str) -> list[Any]:
    key = _MERGE_KEYS[field]
    if field in _REPLACED_ITEMS:  # theirs keep their order, on which $(VAR) depends
        replaced = {item.get(key) for item in theirs}
        return [item for item in ours if item[key] not in replaced] + theirs
    by_key = {item[key]: item for item in ours}
    for item in theirs:
        by_key[item.get(key)] = merged(by_key.get(item.get(key)), item)
    return list(by_key.values())
