"""Each file in examples/, against the scripted server."""

import json
import runpy
import socket
import subprocess
import sys
from contextlib import asynccontextmanager

import anyio
import httpx
import pytest
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from cliphive.contracts.errors import NotEnded, SetupError
from cliphive.runner import Experiment, open_runner
from cliphive.runner.testing import Fault, ScriptedServer

from tests.support.clips import make_clip
from tests.support.library import clips, load, on_loops, server
from tests.support.paths import ROOT
from tests.support.waiting import until

__all__ = ["clips", "load", "server"]

EXAMPLES = ROOT / "examples"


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


@asynccontextmanager
async def serving(app):
    web = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", lifespan="on"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(web.serve, [listener])
            await until(lambda: web.started)
            async with httpx.AsyncClient(base_url=address, trust_env=False, timeout=60) as client:
                yield client
            web.should_exit = True


@on_loops("asyncio")
async def test_the_fastapi_service(server, load, clips, tmp_path, monkeypatch, caplog):
    load(base_url=server.url, queue=1).save(tmp_path / "experiment.json")
    monkeypatch.setenv("EXPERIMENT", str(tmp_path / "experiment.json"))
    video = clips[0].read_bytes()

    async def metric(name):
        families = text_string_to_metric_families((await client.get("/metrics")).text)
        return next(each.value for family in families for each in family.samples if each.name == name)

    async with serving(example("fastapi_service.py", "app")) as client:
        lines = [json.loads(line) for line in (await client.post("/clips", content=video)).text.splitlines()]
        assert [line["type"] for line in lines] == ["answer", "answer", "clip"]
        assert (await client.post("/clips", content=b"no video")).status_code == 422

        server.faults.append(Fault(containing="falls from", hang=True))
        async with client.stream("POST", "/clips", content=video) as response:
            coming = response.aiter_lines()
            assert json.loads(await anext(coming))["answer"]["question"] == "light"
            assert (await client.post("/clips", content=video)).status_code == 429
            assert await metric("cliphive_clips_active") == 1
        with anyio.fail_after(60):  # hanging up has cancelled the clip
            while await metric("cliphive_clips_active"):  # noqa: ASYNC110
                await anyio.sleep(0.05)
        assert await metric("cliphive_sequences_in_flight") == 0
        assert await metric("cliphive_clips_finished_total") == 1
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []
