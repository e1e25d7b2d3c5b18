from pathlib import Path

import pytest

from cliphive.contracts.errors import SetupError
from cliphive.runner import Experiment


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "experiments").mkdir()

    def write(text, name="mine"):
        (tmp_path / "experiments" / f"{name}.toml").write_text(text)

    return write


def test_a_name_in_the_working_folder_outranks_the_built_in_one(write):
    assert "sample clips" in Experiment.load("probe12").description
    write("n = 3", name="probe12")
    experiment = Experiment.load("probe12")
    assert (experiment.n, experiment.clips, experiment.name) == (3, None, "probe12")


def test_keywords_override_the_file_and_none_does_not(write):
    write("n = 3\nstall = 7")
    experiment = Experiment.load("mine", n="5", stall=None, out=Path("runs/a"))
    assert (experiment.n, experiment.stall, experiment.out) == (5, 7, str(Path.cwd() / "runs/a"))


def test_a_keyword_at_its_default_still_overrides(write):
    write("n = 3")
    assert Experiment.load("mine", n=1).n == 1


def test_paths_count_from_the_file_then_from_the_working_folder(write, tmp_path):
    (tmp_path / "clips").mkdir()
    (tmp_path / "experiments" / "q.json").touch()
    (tmp_path / "experiments" / "own.j2").touch()
    write('clips = "clips"\nquestions = "q.json"\n[grid]\nprompts = ["g3", "own.j2"]')
    experiment = Experiment.load("mine")
    assert experiment.clips == str(tmp_path / "clips")
    assert experiment.questions == str(tmp_path / "experiments" / "q.json")
    assert experiment.grid == {"prompts": ["g3", str(tmp_path / "experiments" / "own.j2")]}


def test_a_strategy_file_counts_from_the_file(write, tmp_path):
    (tmp_path / "experiments" / "own.py").touch()
    write('strategy = "own.py:twice"')
    assert Experiment.load("mine").strategy == f"{tmp_path}/experiments/own.py:twice"


def test_ids_may_be_a_list(write):
    write('ids = ["006", 23]')
    assert Experiment.load("mine").ids == "006,23"


def test_a_flag_replaces_the_files_other_way_of_saying_it(write):
    write('host = "vllm"\nengine = "sample"')
    experiment = Experiment.load("mine", base_url="http://127.0.0.1:1", questions="q.json")
    assert (experiment.host, experiment.engine) == (None, None)


def test_moving_to_slurm_keeps_the_files_own_server(write):
    write('serve_cmd = "serve {port}"')
    assert Experiment.load("mine", host="slurm").serve_cmd == "serve {port}"


def test_the_samples_gold_does_not_follow_other_clips(write):
    assert Experiment.load("probe12").gold is not None
    experiment = Experiment.load("probe12", clips=".")
    assert (experiment.gold, experiment.gates, experiment.description) == (None, (), "")


def test_a_saved_experiment_loads_as_it_was(write, tmp_path):
    experiment = Experiment.load("probe12", n=3, out="runs/x", shard="1/4", no_canary=True)
    experiment.save(tmp_path / "saved.json")
    assert Experiment.load(tmp_path / "saved.json") == experiment


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"stal": 3}, "stall"),
        ({"host": "runpd"}, "runpod"),
        ({"shard": "4/4"}, "0 to N-1"),
        ({"deadline": "nan"}, "deadline"),
        ({"stall": 0}, "stall"),
        ({"n": 0}, "n"),
        ({"out": " "}, "--out"),
        ({"base_url": "http://127.0.0.1:1", "host": "vllm"}, "only one"),
        ({"rounds": 2}, "--gold"),
        ({"rounds": 2, "gold": "gold.csv", "shard": "0/2"}, "--shards"),
    ],
)
def test_a_wrong_setting_is_named(settings, words):
    with pytest.raises(SetupError, match=words):
        Experiment.load(None, **settings)


@pytest.mark.parametrize("name", ["base_url", "engine"])
@pytest.mark.parametrize("url", ["http://me:hunter22@127.0.0.1:1", "http://127.0.0.1:1/?key=hunter22"])
def test_an_address_with_a_secret_is_refused_without_repeating_it(name, url):
    with pytest.raises(SetupError) as refusal:
        Experiment.load(None, **{name: url})
    assert "hunter22" not in str(refusal.value)


def test_an_unknown_experiment_gets_the_nearest_name(write):
    with pytest.raises(SetupError, match="probe12"):
        Experiment.load("prob12")


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [(b'{"format_version": 2}', "Upgrade cliphive"), (b"{", "cannot be read"), (b'"\xff"', "cannot be read")],
)
def test_a_run_folder_that_stands_for_an_experiment_is_checked_like_any_other(tmp_path, manifest, cause):
    (tmp_path / "manifest.json").write_bytes(manifest)
    with pytest.raises(SetupError, match=cause):
        Experiment.load(tmp_path)
