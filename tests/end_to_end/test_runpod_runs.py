"""Whole runs on a fake pod API, with real signals: however a run ends, its one pod is gone."""

import os
import re
import signal
import threading

import psutil
import pytest

from cliphive.runner.testing import Fault, ScriptedServer

from tests.support.fake_pods import KEY, FakePods, stub_programs
from tests.support.launching import QUESTIONS, Project, finish
from tests.support.waiting import wait_for

SETTINGS = "[runpod]\npoll_seconds = 0.2\ndelete_seconds = 8\n"


@pytest.fixture
def server():
    with ScriptedServer(model="org/model") as server:
        yield server


@pytest.fixture
def fake(server):
    with FakePods(upstream=server.url) as fake:
        yield fake


@pytest.fixture
def project(tmp_path, fake):
    project = Project(tmp_path, fake.environment, clips=2)
    (tmp_path / "pod.toml").write_text(SETTINGS)
    yield project
    assert len(fake.made) <= 1
    assert fake.left == []
    assert fake.stranger.id in fake.pods
    wait_for(lambda: not project.leases())
    secrets = [KEY, *(pod.request["env"]["VLLM_API_KEY"] for pod in fake.made)]
    for path in filter(os.path.isfile, project.run.rglob("*")):
        assert not [secret for secret in secrets if secret.encode() in path.read_bytes()]


@pytest.fixture
def run(project):
    where = ["--host", "runpod", "--model", "org/model", "--out", project.run]
    return ["run", "pod.toml", *project.inputs, *where]


def hang(server):
    """From now on questions get no reply. Gives the condition that one has arrived."""
    server.faults.append(Fault(containing="What falls", hang=True))
    return lambda: any("What falls" in request.text for request in server.requests)


def test_success_despite_a_lost_create_a_late_paged_list_and_failing_deletes(project, fake, run):
    fake.faults |= {"create": ["500 but made"], "delete": [500, 503]}
    fake.hidden_for, fake.page_size = 1.5, 1
    output = project.cliphive(*run)
    assert len(project.answers()) == 2 * QUESTIONS
    assert "$1.09 an hour" in output
    assert len(fake.made) == 1


def test_an_exception(project, server, run):
    server.faults.append(Fault(containing="What falls", status=402))
    project.cliphive(*run, "--no-canary", status=3)


def test_two_sigints_while_the_delete_is_failing(project, server, fake, run):
    fake.faults["delete"] = [500, 500, 500]
    asked = hang(server)
    with project.started(*run) as process:
        wait_for(asked)
        os.killpg(process.pid, signal.SIGINT)
        wait_for(lambda: fake.count("delete"))
        os.killpg(process.pid, signal.SIGINT)
        finish(process, 130)


def test_sigterm_before_the_create_is_answered(project, fake, run):
    fake.faults["create"] = ["held"]
    with project.started(*run) as process:
        wait_for(lambda: fake.made)
        process.terminate()
        finish(process, 143)


@pytest.mark.parametrize("moment", ["creating", "asking"])
def test_kill_9_of_the_whole_group(project, server, fake, run, moment):
    asked = hang(server)
    if moment == "creating":
        fake.faults["create"], fake.hidden_for = ["held"], 3.0
    with project.started(*run) as process:
        wait_for(asked if moment == "asking" else lambda: fake.made)
        children = psutil.Process(process.pid).children(recursive=True)
        assert not [child for child in children if KEY in " ".join(child.cmdline())]
        os.killpg(process.pid, signal.SIGKILL)
    wait_for(lambda: not fake.left)


def test_with_the_watcher_dead_too_the_next_run_warns_and_reap_ends_it(project, server, fake, run):
    asked = hang(server)
    with project.started(*run) as process:
        wait_for(asked)
        for child in psutil.Process(process.pid).children():
            child.kill()
    server.faults.clear()
    assert "cliphive reap" in project.cliphive("run", *project.inputs, "--base-url", server.url)
    assert fake.left
    assert fake.made[0].id in project.cliphive("reap")


def test_deletes_that_never_work_give_status_5_and_the_command(project, fake, run):
    fake.failing["delete"] = 500
    output = project.cliphive(*run, status=5)
    assert f"-X DELETE {fake.url}/v2/pods/{fake.made[0].id}" in output
    assert len(project.answers()) == 2 * QUESTIONS
    fake.failing.clear()
    project.cliphive("reap")


def test_a_crash_loop(project, fake, run, tmp_path):
    fake.programs = stub_programs(tmp_path / "bin")
    (tmp_path / "pod.toml").write_text(SETTINGS + 'env = {STUB_DIES = "GatedRepoError: 401"}')
    output = project.cliphive(*run, status=3)
    assert "GatedRepoError: 401" in output
    assert "HF_TOKEN" in output


def test_a_pod_that_never_gets_ready(project, fake, run):
    fake.upstream = None
    assert "not ready" in project.cliphive(*run, "--boot-timeout", "2", status=3)


def test_bad_clips_and_a_small_cap_rent_nothing(project, fake, run, tmp_path):
    assert "spend cap" in project.cliphive(*run, "--spend-cap", "0.25", status=2)
    for clip in tmp_path.glob("clips/*"):
        clip.write_bytes(b"")
    project.cliphive(*run, status=2)
    assert fake.count("create") == 0


def test_a_run_stops_at_its_cap_and_cannot_rent_again_under_it(project, server, fake, run):
    """The pod's price leaps after it is rented, which the runner has to notice."""
    asked = hang(server)
    with project.started(*run, "--spend-cap", "1") as process:
        wait_for(asked)
        fake.made[0].cost = 900.0
        assert "spend cap" in finish(process, 3)
    assert "is spent" in project.cliphive(*run, "--spend-cap", "1", status=2)
    assert re.search(r"Spent: about \$\d.*an estimate", project.cliphive("status", project.run))


def test_a_grid_rents_a_pod_for_each_model_and_ends_each_with_its_own_cells(tmp_path, server, fake):
    project = Project(tmp_path, fake.environment, clips=2)
    grid = '[grid]\nmodels = ["org/quick", "org/slow"]\nprompts = ["g3", "base"]\n'
    (tmp_path / "pod.toml").write_text(SETTINGS + grid)
    go_on = threading.Event()

    def reply(request):
        if request.body["model"] == "org/slow" and "What falls" in request.question:
            go_on.wait(120)

    with ScriptedServer(reply=reply) as both:
        fake.upstream = both.url
        try:
            with project.started(
                "run", "pod.toml", *project.inputs, "--host", "runpod", "--out", "run"
            ) as process:
                wait_for(lambda: len(fake.made) == 2 and len(fake.left) == 1)
                assert len(project.answers(project.run / "quick_base")) == 2 * QUESTIONS
                go_on.set()
                finish(process, 0)
        finally:
            go_on.set()
    assert (len(fake.made), fake.left, project.leases()) == (2, [], [])
