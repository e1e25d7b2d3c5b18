"""A run replaces, cuts and adds to no file that cliphive did not write."""

from pathlib import Path

import pytest

from cliphive.contracts.errors import SetupError
from cliphive.runner import Experiment, open_runner
from cliphive.runner.inputs.engines import SAMPLE_RULEBOOK
from cliphive.runner.testing import ScriptedServer

SAMPLE = SAMPLE_RULEBOOK.read_text(encoding="utf-8")
OTHER = SAMPLE.replace("?", "??", 1)


@pytest.fixture
def run(command):
    """Runs one clip into ``study``. With ``refused`` it ends at the server's door, with no reply."""

    def run(*flags, refused=False):
        with ScriptedServer(api_key="another" if refused else None) as server:
            own = ("--clips", "clips", "--ids", "clip00", "--strategy", "direct", "--no-canary")
            return command("run", *flags, *own, "--base-url", server.url, "--out", "study")

    return run


def put(name, text):
    path = Path("study", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def contents():
    return {path: path.read_bytes() for path in Path("study").rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "name",
    [
        "rulebook.toml",
        "manifest.json",
        "records/0-of-1.jsonl",
        "logs/server.log",
        "logs/runner.log",
        "logs/canary-0-of-1.jsonl",
        "logs/shard-0-of-1.0.json",
    ],
)
def test_a_users_file_under_one_of_a_runs_names_is_left_and_named(run, name):
    put(name, '{"mine": true}')
    before = contents()
    outcome = run()
    assert (outcome.status, contents()) == (2, before)
    assert f"{name} is not known to be cliphive's" in outcome.err


@pytest.mark.parametrize("name", ["rulebook.toml", "records/0-of-1.jsonl"])
async def test_a_service_leaves_it_too(command, name):
    path = put(name, "# mine")
    with ScriptedServer() as server, pytest.raises(SetupError, match="not known to be cliphive's"):
        async with open_runner(Experiment.load(base_url=server.url, out="study", questions="questions.json")):
            pass
    assert (path.read_text(), server.requests) == ("# mine", [])


def test_other_files_are_in_nobodys_way(run):
    put("notes.txt", "mine"), put("logs/train.log", "mine"), put("media/cover.jpg", "mine")
    before = contents()
    assert run().status == 0
    assert before.items() <= contents().items()


def test_a_grid_may_lie_beside_the_users_rulebook(run):
    path = put("rulebook.toml", "# mine")
    Path("grid.toml").write_text('[grid]\nstrategies = ["direct"]')
    assert [run("grid.toml").status for _ in range(2)] == [0, 0]
    assert path.read_text() == "# mine"


def test_the_rulebook_in_use_may_lie_in_the_run_folder_and_stays_the_users(run):
    path = put("rulebook.toml", OTHER)
    inode = path.stat().st_ino
    assert "401" in run("--engine", path, refused=True).err
    assert "not known to be cliphive's" in run().err
    assert run("--engine", path).status == 0
    assert (path.stat().st_ino, path.read_text(encoding="utf-8")) == (inode, OTHER)


def test_a_runs_own_copy_follows_its_rules_until_the_user_edits_it(run):
    copy = Path("study/rulebook.toml")
    Path("other.toml").write_text(OTHER, encoding="utf-8")
    assert "401" in run(refused=True).err
    assert "401" in run("--questions", "questions.json", refused=True).err
    assert not copy.exists()
    assert "401" in run(refused=True).err
    assert "401" in run("--engine", "other.toml", refused=True).err
    assert copy.read_text(encoding="utf-8") == OTHER

    put("rulebook.toml", edited := OTHER + "\n# my note\n")
    assert "not known to be cliphive's" in run().err
    assert run("--engine", "other.toml").status == 0
    assert copy.read_text(encoding="utf-8") == edited
