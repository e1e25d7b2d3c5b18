"""Plain data to typed settings: spelling is normalised here, and msgspec converts and validates."""

import functools
import math
from pathlib import Path
from typing import TypeGuard, TypeVar

import msgspec
from msgspec import inspect

from ..contracts.errors import SetupError
from .names import as_number, as_truth, name_key, shown, suggestion, value_key

T = TypeVar("T")

_type_info = functools.lru_cache(maxsize=64)(inspect.type_info)

_PLAIN_WORDS = {
    " | null`": "`",
    "Object missing required field": "missing",
    "Expected": "expected",
    "`str`": "text",
    "`int`": "a whole number",
    "`float`": "a number",
    "`bool`": "true or false",
    "`array`": "a list",
    "`object`": "a table",
    "`null`": "nothing",
}


def is_mapping(data: object) -> TypeGuard[dict[str, object]]:
    return isinstance(data, dict)


def is_list(data: object) -> TypeGuard[list[object]]:
    return isinstance(data, list | tuple)


def convert(data: object, type: type[T], source: str) -> T:
    """``data`` as ``type``. Names may differ in case and punctuation, and numbers may be text.

    Raises ``SetupError`` that names ``source``, the key and, for a typo, the nearest right name.
    """
    try:
        return msgspec.convert(_normalised(data, _type_info(type), source, ""), type, strict=False)
    except msgspec.ValidationError as error:
        cause, _, key = str(error).partition(" - at `$")
        for theirs, ours in _PLAIN_WORDS.items():
            cause = cause.replace(theirs, ours)
        raise _error(source, key.rstrip("`"), f"{cause.rstrip('.')}. Correct it there.") from error


def _error(source: str, key: str, message: str) -> SetupError:
    return SetupError(f"{source}, `{key.lstrip('.')}`: {message}" if key else f"{source}: {message}")


def _normalised(data: object, kind: inspect.Type, source: str, key: str) -> object:
    """It follows the type, since the keys of a free table such as ``extra_body`` must stay as typed."""
    match kind := _member(kind, data):
        case inspect.StructType() if is_mapping(data):
            return _fields(data, kind, source, key)
        case inspect.DictType(key_type=names, value_type=values) if is_mapping(data):
            return {
                _normalised(name, names, source, key): _normalised(value, values, source, f"{key}.{name}")
                for name, value in data.items()
            }
        case inspect.CollectionType() if data is not None:
            items = enumerate(data if is_list(data) else [data])
            return [_normalised(item, kind.item_type, source, f"{key}[{i}]") for i, item in items]
        case inspect.LiteralType() if isinstance(data, str):
            choices = {value_key(str(choice)): choice for choice in kind.values}
            if value_key(data) not in choices:
                hint = suggestion(data, map(str, kind.values))
                raise _error(source, key, f"{shown(data)} is not allowed. {hint}")
            return choices[value_key(data)]
        case inspect.BoolType() if isinstance(data, str) and (truth := as_truth(data)) is not None:
            return truth
        case inspect.IntType() | inspect.FloatType() if isinstance(data, str):
            if (number := as_number(data)) is None:
                raise _error(source, key, f"{shown(data)} is not a number. Write it like 1200 or 0.5.")
            return number
        case inspect.FloatType() if isinstance(data, float) and not math.isfinite(data):
            raise _error(source, key, f"{data} is not a finite number. Write it like 1200 or 0.5.")
        case inspect.StrType() if isinstance(data, int | float | Path):
            return str(data).lower() if isinstance(data, bool) else str(data)
        case _:
            return data


def _member(kind: inspect.Type, data: object) -> inspect.Type:
    """Of a union, the only type besides ``None``, or else the one for a table or a list."""
    if isinstance(kind, inspect.Metadata):
        return _member(kind.type, data)
    if not isinstance(kind, inspect.UnionType):
        return kind
    members = [_member(each, data) for each in kind.types if not isinstance(each, inspect.NoneType)]
    if len(members) > 1:
        tables = (inspect.StructType, inspect.DictType)
        wanted = tables if is_mapping(data) else inspect.CollectionType if is_list(data) else ()
        members = [each for each in members if isinstance(each, wanted)]
    return members[0] if members else kind


def _fields(data: dict[str, object], kind: inspect.StructType, source: str, key: str) -> dict[str, object]:
    known = {name_key(field.encode_name): field for field in kind.fields}
    fields: dict[str, object] = {}
    for typed, value in data.items():
        if field := known.get(name_key(str(typed))):
            value = _normalised(value, field.type, source, f"{key}.{field.encode_name}")
            if (
                fields.setdefault(field.encode_name, value) is not value
                and fields[field.encode_name] != value
            ):
                raise _error(source, key, f"{shown(field.encode_name)} is set twice. Keep one.")
        elif kind.forbid_unknown_fields:
            raise _error(source, key, f"{shown(str(typed))} is not a setting. {_hint(str(typed), kind)}")
    return fields


def _hint(name: str, kind: inspect.StructType) -> str:
    """A right name in the wrong table is as common as a typo."""
    for field in kind.fields:
        inner = _member(field.type, None)
        if isinstance(inner, inspect.StructType) and any(each.encode_name == name for each in inner.fields):
            return f"It belongs under [{field.encode_name}]."
    return suggestion(name, (field.encode_name for field in kind.fields))
