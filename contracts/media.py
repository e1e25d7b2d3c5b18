"""Clips and what is cut from them. Every time is in seconds from the clip's first visible frame."""

from .base import Value, digest

RECIPE = "jpeg-1"
"""Names how frames are chosen, scaled and encoded. It changes when that does, since it enters call keys."""
JPEG_QUALITY = 85

MAX_GAP = 2.0
"""The most seconds that may go unseen, between two frames or in a damaged stretch. A crash takes longer."""
BEFORE_JOLT = "before-jolt"
"""The video form that shows one frame, and the name of that frame's window."""
JOLT_LEAD = 0.4
"""Seconds from that frame to the jolt, which itself comes a little after the contact."""
OUT_OF_STEP = 0.5
"""Seconds by which a file's cameras may start and stop apart, and count as together."""


class Camera(Value, frozen=True):
    """One video stream of a file."""

    stream: int | None = None
    """Its index in the file; ``None`` for the main one."""
    start: float
    end: float
    """Both by the file's own clock."""
    width: int
    height: int
    hdr: bool = False
    restamped: bool = False
    """Its clock restarts or jumps, so its pieces are put end to end, and it is read without seeking."""
    untimed: bool = False
    """It states no rate, so its times count 25 frames to the second."""
    fault: str = ""
    """Why it cannot be shown, though the file's main camera can."""

    def runs_at(self, time: float) -> bool:
        return self.start - OUT_OF_STEP <= time <= self.end + OUT_OF_STEP

    @property
    def is_plain(self) -> bool:
        return not (self.hdr or self.restamped or self.untimed)


class Jolt(Value, frozen=True):
    """When the camera's motion changes most. If the camera car collides, that is the contact."""

    time: float
    strength: float
    """The change in the picture's shift from frame to frame, in pixels of a frame 160 wide."""
    weak: bool
    """Ordinary driving shakes a camera as much, so this may be no contact."""


class ClipInfo(Value, frozen=True, omit_defaults=True):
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
    """The main camera's, as displayed: after rotation, with square pixels."""
    cameras: tuple[Camera, ...] = ()
    """The main one first. Empty for a file with one plain stream, which the fields above describe."""
    jolt: Jolt | None = None
    """Known only while the clip runs, and only under settings that use it."""

    @property
    def untimed(self) -> bool:
        return any(camera.untimed for camera in self.cameras)

    def shown(self, camera: int | None = None) -> tuple[Camera, ...]:
        """That camera, counting from 1, or else all of them."""
        only = Camera(start=self.start, end=self.start + self.duration, width=self.width, height=self.height)
        cameras = self.cameras or (only,)
        return cameras if camera is None else cameras[camera - 1 : camera]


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
    camera: int | None = None
    """The one camera to show, counting from 1. By default they all share the frame."""

    @property
    def key(self) -> str:
        cameras = self.clip.shown(self.camera)
        is_plain = (
            cameras == self.clip.shown(1) and cameras[0].is_plain and cameras[0].start == self.clip.start
        )
        recipe = RECIPE if is_plain else (RECIPE, [(each.stream, each.hdr) for each in cameras])
        return digest(
            self.clip.sha256, self.times, self.width, self.height, self.burn_in, self.file_fps, recipe
        )


class Media(Value, frozen=True):
    """A spec, decoded. No frame comes twice, so a short clip gives fewer than were asked for."""

    spec: MediaSpec
    times: tuple[float, ...] = ()
    """The true time of each frame."""
    jpegs: tuple[bytes, ...] = ()
    """Empty when the file itself is sent."""
