"""cliphive as a library: ``open_runner``, ``score`` and ``compare``, and the types that they take and give.

Errors, records and the protocols of engines and hosts are in ``cliphive.contracts``, and the scripted
server is in ``cliphive.runner.testing``. The names here load on first use, so that the command line and
the scripted server start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..actors.method.clip import Clip
    from ..contracts.answers import Answer, ClipResult
    from ..contracts.errors import CliphiveError
    from .canary.run import CanaryReport
    from .experiment import Experiment
    from .folder.read import read_run
    from .runner import Runner, Statistics, open_runner
    from .scoring.comparison import Comparison, compare
    from .scoring.scores import Score, score

__all__ = [
    "Answer",
    "CanaryReport",
    "Clip",
    "ClipResult",
    "CliphiveError",
    "Comparison",
    "Experiment",
    "Runner",
    "Score",
    "Statistics",
    "compare",
    "open_runner",
    "read_run",
    "score",
]

_HOMES = {
    "..actors.method.clip": ("Clip",),
    "..contracts.answers": ("Answer", "ClipResult"),
    "..contracts.errors": ("CliphiveError",),
    ".canary.run": ("CanaryReport",),
    ".experiment": ("Experiment",),
    ".runner": ("Runner", "Statistics", "open_runner"),
    ".scoring.comparison": ("Comparison", "compare"),
    ".scoring.scores": ("Score", "score"),
    ".folder.read": ("read_run",),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
