"""A server's dialect: what ``dialects.toml`` knows of it, and what its refusals add to that."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, cast

import msgspec

from ...contracts.base import Value
from ...contracts.profile import Profile

_OF_AN_OBJECT = {"properties", "required", "additionalProperties"}
_STRICT_KEYWORDS = {"type", "enum", "anyOf", "items", "maxItems", "maxLength", "description", *_OF_AN_OBJECT}


class Dialect(Value, frozen=True, forbid_unknown_fields=True):
    """The defaults are a plain server's."""

    name: str = "other"
    address: str = ""
    """A hosted API is known by this, and needs the key in ``key_variable``."""
    key_variable: str = ""
    owner: str = ""
    """Any other server is known by this ``owned_by`` in its list of models."""
    id_prefix: str = ""
    """Stands before each id in that list, and is not needed in a request."""
    adds: dict[str, Any] = {}
    omits: tuple[str, ...] = ()
    """Other servers' own fields, which it gets only from a profile's ``extra_body_for``."""
    renames: dict[str, str] = {}
    strict: bool = False
    """It holds a reply to its schema only when told to."""
    slot_field: str = ""
    token_ids_field: str = ""
    """Names the tokens whose probabilities are wanted. Such a server has vLLM's ``/tokenize``."""
    max_n: int = 1
    takes_files: bool = True

    def fields(
        self, plain: dict[str, Any], profile: Profile, slot: int | None, amended: Mapping[str, str]
    ) -> dict[str, Any]:
        """All of a request's fields but its messages, as this server wants them."""
        own = merged(*(extras for name, extras in profile.extra_body_for.items() if name == self.name))
        shared = {name: value for name, value in profile.extra_body.items() if name not in self.omits}
        fields = merged(self.adds, shared, own) | (_with_strict(plain) if self.strict else plain)
        if self.slot_field and slot is not None:
            fields[self.slot_field] = slot
        names = {**self.renames, **amended}
        return {sent: value for name, value in fields.items() if (sent := names.get(name, name))}


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    servers: dict[str, Dialect]
    instead: dict[str, str]
    advice: dict[str, str]


_TABLE = msgspec.convert(tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8")), _Table)
DIALECTS = {name: msgspec.structs.replace(each, name=name) for name, each in _TABLE.servers.items()}
PLAIN = Dialect()
AMENDABLE = tuple(_TABLE.instead)

_UNWANTED = re.compile(
    r"unsupported|(not|n't) (be )?(support|permit|allow|accept|enabled)|unknown (name|field|param|arg|key)"
    r"|unrecogni[sz]ed|unexpected (keyword|field|param)|extra_forbidden|deprecated"
    r"|\bonly .{0,40}(default|allowed|supported)|strictly positive"
)
_LIST_OF_ACCEPTED = re.compile(r"\b(expected( one of)?|(supported|allowed|valid) \w+( are)?:?) [`'\"\[].*")
_ABOUT_A_LIMIT = re.compile(r"max_tokens\W+(\w+ ){0,3}(below|above|under|over|(less|more|greater) than)\b.*")
# A name with a number after it belongs to an echo of the request.
_FIELD = re.compile(rf"""\b({"|".join([*AMENDABLE, *_TABLE.advice])})\b(?!\\?["']: ?\d)""")


def dialect_of_owner(owner: object) -> Dialect:
    return next((each for each in DIALECTS.values() if each.owner and each.owner == owner), PLAIN)


def refused_fields(words: str, param: object) -> tuple[str, ...]:
    """The fields that an error turns down as such. A complaint that one is too large is not that."""
    words = _ABOUT_A_LIMIT.sub("", _LIST_OF_ACCEPTED.sub("", words))
    if isinstance(param, str) and _FIELD.fullmatch(param):
        return (param,) if _UNWANTED.search(words) else ()
    sentences = filter(_UNWANTED.search, re.split(r"\.\s|\n", words))
    return tuple(dict.fromkeys(name for sentence in sentences for name in _FIELD.findall(sentence)))


def amendment(refused: Iterable[str]) -> dict[str, str]:
    """The new name of each field that has one, and ``""`` for each that can be dropped."""
    return {name: _TABLE.instead[name] for name in refused if name in _TABLE.instead}


def advice(refused: tuple[str, ...]) -> str:
    """For a refusal that came after the boot probe, or that no amendment cures."""
    return _TABLE.advice.get(refused[0]) or (
        f"It took {refused[0]} at start-up, and what is sent never changes within a run. "
        "Run the command again, so that it is asked anew."
    )


def _with_strict(fields: dict[str, Any]) -> dict[str, Any]:
    """Ask that the schema be enforced, unless it is of a kind that would then be refused."""
    schema = fields.get("response_format", {}).get("json_schema", {}).get("schema", {})
    if schema.get("type") != "object" or "anyOf" in schema or not _is_closed(schema):
        return fields
    return merged(fields, {"response_format": {"json_schema": {"strict": True}}})


def _is_closed(value: object) -> bool:
    """Whether it has only the keywords of our own schemas, and objects whose properties are all required."""
    schema = cast("dict[str, Any]", value) if isinstance(value, dict) else {}
    if not (schema.keys() & {"type", "anyOf"} and schema.keys() <= _STRICT_KEYWORDS):
        return False
    properties, kind = schema.get("properties", {}), schema.get("type", "")
    closed = schema.get("additionalProperties") is False and set(schema.get("required", ())) == {*properties}
    inner = [*properties.values(), *schema.get("anyOf", ()), *[schema.get("items")] * ("array" in kind)]
    return (closed or "object" not in kind) and all(map(_is_closed, inner))


def merged(*layers: dict[str, Any]) -> dict[str, Any]:
    """Later layers win, table by table."""
    result: dict[str, Any] = {}
    for layer in layers:
        for name, value in layer.items():
            both_tables = isinstance(result.get(name), dict) and isinstance(value, dict)
            result[name] = merged(result[name], layer[name]) if both_tables else value
    return result
