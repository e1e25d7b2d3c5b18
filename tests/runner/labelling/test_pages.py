"""Labelling and correcting in real Chromium, against the real commands."""

import json
import re
import signal

import httpx
import pytest

from cliphive.runner.cli.view import correction_routes
from cliphive.runner.experiment import BUILTIN
from cliphive.runner.inputs import load_gold
from cliphive.runner.testing import ScriptedServer
from cliphive.runner.viewer import Report

from ...support.browser import InChromium
from ...support.engines import served
from ...support.samples import GOLD, TRUTH, edited_gold, perfect_but, sample_run
from ...support.viewing import serving, with_videos

MARKUP = '=1+1 </script><img src=x onerror="document.title=1"> 비'


def start(place, *arguments):
    started = place.spawn(*arguments)
    return started, started.until(lambda: re.search(r"Serving at (\S+) until Ctrl-C", started.output))[1]


def expect(locator):
    from playwright.sync_api import expect

    return expect(locator)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def shows(page, text, where=".label-card"):
    expect(page.locator(where).first).to_contain_text(text)


def opened(page, url):
    page.goto(url)
    page.wait_for_selector(".label-card h2")


def said(gold, clip):
    return {row.question: row.value or row.status for row in load_gold(gold).clips[clip].answers}


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def drop_refusals(problems, count):
    assert sum("status of 4" in each for each in problems) == len(problems) == count
    problems.clear()


@pytest.fixture
def run(place):
    """Two clips and two questions, to each of which a model has said ``snow``."""
    place.furnish(clips=2, questions=2)
    with ScriptedServer(reply=lambda _: {"status": "observed", "value": "snow"}) as server:
        place.cliphive("run", *place.inputs[:3], f"--base-url={server.url}", "--no-canary")
    return next((place.folder / "runs").iterdir())


def accuracy(place, run, gold="gold"):
    return re.search(r"^correct +(\S+)", place.cliphive("score", run, "--gold", gold)[0], re.MULTILINE)[1]


class TestLabel(InChromium):
    def test_labels_survive_a_kill_and_score_uses_them_and_a_restart_goes_on(self, page, place, run):
        command = "label", "--clips=clips", "--questions=questions.json", "--gold=gold", "--labeler=kim"
        started, url = start(place, *command)
        opened(page, url)
        shown = httpx.get(f"{url}labels?clip=clip00").json()
        assert [line["model"] for line in shown["asked"]] == [None, None]
        press(page, "[", ".", ".", "]", "c", "1")
        shows(page, "The model said snow", ".label-message")
        shown = httpx.get(f"{url}labels?clip=clip00").json()
        assert [line["model"] for line in shown["asked"]] == ["snow", None]
        press(page, "r")
        page.keyboard.insert_text(MARKUP)
        press(page, "Enter", "2", "Enter")
        shows(page, "clip 2 of 2", "#top")
        shows(page, "1 labelled", "#top")
        page.dispatch_event("body", "keydown", {"code": "Digit1", "key": "1", "repeat": True})
        page.dispatch_event("body", "keydown", {"code": "KeyO", "key": "ㅐ"})
        shows(page, "Saved q0: occluded", ".label-message")
        started.send_signal(signal.SIGKILL)
        started.wait()

        clip = load_gold(place.folder / "gold").clips["clip00"]
        assert (clip.remark, clip.answers[0].evidence.start) == (MARKUP, 0)
        assert clip.scene.contact_t == clip.answers[0].evidence.end > 0
        assert accuracy(place, run) == "1/3"

        started, url = start(place, *command)
        opened(page, url)
        shows(page, "clip01", "#top")
        shows(page, "part 1")
        press(page, "z")
        shows(page, "part 0")
        assert accuracy(place, run) == "1/2"
        press(page, "p")
        expect(page.get_by_label("Remark")).to_have_value(MARKUP)
        shows(page, MARKUP, ".label-history")
        assert page.locator("img").count() == 0
        started.send_signal(signal.SIGINT)
        started.finish(130)

    def test_an_engine_over_http_leads_to_the_chart_and_leads_again_after_a_change(self, page, place):
        (place.folder / "gold").mkdir()
        at_odds = {"gold_leaf": "차43-2", "answers": {"q_travel_direction_relation": "opposite"}}
        (place.folder / "gold" / "s02.json").write_text(json.dumps(at_odds))
        with served() as engine:
            started, url = start(
                place, "label", f"--clips={BUILTIN}/clips", f"--engine={engine}", "--gold=gold"
            )
            opened(page, url)
            while "chart" not in page.inner_text(".label-card h2"):
                heading = page.inner_text(".label-card p")
                party = "self" if "my vehicle" in heading else "other" if "about" in heading else None
                codes = page.locator(".label-choice b").all_inner_texts()
                press(page, str(codes.index(TRUTH["s01"][heading.split()[0], party]) + 1))
                expect(page.locator(".label-card p").first).not_to_have_text(heading)
            shows(page, "The answers give 차41-1, 100:0")
            press(page, "Enter", "Enter")
            shows(page, "clip 2 of 12", "#top")
            expect(page.locator(".chart-form select")).to_have_value("차43-2")  # Enter must not lose it
            clip = load_gold(gold := place.folder / "gold").clips["s01"]
            assert (clip.chart, clip.fault_share, len(clip.answers) < len(TRUTH["s01"])) == (
                "차41-1",
                100,
                True,
            )

            page.go_back()
            shows(page, "This clip is labelled")
            press(page, *["ArrowUp"] * len(clip.answers), "2")
            shows(page, "out of the engine's scope")
            shows(page, "0 labelled", "#top")
            assert load_gold(gold).clips["s01"].chart is None
            press(page, "e", "ArrowDown", "ArrowDown", "Tab", "3", "0", "Enter")
            shows(page, "Gold has 차42-1, 30:70")
            assert load_gold(gold).clips["s01"].reviewed
            started.kill()
            started.wait()

    def test_only_a_tab_that_is_up_to_date_changes_anything(self, page, browser, place, problems):
        place.furnish(clips=1, questions=3)
        (place.folder / "clips" / "empty.mp4").touch()
        started, url = start(place, "label", *place.inputs[:2], "--gold=gold")
        opened(page, url)
        with browser.new_page() as other:
            opened(other, url)
            press(other, "2")
            shows(other, "part 1")
        before = files_in(gold := place.folder / "gold")
        page.evaluate("() => [1, 2].map(() => dispatchEvent(new KeyboardEvent('keydown', {code: 'Digit1'})))")
        shows(page, "changed elsewhere", ".label-message")
        shows(page, "snow", ".label-line")
        drop_refusals(problems, 1)

        origin, version = url.rsplit("/", 2)[0], httpx.get(f"{url}labels?clip=clip00").json()["version"]
        undo = {"clip": "clip00", "version": version}
        change = undo | {"label": {"type": "remark", "remark": "x"}}
        for route, body in (("labels/change", change), ("labels/undo", undo)):
            for address, headers in (
                (f"{origin}/", {"Origin": origin}),
                (f"{origin}/{'0' * 32}/", {"Origin": origin}),
                (url, {"Origin": "http://elsewhere.example"}),
                (url, {"Origin": origin, "Content-Type": "text/plain"}),
                (url, {}),
            ):
                assert httpx.post(address + route, json=body, headers=headers).status_code == 403
        early = change | {"label": {"type": "contact", "contact_t": -1}}
        for body in ("{", json.dumps(early)):
            headers = {"Origin": origin, "Content-Type": "application/json"}
            assert httpx.post(f"{url}labels/change", content=body, headers=headers).status_code == 400
        assert files_in(gold) == before

        press(page, "1", "n")
        shows(page, "empty.mp4 cannot be played", ".label-side")
        assert said(gold, "clip00") == {"q0": "rain"}
        started.kill()
        started.wait()

    def test_a_hasty_hand_labels_nothing_that_it_has_not_seen(self, page, place, problems):
        place.furnish(clips=2, questions=3)
        started, url = start(place, "label", *place.inputs[:2], "--gold=gold")
        opened(page, url)
        keys = "codes => codes.map(code => dispatchEvent(new KeyboardEvent('keydown', {code})))"
        for count in (1, 2):  # a double click, whose second half meets the next question
            page.locator(".label-choice").nth(count - 1).dispatch_event("click", {"detail": count})
            shows(page, "part 1")
        page.evaluate("() => [...document.querySelectorAll('.label-choice')].map(each => each.click())")
        shows(page, "part 2")
        page.evaluate(keys, ["Period", "KeyN", "KeyC", "Digit2"])
        shows(page, "clip 2 of 2", "#top")
        page.evaluate(keys, ["KeyO"])
        shows(page, "Saved q0: occluded", ".label-message")
        assert said(gold := place.folder / "gold", "clip00") == {"q0": "rain", "q1": "rain"}
        assert (said(gold, "clip01"), load_gold(gold).clips["clip01"].scene) == ({"q0": "occluded"}, None)

        page.set_viewport_size({"width": 390, "height": 300})
        page.get_by_label("Remark").fill("x" * 10_001)
        press(page, "Enter")
        shows(page, "Shorten it", ".label-message")
        expect(page.locator(".label-message")).to_be_in_viewport()
        drop_refusals(problems, 1)
        press(page, "p")
        shows(page, "The remark is not saved", ".label-message")
        page.get_by_label("Remark").fill("kept")
        page.evaluate("location.hash = 'clip=clip00'")
        shows(page, "clip 1 of 2", "#top")
        assert load_gold(gold).clips["clip01"].remark == "kept"
        started.terminate()
        started.finish(143)


def viewer_of(place, *flags, **experiment):
    """A run that is right but for the counterpart of ``s01``, with that clip's video."""
    clips = {"s01": perfect_but(s01={("q_counterpart_type", None): "motorcycle"})["s01"]}
    run = sample_run(place.folder / "run", clips, experiment=experiment)
    with_videos(run, {"s01": BUILTIN / "clips" / "s01.mp4"})
    return run, *start(place, "view", run, *flags)


class TestViewer(InChromium):
    def test_corrections_reach_the_page_and_score_and_survive_a_kill(self, page, browser, place, problems):
        gold = edited_gold(place.folder / "gold")
        before = files_in(gold)
        run, started, url = viewer_of(place, "--labeler=lee", gold=str(gold))
        right, total = map(int, accuracy(place, run).split("/"))
        question = ".question:has-text('q_counterpart_type')"
        with browser.new_page() as stale:
            for tab in (stale, page):
                tab.goto(f"{url}#clip=s01")
                tab.locator(question).get_by_role("button", name="Change").click()
            page.get_by_role("button", name="motorcycle a motorcycle").click()
            for tab in (page, stale):
                shows(tab, "gold motorcycle", question)
            stale.get_by_role("button", name="bicycle a bicycle").click()
            shows(stale, "changed elsewhere", question)
        expect(page.locator(question).get_by_role("button", name="Change")).to_be_focused()

        press(page, *["."] * 15)
        page.get_by_role("button", name="Contact is at this frame").click()
        shows(page, "Gold has 1 s", ".gold-card")
        for chart in ("차43-2", "차43-3"):
            page.get_by_role("button", name="Change the chart").click()
            page.select_option(".chart-form select", chart)
            page.get_by_role("button", name="Save chart").click()
            shows(page, chart, ".gold-card .chart")
        page.get_by_role("button", name="Undo").click()
        shows(page, "차43-2", ".gold-card .chart")
        started.kill()
        started.wait()
        page.goto("about:blank")
        problems[:] = [each for each in problems if "net::ERR" not in each]

        clip = load_gold(gold).clips["s01"]
        assert (clip.chart, clip.fault_share, clip.scene.contact_t) == ("차43-2", None, 1)
        assert accuracy(place, run) == f"{right + 1}/{total}"
        assert before.items() <= files_in(gold).items()
        assert (gold / "cliphive-labels" / "s01__lee.json").exists()

    @pytest.mark.parametrize("gold", [None, str(GOLD), "gone"], ids=["none", "built in", "gone"])
    def test_with_no_gold_to_change_it_says_how_to_label(self, page, tmp_path, gold):
        before = files_in(GOLD)
        report = Report([sample_run(tmp_path / "run", perfect_but(), experiment={"gold": gold})])
        with serving(report, correction_routes(report, "kim")) as url:
            page.goto(f"{url}#clip=s01")
            shows(page, "give --gold FOLDER --labeler NAME", ".gold-card")
            assert page.locator(".correct button").count() == 0
            body = {"clip": "s01", "version": "", "label": {"type": "remark", "remark": "x"}}
            reply = httpx.post(f"{url}labels/change", json=body, headers={"Origin": url.rsplit("/", 2)[0]})
            assert "give --gold" in reply.json()["error"]
            page.goto("about:blank")
        assert files_in(GOLD) == before

    def test_a_labeler_may_begin_new_gold(self, page, place):
        run, started, url = viewer_of(place, "--gold=new", "--labeler=kim")
        page.goto(f"{url}#clip=s01")
        page.get_by_role("button", name="Label", exact=True).first.click()
        page.locator(".label-choice").first.click()
        shows(page, "gold same", ".question:has(.correct button)")
        assert accuracy(place, run, "new") == "1/1"
        page.get_by_role("button", name="Undo").click()
        expect(page.locator(".truth b")).to_have_count(0)
        page.goto("about:blank")
        started.kill()
        started.wait()
