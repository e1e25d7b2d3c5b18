"""Questions given as values. A setting holds them as the JSON text of their file, in place of its path.

So they reach a shard, a job and a manifest as any setting does, and the one reader of files checks them.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import TypeGuard, cast

import msgspec

from ...contracts.errors import SetupError
from ...contracts.questions import Question


def is_inline(setting: object) -> TypeGuard[str]:
    return isinstance(setting, str) and re.match(r'\{\s*["}]', setting) is not None


def source_name(setting: str | None, name: str) -> str:
    """What a message calls it: its file, or for values the setting's name."""
    return setting if setting and not is_inline(setting) else f"<{name}>"


def is_values(given: object) -> bool:
    return isinstance(given, Mapping | Sequence) and not isinstance(given, str | bytes)


def as_inline(values: object, source: str) -> str:
    """``values`` are a list of questions, or all that a questions file or a rulebook holds."""
    document = (
        {"questions": list(cast("Sequence[object]", values))} if isinstance(values, Sequence) else values
    )
    try:
        return json.dumps(document, default=_plain, ensure_ascii=False, allow_nan=False).encode().decode()
    except (TypeError, ValueError, RecursionError) as error:
        raise SetupError(f"{source}: {error}. Give only text, numbers, lists and dicts.") from error


def _plain(value: object) -> object:
    if isinstance(value, Question):
        fields = msgspec.to_builtins(value)
        return {"question_id": fields.pop("id"), "values": fields.pop("options"), **fields}
    if isinstance(value, msgspec.Struct):
        return msgspec.to_builtins(value)
    if isinstance(value, Mapping):
        return dict(cast("Mapping[object, object]", value))
    raise TypeError(f"a {type(value).__name__} cannot be part of a question")
