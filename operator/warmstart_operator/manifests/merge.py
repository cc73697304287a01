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
_DIRECTIVE = "$patch"


def merged(ours: Any, theirs: Any, field: str = "") -> Any:
    if isinstance(theirs, dict):
        return _merged_map(ours if isinstance(ours, dict) else {}, theirs)
    if isinstance(theirs, list):
        ours = ours if isinstance(ours, list) else []
        if field == "tolerations":
            return ours + [item for item in theirs if item not in ours]
        if field in _MERGE_KEYS:
            return _merged_list(ours, theirs, field)
    return theirs


def _merged_map(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any] | None:
    if theirs.get(_DIRECTIVE) == "delete":
        return None
    if theirs.get(_DIRECTIVE) == "replace":
        ours, theirs = {}, {name: value for name, value in theirs.items() if name != _DIRECTIVE}
    if chosen := _HANDLERS & theirs.keys():  # a probe or a hook has only one
        ours = {name: value for name, value in ours.items() if name not in _HANDLERS - chosen}
    both = ours | {name: merged(ours.get(name), value, name) for name, value in theirs.items()}
    return {name: value for name, value in both.items() if value is not None}


def _merged_list(ours: list[Any], theirs: list[Any], field: str) -> list[Any]:
    key = _MERGE_KEYS[field]
    base = {item[key]: item for item in ours}
    if field in _REPLACED_ITEMS:  # theirs keep their order, on which $(VAR) depends
        replaced = {item.get(key) for item in theirs}
        kept = [item for item in ours if item[key] not in replaced]
        items = kept + [_merged_map({}, item) for item in theirs]
    else:
        given = {item[key]: item for item in theirs if item.get(key) in base}
        items = [_merged_map(item, given.get(item[key], {})) for item in ours]
        items += [_merged_map({}, item) for item in theirs if item.get(key) not in base]
    return [item for item in items if item is not None]
