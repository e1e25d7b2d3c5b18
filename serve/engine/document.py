"""JSON of a shape that only the mapping knows, read by path with errors that name the setting."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from ...contracts.engine import EngineMapping, LedgerFields, ReplyFields
from ...contracts.errors import EngineError
from ..settings import is_list, is_mapping

W = TypeVar("W", bound=str)


def scalar_text(data: object) -> str | None:
    """A JSON scalar as text; ``None`` for anything else."""
    if isinstance(data, bool):
        return str(data).lower()
    return str(data) if isinstance(data, str | int | float) else None


def spellings(mapping: EngineMapping, word: str) -> tuple[str, ...]:
    """How the engine writes one of our words."""
    theirs = next((theirs for ours, theirs in mapping.words.items() if ours == word), word)
    return (theirs,) if isinstance(theirs, str) else theirs or (word,)


@dataclass(frozen=True)
class Document:
    """A reply or a part of one. Methods take the name of a setting in ``fields``, which holds the path."""

    data: object
    where: str
    fields: LedgerFields | ReplyFields
    headers: Mapping[str, str] = field(default_factory=dict[str, str])

    def part(self, data: object, where: str) -> "Document":
        return Document(data, f"{where} in {self.where}", self.fields)

    def is_mapped(self, setting: str) -> bool:
        """Whether the user named this field, so that its absence is a mistake."""
        return getattr(self.fields, setting) not in ("", getattr(type(self.fields)(), setting))

    def find(self, setting: str) -> object:
        """``None`` when the field is null or absent."""
        paths: list[str] = getattr(self.fields, setting).split("|")
        return next((found for path in paths if (found := self._follow(path.strip())) is not None), None)

    def text(self, setting: str) -> str | None:
        found = self.find(setting)
        if found is not None and scalar_text(found) is None:
            raise self.error(setting, "has no text at", found)
        return scalar_text(found)

    def required(self, setting: str) -> str:
        if not (text := self.text(setting)):
            raise self.error(setting)
        return text

    def members(self, setting: str) -> Iterator[tuple[str | None, "Document"]]:
        """What a list or an object holds, each with its key if it has one."""
        found = self.find(setting)
        if is_list(found):
            yield from ((None, self.part(each, f"{setting}[{i}]")) for i, each in enumerate(found))
        elif is_mapping(found):
            yield from ((key, self.part(each, f"{setting}.{key}")) for key, each in found.items())
        elif found is not None:
            raise self.error(setting, "has no list or object at", found)

    def word(self, setting: str, ours: Sequence[W], mapping: EngineMapping) -> W | None:
        """The one of our words that the field stands for."""
        if not (theirs := self.text(setting)):
            return None
        for word in ours:
            if theirs.casefold() in map(str.casefold, spellings(mapping, word)):
                return word
        raise EngineError(
            f"The {setting} of {self.where} is {theirs[:60]!r}, which stands for none of {', '.join(ours)}. "
            f'Say which under [engine_mapping.words], as in {ours[0]} = "{theirs[:60]}".'
        )

    def error(self, setting: str, fault: str = "has nothing at", found: object = None) -> EngineError:
        table = "ledger" if isinstance(self.fields, LedgerFields) else "reply"
        return EngineError(
            f"{self.where[:1].upper()}{self.where[1:]} {fault} `{getattr(self.fields, setting)}` "
            f"(found {_outline(self.data if found is None else found)}). "
            f"Set `{setting}` under [engine_mapping.{table}]."
        )

    def _follow(self, path: str) -> object:
        if path.startswith("header:"):
            return self.headers.get(path.removeprefix("header:").strip())
        data = self.data
        if not path:
            return None
        for step in filter(None, path.split(".")):
            if is_list(data) and step.isdecimal() and int(step) < len(data):
                data = data[int(step)]
            else:
                data = data.get(step) if is_mapping(data) else None
        return data


def _outline(data: object) -> str:
    if is_mapping(data):
        return f"the fields {', '.join(data)[:200]}" if data else "an empty object"
    return f"a list of {len(data)}" if is_list(data) else repr(data)[:60]
