"""The two kinds of struct, and the hash that names things by their content."""

import hashlib
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, dataclass_transform

import msgspec

T = TypeVar("T")
K = TypeVar("K")


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(msgspec.field,))
class _KeywordOnly(msgspec.StructMeta):
    """msgspec does not pass ``kw_only`` down to subclasses; this does."""

    def __new__(
        cls, name: str, bases: tuple[type, ...], namespace: dict[str, object], **options: Any
    ) -> "_KeywordOnly":
        return super().__new__(cls, name, bases, namespace, kw_only=True, **options)


class Value(msgspec.Struct, metaclass=_KeywordOnly, frozen=True):
    """Immutable data, built with keywords. Unknown fields are ignored when it is read.

    Those that a large run has by the hundred thousand take ``gc=False``, which makes them smaller.
    """


class Settings(Value, frozen=True, forbid_unknown_fields=True):
    """Immutable data that a person types, where an unknown field is a mistake to report."""


def group_by(things: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """In the order in which each key first comes."""
    groups: dict[K, list[T]] = {}
    for thing in things:
        groups.setdefault(key(thing), []).append(thing)
    return groups


def digest(*parts: object) -> str:
    """A stable 128-bit hex hash of anything that msgspec can encode."""
    return hashlib.sha256(msgspec.json.encode(parts, order="deterministic")).hexdigest()[:32]
