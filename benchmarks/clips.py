"""Generated clips. Each is made once, from a seed, and kept below the cache."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import av
import numpy as np
from PIL import Image


def dashcam(folder: Path, count: int) -> list[Path]:
    """10 s of 1080p at 15 frames a second, about 12 MB with B-frames, like a real dashcam clip."""
    options = {"preset": "superfast", "b": "9600k", "g": "30"}
    return _ensure(folder, count, partial(_write, frames=_panning, fps=15, options=options))


def noise(folder: Path, count: int, *, side: int, frames: int) -> list[Path]:
    """Square frames that JPEG can barely shrink, so that few pixels make a large request."""

    def pictures(random: np.random.Generator) -> Iterator[av.VideoFrame]:
        for _ in range(frames):
            yield av.VideoFrame.from_ndarray(random.integers(0, 256, (side, side), np.uint8), format="gray")

    options = {"preset": "ultrafast", "crf": "24"}
    return _ensure(folder, count, partial(_write, frames=pictures, fps=4, options=options))


def _ensure(folder: Path, count: int, write: Callable[[Path, int], None]) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"clip{seed:04}.mp4" for seed in range(count)]
    for seed, path in enumerate(paths):
        if not path.exists():
            write(unfinished := path.with_suffix(".part"), seed)
            unfinished.rename(path)
    return paths


def _write(
    path: Path,
    seed: int,
    *,
    frames: Callable[[np.random.Generator], Iterator[av.VideoFrame]],
    fps: int,
    options: dict[str, str],
) -> None:
    with av.open(str(path), "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=fps, options=options)
        stream.thread_type = "FRAME"  # Slice threads would cut each picture up, as cameras do not.
        for index, frame in enumerate(frames(np.random.default_rng(seed))):
            if not index:
                stream.width, stream.height, stream.pix_fmt = frame.width, frame.height, "yuv420p"
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _panning(random: np.random.Generator) -> Iterator[av.VideoFrame]:
    """A textured landscape whose lower half passes faster than its upper, with a little sensor noise."""

    def landscape(width: int, height: int, grains: tuple[int, ...]) -> np.ndarray:
        layers = (random.integers(0, 256, (height // grain, width // grain), np.uint8) for grain in grains)
        smooth = (
            Image.fromarray(layer).resize((width, height), Image.Resampling.BICUBIC) for layer in layers
        )
        return (sum(np.asarray(layer, np.uint16) for layer in smooth) * 0.9 / len(grains)).astype(np.uint8)

    luma = landscape(4400, 1080, (200, 200, 40, 6))
    colour = [landscape(960, 540, (90,)) // 4 + 100 for _ in range(2)]
    chroma = np.concatenate([plane.reshape(270, 1920) for plane in colour])
    grain = random.integers(0, 5, (1080 + 64, 1920), np.uint8)
    for index in range(150):
        sky, road = luma[:540, 4 * index :][:, :1920], luma[540:, 16 * index :][:, :1920]
        picture = np.concatenate([sky, road]) + grain[random.integers(64) :][:1080]
        yield av.VideoFrame.from_ndarray(np.concatenate([picture, chroma]), format="yuv420p")
