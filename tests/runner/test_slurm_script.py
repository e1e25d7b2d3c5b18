"""The batch script and the experiment that it runs, without a cluster."""

import json
import shlex

import pytest
import trio

from cliphive.contracts.errors import SetupError
from cliphive.runner import Experiment
from cliphive.runner.slurm import job_states, launch
from cliphive.runner.slurm.script import job_experiment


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
