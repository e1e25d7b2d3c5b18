"""Rule engines: one embedded, which reads a rulebook, and a client for one reached over HTTP."""

from .embedded import EmbeddedEngine
from .rulebook import Rulebook

__all__ = ["EmbeddedEngine", "Rulebook"]
