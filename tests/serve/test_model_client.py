import asyncio
import base64
import gzip
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import anyio
import pytest

from cliphive.contracts.errors import AccessDenied, CallError, SetupError, cause_chain
from cliphive.contracts.hosts import Endpoint
from cliphive.contracts.profile import Profile
from cliphive.runner.testing import Fault, ScriptedServer
from cliphive.serve.http import Route
from cliphive.serve.model import open_model

from tests.support.model import SCHEMA, ask, connect, find_profile, frames
from tests.support.waiting import until

QWEN = find_profile(None, "qwen3-vl-8b")


def urls(request):
    return [part.data for part in request.parts if part.kind != "text"]


async def test_an_unknown_model_on_a_plain_server():
    media = frames()
    with ScriptedServer() as server:
        async with connect(server.url) as model:
            request = ask(
                "비 또는 눈?", system="Watch.", context="Table", schema=SCHEMA, seed=7, temperature=0.5
            )
            completion = await model.complete(request, await model.attach(media), n=3)
            for _ in range(3):
                assert await model.alive()
                assert await model.load() is None
    (received,) = server.requests
    assert received.texts == ("Watch.", "[0.25 s]", "[1.50 s]", "Table\n\n", "비 또는 눈?")
    assert tuple(base64.b64decode(url.removeprefix("data:image/jpeg;base64,")) for url in urls(received)) == (
        media.jpegs
    )
    assert received.summary()["body"] == {
        "model": "scripted",
        "max_tokens": 16,
        "temperature": 0.5,
        "seed": 7,
        "response_format": {"type": "json_schema", "json_schema": {"name": "predicate", "schema": SCHEMA}},
    }
    assert "transfer-encoding" not in received.headers
    assert json.loads(completion.replies[0].text)["value"] in ("rain", "snow")
    assert (server.gets["/health"], server.gets["/metrics"], server.gets["/v1/models"]) == (1, 1, 4)


@pytest.mark.parametrize("profile", [Profile(), QWEN, find_profile(None, "molmo2-8b")], ids=lambda p: p.name)
@pytest.mark.parametrize("media", [None, frames(), frames([1.0])], ids=["text", "two", "one"])
async def test_the_record_is_what_the_server_received(profile, media):
    with ScriptedServer(kind="vllm", alternate_roles=profile.fold_system) as server:
        async with connect(server.url, profile) as model:
            attachment = media and await model.attach(media)
            completion = await model.complete(ask('"q"\\', system="s", context="c"), attachment)
    recorded = [[message.role, part] for message in completion.sent for part in message.parts]
    assert recorded == server.requests[-1].summary()["parts"]


async def test_a_body_of_many_slices_arrives_whole_on_one_connection():
    media = frames(range(8), 1280, 720)
    with ScriptedServer() as server:
        async with connect(server.url) as model:
            attachment = await model.attach(media)
            usages = [(await model.complete(ask(text), attachment)).usage for text in "abc"]
    assert len(attachment.full.parts) > 1_000_000
    assert tuple(base64.b64decode(url.partition(",")[2]) for url in urls(server.requests[2])) == media.jpegs
    assert usages[0].cached_tokens == 0 < usages[1].cached_tokens
    assert server.connections == 2  # the other one listed the models


@pytest.mark.parametrize(
    ("script", "kind", "longest"),
    [
        ({"version": "0.28.0"}, "video_url", 1000),
        ({"version": "0.30.0"}, "video_url", 0),
        ({"version": "0.35.0", "trust_request_kwargs": True}, "video_url", 0),
        ({"version": "0.35.0"}, "image_url", 0),
    ],
)
async def test_vllm_gets_a_clip_once_and_again_when_it_has_lost_it(script, kind, longest):
    times = [index / 3 for index in range(40)]
    with ScriptedServer(kind="vllm", **script) as server:
        async with connect(server.url, QWEN) as model:
            server.requests.clear()
            attachment = await model.attach(frames(times))
            async with anyio.create_task_group() as group:
                for index in range(5):
                    group.start_soon(model.complete, ask(f"q{index}"), attachment)
            server.forget_media()
            usage = (await model.complete(ask(), attachment)).usage
            await model.complete(ask(), attachment)
    trial, *requests = server.requests
    assert (trial.question, len(urls(trial)[0]) > longest) == ("Hello.", False)
    carried = [len(urls(request)[0]) > longest for request in requests]
    assert carried == [True, False, False, False, False, False, True, False]
    assert len({request.media for request in requests}) == 1
    assert usage.prompt_tokens > 40 * 67
    first = requests[0]
    assert first.parts[-2].kind == kind
    if kind == "video_url":
        timing = first.body["media_io_kwargs"]["video"]
        assert [index / timing["fps"] for index in timing["frames_indices"]] == pytest.approx(times, abs=1e-3)


async def test_a_failed_upload_holds_up_no_other_call():
    with ScriptedServer(kind="vllm", faults=[Fault(containing="first", hang=True)]) as server:
        async with connect(server.url, QWEN) as model, anyio.create_task_group() as others:
            attachment = await model.attach(frames())
            async with anyio.create_task_group() as first:
                first.start_soon(model.complete, ask("first"), attachment)
                await until(lambda: len(server.requests) == 2)
                for text in "ab":
                    others.start_soon(model.complete, ask(text), attachment)
                first.cancel_scope.cancel()
    assert sorted(request.question for request in server.requests) == ["Hello.", "a", "b", "first"]


@pytest.mark.parametrize("version", ["0.28.0", "0.30.0"])
@pytest.mark.parametrize("answer", [{"body": {"choices": [{"message": {"content": "Hi"}}]}}, {"status": 500}])
async def test_a_server_that_does_not_refuse_an_unknown_name_gets_the_frames_every_time(version, answer):
    with ScriptedServer(kind="vllm", version=version, faults=[Fault(nth=1, **answer)]) as server:
        async with connect(server.url, QWEN) as model:
            attachment = await model.attach(frames())
            for text in "abc":
                await model.complete(ask(text), attachment)
    assert [urls(request)[0].count(",") for request in server.requests[1:]] == [2, 2, 2]


@pytest.mark.parametrize("other_routes", [404, 501, "hang up"])
async def test_a_bare_http_1_0_server_with_gzip_and_no_usage(other_routes):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/v1/models":
                self.send({"data": [{"id": "m"}]})
            elif other_routes != "hang up":
                self.send_error(other_routes)

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send({"choices": [{"message": {"content": "rain"}}]})

        def send(self, reply):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n")
            self.wfile.write(gzip.compress(json.dumps(reply).encode()))

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            async with connect(f"127.0.0.1:{server.server_port}") as model:
                for _ in range(2):
                    completion = await model.complete(ask(), await model.attach(frames()))
                    assert (completion.replies[0].text, completion.usage.prompt_tokens) == ("rain", None)
                    assert (await model.alive(), await model.load()) == (True, None)
        finally:
            server.shutdown()


async def test_what_each_server_says_of_itself():
    with ScriptedServer(kind="vllm", context=99, kv_tokens=5000) as server:
        async with connect(server.url) as model:
            info = await model.describe()
            completion = await model.complete(ask(temperature=1, top_logprobs=3), None, n=4)
            assert (await model.load()).prompt_tokens == completion.usage.prompt_tokens
    assert (info.kind, info.version, info.context, info.kv_tokens) == ("vllm", "0.28.0", 99, 5000)
    assert [len(reply.logprobs) for reply in completion.replies] == [3] * 4

    with ScriptedServer(kind="llama", slots=3) as server:
        async with connect(server.url, QWEN) as model:
            info = await model.describe()
            await model.complete(ask(), await model.attach(frames()), slot=2)
    assert (info.kind, info.slots, info.max_n) == ("llama", 3, 1)
    assert server.requests[0].body["id_slot"] == 2
    assert len(server.requests[0].media) == 2


async def test_extras_go_only_where_they_belong():
    profile = Profile(
        extra_body={"top_p": 0.9, "reasoning": {"effort": "low"}},
        extra_body_for={"vllm": {"top_k": 20}, "llama": {"min_p": 0}},
    )
    with ScriptedServer(kind="vllm") as server:
        async with connect(server.url, profile) as model:
            await model.complete(ask(), None)
    assert server.requests[0].body.keys() & {"top_p", "top_k", "min_p", "reasoning"} == {"top_p", "top_k"}


async def test_a_silence_limit_streams_and_accepts_a_whole_reply_too():
    whole = {"choices": [{"message": {"content": "whole"}, "finish_reason": "stop"}]}
    with ScriptedServer(reply=lambda _: "a streamed reply", faults=[Fault(nth=2, body=whole)]) as server:
        async with connect(server.url, silence_limit=100) as model:
            started = anyio.current_time()
            first, second = [await model.complete(ask(), None) for _ in range(2)]
            assert model.last_heard > started
    assert (first.replies[0].text, second.replies[0].text) == ("a streamed reply", "whole")
    assert first.usage.completion_tokens
    assert server.requests[0].body["stream"]


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (Fault(nth=1, status=429, retry_after=7), "overloaded"),
        (Fault(nth=1, status=500), "server_error"),
        (Fault(nth=1, drop=True), "connection"),
        (Fault(nth=1, body="<html>"), "bad_response"),
        (Fault(nth=1, body='data: {"error": {"code": 502}}\n\n'), "server_error"),
        (Fault(nth=1, text="x" * 200_000), "bad_response"),
        (Fault(nth=1, status=500, body="x" * 200_000), "server_error"),
    ],
)
async def test_a_failure_is_one_attempt_and_spoils_no_later_call(fault, kind, monkeypatch):
    monkeypatch.setattr("cliphive.serve.model.client.LARGEST_RESPONSE", 1000)
    with ScriptedServer(faults=[fault]) as server:
        async with connect(server.url) as model:
            with pytest.raises(CallError) as caught:
                await model.complete(ask(), None)
            assert (caught.value.kind, caught.value.retry_after) == (kind, fault.retry_after)
            assert len(server.requests) == 1
            assert (await model.complete(ask(), None)).replies


async def test_a_dead_or_booting_server():
    with ScriptedServer(kind="vllm", boot_seconds=600) as server:
        async with open_model(Endpoint(base_url=server.url)) as model:
            with pytest.raises(CallError, match="Loading model"):
                await model.describe()
            server.stop()
            assert (await model.alive(), await model.load()) == (False, None)
            with pytest.raises(CallError, match=server.url) as caught:
                await model.complete(ask(), None)
    assert caught.value.kind == "connection"


async def test_keys_and_the_environment(monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "leaked")
    names = ("X-Mine", "AUTHORIZATION", "Host", "Cookie", "content-type", "Content-Length", "User-Agent")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "\n".join(f"{name}: leaked 비" for name in names))
    with ScriptedServer() as server, ScriptedServer() as proxy:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY", "OPENAI_BASE_URL"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        async with connect(server.url) as model:
            await model.complete(ask(), None)
        assert Route("http://gpu.test/v1").proxy == proxy.url
        monkeypatch.setenv("http_proxy", "socks4://127.0.0.1:1")
        with pytest.raises(SetupError, match="NO_PROXY"):
            Route("http://gpu.test/v1")
    assert proxy.connections == 0
    assert "leaked" not in str(server.requests[0].headers)
    assert "authorization" not in server.requests[0].headers

    with ScriptedServer(api_key="right-key", faults=[Fault(status=403, body="No, right-key.")]) as server:
        with pytest.raises(AccessDenied, match="VLLM_API_KEY"):
            async with connect(server.url, api_key="wrong-key"):
                pass
        with pytest.raises(SetupError, match="key"):
            async with connect(server.url, api_key="right\nkey"):
                pass
        async with connect(server.url, api_key="right-key\n") as model:
            with pytest.raises(AccessDenied) as caught:
                await model.complete(ask(), None)
    assert "right-key" not in str(cause_chain(caught.value))


async def test_cancelling_ends_the_requests_on_the_server():
    with ScriptedServer(faults=[Fault(containing="hang", hang=True)]) as server:
        async with connect(server.url) as model:
            async with anyio.create_task_group() as group:
                for _ in range(150):  # more than a default pool would let through
                    group.start_soon(model.complete, ask("hang"), None)
                await until(lambda: server.in_flight == 150)
                group.cancel_scope.cancel()
            await until(lambda: not server.open_sockets)
            assert (await model.complete(ask(), None)).replies


def test_native_asyncio_cancellation_at_every_step_leaks_nothing():
    async def main(server):
        async with connect(server.url, silence_limit=1) as model:
            attachment = await model.attach(frames())
            await model.complete(ask(), attachment)
            for steps in range(120):
                task = asyncio.create_task(model.complete(ask(), attachment))
                for _ in range(steps // 2):
                    await asyncio.sleep(0)
                for _ in range(1 + steps % 2 * 3):
                    task.cancel()
                    await asyncio.sleep(0)
                (outcome,) = await asyncio.gather(task, return_exceptions=True)
                assert not isinstance(outcome, Exception)
                assert (await asyncio.wait_for(model.complete(ask(), attachment), 60)).replies
        await until(lambda: not server.open_sockets)

    with ScriptedServer() as server:
        asyncio.run(main(server))


def test_nothing_slow_is_imported_before_it_is_needed():
    code = (
        "import sys, cliphive.serve.model.client, cliphive.serve.model.profiles;"
        "print(sorted(sys.modules.keys() & {'openai', 'httpx', 'boto3', 'PIL'}))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
