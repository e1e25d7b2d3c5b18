"""The count and size of the frames that were sent, for the terminal."""

from ...contracts.media import BEFORE_JOLT, JOLT_LEAD, MAX_GAP, ClipInfo
from ...contracts.records import MediaRecord
from ...contracts.words import counted
from ...serve.names import some


class FramesSent:
    """Sums up a run's media records for the terminal."""

    def __init__(self) -> None:
        self._clips: dict[tuple[int, int, int], set[str]] = {}
        """By the count, width and height of their frames."""
        self._gap, self._gap_in = 0.0, ""
        self._untimed: set[str] = set()
        self._before_jolt = False
        self.weak_jolts: set[str] = set()
        """The clips that have one."""

    def __bool__(self) -> bool:
        return bool(self._clips)

    def add(self, media: MediaRecord, clip: ClipInfo | None) -> None:
        count = len(media.times) or media.wanted
        self._clips.setdefault((count, media.width, media.height), set()).add(media.clip)
        if clip and clip.untimed:
            self._untimed.add(clip.id)
        self._before_jolt |= media.window == BEFORE_JOLT
        # Going by the number that was asked for, since a still picture is sent once and is no gap.
        if clip and media.window == "whole":
            self._gap, self._gap_in = max((self._gap, self._gap_in), (clip.duration / media.wanted, clip.id))
        elif media.window != "kept" and len(media.times) > 1:
            gap = (media.times[-1] - media.times[0]) / (media.wanted - 1)
            self._gap, self._gap_in = max((self._gap, self._gap_in), (round(gap, 1), media.clip))

    def __str__(self) -> str:
        kinds = sorted(self._clips.items(), key=lambda kind: -len(kind[1]))
        parts = [f"{count} of {w}x{h} ({counted(len(clips), 'clip')})" for (count, w, h), clips in kinds]
        untimed, weak = some(sorted(self._untimed)), some(sorted(self.weak_jolts))
        sentences = {
            f"Frames sent: {some(parts, 4)}.": True,
            f"The model saw only the frame {JOLT_LEAD:g} s before the camera's jolt.": self._before_jolt,
            f"In {self._gap_in} they are {self._gap:.1f} s apart, and the model saw nothing in between.": (
                self.has_gaps
            ),
            f"No rate is stated in {untimed}, so times there count 25 frames a second.": self._untimed,
            f"The jolt is weak in {weak}, and may be no contact.": self.weak_jolts,
        }
        return " ".join(sentence for sentence, applies in sentences.items() if applies)

    @property
    def has_gaps(self) -> bool:
        return self._gap > MAX_GAP + 1e-3
