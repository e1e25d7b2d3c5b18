"""The default reply: valid for the request's schema, and the same for the same question and media."""

import hashlib
import json
import math
import re
import string
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from .received import Received

_ABSTENTIONS = ("unknown", "occluded", "off_screen", "not_applicable")
_DEEPEST = 12
"""Below this, arrays are as short as allowed, so that a schema that refers to itself comes to an end."""


def default_reply(request: Received) -> str:
    """Without a schema, it picks one of the question's options: lines like ``- rain`` or ``A. rain``."""
    topic = repr((request.question, request.media))
    if request.schema is not None:
        return json.dumps(_Example(request.schema, topic).of(request.schema, ""), ensure_ascii=False)
    if request.body.get("logprobs"):
        return _pick(re.findall(r"^\s*\(?([A-Z])[.):] ", request.question, re.MULTILINE)[:2] or ["A"], topic)
    options = re.findall(r"^\s*[-*] +([^\s:]+)(?::|$)", request.question, re.MULTILINE)
    if values := [option for option in options if option not in _ABSTENTIONS]:
        return json.dumps({"status": "observed", "value": _pick(values, topic)}, ensure_ascii=False)
    return json.dumps({"status": "unknown", "value": None})


def default_probabilities(reply: str) -> dict[str, float]:
    """The reply's first word at 0.9, then letters that share the rest."""
    first = (reply.split() or [""])[0]
    tokens = [first, *(letter for letter in string.ascii_uppercase if letter != first)]
    return {token: 0.1 / 2**rank if rank else 0.9 for rank, token in enumerate(tokens)}


def top_logprobs(odds: Mapping[str, float], count: int, ids: Sequence[int] = ()) -> list[dict[str, object]]:
    """The likeliest tokens, or the likeliest and those with these ids."""
    ranked = sorted(odds, key=lambda token: -odds[token])
    tokens = dict.fromkeys([ranked[0], *map(chr, ids)] if ids else ranked[:count])
    return [
        {"token": token, "logprob": math.log(odds[token]) if odds.get(token) else -9999.0} for token in tokens
    ]


def _pick(options: list[Any], topic: str) -> Any:
    start = hashlib.sha256(f"({topic!a}, ".encode())  # once, since the topic may list every option

    def rank(option: object) -> bytes:
        (whole := start.copy()).update(f"{option!a})".encode())
        return whole.digest()

    return min(options, key=rank)


class _Example:
    """Builds a value for a schema, preferring an answer to an abstention or a null."""

    def __init__(self, root: dict[str, Any], topic: str) -> None:
        self._root = root
        self._topic = topic
        self._picked: dict[str, object] = {}
        """Equal vocabularies get equal picks, so that a reference names something that is there."""
        self._numbers: Counter[bool] = Counter()

    def of(self, schema: dict[str, Any] | bool, path: str) -> object:
        if isinstance(schema, bool):
            return None
        if "$ref" in schema:
            target = self._root
            for step in schema["$ref"].split("/")[1:]:
                target = target[step]
            return self.of(target, path)
        if "const" in schema:
            return schema["const"]
        if options := schema.get("enum"):
            answers = [option for option in options if option is not None and option not in _ABSTENTIONS]
            if "observed" in options:
                return "observed"
            return self._picked.setdefault(
                repr(answers or options), _pick(answers or options, self._topic + path)
            )
        for keyword in ("anyOf", "oneOf", "allOf"):
            if branches := schema.get(keyword):
                deep = path.count("/") > _DEEPEST
                branch = min(branches, key=lambda branch: (branch.get("type") == "null") != deep)
                return self.of({key: schema[key] for key in schema if key != keyword} | branch, path)
        return self._of_type(schema, path)

    def _of_type(self, schema: dict[str, Any], path: str) -> object:
        kinds: str | list[str] = schema.get("type", "object")
        kind = kinds if isinstance(kinds, str) else min(kinds, key=lambda kind: kind == "null")
        match kind:
            case "object":
                properties = schema.get("properties", {})
                return {name: self.of(properties[name], f"{path}/{name}") for name in properties}
            case "array":
                fixed = schema.get("prefixItems", [])
                wanted = min(int(path.count("/") <= _DEEPEST), schema.get("maxItems", 1))
                more = max(schema.get("minItems", 0), wanted) - len(fixed)
                items = [*fixed, *[schema.get("items", True)] * more]
                return [self.of(item, f"{path}/{index}") for index, item in enumerate(items)]
            case "string":
                return "scripted".ljust(schema.get("minLength", 0), "s")[: schema.get("maxLength")]
            case "number" | "integer":
                return self._number(schema, whole=kind == "integer", earliest="/first" in path)
            case "boolean":
                return False
            case _:
                return None

    def _number(self, schema: dict[str, Any], *, whole: bool, earliest: bool) -> float:
        """Numbers rise slowly through a reply, so that a span ends after it starts, within any clip."""
        self._numbers[whole] += 1
        margin = 1 if whole else 1e-3
        least = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf) + margin)
        most = schema.get("maximum", schema.get("exclusiveMaximum", math.inf) - margin)
        rising = self._numbers[whole] / (1 if whole else 10)
        value = min(max(0 if earliest else rising, least), most)
        return math.ceil(value) if whole else value
