"""The frames sent, their boxes, and whose video is shown, in real Chromium."""

import re
import shutil

import msgspec
import pytest
from PIL import Image
from playwright.sync_api import expect

from cliphive.contracts.records import CallRecord, MediaRecord, SceneRecord
from cliphive.contracts.scene import Box, Entity, SceneTable
from cliphive.runner.folder.read import all_records
from cliphive.runner.viewer import write_page

from tests.runner.viewer.pages import served
from tests.support.browser import InChromium
from tests.support.clips import make_clip, picture, shown_time
from tests.support.runs import START, Clip, Turn, write_run
from tests.support.viewing import build_report, with_videos

LEFT_EDGES = {1.0: 100, 1.6: 200, 2.4: 300, 3.04: 400}
"""Of one car's boxes, by time. Frames were sent at 1, 2 and 3 s."""
SCENE = SceneTable(
    entities=(
        Entity(
            id="vehicle_B",
            boxes=tuple(Box(t=t, x0=x, y0=600, x1=x + 200, y1=900) for t, x in LEFT_EDGES.items()),
        ),
    ),
    counterpart="vehicle_B",
    contact_t=3,
)


def write_windows(run, video, windows, scene=None):
    """Clips ``c`` and ``gone``, each with a question about each of ``{window: its frames' times}``."""

    def clip(name):
        media = (
            MediaRecord(
                at=START, clip=name, key=window, window=window, wanted=len(times), times=times,
                width=160, height=96, files=tuple(f"{time}.jpg" for time in times), seconds=0,
            )
            for window, times in windows.items()
        )  # fmt: skip
        return Clip([Turn(window, "x") for window in windows], scene=scene, records=tuple(media))

    with_videos(write_run(run, {"c": clip("c"), "gone": clip("gone")}), {"c": video})
    records = [
        msgspec.structs.replace(each, media=each.item.question) if isinstance(each, CallRecord) else each
        for each in all_records(run)
    ]
    (run / "records/0.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(records))
    (run / "media").mkdir()
    for time in {time for times in windows.values() for time in times}:
        Image.fromarray(picture(time)).save(run / f"media/{time}.jpg")
    return run


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """They saw different files under one id."""
    folder = tmp_path_factory.mktemp("frames")
    first, second = make_clip(folder / "a.mp4", 30, fps=25), make_clip(folder / "b.mp4", 4, size=(320, 96))
    return [
        write_windows(folder / "a", first, {"whole": (1.0, 2.0, 3.0)}, SCENE),
        write_windows(folder / "b", second, {"whole": (0.5, 3.5), "contact": (2.1, 2.2)}),
    ]


@pytest.fixture(scope="module")
def url(runs):
    write_page(build_report(runs), page := runs[0].parent / "view.html")
    return page.as_uri()


def left_edges(place):
    """Of the boxes drawn there, in thousandths."""
    whole = place.locator(".picture").bounding_box()
    boxes = (box.bounding_box() for box in place.locator(".box").all())
    return [round((box["x"] - whole["x"]) / whole["width"] * 1000, -2) for box in boxes]


class TestStage(InChromium):
    def test_a_turn_shows_its_calls_frames_and_its_runs_video(self, page, url):
        page.goto(f"{url}#clip=c")
        frames, video = page.locator(".frame"), page.locator("video")
        expect(video).to_have_js_property("videoWidth", 160)
        page.get_by_role("button", name="Prompt and reply").last.click()
        for _ in ("as it is opened", "after a reload"):
            expect(frames).to_have_text(["2.10 s", "2.20 s"])
            expect(video).to_have_js_property("videoWidth", 320)
            expect(page.locator(".readout")).to_have_text("3.000 s · frame 30")
            expect(page.locator(".screen .box")).to_have_count(0)
            page.reload()
        page.get_by_role("button", name="Prompt and reply").first.click()
        expect(frames).to_contain_text(["1.00 s", "2.00 s", "3.00 s"])
        expect(video).to_have_js_property("videoWidth", 160)

    def test_each_box_is_drawn_at_its_own_time_only(self, page, url):
        page.goto(f"{url}#clip=c")
        frames, dialog, screen = page.locator(".frame"), page.locator("dialog"), page.locator(".screen")
        expect(frames).to_have_count(3)
        assert [left_edges(frame) for frame in frames.all()] == [[100], [], [400]]
        expect(page.locator(".frame .when")).to_have_text(["at 3.04 s"])
        frames.first.click()
        assert left_edges(dialog) == [100]
        page.keyboard.press("ArrowRight")
        expect(dialog).to_contain_text("frame 2 of 3 at 2.00 s")
        assert shown_time(dialog.locator("img").screenshot()) == 2
        assert left_edges(dialog) == left_edges(screen) == []
        dialog.get_by_role("button", name="2.40 s").click()
        expect(screen.locator(".box")).to_have_text("vehicle_B")
        assert left_edges(screen) == [300]
        page.keyboard.press(".")
        expect(screen.locator(".box")).to_have_text("vehicle_B at 2.40 s")
        page.keyboard.press(".")
        expect(screen.locator(".box")).to_have_count(0)

    def test_a_box_between_two_frames_of_a_slow_video_is_on_the_first(self, page, tmp_path):
        run = write_windows(tmp_path / "run", make_clip(tmp_path / "a.mp4", 4, fps=2), {"w": (1.0,)}, SCENE)
        write_page(build_report([run]), tmp_path / "view.html")
        page.goto(f"{(tmp_path / 'view.html').as_uri()}#clip=c")
        page.get_by_role("button", name="2.40 s").click()
        expect(page.locator(".readout")).to_have_text("2.000 s · frame 4")
        expect(page.locator(".screen .box")).to_have_text("vehicle_B at 2.40 s")

    def test_the_address_keeps_the_enlarged_frame(self, page, url):
        page.goto(f"{url}#clip=c")
        page.get_by_role("button", name="Prompt and reply").first.click()
        page.get_by_label("Whose frames").select_option(label="b · contact")
        page.locator(".frame").last.press("Enter")
        dialog = page.locator("dialog")
        expect(dialog).to_contain_text("b · contact · frame 2 of 2 at 2.20 s")
        page.keyboard.press("Escape")
        expect(page.locator(".frame").last).to_be_focused()
        page.keyboard.press("Enter")
        page.reload()
        expect(dialog).to_contain_text("b · contact · frame 2 of 2 at 2.20 s")
        page.go_back()
        expect(dialog).to_have_count(0)
        expect(page.locator(".readout")).to_have_text("2.200 s · frame 22")
        page.goto(f"{url}#clip=c&frames=9.9&frame=99&t=x")
        expect(page.locator(".readout")).to_have_text("3.000 s · frame 75")
        expect(dialog).to_have_count(0)

    def test_frames_stand_in_for_a_video_that_is_gone(self, page, url):
        page.goto(f"{url}#clip=gone")
        screen = page.locator(".screen")
        expect(screen).to_contain_text("has moved")
        assert shown_time(screen.locator("img").screenshot()) == 3
        page.keyboard.press(",")
        assert shown_time(screen.locator("img").screenshot()) == 2
        assert left_edges(screen) == []
        page.get_by_role("button", name="1.60 s").click()
        expect(page).to_have_url(re.compile(r"t=1\.6"))
        expect(screen).to_contain_text("The frame sent at 2.000 s")
        assert left_edges(screen) == []
        page.goto(f"{url}#clip=gone&t=11")
        expect(screen).to_contain_text("11 s is past the clip's end, at 10 s.")

    def test_a_live_change_leaves_the_video_playing_and_the_focus_in_place(self, page, runs, tmp_path):
        run = shutil.copytree(runs[0], tmp_path / "a")
        with served([run]) as url:
            page.goto(f"{url}#clip=c&t=0")
            frame, video = page.locator(".frame").nth(1), page.locator("video").element_handle()
            frame.focus()
            page.keyboard.press(" ")
            table = SceneTable(entities=(Entity(id="new", boxes=(Box(t=2, x0=0, y0=0, x1=9, y1=9),)),))
            with (run / "records/0.jsonl").open("ab") as file:
                file.write(msgspec.json.encode(SceneRecord(clip="c", table=table, parse="clean")) + b"\n")
            expect(frame.locator(".box")).to_have_count(1)
            expect(frame).to_be_focused()
            assert video.evaluate("v => v.isConnected && !v.paused")
            page.goto("about:blank")

    def test_a_page_names_its_folder_once_it_has_lost_it(self, page, runs, tmp_path, problems):
        write_page(build_report(runs), tmp_path / "old/보기 #1.html", embed_mb=0)
        moved = shutil.move(tmp_path / "old", tmp_path / "new")
        page.goto(f"{(moved / '보기 #1.html').as_uri()}#clip=c")
        expect(page.locator(".frame img").first).to_have_js_property("naturalWidth", 160)
        expect(page.locator("video")).to_have_js_property("readyState", 4)
        page.goto("about:blank")
        assert problems == []
        alone = shutil.move(moved / "보기 #1.html", tmp_path / "alone.html")
        page.goto(f"{alone.as_uri()}#clip=c")
        for part in (".screen .note", ".screen .picture", ".frame"):
            expect(page.locator(part).first).to_contain_text("보기 #1_files")
        page.keyboard.press("Escape")
        expect(page.locator("td.still").first).to_contain_text("보기 #1_files")
        page.goto("about:blank")
        problems[:] = [each for each in problems if "ERR_FILE_NOT_FOUND" not in str(each)]

    def test_a_stopped_server_is_not_taken_for_a_moved_clip(self, page, runs, problems):
        with served(runs) as url:
            page.goto(f"{url}#clip=c")
            expect(page.locator("video")).to_have_js_property("readyState", 4)
        page.get_by_label("Whose frames").select_option(label="b · contact")
        for part in (".screen .note", ".frame"):
            expect(page.locator(part).first).to_contain_text("cliphive no longer answers")
        page.goto("about:blank")
        problems[:] = [each for each in problems if "ERR_CONNECTION" not in str(each)]
