"""The viewer: its files, its server, and the page in real Chromium."""

import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from datetime import timedelta
from importlib.resources import files
from urllib.parse import quote

import av
import httpx
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from cliphive.contracts.answers import Finding
from cliphive.contracts.errors import SetupError
from cliphive.contracts.records import EventRecord, FailureRecord, MediaRecord
from cliphive.contracts.scene import Box, Entity, SceneTable
from cliphive.runner.testing import ScriptedServer
from cliphive.runner.viewer import build_report, write_page

from tests.support.browser import find_chromium, open_chromium
from tests.support.clips import make_clip, picture, shown_time
from tests.support.runs import START, Clip, Turn, confirmed, ledger_of, random_run, undecided, write_run
from tests.support.shortlists import RULEBOOK, sees
from tests.support.viewing import B_FRAMES, make_telltale, serving, with_videos

ODD = "밤/a #1?&%41.mp4"
HOSTILE = '</script><!--<script><think><img src=x onerror="window.ran=1">'
KOREAN = "상대 차량이 차로를 바꿉니다."
SEEK = """(video, time) => new Promise((done) => {
    video.controls = false;
    video.addEventListener("seeked", () => requestAnimationFrame(() => requestAnimationFrame(done)));
    video.currentTime = time;
})"""
expect.set_options(timeout=30_000)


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


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Runs ``a`` and ``b``, which disagree on clip 006 alone, and their gold."""
    folder = tmp_path_factory.mktemp("viewer")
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


@pytest.fixture(scope="module")
def report(folder):
    return build_report([folder / "a", folder / "b"])


def test_media_is_embedded_while_it_fits(report, tmp_path):
    assert write_page(report, tmp_path / "all.html") is None
    assert [path.name for path in tmp_path.iterdir()] == ["all.html"]
    assert {p.suffix for p in write_page(report, tmp_path / "some.html", embed_mb=0.01).iterdir()} == {".mp4"}
    assert len(list(write_page(report, tmp_path / "none.html", embed_mb=0).iterdir())) == 4


def test_only_an_html_file_is_overwritten(report, folder):
    with pytest.raises(SetupError, match="not an HTML file"):
        write_page(report, folder / "gold.csv")


def test_ids_labels_and_grids(folder):
    index = build_report([f"{folder / 'a'}:control"], ids="23").index
    assert ([run["label"] for run in index["runs"]], [c["id"] for c in index["clips"]]) == (
        ["control"],
        ["023"],
    )
    assert [run["axes"] for run in build_report([folder]).index["runs"]] == [{"strategy": s} for s in "ab"]


def test_a_run_opens_without_its_own_gold_but_not_without_the_gold_asked_for(tmp_path):
    run = write_run(
        tmp_path / "run", {"1": Clip([Turn("q", "x")])}, experiment={"gold": str(tmp_path / "gone")}
    )
    assert "Shown without gold" in build_report([run]).notes[0]
    with pytest.raises(SetupError, match="gone does not exist"):
        build_report([run], gold=tmp_path / "gone")


def test_the_timeline_joins_samples_and_cuts_idle_time(report):
    timeline = report.blocks["timeline-0"]
    assert [(bar.start, bar.length) for bar in timeline["bars"] if bar.label == "lane"] == [(1, 2)]
    assert (timeline["seconds"], timeline["cuts"]) == (3, [(3, 9 * 3600 - 3)])


def test_the_server_sends_ranges_of_its_own_files_alone(report, folder, capfd, caplog):
    whole = (folder / "a/media/a.jpg").read_bytes()
    frame = "media/" + report.blocks["clip-0"]["runs"][0]["media"][0]["files"][0]
    with serving(report) as url, httpx.Client(base_url=url, trust_env=False) as client:
        for wanted, part in (
            ("2-5", whole[2:6]),
            ("600-", whole[600:]),
            ("-3", whole[-3:]),
            ("0-99999", whole),
        ):
            response = client.get(frame, headers={"Range": f"bytes={wanted}"})
            assert (response.status_code, response.content) == (206, part)
        assert client.get(frame, headers={"Range": "bytes=99999-"}).status_code == 416
        assert client.get("media/..%2Fmanifest.json").status_code == 404
        route = f"media/{report.blocks['clip-2']['video']}"
        copy = client.get(route).content
        assert client.get(route, headers={"Range": "bytes=700-899"}).content == copy[700:900]
        assert client.head(route).headers["Content-Length"] == str(len(copy))
    assert capfd.readouterr() == ("", "")
    assert not [record for record in caplog.records if record.name == "werkzeug"]
    with av.open(io.BytesIO(copy)) as video:
        assert video.streams.video[0].codec.name == "h264"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_command_serves_until_it_is_stopped(folder, stop):
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from cliphive.runner.cli.app import main; main()"
    )
    command = [sys.executable, "-c", code, "view", folder / "a"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(
                word for word in process.stdout.readline().split() if word.startswith("http://127.0.0.1:")
            )
            assert KOREAN in httpx.get(url, trust_env=False, timeout=60).text
        finally:
            process.send_signal(stop)
    assert process.returncode == 128 + stop


@pytest.mark.browser
@pytest.mark.skipif(find_chromium() is None and not os.environ.get("CI"), reason="Chromium is not installed")
class TestInChromium:
    # Playwright's event loop runs for as long as the browser does, so it must not outlive this class.
    @pytest.fixture(scope="class")
    @staticmethod
    def browser():
        with open_chromium() as browser:
            yield browser

    @pytest.fixture
    def page(self, browser):
        page, problems = browser.new_page(viewport={"width": 1300, "height": 900}), []
        page.on("pageerror", problems.append)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        yield page
        page.close()
        assert problems == []

    @pytest.fixture(scope="class")
    @staticmethod
    def url(report, folder):
        write_page(report, folder / "view.html")
        return (folder / "view.html").as_uri()

    def test_it_follows_the_systems_dark_mode(self, page, url):
        page.goto(url)
        brightness = {}
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
            brightness[scheme] = sum(map(int, re.findall(r"\d+", colour)[:3]))
        assert brightness["dark"] < 200 < 600 < brightness["light"]

    def test_a_shortlist_stands_apart_from_the_verdict(self, page, place):
        place.furnish(clips=1)
        (place.folder / "rules.toml").write_text(RULEBOOK.replace("chart-2", "<b>two</b>"))
        (place.folder / "gold.csv").write_text("clip,question,value,chart\nclip00,braked,gently,chart-1\n")
        with ScriptedServer(probabilities=sees) as server:
            flags = "--questions=rules.toml", "--gold=gold.csv", "--rotate", "--shortlist", "--no-canary"
            place.start(*flags, f"--base-url={server.url}").finish(0)
        write_page(build_report([place.out]), place.folder / "view.html")
        page.goto((place.folder / "view.html").as_uri())
        expect(page.locator(".run .ranked")).to_contain_text("top 1 in 1 of 1 (blind 100%)")
        expect(page.locator("td .ranked")).to_contain_text(re.compile(r"verdict\):chart-1 \d+%.*<b>two</b>"))
        expect(page.locator(".ranked u")).to_have_text("chart-1")
        expect(page.locator(".figure").first).to_have_text("0 of 1 verdicts match gold")
        page.keyboard.press("ArrowRight")
        expect(page.locator(".entry").first).to_contain_text("if place is behind, not beside")
        expect(page.locator(".shortlist")).to_contain_text("token probabilities, not calibrated")
        expect(page.locator(".head")).not_to_contain_text("chart-1")
        expect(page.get_by_text("for the shortlist")).to_have_count(2)

    def test_keys_change_clip_and_the_address_keeps_the_place(self, page, url):
        page.goto(url)
        for key, clip in (
            ("ArrowRight", "006"),
            ("ArrowRight", "023"),
            ("ArrowRight", ODD),
            ("ArrowLeft", "023"),
        ):
            page.keyboard.press(key)
            expect(page.locator("h1")).to_have_text(clip)
        page.go_back()
        page.reload()
        expect(page.locator("h1")).to_have_text(ODD)
        page.locator("video").focus()
        page.keyboard.press("ArrowLeft")
        expect(page.locator("h1")).to_have_text("023")
        page.keyboard.press("Escape")
        expect(page.locator("#clips")).to_be_visible()

    @pytest.mark.parametrize("way", ["embedded", "beside", "served"])
    def test_media_loads_and_evidence_seeks(self, page, report, tmp_path, way):
        write_page(report, tmp_path / "old/보기 #1.html", embed_mb=0 if way == "beside" else 50)
        moved = shutil.move(tmp_path / "old", tmp_path / "new")
        with serving(report) as served:
            url = served if way == "served" else (moved / "보기 #1.html").as_uri()
            for clip, evidence, time in (("006", "2.5–4.0 s", 2.5), (ODD, "1.0–2.0 s", 1)):
                page.goto(f"{url}#clip={quote(clip)}")
                expect(page.locator("h1")).to_have_text(clip)
                expect(page.locator(".frame img").first).to_have_js_property("naturalWidth", 64)
                expect(page.locator("video")).to_have_js_property("readyState", 4)
                page.get_by_text(evidence).first.click()
                expect(page.locator("video")).to_have_js_property("currentTime", time)
            page.reload()
            expect(page.locator("video")).to_have_js_property("currentTime", 1)
            expect(page.locator("video")).to_have_js_property("readyState", 4)

    @pytest.mark.parametrize("way", ["embedded", "beside", "served"])
    def test_copied_and_converted_videos_play_and_seek_upright(self, page, tmp_path, way):
        def turned(degrees, mirrored=False):
            """Stored so that it is upright once a player has turned it."""
            return {
                "size": (96, 160) if degrees % 180 else (160, 96),
                "paint": lambda time, seed, _: np.ascontiguousarray(
                    np.rot90(picture(time, seed)[:, :: -1 if mirrored else 1], -degrees // 90)
                ),
                "prepare": lambda stream: stream.set_display_rotation(degrees, hflip=mirrored),
            }

        videos = {
            f"turned-{turn}": make_clip(tmp_path / f"{turn}.mov", options=B_FRAMES, **turned(*turn))
            for turn in ((90,), (180,), (270,), (90, True))
        }
        videos["tagged"] = make_telltale(tmp_path / "tagged.mkv")
        videos["late"] = make_clip(tmp_path / "late.ts", start=50, options=B_FRAMES)
        run = write_run(tmp_path / "run", {name: Clip([Turn("q", "x")]) for name in videos})
        report = build_report([with_videos(run, videos)])
        write_page(report, tmp_path / "v.html", embed_mb=0 if way == "beside" else 50)
        with serving(report) as served:
            for name in videos:
                page.goto(
                    f"{served if way == 'served' else (tmp_path / 'v.html').as_uri()}#clip={quote(name)}"
                )
                expect(page.locator("h1")).to_have_text(name)
                video = page.locator("video")
                expect(video).to_have_js_property("readyState", 4)
                assert video.evaluate("v => [v.videoWidth, v.videoHeight, v.duration]") == [160, 96, 2]
                for time in (1.5, 0.3):
                    video.evaluate(SEEK, time + 0.05)
                    # A frame is painted some time after its seek has ended.
                    assert time in (shown_time(video.screenshot()) for _ in range(50)), name
                page.keyboard.press(" ")
                video.evaluate("v => { v.playbackRate = 8 }")
                expect(video).to_have_js_property("ended", True)

    def test_a_copied_video_plays_on_after_damage(self, page, tmp_path):
        path = make_clip(tmp_path / "a.mov", 4, options={"preset": "ultrafast", "g": "10"})
        with av.open(str(path)) as container:
            places = [packet.pos for packet in container.demux(video=0)]
        with path.open("r+b") as file:
            file.seek(places[15] + 5)
            file.write(b"\x01\x02\x03\x04")
        run = with_videos(write_run(tmp_path / "run", {"a": Clip([Turn("q", "x")])}), {"a": path})
        write_page(build_report([run]), tmp_path / "v.html")
        page.goto(f"{(tmp_path / 'v.html').as_uri()}#clip=a")
        expect(page.locator("video")).to_have_js_property("readyState", 4)
        page.keyboard.press(" ")
        expect(page.locator("video")).to_have_js_property("ended", True)
        expect(page.locator(".screen")).to_contain_text("is damaged before")

    def test_filters_narrow_the_list_and_the_keys(self, page, url):
        page.goto(url)
        listed = page.locator("#clips tbody th")
        expect(page.locator(".run").first).to_contain_text("1 of 1 verdicts match gold")
        page.get_by_role("link", name="Runs disagree").click()
        expect(listed).to_have_text(["006"])
        listed.click()
        expect(page.locator(".pager")).to_contain_text("1 of 1 filtered")
        page.goto(f"{url}#run=1")
        page.locator(".heat a").click()
        expect(page.locator("#filters")).to_contain_text("lane: right for left")
        expect(listed).to_have_text(["006"])
        page.get_by_role("link", name="All", exact=True).click()
        expect(listed).to_have_count(3)
        page.get_by_label("Search clips").fill("밤")
        expect(listed).to_have_text([ODD])

    def test_a_turn_shows_its_story_and_the_fatal_one_stands_out(self, page, url):
        page.goto(f"{url}#clip=006")
        expect(page.get_by_text(KOREAN).first).to_be_visible()
        fatal = page.locator(".fatal")
        expect(fatal).to_contain_text("Votes: right ×2, unknown ×1")
        expect(fatal.locator("del.wanted")).to_have_text("차43-3")
        fatal.get_by_text("Prompt and reply").click()
        expect(fatal).to_contain_text("What of lane?")
        expect(fatal.locator(".reply")).to_have_count(3)
        expect(page.locator(".frame").first.locator(".box")).to_have_count(0)
        page.locator(".frame").last.click()
        picture, box = (page.locator(f"dialog {part}").bounding_box() for part in (".picture", ".box"))
        assert (box["x"] - picture["x"]) / picture["width"] == pytest.approx(0.25, abs=0.01)
        page.keyboard.press("ArrowLeft")
        expect(page.locator("dialog")).to_contain_text("frame 1 of 2")

    def test_hostile_text_stays_text(self, page, url):
        page.goto(f"{url}#clip={quote(ODD)}")
        page.get_by_text("Prompt and reply").first.click()
        for part in (".answer", ".reason", ".finding", ".reply"):
            expect(page.locator(part).first).to_contain_text(HOSTILE)
        page.goto(f"{url}#clip={quote(HOSTILE)}&run=length&cell=%&runs=9&t=x&result=constructor")
        expect(page.locator(".notice")).to_contain_text(HOSTILE)
        assert page.evaluate("window.ran") is None

    def test_nan_reads_as_missing(self, page, folder, tmp_path):
        report = build_report([folder / "a"])
        report.blocks["clip-0"]["runs"][0]["calls"]["006/0/0"]["seconds"] = float("nan")
        report.index["runs"][0]["accuracy"] = {"count": 1, "total": 2, "rate": float("nan"), "ci95": None}
        write_page(report, tmp_path / "v.html")
        page.goto((tmp_path / "v.html").as_uri())
        expect(page.locator(".run")).to_contain_text("answers correct, – (– to –)")
        page.keyboard.press("ArrowRight")
        expect(page.locator(".foot").first).to_contain_text("turn 1 · –")

    def test_frames_stand_in_for_a_video_that_is_gone(self, page, url):
        page.goto(f"{url}#clip=023")
        expect(page.locator(".screen img")).to_have_js_property("naturalWidth", 64)
        expect(page.locator(".screen")).to_contain_text("has moved or changed")
        expect(page.locator(".frame").last).to_contain_text("not kept")

    def test_the_timeline_leads_to_clips(self, page, url):
        page.goto(f"{url}#view=timeline")
        expect(page.locator(".figures")).to_contain_text("4 requests")
        expect(page.locator(".figures")).to_contain_text("1 failure")
        page.locator("canvas[style]").click(position={"x": 150, "y": 122})
        expect(page.locator("h1")).to_have_text("006")

    def test_the_deflated_part_of_a_large_page_opens(self, page, report, tmp_path, monkeypatch):
        monkeypatch.setattr("cliphive.runner.viewer.page._PLAIN_CHARACTERS", 0)
        write_page(report, tmp_path / "v.html")
        assert KOREAN not in (tmp_path / "v.html").read_text("utf-8")
        page.goto(f"{(tmp_path / 'v.html').as_uri()}#clip=006")
        expect(page.get_by_text(KOREAN).first).to_be_visible()

    def test_many_runs_fit_a_narrow_screen_seven_at_a_time(self, page, tmp_path):
        runs = [random_run(tmp_path / f"run-{seed}", clips=2, questions=3, seed=seed)[0] for seed in range(8)]
        write_page(build_report(runs), tmp_path / "v.html")
        page.set_viewport_size({"width": 380, "height": 700})
        for place, part in (("", ".run"), ("view=timeline", "canvas"), ("clip=0001", ".head")):
            page.goto(f"{(tmp_path / 'v.html').as_uri()}#{place}")
            expect(page.locator(part).first).to_be_visible()
            assert page.evaluate("document.documentElement.scrollWidth") == 380
        page.get_by_role("link", name="run-7").click()
        expect(page.locator(".head h3")).to_have_text([f"run-{seed}" for seed in (*range(6), 7)])

    def test_a_studys_differences_are_plotted_as_the_table_gives_them(self, page, tmp_path, command):
        def right(count):
            return {f"c{n}": Clip([Turn("q", "rain" if n < count else "snow")]) for n in range(40)}

        for seed, count in enumerate([20, 39, *[21] * 7]):
            write_run(tmp_path / "grid" / str(seed), right(count), seed=seed)
        rows = [f"c{n},q,rain" for n in range(40)]
        (gold := tmp_path / "grid/gold.csv").write_text("\n".join(["clip,question,value", *rows]))
        rows = [f"<i>api,c{n},q,{'snow' if n else 'rain'}" for n in range(40)]
        (tmp_path / "grid/api.csv").write_text("\n".join(["model,clip,question,value", *rows]))
        cells = json.loads(command("score", "grid", "--gold", gold, "--json").out)["grid"]
        viewed = command("view", "grid", "--gold", gold, "--out", "view.html")
        assert "gold.csv is the study's gold" in viewed.err
        page.goto((tmp_path / "view.html").as_uri())
        expect(page.locator(".plot .name b")).to_have_text([cell["name"] for cell in cells])
        expect(page.locator(".plot .badge")).to_have_text(["higher", "lower"])
        for width in (1300, 390):
            page.set_viewport_size({"width": width, "height": 900})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            track = page.locator(".track").last.bounding_box()
            reach = int(page.locator(".scale span").last.inner_text()) / 100
            for whisker, cell in zip(page.locator(".whisker").all(), cells[1:], strict=True):
                box = whisker.bounding_box()
                ends = [
                    (2 * (box["x"] + x - track["x"]) / track["width"] - 1) * reach for x in (0, box["width"])
                ]
                assert ends == pytest.approx(cell["differences"]["items"]["ci95"], abs=0.01)
        page.locator(".runs .more").click()
        expect(page.locator(".run")).to_have_count(10)
