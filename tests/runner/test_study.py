"""What a ``[grid]`` means, before anything runs."""

import json
import logging
from pathlib import Path

import msgspec
import pytest

from cliphive.contracts.errors import SetupError
from cliphive.runner import Experiment
from cliphive.runner.batch.cells import open_cells
from cliphive.runner.prepare import Files
from cliphive.runner.private import hidden_settings, public, restored
from cliphive.runner.slurm.script import job_experiment
from cliphive.runner.study import cells_of

from tests.support.runs import write_run

MINE = "async def mine(clip, cap: int = 5):\n    await clip.interview()\n"


@pytest.fixture
def load(command):
    def load(text, **flags):
        Path("mine.py").write_text(MINE)
        Path("study.toml").write_text(f'clips = "clips"\nquestions = "questions.json"\n{text}')
        return Experiment.load("study.toml", **flags)

    return load


async def cells(experiment):
    async with open_cells(experiment, Files()) as (found, _):
        return {each.cell.name: each.inputs.experiment for each in found}


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('[grid]\nstrategies = ["direct"]\nmodels = ["org/a", "org/b"]', ["a_direct", "b_direct"]),
        ('[grid]\nseed = [1, 2]\nprompts = ["g1"]\nn = [3]', ["g1_n-3_seed-1", "g1_n-3_seed-2"]),
        ('[grid]\nmodels = ["one/x", "two/x"]', ["x", "x-"]),
        ("[grid]\nFrame-Side = ['320', 448]", ["frame_side-320", "frame_side-448"]),
        ("[grid]\nburn_in = [false, true]", ["burn_in-false", "burn_in-true"]),
        ("[grid]\nconcurrency = [1, 2]", ["concurrency-1", "concurrency-2"]),
        ('[grid]\nmode = "one axis"\nn = [1, 5]\nlanguage = "ko"', ["base", "n-5", "language-ko"]),
        ('[grid]\nmode = "one-axis"\nmodels = ["org/a", "org/b"]\nn = [3]', ["base", "model-b", "n-3"]),
        ('model = "m"\n[grid]\nmode = "one-axis"\nprompts = ["g2", "g3"]', ["base", "prompts-g2"]),
        ('[grid.cells.plain]\n[grid.cells.G2F8]\nprompts = "g2"\nvideo = "full"\nfps = 8', ["plain", "G2F8"]),
        (
            '[grid]\nstrategies = ["direct", "mine.py:mine"]\nparameters.cap = [1, 2]',
            ["direct", "mine.py-mine_cap-1", "mine.py-mine_cap-2"],
        ),
        (
            '[grid]\nvideo = ["frames-2", "full"]\nfps = [0.5, 2]',
            ["video-frames-2", "fps-0.5_video-full", "fps-2_video-full"],
        ),
    ],
)
async def test_cells_are_named_by_their_settings_and_none_repeats_another(load, text, names):
    found = list(await cells(load(text)))
    assert [name[:-6] if name.startswith("x-") else name for name in found] == names


@pytest.mark.parametrize(
    ("grid", "names"),
    [
        ('strategies = ["direct", "chunked"]\nkeep_frames = [1, 2]', "direct chunked_keep_frames-1"),
        ('video = ["frames-2", "full"]\nfps = [1, 2]', "video-frames-2 fps-1_video-full"),
        ("fps = [1, 2]", "fps-1"),  # the server's model may be shown the full video
    ],
)
async def test_none_repeats_another_though_only_the_server_knows_its_model(load, grid, names):
    *found, _ = await cells(load(f'base_url = "http://127.0.0.1:1/v1"\n[grid]\n{grid}'))
    assert found == names.split()


async def test_a_cell_has_its_own_values_and_the_experiments_others(load):
    text = 'host = "runpod"\nmodel = "m"\nn = 3\n[runpod]\ndisk_gb = 99\n[grid]\nmode = "one-axis"\n'
    found = await cells(load(text + 'runpod.GPUs = ["H100"]\nbase_url = ["http://127.0.0.1:1/v1"]'))
    base, pod, attached = found.values()
    assert (pod.runpod.gpus, pod.runpod.disk_gb, pod.n) == (("H100",), 99, 3)
    assert (base.host, "H100" not in base.runpod.gpus, attached.host) == ("runpod", True, None)


@pytest.mark.parametrize("mode", ["product", "one-axis"])
async def test_a_named_cell_has_the_first_listed_model_and_not_the_embedded_one(load, mode):
    found = await cells(load(f'[grid]\nmode = "{mode}"\nmodels = ["org/a", "org/b"]\n[grid.cells.x]\nn = 3'))
    assert [each.model for each in found.values()] == ["org/a", "org/b", "org/a"]


async def test_a_cell_may_have_its_own_clips_and_language(load):
    Path("study.toml").write_text(
        'clips = "clips"\n[grid]\nlanguage = ["en", "ko"]\nids = ["clip00", "clip01"]'
    )
    async with open_cells(Experiment.load("study.toml"), Files()) as (found, _):
        seen = [(*each.paths, each.inputs.questions.ledger.questions[0].text.isascii()) for each in found]
    assert seen == [("clip00", True), ("clip00", False), ("clip01", True), ("clip01", False)]


@pytest.mark.parametrize(
    ("text", "flags", "names"),
    [
        ("[grid]\nn = [1, 3]\nseed = [1, 2]", {"n": 3}, ["n-3_seed-1", "n-3_seed-2"]),
        ("[grid.cells.a]\nn = 3\n[grid.cells.b]\nn = 5\n[grid.cells.c]", {"n": 5}, ["b"]),
        ("[grid.cells.a]\nn = 3\n[grid.cells.b]\nn = 5", {"seed": 5}, ["a", "b"]),
        (
            '[grid]\nstrategies = ["direct", "mine.py:mine"]\nparameters.cap = [1, 2]',
            {"strategy": "direct"},
            ["direct"],
        ),
        ('strategy = "mine.py:mine"\n[grid.parameters]\ncap = [1, 2]', {"parameters": "cap=2"}, ["cap-2"]),
    ],
)
async def test_a_flag_picks_cells(load, text, flags, names):
    assert list(await cells(load(text, **flags))) == names


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[grid]\nfsp = [1]", r"study.toml, \[grid\].*Did you mean .fps"),
        ("[grid]\nn = [1, 0]", r"study.toml, \[grid\], `n`: expected a whole number >= 1"),
        ('[grid]\nmode = "all"', 'Write "product" or "one-axis"'),
        ("[grid]\nspend_cap = [1, 2]", "spend_cap holds for the whole study"),
        ("[grid]\nslurm.cpus = [1, 2]", "slurm.cpus holds for the whole study"),
        ('[grid]\nhost = ["slurm"]', "host holds for the whole study"),
        ('[grid]\nmodels = ["a"]\nmodel = ["b"]', "model is listed twice"),
        ('[grid.cells."../up"]\nn = 2', "cannot be a cell"),
        ("[grid.cells.logs]\nn = 2", "cannot be a cell"),
        ("[grid]\nparameters = [{cap = 1}, {cap = 2}]", "a list of its own, as parameters.cap"),
        ("[grid]\nn = [1, 3]\ntemperature = [0, 0.5]", "In the cell n-3_temperature-0 of .grid.: --n 3"),
        ("[grid]\ncells = [1]", "cannot be a cell"),
        ("[grid]\nfps = [2, 8]", "In no cell of .grid. has fps an effect: it has none under --video frames"),
        ('[grid]\nmode = "one-axis"\nvote = ["unanimous"]', "none without --n"),
        ('strategy = "mine.py:mine"\n[grid]\nparameters.cpa = [1, 2]', "Did you mean .cap"),
        ("[parameters]\ncap = 1\n[grid]\nn = [1, 3]", "parameters.cap an effect"),
        (
            'serve_cmd = "x {port}"\n[grid.cells.a]\nmodel = "a"\n[grid.cells.b]\nmodel = "b"',
            "Put {model} in it",
        ),
        (f"[grid]\nseed = {list(range(40))}\nn = {list(range(1, 40))}", "over 1000 cells"),
    ],
)
async def test_a_wrong_grid_is_refused(load, text, said):
    with pytest.raises(SetupError, match=said):
        await cells(load(text))


async def test_a_secret_in_a_grid_is_in_no_file_or_name_and_still_reaches_the_job(load, monkeypatch):
    commands = [f"serve --api-key hunter2-{n} --port {{port}} -t {n}" for n in range(2)]
    experiment = load(f"[grid]\nserve_cmd = {json.dumps(commands)}\nrunpod.env.HF_TOKEN = ['hunter2-hf']")
    public(experiment).save(Path("saved.json"))
    assert "hunter2" not in Path("saved.json").read_text() + "".join(await cells(experiment))
    with pytest.raises(SetupError, match="hidden"):
        restored(Experiment.load("saved.json"))
    for name, value in hidden_settings(experiment).items():
        monkeypatch.setenv(name, value)
    assert restored(Experiment.load("saved.json")) == experiment


def test_a_container_serves_each_model_with_its_own_flags(load):
    Path("vllm.sif").touch()
    text = 'host = "slurm"\n[slurm]\nimage = "vllm.sif"\n[grid.cells.a]\nmodel = "allenai/Molmo2-8B"\n'
    inside = job_experiment(load(text + '[grid.cells.b]\nmodel = "Qwen/Qwen3-VL-8B-Instruct"'))
    molmo, qwen = (inside.overridden(cell.overrides).serve_cmd for cell in cells_of(inside))
    assert "vllm serve allenai/Molmo2-8B" in molmo
    assert ("--trust-remote-code" in molmo, "--trust-remote-code" in qwen) == (True, False)


@pytest.mark.parametrize(("folder", "is_released"), [("moved", False), ("run/round-2", True)])
def test_a_jobs_run_folder_stays_on_slurm(load, folder, is_released):
    inside = msgspec.to_builtins(job_experiment(load('host = "slurm"\nmodel = "m"')))
    if is_released:
        del inside["slurm"]["in_job"]
        Path("run/slurm").mkdir(parents=True)
    write_run(folder, {}, experiment=inside)
    assert (inside["host"], Experiment.load(folder).host) == ("vllm", "slurm")
    assert not Experiment.load(folder, host="vllm").slurm.in_job


@pytest.mark.parametrize("flags", [{"base_url": "http://gpu7:8000/v1"}, {"serve_cmd": "serve {port}"}])
def test_only_host_takes_an_experiment_out_of_its_job_and_says_so(load, flags, caplog):
    caplog.set_level(logging.WARNING, "cliphive")
    assert load('host = "slurm"\nserve_cmd = "old {port}"', **flags).host == "slurm"
    assert caplog.messages == []
    here = load('host = "slurm"', host="local", **flags)
    assert (here.host, {name: getattr(here, name) for name in flags}) == (None, flags)
    assert load('host = "slurm"', host="vllm").host == "vllm"
    assert ["on this machine, with no job" in each for each in caplog.messages] == [True, True]
