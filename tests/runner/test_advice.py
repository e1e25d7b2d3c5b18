"""What would be faster: the estimates against recorded runs, and advice only where it can be taken.

``data/timings.json`` is from ``python -m benchmarks.advice --record``: a canary's calls on a scripted server
with known rates, and the seconds that each piece of its advice then saved in a whole run.
"""

import dataclasses
import json
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from cliphive.contracts.model import Reply, ServerInfo
from cliphive.contracts.records import Record
from cliphive.runner import Experiment
from cliphive.runner.cli import advice
from cliphive.runner.folder.totals import Timing
from cliphive.runner.folder.workload import Work, Workload
from cliphive.runner.prepare import make_plan, open_inputs
from cliphive.runner.testing import ScriptedServer
from cliphive.serve.video import probe

RECORDED = json.loads((Path(__file__).parents[1] / "data/timings.json").read_text(encoding="utf-8"))
CALLS = msgspec.convert(RECORDED["calls"], list[Record])
VLLM = ServerInfo(kind="vllm", models=("Qwen3-VL",), frame_lists=True)
ADDRESS = "http://127.0.0.1:1/v1"  # never contacted


async def measured(calls=CALLS, server=VLLM, clips=4, start_up=0.0, **settings):
    experiment = Experiment.load("probe12", **RECORDED["settings"] | {"host": "vllm"} | settings)
    async with open_inputs(experiment) as inputs:
        plan = make_plan(inputs, "Qwen3-VL", server)
    timing = Timing()
    for call in calls:
        timing.add(call)
    return advice.Measured(
        timing=timing,
        rates=timing.workload.rates(),
        scale=clips,
        start_up=start_up,
        seconds=start_up + timing.workload.busy * clips,
        experiment=experiment,
        plan=plan,
        server=server,
        clips=[probe(Path(experiment.clips, "s01.mp4"), "s01")] * clips,
    )


def flags_of(savings):
    return " ".join(saving.flags for saving in savings)


async def test_the_estimates_are_near_what_the_advice_saved():
    found = await measured()
    assert found.rates[1:] == pytest.approx(RECORDED["rates"][1:], rel=0.35)
    estimates = {saving.flags: saving.seconds / found.seconds for saving in found.savings()}
    saved = {flags: seconds / RECORDED["seconds"] for flags, seconds in RECORDED["saved"].items()}
    assert len(saved) >= 5
    assert {flags: estimates[flags] for flags in saved} == pytest.approx(saved, abs=0.1)
    assert found.most_worth_changing().startswith(max(saved, key=saved.get))


async def test_each_piece_of_advice_is_accepted_and_then_not_given_again():
    usual = {"host": "runpod", "clips": 40, "start_up": 120.0}
    savings = (await measured(**usual)).savings()
    assert {saving.flags.split()[0] for saving in savings if not saving.changes_answers} == {
        "--replicas",
        "--keep-warm",
    }
    assert len(savings) == 8
    for saving in savings:
        words = saving.flags.split()
        taken = {
            flag[2:].replace("-", "_"): value for flag, value in zip(words[::2], words[1::2], strict=True)
        }
        assert saving.flags not in [each.flags for each in (await measured(**usual | taken)).savings()]


@pytest.mark.parametrize(
    ("case", "flags"),
    [
        ({"server": ServerInfo(models=("Qwen3-VL",))}, ["--decoding"]),
        ({"calls": [replace(call, reply=Reply(text="", reasoning="Hm.")) for call in CALLS]}, ["--decoding"]),
        ({"monitor_rate": 0.1}, ["--decoding"]),
        ({"windows": "auto"}, ["--strategy"]),
        ({"swap_check": True}, ["--strategy"]),
        ({"send_file": True}, ["--video", "--frame-side"]),
        ({"video": "frames-2"}, ["--video"]),
        ({"profile": "smolvlm2"}, ["--frame-side"]),
        ({"host": None, "base_url": ADDRESS}, ["--keep-warm", "--replicas"]),
        ({"host": "slurm"}, ["--keep-warm", "--replicas"]),
        ({"clips": 2}, ["--replicas"]),
    ],
)
async def test_what_cannot_work_is_not_advised(case, flags):
    usual = {"host": "runpod", "clips": 40, "start_up": 120.0}
    before, after = [flags_of((await measured(**each)).savings()) for each in (usual, usual | case)]
    assert all(flag in before and flag not in after for flag in flags)


@pytest.mark.parametrize(("gpus", "spare"), [("0", False), ("0,1", True)])
async def test_replicas_on_this_machine_need_a_spare_gpu(monkeypatch, gpus, spare):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
    found = await measured()
    assert advice.has_spare_gpus(found.experiment, found.plan) == spare


async def test_a_server_that_waits_for_frames_is_not_blamed():
    found = await measured()
    found.timing.decoding = 1000.0
    assert "cores" not in found.most_worth_changing()
    assert "cores" in dataclasses.replace(found, seconds=500.0).most_worth_changing()


def test_a_server_that_batches_still_prefills_at_its_own_rate():
    workload, rates = Workload(), Work(frames=0.001, output=0.02)
    for _ in range(8):  # 8 s of prefill, then 100 tokens for all at once
        workload.add("predicate", Work(1, 1000, 0, 100), 0.0, 10.0)
    unit_seconds = workload.unit_seconds(rates, one_engine=True)
    assert (8000 * unit_seconds.frames, 800 * unit_seconds.output) == pytest.approx((8, 2))


def test_the_canary_and_the_runs_end_name_the_same_saving(place, monkeypatch):
    monkeypatch.setattr(advice, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(advice, "_LEAST_SHARE", 0)
    monkeypatch.setattr(Workload, "rates", lambda _: Work(output=1))
    place.furnish(clips=2, questions=2)
    with ScriptedServer(kind="vllm") as server:
        output = " ".join(place.run(f"--base-url={server.url}").split())
    advised = "--decoding logprobs (one-token answers) saves about"
    assert f"each an estimate for that change alone: {advised}" in output
    assert f"Most worth changing: {advised}" in output
    assert "can change answers (an estimate)." in output
