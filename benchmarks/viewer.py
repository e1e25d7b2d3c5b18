"""How soon a large viewer is usable: `python -m benchmarks.viewer`.

The run is synthetic: 1,000 clips of 20 questions, with 8 frames a clip in the folder beside the page.
Each figure is the median wall time from a new tab's navigation, after the page and its folder were moved.
"""

import io
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import msgspec
from PIL import Image

from cliphive.contracts.records import MediaRecord
from cliphive.runner.viewer import build_report, write_page

from .scoring import build
from tests.support.browser import open_chromium

CLIPS = 1000
FRAMES = 8
TRIES = 3
TARGET = 3.0

_PLACES = {
    "overview": ("", "document.querySelector('#clips tbody tr')"),
    "last_clip": (f"clip={CLIPS - 1:04}", "document.querySelector('.frame img')?.naturalWidth"),
    "timeline": ("view=timeline", "document.querySelector('canvas[style]')"),
}


def add_frames(run: Path) -> None:
    jpeg = io.BytesIO()
    Image.linear_gradient("L").resize((640, 360)).save(jpeg, "JPEG")
    records = [
        MediaRecord(
            clip=f"{clip:04}",
            key=str(clip),
            window="whole",
            wanted=FRAMES,
            times=tuple(range(FRAMES)),
            width=640,
            height=360,
            files=tuple(f"{clip}-{frame}.jpg" for frame in range(FRAMES)),
            seconds=0,
        )
        for clip in range(CLIPS)
    ]
    (run / "media").mkdir()
    for name in (name for record in records for name in record.files):
        (run / "media" / name).write_bytes(jpeg.getvalue())
    with (run / "records/0.jsonl").open("ab") as file:
        file.write(msgspec.json.Encoder().encode_lines(records))


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch, open_chromium() as browser:
        folder = Path(scratch)
        run, gold = build(folder, CLIPS)
        add_frames(run)
        start = time.process_time()
        write_page(build_report([run], gold=gold), folder / "built/view.html", embed_mb=0)
        building = time.process_time() - start
        file = (folder / "built").rename(folder / "moved") / "view.html"
        tries: dict[str, list[float]] = {name: [] for name in _PLACES}
        for name, (place, usable) in list(_PLACES.items()) * TRIES:
            page = browser.new_page()
            start = time.perf_counter()
            page.goto(f"{file.as_uri()}#{place}", wait_until="commit")
            page.wait_for_function(usable)
            tries[name].append(time.perf_counter() - start)
            page.close()
        seconds = {name: round(statistics.median(times), 2) for name, times in tries.items()}
        megabytes = round(file.stat().st_size / 1e6, 1)
        figures = {"seconds": seconds, "page_mb": megabytes, "build_cpu_seconds": round(building, 1)}
        print(json.dumps(figures), flush=True)  # Removing the frames can take a while.
    return int(max(seconds.values()) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
