"""Runs on a real one-node Slurm, with the scripted model server."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import sys
import time
from collections import Counter

import psutil
import pytest

from cliphive.contracts.events import CanaryPassed, typed
from cliphive.runner import Experiment
from cliphive.runner.folder.read import read_run, runs_in
from cliphive.serve.hosts import leases

from tests.support.cli import open_place
from tests.support.clips import make_clips
from tests.support.pages import blocks, commands_of, stand_ins
from tests.support.paths import ROOT
from tests.support.slurm import open_cluster
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm

CLIPS, QUESTIONS = 4, 3
HANG = {"containing": "part 2", "hang": True}


@pytest.fixture(scope="module")
def cluster():
    with open_cluster() as cluster:
        yield cluster


@pytest.fixture
def place(tmp_path, cluster, monkeypatch):
    folder = tmp_path / "it's a $HOME %j 비"
    folder.mkdir()
    homes = {f"XDG_{kind}_HOME": str(folder / kind.lower()) for kind in ("STATE", "CACHE")}
    for name, value in (homes | cluster.environment).items():
        monkeypatch.setenv(name, value)
    with open_place(folder, monkeypatch, out='a "run" `x` %a') as place:
        place.furnish(CLIPS, QUESTIONS)
        yield place
        print(cluster.log.read_text()[-4000:])  # shown when the test has failed
        cluster.clear()
        wait_for(lambda: not place.processes())


def script_server(place, *faults):
    """The command of a server with these faults, which logs what it is asked."""
    script = place.folder / "server.json"
    script.write_text(json.dumps({"faults": faults, "log": str(place.folder / "asked.jsonl")}))
    return shlex.join([sys.executable, "-m", "cliphive.runner.testing", "--script", str(script)]) + (
        " --port {port}"
    )


def command(place, *faults, slurm=""):
    (place.folder / "job.toml").write_text(f"[slurm]\n{slurm}\n")
    return place.command("job.toml", "--host", "slurm", "--serve-cmd", script_server(place, *faults))


def asked(place):
    """How often each question about each clip has reached a server."""
    log = place.folder / "asked.jsonl"
    requests = map(json.loads, log.read_text().split("\n")[:-1] if log.exists() else ())
    return Counter((r["question"], *r["media"]) for r in requests if "What falls" in r["question"])


def saved_calls(place):
    if not (place.out / "manifest.json").exists():
        return 0
    return sum(len(clip.calls) for clip in read_run(place.out).clips.values())


def test_an_array_behind_its_canary_gives_the_answers_of_a_local_run(place, cluster):
    run = command(place, slurm="tasks = 2\ngpus = 1")
    place.spawn(*run).finish(0)
    assert sorted(path.name[:6] for path in place.out.glob("records/?-of-2*")) == ["0-of-2", "1-of-2"]
    assert len(list(place.out.glob("logs/cliphive-*.log"))) == 3
    assert (cluster.queue(), leases.current(), place.processes()) == ({}, [], [])
    place.start("--serve-cmd", script_server(place), "--out=local").finish(0)
    assert len(place.answers()) == place.items
    assert place.answers() == place.answers(place.folder / "local")


@pytest.mark.parametrize(
    ("slurm", "given"),
    [
        ("", "8 49152"),
        ('image = "vllm.sif"\npartition = "small"', "4 16384"),
        ('partition = "lean"', "8 24576"),
    ],
)
def test_a_job_starts_vllm_by_default_with_what_its_partition_allows(place, monkeypatch, slurm, given):
    """Stand-ins on the path take the place of vLLM and Apptainer."""
    programs = place.folder / "bin"
    programs.mkdir()
    server = script_server(place).format(port='"${@: -1}"')
    note = "echo $(srun printenv SLURM_CPUS_ON_NODE) $SLURM_MEM_PER_NODE > given"
    bodies = {
        "vllm": f'{note}\n[ "$HF_HUB_OFFLINE" = 1 ] && exec {server} --model "$2"',
        "apptainer": 'touch contained; until [ "$1" = vllm ]; do shift; done; exec "$@"',
    }
    for name, body in bodies.items():
        (programs / name).write_text(f"#!/bin/bash\n{body}\n")
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    (place.folder / "vllm.sif").touch()
    (place.folder / "job.toml").write_text(f"[slurm]\n{slurm}\n")
    output = place.start("job.toml", "--host=slurm", "--model=org/model").finish(0)
    assert len(place.answers()) == place.items
    assert (place.folder / "contained").exists() == ("image" in slurm)
    assert (place.folder / "given").read_text() == f"{given}\n"
    assert ("set partition and memory in [slurm]" in output) == bool(slurm)


def test_the_canary_alone_is_one_job_and_the_array_then_needs_no_other(place, cluster):
    _, *flags = command(place, slurm="tasks = 2")
    output = place.spawn("canary", *flags).finish(0)
    assert "Canary, on clip" in output
    assert "Projected for 4 clips" in output
    assert (place.answers(), cluster.queue(), leases.current()) == ({}, {}, [])
    assert "task canary ended with status 0" in place.spawn("status", place.out).finish(0)
    place.spawn("run", *flags).finish(0)
    assert len(place.answers()) == place.items
    assert len(list(place.out.glob("logs/cliphive-*.log"))) == 3


@pytest.mark.parametrize("tasks", [1, 2])
def test_a_grid_with_one_unsound_cell_finishes_the_others_and_names_that_one(place, cluster, tasks):
    run = command(place, slurm=f'tasks = {tasks}\n[grid]\nmodels = ["org/bad", "org/good"]')
    refusal = {"containing": "What falls", "text": "I would rather not say."}
    (place.folder / "bad.json").write_text(json.dumps({"faults": [refusal]}))
    (place.folder / "good.json").write_text("{}")
    server = [sys.executable, "-m", "cliphive.runner.testing"]
    script = "--script $(basename {model}).json --model {model} --port {port}"
    run[run.index("--serve-cmd") + 1] = f"echo {{model}} >> starts; {shlex.join(server)} {script}"
    output = place.spawn(*run).finish(4)
    print(output)
    assert re.search(r'stopped early:\n  bad: The canary failed on clip \w+, at "', output)
    assert "good:\n4 of 4 clips finished" in output
    assert "  ok  " not in output
    assert len(place.answers(place.out / "good")) == place.items
    assert place.answers(place.out / "bad") == {}
    assert (place.folder / "starts").read_text().count("org/bad") == 1
    assert (cluster.queue(), leases.current()) == ({}, [])

    if tasks > 1:  # once it is put right, only that cell is started
        (place.folder / "bad.json").write_text("{}")
        (place.folder / "starts").unlink()
        place.spawn(*run).finish(0)
        assert len(place.answers(place.out / "bad")) == place.items
        assert set((place.folder / "starts").read_text().split()) == {"org/bad"}


def test_a_failed_canary_leaves_nothing_pending(place, cluster):
    refusal = {"containing": "What falls", "text": "I would rather not say."}
    output = place.spawn(*command(place, refusal, slurm="tasks = 2")).finish(4)
    assert "canary.log ends" in output
    assert cluster.queue() == {}
    assert len(list(place.out.glob("logs/cliphive-*.log"))) == 1


def open_paths(process):
    with contextlib.suppress(psutil.Error):  # the launcher's own short-lived commands are among them
        return [file.path for file in process.open_files()]
    return []


def test_hidden_settings_reach_a_job_on_a_site_that_exports_nothing(place, monkeypatch):
    monkeypatch.setenv("SBATCH_EXPORT", "NONE")
    run = command(place, slurm='setup = ["export WIDGET=opensesame"]')
    place.spawn(*run, "--no-canary").finish(0)


@pytest.mark.parametrize("export", ["ALL,GADGET=sesame-1", "PATH,HOME,GADGET=sesame-1"])
def test_secrets_reach_the_job_and_no_file(place, cluster, export):
    slurm = f'setup = ["export WIDGET=sesame-2"]\noptions = ["--export={export}", "--comment=sesame-4"]'
    run = command(place, slurm=slurm)
    told = 'echo "$GADGET $WIDGET $THING" | tee told.txt'
    run[run.index("--serve-cmd") + 1] = f"THING=sesame-3; {told}; {script_server(place)}"
    place.spawn(*run, "--no-canary").finish(0)
    assert (place.folder / "told.txt").read_text() == "sesame-1 sesame-2 sesame-3\n"
    assert [path for path in place.out.rglob("*") if path.is_file() and b"sesame" in path.read_bytes()] == []


def test_a_shard_killed_for_good_fails_the_job_at_once(place, cluster):
    run = command(place, {"containing": "part 2", "delay": 8})
    launcher = place.spawn(*run, "--shards", "2", "--restarts", "0", "--no-canary")
    wait_for(lambda: len({key[1:] for key in asked(place)}) == CLIPS)
    records = str(place.out / "records" / "0-of-1.1.jsonl")
    [shard] = [p for p in place.processes() if records in open_paths(p)]
    [job] = cluster.queue()
    shard.kill()
    killed = time.monotonic()
    launcher.finish(3)
    assert time.monotonic() - killed < 30
    assert {"JobState=FAILED", "ExitCode=3:0"} <= set(cluster.run("scontrol", "show", "job", job).split())
    assert place.processes() == []


def warn_of_time_limit(cluster, task):
    cluster.run("scancel", "--batch", "--signal=USR1", task)


def release(cluster, task):
    """A requeued job would wait for two minutes."""
    wait_for(lambda: cluster.queue().get(task) == "PENDING")
    time.sleep(2)  # a node refuses a launch in the second in which it revoked the job's last credential
    cluster.run("scontrol", "update", f"job={task}", "StartTime=now")


def test_a_warned_task_requeues_alone_and_repeats_no_finished_call(place, cluster):
    launcher = place.spawn(*command(place, HANG, slurm="tasks = 2\nrequeues = 1"), "--no-canary")
    wait_for(lambda: saved_calls(place) == CLIPS * (QUESTIONS - 1) and len(asked(place)) == 12)
    first, last = sorted(cluster.queue())
    warn_of_time_limit(cluster, last)
    release(cluster, last)
    wait_for(lambda: asked(place).total() == 12 + 2)
    assert "Restarts=0" in cluster.run("scontrol", "show", "job", first)

    # The last task has no requeue left. The first has, and comes back to a server that answers.
    script_server(place)
    warn_of_time_limit(cluster, last)
    warn_of_time_limit(cluster, first)
    release(cluster, first)
    assert "not requeued" in launcher.finish(3)
    assert len(read_run(place.out).unfinished) == 2
    assert {count for key, count in asked(place).items() if "part 2" not in key[0]} == {1}


def test_a_detached_job_is_seen_spared_by_reap_cancelled_and_resumed(place, cluster):
    run = [*command(place, HANG), "--no-canary"]
    place.spawn(*run, "--detach").finish(0)
    wait_for(lambda: saved_calls(place) == CLIPS * (QUESTIONS - 1))
    [job] = cluster.queue()
    assert f"job {job} running" in place.spawn("status", place.out).finish(0)
    assert "detached" in place.spawn("reap").finish(0)
    assert "already has a job" in place.spawn(*run).finish(2)
    assert job in place.spawn("cancel", place.out).finish(0)
    assert (cluster.queue(), leases.current(), place.processes()) == ({}, [], [])

    script_server(place)
    place.spawn(*run).finish(0)
    assert len(place.answers()) == place.items
    assert {count for key, count in asked(place).items() if "part 2" not in key[0]} == {1}


def test_scancel_leaves_no_process(place, cluster):
    launcher = place.spawn(*command(place, HANG), "--no-canary", "--shards", "2")
    wait_for(lambda: asked(place))
    cluster.run("scancel", *cluster.queue())
    launcher.finish(3)
    assert place.processes() == []


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_launcher_that_is_stopped_cancels_its_own_jobs_only(place, cluster, number, status):
    bystander = cluster.run("sbatch", "--parsable", "--hold", "--output=/dev/null", "--wrap=true").strip()
    launcher = place.spawn(*command(place, HANG, slurm="tasks = 2"))
    wait_for(lambda: len(cluster.queue()) == 4)
    os.killpg(launcher.pid, number)
    launcher.finish(status)
    wait_for(lambda: not leases.current())
    assert list(cluster.queue()) == [bystander]


def test_a_job_that_would_wait_for_ever_is_told_the_cure(place):
    place.spawn(*command(place, slurm='partition = "small"\nmemory = "24G"'), "--detach").finish(0)
    wait_for(lambda: "lower cpus, memory" in place.spawn("status", place.out).finish(0))


def test_a_job_that_slurm_refuses_leaves_no_lease(place):
    assert "partition" in place.spawn(*command(place, slurm='partition = "none"')).finish(2)
    assert leases.current() == []


def test_the_manuals_study_of_long_videos_gives_one_table_from_one_job(place, cluster, monkeypatch):
    page, folder = ROOT / "docs/tutorial/long-videos.md", place.folder
    monkeypatch.setenv("PATH", stand_ins(folder / "bin"))
    # The scripted server does not count tokens as those models' profiles expect.
    study = re.sub("models = .*", 'models = ["org/a", "org/b"]', blocks(page, "toml")[0])
    (folder / "long.toml").write_text(f'chunk_seconds = 1\nvideo = "frames-2"\n{study}')
    (folder / "vllm-0.28.0.sif").touch()
    shutil.copy(ROOT / "examples/rolling_summary.py", folder)
    (folder / "videos").mkdir()
    make_clips(folder / "videos", 4, seconds=3.0)
    (folder / "questions.csv").write_text(
        "question_id,text,values,group\ndoor,Is it open?,open|shut,recall\ncars,How many cars?,1|2,count\n"
    )
    right = [f"clip0{n},{answer}" for n in range(4) for answer in ("door,open", "cars,2")]
    (folder / "gold.csv").write_text("\n".join(["clip,question,value", *right]))
    hosted = [f"hosted-a,direct,{row}" for row in right]
    hosted += [f"hosted-b,direct,{row.replace('open', 'shut')}" for row in right]
    (folder / "api.csv").write_text("\n".join([blocks(page, "csv")[0].split()[0], *hosted]))

    run, score = commands_of(page)
    place.spawn(*run).finish(0)
    table = place.spawn(*score).finish(0)
    print(table)
    assert (folder / "boots").read_text().split() == ["org/a", "org/b"]
    assert (folder / "contained").read_text().count("vllm-0.28.0.sif") == 2
    cells = runs_in(folder / "runs/long")
    assert len(cells) == 8
    for cell in cells:
        assert len(place.answers(cell)) == 8
        assert len(list(cell.glob("logs/shard-*.log"))) == 4
        assert any(isinstance(typed(event), CanaryPassed) for event in read_run(cell).events)
    assert all(word in table for word in ("recall", "count", "cap=500", "hosted-b"))
    rows = json.loads(place.spawn(*score, "--json").finish(0))["grid"]
    assert len({row["name"] for row in rows}) == 10
    assert [row["accuracy"]["count"] for row in rows[8:]] == [8, 4]
    assert (cluster.queue(), leases.current(), place.processes()) == ({}, [], [])
    assert Experiment.load(cells[0]).host == "slurm"  # and not its server's command, on the login node
