"""A chat request as the scripted server got it."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple


class Part(NamedTuple):
    role: str
    kind: str
    """``text``, ``image_url`` or ``video_url``."""
    data: str
    """The text or the URL."""
    name: str
    """The part's ``uuid``, else a hash of its data."""


@dataclass(frozen=True)
class Received:
    number: int
    """Its place among chat requests, from 1."""
    time: float
    """When it arrived, as ``time.time()``."""
    headers: dict[str, str]
    """Names are in lower case."""
    body: dict[str, Any]
    sample: int = 0
    """Which of the request's ``n`` samples a ``reply`` hook is being asked for."""

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        parts: list[Part] = []
        for message in self.body["messages"]:
            content: Any = message["content"]
            for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                kind: str = part["type"]
                value: Any = part[kind]
                data: str = value if kind == "text" else value["url"] or ""
                name = part.get("uuid") or hashlib.sha256(data.encode(errors="replace")).hexdigest()[:16]
                parts.append(Part(message["role"], kind, data, name))
        return tuple(parts)

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(part.data for part in self.parts if part.kind == "text")

    @property
    def text(self) -> str:
        """All that the model reads, system text included."""
        return "\n".join(self.texts)

    @property
    def question(self) -> str:
        """The last text part."""
        return self.texts[-1] if self.texts else ""

    @property
    def media(self) -> tuple[str, ...]:
        """A name for each image or video, equal for equal media."""
        return tuple(part.name for part in self.parts if part.kind != "text")

    @property
    def schema(self) -> dict[str, Any] | None:
        return self.body.get("response_format", {}).get("json_schema", {}).get("schema")

    @property
    def seed(self) -> int:
        """This sample's seed."""
        return self.body.get("seed", 0) + self.sample

    def summary(self) -> dict[str, object]:
        """For the log: everything but the key and the media's bytes."""
        return {
            "number": self.number,
            "time": self.time,
            "text": self.text,
            "question": self.question,
            "media": self.media,
            "parts": [[part.role, part.data if part.kind == "text" else None] for part in self.parts],
            "body": {field: value for field, value in self.body.items() if field != "messages"},
        }
