"""What the pod supervisor relies on, of every host that starts a server."""

import psutil
import pytest
import trio

from cliphive.serve.hosts import leases
from cliphive.serve.hosts.process import ProcessHost

from tests.support.fake_pods import stub_programs
from tests.support.renting import ask, fake_account, pod_host, serving
from tests.support.waiting import wait_for


@pytest.fixture(params=["process", "runpod"])
def make_host(request, monkeypatch, tmp_path):
    programs = stub_programs(tmp_path / "bin")
    with fake_account(monkeypatch, tmp_path, programs=programs) as fake:
        if request.param == "process":
            yield lambda **env: ProcessHost([str(programs / "vllm"), "{port}"], env=env)
        else:
            yield lambda **env: pod_host(settings={"env": env})
        assert fake.left == []
        assert len(fake.made) <= 1
        assert leases.current() == []


@pytest.fixture
async def host(make_host):
    host = make_host()
    await host.prepare()
    yield host
    await host.stop()


def ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_serves_under_its_key_until_stopped(host):
    endpoint = await host.start()
    server = await serving(endpoint)
    assert endpoint.base_url.endswith("/v1")
    assert host.boot_timeout > 0
    assert (await ask(endpoint, key="another")).status_code == 401
    assert endpoint.api_key not in repr(endpoint) + " ".join(server["argv"])
    assert "RUNPOD_API_KEY" not in server["env"]
    with trio.move_on_after(0.5) as waiting:
        await host.wait_exit()
    assert waiting.cancelled_caught
    await host.stop()
    wait_for(lambda: ended(server["pid"]))
    assert host.usd_per_hour == 0


async def test_stop_is_safe_before_start_and_twice(make_host):
    host = make_host()
    await host.stop()
    server = await serving(await host.start())
    await host.stop()
    await host.stop()
    wait_for(lambda: ended(server["pid"]))


async def test_an_exit_with_status_0_is_a_crash_and_a_restart_keeps_the_endpoint(host):
    endpoint = await host.start()
    first = await serving(endpoint)
    await ask(endpoint, "/die")
    with trio.fail_after(60):
        assert "status 0" in await host.wait_exit()
    assert "told to die" in await host.explain()
    await host.restart()
    await serving(endpoint, other_than=first["pid"])
    with trio.move_on_after(0.5) as waiting:
        await host.wait_exit()
    assert waiting.cancelled_caught, "the old crash was reported again"


async def test_restart_replaces_a_server_that_still_runs(host):
    endpoint = await host.start()
    first = await serving(endpoint)
    await host.restart()
    await serving(endpoint, other_than=first["pid"])
    wait_for(lambda: ended(first["pid"]))


async def test_a_failed_boot_is_explained(make_host):
    host = make_host(STUB_DIES="torch.OutOfMemoryError: CUDA out of memory")
    try:
        await host.prepare()
        await host.start()
        with trio.fail_after(60):
            assert "status 1" in await host.wait_exit()
        assert "ran out of memory" in await host.explain()
    finally:
        await host.stop()


async def test_a_hurried_stop_in_a_cancelled_scope_still_ends_it(host):
    server = await serving(await host.start())
    host.hurry()
    with trio.CancelScope() as scope:
        scope.cancel()
        await host.stop()
    wait_for(lambda: ended(server["pid"]))
