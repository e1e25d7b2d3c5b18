"""Which leases count as abandoned, and what ``reap`` does about them."""

import os
import socket
import sys
import time

import psutil
import pytest

from cliphive.contracts.errors import NotEnded, SetupError
from cliphive.runner.cli.reap import reap_abandoned
from cliphive.serve.hosts import leases
from cliphive.serve.hosts.leases import Holder, JobLease, PodLease

from tests.support.renting import fake_account, pod_host
from tests.support.waiting import wait_for


@pytest.fixture(autouse=True)
def fake(monkeypatch, tmp_path):
    with fake_account(monkeypatch, tmp_path) as fake:
        yield fake


def left_behind(lease):
    holder = Holder(lease, ender="unused")
    holder.leave()
    return holder.lease


def test_a_lease_is_abandoned_once_its_owner_lets_go_unless_detached():
    assert leases.abandoned() == []
    holder = Holder(JobLease(cluster="c"), ender="unused")
    left_behind(JobLease(cluster="c", detached=True))
    assert leases.abandoned() == []
    holder.leave()
    assert leases.abandoned() == [holder.lease]


def test_another_machines_lease_is_abandoned_only_when_its_heartbeat_has_stopped():
    lease = left_behind(JobLease(cluster="c", machine="elsewhere"))
    assert leases.abandoned() == []
    os.utime(leases.path_of(lease.name), (0, time.time() - leases.STALE_SECONDS - 1))
    assert leases.abandoned() == [lease]


def test_a_mac_stays_awake_for_a_lease_and_knows_it_under_another_name(monkeypatch, tmp_path):
    """Stand-ins take the place of the Mac's own programs."""
    bodies = {
        "ioreg": """echo '  "IOPlatformUUID" = "'$MAC'"'""",
        "caffeinate": f'echo $$ "$@" > {tmp_path}/awake; exec sleep 60',
    }
    for name, body in bodies.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    (awake := tmp_path / "awake").touch()
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("MAC", "AB-1")
    monkeypatch.setattr(sys, "platform", "darwin")
    holder = Holder(JobLease(cluster="c"), ender="unused")
    wait_for(awake.read_text)
    own, *flags, watcher = awake.read_text().split()
    assert (flags, psutil.pid_exists(int(watcher))) == (["-i", "-w"], True)
    holder.leave()
    assert not psutil.pid_exists(int(own))

    monkeypatch.setattr(socket, "gethostname", lambda: "guest-17.example")
    assert leases.abandoned() == [holder.lease]
    monkeypatch.setenv("MAC", "CD-2")
    assert leases.abandoned() == []


async def test_no_pod_is_rented_without_a_lease(fake, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    with pytest.raises(SetupError, match="XDG_STATE_HOME"):
        await pod_host().start()
    assert fake.count("create") == 0


async def test_reap_leaves_a_live_run_alone_and_names_a_damaged_lease(fake):
    host = pod_host()
    await host.start()
    leases.path_of("cliphive-torn").write_bytes(b'{"kind": "pod", "na\xff')
    said = []
    await reap_abandoned(said.append)
    assert fake.left
    await host.stop()
    assert said[0] == "Nothing is abandoned."
    assert "Left alone" in said[1]
    assert "cliphive-torn" in said[2]


async def test_a_key_that_does_not_see_the_pod_does_not_prove_it_gone(fake):
    url = fake.environment["CLIPHIVE_RUNPOD_API_URL"]
    lease = left_behind(PodLease(api_url=url, account="another", pod_id="p1", ends_at=time.time() + 600))
    with pytest.raises(NotEnded, match="another key"):
        await reap_abandoned(print)
    assert leases.abandoned() == [lease]
