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

from tests.support.clips import make_clips
from tests.support.launching import QUESTIONS, Project, finish
from tests.support.pages import blocks, commands_of, stand_ins
from tests.support.paths import ROOT
from tests.support.slurm import open_cluster
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slurm

CLIPS = 4
HANG = {"containing": "part 2", "hang": True}


@pytest.fixture(scope="module")
def cluster():
    with open_cluster() as cluster:
        yield cluster


@pytest.fixture
def project(tmp_path, cluster):
    folder = tmp_path / "it's a $HOME %j 비"
    folder.mkdir()
    yield Project(folder, cluster.environment, clips=CLIPS, run='a "run" `x` %a')
    print(cluster.log.read_text()[-4000:])  # shown when the test has failed
    cluster.clear()


def script_server(project, *faults):
    """The command of a server with these faults, which logs what it is asked."""
    script = project.folder / "server.json"
    script.write_text(json.dumps({"faults": faults, "log": str(project.folder / "asked.jsonl")}))
    return shlex.join([sys.executable, "-m", "cliphive.runner.testing", "--script", str(script)]) + (
        " --port {port}"
    )


def command(project, *faults, slurm=""):
    (project.folder / "job.toml").write_text(f"[slurm]\n{slurm}\n")
    where = ["--host", "slurm", "--serve-cmd", script_server(project, *faults), "--out", project.run]
    return ["run", "job.toml", *project.inputs, *where]


def asked(project):
    """How often each question about each clip has reached a server."""
    log = project.folder / "asked.jsonl"
    requests = map(json.loads, log.read_text().split("\n")[:-1] if log.exists() else ())
    return Counter((r["question"], *r["media"]) for r in requests if "What falls" in r["question"])


def saved_calls(project):
    if not (project.run / "manifest.json").exists():
        return 0
    return sum(len(clip.calls) for clip in read_run(project.run).clips.values())


def processes(project):
    """What is running with this test's environment."""
    state = project.environment["XDG_STATE_HOME"]
    everything = psutil.process_iter(["environ", "cmdline"])
    return [p for p in everything if (p.info["environ"] or {}).get("XDG_STATE_HOME") == state]


def test_an_array_behind_its_canary_gives_the_answers_of_a_local_run(project, cluster):
    run = command(project, slurm="tasks = 2\ngpus = 1")
    project.cliphive(*run)
    assert sorted(path.name[:6] for path in project.run.glob("records/?-of-2*")) == ["0-of-2", "1-of-2"]
    assert len(list(project.run.glob("logs/cliphive-*.log"))) == 3
    assert (cluster.queue(), project.leases(), processes(project)) == ({}, [], [])
    project.cliphive("run", *project.inputs, "--serve-cmd", script_server(project), "--out", "local")
    assert len(project.answers()) == CLIPS * QUESTIONS
    assert project.answers() == project.answers(project.folder / "local")


@pytest.mark.parametrize(
    ("slurm", "given"),
    [
        ("", "8 49152"),
        ('image = "vllm.sif"\npartition = "small"', "4 16384"),
        ('partition = "lean"', "8 24576"),
    ],
)
def test_a_job_starts_vllm_by_default_with_what_its_partition_allows(project, slurm, given):
    """Stand-ins on the path take the place of vLLM and Apptainer."""
    programs = project.folder / "bin"
    programs.mkdir()
    server = script_server(project).format(port='"${@: -1}"')
    note = "echo $(srun printenv SLURM_CPUS_ON_NODE) $SLURM_MEM_PER_NODE > given"
    bodies = {
        "vllm": f'{note}\n[ "$HF_HUB_OFFLINE" = 1 ] && exec {server} --model "$2"',
        "apptainer": 'touch contained; until [ "$1" = vllm ]; do shift; done; exec "$@"',
    }
    for name, body in bodies.items():
        (programs / name).write_text(f"#!/bin/bash\n{body}\n")
        (programs / name).chmod(0o755)
    project.environment["PATH"] = f"{programs}{os.pathsep}{os.environ['PATH']}"
    (project.folder / "vllm.sif").touch()
    (project.folder / "job.toml").write_text(f"[slurm]\n{slurm}\n")
    where = ["--host", "slurm", "--model", "org/model", "--out", project.run]
    output = project.cliphive("run", "job.toml", *project.inputs, *where)
    assert len(project.answers()) == CLIPS * QUESTIONS
    assert (project.folder / "contained").exists() == ("image" in slurm)
    assert (project.folder / "given").read_text() == f"{given}\n"
    assert ("set partition and memory in [slurm]" in output) == bool(slurm)


def test_the_canary_alone_is_one_job_and_the_array_then_needs_no_other(project, cluster):
    _, *flags = command(project, slurm="tasks = 2")
    output = project.cliphive("canary", *flags)
    assert "Canary, on clip" in output
    assert "Projected for 4 clips" in output
    assert (project.answers(), cluster.queue(), project.leases()) == ({}, {}, [])
    assert "task canary ended with status 0" in project.cliphive("status", project.run)
    project.cliphive("run", *flags)
    assert len(project.answers()) == CLIPS * QUESTIONS
    assert len(list(project.run.glob("logs/cliphive-*.log"))) == 3


@pytest.mark.parametrize("tasks", [1, 2])
def test_a_grid_with_one_unsound_cell_finishes_the_others_and_names_that_one(project, cluster, tasks):
    run = command(project, slurm=f'tasks = {tasks}\n[grid]\nmodels = ["org/bad", "org/good"]')
    refusal = {"containing": "What falls", "text": "I would rather not say."}
    (project.folder / "bad.json").write_text(json.dumps({"faults": [refusal]}))
    (project.folder / "good.json").write_text("{}")
    server = [sys.executable, "-m", "cliphive.runner.testing"]
    script = "--script $(basename {model}).json --model {model} --port {port}"
    run[run.index("--serve-cmd") + 1] = f"echo {{model}} >> starts; {shlex.join(server)} {script}"
    output = project.cliphive(*run, status=4)
    print(output)
    assert re.search(r'stopped early:\n  bad: The canary failed on clip \w+, at "', output)
    assert "good:\n4 of 4 clips finished" in output
    assert "  ok  " not in output
    assert len(project.answers(project.run / "good")) == CLIPS * QUESTIONS
    assert project.answers(project.run / "bad") == {}
    assert (project.folder / "starts").read_text().count("org/bad") == 1
    assert (cluster.queue(), project.leases()) == ({}, [])

    if tasks > 1:  # once it is put right, only that cell is started
        (project.folder / "bad.json").write_text("{}")
        (project.folder / "starts").unlink()
        project.cliphive(*run)
        assert len(project.answers(project.run / "bad")) == CLIPS * QUESTIONS
        assert set((project.folder / "starts").read_text().split()) == {"org/bad"}


def test_a_failed_canary_leaves_nothing_pending(project, cluster):
    refusal = {"containing": "What falls", "text": "I would rather not say."}
    output = project.cliphive(*command(project, refusal, slurm="tasks = 2"), status=4)
    assert "canary.log ends" in output
    assert cluster.queue() == {}
    assert len(list(project.run.glob("logs/cliphive-*.log"))) == 1


def open_paths(process):
    with contextlib.suppress(psutil.Error):  # the launcher's own short-lived commands are among them
        return [file.path for file in process.open_files()]
    return []


def test_hidden_settings_reach_a_job_on_a_site_that_exports_nothing(project, cluster):
    project.environment["SBATCH_EXPORT"] = "NONE"
    run = command(project, slurm='setup = ["export WIDGET=opensesame"]')
    project.cliphive(*run, "--no-canary")


@pytest.mark.parametrize("export", ["ALL,GADGET=sesame-1", "PATH,HOME,GADGET=sesame-1"])
def test_secrets_reach_the_job_and_no_file(project, cluster, export):
    slurm = f'setup = ["export WIDGET=sesame-2"]\noptions = ["--export={export}", "--comment=sesame-4"]'
    run = command(project, slurm=slurm)
    told = 'echo "$GADGET $WIDGET $THING" | tee told.txt'
    run[run.index("--serve-cmd") + 1] = f"THING=sesame-3; {told}; {script_server(project)}"
    project.cliphive(*run, "--no-canary")
    assert (project.folder / "told.txt").read_text() == "sesame-1 sesame-2 sesame-3\n"
    assert [
        path for path in project.run.rglob("*") if path.is_file() and b"sesame" in path.read_bytes()
    ] == []


def test_a_shard_killed_for_good_fails_the_job_at_once(project, cluster):
    run = command(project, {"containing": "part 2", "delay": 8})
    with project.started(*run, "--shards", "2", "--restarts", "0", "--no-canary") as launcher:
        wait_for(lambda: len({key[1:] for key in asked(project)}) == CLIPS)
        records = str(project.run / "records" / "0-of-1.1.jsonl")
        [shard] = [p for p in processes(project) if records in open_paths(p)]
        [job] = cluster.queue()
        shard.kill()
        killed = time.monotonic()
        finish(launcher, 3)
    assert time.monotonic() - killed < 30
    assert {"JobState=FAILED", "ExitCode=3:0"} <= set(cluster.run("scontrol", "show", "job", job).split())
    assert processes(project) == []


def warn_of_time_limit(cluster, task):
    cluster.run("scancel", "--batch", "--signal=USR1", task)


def release(cluster, task):
    """A requeued job would wait for two minutes."""
    wait_for(lambda: cluster.queue().get(task) == "PENDING")
    time.sleep(2)  # a node refuses a launch in the second in which it revoked the job's last credential
    cluster.run("scontrol", "update", f"job={task}", "StartTime=now")


def test_a_warned_task_requeues_alone_and_repeats_no_finished_call(project, cluster):
    with project.started(*command(project, HANG, slurm="tasks = 2\nrequeues = 1"), "--no-canary") as launcher:
        wait_for(lambda: saved_calls(project) == CLIPS * (QUESTIONS - 1) and len(asked(project)) == 12)
        first, last = sorted(cluster.queue())
        warn_of_time_limit(cluster, last)
        release(cluster, last)
        wait_for(lambda: asked(project).total() == 12 + 2)
        assert "Restarts=0" in cluster.run("scontrol", "show", "job", first)

        # The last task has no requeue left. The first has, and comes back to a server that answers.
        script_server(project)
        warn_of_time_limit(cluster, last)
        warn_of_time_limit(cluster, first)
        release(cluster, first)
        assert "not requeued" in finish(launcher, 3)
    assert len(read_run(project.run).unfinished) == 2
    assert {count for key, count in asked(project).items() if "part 2" not in key[0]} == {1}


def test_a_detached_job_is_seen_spared_by_reap_cancelled_and_resumed(project, cluster):
    run = [*command(project, HANG), "--no-canary"]
    project.cliphive(*run, "--detach")
    wait_for(lambda: saved_calls(project) == CLIPS * (QUESTIONS - 1))
    [job] = cluster.queue()
    assert f"job {job} running" in project.cliphive("status", project.run)
    assert "detached" in project.cliphive("reap")
    assert "already has a job" in project.cliphive(*run, status=2)
    assert job in project.cliphive("cancel", project.run)
    assert (cluster.queue(), project.leases(), processes(project)) == ({}, [], [])

    script_server(project)
    project.cliphive(*run)
    assert len(project.answers()) == CLIPS * QUESTIONS
    assert {count for key, count in asked(project).items() if "part 2" not in key[0]} == {1}


def test_scancel_leaves_no_process(project, cluster):
    with project.started(*command(project, HANG), "--no-canary", "--shards", "2") as launcher:
        wait_for(lambda: asked(project))
        cluster.run("scancel", *cluster.queue())
        finish(launcher, 3)
    assert processes(project) == []


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_launcher_that_is_stopped_cancels_its_own_jobs_only(project, cluster, number, status):
    bystander = cluster.run("sbatch", "--parsable", "--hold", "--output=/dev/null", "--wrap=true").strip()
    with project.started(*command(project, HANG, slurm="tasks = 2")) as launcher:
        wait_for(lambda: len(cluster.queue()) == 4)
        os.killpg(launcher.pid, number)
        finish(launcher, status)
    wait_for(lambda: not project.leases())
    assert list(cluster.queue()) == [bystander]


def test_a_job_that_would_wait_for_ever_is_told_the_cure(project):
    project.cliphive(*command(project, slurm='partition = "small"\nmemory = "24G"'), "--detach")
    wait_for(lambda: "lower cpus, memory" in project.cliphive("status", project.run))


def test_a_job_that_slurm_refuses_leaves_no_lease(project):
    assert "partition" in project.cliphive(*command(project, slurm='partition = "none"'), status=2)
    assert project.leases() == []


def test_the_manuals_study_of_long_videos_gives_one_table_from_one_job(project, cluster):
    page, folder = ROOT / "docs/tutorial/long-videos.md", project.folder
    project.environment["PATH"] = stand_ins(folder / "bin")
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
    project.cliphive(*run)
    table = project.cliphive(*score)
    print(table)
    assert (folder / "boots").read_text().split() == ["org/a", "org/b"]
    assert (folder / "contained").read_text().count("vllm-0.28.0.sif") == 2
    cells = runs_in(folder / "runs/long")
    assert len(cells) == 8
    for cell in cells:
        assert len(project.answers(cell)) == 8
        assert len(list(cell.glob("logs/shard-*.log"))) == 4
        assert any(isinstance(typed(event), CanaryPassed) for event in read_run(cell).events)
    assert all(word in table for word in ("recall", "count", "cap=500", "hosted-b"))
    rows = json.loads(project.cliphive(*score, "--json"))["grid"]
    assert len({row["name"] for row in rows}) == 10
    assert [row["accuracy"]["count"] for row in rows[8:]] == [8, 4]
    assert (cluster.queue(), project.leases(), processes(project)) == ({}, [], [])
    assert Experiment.load(cells[0]).host == "slurm"  # and not its server's command, on the login node
