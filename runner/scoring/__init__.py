"""Scores, comparisons and gates, computed offline from records.

Import from the modules: nothing loads here, so that checking an experiment's gates does not import numpy.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .rounds import clips_to_retry

__all__ = ["clips_to_retry"]


def __getattr__(name: str) -> object:
    if name in __all__:
        from . import rounds

        return getattr(rounds, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
