"""Small clips for tests. Each frame shows its own time as a row of bars, which survives scaling and JPEG."""

import io
import random
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

BITS = 20
"""Of the time in hundredths of a second, lowest first, across the top half of the frame."""


def picture(time, seed=0, size=(160, 96)):
    """Bars above, and below them a colour that depends on the seed."""
    width, height = size
    pixels = np.empty((height, width, 3), np.uint8)
    bits = (round(time * 100) >> (np.arange(width) * BITS // width)) & 1
    pixels[: height // 2] = (bits * 255)[None, :, None]
    pixels[height // 2 :] = list(random.Random(seed).randbytes(3))
    return pixels


def shaken(at, pixels=8):
    """A ``paint`` whose picture of blotches jumps sideways at that time."""

    def paint(time, seed, size):
        blotches = np.random.default_rng(seed).integers(0, 256, (size[1] // 4, size[0] // 4), np.uint8)
        image = Image.fromarray(blotches).resize(size, Image.Resampling.NEAREST).convert("RGB")
        return np.roll(image, pixels * (time >= at - 1e-6), axis=1)

    return paint


def shown_time(jpeg):
    """The time that a frame's pixels show, to a hundredth of a second."""
    image = Image.open(io.BytesIO(jpeg)).convert("L")
    row = image.height * 3 // 8  # below a burnt-in time
    bars = (image.getpixel((int((bit + 0.5) * image.width / BITS), row)) > 127 for bit in range(BITS))
    return sum(bar << bit for bit, bar in enumerate(bars)) / 100


def make_clip(
    path, seconds=2.0, seed=0, *, fps=10, size=(160, 96), times=None, start=0.0,
    codec="libx264", pix_fmt="yuv420p", options=None, muxer_options=None, prepare=None, paint=picture,
):  # fmt: skip
    """Write a clip and return its path. Different seeds give different files and pixels.

    ``times`` gives each frame's time, for a variable rate. ``start`` shifts the file's clock.
    ``prepare`` may change the stream before the first frame.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    tick = Fraction(1, fps) if times is None else Fraction(1, 3000)
    if times is None:
        times = [index / fps for index in range(max(round(seconds * fps), 1))]
    if options is None:
        options = {"preset": "ultrafast"} if codec == "libx264" else {}
    with av.open(f"file:{path}", "w", options=muxer_options or {}) as output:
        output.metadata["comment"] = f"seed {seed}"
        stream = output.add_stream(codec, fps, options)
        stream.width, stream.height, stream.pix_fmt = *size, pix_fmt
        stream.codec_context.time_base = tick
        stream.codec_context.thread_count = 1
        if prepare:
            prepare(stream)
        for time in times:
            frame = av.VideoFrame.from_ndarray(paint(time, seed, size), format="rgb24")
            frame = frame.reformat(format=pix_fmt, threads=1)
            frame.pts, frame.time_base = round((start + time) / tick), tick
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return path


def make_clips(folder, count, seconds=2.0, **options):
    """``clip00.mp4``, ``clip01.mp4`` and so on, all different."""
    return [make_clip(Path(folder) / f"clip{i:02}.mp4", seconds, i, **options) for i in range(count)]


def make_cameras(path, sizes, seeds=None, seconds=None, starts=None, paints=None):
    """A file with a video stream of each size, by default of 2 s and each with a colour of its own."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as output:
        streams = [output.add_stream("mpeg4", 10, {"b": "500k"}, width=w, height=h) for w, h in sizes]
        for frame in range(10 * max(seconds or [2])):
            for number, (stream, size) in enumerate(zip(streams, sizes, strict=True)):
                if 10 * (starts[number] if starts else 0) <= frame < 10 * (seconds[number] if seconds else 2):
                    paint = paints[number] if paints else picture
                    pixels = paint(frame / 10, seeds[number] if seeds else number + 1, size)
                    image = av.VideoFrame.from_ndarray(pixels, format="rgb24")
                    image.pts = frame
                    output.mux(stream.encode(image))
        for stream in streams:
            output.mux(stream.encode())
    return path


def trim_by_copy(source, target, start):
    """Cut without re-encoding: an edit list hides the frames from the last keyframe up to ``start``."""
    with av.open(str(source)) as reader, av.open(str(target), "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for packet in reader.demux(video=0):
            if packet.size:
                shift = round(start / packet.time_base)
                packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, stream
                writer.mux(packet)
    return Path(target)


def make_audio_only(path):
    with av.open(str(path), "w") as output:
        stream = output.add_stream("aac", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), format="fltp", layout="mono")
        frame.sample_rate = 8000
        output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return Path(path)


def make_cut_off(path, **options):
    """An MP4 that ends before its index, as after a broken download."""
    data = make_clip(path, **options).read_bytes()
    Path(path).write_bytes(data[: data.rindex(b"moov") - 4])
    return Path(path)
