"""A served page follows its files, and keeps the reader's place, in Chromium."""

import threading

import pytest
from playwright.sync_api import expect

from cliphive.runner.inputs.kept_gold import kept_base
from cliphive.runner.testing import ScriptedServer
from cliphive.runner.viewer import overview

from tests.runner.viewer.pages import in_sight, served, top_of
from tests.support.browser import InChromium
from tests.support.runs import Clip, Turn, write_run
from tests.support.waiting import PATIENCE


def write_gold(path, value):
    path.write_text(f"clip,question,value\nclip00,q0,{value}\nclip00,q8,rain\n")


class TestLive(InChromium):
    def test_a_run_under_way_is_followed_and_nothing_is_disturbed(self, page, browser, place):
        place.furnish(clips=1, questions=9)
        write_gold(gold := place.folder / "gold.csv", "rain")
        released = threading.Event()

        def reply(request):
            is_last = "part 8" in request.question
            assert not is_last or released.wait(PATIENCE)
            return {"status": "observed", "value": "rain", "reason": "마지막" if is_last else "Drops fall."}

        with ScriptedServer(reply=reply) as server, browser.new_page() as other:
            run = place.start(f"--base-url={server.url}", "--no-canary")
            run.until(lambda: len(place.answers()) == 8)
            with served([place.out], gold=gold) as url:
                other.goto(url)
                expect(other.locator(".freshness")).to_have_text("Live")
                expect(other.locator(".troubles")).to_contain_text("Under way. 0 of 1 clip finished.")
                expect(other.locator(".lacks")).to_contain_text("1 labelled item to come")
                expect(other.locator(".notice")).to_have_count(0)
                other.get_by_label("Search").focus()
                korean = other.context.new_cdp_session(other)
                korean.send("Input.imeSetComposition", {"text": "마", "selectionStart": 1, "selectionEnd": 1})
                expect(other.locator(".found")).to_contain_text("no hits")

                page.goto(f"{url}#clip=clip00")
                (fold := page.locator('[id="0.q5"] .fold')).click()
                (box := page.locator(".prompt")).evaluate("box => box.scrollTo(0, 40)")
                page.locator(".reply").evaluate("reply => getSelection().selectAllChildren(reply)")
                (video := page.locator("video")).evaluate("video => (video.loop = true, video.play())")
                before = top_of(fold)
                released.set()
                run.finish(0)

                expect(page.locator(".head")).to_contain_text("finished2 of 2 correct")
                expect(page.locator('[id="0.q8"]')).to_contain_text("마지막")
                write_gold(gold, "snow")
                expect(page.locator('[id="0.q0"] .state')).to_have_text("wrong")
                expect(fold).to_be_focused()
                expect(video).to_have_js_property("paused", False)
                expect(box).to_have_js_property("scrollTop", 40)
                assert "Drops fall." in page.evaluate("String(getSelection())")
                assert top_of(fold) == pytest.approx(before, abs=2)

                expect(other.locator(".answers .figure")).to_contain_text("1 of 2 answers correct")
                expect(other.locator(".hit mark")).to_have_text("마")
                korean.send(
                    "Input.insertText", {"text": "막"}
                )  # it replaces the syllable that is being composed
                expect(other.get_by_label("Search")).to_have_value("막")
                page.goto("about:blank")

    def test_rows_and_clips_show_while_the_rest_are_read(self, page, browser, tmp_path, monkeypatch):
        run = write_run(tmp_path / "run", {f"c{n:03}": Clip([Turn("q", f"v{n}")]) for n in range(150)})
        read = threading.Event()

        def slow_figures(*given):
            assert read.wait(PATIENCE)
            return overview.run_figures(*given)

        monkeypatch.setattr("cliphive.runner.viewer.report.run_figures", slow_figures)
        monkeypatch.setattr("cliphive.runner.viewer.report._SHOW_EVERY", PATIENCE)
        with served([run]) as url, browser.new_page() as other:
            page.goto(f"{url}#clip=c140")
            expect(page.locator(".answer")).to_have_text("v140")
            expect(page.locator(".freshness")).to_have_text("Reading 100 of 150 clips")
            page.goto(f"{url}#page=2&at=clip.c120*-40")
            expect(page.locator("#clips tbody tr")).to_have_count(100)
            other.goto(f"{url}#at=clip.c050*-40")
            before = top_of(early := other.get_by_role("link", name="c050")), other.evaluate("scrollY")
            read.set()
            expect(other.locator(".answers")).to_be_attached()
            assert other.evaluate("scrollY") > before[1]  # the scores have made the page above it longer
            assert top_of(early) == pytest.approx(before[0], abs=2)
            expect(row := page.get_by_role("link", name="c120")).to_be_in_viewport()
            assert in_sight(row)
            assert top_of(row) < 110
            page.goto("about:blank")

    def test_while_gold_is_read_the_page_claims_neither_its_content_nor_to_be_live(
        self, page, tmp_path, monkeypatch
    ):
        run = write_run(tmp_path / "run", {"clip00": Clip([Turn("q0", "rain", votes=("rain", "snow"))])})
        write_gold(gold := tmp_path / "gold.csv", "snow")
        may_read = threading.Event()

        def slow_gold(*given, **options):
            assert may_read.wait(PATIENCE)
            return kept_base(*given, **options)

        monkeypatch.setattr("cliphive.runner.scoring.cache.kept_base", slow_gold)
        monkeypatch.setattr("cliphive.runner.viewer.sources._LARGE_GOLD_BYTES", 0)
        monkeypatch.setattr("cliphive.runner.viewer.live._FRESH", 0.5)
        with served([run], gold=gold) as url:
            page.goto(f"{url}#filter=wrong")
            expect(page.locator("#filters")).to_contain_text("Wrong answer …")
            page.goto(f"{url}#clip=clip00")
            expect(page.locator(".gold-card")).to_have_text("GoldThe gold is still being read.")
            may_read.set()
            expect(page.locator(".state")).to_have_text("wrong")
            expect(page.locator(".correct button").first).to_be_visible()
            may_read.clear()
            write_gold(gold, "rain")
            expect(page.locator(".freshness")).to_have_text("Updating")
            may_read.set()
            expect(page.locator(".state")).to_have_text("correct")
            expect(page.locator(".freshness")).to_have_text("Live")
            page.goto("about:blank")

    def test_only_a_changed_clip_is_loaded_again_and_a_stale_page_says_so(self, page, tmp_path, problems):
        run = write_run(tmp_path / "run", {name: Clip([Turn("q", "rain"), Turn("r", "x")]) for name in "ab"})
        (gold := tmp_path / "gold.csv").write_text("clip,question,value\na,q,rain\nb,q,rain\n")
        loads = []
        page.on("request", lambda request: "/clip?" in request.url and loads.append(request.url))
        with served([run], gold=gold) as url:
            page.goto(f"{url}#clip=a")
            expect(page.locator(".state")).to_have_text("correct")
            gold.write_text("clip,question,value\na,q,rain\nb,q,occluded\n")
            page.wait_for_event("response", lambda got: "/update" in got.url and got.json()["rows"] != [])
            gold.write_text("nonsense")
            expect(page.locator(".freshness")).to_have_text("Out of date")
            expect(page.get_by_role("alert")).to_contain_text("gold.csv")
            expect(page.locator(".state")).to_have_text("correct")
            assert len(loads) == 1
            page.keyboard.press("ArrowRight")
            expect(page.locator(".state")).to_have_text("unfounded")
            page.go_back()
            expect(page.locator(".state")).to_have_text("correct")
            gold.write_text("clip,question,value\na,q,unknown\n")
            expect(page.locator(".state")).to_have_text("unfounded")
            expect(page.locator(".freshness")).to_have_text("Live")
        expect(page.get_by_role("alert")).to_contain_text("no longer answers")
        page.goto("about:blank")
        problems[:] = [each for each in problems if "net::ERR_" not in str(each)]
