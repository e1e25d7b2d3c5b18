"""Runs over real clips, clips with more in them than pictures, and pages read back."""

import base64
import json
import re
import threading
from contextlib import contextmanager
from datetime import timedelta
from fractions import Fraction
from importlib.resources import files

import av
import msgspec
import numpy as np
from PIL import Image

from cliphive.contracts.answers import Finding
from cliphive.contracts.records import EventRecord, FailureRecord, MediaRecord
from cliphive.contracts.scene import Box, Entity, SceneTable
from cliphive.runner.cli.view import correction_routes
from cliphive.runner.viewer import Follower, Report, open_site, render
from cliphive.serve.video import probe

from .clips import make_clip
from .runs import START, Clip, Turn, confirmed, ledger_of, undecided, write_run
from .threads import in_thread

ODD = "밤/a #1?&%41.mp4"
HOSTILE = '</script><!--<script><think><img src=x onerror="window.ran=1">'
KOREAN = "상대 차량이 차로를 바꿉니다."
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


def build_report(runs, **options):
    report = Report(runs, **options)
    report.refresh()
    return report


def as_seen(payload):
    """As the page gets it."""
    return json.loads(msgspec.json.encode(payload))


def viewed(runs, **options):
    """The overview, with the clips' rows."""
    update = as_seen(build_report(runs, **options).update(0))
    return update["overview"] | {"clips": update["rows"]}


@contextmanager
def serving(report, routes=None):
    """It follows the files, as ``cliphive view`` does."""
    follower, page = Follower(report), render(report.title, "main.js")
    following = threading.Thread(target=follower.follow)
    with (
        open_site(
            page, {**follower.routes, **(routes or correction_routes(report, "tester"))}, report.media
        ) as (server, url),
        in_thread(server),
    ):
        following.start()
        try:
            yield url
        finally:
            follower.stop()
            following.join()


def write_avi(path):
    """Three seconds in a format that no browser plays."""
    with av.open(str(path), "w") as output:
        stream = output.add_stream("mpeg4", 10)
        stream.width, stream.height = 64, 36
        for shade in range(30):
            output.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (64, 36), (shade * 8, 0, 0)))))
        output.mux(stream.encode())
    return path


def frames(clip, names=("a.jpg", "b.jpg")):
    return MediaRecord(
        at=START,
        clip=clip,
        key=clip,
        window="whole",
        wanted=2,
        times=(1, 3),
        width=64,
        height=36,
        files=names,
        seconds=0,
    )


def two_runs(folder):
    """Runs ``a`` and ``b``, which disagree on clip 006 alone, and their gold."""
    videos = {"006": files("cliphive.runner") / "builtin/clips/s01.mp4", ODD: write_avi(folder / "old.avi")}
    box = Box(t=2.9, x0=250, y0=0, x1=750, y1=500)
    scene = SceneTable(entities=(Entity(id="vehicle_B", boxes=(box,)),), counterpart="vehicle_B")
    retried = FailureRecord(
        at=START, clip="006", phase="call", kind="overloaded", causes=("429",), retry_in=1
    )
    resumed = EventRecord(at=START + timedelta(hours=9), name="resumed")
    ledger = ledger_of({"way": ("same", HOSTILE), "lane": ("left", "right")})
    for name, lane, chart in (("a", "left", "차43-3"), ("b", "right", "차41-1")):
        first = Turn("way", "same", after=undecided("차41-1", "차43-3"), reason=KOREAN, evidence=(2.5, 4))
        second = Turn("lane", lane, after=confirmed(chart), votes=(lane, "unknown", lane), seconds=2)
        finding = Finding(rule="R1", action="flag", detail=HOSTILE)
        hostile = Turn("way", HOSTILE, reason=HOSTILE, raw=HOSTILE, evidence=(1, 2), findings=(finding,))
        clips = {
            "006": Clip([first, second], scene=scene, records=(frames("006"), retried, resumed)),
            "023": Clip([first], outcome="failed", records=(frames("023", ("a.jpg", "../manifest.json")),)),
            ODD: Clip([hostile], records=(frames(ODD),)),
        }
        settings = {"gold": str(folder / "gold.csv")}
        run = write_run(folder / name, clips, ledger=ledger, experiment=settings, strategy=name)
        with_videos(run, videos)
        (run / "media").mkdir()
        for frame in ("a.jpg", "b.jpg"):
            Image.new("RGB", (64, 36), "teal").save(run / "media" / frame)
    (folder / "gold.csv").write_text("clip,question,value,chart\n6,way,same,차43-3\n6,lane,left,\n", "utf-8")
    return folder
