"""``--keep-warm`` on real processes: one boot for many runs, and nothing left in the end."""

import os
import re
import signal
import stat
import time
from pathlib import Path

import anyio
import pytest

from cliphive.contracts.records import EventRecord
from cliphive.runner import Experiment, open_runner
from cliphive.runner.folder.read import all_records
from cliphive.serve.hosts import leases
from cliphive.serve.hosts.fingerprint import input_files
from cliphive.serve.hosts.warm import end_warm

from tests.support.clips import make_clips
from tests.support.loop_watch import watching_the_loop
from tests.support.waiting import wait_for

WARM = "--keep-warm=600"
SERVER = "cliphive.runner.testing --script"


@pytest.fixture
def here(place):
    place.furnish(clips=2, questions=2)
    yield place
    place.cliphive("cancel", "--warm")
    assert leases.current() == []


def server(place, **script):
    """The flag. Its script is written only once, since a changed file makes another server."""
    if not hasattr(place, "flag"):
        place.flag = place.serve_cmd(before=f"echo $$ >> {place.folder}/boots; exec", kind="vllm", **script)
    return place.flag


def boots(place):
    return [int(line) for line in (place.folder / "boots").read_text().split()]


def run(place, *flags, verb="run", status=0):
    """What it said on standard error."""
    return place.cliphive(*place.command(*flags, verb=verb), status=status)[1]


def had_canary(folder):
    return any(isinstance(each, EventRecord) and "canary" in each.name for each in all_records(Path(folder)))


def is_all_gone(place):
    return not place.processes() and not list(leases.folder().glob("cliphive-*"))


def test_one_boot_for_three_runs_and_nothing_after_cancel(here):
    last_line = run(here, server(here), WARM).splitlines()[-1]
    [lease] = leases.current()
    assert last_line.startswith(f"Warm until {time.strftime('%H:%M:%S', time.localtime(lease.warm_until))}")
    assert "no cost" in last_line and last_line.endswith("cliphive cancel --warm")
    assert stat.S_IMODE(leases.path_of(lease.name).stat().st_mode) == 0o600

    # Without the flag, a run leaves the time as it was.
    said = run(here, server(here), "--out=second")
    assert "Abandoned" not in said and "Warm until" in said
    assert leases.current()[0].warm_until == pytest.approx(lease.warm_until, abs=1)
    assert len(here.observed("second")) == here.items
    report, _ = here.cliphive(*here.command(server(here), WARM, "--out=third", verb="canary"))
    assert "this run does not end it" in report
    assert leases.current()[0].warm_until > lease.warm_until
    assert [had_canary(each) for each in ("run", "second", "third")] == [True, False, True]

    assert "Left alone" in here.cliphive("reap")[0]
    assert "Warm until" in here.cliphive(*here.command(server(here), verb="doctor"))[0]
    assert len(boots(here)) == 1
    key = lease.warmth.api_key
    assert not [each for each in here.processes() if key in " ".join(each.cmdline())]
    assert not [
        path for path in here.folder.rglob("*") if path.is_file() and key.encode() in path.read_bytes()
    ]
    assert "Ended the warm server" in here.cliphive("cancel", "--warm")[0]
    assert is_all_gone(here) and not lease.address.exists()


def test_the_canary_runs_again_for_another_condition_or_a_heavier_clip(here):
    run(here, server(here), WARM, "--video=full")
    run(here, server(here), "--video=full", "--out=reworded", "--language=ko")
    (here.folder / "long").mkdir()
    make_clips(here.folder / "long", 1, seconds=3.0)
    run(here, server(here), "--video=full", "--out=heavier", "--clips=long")
    run(here, server(here), "--video=full", "--out=lighter")
    assert [had_canary(each) for each in ("reworded", "heavier", "lighter")] == [True, True, False]
    assert len(boots(here)) == 1


def test_shards_use_it_and_the_flag_is_no_part_of_a_default_folder(here):
    here.inputs.remove("--out=run")
    run(here, server(here), WARM, "--shards=2")
    assert "already finished" in run(here, server(here), "--shards=2")
    assert len(boots(here)) == len(leases.current()) == 1


def test_a_grid_with_shards_keeps_it(here):
    (here.folder / "grid.toml").write_text('[grid]\nlanguage = ["en", "ko"]\n')
    assert "Warm until" in run(here, "grid.toml", server(here), WARM, "--shards=2", "--no-canary")
    assert len(boots(here)) == 1


def test_cancel_ends_it_even_if_its_socket_was_deleted(here):
    run(here, server(here), WARM, "--no-canary")
    leases.current()[0].address.unlink()
    here.cliphive("cancel", "--warm")
    assert is_all_gone(here)


def test_left_idle_it_ends_by_itself(here):
    run(here, server(here), "--keep-warm=2", "--no-canary")
    [lease] = leases.current()
    wait_for(lambda: is_all_gone(here))
    assert time.time() >= lease.warm_until and not lease.address.exists()


@pytest.mark.parametrize("moment", ["booting", "asking", "taken over"])
def test_kill_9_leaves_nothing(here, moment):
    hanging = [{"containing": "What falls", "hang": True, "after": here.items * (moment == "taken over")}]
    flag = server(here, faults=hanging, boot_seconds=1000 * (moment == "booting"))
    if moment == "taken over":
        run(here, flag, WARM, "--no-canary", "--out=first")
    asked = len(here.requests())
    started = here.start(flag, WARM, "--no-canary")
    started.until(lambda: here.processes(SERVER) if moment == "booting" else len(here.requests()) > asked + 1)
    started.until((here.folder / "boots").exists)
    os.killpg(started.pid, signal.SIGKILL)
    wait_for(lambda: is_all_gone(here))
    assert len(boots(here)) == 1


@pytest.mark.parametrize("mishap", ["died", "froze", "guardian killed", "guardian frozen"])
def test_a_warm_server_that_broke_is_ended_and_replaced(here, mishap):
    run(here, server(here), WARM, "--no-canary")
    [lease], old = leases.current(), here.processes()
    [pid] = lease.guardian if "guardian" in mishap else boots(here)
    os.kill(pid, signal.SIGSTOP if "froze" in mishap else signal.SIGKILL)
    run(here, server(here), WARM, "--no-canary", "--stall=3", "--out=second")
    assert (len(boots(here)), len(leases.current()), len(here.observed("second"))) == (2, 1, here.items)
    wait_for(lambda: not set(old) & set(here.processes()))


def test_restarts_work_on_a_server_that_was_taken_over(here):
    crash = {"containing": "What falls", "after": here.items, "exit": 1, "once_file": "crashed"}
    flag = server(here, faults=[crash])
    run(here, flag, WARM, "--no-canary")
    assert "exited with status 1" in run(here, flag, WARM, "--no-canary", "--out=second")
    assert "http://127.0.0.1" in (here.folder / "second/logs/server.log").read_text()
    run(here, flag, "--no-canary", "--out=third")
    assert (len(boots(here)), len(here.observed("second"))) == (2, here.items)


def test_a_lost_server_is_not_kept(here):
    flag = server(here, faults=[{"containing": "What falls", "hang": True}])
    assert "Warm until" not in run(here, flag, WARM, "--no-canary", "--stall=1", "--restarts=0", status=3)
    assert is_all_gone(here)


def test_a_failed_canary_and_ctrl_c_keep_it_and_a_run_in_progress_is_left_alone(here):
    faults = [{"containing": "What falls", "status": 400}, {"containing": "What hangs", "hang": True}]
    flag = server(here, faults=faults)
    assert "Warm until" in run(here, flag, WARM, status=4).splitlines()[-1]
    questions = (here.folder / "questions.json").read_text()
    for verb in ("hangs", "works"):
        (here.folder / f"{verb}.json").write_text(questions.replace("falls", verb))
    busy = here.start(flag, WARM, "--questions=hangs.json", "--out=busy")
    busy.until(lambda: "What hangs" in str(here.requests()))
    assert "Left alone" in here.cliphive("cancel", "--warm")[0]
    assert "Another run is using" in run(here, flag, "--questions=works.json", "--out=other")
    busy.send_signal(signal.SIGINT)
    assert "Warm until" in busy.finish(130).splitlines()[-1]
    first, _ = boots(here)
    assert [each.pid for each in here.processes(SERVER)] == [first]


@pytest.mark.parametrize("change", ["variable", "script", "folder"])
def test_a_server_with_other_settings_never_answers_and_makes_room(here, monkeypatch, change):
    flag = server(here)
    run(here, flag, WARM, "--no-canary")
    inputs = [f"--clips={here.folder}/clips", f"--questions={here.folder}/questions.json"]
    if change == "variable":
        monkeypatch.setenv("VLLM_ATTENTION_BACKEND", "other")
    elif change == "script":
        here.serve_cmd(kind="vllm", delay=0.001)
    else:
        monkeypatch.chdir(here.folder / "clips")
    said = run(here, flag, *inputs, "--no-canary", "--out=second")
    assert {"variable": "$VLLM_ATTENTION_BACKEND", "script": "script.json", "folder": "working"}[
        change
    ] in said
    assert len(boots(here)) == 2 and is_all_gone(here)


@pytest.mark.parametrize("name", ["adapter.safetensors", "chat.txt", "chat.tmpl"])
def test_a_named_file_that_is_restored_with_its_size_and_time_makes_another_server(tmp_path, name):
    path, seen = tmp_path / name, []
    for content in ("old", "new"):
        path.write_text(content)
        os.utime(path, (1, 1))
        seen.append(input_files(["--file", str(path)], ""))
    assert seen[0] != seen[1]


def test_servers_on_other_gpus_stay_and_each_replica_finds_its_own(here, monkeypatch):
    flag = server(here)
    for out, gpus, replicas in [("a", "0,1", 2), ("b", "2", 1), ("c", "0,1", 2)]:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
        run(here, flag, WARM, f"--replicas={replicas}", f"--out={out}")
    assert sorted(lease.gpus for lease in leases.current()) == [("0",), ("1",), ("2",)]
    assert len(boots(here)) == 3 and not had_canary("c")


def test_any_replica_that_is_left_serves_a_smaller_run(here, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    run(here, server(here), WARM, "--replicas=2", "--no-canary")
    first = re.search(r"127\.0\.0\.1:(\d+)", (here.out / "logs/server-replica-0.log").read_text())[1]
    anyio.run(end_warm, next(lease for lease in leases.current() if lease.port == int(first)))
    assert "Using the warm" in run(here, server(here), "--no-canary", "--out=one")
    assert "Another run" not in run(here, server(here), "--replicas=2", "--no-canary", "--out=two")
    assert len(boots(here)) == 3


def test_the_library_keeps_and_takes_over_too(here):
    command = server(here).partition("=")[2]
    experiment = Experiment.load(questions="questions.json", serve_cmd=command, keep_warm=600)

    async def analyze():
        async with open_runner(experiment) as runner:
            return await runner.analyze("clips/clip00.mp4")

    with watching_the_loop() as disk_uses:
        assert [anyio.run(analyze, backend=each).outcome for each in ("trio", "asyncio")] == ["finished"] * 2
    assert not disk_uses
    assert len(boots(here)) == len(leases.current()) == 1


@pytest.mark.parametrize("place_flag", ["--host=slurm", "--base-url=http://127.0.0.1:9/v1"])
def test_it_is_refused_where_there_is_nothing_to_keep(here, place_flag):
    assert "--keep-warm has nothing to keep" in run(here, place_flag, WARM, "--model=m", status=2)
