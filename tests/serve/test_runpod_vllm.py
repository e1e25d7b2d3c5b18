"""The pod's start script and its middleware around real vLLM, on the CPU."""

import os
import sys

import httpx
import pytest
import trio

from tests.support.fake_pods import stub_programs
from tests.support.paths import ROOT
from tests.support.renting import ask, fake_account, pod_host

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(600)]

# The tiny model on a loopback port takes the place of the pod's; of its flags, only the middleware is kept.
LAUNCHER = f"""#!{sys.executable}
import os, sys
os.environ["PATH"] = os.defpath
os.environ["VLLM_RPC_BASE_PATH"] = "/tmp"  # the path of a socket may be only about 100 bytes long
tool = {str(ROOT / "tools" / "vllm_cpu.py")!r}
os.execv(sys.executable, [sys.executable, tool, "serve", "--port", os.environ["STUB_PORT"], *sys.argv[-2:]])
"""


async def test_real_vllm_mounts_the_gate(monkeypatch, tmp_path):
    programs = stub_programs(tmp_path / "bin")
    (programs / "vllm").write_text(LAUNCHER)
    with fake_account(monkeypatch, tmp_path, programs=programs) as fake:
        kept = {name: os.environ[name] for name in ("HOME", "CLIPHIVE_VLLM_DIR") if name in os.environ}
        host = pod_host(settings={"env": kept})
        try:
            endpoint = await host.start()
            while (models := await ask(endpoint)) is None or models.status_code != 200:
                assert fake.made[0].starts <= 1, await host.explain()
                await trio.sleep(1)
            body = {"model": models.json()["data"][0]["id"], "prompt": "Hello", "max_tokens": 1}
            key = {"Authorization": f"Bearer {endpoint.api_key}"}
            async with httpx.AsyncClient(base_url=endpoint.base_url.removesuffix("/v1"), timeout=90) as pod:
                for route in ("/invocations", "/tokenize", "/v1/completions"):
                    assert (await pod.post(route, json=body)).status_code == 401
                    assert (await pod.post(route, json=body, headers=key)).status_code == 200
                assert (await pod.get("/health")).status_code == 200
            assert list(tmp_path.glob("*-disk0/cliphive-*/heard"))
        finally:
            await host.stop()
