"""Grids and rounds, through the command line."""

import json
import re
import shlex
import sys
from pathlib import Path

import psutil
import pytest

from cliphive.contracts.condition import differences
from cliphive.contracts.events import Closed, typed
from cliphive.runner import read_run
from cliphive.runner.scoring.sources import grid_folders
from cliphive.runner.testing import Fault, ScriptedServer

GRID = """
clips = "../clips"
questions = "../questions.json"
out = "grid"
[grid]
models = ["org/a", "org/b"]
strategies = ["staged", "direct"]
"""
PRICED = {
    "choices": [{"message": {"content": '{"status": "unknown"}'}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 9, "cost": 0.1},
}
CELLS = ["a_direct", "a_staged", "b_direct", "b_staged"]


def write_grid(text=GRID):
    Path("experiments").mkdir(exist_ok=True)
    Path("experiments/grid.toml").write_text(text)


def finished_cells():
    return [
        path.parent.name
        for path in sorted(Path("grid").glob("*/manifest.json"))
        if not read_run(path.parent).unfinished
    ]


def test_a_models_cells_share_one_server_which_ends_before_the_next_starts(command):
    write_grid()
    alone = "for pid in $(cat starts); do kill -0 $pid 2>/dev/null && echo $pid >> overlaps; done"
    python = shlex.quote(sys.executable)
    serve = f"{alone}; echo $$ >> starts; echo {{model}} >> models"
    serve += f"; exec {python} -m cliphive.runner.testing --port {{port}}"
    Path("starts").touch()
    assert command("run", "grid", "--serve-cmd", serve).status == 0
    assert finished_cells() == CELLS
    assert len({read_run(Path("grid", cell)).manifest.condition_id for cell in CELLS}) == 4
    servers = Path("starts").read_text().split()
    assert Path("models").read_text().split() == ["org/a", "org/b"]
    assert not Path("overlaps").exists()
    assert not any(psutil.pid_exists(int(pid)) for pid in servers)

    assert command("run", "grid", "--serve-cmd", serve).status == 0
    assert command("run", "grid", "--serve-cmd", serve, "--model", "org/b").status == 0
    assert Path("starts").read_text().split() == servers
    assert command("run", "grid", "--serve-cmd", "serve {port}").status == 2
    refusal = command("run", "--clips", "clips", "--serve-cmd", serve, "--out", "grid")
    assert (refusal.status, "another [grid]" in refusal.err) == (2, True)


def test_a_blocked_cell_stops_no_other_and_the_grid_resumes(command):
    write_grid(GRID.replace('"org/a"', '"scripted"').replace('"org/b"', '"a"'))
    with ScriptedServer(kind="vllm") as server:  # which knows no model "a"
        outcome = command("run", "grid", "--base-url", server.url)
    assert outcome.status == 4
    assert "a_staged: The canary failed" in outcome.err
    assert finished_cells() == ["scripted_direct", "scripted_staged"]

    with ScriptedServer(kind="vllm", model="a") as server:
        assert command("run", "grid", "--base-url", server.url).status == 0
    assert {request.body["model"] for request in server.requests} == {"a"}
    assert len(finished_cells()) == 4
    assert len(json.loads(command("status", "grid", "--json").out)["runs"]) == 4


def test_a_server_that_cannot_start_is_tried_once_for_its_cells(command):
    write_grid()
    outcome = command("run", "grid", "--serve-cmd", "echo {model}:{port} >> starts; exit 1")
    assert outcome.status == 3
    assert len(Path("starts").read_text().split()) == 2


def test_a_wrong_cell_is_refused_before_any_call(command):
    write_grid(GRID.replace('"direct"', '"dirct"'))
    with ScriptedServer() as server:
        outcome = command("run", "grid", "--base-url", server.url)
    assert (outcome.status, server.requests) == (2, [])
    assert "direct" in outcome.err


def test_a_grid_with_gold_ends_with_one_table(command):
    write_grid()
    Path("gold.csv").write_text("clip,question,value\nclip00,light,day\nclip01,light,day\n")
    with ScriptedServer() as server:
        outcome = command("run", "grid", "--base-url", server.url, "--gold", "gold.csv", "--no-canary")
    assert outcome.status == 0
    rows = [line for line in outcome.out.splitlines() if re.search(r"staged|direct", line) and "/2 " in line]
    assert len(rows) >= len(CELLS)


def test_the_spend_cap_is_for_the_whole_grid(command):
    write_grid()
    with ScriptedServer(faults=[Fault(body=json.dumps(PRICED))]) as server:
        outcome = command("run", "grid", "--base-url", server.url, "--no-canary", "--spend-cap", "1.5")
    assert outcome.status == 3
    assert "spend cap of $1.5 " in outcome.err
    assert 10 <= len(server.requests) <= 14


@pytest.mark.parametrize(
    "flags", [[()] * 4, [("--shards", "2")] * 2, [("--shard", "0/2"), ("--shard", "1/2")] * 2]
)
def test_no_number_of_tries_passes_the_cap(command, flags):
    own = ("--clips", "clips", "--questions", "questions.json", "--out", "run", "--no-canary")
    with ScriptedServer(faults=[Fault(body=json.dumps(PRICED))]) as server:
        statuses = [
            command("run", *own, "--base-url", server.url, "--spend-cap", "0.65", *each).status
            for each in flags
        ]
    assert set(statuses) == {3}
    assert 3 <= len(server.requests) <= 6


def test_rounds_rerun_only_the_clips_not_yet_right_with_fresh_seeds(command):
    Path("gold.csv").write_text("clip,question,value\nclip00,light,day\nclip01,light,night\n")

    def reply(request):
        if "day or night" in request.question:
            return {"status": "observed", "value": "night" if request.seed >= 256 else "day"}
        return None

    flags = ("--clips", "clips", "--questions", "questions.json", "--gold", "gold.csv", "--out", "run")
    with ScriptedServer(reply=reply) as server:
        outcome = command("run", *flags, "--base-url", server.url, "--rounds", "5", "--temperature", "0.5")
        assert outcome.status == 0
        rounds = [read_run(path) for path in sorted(Path("run").glob("round-*"))]
        assert [list(run.clips) for run in rounds] == [["clip00", "clip01"], ["clip01"], ["clip01"]]
        assert [run.manifest.condition["seed"] for run in rounds] == [0, 1, 2]
        assert "pass@" in outcome.out

        asked = len(server.requests)
        assert (
            command("run", *flags, "--base-url", server.url, "--rounds", "5", "--temperature", "0.5").status
            == 0
        )
        assert len(server.requests) == asked


def test_one_cells_refusal_is_not_the_next_cells(command):
    write_grid(GRID.replace('"org/a", "org/b"', '"org/a"'))
    with ScriptedServer(faults=[Fault(containing="entities", status=403)]) as server:
        assert command("run", "grid", "--base-url", server.url, "--no-canary").status == 3
    assert finished_cells() == ["a_direct"]


def test_a_finished_cell_is_not_blamed_for_a_server_that_does_not_start(command):
    write_grid(GRID.replace('"org/a", "org/b"', '"org/a"'))
    with ScriptedServer() as server:
        assert command("run", "grid", "--base-url", server.url, "--strategy", "direct").status == 0
    outcome = command("run", "grid", "--serve-cmd", "exit 1 # {port}")
    assert (outcome.status, "Skipped" in outcome.err, "already finished" in outcome.err) == (3, False, True)


OWN = ("--clips", "clips", "--questions", "questions.json", "--no-canary")


def test_cells_share_a_server_wherever_they_stand_in_the_grid(command):
    cells = {"one": "a", "two": "b", "three": "a"}
    write_grid("".join(f'[grid.cells.{c}]\nmodel = "{m}"\nseed = {len(c)}\n' for c, m in cells.items()))
    serve = f"echo {{model}} >> models; exec {shlex.quote(sys.executable)} -m cliphive.runner.testing"
    assert command("run", "grid", *OWN, "--serve-cmd", serve + " --port {port}", "--out", "grid").status == 0
    assert Path("models").read_text().split() == ["a", "b"]
    assert [cell.name for cell in grid_folders(Path("grid"))] == list(cells)


def test_each_cell_keeps_to_its_own_concurrency(command):
    write_grid('strategy = "direct"\n[grid]\nconcurrency = [4, 1]')
    with ScriptedServer(delay=0.05) as server:
        assert command("run", "grid", *OWN, "--base-url", server.url, "--out", "grid").status == 0
    closings = [typed(each) for n in (4, 1) for each in read_run(f"grid/concurrency-{n}").events]
    wide, narrow = (each.peak_in_flight for each in closings if isinstance(each, Closed))
    assert (wide > 1, narrow) == (True, 1)
    assert len(server.requests) == 2 * 4 + 1  # one probe, so one server for both


def test_a_value_added_to_a_grid_costs_only_its_cell_and_a_pick_keeps_the_base(command):
    with ScriptedServer() as server:
        asked = []
        for seeds, flags in (([7, 3], ()), ([7, 3, 5], ()), ([7, 3, 5], ("--seed", "5")), ([5, 7, 3], ())):
            write_grid(f"[grid]\nseed = {seeds}")
            assert command("run", "grid", *OWN, "--base-url", server.url, *flags).status == 0
            (folder,) = Path("runs").iterdir()
            assert [cell.name for cell in grid_folders(folder)] == [f"seed-{seed}" for seed in seeds]
            asked.append(len(server.requests))
    assert asked == [2 * 6 + 1, *[3 * 6 + 2] * 3]  # six calls a cell, and a probe for each start


def daylight(request):
    return {"status": "observed", "value": "day"} if "day or night" in request.question else None


def test_a_rerun_takes_only_the_lost_clips_and_a_run_folder_stands_for_its_experiment(command):
    Path("gold.csv").write_text("clip,question,value\nclip00,light,day\nclip01,light,night\n")
    with ScriptedServer(reply=daylight) as server:
        flags = (*OWN, "--base-url", server.url, "--gold", "gold.csv")
        assert command("run", *flags, "--out", "base").status == 0
        asked = len(server.requests)
        assert command("run", "base").status == 0
        assert len(server.requests) == asked

        changed = command("run", *flags, "--rerun-lost", "base", "--n", "3")
        control = command("run", "base", "--rerun-lost", "base", "--seed", "1", "--out", "control")
        assert (changed.status, control.status) == (0, 0)
        assert "missing" not in changed.out + changed.err + control.out + control.err
        assert command("run", *flags, "--n", "3").status == 0  # all clips, so not in the rerun's folder
        refusals = [
            command("run", "base", "--rerun-lost", "base").err,
            command("run", *OWN, "--base-url", server.url, "--rerun-lost", "base").err,
            command("run", *flags, "--rerun-lost", "base", "--ids", "clip00").err,
            command("run", *flags, "--rerun-lost", "clips").err,
            command("run", *flags, "--rerun-lost", "runs").err,
        ]
    assert sorted(list(read_run(run).clips) for run in Path("runs").iterdir()) == [
        ["clip00", "clip01"],
        ["clip01"],
    ]
    base, again = read_run("base"), read_run("control")
    assert list(again.clips) == ["clip01"]
    assert differences(base.manifest.condition, again.manifest.condition) == {"seed": (0, 1)}
    said = ["a folder of its own", "needs --gold", "lost clip01, which", "clips", "holds several runs"]
    assert [part in text for part, text in zip(said, refusals, strict=True)] == [True] * 5


def test_a_run_folder_gives_the_settings_as_typed_and_not_as_the_profile_filled_them_in(command):
    with ScriptedServer() as server:
        assert command("run", *OWN, "--base-url", server.url, "--out", "base").status == 0
        assert command("run", "base", "--n", "3", "--out", "votes").status == 0
    assert [read_run(run).manifest.condition["temperature"] for run in ("base", "votes")] == [0, 0.7]


@pytest.mark.parametrize("change", [("day or night", "dark or not"), ('night?"', 'night?", "start": 0.5')])
def test_cells_whose_answers_cannot_be_paired_are_named_before_any_is_asked(command, change):
    Path("gold.csv").write_text("clip,question,value\nclip00,light,day\n")
    Path("other.json").write_text(Path("questions.json").read_text().replace(*change))
    write_grid('clips = "clips"\ngold = "gold.csv"\n[grid]\nquestions = ["questions.json", "other.json"]')
    outcome = command("run", "grid", "--serve-cmd", "exit 1 # {port}")
    assert re.search(r"The cells differ in .?light.?, so each", outcome.err)
