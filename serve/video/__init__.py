"""Clips in, frames out. Everything here blocks, so call it from a worker thread.

The names load on first use, so that ``sampling`` can be imported without the video library.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .cache import MediaCache
    from .clips import is_video, probe
    from .frames import decode
    from .jolt import find_jolt
    from .pictures import probe_media
    from .playable import convert, copy_stream, frame_times
    from .sheet import contact_sheet

__all__ = [
    "MediaCache",
    "contact_sheet",
    "convert",
    "copy_stream",
    "decode",
    "find_jolt",
    "frame_times",
    "is_video",
    "probe",
    "probe_media",
]

_HOMES = {
    "MediaCache": "cache",
    "contact_sheet": "sheet",
    "convert": "playable",
    "copy_stream": "playable",
    "decode": "frames",
    "find_jolt": "jolt",
    "frame_times": "playable",
    "is_video": "clips",
    "probe": "clips",
    "probe_media": "pictures",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
