"""The batch script and the experiment that it runs, without a cluster."""

import json
import re
import shlex

import pytest
import trio

from cliphive.contracts.errors import SetupError
from cliphive.contracts.profile import Profile
from cliphive.runner import Experiment
from cliphive.runner.hosts import launch_flags
from cliphive.runner.slurm import job_states, launch
from cliphive.runner.slurm.resources import with_resources
from cliphive.runner.slurm.script import job_experiment
from cliphive.serve.hosts.vllm import COMPACT_JSON


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("PATH", str(tmp_path / "no-slurm"))
    defaults = {"host": "slurm", "model": "org/model", "out": tmp_path / "run"}
    return lambda **settings: Experiment.load(None, **defaults | settings)


async def script_of(experiment):
    said = []
    assert await launch(experiment, dry_run=True, detach=False, say=said.append) == 0
    return "\n".join(said)


async def test_a_dry_run_prints_the_canary_and_the_array_and_writes_nothing(load, tmp_path):
    slurm = {"tasks": 8, "parallel": 2, "setup": ["module load cuda"], "options": ["--qos=long"]}
    script = await script_of(load(slurm=slurm, shards=4))
    for line in ("--array=0-7%2", "--gres=gpu:1", "--signal=B:USR1@90", "--qos=long"):
        assert f"#SBATCH {line}\n" in script
    assert script.count("module load cuda") == 2
    assert '--shard "$SLURM_ARRAY_TASK_ID/8" --shards 4 --no-canary' in script
    assert list(tmp_path.iterdir()) == []
    await trio.run_process(["/bin/bash", "-n"], stdin=script.encode())


@pytest.mark.parametrize(("image", "program"), [("my vllm.sif", "apptainer"), ("my vllm.sqsh", "srun")])
def test_a_container_gets_json_flags_intact(load, tmp_path, image, program):
    flag = json.dumps({"video": {"num_frames": -1, "fps": 4}})
    (tmp_path / "profile.toml").write_text(f"vllm_args = ['--media-io-kwargs', '{flag}']")
    (tmp_path / image).touch()
    inside = job_experiment(load(profile=tmp_path / "profile.toml", slurm={"image": str(tmp_path / image)}))
    words = shlex.split(inside.serve_cmd)
    assert (inside.host, words[0], words[-1]) == (None, program, "{port}")
    assert words[words.index("vllm") :][:3] == ["vllm", "serve", "org/model"]
    assert flag in words
    assert any(word.endswith(str(tmp_path / image)) for word in words)


@pytest.mark.parametrize(
    ("container", "folder_flag"), [("pyxis", "--container-workdir"), ("apptainer", "--pwd")]
)
async def test_a_container_finds_a_relative_model_and_the_hubs_cache(
    load, tmp_path, monkeypatch, container, folder_flag
):
    for name in ("work", "model", "hub"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    experiment = load(model="../model", slurm={"image": "vllm/vllm-openai:v0.28.0", "container": container})
    command = job_experiment(experiment).serve_cmd
    for name in ("work", "model", "hub"):
        assert f"{tmp_path / name}:{tmp_path / name}" in command
    assert f"{folder_flag}={tmp_path / 'work'} " in command
    assert "env PYTHONNOUSERSITE=1 vllm serve ../model " in command
    assert bool(re.search("--container-writable.*--container-env=.*HF_HUB_CACHE", command)) == (
        container == "pyxis"
    )
    assert f"export HF_HUB_CACHE={tmp_path / 'hub'}\n" in await script_of(experiment)


@pytest.mark.parametrize("container", ["pyxis", "apptainer"])
def test_the_flags_that_cliphive_adds_are_in_no_condition(load, container):
    experiment = load(slurm={"image": "vllm/vllm-openai:v0.35.0", "container": container})
    inside = job_experiment(experiment)
    assert COMPACT_JSON in inside.serve_cmd
    assert launch_flags(inside, Profile()) == launch_flags(experiment, Profile()) == ""


@pytest.mark.parametrize(
    ("settings", "asked"),
    [
        ({}, ["--cpus-per-task=8", "--mem=48G"]),
        ({"slurm": {"gpus": "a100:2"}}, ["--cpus-per-task=16", "--mem=96G"]),
        ({"slurm": {"cpus": 3, "options": ["--mem-bind=local"]}}, ["--cpus-per-task=3", "--mem=48G"]),
        ({"slurm": {"options": ["--mem-per-gpu=9G", "-c 2"]}}, []),
        ({"slurm": {"options": ["--exclusive"]}}, []),
        ({"base_url": "http://127.0.0.1:1/v1"}, []),
    ],
)
async def test_a_job_that_starts_vllm_asks_for_the_cpus_and_memory_left_open(load, settings, asked):
    assert re.findall(r"#SBATCH (--(?:cpus-per-task|mem)=.*)", await script_of(load(**settings))) == asked


@pytest.mark.parametrize(
    ("accepts", "given", "lines"),
    [
        (lambda slurm: slurm.memory is None, (8, None), 1),  # a site that forbids --mem
        (lambda slurm: False, (8, "48G"), 0),  # the nodes are down, say
    ],
)
def test_only_what_slurm_refuses_is_given_up(load, accepts, given, lines):
    said = []
    slurm = with_resources(load(), lambda trial: accepts(trial.slurm), said.append).slurm
    assert ((slurm.cpus, slurm.memory), len(said)) == (given, lines)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model": None}, "needs --model"),
        ({"slurm": {"tasks": 2}, "shard": "0/3"}, "Give only one"),
        ({"slurm": {"image": "absent.sif"}}, "not a file"),
        ({"slurm": {"options": ["--array=0-3"]}}, "sets itself"),
        ({"slurm": {"partition": "a\nsleep 1"}}, "one line"),
        ({"slurm": {"minutes": 5, "warning_seconds": 300}}, "no time to work"),
    ],
)
async def test_settings_that_cannot_work_are_refused(load, settings, words):
    with pytest.raises(SetupError, match=words):
        await script_of(load(**settings))


async def test_without_slurm_a_launch_is_refused_and_status_still_works(load, tmp_path):
    with pytest.raises(SetupError, match="login node"):
        await launch(load(), dry_run=False, detach=False, say=print)
    folder = tmp_path / "run" / "slurm" / "cliphive-1"
    folder.mkdir(parents=True)
    (folder / "run.sh").touch()
    (folder / "0.status").write_text("3\n")
    unknown, ended = job_states(tmp_path / "run")
    assert "not known" in unknown
    assert ended == "task 0 ended with status 3"


async def test_a_job_asks_for_a_gpu_for_each_replica(load):
    assert "#SBATCH --gres=gpu:4\n" in await script_of(load(replicas=4))


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"slurm": {"gpus": "a100:2"}}, "Set gpus = 4"),
        ({"slurm": {"gpus": 4}, "serve_cmd": "vllm serve m -tp 2 --port {port}"}, "Set gpus = 8"),
        ({"slurm": {"image": "vllm/vllm-openai"}}, "Under pyxis"),
    ],
)
def test_replicas_that_a_job_could_not_start_are_refused_before_it_is_submitted(load, settings, said):
    with pytest.raises(SetupError, match=said):
        job_experiment(load(replicas=4, **settings))
