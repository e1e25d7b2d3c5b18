"""Whole runs on several servers: attached, started here, rented, and under shards."""

import json
import signal
import time
from collections import Counter
from contextlib import ExitStack

import pytest

from cliphive.contracts.errors import SetupError
from cliphive.contracts.records import CallRecord, ClipRecord, EventRecord
from cliphive.runner import Experiment, open_runner
from cliphive.runner.folder.read import all_records, money_of
from cliphive.runner.testing import Fault, ScriptedServer
from cliphive.serve.hosts.attached import AttachedHost

from tests.support.renting import fake_account
from tests.support.waiting import wait_for

ASKED = "What falls"


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda **script: stack.enter_context(ScriptedServer(**script))


@pytest.fixture
def no_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def urls(*servers):
    return "--base-url=" + ",".join(server.url for server in servers)


def questions(server):
    return [request for request in server.requests if ASKED in request.question]


def clips_on(server):
    return {request.headers["x-session-id"] for request in questions(server)}


def is_paid_once(place):
    calls = Counter((call.clip, call.key) for call in place.records(CallRecord))
    return set(calls.values()) == {1} and len(place.observed()) == place.items


@pytest.mark.parametrize("flags", [(), ("--shards=2", "--no-canary")])
def test_each_clip_is_on_one_server_and_the_answers_are_one_servers(place, start, flags):
    place.furnish(clips=8, strategy="staged")
    servers = [start(delay=0.2, kind="vllm") for _ in range(3)]
    output = place.run(urls(*servers), "--concurrency=2", *flags)
    assert all(server.url in output and server.peak_in_flight <= 2 for server in servers)
    assert sum(len(clips_on(server)) for server in servers) == 8
    assert all(map(clips_on, servers))
    manifest = json.loads((place.out / "manifest.json").read_text())
    recorded = {(manifest["clips"][call.clip]["sha256"], call.server) for call in place.records(CallRecord)}
    assert recorded == {(clip, server.url) for server in servers for clip in clips_on(server)}

    place.run(urls(servers[0]), "--out=single", "--no-canary")
    assert place.rows() == place.rows("single")


@pytest.mark.parametrize("flags", [(), ("--shards=2",)])
def test_the_run_finishes_without_a_server_that_dies(place, start, flags):
    place.furnish(clips=6)
    dying, other = start(delay=0.2, faults=[Fault(containing=ASKED, nth=3, exit=1)]), start(delay=0.2)
    output = place.run(urls(dying, other), "--no-canary", "--concurrency=2", "--restarts=0", *flags)
    assert f"go on without this one. The model server at {dying.url} (replica 0)" in " ".join(output.split())
    assert is_paid_once(place)
    answered_there = sum(call.server == dying.url for call in place.records(CallRecord))
    assert answered_there
    assert flags or len(questions(other)) == place.items - answered_there


def test_shards_find_the_one_server_that_froze(place, start):
    place.furnish(clips=4)
    sound, frozen = start(delay=0.2), start(faults=[Fault(after=1, hang=True)])
    output = place.run(urls(sound, frozen), "--no-canary", "--shards=2", "--stall=4", "--restarts=0")
    assert f"{frozen.url} (replica 1) froze" in " ".join(output.split())
    assert is_paid_once(place)


def test_a_run_whose_servers_all_die_resumes_on_another_number(place, start):
    place.furnish(clips=4)
    dying = [start(faults=[Fault(containing=ASKED, nth=3, exit=1)]) for _ in range(2)]
    output = place.run(urls(*dying), "--no-canary", "--concurrency=1", "--restarts=0", status=3)
    assert "None of the 2 servers is left" in output
    fresh = [start() for _ in range(3)]
    place.run(urls(*fresh), "--no-canary")
    assert sum(len(questions(server)) for server in fresh) == place.items - 4
    assert is_paid_once(place)


@pytest.mark.parametrize("model", [(), ("--model=one",)])
@pytest.mark.parametrize("late", [0, 1])
def test_servers_with_different_models_are_refused_before_any_question(place, start, model, late):
    place.furnish()
    servers = [start(model=name, boot_seconds=0.3 * (n == late)) for n, name in enumerate(("one", "two"))]
    assert "must be alike" in place.run(urls(*servers), *model, status=2)
    assert not any(map(questions, servers))
    assert "is unlike the first" in place.run(urls(*servers), *model, verb="doctor", status=2)


def test_a_swapped_model_is_noticed_though_the_first_server_is_down(place, start):
    place.furnish(clips=1)
    with ScriptedServer(model="one") as first, ScriptedServer(model="one") as second:
        flags = urls(first, second), "--no-canary"
        place.run(*flags)
    start(model="two", port=second.port)
    assert "the server now has two" in " ".join(place.run(*flags, status=2).split())


def test_the_canary_holds_prompts_to_the_shortest_context(place, start):
    place.furnish(clips=1)
    roomy, tight = start(kind="vllm", context=32_000), start(kind="vllm", context=2000, boot_seconds=0.3)
    assert "2,000" in place.run(urls(roomy, tight), verb="canary", status=4)


def test_each_address_gets_only_its_own_key(place, start, monkeypatch):
    place.furnish(clips=2)
    keyed, other = start(api_key="key-of-the-first-server"), start()
    monkeypatch.setenv("VLM_PROVIDER_BASE_URL", keyed.url)
    monkeypatch.setenv("VLM_PROVIDER_API_KEY", "key-of-the-first-server")
    place.run(urls(keyed, other), "--no-canary")
    assert {request.headers.get("authorization") for request in other.requests} == {None}


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--base-url=localhost:PORT,http://127.0.0.1:PORT/v1/"], "lists one server twice"),
        (["--base-url=127.0.0.1:PORT,http://me:hunter2@127.0.0.1:PORT/b"], "has a password"),
        (["--base-url=127.0.0.1:PORT", "--replicas=2"], "List several as --base-url A,B"),
        (["--host=vllm", "--model=org/model", "--replicas=3"], "needs 3 GPUs, 1 for each"),
    ],
)
def test_what_cannot_work_is_refused(place, start, monkeypatch, flags, said):
    port = str(start().port)
    flags = [flag.replace("PORT", port) for flag in flags]
    place.furnish(clips=1)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    output = " ".join(place.run(*flags, status=2).split())
    assert (said in output, "hunter2" in output) == (True, False)


def test_started_replicas_get_their_own_gpus_and_logs_and_one_is_restarted(place, monkeypatch):
    place.furnish(clips=6)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    crash = {"containing": ASKED, "nth": 4, "once_file": "fired", "exit": 1}
    server = place.serve_cmd(before="echo mine are $CUDA_VISIBLE_DEVICES;", delay=0.2, faults=[crash])
    place.run(server, "--replicas=2", "--no-canary", "--concurrency=1")
    logs = [(place.out / "logs" / f"server-replica-{n}.log").read_text() for n in range(2)]
    assert ("mine are 4,5" in logs[0], "mine are 6,7" in logs[1]) == (True, True)
    assert place.status()["failures"]["server: restart"] == 1
    assert is_paid_once(place)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_status_counts_the_replicas_and_all_end_with_their_runner(place, no_gpus, number):
    place.furnish(clips=2)
    server = place.serve_cmd(faults=[{"containing": ASKED, "hang": True}])
    runner = place.start(server, "--replicas=2", "--no-canary")
    runner.until(lambda: sum(each.name == "server_ready" for each in place.records(EventRecord)) == 2)
    assert "Servers: 2 of 2 ready" in place.cliphive("status", "run")[0]
    runner.send_signal(number)
    runner.finish(130 if number == signal.SIGINT else -number, 15)
    wait_for(lambda: not place.processes(), 10)


async def test_a_service_takes_several_addresses_or_hosts(place, start):
    place.furnish(clips=1)
    first, second = start(), start(boot_seconds=3600)
    experiment = Experiment.load(None, questions="questions.json", base_url=[first.url, second.url])
    with pytest.raises(SetupError, match="must be alike"):
        async with open_runner(experiment, host=[AttachedHost(s.url) for s in (first, start(model="other"))]):
            pass
    async with open_runner(experiment) as runner:
        assert (await runner.analyze("clips/clip00.mp4")).outcome == "finished"
        now = runner.statistics()
    assert (now.server_up, now.servers, now.servers_up) == (True, 2, 1)


@pytest.fixture
def pods(place, tmp_path, start, monkeypatch):
    """The fake API, and the command for three pods."""
    with fake_account(monkeypatch, tmp_path, upstream=start(model="org/model", delay=0.2).url) as fake:
        place.furnish(clips=6)
        (tmp_path / "pod.toml").write_text(
            '[runpod]\npoll_seconds = 0.2\ndelete_seconds = 1\ngpus = ["NVIDIA L40S"]\n'
        )
        where = ["--host=runpod", "--model=org/model", "--replicas=3", "--no-canary"]
        yield fake, place.command("pod.toml", *where)
        assert fake.left == []
        wait_for(lambda: not place.processes())


def test_pods_share_one_cap_and_one_that_is_not_free_stops_no_other(place, pods):
    fake, run = pods
    assert "does not allow 3 pods" in " ".join(place.spawn(*run, "--spend-cap=0.6").finish(2).split())
    assert fake.made == []

    fake.faults["create"] = [400]
    output = place.spawn(*run, "--spend-cap=3", "--concurrency=1").finish(0)
    assert (len(fake.made), len(place.answers())) == (2, place.items)
    assert "go on without this one" in output
    assert len({pod.request["env"]["VLLM_API_KEY"] for pod in fake.made}) == 2


def test_the_rent_of_all_pods_counts_and_each_that_cannot_be_deleted_is_named(place, pods):
    fake, run = pods
    fake.failing["delete"] = 500
    began = time.time()
    output = place.spawn(*run, "--concurrency=1").finish(5)
    assert [pod.id in output for pod in fake.made] == [True] * 3
    at = {getattr(record, "name", ""): record.at.timestamp() for record in all_records(place.out)}
    pod_seconds = money_of(place.out).total / 1.10 * 3600  # a pod with its disk costs $1.10 an hour
    assert 2.9 * (at["closed"] - at["server_ready"]) < pod_seconds < 3.1 * (time.time() - began)
    del fake.failing["delete"]
    wait_for(lambda: place.spawn("reap").finish(0) and not fake.left)


@pytest.mark.llama
@pytest.mark.timeout(1200)
def test_a_run_on_two_real_servers_finishes_when_one_is_killed(place, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_THREADS", "1")  # other tests may be using the cores
    place.furnish(clips=2, questions=3)
    flags = "--replicas=2", "--restarts=0", "--no-canary", "--video=frames-1", "--decoding=logprobs"
    runner = place.start(*flags, "--boot-timeout=900")
    first = runner.until(lambda: place.records(CallRecord), 900)[0]
    port = first.server.removesuffix("/v1").rpartition(":")[2]
    (server,) = (each for each in place.processes(f"--port {port}") if each.name() == "llama-server")
    server.kill()
    assert "was killed by SIGKILL" in " ".join(runner.finish(0, 900).split())
    calls = place.records(CallRecord)
    assert len({call.server for call in calls if call.clip == first.clip}) == 2
    assert len({(call.clip, call.key) for call in calls}) == len(calls)
    assert [end.outcome for end in place.records(ClipRecord)] == ["finished"] * 2
    assert not place.processes()
