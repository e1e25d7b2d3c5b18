"""Finds the JSON documents in a response's bytes, in time proportional to its size."""

import re

_DATA = re.compile(rb"\ndata:(.*)")
_PADDING = b" \t\r\n\xef\xbb\xbf"
"""White space, which keeps a line open while the model works, and a byte order mark."""


class EventStream:
    """Server-sent events. Comments and other fields are dropped."""

    def __init__(self) -> None:
        self.unread = bytearray()
        self.is_over = False

    def feed(self, data: bytes) -> list[bytes]:
        lines, newline, rest = data.rpartition(b"\n")
        if not newline:
            self.unread += data
            return []
        block, self.unread = b"".join((b"\n", self.unread, lines)), bytearray(rest)
        return [event.strip() for event in _DATA.findall(block)]

    def rest(self) -> list[bytes]:
        return self.feed(b"\n")


class WholeBody:
    """One document. A JSON object is over at its last brace, whether or not the server ends the body."""

    def __init__(self) -> None:
        self.unread = bytearray()
        self.is_over = False
        self._depth = self._in_string = 0
        self._escape = b""

    def feed(self, data: bytes) -> list[bytes]:
        if self.is_over or not (data := data if self.unread else data.lstrip(_PADDING)):
            return []
        self.unread += data
        if not self.unread.startswith(b"{"):
            return []
        plain = (self._escape + data).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if plain.endswith(b"\\") else b""
        parts = plain.split(b'"')
        outside = b"".join(parts[self._in_string :: 2])
        self._in_string = (self._in_string + len(parts) - 1) % 2
        self._depth += outside.count(b"{") - outside.count(b"}")
        return self.rest() if self._depth <= 0 else []

    def rest(self) -> list[bytes]:
        documents = [] if self.is_over else [bytes(self.unread)]
        self.unread.clear()
        self.is_over = True
        return documents
