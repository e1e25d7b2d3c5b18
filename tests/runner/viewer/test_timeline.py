"""The timeline: what a stopped run leaves for it, and moving about it in real Chromium."""

import io
import json
import signal
from datetime import timedelta

import msgspec
import pytest
from PIL import Image
from playwright.sync_api import expect

from cliphive.contracts.events import CallAbandoned, Stopped
from cliphive.contracts.questions import Item
from cliphive.contracts.records import CallRecord, EventRecord, FailureRecord
from cliphive.runner.testing import Fault, ScriptedServer
from cliphive.runner.viewer import write_page
from cliphive.runner.viewer.payloads import Bar

from tests.runner.viewer.pages import served
from tests.support.browser import InChromium
from tests.support.runs import START, Clip, Turn, write_run
from tests.support.viewing import build_report


def bars_of(run, **options):
    bars = json.loads(build_report([run], **options).timeline(0))["bars"]
    return [Bar(**dict(zip(Bar.__struct_fields__, bar, strict=True))) for bar in bars]


def at(seconds):
    return START + timedelta(seconds=seconds)


def test_a_call_that_its_clips_deadline_ends_is_drawn(place):
    place.furnish(clips=1, questions=1)
    with ScriptedServer(faults=[Fault(containing="part 0", hang=True)]) as server:
        place.run(f"--base-url={server.url}", "--no-canary", "--clip-deadline=2", status=3)
    hung = next(bar for bar in bars_of(place.out) if bar.kind == "abandoned")
    assert (hung.clip, hung.label, hung.length > 0) == ("clip00", "q0", True)


def test_a_call_that_hangs_is_drawn_up_to_a_sigterm(place):
    place.furnish(clips=1, questions=1)
    with ScriptedServer(faults=[Fault(containing="part 0", hang=True)]) as server:
        running = place.start(f"--base-url={server.url}", "--no-canary")
        running.until(lambda: any("part 0" in each.text for each in server.requests))
        running.send_signal(signal.SIGTERM)
        running.finish(143)
    bars = {bar.kind: bar for bar in bars_of(place.out)}
    hung = bars["abandoned"]
    assert (hung.clip, hung.label) == ("clip00", "q0")
    assert hung.start < hung.start + hung.before + hung.length <= bars["stop"].start + 0.001


def test_a_stop_ends_a_pause_and_names_no_clip_that_is_left_out(tmp_path):
    item = Item(question="q", party="other")
    failed = FailureRecord(
        at=at(1), clip="shown", phase="call", kind="overloaded", causes=("429",), item=item, retry_in=50
    )
    hung = CallAbandoned(purpose="scene", queue_seconds=0, server_seconds=1).record("hidden")
    stop = EventRecord(at=at(3), name="stopped", data=Stopped(message="Clip hidden hung.").record().data)
    run = write_run(
        tmp_path / "run", {"shown": Clip(records=(failed, stop)), "hidden": Clip(records=(hung,))}
    )
    bars = [bar for bar in bars_of(run, ids="shown") if bar.kind != "event"]
    assert [(bar.kind, bar.after, bar.label, bar.cause) for bar in bars] == [
        ("failure", 2, "q (other) · overloaded", "429"),
        ("stop", 0, "stopped", "Clip … hung."),
    ]


def test_a_strategys_events_of_the_same_names_draw_nothing(tmp_path):
    endless = {"purpose": "scene", "queue_seconds": 0, "server_seconds": 1e300}
    own = [("call_abandoned", {}), ("call_abandoned", endless), ("stopped", {"message": "mine"})]
    records = tuple(
        EventRecord(at=at(n), name=name, clip="a", data=data) for n, (name, data) in enumerate(own)
    )
    run = write_run(tmp_path / "run", {"a": Clip(records=records)})
    assert [bar.label for bar in bars_of(run)] == ["opened", "closed"]


def expect_range(page, start, end):
    """The address is written a little later when it changes fast."""
    page.wait_for_function(
        """([start, end]) => {
            const parts = new URLSearchParams(location.hash.slice(1));
            return Math.abs(parts.get("from") - start) + Math.abs(parts.get("to") - end) < 0.05;
        }""",
        arg=[start, end],
    )


def middle_of_lane(page, name, share):
    """The point at that share of the times in sight."""
    lanes, label = page.locator(".lanes"), page.locator(".names div", has_text=name).bounding_box()
    width = lanes.evaluate("lanes => lanes.clientWidth") - label["width"] - 12
    return label["x"] + label["width"] + share * width, label["y"] + label["height"] / 2


class TestTimeline(InChromium):
    @pytest.fixture(scope="class")
    @staticmethod
    def url(tmp_path_factory):
        """300 clips, each with a call from 0 to 10 s and another from 10 to 40 s."""
        folder = tmp_path_factory.mktemp("timeline")
        turns = [Turn("first", "x", seconds=10), Turn("second", "x", seconds=30)]
        run = write_run(folder / "run", {f"front-camera-{n:03}": Clip(turns) for n in range(300)})
        write_page(build_report([run]), folder / "view.html")
        return f"{(folder / 'view.html').as_uri()}#view=timeline"

    def test_calls_that_hang_are_drawn_up_to_ctrl_c(self, page, place):
        place.furnish(clips=1, questions=2)
        faults = [Fault(containing="part 0", status=500, times=1), Fault(containing="part 1", hang=True)]
        with ScriptedServer(faults=faults) as server:
            running = place.start(f"--base-url={server.url}", "--no-canary")
            running.until(lambda: any("part 1" in each.text for each in server.requests))
            running.until(lambda: place.records(CallRecord))
            running.send_signal(signal.SIGINT)
            running.finish(130)
        assert place.status()["failures"] == {"call: server_error": 1}
        bars = {bar.kind: bar for bar in bars_of(place.out)}
        hung, answered, stop = bars["abandoned"], bars["call"], bars["stop"]
        assert answered.start + answered.length < hung.start + hung.before + hung.length <= stop.start + 0.001

        write_page(build_report([place.out]), place.folder / "view.html")
        page.goto(f"{(place.folder / 'view.html').as_uri()}#view=timeline&lane=clip00")
        expect(page.locator(".timeline .notice")).to_contain_text("the run stopped. It was interrupted.")
        expect(page.locator(".figures")).to_contain_text("1 failure1 abandoned")
        readings = ""
        for _ in range(2):
            page.keyboard.press("f")
            readings += page.locator(".reading").inner_text()
        assert "q0 · server error · failed after" in readings
        assert "The model server answered 500" in readings
        assert "abandoned after" in readings
        colours = Image.open(io.BytesIO(page.locator(".lanes").screenshot())).convert("RGB").getcolors(2**20)
        assert {colour: count for count, colour in colours}[0x7B, 0x46, 0xC2] > 20  # that of "abandoned"

    def test_the_keyboard_alone_reads_and_opens_a_bar_and_back_returns(self, page, url):
        page.goto(url)
        names, reading = page.locator(".names div"), page.locator(".reading")
        expect(page.locator(".figures")).to_contain_text("600 requests")
        expect(names.nth(1)).to_have_text("front-camera-000")
        assert names.count() < 30
        page.get_by_label("Find a clip's lane").focus()
        for key in ("Tab", "End", "ArrowUp", "ArrowRight", "ArrowRight", "+", "Shift+ArrowRight"):
            page.keyboard.press(key)
        expect(reading).to_contain_text("front-camera-298 · At 10.00 s: second · waited 0.00 s, ran 30.00 s")
        expect(names.filter(has_text="298")).to_be_in_viewport()
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("front-camera-298")
        for step in (page.go_back, page.reload):
            step()
            expect(names.filter(has_text="298")).to_have_attribute("aria-current", "true")
            expect_range(page, 15, 35)
            expect(page.locator(".lanes")).to_be_focused()

    def test_the_mouse_zooms_pans_and_opens(self, page, url):
        page.goto(f"{url}&lane=front-camera-100")
        page.mouse.move(*middle_of_lane(page, "102", 0.125))
        expect(page.locator(".reading")).to_contain_text("front-camera-102 · At 0.00 s: first")
        page.keyboard.down("Control")
        page.mouse.wheel(0, -400)
        page.keyboard.up("Control")
        expect_range(page, 3.75, 13.75)
        page.mouse.down()
        page.mouse.move(*middle_of_lane(page, "102", 0.025), steps=3)
        page.mouse.up()
        expect_range(page, 4.75, 14.75)
        page.get_by_label("Whole run").click()
        expect_range(page, 0, 0)
        page.mouse.move(*middle_of_lane(page, "102", 0.5))
        page.mouse.wheel(0, 26 * 50)
        expect(page.locator(".names div").first).to_have_text("front-camera-150")
        page.mouse.click(*middle_of_lane(page, "152", 0.5))
        expect(page.locator("h1")).to_have_text("front-camera-152")

    def test_a_run_under_way_grows_and_the_place_is_kept(self, page, tmp_path):
        run = write_run(tmp_path / "run", {f"c{n:02}": Clip([Turn("q", "x", seconds=9)]) for n in range(60)})
        with served([run]) as url:
            page.goto(f"{url}#view=timeline&lane=c30&from=2&to=4")
            expect(page.locator(".names div").first).to_have_text("c30")
            page.locator(".lanes").press("ArrowRight")
            failed = FailureRecord(at=at(1), clip="c00", phase="call", kind="timeout", causes=("Late.",))
            with (run / "records/0.jsonl").open("ab") as file:
                file.write(msgspec.json.Encoder().encode_lines([failed]))
            expect(page.locator(".figures")).to_contain_text("1 failure")
            expect(page.locator(".names div").first).to_have_text("c30")
            expect(page.locator(".reading")).to_contain_text("c30 · At 0.00 s: q")
            expect(page.locator(".lanes")).to_be_focused()
            expect_range(page, 2, 4)
            page.goto("about:blank")

    def test_a_finger_reads_a_bar_before_it_opens_it(self, browser, url):
        with browser.new_context(viewport={"width": 390, "height": 800}, has_touch=True) as phone:
            page = phone.new_page()
            page.goto(f"{url}&from=x&to=-1&lane=none")
            page.get_by_label("Find a clip's lane").fill("ERA-207")
            page.locator(".lanes").scroll_into_view_if_needed()
            page.touchscreen.tap(*middle_of_lane(page, "206", 0.8))
            expect(page.locator(".reading")).to_contain_text("front-camera-206 · At 10.00 s: second")
            assert page.evaluate("document.documentElement.scrollWidth") == 390
            page.get_by_role("link", name="Open the clip").tap()
            expect(page.locator("h1")).to_have_text("front-camera-206")
