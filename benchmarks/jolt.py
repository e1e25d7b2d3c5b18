"""How well the camera's jolt finds the contact: `python -m benchmarks.jolt [CLIPS LABELS]`.

With no arguments it studies the samples. LABELS is a CSV file with a row for each clip in the folder CLIPS:
`clip`, `contact` (seconds; empty if nothing collides) and `watches` (any text if the camera car is not hit).

A cut is the longest run of a clip's frames that has the contact 10%, 20%, ... 90% of the way through. The
constant guess is the time, or share of a clip's length, that is right most often, given the labels.
"""

import argparse
import csv
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from cliphive.contracts.errors import CliphiveError, SetupError
from cliphive.contracts.media import Jolt
from cliphive.runner.experiment import BUILTIN
from cliphive.runner.inputs import find_clips, load_gold
from cliphive.serve.video import probe
from cliphive.serve.video.jolt import WEAK_BELOW, Thumbnail, strongest, thumbnails

WITHIN = 0.5
PLACES = [step / 10 for step in range(1, 10)]


@dataclass(frozen=True)
class Footage:
    frames: Sequence[Thumbnail]
    duration: float
    contact: float | None

    def cut(self, start: float, end: float) -> "Footage":
        frames = [(at - start, grey) for at, grey in self.frames if start - 1e-6 <= at < end - 1e-6]
        return Footage(frames, end - start, None if self.contact is None else self.contact - start)

    def with_contact_at(self, share: float) -> "Footage":
        contact = self.contact or 0
        length = min(contact / share, (self.duration - contact) / (1 - share))
        return self.cut(contact - share * length, contact + (1 - share) * length)

    def after(self, other: "Footage") -> "Footage":
        """Joined to the end of the other, whose own contact is ignored."""
        moved = self.cut(-other.duration, self.duration)
        return Footage([*other.frames, *moved.frames], moved.duration, moved.contact)

    @property
    def jolt(self) -> Jolt:
        return strongest(self.frames, self.duration / 2)

    def is_hit_at(self, guess: float) -> bool:
        return self.contact is not None and abs(guess - self.contact) <= WITHIN + 1e-6


def read_labels(path: Path) -> dict[str, tuple[float | None, bool]]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return {
                row["clip"]: (float(row["contact"]) if row["contact"] else None, bool(row.get("watches")))
                for row in csv.DictReader(file)
            }
    except (OSError, KeyError, ValueError) as error:
        raise SetupError(
            f"{path} cannot be read ({error!r}); give it `clip` and `contact` columns."
        ) from error


def sample_labels() -> dict[str, tuple[float | None, bool]]:
    clips = load_gold(BUILTIN / "gold").clips
    return {clip: (gold.scene.contact_t, False) for clip, gold in clips.items() if gold.scene}


def best_constant(clips: Sequence[Footage]) -> int:
    """The best guess has some contact at the near end of its reach."""
    reaches = [((each.contact or 0) + WITHIN, each.duration) for each in clips]
    times = (sum(each.is_hit_at(time) for each in clips) for time, _ in reaches)
    shares = (
        sum(each.is_hit_at(time / length * each.duration) for each in clips) for time, length in reaches
    )
    return max(*times, *shares)


def accuracy(name: str, clips: Sequence[Footage]) -> str:
    if not clips:
        return f"| {name} | 0 | | | | |"
    jolts = [(each, each.jolt) for each in clips]
    counts = (
        len(clips),
        sum(each.is_hit_at(jolt.time) for each, jolt in jolts),
        best_constant(clips),
        sum(jolt.weak for _, jolt in jolts),
        sum(not (jolt.weak or each.is_hit_at(jolt.time)) for each, jolt in jolts),
    )
    return f"| {name} | {' | '.join(map(str, counts))} |"


def strengths(name: str, clips: Sequence[Footage]) -> str:
    found = sorted(each.jolt.strength for each in clips)
    spread = f"{found[0]:.2f}, {median(found):.2f}, {found[-1]:.2f}" if found else ""
    return f"| {name} | {len(found)} | {sum(each < WEAK_BELOW for each in found)} | {spread} |"


def study(folder: Path, labels: dict[str, tuple[float | None, bool]]) -> list[str]:
    paths, began = find_clips(folder, ",".join(labels)), time.process_time()
    hit: list[Footage] = []
    watched: list[Footage] = []
    quiet: list[Footage] = []
    for name, (contact, watches) in labels.items():
        clip = probe(paths[name], name)
        kind = quiet if contact is None else watched if watches else hit
        kind.append(Footage(list(thumbnails(clip)), clip.duration, contact))
    errors = [each.jolt.time - (each.contact or 0) for each in hit]
    seconds = (time.process_time() - began) / len(labels)

    def cuts(places: Sequence[float]) -> list[Footage]:
        return [each.with_contact_at(place) for each in hit for place in places]

    before = [each.cut(0, (each.contact or 0) - WITHIN) for each in hit]
    joined = [each.after(before[index - 1]) for index, each in enumerate(hit)]
    seen = sum(each.is_hit_at(each.jolt.time) for each in watched)
    return [
        f"| Camera car is hit | Clips | Jolt within {WITHIN} s | Constant guess | Weak | Wrong, not weak |",
        "|---|---|---|---|---|---|",
        accuracy("Whole", hit),
        accuracy("Cut, contact anywhere", cuts(PLACES)),
        accuracy("Cut, contact early", cuts(PLACES[:3])),
        accuracy("Cut, contact late", cuts(PLACES[-3:])),
        accuracy("Joined to the quiet part of another", joined),
        "",
        f"| Strength | Clips | Weak (below {WEAK_BELOW:g}) | Least, median, most |",
        "|---|---|---|---|",
        strengths("Camera car is hit", hit),
        strengths(f"The same, ending {WITHIN} s before the contact", before),
        strengths("Nothing collides", quiet),
        strengths("The camera only watches", watched),
        "",
        f"Watched contacts found: {seen} of {len(watched)}.",
        f"The jolt's median lag on whole clips: {median(errors or [0]):.2f} s.",
        f"CPU time a clip, decoding included: {seconds:.2f} s.",
    ]


def main() -> str | None:
    parser = argparse.ArgumentParser("python -m benchmarks.jolt", description=__doc__)
    parser.add_argument("clips", nargs="?", type=Path, default=BUILTIN / "clips")
    parser.add_argument("labels", nargs="?", type=Path)
    options = parser.parse_args()
    if options.labels is None and options.clips != BUILTIN / "clips":
        parser.error("give the clips' labels too")
    try:
        print(
            "\n".join(
                study(options.clips, read_labels(options.labels) if options.labels else sample_labels())
            )
        )
    except CliphiveError as error:
        return str(error)
    return None


if __name__ == "__main__":
    sys.exit(main())
