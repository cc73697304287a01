"""Reading a dataclass from JSON that an earlier or a later release may have written."""

from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

T = TypeVar("T")


def from_json(record: type[T], document: object) -> T:
    """Unknown fields are ignored, and missing ones get their defaults. Raises ValueError."""
    result: T = _read(record, document, "it")
    return result


def _read(kind: Any, value: Any, name: str) -> Any:
    if kind is Any or kind is type(value) in (str, int, bool):
        return value
    origin, inner = _parts(kind)
    if origin is UnionType:  # only ever `X | None`
        return None if value is None else _read(inner[0], value, name)
    if issubclass(origin, Enum):
        return origin(value)
    if is_dataclass(origin) and type(value) is dict:
        return _record(origin, value)
    if type(value) is not origin and (type(value), origin) != (int, float):
        raise ValueError(f"{name} has the wrong type")
    if origin is list:
        return [_read(inner[0], item, name) for item in value]
    if origin is dict:
        return {key: _read(inner[1], item, name) for key, item in value.items()}
    return value


@cache
def _parts(kind: Any) -> tuple[Any, tuple[Any, ...]]:
    return get_origin(kind) or kind, get_args(kind)


def _record(record: Any, document: dict[str, Any]) -> Any:
    values = {}
    for name, kind, is_required in _fields(record):
        if name in document:
            values[name] = _read(kind, document[name], name)
        elif is_required:
            raise ValueError(f"{name} is missing")
    return record(**values)


@cache
def _fields(record: Any) -> list[tuple[str, Any, bool]]:
    kinds = get_type_hints(record)
    return [
        (one.name, kinds[one.name], one.default is MISSING and one.default_factory is MISSING)
        for one in fields(record)
        if one.init
    ]
