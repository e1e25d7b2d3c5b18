"""The manual's commands really run, against the scripted server, and what it names exists."""

import re
from importlib import import_module
from pathlib import Path

import pytest

import cliphive.runner
from cliphive.runner.testing import ScriptedServer

from tests.support.pages import blocks, commands_of
from tests.support.paths import ROOT

DOCS = ROOT / "docs"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.rglob("*.md"))]
FIRST_RUN, STAGES = "docs/tutorial/first-run.md", "docs/how-to/stages.md"
SHORTLIST = "docs/how-to/shortlist.md"


def links_of(page):
    """Each link within the project, as its file and its anchor."""
    links = [link.partition("#") for link in re.findall(r"\]\(([^)\s]+)", page.read_text())]
    return [
        ((page.parent / path).resolve() if path else page, anchor)
        for path, _, anchor in links
        if "://" not in path
    ]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", ["README.md", FIRST_RUN, STAGES, SHORTLIST])
def test_the_commands_of_a_page_succeed_in_order(page, command):
    Path("gold.csv").write_text(blocks(ROOT / FIRST_RUN, "csv")[-1])
    Path("runner").symlink_to(ROOT / "runner")
    commands = commands_of(ROOT / page)
    assert len(commands) >= 5
    with ScriptedServer() as server:
        for arguments in commands:
            fewer = ["--ids", "s01,s02"] if page in (STAGES, SHORTLIST) and arguments[0] == "run" else []
            asks = arguments[0] in ("run", "canary", "doctor") and "--base-url" not in arguments
            outcome = command(*arguments, *fewer, *(["--base-url", server.url] if asks else []))
            assert outcome.status == 0, (arguments, outcome.err)


def test_the_tutorial_shows_the_questions_that_init_writes(command):
    command("init", "mine", "--own-questions")
    assert Path("experiments/mine-questions.csv").read_text() == blocks(ROOT / FIRST_RUN, "csv")[0]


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_named_source_files_exist(page):
    broken = [
        (path, anchor)
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]
    sources = re.findall(
        r"`((?:runner|actors|serve|contracts|tools|tests|examples)/[\w./-]*)`", page.read_text()
    )
    assert broken + [source for source in sources if not (ROOT / source).exists()] == []


def test_the_index_lists_every_page():
    listed = {path for path, _ in links_of(DOCS / "README.md")}
    assert listed == set(DOCS.rglob("*.md")) - {DOCS / "README.md"}


def test_pages_that_the_source_names_exist():
    folders = ("actors", "benchmarks", "contracts", "examples", "runner", "serve", "tools")
    files = [
        path for folder in folders for kind in ("py", "toml") for path in (ROOT / folder).rglob(f"*.{kind}")
    ]
    named = {page for path in files for page in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text())}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_the_public_names_exist_and_the_list_is_whole():
    rows = re.findall(
        r"^\| `(cliphive[\w.]*)` \|(.*)", (DOCS / "reference/library.md").read_text(), re.MULTILINE
    )
    public = {module: re.findall(r"`(\w+)`", names) for module, names in rows}
    assert sorted(public["cliphive.runner"]) == sorted(cliphive.runner.__all__)
    assert {"cliphive.runner.replay", "cliphive.serve.hosts.guarded"} <= public.keys()
    for module, names in public.items():
        for name in names:
            assert hasattr(import_module(module), name) or import_module(f"{module}.{name}")


def test_the_manuals_strategy_runs(command):
    Path("mine.py").write_text(blocks(DOCS / "how-to/extending.md", "python")[0])
    own = ("--clips=clips", "--questions=questions.json", "--strategy=mine.py:describe_then_map")
    with ScriptedServer() as server:
        outcome = command("run", *own, "--no-canary", "--base-url", server.url)
    assert outcome.status == 0, outcome.err
