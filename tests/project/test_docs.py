"""The manual's commands really run, against the scripted server."""

import re
import shlex
from pathlib import Path

import pytest

from cliphive.runner.testing import ScriptedServer

from tests.support.paths import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands_of(page):
    lines = [
        line.removeprefix("python3 tools/env.py ")
        for block in blocks(page, "sh")
        for line in block.splitlines()
    ]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("cliphive ")]


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/study.md"])
def test_the_commands_of_a_page_succeed_in_order(page, command):
    Path("gold.csv").write_text(blocks(ROOT / "docs/tutorial.md", "csv")[-1])
    Path("runner").symlink_to(ROOT / "runner")
    commands = commands_of(ROOT / page)
    assert len(commands) >= 5
    with ScriptedServer() as server:
        for arguments in commands:
            fewer = ["--ids", "s01,s02"] if page == "docs/study.md" and arguments[0] == "run" else []
            asks = arguments[0] in ("run", "canary", "doctor") and "--base-url" not in arguments
            outcome = command(*arguments, *fewer, *(["--base-url", server.url] if asks else []))
            assert outcome.status == 0, (arguments, outcome.err)


def test_the_tutorial_shows_the_questions_that_init_writes(command):
    command("init", "mine", "--own-questions")
    assert Path("experiments/mine-questions.csv").read_text() == blocks(ROOT / "docs/tutorial.md", "csv")[0]


async def test_the_readmes_python_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("clip.mp4").symlink_to(ROOT / "runner/builtin/clips/s01.mp4")
    (code,) = blocks(ROOT / "README.md", "python")
    with ScriptedServer() as server:
        body = code.replace("http://127.0.0.1:8000/v1", server.url).replace("\n", "\n    ")
        names = {}
        exec(f"async def main():\n    {body}", names)
        await names["main"]()
    assert "q_travel_direction_relation None observed" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_source_files_exist(page):
    text = page.read_text()
    links = [link for link in re.findall(r"\]\(([^)#\s]+)", text) if "://" not in link]
    sources = re.findall(r"`((?:runner|actors|serve|contracts|tools|tests|examples)/[\w./-]*)`", text)
    missing = [link for link in links if not (page.parent / link).exists()]
    assert missing + [source for source in sources if not (ROOT / source).exists()] == []
