"""A ``RunPodHost`` that can reach only the fake."""

from contextlib import contextmanager

import httpx
import trio

from cliphive.contracts.pods import PodSettings
from cliphive.contracts.profile import Profile
from cliphive.serve.hosts.runpod import RunPodHost

from .fake_pods import FakePods


@contextmanager
def fake_account(monkeypatch, tmp_path, **options):
    with FakePods(**options) as fake:
        for name, value in (fake.environment | {"XDG_STATE_HOME": str(tmp_path / "state")}).items():
            monkeypatch.setenv(name, value)
        yield fake


def pod_host(*, model="org/model", profile=None, notices=None, settings=None, **options):
    quick = {"listing_seconds": 3.0, "delete_seconds": 10.0, "poll_seconds": 0.1}
    return RunPodHost(
        model,
        profile or Profile(),
        PodSettings(**quick | (settings or {})),
        report=lambda text, *_: None if notices is None else notices.append(text),
        **{"deadline": 3600, "spend_cap": None, "run": None, "boot_timeout": None} | options,
    )


async def ask(endpoint, route="/models", key=None):
    """The server's reply, or ``None`` when no connection can be had."""
    headers = {"Authorization": f"Bearer {key or endpoint.api_key}"}
    try:
        async with httpx.AsyncClient(verify=False, timeout=20) as client:
            return await client.get(endpoint.base_url + route, headers=headers)
    except httpx.TransportError:
        return None


async def serving(endpoint, other_than=None):
    """Wait for the stub server, and give what it says of itself."""
    with trio.fail_after(60):
        while True:
            reply = await ask(endpoint)
            if reply is not None and reply.status_code == 200 and reply.json()["pid"] != other_than:
                return reply.json()
            await trio.sleep(0.05)
