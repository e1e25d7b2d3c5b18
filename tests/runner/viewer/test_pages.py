"""The overview and a clip's page, in Chromium."""

import json
import re
import shutil
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from cliphive.runner import score
from cliphive.runner.testing import Fault, ScriptedServer

from tests.runner.viewer.pages import as_file, in_sight
from tests.support.browser import InChromium
from tests.support.runs import Clip, Turn, confirmed, ledger_of, random_run, undecided, write_run
from tests.support.shortlists import RULEBOOK, sees
from tests.support.viewing import HOSTILE, KOREAN, ODD, two_runs

NAMES = [f"qwen3-vl-8b_staged_seed-{n}" for n in range(7)]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = two_runs(tmp_path_factory.mktemp("two"))
    return as_file(folder, [folder / "a", folder / "b"])


@pytest.fixture(scope="module")
def seven(tmp_path_factory):
    """Seven runs of twelve turns. The second loses the clip at q2, and the last at q9."""
    folder = tmp_path_factory.mktemp("seven")
    ledger = ledger_of({f"q{n}": ("rain", "snow") for n in range(12)})
    for number, name in enumerate(NAMES):
        fatal = {1: 2, 6: 9}.get(number, 99)
        turns = [
            Turn(f"q{n}", "snow", after=confirmed("B"))
            if n == fatal
            else Turn(f"q{n}", "rain", after=undecided("A", "B"), reason="Drops run down.", evidence=(1, 2))
            for n in range(min(12, fatal + 1))
        ]
        write_run(folder / name, {"c": Clip(turns)}, ledger=ledger, charts=("A", "B"), seed=number)
    rows = [f"c,q{n},rain,A" for n in range(12)]
    (folder / "gold.csv").write_text("\n".join(["clip,question,value,chart", *rows]))
    return as_file(folder, [folder / name for name in NAMES], gold=folder / "gold.csv")


class TestOverview(InChromium):
    def test_it_follows_the_systems_dark_mode_and_says_that_a_file_is_a_snapshot(self, page, url):
        page.goto(url)
        expect(page.locator(".freshness")).to_have_text("Snapshot")
        brightness = {}
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
            brightness[scheme] = sum(map(int, re.findall(r"\d+", colour)[:3]))
        assert brightness["dark"] < 200 < 600 < brightness["light"]

    def test_a_run_stopped_by_a_402_says_why_and_what_is_missing(self, page, place):
        """With one label, all that gold has is answered, and the bar is still not full."""
        place.furnish(clips=1)
        broke = Fault(containing="part 2", delay=0.3, status=402, body={"error": {"message": "No credit"}})
        with ScriptedServer(
            reply=lambda _: {"status": "observed", "value": "rain"}, faults=[broke]
        ) as server:
            place.run(f"--base-url={server.url}", "--no-canary", status=3)
        for labelled in (1, 3):
            rows = [f"clip00,q{n},rain" for n in range(labelled)]
            (gold := place.folder / "gold.csv").write_text("\n".join(["clip,question,value", *rows]))
            page.goto(as_file(place.folder, [place.out], gold=gold))
            green, bar = (page.locator(f".answers {part}").bounding_box() for part in (".bar .good", ".bar"))
            assert green["width"] < 0.7 * bar["width"]
            expect(page.locator(".run .badge")).to_have_text("incomplete")
            expect(page.locator(".stop")).to_contain_text("402 (No credit)")
            expect(page.locator(".failure")).to_contain_text("1 failure")
            expect(page.locator(".warning").first).to_contain_text("0 of 1")
        assert page.locator(".warning").all_inner_texts() == list(score(place.out, gold).warnings)
        expect(page.locator(".answers .figure")).to_have_text("2 of 2 answers correct")
        expect(page.locator(".lacks")).to_have_text("1 labelled item missing: 67% to 100% overall")

    def test_a_run_with_no_clips_says_so(self, page, tmp_path):
        page.goto(as_file(tmp_path, [write_run(tmp_path / "run", {})]))
        expect(page.locator(".empty")).to_have_text("There are no clips.")

    def test_filters_narrow_the_list_and_the_keys(self, page, url):
        page.goto(url)
        listed = page.locator("#clips tbody th")
        expect(page.locator(".run").first).to_contain_text("1 of 1 verdicts match gold")
        page.get_by_role("link", name="Runs disagree").click()
        expect(listed).to_have_text(["006"])
        listed.click()
        expect(page.locator(".pager")).to_contain_text("1 of 1 filtered")
        for name in ("Confusion", "b"):
            page.get_by_role("link", name=name, exact=True).click()
        page.locator(".heat a").click()
        expect(page.locator("#filters")).to_contain_text("b: lane: right for left")
        expect(listed).to_have_text(["006"])
        page.get_by_role("link", name="All", exact=True).click()
        expect(listed).to_have_count(3)
        page.get_by_role("link", name="failed 1").first.click()
        expect(listed).to_have_text(["023"])

    def test_a_shortlist_stands_apart_from_the_verdict(self, page, place):
        place.furnish(clips=1)
        (place.folder / "rules.toml").write_text(RULEBOOK.replace("chart-2", "<b>two</b>"))
        (place.folder / "gold.csv").write_text("clip,question,value,chart\nclip00,braked,gently,chart-1\n")
        with ScriptedServer(probabilities=sees) as server:
            flags = "--questions=rules.toml", "--gold=gold.csv", "--rotate", "--shortlist", "--no-canary"
            place.start(*flags, f"--base-url={server.url}").finish(0)
        page.goto(as_file(place.folder, [place.out]))
        expect(page.locator(".run .ranked")).to_contain_text("top 1 in 1 of 1 (blind 100%)")
        expect(page.locator("td .ranked")).to_contain_text(re.compile(r"verdict\):chart-1 \d+%.*<b>two</b>"))
        expect(page.locator(".ranked u")).to_have_text("chart-1")
        expect(page.locator(".figure").first).to_have_text("0 of 1 verdicts match gold")
        page.keyboard.press("ArrowRight")
        expect(page.locator(".entry").first).to_contain_text("if place is behind, not beside")
        expect(page.locator(".shortlist")).to_contain_text("token probabilities, not calibrated")
        expect(page.locator(".head")).not_to_contain_text("chart-1")
        expect(page.get_by_text("for the shortlist")).to_have_count(2)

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
        page.get_by_text("All 10 runs").click()
        expect(page.locator(".run")).to_have_count(10)
        page.reload()
        expect(page.locator(".run")).to_have_count(10)


class TestClip(InChromium):
    def test_a_turn_shows_its_story_and_the_fatal_one_stands_out(self, page, url):
        page.goto(f"{url}#clip=006")
        expect(page.get_by_text(KOREAN).first).to_be_visible()
        fatal = page.locator(".fatal")
        expect(fatal).to_contain_text("Votes: right ×2, unknown ×1")
        expect(fatal.locator("del.wanted")).to_have_text("차43-3")
        fatal.get_by_text("Prompt and reply").click()
        expect(page.locator(".prompt")).to_contain_text("What of lane?")
        expect(page.locator(".vote")).to_have_text(
            [f"Read as {said}" for said in ("right", "unknown", "right")]
        )
        expect(page.locator(".sent option:checked")).to_contain_text("b")

    def test_hostile_text_stays_text(self, page, url):
        page.goto(f"{url}#clip={quote(ODD)}&search={quote('<img src')}")
        page.get_by_text("Prompt and reply").first.click()
        for part in (".answer", ".reason", ".finding", ".reply"):
            expect(page.locator(part).first).to_contain_text(HOSTILE)
        page.keyboard.press("Escape")
        expect(page.locator(".excerpt").first).to_contain_text(HOSTILE)
        odd = (
            "run=length&cell=%&runs=9&t=x&result=constructor&page=-1&hits=x&at=*&turn=9.&measure=map&search=("
        )
        page.goto(f"{url}#clip={quote(HOSTILE)}&{odd}")
        expect(page.locator(".notice")).to_contain_text(HOSTILE)
        page.keyboard.press("Escape")
        expect(page.locator(".found")).to_contain_text("no hits")
        assert page.evaluate("window.ran") is None

    def test_late_evidence_an_empty_reply_and_nan_are_each_said(self, page, tmp_path):
        turns = [
            Turn("rounded", "x", evidence=(9, 10.05), seconds=1),
            Turn("over", "x", evidence=(9, 12)),
            Turn("after", "x", evidence=(25, 30)),
            Turn("blank", "format_error", raw=" \n"),
        ]
        run = write_run(tmp_path / "run", {"c": Clip(turns)})
        (gold := tmp_path / "gold.csv").write_text("clip,question,value\nc,over,x\n")
        url = as_file(tmp_path, [run], gold=gold)
        text = (tmp_path / "view.html").read_text("utf-8")
        nulled = re.sub(r'"(seconds|rate|ci95)":(1\.0|\[.*?\])', r'"\1":null', text)  # as NaN is written
        (tmp_path / "view.html").write_text(nulled, "utf-8")
        page.goto(url)
        expect(page.locator(".run")).to_contain_text("answers correct, – (– to –)")
        page.keyboard.press("ArrowRight")
        said = ["runs past the clip's end (10.0 s)", "past the clip's end (10.0 s)"]
        expect(page.locator(".beyond")).to_have_text(said)
        expect(page.locator('[id="0.rounded"] .foot')).to_contain_text("turn 1 · –")
        expect(page.locator('[id="0.blank"]')).to_contain_text("The reply was empty.")
        page.get_by_text("Prompt and reply").last.click()
        expect(page.locator(".reply")).to_have_text("The reply was empty.")

    @pytest.mark.parametrize(("width", "height"), [(1280, 800), (390, 844)])
    def test_seven_answers_stand_together_under_their_runs_names(self, page, seven, width, height):
        page.set_viewport_size({"width": width, "height": height})
        page.goto(seven)
        expect(page.locator("#clips td.standing")).to_have_count(7)
        assert page.evaluate("document.documentElement.scrollWidth") == width
        page.goto(f"{seven}#clip=c&turn=0.q1")
        row = page.locator('[data-spot="q1"]')
        together = row.locator(".cells" if width > 390 else ".glance")
        expect(together.locator(".whose")).to_have_text(NAMES)
        assert all(map(in_sight, [row.locator(".wording b"), *together.locator(".whose, .badge").all()]))
        assert page.evaluate("document.documentElement.scrollWidth") == width

    def test_an_eighth_run_takes_the_sevenths_place(self, page, tmp_path):
        runs = [random_run(tmp_path / f"run-{seed}", clips=2, questions=3, seed=seed)[0] for seed in range(8)]
        url = as_file(tmp_path, runs)
        page.goto(f"{url}#clip=0001")
        page.get_by_role("link", name="run-7").click()
        expect(page.locator(".head h3")).to_have_text([f"run-{seed}" for seed in (*range(6), 7)])
        page.goto(f"{url}#clip=0000&runs=0,1&turn=7.q2")
        page.locator('[id="0.q1"]').get_by_text("Prompt and reply").click()
        page.reload()
        expect(page.locator(".head h3")).to_have_text(["run-0", "run-1", "run-7"])

    @pytest.mark.parametrize("width", [1280, 390])
    def test_f_visits_each_fatal_turn_in_sight_whatever_it_types(self, page, seven, width):
        page.set_viewport_size({"width": width, "height": 700})
        page.goto(f"{seven}#clip=c")
        expect(page.locator(".fatal")).to_have_count(2)
        keyboard = page.context.new_cdp_session(page)
        for key, turn in (("f", "1.q2"), ("F", "6.q9"), ("ㄹ", "1.q2")):
            keyboard.send("Input.dispatchKeyEvent", {"type": "keyDown", "code": "KeyF", "key": key})
            expect(cell := page.locator(f'[id="{turn}"]')).to_be_focused()
            assert in_sight(cell)

    def test_a_prompt_opens_at_its_question_and_can_be_enlarged_and_copied(self, page, place):
        place.furnish(clips=1, questions=1)
        with ScriptedServer() as server:
            place.run(f"--base-url={server.url}", "--no-canary")
        copies = [shutil.copytree(place.out, place.folder / f"copy-{n}") for n in range(6)]
        url = as_file(place.folder, [place.out, *copies])
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.goto(f"{url}#clip=clip00")
        page.get_by_text("Prompt and reply").nth(5).click()
        expect(asked := page.locator(".asked")).to_have_text("What falls in part 0?")
        box = page.locator(".prompt")
        assert box.evaluate("box => box.scrollTop") > 0
        assert in_sight(asked)
        page.get_by_text("Enlarge").click()
        page.reload()
        expect(large := page.locator("dialog .prompt")).to_be_visible()
        assert large.bounding_box()["width"] > 1.5 * box.first.bounding_box()["width"] > 500
        assert in_sight(asked.last)
        page.locator("dialog").get_by_label("Copy the prompt").click()
        expect(page.get_by_text("Copied")).to_be_visible()
        copied = page.evaluate("navigator.clipboard.readText()")
        assert all(text in copied for text in server.requests[-1].texts)
        page.keyboard.press("Escape")
        expect(page.locator("dialog")).to_have_count(0)
        expect(asked).to_be_visible()
