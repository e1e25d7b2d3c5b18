"""Makes the equal parts of many values one object, which spares most of their memory."""

from typing import Any, TypeVar, cast

from msgspec.structs import force_setattr

from .answers import Span
from .base import Value
from .engine import Verdict

T = TypeVar("T")

_LONGEST_NAME = 30
"""Longer text, such as a reason or a hash, seldom recurs."""


class Sharing:
    def __init__(self) -> None:
        self._seen: dict[type, dict[Any, Any]] = {kind: {} for kind in (str, int, float, Span, Verdict)}
        self._lists: dict[object, Any] = {}

    def __call__(self, value: T) -> T:
        """An equal value. A struct is changed in place, to one that no comparison can tell from it."""
        kind: type = type(value)
        if (seen := self._seen.get(kind)) is not None:
            is_rare = not value or (kind is str and len(str(value)) > _LONGEST_NAME)  # 0.0 equals -0.0
            return value if is_rare else seen.setdefault(value, value)
        if kind is tuple and (items := cast("tuple[object, ...]", value)):
            if type(items[0]) is str:
                return self._lists.setdefault(value, value)
            return cast("T", tuple(map(self, items)))
        if isinstance(value, Value):
            for name in value.__struct_fields__:
                if part := getattr(value, name):
                    force_setattr(value, name, self(part))
        return value
