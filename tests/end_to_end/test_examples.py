"""Each file in examples/, against the scripted server."""

import json
import os
import runpy
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import anyio
import httpx
import psutil
import pytest

from cliphive.contracts.errors import NotEnded, SetupError
from cliphive.runner import Experiment, open_runner, read_run
from cliphive.runner.testing import Fault, ScriptedServer

from tests.support.clips import make_clip
from tests.support.library import clips, load, server
from tests.support.paths import ROOT
from tests.support.stubborn import is_running
from tests.support.waiting import until

__all__ = ["clips", "load", "server"]

EXAMPLES = ROOT / "examples"
NO_REUSE = httpx.Limits(max_keepalive_connections=0)


def example(file, name):
    return runpy.run_path(str(EXAMPLES / file))[name]


async def test_the_strategy_looks_again_where_the_model_could_not_tell(server, load, tmp_path):
    server.faults.append(Fault(containing="falls from", times=1, text='{"status": "unknown"}'))
    experiment = load(base_url=server.url, strategy=f"{EXAMPLES / 'strategy.py'}:second_look")
    async with open_runner(experiment) as runner:
        result = await runner.analyze(make_clip(tmp_path / "long.mp4", 6))
    first, second = (each for each in server.requests if "falls from" in each.question)
    assert first.media != second.media
    assert result.outcome == "finished"
    assert sum("How bright" in each.question for each in server.requests) == 1


@pytest.mark.parametrize(
    ("contact", "person", "verdict"),
    [("no", None, "out_of_scope"), ("yes", "no", "routine"), ("yes", "yes", "urgent")],
)
async def test_the_engine_picks_the_questions_and_the_verdict(contact, person, verdict, clips):
    def reply(request):
        return {"status": "observed", "value": contact if "touch" in request.question else person}

    with ScriptedServer(reply=reply) as server:
        experiment = Experiment.load(base_url=server.url, strategy="direct")
        async with open_runner(experiment, engine=example("engine.py", "Triage")()) as runner:
            result = await runner.analyze(clips[0])
    assert [answer.value for answer in result.answers] == [value for value in (contact, person) if value]
    assert (result.verdict.chart or result.verdict.state) == verdict


async def test_the_host_brings_its_server_up_and_down(server, load, clips, tmp_path):
    host, mark = example("host.py", "ManagedHost"), tmp_path / "up"
    up, down = ["touch", str(mark)], ["rm", "-f", str(mark)]
    async with open_runner(load(), host=host(server.url, up, down)) as runner:
        assert mark.exists()
        assert (await runner.analyze(clips[0])).outcome == "finished"
    assert not mark.exists()
    for commands, error in (((["false"], down), SetupError), ((up, ["false"]), NotEnded)):
        with pytest.raises(error, match="`false`"):
            async with open_runner(load(), host=host(server.url, *commands)):
                pass


async def test_the_profile_shapes_the_requests(load, clips):
    with ScriptedServer(alternate_roles=True) as server:
        experiment = load(base_url=server.url, profile=EXAMPLES / "profile.toml", video=None)
        async with open_runner(experiment) as runner:
            assert (await runner.analyze(clips[0])).outcome == "finished"
    last = server.requests[-1]
    assert (len(last.media), last.body["max_tokens"], last.body["top_p"]) == (4, 256, 0.9)


def test_the_trio_service_takes_its_key_from_dotenv(load, clips, tmp_path):
    with ScriptedServer(api_key="from-the-file") as server:
        load(base_url=server.url).save(tmp_path / "experiment.json")
        (tmp_path / ".env").write_text("VLLM_API_KEY=from-the-file\n")
        paths = [str(clips[0]), str(clips[1]), "gone.mp4"]
        command = [sys.executable, str(EXAMPLES / "trio_service.py"), "experiment.json"]
        output = subprocess.check_output(
            command, input="\n".join(paths), cwd=tmp_path, text=True, timeout=150
        )
    replies = {reply["path"]: reply for reply in map(json.loads, output.splitlines())}
    assert [len(replies[path]["answers"]) for path in paths[:2]] == [2, 2]
    assert "gone.mp4" in replies["gone.mp4"]["error"]


@contextmanager
def fastapi_service(experiment, folder, workers):
    """Gives uvicorn's process and a client. The port is held here, so requests wait until a worker is up."""
    experiment.save(folder / "experiment.json")
    with socket.create_server(("127.0.0.1", 0)) as listener, (folder / "uvicorn.log").open("w") as log:
        words = ["--app-dir", EXAMPLES, "--fd", listener.fileno(), "--workers", workers, "--ws", "none"]
        words += ["--timeout-worker-healthcheck", 120]  # a busy machine may be slow to start one
        command = [sys.executable, "-m", "uvicorn", "fastapi_service:app", *map(str, words)]
        env = os.environ | {"EXPERIMENT": "experiment.json"}
        web = psutil.Popen(command, cwd=folder, env=env, pass_fds=[listener.fileno()], stdout=log, stderr=log)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            yield web, httpx.AsyncClient(base_url=address, trust_env=False, timeout=120, limits=NO_REUSE)
        finally:
            if web.poll() is None:
                for process in [*web.children(recursive=True), web]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            web.wait()
    assert "Traceback" not in (folder / "uvicorn.log").read_text()


async def until_ready(client):
    with anyio.fail_after(120):
        while (await client.get("/ready")).status_code != 200:  # noqa: ASYNC110
            await anyio.sleep(0.1)


async def test_two_fastapi_workers_finish_their_clips_after_sigterm(load, clips, tmp_path):
    out, replies, released, held = tmp_path / "out", {}, threading.Event(), set()

    def reply(request):
        if "falls from" in request.question or "damaged" in request.question:
            held.add(tuple(request.media))
            released.wait(120)

    async def send(number):
        kind = ("collision", "property")[number % 2]
        replies[number] = await client.post(f"/claims/{kind}", content=clips[number].read_bytes())

    def events(name):
        lines = {path: path.read_text() for path in out.glob("**/records/*.jsonl")}
        return {path for path, text in lines.items() if f'"name":"{name}"' in text}

    with (
        ScriptedServer(reply=reply) as server,
        fastapi_service(load(base_url=server.url, out=out), tmp_path, 2) as (web, client),
    ):
        await until(lambda: len(events("opened")) == 4, 120)
        async with client, anyio.create_task_group() as tasks:
            for number in range(6):
                tasks.start_soon(send, number)
            await until(lambda: len(held) == 6, 120)
            family = web.children(recursive=True)
            web.terminate()
            await until(lambda: (tmp_path / "uvicorn.log").read_text().count("Shutting down") == 2)
            released.set()
        await until(lambda: web.poll() is not None and not any(map(is_running, family)))
    assert [(each.status_code, each.json()["outcome"]) for each in replies.values()] == [
        (200, "finished")
    ] * 6
    assert {replies[number].json()["answers"][0]["question"] for number in (0, 1)} == {"weather", "damage"}
    assert len(events("closed")) == 4
    for run in (out, *read_run(out).later):
        assert [clip.finished for clip in read_run(run).clips.values()] == [True] * 3


async def test_the_fastapi_service_starts_while_its_model_is_down(load, clips, tmp_path):
    video = clips[0].read_bytes()
    with (
        ScriptedServer(boot_seconds=600) as booting,
        fastapi_service(load(base_url=booting.url), tmp_path, 1) as (_, client),
    ):
        async with client:
            assert (await client.get("/ready")).status_code == 503
            early = await client.post("/claims/property", content=video)
            assert (early.status_code, early.json()) == (503, {"error": "ServerNotReady", "retryable": True})
            booting.stop()
            with ScriptedServer(port=booting.port):
                await until_ready(client)
                assert (await client.post("/claims/property", content=video)).json()["outcome"] == "finished"
                assert (await client.post("/claims/collision", content=b"no video")).status_code == 422
                assert "ResultDict" in (await client.get("/openapi.json")).text
