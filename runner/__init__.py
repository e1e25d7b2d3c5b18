"""cliphive as a library: ``open_runner``, ``score`` and ``compare``, and the types that they take and give.

Errors, records and the protocols of engines and hosts are in ``cliphive.contracts``, the other types
that signatures show in ``cliphive.runner.types``, and the scripted server in ``cliphive.runner.testing``.
The names here load on first use, so that the command line and the scripted server start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..actors.method.clip import Clip, Said
    from ..actors.method.memory import Chunk, walks_chunks
    from ..actors.method.notes import Kept
    from ..contracts.answers import Answer
    from ..contracts.engine import Verdict
    from ..contracts.errors import CliphiveError
    from ..contracts.media import MediaSpec
    from ..contracts.method import Method
    from ..contracts.questions import Item, Option, Question
    from ..contracts.result import ClipResult
    from ..contracts.result_dict import ResultDict
    from ..contracts.scene import SceneTable
    from .canary.run import CanaryReport
    from .experiment import Experiment
    from .folder.read import read_run
    from .opening import open_runner
    from .runner import Runner, Statistics
    from .scoring.comparison import Comparison, compare
    from .scoring.scores import Score, score

__all__ = [
    "Answer",
    "CanaryReport",
    "Chunk",
    "Clip",
    "ClipResult",
    "CliphiveError",
    "Comparison",
    "Experiment",
    "Item",
    "Kept",
    "MediaSpec",
    "Method",
    "Option",
    "Question",
    "ResultDict",
    "Runner",
    "Said",
    "SceneTable",
    "Score",
    "Statistics",
    "Verdict",
    "compare",
    "open_runner",
    "read_run",
    "score",
    "walks_chunks",
]

_HOMES = {
    "..actors.method.clip": ("Clip", "Said"),
    "..actors.method.memory": ("Chunk", "walks_chunks"),
    "..actors.method.notes": ("Kept",),
    "..contracts.answers": ("Answer",),
    "..contracts.result": ("ClipResult",),
    "..contracts.result_dict": ("ResultDict",),
    "..contracts.engine": ("Verdict",),
    "..contracts.errors": ("CliphiveError",),
    "..contracts.media": ("MediaSpec",),
    "..contracts.method": ("Method",),
    "..contracts.questions": ("Item", "Option", "Question"),
    "..contracts.scene": ("SceneTable",),
    ".canary.run": ("CanaryReport",),
    ".experiment": ("Experiment",),
    ".opening": ("open_runner",),
    ".runner": ("Runner", "Statistics"),
    ".scoring.comparison": ("Comparison", "compare"),
    ".scoring.scores": ("Score", "score"),
    ".folder.read": ("read_run",),
}

if not TYPE_CHECKING:  # or a checker would take any name for one of these

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(module, __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
