"""What a run ends with, and the page that its last line opens."""

import os
import re

import pytest

from cliphive.runner.testing import ScriptedServer

from tests.support.browser import find_chromium, open_chromium


@pytest.fixture
def screen(place):
    """The lines of a run of three samples, whose model says the same of each."""

    def reply(request):
        said = {"day or night": "night", "colour": "white", "kind of vehicle is the nearest": None}
        for words, value in said.items():
            if words in request.question:
                return {"status": "observed" if value else "unknown", "value": value}
        return {"status": "unknown", "value": None}

    place.inputs = ["probe12", "--ids=s01,s05,s12", "--strategy=direct", "--video=before-jolt", "--out=run"]
    with ScriptedServer(reply=reply) as server:
        output = place.run("--base-url", server.url, "--no-canary")
    return [" ".join(line.split()) for line in output.splitlines()]


def test_each_clips_facts_and_each_score_beside_its_baseline(screen):
    assert "clip contact (jolt) light counterpart_colour counterpart_body verdict" in screen
    assert "s05 6.9 s night white unknown open" in screen
    figures = {
        match[1]: (match[2], match[3])
        for line in screen
        if (match := re.fullmatch(r"(.+) (\d+/\d+) \S+% \S+ to \S+% (\S+%)", line))
    }
    assert figures["contact within 0.5 s, by the jolt"] == ("3/3", "66.7%")
    assert figures["tags correct"][0] == "4/9"
    assert figures["tags abstained"] == ("3/9", "0.0%")
    assert figures["charts wrongly confirmed"] == ("0/3", "66.7%")
    assert "Next: cliphive view run" in screen


def test_a_run_of_plain_questions_ends_with_its_score_in_a_sentence(place):
    place.furnish(clips=1, questions=1)
    (place.folder / "gold.csv").write_text("clip,question,value\nclip00,q0,rain\n")
    with ScriptedServer(reply=lambda request: {"status": "observed", "value": "rain"}) as server:
        assert "Items correct: 1 of 1" in place.run(
            "--base-url", server.url, "--no-canary", "--gold=gold.csv"
        )


def test_a_model_of_the_users_own_gets_the_gates_and_no_caveat(screen):
    assert any(line.startswith("Gates, baseline: no-go") for line in screen)
    assert not any("small model" in line for line in screen)


@pytest.mark.browser
@pytest.mark.skipif(find_chromium() is None and not os.environ.get("CI"), reason="Chromium is not installed")
def test_the_viewer_opens_on_each_contact_beside_those_facts(screen, place):
    from playwright.sync_api import expect

    place.cliphive("view", "run", "--out=page.html")
    with open_chromium() as browser:
        page = browser.new_page()
        page.goto((place.folder / "page.html").as_uri())
        row = page.locator("tbody tr", has_text="s05")
        expect(row.locator(".seen")).to_have_text(re.compile(r"contact at 6\.9 s\s*night\s*white\s*unknown"))
        expect(row.locator("img")).to_have_js_property("naturalWidth", 640)
        row.click()
        page.wait_for_function("() => Math.abs(document.querySelector('video')?.currentTime - 6.9) < 0.1")
        expect(page.get_by_text("Is it day or night?")).to_be_visible()
