"""JSON schemas of replies.

They keep to what vLLM's xgrammar, llama.cpp's grammars and OpenAI's strict mode all take: closed
objects whose properties are all required, with no references. A ``brief`` schema bounds every
field, so that a small model's reply closes in a few tokens.
"""

from collections.abc import Iterable, Sequence
from typing import Any, get_args

from ...contracts.answers import ABSTENTIONS
from ...contracts.questions import Question
from ...contracts.scene import Heading, Motion
from .parse_scene import LONGEST_TEXT, MOST_BOXES, MOST_ENTITIES, MOST_EVENTS

Schema = dict[str, Any]

_NUMBER: Schema = {"type": "number"}
_INTEGER: Schema = {"type": "integer"}
_IDS = [f"vehicle_{letter}" for letter in "BCDEFGH"[:MOST_ENTITIES]]


def _object(**properties: Schema) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _array(items: Schema, most: int) -> Schema:
    return {"type": "array", "items": items, "maxItems": most}


def _enum(names: Iterable[str]) -> Schema:
    return {"type": "string", "enum": list(names)}


def _string(longest: int) -> Schema:
    return {"type": "string", "maxLength": longest}


def _or_null(schema: Schema) -> Schema:
    if schema["type"] == "object":
        return {"anyOf": [schema, {"type": "null"}]}
    listed = {"enum": [*schema["enum"], None]} if "enum" in schema else {}
    return {**schema, "type": [schema["type"], "null"], **listed}


def _times(times: Sequence[float]) -> Schema:
    return {"type": "number", "enum": sorted({round(time, 2) for time in times})}


def answer_schema(question: Question, *, brief: bool, forced: bool = False) -> Schema:
    codes = _enum(option.code for option in question.options)
    status, value = (
        _enum(["observed", *(() if forced else ABSTENTIONS)]),
        codes if forced else _or_null(codes),
    )
    if not brief:
        evidence = _or_null(_object(start=_NUMBER, end=_NUMBER))
        return _object(status=status, value=value, evidence=evidence, reason={"type": "string"})
    if forced:
        return _object(status=status, value=value)
    # Small models pair a status with any value, so the grammar ties the two. OpenAI refuses anyOf
    # at the top, which is why the full schema goes without.
    coherent = [
        _object(status=_enum(["observed"]), value=codes),
        _object(status=_enum(ABSTENTIONS), value={"type": "null"}),
    ]
    return _object(status=status, value=value) | {"anyOf": coherent}


def scene_schema(times: Sequence[float], *, brief: bool) -> Schema:
    heading, motion = _or_null(_enum(get_args(Heading))), _or_null(_enum(get_args(Motion)))
    if brief:
        return _object(descriptor=_string(20), contact_t=_or_null(_times(times)), heading_rel=heading)
    entity = _object(
        id=_enum(_IDS),
        descriptor=_string(LONGEST_TEXT),
        first_seen=_or_null(_NUMBER),
        last_seen=_or_null(_NUMBER),
        boxes=_array(_object(t=_NUMBER, x0=_INTEGER, y0=_INTEGER, x1=_INTEGER, y1=_INTEGER), MOST_BOXES),
    )
    return _object(
        contact_t=_or_null(_NUMBER),
        entities=_array(entity, MOST_ENTITIES),
        counterpart=_or_null(_enum(_IDS)),
        ego_lane=_or_null(_INTEGER),
        lane_count=_or_null(_INTEGER),
        heading_rel=heading,
        ego_motion=motion,
        camera_events=_array(_enum(["shake", "re_recording", "overlay"]), MOST_EVENTS),
    )


def writer_schema(times: Sequence[float], *, frames: int, notes: bool, brief: bool) -> Schema:
    """Frames come first, so that notes which run away cannot lose them."""
    properties: dict[str, Schema] = {}
    if frames:
        properties["keep"] = _array(_times(times), min(frames, 2) if brief else frames)
    if notes:
        properties["notes"] = _string(80) if brief else {"type": "string"}
    return _object(**properties)
