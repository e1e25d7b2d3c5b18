"""Clips and what is cut from them. Every time is in seconds from the clip's first visible frame."""

from .base import Value, digest

RECIPE = "jpeg-1"
"""Names how frames are chosen, scaled and encoded. It changes when that does, since it enters call keys."""


class ClipInfo(Value, frozen=True):
    """A readable clip, as measured rather than as its header claims."""

    id: str
    path: str
    sha256: str
    size: int
    """Bytes."""
    start: float
    """The first visible frame's presentation time in the file."""
    duration: float
    frames: int
    width: int
    height: int
    """As displayed: after rotation, with square pixels."""


class MediaSpec(Value, frozen=True):
    """What to show the model. It is known without decoding, so recorded calls replay without it."""

    clip: ClipInfo
    times: tuple[float, ...]
    """Each selects the frame on screen at that time."""
    width: int
    height: int
    burn_in: bool = False
    """Draw each frame's true time on it."""
    file_fps: float | None = None
    """Send the file itself, for the server to sample at this rate; the rest is then an estimate."""
    window: str = "whole"
    """A name for people; it decides nothing."""

    @property
    def key(self) -> str:
        return digest(
            self.clip.sha256, self.times, self.width, self.height, self.burn_in, self.file_fps, RECIPE
        )


class Media(Value, frozen=True):
    """A spec, decoded. No frame comes twice, so a short clip gives fewer than were asked for."""

    spec: MediaSpec
    times: tuple[float, ...] = ()
    """The true time of each frame."""
    jpegs: tuple[bytes, ...] = ()
    """Empty when the file itself is sent."""
