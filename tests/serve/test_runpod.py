"""The RunPod host against a fake pod API."""

import json
import time

import httpx
import msgspec
import pytest
import trio
from fastapi import FastAPI

from cliphive.contracts.errors import NotEnded, ServerLost, SetupError
from cliphive.contracts.profile import Profile
from cliphive.runner.cli.reap import reap_abandoned
from cliphive.serve.hosts import leases
from cliphive.serve.hosts.runpod.api import LogLine, Pod, PodApi
from cliphive.serve.hosts.runpod.ending import end_abandoned
from cliphive.serve.hosts.runpod.in_pod import Gate

from tests.support.fake_pods import KEY, stub_programs, violations
from tests.support.renting import fake_account, pod_host, serving
from tests.support.talker import talker
from tests.support.waiting import until

DISK = 0.011111
"""Dollars an hour for the default 80 GB."""


@pytest.fixture
def fake(monkeypatch, tmp_path):
    with fake_account(monkeypatch, tmp_path) as fake:
        yield fake
        assert fake.left == []
        assert leases.current() == []


@pytest.fixture
def booting(fake, tmp_path):
    """Pods really run their start command."""
    fake.programs = stub_programs(tmp_path / "bin")
    return fake


async def rent_and_end(host):
    try:
        await host.prepare()
        return await host.start()
    finally:
        await host.stop()


def test_the_fake_refuses_what_the_specification_does():
    body = {"name": "n", "image": "i", "gpu": {"id": "g"}}
    assert violations("CreatePodRequest", body) == []
    assert violations("CreatePodRequest", body | {"imageName": "i"})
    assert violations("CreatePodRequest", body | {"env": {"A": 1}})


async def test_defaults_rent_one_l40s_and_show_price_and_other_pods(fake):
    notices = []
    host = pod_host(notices=notices, profile=Profile(max_sequences=48))
    await host.prepare()
    assert fake.made == []
    assert fake.stranger.id in notices[0]
    assert "$1.09 an hour" in notices[1]
    endpoint = await host.start()
    [pod], [lease] = fake.made, leases.current()
    assert pod.request["gpu"] == {"id": "NVIDIA L40S", "count": 1, "minCudaVersion": "12.9"}
    assert (lease.name, lease.pod_id, lease.usd_per_hour * lease.seconds / 3600) == (
        pod.request["name"],
        pod.id,
        pytest.approx(1.09 + DISK),
    )
    assert (endpoint.base_url, endpoint.silence_limit) == (f"{fake.url}/proxy/{pod.id}/8000/v1", 100)
    assert (host.usd_per_hour, endpoint.max_sequences) == (pytest.approx(1.09 + DISK), 48)
    written = leases.path_of(lease.name).read_text() + pod.request["args"] + "".join(notices)
    assert KEY not in written
    assert endpoint.api_key not in written
    await host.stop()
    assert fake.requests[-1][0] == "list"


async def test_every_setting_makes_a_valid_request(fake):
    settings = {"gpu_count": 2, "cloud": "COMMUNITY", "data_centers": ("EU-RO-1",), "network_volume": "vol1"}
    await rent_and_end(pod_host(settings=settings))
    request = fake.made[0].request
    assert "--tensor-parallel-size" in request["args"]
    assert request["env"]["HF_HOME"].startswith(request["mounts"]["network"][0]["path"])


@pytest.mark.parametrize(
    ("settings", "cuda"),
    [
        ({"image": "org/server:2.8-cuda13.0.1-devel"}, "13.0"),
        ({"image": "org-cu121/vllm-openai:latest"}, None),
        ({"min_cuda": "12.4"}, "12.4"),
        ({"min_cuda": ""}, None),
    ],
)
async def test_a_pod_is_placed_where_its_images_cuda_runs(fake, settings, cuda):
    await rent_and_end(pod_host(settings=settings))
    assert fake.made[0].request["gpu"].get("minCudaVersion") == cuda


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        ("error starting container: requirement error: unsatisfied condition: cuda>=12.9", "min_cuda"),
        ("error pulling image: Error response from daemon: manifest unknown", "check its name and tag"),
    ],
)
async def test_a_container_that_cannot_start_is_not_waited_for(fake, line, cure):
    host = pod_host()
    await host.start()
    fake.made[0].status = "STARTING"
    fake.made[0].say(line, source="system")
    with trio.fail_after(20):
        assert "cannot start the container" in await host.wait_exit()
    assert cure in await host.explain()
    await host.stop()


async def test_create_list_get_and_delete_suffice(fake):
    fake.extras = False
    notices = []
    host = pod_host(notices=notices)
    await host.prepare()
    await host.start()
    assert "(assumed)" in notices[1]
    assert "no log" in await host.explain()
    await host.stop()


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("RUNPOD_API_KEY", "", "RUNPOD_API_KEY is not set"),
        ("RUNPOD_API_KEY", "rpa_wrong", "Check RUNPOD_API_KEY"),
        ("RUNPOD_API_KEY", "rpa_“wrong”", "Copy the key again"),
        ("CLIPHIVE_RUNPOD_API_URL", "{url}/v1", "ends in /v2"),
        ("CLIPHIVE_RUNPOD_PROXY_URL", "{url}/{{pod}}", "only {pod_id} and {port}"),
        ("HF_TOKEN", "", "HF_TOKEN is not set"),
        ("HF_TOKEN", "hf_wrong", "HF_TOKEN does not open it"),
    ],
)
async def test_a_bad_set_up_is_refused_before_renting(fake, monkeypatch, name, value, words):
    fake.gated["org/model"] = "hf_right"
    monkeypatch.setenv(name, value.format(url=fake.url))
    with pytest.raises(SetupError, match=words) as caught:
        await rent_and_end(pod_host())
    assert "wrong" not in str(caught.value)
    assert fake.count("create") == 0


async def test_a_gated_models_token_goes_into_the_pods_environment_alone_and_the_run_says_so(
    fake, monkeypatch
):
    fake.gated["org/model"] = "hf_right"
    monkeypatch.setenv("HF_TOKEN", "hf_right\n")
    host = pod_host(notices=(notices := []))
    await host.prepare()
    assert "The pod gets HF_TOKEN" in notices[-1]
    await host.start()
    lease = leases.path_of(leases.current()[0].name).read_text()
    await host.stop()
    assert fake.made[0].request["env"]["HF_TOKEN"] == "hf_right"
    assert (json.dumps(fake.made[0].request) + lease + "".join(notices)).count("hf_right") == 1


@pytest.mark.parametrize("model", ["org/model", "/workspace/model"])
async def test_a_public_model_or_a_folder_needs_no_token_in_the_pod(fake, monkeypatch, model):
    monkeypatch.setenv("HF_TOKEN", "hf_right")
    await rent_and_end(pod_host(model=model, notices=(notices := [])))
    assert "HF_TOKEN" not in fake.made[0].request["env"]
    assert "HF_TOKEN" not in "".join(notices)


async def test_a_mirrors_token_stays_out_of_the_pod(fake, monkeypatch):
    fake.gated["org/model"] = "of-the-mirror"
    monkeypatch.setenv("HF_TOKEN", "of-the-mirror")
    await rent_and_end(pod_host())
    assert "HF_TOKEN" not in fake.made[0].request["env"]


async def test_a_pods_log_is_quoted_without_what_the_pod_was_given(fake, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_sesame_1")
    host = pod_host(settings={"env": {"WIDGET": "sesame-2"}, "vllm_arguments": ["--gadget", "sesame-3"]})

    async def log(self, pod_id):
        return [LogLine(line="given hf_sesame_1, sesame-2 and sesame-3")]

    monkeypatch.setattr(PodApi, "log", log)
    await rent_and_end(host)
    assert (await host.explain()).endswith("given [hidden], [hidden] and [hidden]")


async def test_reap_sends_no_key_to_the_server_of_another_accounts_lease(fake):
    with talker(None) as other, pytest.raises(NotEnded, match="another server's"):
        await end_abandoned(leases.PodLease(api_url=other.url, account="another", run=None, pod_id="p1"), 1)


async def test_the_account_key_cannot_be_put_in_the_pod(fake):
    with pytest.raises(SetupError, match="account's key"):
        await rent_and_end(pod_host(settings={"env": {"MINE": KEY}}))


async def test_the_next_gpu_type_is_tried(fake):
    fake.sold_out = {"NVIDIA L40S"}
    fake.faults["create"] = [None, 403]
    await rent_and_end(pod_host())
    assert [pod.request["gpu"]["id"] for pod in fake.made] == ["NVIDIA L40"]


async def test_no_capacity_is_refused_or_waited_for(fake):
    fake.faults["create"] = [400] * 7
    with pytest.raises(SetupError, match=r"gave no pod.*L40S.*Ada"):
        await rent_and_end(pod_host())
    await rent_and_end(pod_host(settings={"capacity_seconds": 60, "poll_seconds": 0.01}))
    assert len(fake.made) == 1


@pytest.mark.parametrize(("status", "words"), [(402, "Add credit"), (422, "settings")])
async def test_a_refused_create_is_sent_once(fake, status, words):
    fake.failing["create"] = status
    with pytest.raises(SetupError, match=words):
        await rent_and_end(pod_host())
    assert fake.count("create") == 1


async def test_a_rate_limit_is_obeyed(fake):
    fake.faults["create"] = [429]
    began = time.monotonic()
    await rent_and_end(pod_host())
    assert time.monotonic() - began >= 1
    assert len(fake.made) == 1


@pytest.mark.parametrize("fault", ["500 but made", "dropped"])
async def test_a_lost_reply_finds_its_pod_late_on_a_later_page(fake, fault):
    fake.faults["create"], fake.hidden_for, fake.page_size = [fault], 0.7, 1
    fake.add_stranger("training")
    endpoint = await rent_and_end(pod_host())
    assert fake.count("create") == 1
    assert fake.made[0].id in endpoint.base_url


async def test_a_create_that_really_failed_is_repeated(fake):
    fake.faults["create"] = [503]
    await rent_and_end(pod_host(settings={"listing_seconds": 0.1}))
    assert (fake.count("create"), len(fake.made)) == (2, 1)


async def test_a_pod_listed_later_than_allowed_for_is_deleted_too(fake):
    fake.faults["create"], fake.hidden_for = ["500 but made"], 3600
    host = pod_host(settings={"listing_seconds": 0.1})
    await host.start()
    fake.made[0].listed_at = 0
    await host.stop()
    assert (len(fake.made), fake.left) == (2, [])


async def test_a_start_cancelled_before_the_reply_leaves_no_pod(fake):
    fake.faults["create"], fake.hidden_for = ["held"], 0.7
    host = pod_host()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(host.start)
        await until(lambda: fake.made)
        assert [lease.name for lease in leases.current()] == [fake.made[0].request["name"]]
        nursery.cancel_scope.cancel()
    await host.stop()
    assert fake.left == []


async def test_failing_deletes_are_retried_although_the_pod_is_not_listed_yet(fake):
    fake.faults["delete"], fake.hidden_for = [500, 502], 3600
    await rent_and_end(pod_host())
    assert fake.count("delete") == 3


async def test_an_unconfirmed_delete_names_the_pod_and_reap_ends_it(fake):
    fake.failing["delete"] = 500
    with pytest.raises(NotEnded) as caught:
        await rent_and_end(pod_host(settings={"delete_seconds": 0.5, "listing_seconds": 0.1}))
    assert f"-X DELETE {fake.url}/v2/pods/{fake.made[0].id}" in str(caught.value)
    assert KEY not in str(caught.value)
    assert len(leases.abandoned()) == 1
    fake.failing.clear()
    said = []
    await reap_abandoned(said.append, dry_run=True)
    assert fake.left
    await reap_abandoned(said.append)
    assert [line.split(" pod ")[0] for line in said] == ["Would end the", "Ended the"]


async def test_a_resume_first_ends_the_pod_that_its_run_left(fake, tmp_path):
    fake.failing["delete"] = 500
    with pytest.raises(NotEnded):
        await rent_and_end(pod_host(run=tmp_path, settings={"delete_seconds": 0.5, "listing_seconds": 0.1}))
    fake.failing.clear()
    await pod_host(run=tmp_path / "another").prepare()
    assert fake.left
    await pod_host(run=tmp_path).prepare()
    assert not fake.left


async def test_a_pod_that_was_surely_never_made_needs_no_confirming(fake):
    host = pod_host()
    await host.prepare()
    fake.failing |= {"create": 402, "list": 503}
    with pytest.raises(SetupError, match="credit"):
        await host.start()
    await host.stop()


async def test_a_loopback_api_is_not_asked_through_a_proxy(fake, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    await rent_and_end(pod_host())
    assert len(fake.made) == 1


async def test_a_crash_loop_shows_in_the_uptime_when_there_is_no_log(fake):
    fake.extras = False
    host = pod_host()
    await host.start()
    fake.made[0].started -= 40
    fake.faults["get"] = [500]

    async def start_anew():
        await until(lambda: fake.count("get") > 2)
        fake.made[0].started = time.monotonic()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(start_anew)
        assert "started anew" in await host.wait_exit()
    await host.stop()


@pytest.mark.parametrize(
    ("earlier", "later", "restarted"),
    [
        ({"runtime": {"uptime": 0}}, {"runtime": {"uptime": -9}}, False),
        ({"runtime": {"uptime": 7}}, {"runtime": None}, False),
        ({"startedAt": None}, {"startedAt": "2026-01-01T00:00:00Z"}, False),
        ({"startedAt": "2026-01-01T00:00:00Z"}, {"startedAt": "2026-01-01T00:01:00Z"}, True),
        ({"status": "RUNNING"}, {"status": "STARTING"}, True),
    ],
)
def test_only_a_real_sign_counts_as_a_restart(earlier, later, restarted):
    earlier, later = (msgspec.convert({"id": "p"} | fields, Pod) for fields in (earlier, later))
    assert later.restarted_since(earlier) is restarted


@pytest.mark.parametrize(("status", "words"), [("ERROR", "is ERROR"), ("TERMINATED", "was deleted")])
async def test_a_pod_that_has_ended_is_not_replaced(fake, status, words):
    host = pod_host(settings={"listing_seconds": 0.1})
    await host.start()
    fake.end(fake.made[0], status)
    assert words in await host.wait_exit()
    with pytest.raises(ServerLost):
        await host.restart()
    await host.stop()
    assert len(fake.made) == 1


# At $1.20 an hour the shortest useful rental, 15 minutes, costs $0.30; a cap of $1 leaves $0.90.
@pytest.mark.parametrize(("spent", "seconds"), [(0.0, 2699), (0.599, 902), (0.6, None), (5.0, None)])
async def test_the_cap_shortens_the_rental_and_refuses_at_equality(fake, spent, seconds):
    fake.prices["NVIDIA L40S"] = 1.2 - DISK
    host = pod_host(spend_cap=1.0, spent=spent)
    if seconds is None:
        with pytest.raises(SetupError, match="spend cap"):
            await host.prepare()
        return
    await host.prepare()
    await host.start()
    assert leases.current()[0].seconds == seconds
    fires = float(fake.made[0].request["env"]["CLIPHIVE_POD_TIMES"].split()[0]) - time.time()
    assert seconds - 30 < fires
    assert spent + fires * 1.2 / 3600 < 1.0
    await host.stop()


async def test_the_disk_counts_in_the_price_and_against_the_cap(fake):
    large = {"disk_gb": 7200}  # $1 an hour
    await pod_host(spend_cap=0.5).prepare()
    with pytest.raises(SetupError, match=r"spend cap.*\$2.09 an hour"):
        await pod_host(spend_cap=0.5, settings=large).prepare()
    host = pod_host(settings=large)
    await host.prepare()
    await host.start()
    assert host.usd_per_hour == leases.current()[0].usd_per_hour == 2.09
    fake.made[0].cost = 3.0
    async with trio.open_nursery() as nursery:
        nursery.start_soon(host.wait_exit)
        await until(lambda: host.usd_per_hour == 4.0)
        nursery.cancel_scope.cancel()
    await host.stop()


async def test_the_bounds_of_running_pods_count_even_when_both_were_prepared(fake):
    first, second = pod_host(spend_cap=1.5), pod_host(spend_cap=1.5)
    await first.prepare()
    await second.prepare()
    await first.start()
    with pytest.raises(SetupError, match=rf"other pods may cost \$1.10 \(pod {fake.made[0].id}"):
        await second.start()
    await second.stop()
    await first.stop()
    assert len(fake.made) == 1


async def test_a_pod_that_costs_more_than_assumed_and_than_the_cap_is_given_back(fake):
    fake.extras, fake.prices["NVIDIA L40S"] = False, 40.0
    with pytest.raises(SetupError, match=r"\$40.01 an hour"):
        await rent_and_end(pod_host(spend_cap=2.0))


async def test_json_flags_reach_vllm_intact(booting):
    flags = ("--media-io-kwargs", json.dumps({"video": {"num_frames": -1, "note": "it's $HOME \\ `x` 비"}}))
    host = pod_host(model="org/model@rev 1", profile=Profile(vllm_args=flags))
    argv = (await serving(await host.start()))["argv"]
    await host.stop()
    assert argv[:2] == ["serve", "org/model@rev 1"]
    assert argv[argv.index(flags[0]) + 1] == flags[1]


async def test_the_timer_keeps_its_time_across_container_restarts(booting):
    """No container lives as long as the deadline, so a timer that began anew would never fire."""
    host = pod_host(deadline=6, settings={"env": {"STUB_DIES": "crashing"}})
    await host.start()
    await until(lambda: not booting.left)
    assert booting.made[0].starts > 1
    assert any("its time is up" in entry["line"] for entry in booting.made[0].log)
    await host.stop()


async def test_a_pod_that_may_not_delete_itself_stops_itself(booting):
    booting.pod_may_delete = False
    host = pod_host(deadline=1)
    await host.start()
    await until(lambda: booting.made[0].status == "EXITED")
    await host.stop()


async def test_a_pod_whose_key_is_refused_by_rest_deletes_itself_through_graphql(booting):
    booting.pod_may_delete, booting.pod_may_use_graphql = False, True
    host = pod_host(deadline=1)
    await host.start()
    await until(lambda: not booting.left)
    await host.stop()


async def test_a_pod_whose_key_is_refused_everywhere_falls_back_to_runpodctl(booting, tmp_path):
    booting.pod_may_delete = booting.extras = False
    (said := tmp_path / "said").touch()
    (booting.programs / "runpodctl").write_text(f'#!/bin/sh\necho "$@" >> {said}\n')
    (booting.programs / "runpodctl").chmod(0o755)
    host = pod_host(deadline=1)
    await host.start()
    await until(lambda: said.read_text() == "remove pod pod0x\npod stop pod0x\nstop pod pod0x\n")
    await host.stop()


async def test_a_pod_ends_itself_once_its_runner_is_silent(booting):
    host = pod_host(settings={"idle_seconds": 6})
    await serving(await host.start())
    with trio.move_on_after(8):
        await host.wait_exit()
    assert booting.left
    await until(lambda: not booting.left)
    assert any("gone silent" in entry["line"] for entry in booting.made[0].log)
    await host.stop()


async def test_a_crash_loop_with_no_runner_ends_at_the_boot_timeout(booting):
    host = pod_host(boot_timeout=1, settings={"env": {"STUB_DIES": "crashing"}})
    await host.start()
    await until(lambda: not booting.left)
    await host.stop()
    assert "does not start" in booting.made[0].log[-1]["line"]


async def test_the_gate_closes_the_routes_that_vllms_key_leaves_open(monkeypatch, tmp_path):
    monkeypatch.setenv("VLLM_API_KEY", "secret")
    monkeypatch.setenv("CLIPHIVE_POD_HEARD", str(tmp_path / "heard"))

    app = FastAPI()
    app.add_middleware(Gate)  # as vLLM does for --middleware

    @app.get("/{route:path}")
    async def anything():
        return {}

    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://pod") as client:
        routes = ("/invocations", "/tokenize", "/v1/models", "/health", "/metrics")
        assert [(await client.get(route)).status_code for route in routes] == [401, 401, 401, 200, 200]
        assert not (tmp_path / "heard").exists()
        assert (await client.get("/tokenize", headers={"Authorization": "Bearer secret"})).status_code == 200
        assert (tmp_path / "heard").exists()
