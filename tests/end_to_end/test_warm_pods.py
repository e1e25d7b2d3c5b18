"""``--keep-warm`` on the fake pod API, whose pods run our real timer and middleware."""

import os
import shutil
import signal
import time
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from cliphive.runner.folder.read import money_of, runs_in
from cliphive.runner.testing import Fault, ScriptedServer
from cliphive.serve.hosts import leases
from cliphive.serve.hosts.runpod import in_pod

from tests.support.fake_pods import GATED_SERVER, stub_programs
from tests.support.renting import fake_account, pod_host
from tests.support.waiting import until, wait_for

POD = ("pod.toml", "--host=runpod", "--model=org/model", "--no-canary")
WARM = "--keep-warm=600"


@pytest.fixture
def server():
    with ScriptedServer(model="org/model") as server:
        yield server


@pytest.fixture
def fake(place, server, monkeypatch):
    place.furnish(clips=1, questions=2)
    upstream = f'env = {{STUB_UPSTREAM = "{urlsplit(server.url).port}"}}'
    (place.folder / "pod.toml").write_text(f"[runpod]\npoll_seconds = 0.2\nidle_seconds = 4\n{upstream}\n")
    programs = stub_programs(place.folder / "bin", GATED_SERVER)
    with fake_account(monkeypatch, place.folder, programs=programs) as fake:
        yield fake
        place.cliphive("cancel", "--warm")
        assert (fake.left, leases.current()) == ([], [])
        wait_for(lambda: not place.processes())


def run(place, *flags, status=0):
    return place.cliphive(*place.command(*POD, *flags), status=status)[1]


def timer(place, pod):
    """When the pod means to end itself."""
    [path] = wait_for(lambda: list(place.folder.glob(f"{pod.id}-disk{pod.starts - 1}/*/timer")))
    return in_pod.read_timer(path, 0)[1]


def close_the_laptop(place):
    """Nothing of ours acts from now on."""
    for watcher in place.processes():
        watcher.kill()


def test_one_pod_for_two_runs_with_each_second_counted_once(place, fake):
    fake.prices["NVIDIA L40S"] = 3600.0  # a dollar a second
    last_line = run(place, WARM).splitlines()[-1]
    assert "pod0x" in last_line and "$3600.01 an hour" in last_line and "cancel --warm" in last_line
    assert money_of(place.out).total > 600
    assert "Left alone" in place.cliphive("reap")[0]
    time.sleep(5)  # past idle_seconds, which is for a pod in use
    assert "Abandoned" not in run(place, WARM, "--out=second")
    assert len(place.observed("second")) == place.items
    key = fake.made[0].request["env"]["VLLM_API_KEY"]
    holding = [
        path for path in place.folder.rglob("*") if path.is_file() and key.encode() in path.read_bytes()
    ]
    assert holding == [leases.path_of(leases.current()[0].name)]
    before = time.monotonic()
    place.cliphive("cancel", "--warm")
    rented = [moment - fake.made[0].started for moment in (before, time.monotonic())]
    assert len(fake.made) == 1 and fake.left == []
    # The meter counts whole ticks of a second.
    assert rented[0] - 2 < money_of(place.out, Path("second")).total < rented[1] + 2
    assert money_of(place.out).total > 5


@pytest.mark.parametrize("ender", ["the pod", "the watcher"])
def test_left_idle_it_ends_by_itself(place, fake, ender):
    fake.pod_may_delete = ender == "the pod"
    run(place, "--keep-warm=3")
    [lease] = leases.current()
    if ender == "the pod":
        close_the_laptop(place)
    wait_for(lambda: not fake.left)
    assert time.time() >= lease.warm_until - 0.1
    if ender == "the watcher":
        wait_for(lambda: not leases.current())


def test_the_timer_follows_the_run_that_took_over_through_a_restart_and_kill_9_ends_it(place, fake, server):
    run(place, WARM, "--deadline=100", "--out=first")
    [pod] = fake.made
    assert timer(place, pod) == pytest.approx(leases.current()[0].warm_until, abs=5)
    server.faults.append(Fault(containing="What falls", hang=True))
    asked = len(server.requests)
    started = place.start(*POD, WARM, "--deadline=5000")
    started.until(lambda: any("What falls" in request.text for request in server.requests[asked:]))
    [lease] = leases.current()
    assert lease.ends_at > time.time() + 4900
    assert timer(place, pod) == pytest.approx(lease.ends_at, abs=5)
    times = pod.request["env"]["CLIPHIVE_POD_TIMES"].split()
    pod.request["env"]["CLIPHIVE_POD_TIMES"] = " ".join(["0", *times[1:]])  # the first deadline has passed
    pod.kill_container()
    started.until(lambda: pod.starts == 2)
    assert timer(place, pod) == pytest.approx(lease.ends_at, abs=5)
    os.killpg(started.pid, signal.SIGKILL)
    wait_for(lambda: not fake.left and not leases.current())
    assert len(fake.made) == 1


def test_a_pod_whose_server_dies_while_idle_ends_itself_and_is_replaced(place, fake):
    run(place, WARM)
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://127.0.0.1:{fake.made[0].port}/die", trust_env=False)
    wait_for(lambda: not fake.left)
    assert "takes its place" in run(place, "--out=second")
    assert (len(fake.made), fake.left, len(place.observed("second"))) == (2, [], place.items)


def test_the_cap_shortens_the_warm_time_and_a_resume_gets_the_rest_back(place, fake):
    flags = ("--keep-warm=86400", "--spend-cap=1")
    assert "The spend cap leaves only" in run(place, *flags)
    assert 0.89 < money_of(place.out).total < 0.9
    assert timer(place, fake.made[0]) < time.time() + 0.9 / 1.1 * 3600
    assert "does not allow" in run(place, WARM, "--spend-cap=0.01", "--out=poor", status=2)
    place.furnish(clips=2, questions=2)
    run(place, *flags)
    assert (len(fake.made), len(place.observed())) == (1, place.items)
    assert 0.89 < money_of(place.out).total < 0.9


def test_a_warm_pod_gives_its_dollars_to_the_next_cell_under_the_cap(place, fake):
    with (place.folder / "pod.toml").open("a") as file:
        file.write('[grid]\nmodel = ["org/model", "org/other"]\n')
    command = place.command("pod.toml", "--host=runpod", "--no-canary", "--keep-warm=86400", "--spend-cap=1")
    assert "to make room" in place.cliphive(*command)[1]
    assert (len(fake.made), len(fake.left)) == (2, 1)
    assert 0.89 < money_of(*runs_in(place.out)).total < 0.9


def test_a_new_run_in_a_deleted_runs_folder_gets_no_credit(place, fake):
    run(place, WARM)
    shutil.rmtree(place.out)
    run(place, "--keep-warm=86400", "--spend-cap=1")
    assert 0.89 < money_of(place.out).total < 0.9
    assert not (place.out / "records" / "warm.jsonl").exists()


def test_a_run_stopped_by_its_cap_keeps_nothing(place, fake, server):
    server.faults.append(Fault(containing="What falls", hang=True))
    started = place.start(*POD, WARM, "--spend-cap=1")
    started.until(lambda: any("What falls" in request.text for request in server.requests))
    fake.made[0].cost = 900.0
    assert "Warm until" not in started.finish(3)
    assert fake.left == []


def test_replicas_share_the_cap_and_are_each_taken_over(place, fake):
    flags = ("--replicas=2", "--keep-warm=86400", "--spend-cap=2")
    run(place, *flags)
    one, other = (lease.warm_until for lease in leases.current())
    assert one == pytest.approx(other, abs=10)
    assert 1.78 < money_of(place.out).total < 1.8
    place.furnish(clips=3, questions=2)
    run(place, *flags)
    assert len(fake.made) == len(fake.left) == 2
    assert 1.78 < money_of(place.out).total < 1.8
    assert "$2.20 an hour" in run(place, "--out=fewer").splitlines()[-1]


async def test_a_pod_that_never_hears_of_its_limits_still_ends(fake):
    host = pod_host(deadline=1)
    try:
        await host.start(leases.Warmth(what="org/model", settings={}))
        await until(lambda: not fake.left)
        assert "its time is up" in str(fake.made[0].log)
    finally:
        await host.stop()


def test_the_timer_ignores_a_late_request_and_cannot_be_set_once_it_has_fired(tmp_path):
    note = tmp_path / "heard"
    assert in_pod.set_timer(note, b"2 60 1") and not in_pod.set_timer(note, b"1 9000 0")
    assert in_pod.read_timer(note, 0) == (2, pytest.approx(time.time() + 60, abs=30), 1)
    assert in_pod.set_timer(note, b"3 0 1") and not in_pod.set_timer(note, b"4 9000 0")
