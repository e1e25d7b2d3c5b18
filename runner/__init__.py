"""cliphive as a library: ``open_runner`` and the types that it takes and gives.

The names load on first use, so that the command line and the scripted server start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..actors.clip import Clip, Strategy
    from ..contracts.answers import Answer, ClipResult
    from ..contracts.engine import Engine, Verdict
    from ..contracts.errors import ClipError, CliphiveError, NotEnded, QueueFull, RunStopped, SetupError
    from ..contracts.hosts import Endpoint, Host
    from ..contracts.records import Record
    from .experiment import Experiment
    from .runner import Runner, open_runner
    from .stored import read_run

__all__ = [
    "Answer",
    "Clip",
    "ClipError",
    "ClipResult",
    "CliphiveError",
    "Endpoint",
    "Engine",
    "Experiment",
    "Host",
    "NotEnded",
    "QueueFull",
    "Record",
    "RunStopped",
    "Runner",
    "SetupError",
    "Strategy",
    "Verdict",
    "open_runner",
    "read_run",
]

_MODULES = (
    "..contracts.errors",
    "..contracts.answers",
    "..contracts.engine",
    "..contracts.hosts",
    "..contracts.records",
    "..actors.clip",
    ".experiment",
    ".stored",
    ".runner",
)


def __getattr__(name: str) -> object:
    for module in _MODULES if name in __all__ else ():
        if hasattr(home := import_module(module, __name__), name):
            return getattr(home, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
