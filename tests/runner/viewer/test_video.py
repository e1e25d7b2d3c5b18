"""A clip's video in real Chromium, judged by the picture on screen."""

import io
import re
import shutil
from fractions import Fraction
from urllib.parse import quote

import av
import numpy as np
import pytest
from playwright.sync_api import expect

from cliphive.runner.viewer import write_page
from cliphive.runner.viewer.videos import open_video
from cliphive.serve.video import frame_times, probe

from tests.runner.viewer.pages import served
from tests.support.browser import InChromium
from tests.support.clips import make_cameras, make_clip, picture, shown_time, trim_by_copy
from tests.support.runs import Clip, Turn, write_run
from tests.support.viewing import B_FRAMES, build_report, make_telltale, with_videos

UNEVEN = [round(time, 2) for time in np.cumsum([0, *[0.02, 0.1, 0.03, 0.25] * 5]).tolist()]
TIMES = {
    "30": [frame / 30 for frame in range(60)],
    "29.97": [frame * 1001 / 30000 for frame in range(1200)],
    "uneven": UNEVEN,
    "converted": [frame / 30 for frame in range(60)],
    "converted-uneven": UNEVEN,
}


def turned(degrees, mirrored=False):
    """Stored so that it is upright once a player has turned it."""
    return {
        "size": (96, 160) if degrees % 180 else (160, 96),
        "paint": lambda time, seed, _: np.ascontiguousarray(
            np.rot90(picture(time, seed)[:, :: -1 if mirrored else 1], -degrees // 90)
        ),
        "prepare": lambda stream: stream.set_display_rotation(degrees, hflip=mirrored),
    }


def run_of(folder, videos):
    turn = Turn("q", "x", evidence=(12, 13))
    return with_videos(write_run(folder / "run", {name: Clip([turn]) for name in videos}), videos)


def page_of(folder, videos, **options):
    write_page(build_report([run_of(folder, videos)]), folder / "view.html", **options)
    return (folder / "view.html").as_uri()


def open_clip(page, address):
    page.goto("about:blank")
    page.goto(address)
    expect(page.locator("video")).to_have_js_property("readyState", 4)


def expect_frame(page, frame, time):
    readout, video = page.locator(".readout"), page.locator("video")
    expect(readout).to_have_text(re.compile(rf"^\d+\.\d{{3}} s · frame {frame}$"))
    assert float(readout.inner_text().split()[0]) == pytest.approx(time, abs=0.00051)
    page.wait_for_function("video => video.readyState >= 2 && !video.seeking", arg=video.element_handle())
    box = video.bounding_box()
    # A frame is painted some time after its seek has ended.
    pictures = (shown_time(page.screenshot(clip=box, type="jpeg")) for _ in range(20))
    assert pytest.approx(time, abs=0.0051) in pictures


def test_frame_times_are_those_of_the_video_that_is_made(tmp_path):
    whole = make_clip(tmp_path / "whole.mp4", options=B_FRAMES)
    paths = [
        make_clip(tmp_path / "late.ts", start=50, options=B_FRAMES),
        make_clip(tmp_path / "uneven.mkv", times=UNEVEN, options=B_FRAMES),
        trim_by_copy(whole, tmp_path / "trimmed.mp4", 0.45),
        make_cameras(tmp_path / "two.mp4", [(160, 96), (160, 96)], seconds=[1, 3]),
    ]
    for clip in (probe(path, path.name) for path in paths):
        with open_video(clip) as file, av.open(io.BytesIO(file.read())) as made:
            times = [frame.time for frame in made.decode(video=0)]
        assert frame_times(clip) == pytest.approx(times, abs=0.0006), clip.id


class TestPlayer(InChromium):
    @pytest.fixture(scope="class")
    @staticmethod
    def url(tmp_path_factory):
        folder = tmp_path_factory.mktemp("steps")
        videos = {
            "30": make_clip(folder / "30.mp4", fps=30, options=B_FRAMES),
            "29.97": make_clip(folder / "ntsc.mp4", 40.04, fps=Fraction(30000, 1001)),
            "uneven": make_clip(folder / "uneven.mp4", times=UNEVEN, options=B_FRAMES),
            "converted": make_clip(folder / "30.avi", fps=30, codec="mpeg4"),
            "converted-uneven": make_clip(folder / "uneven.mkv", times=UNEVEN, pix_fmt="yuv444p"),
        }
        return page_of(folder, videos)

    @pytest.mark.parametrize("clip", ["30", "uneven"])
    def test_each_press_shows_the_next_frame(self, page, url, clip):
        open_clip(page, f"{url}#clip={clip}")
        for frame in range(1, 16):
            page.keyboard.press(".")
            expect_frame(page, frame, TIMES[clip][frame])

    @pytest.mark.parametrize("clip", TIMES)
    def test_fast_presses_all_count_and_the_address_comes_back_to_the_frame(self, page, url, clip):
        times = TIMES[clip]
        last = len(times) - 1
        open_clip(page, f"{url}#clip={clip}&t={times[last - 10]:.2f}")
        expect_frame(page, last - 10, times[last - 10])
        for key, presses, frame in ((".", 12, last), (",", 8, last - 8), (".", 1, last - 7)):
            for _ in range(presses):
                page.keyboard.press(key)
            expect_frame(page, frame, times[frame])
        page.wait_for_url(f"**t={round(times[frame], 3):g}")
        page.reload()
        expect_frame(page, frame, times[frame])

    def test_a_pause_rests_on_the_frame_that_it_names(self, page, url):
        open_clip(page, f"{url}#clip=29.97")
        page.keyboard.press(" ")
        page.wait_for_function("document.querySelector('video').currentTime > 0.2")
        assert any(shown_time(page.locator("video").screenshot()) for _ in range(20))
        page.keyboard.press(" ")
        frame = int(page.locator(".readout").inner_text().split()[-1])
        assert frame >= 5
        expect_frame(page, frame, TIMES["29.97"][frame])
        page.get_by_label("Next frame").click()
        expect_frame(page, frame + 1, TIMES["29.97"][frame + 1])

    def test_the_keys_work_after_the_slider_was_used(self, page, url):
        open_clip(page, f"{url}#clip=30")
        slider = page.get_by_role("slider")
        slider.click(position={"x": slider.bounding_box()["width"] - 1, "y": 8})
        page.keyboard.press(",")
        expect_frame(page, 58, 58 / 30)

    def test_a_time_past_the_end_is_said(self, page, url):
        open_clip(page, f"{url}#clip=30")
        page.get_by_text("12.0–13.0 s").click()
        expect(page.locator(".screen")).to_contain_text("12 s is past the clip's end, at 2 s.")
        expect_frame(page, 59, 59 / 30)
        page.keyboard.press(",")
        expect(page.locator(".screen")).not_to_contain_text("past")

    def test_copied_and_converted_videos_play_and_seek_upright(self, page, tmp_path):
        videos = {
            f"turned-{turn}": make_clip(tmp_path / f"{turn}.mov", options=B_FRAMES, **turned(*turn))
            for turn in ((90,), (180,), (270,), (90, True))
        }
        videos["tagged"] = make_telltale(tmp_path / "tagged.mkv")
        videos["late"] = make_clip(tmp_path / "late.ts", start=50, options=B_FRAMES)
        with served([run_of(tmp_path, videos)]) as url:
            page.goto(url)
            for name in videos:
                page.goto(f"{url}#clip={quote(name)}&t=1.55")
                expect(page.locator("h1")).to_have_text(name)
                expect_frame(page, 15, 1.5)
                video = page.locator("video")
                assert video.evaluate("v => [v.videoWidth, v.videoHeight, v.duration]") == [160, 96, 2]
                page.goto(f"{url}#clip={quote(name)}&t=0.3")
                expect_frame(page, 3, 0.3)
                video.evaluate("v => { v.playbackRate = 8 }")
                page.keyboard.press(" ")
                expect_frame(page, 19, 1.9)
            page.goto("about:blank")

    def test_a_copied_video_plays_on_after_damage(self, page, tmp_path):
        path = make_clip(tmp_path / "a.mov", 4, options={"preset": "ultrafast", "g": "10"})
        with av.open(str(path)) as container:
            places = [packet.pos for packet in container.demux(video=0)]
        with path.open("r+b") as file:
            file.seek(places[15] + 5)
            file.write(b"\x01\x02\x03\x04")
        open_clip(page, f"{page_of(tmp_path, {'a': path})}#clip=a&t=0.5")
        page.get_by_label("Change the speed").click(click_count=3)
        page.keyboard.press(" ")
        expect_frame(page, 39, 3.9)
        expect(page.locator("video")).to_have_js_property("playbackRate", 2)
        expect(page.locator(".screen")).to_contain_text("is damaged before")

    def test_each_reason_for_a_missing_video_is_told_apart(self, page, tmp_path, problems):
        names = ("moved", "changed", "left-behind", "garbled")
        videos = {name: make_clip(tmp_path / f"{name}.mp4", seed=seed) for seed, name in enumerate(names)}
        report = build_report([run_of(tmp_path, videos)])
        videos["moved"].unlink()
        videos["changed"].write_bytes(bytes(videos["changed"].stat().st_size))
        folder = write_page(report, tmp_path / "보기 #1.html", embed_mb=0)
        url, screen = (tmp_path / "보기 #1.html").as_uri(), page.locator(".screen")
        for video in folder.iterdir():
            video.write_bytes(video.read_bytes()[:500])
        for clip, why in (
            ("moved", "has moved since the run"),
            ("changed", "has changed or been damaged since the run"),
            ("garbled", "in 보기 #1_files is damaged"),
        ):
            page.goto(f"{url}#clip={clip}")
            expect(screen).to_contain_text(why)
        assert problems == []
        shutil.rmtree(folder)
        page.goto(f"{url}#clip=left-behind")
        expect(screen).to_contain_text("Not found in the folder 보기 #1_files")
        problems[:] = [each for each in problems if "ERR_FILE_NOT_FOUND" not in str(each)]
