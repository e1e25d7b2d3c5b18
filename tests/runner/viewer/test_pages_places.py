"""Search, addresses and focus, in Chromium."""

import re
import unicodedata

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from cliphive.contracts.answers import Answer, Reading
from cliphive.contracts.model import Reply
from cliphive.contracts.records import AnswerRecord, CallRecord, SceneRecord

from tests.runner.viewer.pages import as_file, in_sight, served, top_of
from tests.support.browser import InChromium
from tests.support.runs import START, Clip, Turn, ledger_of, write_run
from tests.support.waiting import wait_for

FILLER = "Nothing happens.\n" * 80
WRONG = ("c003", "c120")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three runs of 130 clips. Run ``c`` is wrong on two of them, and has rare words in the long c120."""
    folder = tmp_path_factory.mktemp("places")
    ledger = ledger_of(dict.fromkeys(("sky", "q.rare id", *map(str, range(13))), ("rain", "snow", "sleet")))
    note = CallRecord(
        at=START,
        clip="c120",
        key="note",
        purpose="writer",
        sample=0,
        seed=0,
        temperature=0,
        max_tokens=9,
        constrained=False,
        sent=(),
        reply=Reply(text=f"{FILLER}A heron lands."),
        server_seconds=1,
    )
    looked = replace(note, key="scene", purpose="scene", reply=Reply(text="An orange kite"))
    scene = SceneRecord(at=START, clip="c120", table=None, parse="unparseable", call="scene")
    votes = [
        Reading(status="unknown", parse="clean", reason=f"Too {key}.", call=key) for key in ("dark", "foggy")
    ]
    answer = Answer(question="12", status="unknown", votes=tuple(votes))
    voted = [replace(note, key=vote.call, purpose="predicate", reply=Reply(text="{}")) for vote in votes]
    records = note, looked, scene, *voted, AnswerRecord(at=START, clip="c120", turn=13, answer=answer)
    for name in "abc":
        clips = {f"c{n:03}": Clip([Turn("sky", "rain", reason="Wet road.")]) for n in range(130)}
        clips["c120"].turns += [Turn(str(n), "rain") for n in range(12)]
        if name == "c":
            for clip in WRONG:
                clips[clip].turns[0].said = "snow"
            clips["c120"].records = records
            clips["c120"].turns[6:11] = [
                Turn("5", "sleet", reason="Unlike /data/kim/old.mp4"),
                Turn("6", "off_screen"),
                Turn("7", "rain", reason=unicodedata.normalize("NFD", "상대 차량 (B)")),
                Turn("8", "rain", reasoning=f"{FILLER}Perhaps a TRAM.{FILLER}"),
                Turn("9", "rain", raw=f"{FILLER}a zebra crossing"),
                Turn("q.rare id", "rain", votes=("rain", "occluded", "rain")),
            ]
        write_run(
            folder / name, clips, ledger=ledger, experiment={"gold": str(folder / "gold.csv")}, model=name
        )
    (folder / "gold.csv").write_text("\n".join(["clip,question,value", *(f"{id},sky,rain" for id in clips)]))
    return folder


@pytest.fixture(scope="module")
def url(folder):
    return as_file(folder, [folder / name for name in "abc"])


@pytest.fixture(scope="module")
def site(folder):
    with served([folder / name for name in "abc"]) as address:
        yield address


class TestPlaces(InChromium):
    @pytest.mark.parametrize("way", ["url", "site"])
    def test_each_kind_of_hit_leads_to_its_match(self, page, request, way):
        page.goto(f"{request.getfixturevalue(way)}#runs=0,1")
        for text, field, turn in (
            ("SLEET", "value", "2.5"),
            ("unlike old.mp4", "reason", "2.5"),
            ("off_screen", "status", "2.6"),
            ("차량 (b", "reason", "2.7"),
            ("tram", "reasoning", "2.8"),
            ("zebra", "reply", "2.9"),
            ("occluded", "vote", "2.q(46)rare(32)id"),
            ("rare id", "question", "2.q(46)rare(32)id"),
            ("foggy", "vote's reason", "2.12"),
            ("kite", "reply", "2.*scene"),
            ("heron", "reply", "2.*others"),
        ):
            page.get_by_label("Search").fill(text)
            expect(page.locator(".hit mark")).to_have_text([re.compile(re.escape(text), re.IGNORECASE)])
            expect(page.locator(".hit .badge")).to_have_text(field)
            page.locator(".hit").click()
            expect(page.locator(f'[id="{turn}"]')).to_be_focused()
            assert in_sight(page.locator("mark").last), text
            page.keyboard.press("Escape")
            expect(page.locator(".hit")).to_be_focused()

    def test_hits_come_a_page_at_a_time_and_the_address_keeps_them(self, page, site):
        page.goto(site)
        page.get_by_label("Search").fill("wet")
        expect(page.locator(".found h2")).to_contain_text("the first 30 hits")
        page.get_by_text("More hits").click()
        expect(page.locator(".hit")).to_have_count(60)
        page.keyboard.press("Tab")
        expect(hit := page.locator(".hit").nth(30)).to_be_focused()
        before = top_of(hit)
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("c010")
        for step in (page.go_back, page.reload):
            step()
            expect(page.locator(".hit")).to_have_count(60)
        expect(hit).to_be_in_viewport()
        assert top_of(hit) == pytest.approx(before, abs=2)

    def test_a_search_misses_no_clip_when_the_servers_list_is_ahead_of_the_pages(self, page, tmp_path):
        write_run(tmp_path / "grid/one", {"z": Clip([Turn("q", "x", reason="A heron.")])})
        with served([tmp_path / "grid"]) as url:
            page.goto(url)
            expect(page.locator(".figure")).to_have_count(2)
            page.route("**/update?*", lambda _: None)
            write_run(tmp_path / "grid/two", {f"a{n}": Clip([Turn("q", "heron")]) for n in range(20)})
            wait_for(lambda: page.request.get(f"{url}update").json()["overview"]["clips"] == 21)
            page.get_by_label("Search").fill("heron")
            expect(page.locator(".hit b")).to_have_text("z")
            page.goto("about:blank")

    def test_search_and_filters_apply_together_in_either_order(self, page, url):
        page.goto(url)
        listed, box = page.locator("#clips tbody th"), page.get_by_label("Search")
        box.fill("c00")
        expect(listed).to_have_count(10)
        page.get_by_role("link", name="Wrong answer").click()
        expect(listed).to_have_text(["c003"])
        box.fill("wet")
        expect(page.locator(".hit b")).to_have_text([clip for clip in WRONG for _ in "abc"])
        box.fill("")
        page.get_by_role("link", name="All", exact=True).click()
        expect(listed).to_have_count(100)
        expect(box).to_have_value("")
        page.go_back()
        page.go_back()
        expect(box).to_have_value("c00")

    def test_the_lists_place_outlasts_a_clip_reload_and_another_window(self, page, url):
        page.goto(url)
        page.get_by_label("Page 2").first.click()
        page.mouse.wheel(0, 300)
        expect(page).to_have_url(re.compile(r"at=clip\.c10"))
        row = page.get_by_role("link", name="c115")
        before = top_of(row)
        row.click()
        expect(page.locator(".answer")).to_have_count(3)
        # The clip's page notes its position after Back has changed the address, and before that is drawn.
        page.evaluate("addEventListener('popstate', () => dispatchEvent(new Event('pointerdown')))")
        for step in (page.go_back, page.reload):
            step()
            expect(row).to_be_in_viewport()
            assert top_of(row) == pytest.approx(before, abs=2)
        pasted, first = page.url, re.search(r"at=clip\.(\w+)", page.url)[1]
        page.goto("about:blank")
        page.set_viewport_size({"width": 390, "height": 700})
        page.goto(pasted)
        expect(page.locator(f'tr[data-key="{first}"]')).to_be_in_viewport()

    def test_a_turn_and_its_folds_outlast_a_runs_chip_back_and_reload(self, page, url):
        page.goto(f"{url}#clip=c120")
        cell = page.locator('[id="2.8"]')
        cell.get_by_text("Prompt and reply").click()
        expect(page.locator(".reasoning")).to_be_visible()
        question = page.locator('[data-spot="8"] .question')
        before = top_of(question)

        def leave_and_return():
            page.keyboard.press("ArrowRight")
            expect(page.locator("h1")).to_have_text("c121")
            expect(page.locator(".exchange")).to_have_count(0)
            page.go_back()

        for step in (page.get_by_role("link", name="a", exact=True).click, leave_and_return, page.reload):
            step()
            expect(page.locator(".head h3")).to_have_text(["b", "c"])
            expect(cell).to_have_attribute("aria-current", "true")
            assert in_sight(page.locator(".exchange .title"))
            assert top_of(question) == pytest.approx(before, abs=2)

    def test_the_keyboard_alone_keeps_its_focus(self, page, url):
        page.goto(url)
        chip = page.get_by_role("link", name="Wrong answer")
        for listed in (2, 100):
            chip.press("Enter")
            expect(page.locator("#clips tbody th")).to_have_count(listed)
            expect(chip).to_be_focused()
        page.keyboard.press("/")
        page.keyboard.type("c099")
        page.keyboard.press("Enter")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("c099")
        page.keyboard.press("/")
        page.keyboard.press("Backspace")
        page.get_by_role("link", name="c099").press("Enter")
        fold = page.get_by_text("Prompt and reply").first
        for panels in (1, 0):
            fold.press("Space")
            expect(page.locator(".exchange")).to_have_count(panels)
            expect(fold).to_be_focused()
        page.keyboard.press("ArrowRight")
        expect(page.locator("h1")).to_have_text("c100")
        expect(page.locator("main")).to_be_focused()
        page.get_by_label("Next clip").focus()
        for _ in range(30):
            page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("c129")
        expect(page.get_by_label("Next clip")).to_be_focused()
        page.keyboard.press("Escape")
        expect(row := page.get_by_role("link", name="c129")).to_be_focused()
        assert in_sight(row)

    def test_fast_typing_stays_under_the_browsers_limit_on_addresses(self, page, url):
        page.goto(url)
        page.evaluate("""() => {
            const replace = history.replaceState.bind(history);
            window.writes = 0;
            history.replaceState = (...given) => (window.writes++, replace(...given));
            const box = document.querySelector("input");
            for (let n = 0; n <= 120; n++) (box.value = `x${n}`), box.dispatchEvent(new Event("input"));
        }""")
        expect(page).to_have_url(re.compile("search=x120"))
        assert page.evaluate("writes") < 100  # Safari's limit in 30 seconds
