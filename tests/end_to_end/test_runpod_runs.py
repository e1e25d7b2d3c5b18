"""Whole runs on a fake pod API, with real signals: however a run ends, its one pod is gone."""

import os
import re
import signal
import threading

import psutil
import pytest

from cliphive.runner.testing import Fault, ScriptedServer
from cliphive.serve.hosts import leases

from tests.support.fake_pods import KEY, stub_programs
from tests.support.renting import fake_account
from tests.support.waiting import wait_for

SETTINGS = "[runpod]\npoll_seconds = 0.2\ndelete_seconds = 8\n"


@pytest.fixture
def server():
    with ScriptedServer(model="org/model") as server:
        yield server


@pytest.fixture
def fake(place, server, monkeypatch):
    place.furnish(clips=2)
    with fake_account(monkeypatch, place.folder, upstream=server.url) as fake:
        yield fake
        wait_for(lambda: not place.processes())  # a pod's watcher ends a moment after its lease


@pytest.fixture
def run(place, fake):
    """The command. Afterwards its one pod must be gone, and no key be in the run folder."""
    (place.folder / "pod.toml").write_text(SETTINGS)
    yield place.command("pod.toml", "--host=runpod", "--model=org/model")
    assert len(fake.made) <= 1
    assert fake.left == []
    assert fake.stranger.id in fake.pods
    wait_for(lambda: not leases.current())
    secrets = [KEY, *(pod.request["env"]["VLLM_API_KEY"] for pod in fake.made)]
    for path in filter(os.path.isfile, place.out.rglob("*")):
        assert not [secret for secret in secrets if secret.encode() in path.read_bytes()]


def hang(server):
    """From now on questions get no reply. Gives the condition that one has arrived."""
    server.faults.append(Fault(containing="What falls", hang=True))
    return lambda: any("What falls" in request.text for request in server.requests)


def test_success_despite_a_lost_create_a_late_paged_list_and_failing_deletes(place, fake, run):
    fake.faults |= {"create": ["500 but made"], "delete": [500, 503]}
    fake.hidden_for, fake.page_size = 1.5, 1
    output = place.spawn(*run).finish(0)
    assert len(place.answers()) == place.items
    assert "$1.09 an hour" in output
    assert len(fake.made) == 1


def test_an_exception(place, server, run):
    server.faults.append(Fault(containing="What falls", status=402))
    place.spawn(*run, "--no-canary").finish(3)


def test_two_sigints_while_the_delete_is_failing(place, server, fake, run):
    fake.faults["delete"] = [500, 500, 500]
    asked = hang(server)
    process = place.spawn(*run)
    wait_for(asked)
    os.killpg(process.pid, signal.SIGINT)
    wait_for(lambda: fake.count("delete"))
    os.killpg(process.pid, signal.SIGINT)
    process.finish(130)


def test_sigterm_before_the_create_is_answered(place, fake, run):
    fake.faults["create"] = ["held"]
    process = place.spawn(*run)
    wait_for(lambda: fake.made)
    process.terminate()
    process.finish(143)


@pytest.mark.parametrize("moment", ["creating", "asking"])
def test_kill_9_of_the_whole_group(place, server, fake, run, moment):
    asked = hang(server)
    if moment == "creating":
        fake.faults["create"], fake.hidden_for = ["held"], 3.0
    process = place.spawn(*run)
    wait_for(asked if moment == "asking" else lambda: fake.made)
    children = psutil.Process(process.pid).children(recursive=True)
    assert not [child for child in children if KEY in " ".join(child.cmdline())]
    os.killpg(process.pid, signal.SIGKILL)
    wait_for(lambda: not fake.left)


def test_with_the_watcher_dead_too_the_next_run_warns_and_reap_ends_it(place, server, fake, run):
    asked = hang(server)
    process = place.spawn(*run)
    wait_for(asked)
    for child in psutil.Process(process.pid).children():
        child.kill()
    process.kill()
    process.wait()
    server.faults.clear()
    assert "cliphive reap" in place.spawn("run", *place.inputs[:-1], "--base-url", server.url).finish(0)
    assert fake.left
    assert fake.made[0].id in place.spawn("reap").finish(0)


def test_deletes_that_never_work_give_status_5_and_the_command(place, fake, run):
    fake.failing["delete"] = 500
    output = place.spawn(*run).finish(5)
    assert f"-X DELETE {fake.url}/v2/pods/{fake.made[0].id}" in output
    assert len(place.answers()) == place.items
    fake.failing.clear()
    place.spawn("reap").finish(0)


def test_a_crash_loop(place, fake, run, tmp_path):
    fake.programs = stub_programs(tmp_path / "bin")
    (tmp_path / "pod.toml").write_text(SETTINGS + 'env = {STUB_DIES = "GatedRepoError: 401"}')
    output = place.spawn(*run).finish(3)
    assert "GatedRepoError: 401" in output
    assert "HF_TOKEN" in output


def test_a_pod_that_never_gets_ready(place, fake, run):
    fake.upstream = None
    assert "not ready" in place.spawn(*run, "--boot-timeout", "2").finish(3)


def test_bad_clips_and_a_small_cap_rent_nothing(place, fake, run, tmp_path):
    assert "spend cap" in place.spawn(*run, "--spend-cap", "0.25").finish(2)
    for clip in tmp_path.glob("clips/*"):
        clip.write_bytes(b"")
    place.spawn(*run).finish(2)
    assert fake.count("create") == 0


def test_a_run_stops_at_its_cap_and_cannot_rent_again_under_it(place, server, fake, run):
    """The pod's price leaps after it is rented, which the runner has to notice."""
    asked = hang(server)
    process = place.spawn(*run, "--spend-cap", "1")
    wait_for(asked)
    fake.made[0].cost = 900.0
    assert "spend cap" in process.finish(3)
    assert "is spent" in place.spawn(*run, "--spend-cap", "1").finish(2)
    assert re.search(r"Spent: about \$\d.*an estimate", place.spawn("status", place.out).finish(0))


def test_a_grid_rents_a_pod_for_each_model_and_ends_each_with_its_own_cells(place, tmp_path, fake):
    grid = '[grid]\nmodels = ["org/quick", "org/slow"]\nprompts = ["g3", "base"]\n'
    (tmp_path / "pod.toml").write_text(SETTINGS + grid)
    go_on = threading.Event()

    def reply(request):
        if request.body["model"] == "org/slow" and "What falls" in request.question:
            go_on.wait(120)

    with ScriptedServer(reply=reply) as both:
        fake.upstream = both.url
        try:
            process = place.spawn("run", "pod.toml", *place.inputs, "--host", "runpod")
            wait_for(lambda: len(fake.made) == 2 and len(fake.left) == 1)
            assert len(place.answers(place.out / "quick_base")) == place.items
            go_on.set()
            process.finish(0)
        finally:
            go_on.set()
    assert (len(fake.made), fake.left, leases.current()) == (2, [], [])
