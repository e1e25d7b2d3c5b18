"""Clips in, frames out. Everything here blocks, so call it from a worker thread.

The names load on first use, so that ``sampling`` can be imported without the video library.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .cache import MediaCache
    from .clips import probe
    from .frames import decode
    from .pictures import contact_sheet, probe_media
    from .playable import is_playable, playable_copy

__all__ = ["MediaCache", "contact_sheet", "decode", "is_playable", "playable_copy", "probe", "probe_media"]

_HOMES = {
    "MediaCache": "cache",
    "contact_sheet": "pictures",
    "decode": "frames",
    "is_playable": "playable",
    "playable_copy": "playable",
    "probe": "clips",
    "probe_media": "pictures",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
