"""The study of the tutorial, by its own file and commands."""

import json
import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from cliphive.runner import read_run

from tests.support.browser import find_chromium, open_chromium
from tests.support.pages import blocks, commands_of, stand_ins
from tests.support.paths import ROOT

PAGE = ROOT / "docs/tutorial/study.md"
CELLS = ["base", "prompts=g1", "prompts=g2", "fps=2", "fps=8", "frame_side=320", "n=5", "language=ko"]


@pytest.mark.browser
@pytest.mark.skipif(find_chromium() is None and not os.environ.get("CI"), reason="Chromium is not installed")
def test_one_file_and_two_commands_give_the_table_and_the_plot_with_one_boot(command, monkeypatch):
    monkeypatch.setenv("PATH", stand_ins(Path("bin")))
    Path("runner").symlink_to(ROOT / "runner")
    # The scripted server does not count tokens as that model's profile expects.
    study = blocks(PAGE, "toml")[0].replace("nvidia/Cosmos-Reason2-8B", "org/model")
    Path("study.toml").write_text(f'ids = "s01,s02,s03"\n{study}')
    run, view, *others = commands_of(PAGE)

    ran = command(*run)
    assert (ran.status, command(*view).status) == (0, 0), ran.err
    assert Path("boots").read_text() == "org/model\n"
    assert [cell for cell in CELLS if f"\n{cell} " not in ran.out.replace("\n ", "\n")] == []
    with open_chromium() as browser:
        page = browser.new_page()
        page.goto(Path("study.html").absolute().as_uri())
        expect(page.locator(".plot").first.locator(".name b")).to_have_text(CELLS)
        expect(page.locator(".plot").first.locator(".whisker")).to_have_count(len(CELLS) - 1)
    rows = json.loads(command("score", "runs/study", "--json").out)["grid"]
    assert [row["name"] for row in rows] == CELLS
    assert all("items" in row["differences"] for row in rows[1:])

    for arguments in others:
        outcome = command(*arguments)
        assert outcome.status == 0, (arguments, outcome.err)
        assert "no fair test" not in outcome.out
    assert list(read_run("runs/notes").clips) == list(read_run("runs/control").clips) != []
    assert "only improve" in command("compare", "runs/study/n-5", "runs/notes", "--paired").out
