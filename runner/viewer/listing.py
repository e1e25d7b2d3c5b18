"""The overview and the list of clips at one revision, and what a page that has an earlier one lacks."""

from dataclasses import dataclass, field
from typing import Self

from .state import Json

Rows = dict[str, tuple[int, Json]]
"""By clip: the revision at which its row last changed, and the row."""


@dataclass(frozen=True)
class Listing:
    revision: int = 0
    """It is 0 until there is something to show."""
    overview: Json | None = None
    rows: Rows = field(default_factory=Rows)
    reordered: int = 0
    """The revision at which a clip last left the list, or joined it anywhere but at its end."""

    def followed_by(self, overview: Json, rows: Rows) -> Self:
        revision, has_only_grown = self.revision + 1, list(rows)[: len(self.rows)] == list(self.rows)
        return type(self)(revision, overview, rows, self.reordered if has_only_grown else revision)

    def update(self, since: int, problem: str) -> dict[str, object]:
        """An ``Update``."""
        is_whole = since < self.reordered
        return {
            "revision": self.revision,
            "overview": self.overview if since != self.revision else None,
            "rows": [row for revision, row in self.rows.values() if is_whole or revision > since],
            "whole": is_whole,
            "problem": problem,
            "is_behind": False,
        }
