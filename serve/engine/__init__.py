"""Rule engines: one embedded, which reads a rulebook, and a client for one reached over HTTP."""

from .embedded import EmbeddedEngine
from .remote import open_http_engine
from .rulebook import Rulebook

__all__ = ["EmbeddedEngine", "Rulebook", "open_http_engine"]
