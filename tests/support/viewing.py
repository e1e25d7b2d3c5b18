"""Runs over real clips, clips with more in them than pictures, and pages read back."""

import base64
import json
import re
from contextlib import contextmanager
from fractions import Fraction

import av
import msgspec
import numpy as np

from cliphive.runner.viewer import open_server
from cliphive.serve.video import probe

from .clips import make_clip
from .threads import in_thread

PLACE = b"+37.5665+126.9780"
B_FRAMES = {"preset": "veryfast", "g": "10", "x264-params": "b-adapt=0:scenecut=0"}


def with_videos(run, videos):
    """Make a written run's clips these files, from ``{id: path}``."""
    manifest = json.loads((run / "manifest.json").read_bytes())
    manifest["clips"] |= {name: msgspec.to_builtins(probe(path, name)) for name, path in videos.items()}
    (run / "manifest.json").write_text(json.dumps(manifest))
    return run


def make_telltale(path, codec="libx264", **options):
    """A clip with sound, and with ``PLACE`` in its own tags, its stream's and, for H.264, each frame."""
    plain = make_clip(path.with_name(f"plain-{path.stem}.mp4"), codec=codec, **options)
    with av.open(str(plain)) as reader, av.open(str(path), "w") as writer:
        picture = writer.add_stream_from_template(reader.streams.video[0])
        sound = writer.add_stream("aac", 8000, layout="mono")
        for tagged in (writer, picture):
            tagged.metadata.update(dict.fromkeys(("title", "comment", "handler_name"), PLACE.decode()))
        user_data = b"\x06\x05" + bytes([16 + len(PLACE)]) + b"u" * 16 + PLACE + b"\x80"
        units = b"".join(len(unit).to_bytes(4) + unit for unit in (user_data, b"\x18" + PLACE))
        for old in reader.demux(video=0):
            if old.size:
                new = av.Packet((units if codec == "libx264" else b"") + bytes(old))
                for name in ("pts", "dts", "duration", "time_base", "is_keyframe"):
                    setattr(new, name, getattr(old, name))
                new.stream = picture
                writer.mux(new)
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), format="fltp", layout="mono")
        frame.sample_rate, frame.pts, frame.time_base = 8000, 0, Fraction(1, 8000)
        writer.mux([*sound.encode(frame), *sound.encode()])
    assert PLACE in path.read_bytes()
    return path


def embedded(page):
    """The media in a page's file, by name."""
    found = re.findall(r'id="media-([^"]+)">([^<]*)<', page.read_text("utf-8"))
    return {name: base64.b64decode(text) for name, text in found}


@contextmanager
def serving(report):
    with open_server(report) as (server, url), in_thread(server):
        yield url
