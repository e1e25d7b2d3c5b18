"""What each replica is given: its address, its GPUs, its part of the spend cap, and its own uploads."""

import pytest

from cliphive.contracts.errors import SetupError
from cliphive.runner.testing import ScriptedServer
from cliphive.serve.hosts.gpus import VARIABLE, gpu_share
from cliphive.serve.hosts.runpod.prices import allowed_seconds
from cliphive.serve.model.providers import split_urls

from tests.support.model import ask, connect, find_profile, frames


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("http://a:1/v1, https://b/v1,", ["http://a:1/v1", "https://b/v1"]),
        ("gpu1:8000,gpu2:8000", ["gpu1:8000", "gpu2:8000"]),
        ("gpu1,gpu2/v1,gpu3", ["gpu1", "gpu2/v1", "gpu3"]),
        ("http://gate/a,b/v1", ["http://gate/a,b/v1"]),
        ("http://gate/a,b,http://gate/c,[::1]:80", ["http://gate/a,b", "http://gate/c", "[::1]:80"]),
    ],
)
def test_a_comma_parts_addresses_but_not_a_path(typed, meant):
    assert split_urls(typed) == meant


def shares(command, replicas, **options):
    return [
        gpu_share(command, n, replicas, **{"needs_gpu": True} | options).get(VARIABLE)
        for n in range(replicas)
    ]


@pytest.mark.parametrize(
    ("visible", "command", "expected"),
    [
        ("0,1", "", [None]),
        ("3, 1", "", ["3", "1"]),
        ("GPU-a,GPU-b,GPU-c,GPU-d,GPU-e", "", ["GPU-a,GPU-b", "GPU-c,GPU-d"]),
        ("0,1,2,3,4,5", "vllm serve m -tp 2", ["0,1", "2,3"]),
        ("0,1,2,3,4,5,6,7", "--tensor_parallel_size=2 --pipeline-parallel-size '2'", ["0,1,2,3", "4,5,6,7"]),
        ("0,1", f"docker run --gpus all -e {VARIABLE} image", ["0", "1"]),
    ],
)
def test_each_replica_gets_gpus_of_its_own(monkeypatch, visible, command, expected):
    monkeypatch.setenv(VARIABLE, visible)
    assert shares(command, len(expected)) == expected


@pytest.mark.parametrize(
    ("visible", "command", "said"),
    [
        ("0,-1,1", "", "shows 1 GPU"),
        ("", "", "shows 0 GPUs"),
        ("0,1,2", "--tensor-parallel-size 2", "needs 4 GPUs, 2 for each"),
        ("0,1", f"{VARIABLE}=0 vllm serve m", "all replicas would take the same"),
        ("0,1", "docker run --gpus all image", "all replicas would take the same"),
    ],
)
def test_replicas_that_would_share_a_gpu_are_refused(monkeypatch, visible, command, said):
    monkeypatch.setenv(VARIABLE, visible)
    with pytest.raises(SetupError, match=said):
        shares(command, 2)


def test_with_no_variable_the_driver_lists_the_gpus_and_a_server_may_need_none(monkeypatch, tmp_path):
    monkeypatch.delenv(VARIABLE, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert shares("my-server", 2, needs_gpu=False) == [None, None]
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 0; echo 1\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert shares("my-server", 2, needs_gpu=False) == ["0", "1"]


def test_the_pods_timers_together_stay_within_the_cap():
    seconds = allowed_seconds(1.0, deadline=10**6, cap=10.0, spent=1.0, replicas=4)
    assert 7.99 < 4 * seconds / 3600 < 8


async def test_a_clip_that_moves_is_uploaded_once_to_each_server():
    profile = find_profile(None, "qwen3-vl-8b")
    with ScriptedServer(kind="vllm") as one, ScriptedServer(kind="vllm") as other:
        async with connect(one.url, profile) as first, connect(other.url, profile) as second:
            attachment = await first.attach(media := frames())
            for model in (first, first, second, second):
                await model.complete(ask("asked"), attachment)
    for server in (one, other):
        asked = [request for request in server.requests if request.question == "asked"]
        assert [bool(request.body.get("stream")) for request in asked] == [
            True,
            False,
        ]  # with the data, by name
        assert {request.headers["x-session-id"] for request in asked} == {media.spec.clip.sha256}
