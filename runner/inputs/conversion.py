"""Plain data to typed settings, with a helpful word for each mistake."""

import functools
import math
import re
import unicodedata
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from ...contracts.errors import SetupError
from .documents import is_list, is_mapping
from .names import name_key, shown, suggestion, tidy, value_key

T = TypeVar("T")

_type_info = functools.lru_cache(maxsize=64)(inspect.type_info)

_TRUTH: dict[str, bool] = {
    **dict.fromkeys(("true", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "no", "n", "off", "0"), False),
}
_PLAIN_WORDS = {
    "`str`": "text",
    "`int`": "a whole number",
    "`float`": "a number",
    "`bool`": "true or false",
    "`array`": "a list",
    "`object`": "a table",
    "`null`": "nothing",
}


def convert(data: object, type: type[T], source: str) -> T:
    """``data`` as ``type``. Names may differ in case and punctuation, and numbers may be text.

    Raises ``SetupError`` that names ``source``, the place and, for a typo, the nearest right name.
    """
    prepared = _prepare(data, _type_info(type), source, "")
    try:
        return msgspec.convert(prepared, type, strict=False, dec_hook=_custom)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$")
        cause = cause.replace(" | null`", "`").replace("Object missing required field", "missing")
        for word, plain in _PLAIN_WORDS.items():
            cause = cause.replace(word, plain)
        cause = re.sub("^Expected", "expected", cause).rstrip(".")
        raise SetupError(f"{_at(source, place.strip('.`'))}: {cause}. Correct it there.") from error


def as_truth(text: str) -> bool | None:
    return _TRUTH.get(value_key(text))


def as_number(text: str) -> float | None:
    """A finite number, with a decimal point or comma. ``1,000`` could be either, so it is none."""
    text = tidy(unicodedata.normalize("NFKC", text)).replace("\u2212", "-")
    if re.fullmatch(r"[+-]?(?:\d+,(?:\d{1,2}|\d{4,})|0,\d+)", text):
        text = text.replace(",", ".")
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _custom(wanted: type, data: object) -> object:
    if issubclass(wanted, Path) and isinstance(data, str):
        return Path(data)
    return data


def _at(source: str, place: str) -> str:
    return f"{source}, `{place}`" if place else source


def _prepare(data: object, info: inspect.Type, source: str, place: str) -> object:
    """Mend what is plainly meant. Anything else passes unchanged, for msgspec to refuse."""
    match info:
        case inspect.Metadata():
            return _prepare(data, info.type, source, place)
        case inspect.UnionType() if data is not None:
            fitting = [member for member in info.types if _has_shape(data, member)]
            fitting = fitting or [member for member in info.types if not isinstance(member, inspect.NoneType)]
            return _prepare(data, fitting[0], source, place) if len(fitting) == 1 else data
        case inspect.StructType() | inspect.DataclassType() if is_mapping(data):
            return _prepare_fields(data, info, source, place)
        case inspect.DictType() if is_mapping(data):
            return {
                _prepare(key, info.key_type, source, place): _prepare(
                    value, info.value_type, source, f"{place}.{key}".lstrip(".")
                )
                for key, value in data.items()
            }
        case inspect.CollectionType() if data is not None:
            items = data if is_list(data) else [data]
            return [_prepare(item, info.item_type, source, f"{place}[{i}]") for i, item in enumerate(items)]
        case inspect.TupleType() if is_list(data) and len(data) == len(info.item_types):
            pairs = enumerate(zip(data, info.item_types, strict=True))
            return [_prepare(item, kind, source, f"{place}[{i}]") for i, (item, kind) in pairs]
        case _:
            return _prepare_scalar(data, info, _at(source, place))


def _has_shape(data: object, info: inspect.Type) -> bool:
    if isinstance(info, inspect.Metadata):
        return _has_shape(data, info.type)
    if is_mapping(data):
        return isinstance(info, inspect.StructType | inspect.DataclassType | inspect.DictType)
    if is_list(data):
        return isinstance(info, inspect.CollectionType | inspect.TupleType)
    if isinstance(data, str):
        return isinstance(info, inspect.StrType | inspect.LiteralType)
    return isinstance(info, inspect.IntType | inspect.FloatType | inspect.BoolType)


def _prepare_fields(
    data: dict[str, object], info: inspect.StructType | inspect.DataclassType, source: str, place: str
) -> dict[str, object]:
    fields = {field.encode_name: field for field in info.fields}
    by_key = {name_key(name): field for name, field in fields.items()}
    closed = isinstance(info, inspect.StructType) and info.forbid_unknown_fields
    prepared: dict[str, object] = {}
    for key, value in data.items():
        field = fields.get(key) or by_key.get(name_key(str(key)))
        if field is None:
            if closed and key != getattr(info, "tag_field", None):
                hint = _home_of(str(key), info) or suggestion(str(key), fields)
                raise SetupError(f"{_at(source, place)}: {shown(str(key))} is not a setting. {hint}")
            prepared[key] = value
            continue
        name = field.encode_name
        value = _prepare(value, field.type, source, f"{place}.{name}".lstrip("."))
        if prepared.setdefault(name, value) is not value and prepared[name] != value:
            raise SetupError(f"{_at(source, place)}: {shown(name)} is set twice. Keep one.")
    return prepared


def _home_of(key: str, info: inspect.StructType | inspect.DataclassType) -> str | None:
    """A right name in the wrong table is as common as a typo."""
    for field in info.fields:
        inner = field.type.type if isinstance(field.type, inspect.Metadata) else field.type
        if isinstance(inner, inspect.StructType) and any(f.encode_name == key for f in inner.fields):
            return f"It belongs under [{field.encode_name}]."
    return None


def _prepare_scalar(data: Any, info: inspect.Type, where: str) -> object:
    match info, data:
        case inspect.LiteralType(), str() if data not in info.values:
            choices = [str(value) for value in info.values]
            for choice, value in zip(choices, info.values, strict=True):
                if value_key(choice) == value_key(data):
                    return value
            raise SetupError(f"{where}: {shown(data)} is not allowed. {suggestion(data, choices)}")
        case inspect.BoolType(), str() if (truth := as_truth(data)) is not None:
            return truth
        case inspect.IntType(), str() if re.fullmatch(r"[+-]?\d{1,30}", tidy(data)):
            return int(tidy(data))
        case inspect.IntType() | inspect.FloatType(), str():
            if (number := as_number(data)) is None:
                raise SetupError(f"{where}: {shown(data)} is not a number. Write it like 1200 or 0.5.")
            return number
        case inspect.FloatType(), float() if not math.isfinite(data):
            raise SetupError(f"{where}: {data} is not a finite number. Write it like 1200 or 0.5.")
        case inspect.StrType(), bool():
            return str(data).lower()
        case inspect.StrType(), int() | float() | Path():
            return str(data)
        case _:
            return data
