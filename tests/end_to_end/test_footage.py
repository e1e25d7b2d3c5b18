"""What the server really receives: the gap, the size, the cameras and the part that a question is about."""

import base64
import io
import json
import re
from itertools import pairwise
from pathlib import Path

import av
import pytest
from msgspec.structs import replace
from PIL import Image

from cliphive.actors.method.windows import Windows
from cliphive.contracts.errors import DoesNotFit
from cliphive.contracts.method import Method
from cliphive.runner import Experiment, compare, open_runner
from cliphive.runner.testing import ScriptedServer
from cliphive.serve.model.tokens import media_tokens

from tests.support.clips import make_cameras, make_clip, shown_time
from tests.support.method import CLIP
from tests.support.model import find_profile

QWEN = "Qwen/Qwen3-VL-8B-Instruct"
ADAPTING = ["generic", "qwen3-vl-8b", "molmo2-8b"]


def planned(profile, seconds, size=(1280, 720), rate=30000 / 1001, fields=(), **method):
    clip = replace(CLIP, duration=seconds, frames=round(seconds * rate), width=size[0], height=size[1])
    windows = Windows(method=Method(**method), profile=replace(find_profile(None, profile), **dict(fields)))
    return windows.whole(clip)


@pytest.mark.parametrize("frames", ["images", "list"])
@pytest.mark.parametrize("profile", ADAPTING)
@pytest.mark.parametrize("seconds", [17, 30, 60, 61, 180, 300])
def test_by_default_no_gap_is_over_2_s_and_no_frame_under_448(profile, seconds, frames):
    spec = planned(profile, seconds, fields={"frames": frames})
    on_screen = [int(time * 30000 / 1001) * 1001 / 30000 for time in spec.times]
    assert max(late - early for early, late in pairwise([0, *on_screen, seconds])) <= 2.0001
    assert spec.width >= 448
    used = replace(find_profile(None, profile), frames=frames)
    assert media_tokens(used, spec) + used.max_tokens < 32_768


def test_the_rate_comes_down_before_the_size():
    few, many = (planned("molmo2-8b", seconds) for seconds in (100, 500))
    assert (len(few.times), few.width) == (200, 672)
    assert (254 <= len(many.times) < 1000, many.width) == (True, 672)
    assert (len(planned("generic", 60).times), planned("generic", 60).width) == (31, 768)
    assert 448 <= planned("generic", 300).width < 768


@pytest.mark.parametrize(
    ("profile", "count", "size"),
    [("generic", 8, (768, 432)), ("qwen3-vl-8b", 40, (1056, 576)), ("molmo2-8b", 20, (672, 378))],
)
def test_ten_seconds_go_out_as_the_profile_says(profile, count, size):
    spec = planned(profile, 10)
    assert (len(spec.times), (spec.width, spec.height)) == (count, size)


@pytest.mark.parametrize("profile", ADAPTING)
def test_what_cannot_fit_is_refused_and_a_chosen_form_stands(profile):
    with pytest.raises(DoesNotFit, match=r"too long.*--strategy chunked.*--video"):
        planned(profile, 1200)
    assert len(planned(profile, 1200, fields={"video": "frames-8", "fixed_frames": True}).times) == 8


def test_a_rate_that_is_given_stands_even_if_it_is_the_usual_one():
    assert [len(planned("qwen3-vl-8b", 180, fps=fps).times) for fps in (None, 3, 4)] == [216, 540, 720]


def test_a_size_that_the_model_would_shrink_is_refused():
    with pytest.raises(DoesNotFit, match="--frame-side 1280: 80 frames of 1280x704"):
        planned("qwen3-vl-8b", 10, fps=8, frame_side=1280)


@pytest.mark.parametrize("profile", ADAPTING)
def test_a_frame_is_never_larger_than_asked_nor_than_its_source(profile):
    for side, size in ((500, (1280, 720)), (500, (720, 1280)), (1000, (320, 192))):
        spec = planned(profile, 10, size, frame_side=side)
        assert 0 <= min(side, max(size)) - max(spec.width, spec.height) < 32


def jpegs(request):
    """Sent as images, or as one list of frames."""
    found = re.findall(r'data:(?:image|video)/jpeg;base64,([^"]+)', json.dumps(request.body))
    return [base64.b64decode(frame) for frames in found for frame in frames.split(",")]


@pytest.fixture
def sent(command):
    """Runs on ``videos/``, and gives the outcome and the frames of the first request that holds a text."""
    runs = iter(range(100))

    def run(*flags, out=None, holding="What is falling", **script):
        own = ("--clips", "videos", "--questions", "questions.json", "--out", out or f"run{next(runs)}")
        with ScriptedServer(**script) as server:
            outcome = command("run", *own, "--base-url", server.url, "--no-canary", *flags)
            requests = [request for request in server.requests if holding in request.text]
        return outcome, max(map(jpegs, requests), key=len, default=[])

    return run


def sizes(frames):
    return {Image.open(io.BytesIO(frame)).size for frame in frames}


@pytest.mark.parametrize("script", [{}, {"kind": "vllm", "model": QWEN, "frame_tokens": None}])
def test_size_and_rate_move_apart(sent, script):
    make_clip("videos/a.mp4", 10, fps=8, size=(1280, 720))
    seen = {
        (fps, side): sent(
            "--video", "full", "--fps", fps, "--frame-side", side, "--strategy", "direct", **script
        )
        for fps, side in ((4, 640), (8, 640), (4, 320))
    }
    (said, slow), (_, fast), (_, small) = seen.values()
    assert (len(slow), len(fast)) == (40, 80)
    assert sizes(slow) == sizes(fast) != sizes(small)
    assert [width for frames in (slow, small) for width, _ in sizes(frames)] == [640, 320]
    assert list(map(shown_time, slow)) == list(map(shown_time, small))
    (size,) = sizes(slow)
    assert "Frames sent: 40 of {}x{} (1 clip).".format(*size) in said.out


def test_a_minute_is_sent_whole_unless_the_user_chooses(sent):
    make_clip("videos/a.mp4", 60, fps=5)
    said, frames = sent()
    assert max(late - early for early, late in pairwise([0, *map(shown_time, frames), 60])) <= 2.001
    assert "saw nothing" not in said.out
    for flags in (("--video", "frames-4"), ("--profile", "smolvlm2")):
        said, frames = sent(*flags)
        assert len(frames) == 4
        assert "In a they are 15.0 s apart, and the model saw nothing in between" in said.out


def test_a_stream_with_no_rate_keeps_the_gap_at_10_fps_and_has_no_parts(sent):
    options = {"preset": "ultrafast", "x265-params": "vui-timing-info=0:bframes=0:log-level=none:pools=none"}
    make_clip("videos/a.hevc", 40, fps=10, codec="libx265", options=options)
    said, frames = sent()
    assert max(late - early for early, late in pairwise([0, *map(shown_time, frames), 40])) <= 2.001
    assert "No rate is stated in a" in " ".join(said.out.split())
    Path("questions.json").write_text('[{"id": "p", "text": "What then?", "values": ["x", "y"], "start": 6}]')
    assert "ffmpeg -r RATE" in sent()[0].err


def test_a_clip_that_is_too_long_is_refused_before_any_server_starts(command):
    make_clip("videos/long.mp4", times=range(1700), size=(32, 32))
    said = command(
        "run", "--clips", "videos", "--questions", "questions.json", "--serve-cmd", "touch started {port}"
    )
    assert (said.status, Path("started").exists()) == (2, False)
    assert "Clip long is too long for the model" in said.err


async def test_a_service_names_such_a_clip_and_goes_on(command):
    long = make_clip("videos/long.mp4", times=range(1700), size=(32, 32))
    with ScriptedServer() as server:
        async with open_runner(Experiment.load(questions="questions.json", base_url=server.url)) as runner:
            results = [await runner.analyze(path) for path in (long, "clips/clip00.mp4")]
    assert [result.outcome for result in results] == ["failed", "finished"]
    assert "too long" in results[0].error


def test_a_run_never_mixes_two_ways_of_showing_a_clip(sent):
    make_clip("videos/a.mp4", 60, fps=2)
    assert sent("--video", "frames-8", out="kept")[0].status == 0
    refused, _ = sent(out="kept")
    assert refused.status == 2
    assert "frame_count was as given and is now fitted to the clip" in refused.err
    assert sent("--video", "frames-8", out="kept")[0].status == 0
    sent(out="fitted")
    Path("gold.csv").write_text("clip,question,value\na,weather,rain\n")
    assert list(compare("kept", "fitted", gold="gold.csv").axes) == ["frame_count"]

    # A released folder lacks that axis, so its frames themselves are compared.
    manifest = json.loads(Path("kept/manifest.json").read_text())
    del manifest["condition"]["frame_count"]
    Path("kept/manifest.json").write_text(json.dumps(manifest))
    assert "clip a was shown as 8 frames of 160x96, and would now get 30 of 160x96" in sent(out="kept")[0].err
    assert compare("kept", "fitted", gold="gold.csv").axes == {"frames": ("8 of 160x96", "30 of 160x96")}


def test_every_camera_is_shown_unless_one_is_picked(sent):
    path = make_cameras(Path("videos/a.mp4"), [(160, 96), (160, 96)])
    colours = [Image.open(io.BytesIO(sent("--camera", n)[1][0])).getpixel((120, 70)) for n in (1, 2)]
    for flags in ((), ("--video", "full", "--send-file")):
        both = Image.open(io.BytesIO(sent(*flags)[1][0]))
        assert [*both.getpixel((120, 70)), *both.getpixel((120, 166))] == pytest.approx(
            sum(colours, ()), abs=6
        )
    said, _ = sent("--camera", 3)
    assert (said.status, f"Clip {path.stem} has no camera 3; it has 2" in said.err) == (2, True)


def test_a_damaged_second_camera_names_the_clip_and_the_first_can_be_picked(sent):
    path = make_cameras(Path("videos/a.mp4"), [(160, 96), (160, 96)], seconds=(6, 6))
    data = bytearray(path.read_bytes())
    with av.open(str(path)) as container:
        for packet in list(container.demux(video=1))[10:-1]:
            data[packet.pos : packet.pos + packet.size] = bytes(packet.size)
    path.write_bytes(data)
    said, frames = sent()
    assert (said.status, frames, "--camera 1" in " ".join(said.out.split())) == (3, [], True)
    assert len(sent("--camera", 1)[1]) == 8


@pytest.mark.parametrize("strategy", ["staged", "direct", "chunked"])
def test_a_question_about_a_part_is_sent_that_part_alone(sent, strategy):
    make_clip("videos/a.mp4", 8)
    part = {"question_id": "p", "text": "What then?", "values": ["x", "y"], "start": 3.05, "end": "0:04.5"}
    whole = {"question_id": "w", "text": "What is falling?", "values": ["x", "y"]}
    Path("questions.json").write_text(json.dumps([part, whole]))
    times = list(map(shown_time, sent("--strategy", strategy, holding="What then")[1]))
    assert (len(times), 3.05 <= min(times) < 3.3, 4.2 < max(times) <= 4.5) == (8, True, True)
    records = [json.loads(line) for line in Path("run0/records/0-of-1.jsonl").read_text().splitlines()]
    (asked,) = (
        each for each in records if each["type"] == "call" and "What then" in json.dumps(each["sent"])
    )
    assert not re.search("Scene table|Notes taken", json.dumps(asked["sent"]))


def test_parts_of_a_video_that_is_too_long_are_asked_and_a_part_beyond_it_is_refused(command):
    make_clip("videos/a.mp4", times=range(1700), size=(32, 32))
    flags = ("run", "--clips", "videos", "--questions", "q.csv", "--base-url")
    with ScriptedServer() as server:
        for start, status in ((1000, 0), (1800, 2)):
            Path("q.csv").write_text(f"id,text,values,start,end\np,What then?,x|y,{start},{start + 10}\n")
            said = command(*flags, server.url)
            assert said.status == status
    assert "starts at 1800 s, but clip a lasts 1699.1 s" in said.err


def test_videos_are_found_by_content(command):
    for name in ("gate.264", "MOV001.MOD", "no-suffix", "clip00.LRV"):
        make_clip("clips/x.ts").rename(f"clips/{name}")
    Image.new("RGB", (64, 64)).save("clips/poster.jpg")
    Path("clips/notes.txt").write_text("Not a video.\n" * 100)
    with ScriptedServer() as server:
        command(
            "run",
            "--clips",
            "clips",
            "--questions",
            "questions.json",
            "--base-url",
            server.url,
            "--out",
            "run",
        )
    rows = command("export", "run", "--table", "verdicts").rows
    assert {row["clip"] for row in rows} == {"clip00", "clip01", "gate", "MOV001", "no-suffix", "clip00.LRV"}
    assert {row["end"] for row in rows} == {"finished"}


@pytest.mark.parametrize(("flags", "height"), [((), 192), (("--camera", 2), 96)])
def test_the_viewer_plays_the_cameras_that_the_model_saw(sent, command, flags, height):
    make_cameras(Path("videos/a.mp4"), [(160, 96), (160, 96)])
    seen = Image.open(io.BytesIO(sent(*flags, out="run")[1][-1]))
    command("view", "run", "--out", "page.html", "--embed-mb", 0)
    (video,) = Path("page_files").glob("*.mp4")
    with av.open(str(video)) as container:
        frames = [frame.to_image() for frame in container.decode(video=0)]
    assert (len(frames), frames[0].size) == (20, (160, height))
    assert frames[-1].getpixel((120, height - 26)) == pytest.approx(seen.getpixel((120, height - 26)), abs=8)


def test_gaps_in_chunks_are_told_and_a_chunked_canary_checks_a_clip_that_is_too_long_whole(sent, command):
    make_clip("videos/a.mp4", times=range(480), size=(32, 32))
    said, _ = sent("--profile", "smolvlm2", "--strategy", "chunked")
    assert re.search(r"In a they are 7\.\d s apart", said.out)
    make_clip("videos/a.mp4", times=range(1700), size=(32, 32))
    flags = (
        "--clips",
        "videos",
        "--questions",
        "questions.json",
        "--strategy",
        "chunked",
        "--chunk-seconds",
        200,
    )
    with ScriptedServer(kind="vllm", model=QWEN, frame_tokens=None) as server:
        said = command("canary", *flags, "--base-url", server.url)
    assert re.search(r"ok +the format holds on a repeat", said.out)


def test_a_camera_that_is_picked_is_sampled_where_it_runs(sent):
    make_cameras(Path("videos/a.mp4"), [(160, 96)] * 2, seconds=(10, 3))
    times = list(map(shown_time, sent("--camera", 2)[1]))
    assert (len(times), max(times) < 3) == (8, True)
    Path("questions.json").write_text('[{"id": "p", "text": "What then?", "values": ["x", "y"], "start": 6}]')
    assert "Camera 2 of clip a is off" in sent("--camera", 2)[0].err
