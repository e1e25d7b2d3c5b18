"""Peak memory for a 60-minute video against a 6-minute one, through ``cliphive run --strategy chunked``.

``python -m benchmarks.long_video``; docs/explanation/performance.md has the figures.
The exit status is 1 if the longer takes over 20% more.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

import av
import numpy as np
from PIL import Image

from cliphive.runner import read_run

from .harness import CLIPHIVE, measure, scratch, server

MINUTES = (6, 60)
SIZE, FPS, LOOP_SECONDS = (640, 360), 10, 30
MOST_GROWTH = 1.2
QUESTIONS = {"questions": [{"question_id": "q1", "text": "What falls?", "values": ["rain", "snow"]}]}


def _write_loop(path: Path) -> None:
    """A texture that drifts, so that frames cost about as many bytes as a road scene's."""
    grain = np.random.default_rng(0).integers(0, 256, (SIZE[1] // 8, SIZE[0] // 8, 3), np.uint8)
    texture = np.asarray(Image.fromarray(grain).resize(SIZE, Image.Resampling.BICUBIC))
    with av.open(str(path), "w") as output:
        stream = output.add_stream("libx264", FPS, {"preset": "ultrafast", "crf": "32", "g": str(2 * FPS)})
        stream.width, stream.height = SIZE
        for index in range(LOOP_SECONDS * FPS):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(texture, 2 * index, 1), "rgb24")))
        output.mux(stream.encode())


def _repeat(loop: Path, target: Path, minutes: int) -> None:
    """Packets are copied, not encoded, so an hour is written in seconds."""
    with av.open(str(loop)) as source, av.open(str(target), "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for start in range(0, minutes * 60, LOOP_SECONDS):
            source.seek(0)
            for packet in source.demux(video=0):
                if packet.size:
                    shift = round(start / packet.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    output.mux(packet)


def _peak(video: Path, address: str, minutes: int) -> float:
    with scratch() as folder:
        (folder / "questions.json").write_text(json.dumps(QUESTIONS))
        files = ["--clips", video, "--questions", "questions.json", "--out", "run", "--base-url", address]
        used = measure([CLIPHIVE, "run", *files, "--strategy", "chunked", "--no-canary"], folder)
        (clip,) = read_run(folder / "run").clips.values()
    writers = sum(call.purpose == "writer" for call in clip.calls.values())
    assert clip.finished and writers == 2 * minutes, "the whole video must have been read"
    print(f"{minutes} minutes, {writers} writers: {used['peak_mib']:.1f} MiB", flush=True)
    return used["peak_mib"]


def main() -> str | None:
    parser = argparse.ArgumentParser("python -m benchmarks.long_video", description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="of each length; the median counts")
    runs = parser.parse_args().runs
    with scratch() as folder, server([sys.executable, "-m", "cliphive.runner.testing"], {}) as address:
        _write_loop(folder / "loop.mp4")
        peaks = []
        for minutes in MINUTES:
            _repeat(folder / "loop.mp4", video := folder / f"{minutes}.mp4", minutes)
            peaks.append(statistics.median(_peak(video, address, minutes) for _ in range(runs)))
    short, long = peaks
    print(f"Medians: {short:.1f} and {long:.1f} MiB, {long / short - 1:+.1%}")
    return "The longer video takes over 20% more memory." if long > short * MOST_GROWTH else None


if __name__ == "__main__":
    sys.exit(main())
