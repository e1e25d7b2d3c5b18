"""Rule engines: one embedded, which reads a rulebook, and in ``remote`` a client for one over HTTP."""

from .embedded import EmbeddedEngine
from .rulebook import Rulebook
from .tree import DecisionTree

__all__ = ["DecisionTree", "EmbeddedEngine", "Rulebook"]
