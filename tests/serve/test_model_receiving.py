"""What arrived whole is kept, what is on its way is bounded, and our limits are not the server's fault."""

import errno
import gzip
import itertools
import json
import socket
import struct
import subprocess
import sys
import zlib
from contextlib import asynccontextmanager, suppress

import anyio
import anyio.abc
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

from cliphive.contracts.errors import AccessDenied, CallError
from cliphive.contracts.hosts import Endpoint
from cliphive.contracts.model import ServerInfo, Usage
from cliphive.runner.testing import ScriptedServer
from cliphive.serve.http import Unpacker
from cliphive.serve.model import client, memory, open_model, responses, transport
from cliphive.serve.model.failures import Failures

from tests.support.model import ask
from tests.support.talker import completion
from tests.support.waiting import PATIENCE, until

SSE, JSON = "text/event-stream", "application/json"
BILL = {"usage": {"completion_tokens": 3, "cost": 0.5}}
BILLED = Usage(completion_tokens=3, cost=0.5)
WHOLE = json.dumps(completion('ra"}in\\', **BILL)).encode()


def event(value):
    return f"data: {json.dumps(value)}\n\n".encode()


def token(text, finish=None, index=0):
    return event({"choices": [{"index": index, "delta": {"content": text}, "finish_reason": finish}]})


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    for name in ("USAGE_WAIT", "END_WAIT", "REFUSAL_WAIT"):
        monkeypatch.setattr(responses, name, 0.5 if name == "REFUSAL_WAIT" else 0.05)


@asynccontextmanager
async def serving(pieces, kind=SSE, then="end", status=200, headers=""):
    """A client of a server that answers every request with ``pieces()``, and ``then`` misbehaves."""

    async def answer(stream):
        async with stream:
            with suppress(anyio.BrokenResourceError):
                request = BufferedByteReceiveStream(stream)
                if (await request.receive_until(b"\r\n\r\n", 9999)).startswith(b"POST"):
                    await request.receive_until(b"]}]}", 9999)
                head = f"HTTP/1.1 {status} X\r\nContent-Type: {kind}\r\nTransfer-Encoding: chunked\r\n"
                await stream.send(f"{head}{headers}Connection: close\r\n\r\n".encode())
                for piece in pieces():
                    if isinstance(piece, float):
                        await anyio.sleep(piece)
                    else:
                        await stream.send(b"%x\r\n%s\r\n" % (len(piece), piece))
                if then == "reset":
                    raw = stream.extra(anyio.abc.SocketAttribute.raw_socket)
                    raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                elif then == "hang":
                    await anyio.sleep_forever()
                elif then != "cut":
                    await stream.send({"end": b"0\r\n\r\n", "garble": b"\x00no chunk\r\n"}[then])

    listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
    url = f"http://127.0.0.1:{listener.extra(anyio.abc.SocketAttribute.local_port)}/v1"
    async with listener, anyio.create_task_group() as group:
        group.start_soon(listener.serve, answer)
        with anyio.fail_after(PATIENCE):
            async with open_model(Endpoint(base_url=url)) as model:
                model._server = ServerInfo(max_n=8)
                yield model
        group.cancel_scope.cancel()


async def outcome(model, n=1, **fields):
    """The texts and usage, or the error."""
    try:
        answer = await model.complete(ask(temperature=1, **fields), None, n=n)
    except (CallError, AccessDenied) as error:
        return error
    return [reply.text for reply in answer.replies], answer.usage


ENDINGS = ["end", "cut", "reset", "garble", "hang"]


@pytest.mark.parametrize("then", ENDINGS)
@pytest.mark.parametrize(
    "after",
    [
        b"",
        b"data: [DONE]\n\n" + token("again", "stop"),
        b'data: {"usa',
        b'data: {"usa\xff\n\n',
        event({"error": {"code": 402, "message": "No credit"}}),
        token("", "error"),
    ],
    ids=["nothing", "done", "half", "garbled", "error", "given up"],
)
async def test_a_finished_stream_is_kept_whatever_follows(after, then):
    async with serving(lambda: [token("ra") + token("in", "stop") + after], then=then) as model:
        assert await outcome(model) == (["rain"], Usage())


@pytest.mark.parametrize("then", ENDINGS)
@pytest.mark.parametrize("after", [b"", b"\n\n", b"<html>\xff"])
async def test_a_whole_body_is_kept_whatever_follows(after, then):
    async with serving(lambda: [b"\n \n", WHOLE[:40], WHOLE[40:] + after], JSON, then) as model:
        assert await outcome(model) == (['ra"}in\\'], BILLED)


@pytest.mark.parametrize("then", ["end", "cut", "reset", "garble"])
@pytest.mark.parametrize(
    ("kind", "sent"),
    [
        (JSON, WHOLE[:-1]),
        (SSE, token("ra")),
        (SSE, token("r") + b'data: {"choi\n\n' + token("in", "stop")),
        (SSE, token("ra") + event({"error": {"code": 500}}) + token("", "stop")),
    ],
    ids=["body", "stream", "hole", "error"],
)
async def test_a_part_of_a_reply_is_never_kept_and_may_be_billed(kind, sent, then):
    async with serving(lambda: [sent], kind, then) as model:
        error = await outcome(model)
    assert (error.retryable, error.usage) == (True, Usage())


@pytest.mark.parametrize(("then", "kept"), [("end", True), ("cut", False)])
async def test_a_finish_reason_on_every_event_ends_nothing(then, kept):
    pieces = [token("r", "stop") + token("a", "stop"), 0.1, token("in", "stop")]
    async with serving(lambda: pieces, then=then) as model:
        assert (await outcome(model) == (["rain"], Usage())) is kept


async def test_the_bill_is_awaited_even_by_a_stream_that_never_ends(monkeypatch):
    monkeypatch.setattr(responses, "USAGE_WAIT", 2 * PATIENCE)
    pieces = [token("rain", "stop"), 0.1, event(BILL) + b"data: [DONE]\n\n"]
    async with serving(lambda: pieces, then="hang") as model:
        assert await outcome(model) == (["rain"], BILLED)


@pytest.mark.parametrize(
    ("after", "then", "usage"),
    [
        (b"", "cut", Usage()),
        (event({"error": {"code": 500}}) + event(BILL), "hang", BILLED),
        (token("", "abort", 2) + event(BILL), "end", BILLED),
    ],
    ids=["cut", "error", "abort"],
)
async def test_the_first_finished_samples_outlast_the_others(after, then, usage):
    sent = token("d", "stop", 3) + token("b", "stop", 1) + token("c", None, 2) + token("a", "stop") + after
    async with serving(lambda: [sent], then=then) as model:
        assert await outcome(model, n=4) == (["a", "b"], usage)


async def test_a_sample_never_takes_the_place_of_a_missing_one():
    async with serving(lambda: [token("b", "stop", 1)], then="cut") as model:
        assert (await outcome(model, n=2)).kind == "connection"


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
@pytest.mark.parametrize(("finish", "n", "kept"), [("stop", 1, True), ("stop", 2, True), (None, 1, False)])
def test_a_cancelled_call_returns_what_is_whole_and_stays_cancelled(backend, finish, n, kept, monkeypatch):
    monkeypatch.setattr(responses, "USAGE_WAIT", 2 * PATIENCE)
    seen = []

    async def call(model):
        seen.append(await outcome(model, n=n))
        await anyio.sleep_forever()

    async def main():
        pieces = [token("rain", finish)]
        async with serving(lambda: pieces, then="hang") as model, anyio.create_task_group() as group:
            group.start_soon(call, model)
            await until(lambda: model.last_heard > 0)
            group.cancel_scope.cancel()

    anyio.run(main, backend=backend)
    assert seen == [(["rain"], Usage())] * kept


async def test_a_cancellation_while_the_response_is_closed_loses_nothing(monkeypatch):
    close = transport._ResponseBody.aclose

    async def cancelled_close(body):
        await close(body)
        scope.cancel()
        await anyio.lowlevel.checkpoint()

    monkeypatch.setattr(transport._ResponseBody, "aclose", cancelled_close)
    got = None
    async with serving(lambda: [WHOLE], JSON) as model:
        with anyio.CancelScope() as scope:
            got = await outcome(model)
    assert (scope.cancel_called, got) == (True, (['ra"}in\\'], BILLED))


FRAMING = [b": wait\n\n", b"data: ping\n\n", b"event: ping\ndata: {}\n\n", token(""), b"\r\n"]


async def test_framing_does_not_count_against_a_reply(monkeypatch):
    monkeypatch.setattr(client, "LARGEST_RESPONSE", 0)  # which leaves 64 KiB
    piece = b"".join(FRAMING) * 100 + token("a")
    async with serving(lambda: [*[piece] * 40, token("", "stop")]) as model:
        assert await outcome(model) == (["a" * 40], Usage())


@pytest.mark.parametrize(
    ("kind", "piece", "headers"),
    [
        *((SSE, piece, "") for piece in [*FRAMING, b"x"]),
        *((JSON, piece, "") for piece in [b" ", b'{"a":', b"["]),
        (SSE, gzip.compress(b""), "Content-Encoding: gzip\r\n"),
    ],
)
async def test_endless_framing_ends_and_is_no_progress(kind, piece, headers, monkeypatch):
    monkeypatch.setattr(client, "LARGEST_RESPONSE", 0)
    async with serving(lambda: itertools.repeat(piece * 1000), kind, headers=headers) as model:
        assert "held no reply" in str(await outcome(model))
        assert model.last_heard < 0


async def test_the_limit_on_text_follows_the_request(monkeypatch):
    monkeypatch.setattr(responses, "LONGEST_OVERRUN", 1000)
    async with serving(lambda: [*[token("a" * 10_000)] * 10, token("", "stop")]) as model:
        assert "far past max_tokens" in str(await outcome(model, max_tokens=16))
        assert await outcome(model, max_tokens=30_000) == (["a" * 100_000], Usage())


async def test_a_body_of_very_many_values_is_not_parsed(monkeypatch):
    monkeypatch.setattr(responses, "_decode_body", None)
    async with serving(lambda: [b'{"choices": [' + b"{}," * 400_000 + b"{}]}"], JSON) as model:
        assert "far more JSON" in str(await outcome(model))


@pytest.mark.parametrize("sound", [True, False])
async def test_overlong_replies_share_one_reserve_and_none_is_dropped(sound, monkeypatch):
    calls, size, read_at_once = 24, 2**20, 2**16
    monkeypatch.setattr(memory, "RESERVE", size)
    monkeypatch.setattr(client, "LARGEST_RESPONSE", size)
    held, peaks, outcomes, feed = {}, [], [], responses.ResponseReader.feed

    def watched(reader, data):
        progress = feed(reader, data)
        held[reader] = reader._framing.unread
        peaks.append(sum(map(len, held.values())))
        return progress

    async def call(model):
        outcomes.append(await outcome(model))

    def pieces():
        yield b'{"choices": [{"message": {"content": "'
        yield from itertools.islice(itertools.repeat(b"a" * (size // 16)), 16 if sound else None)
        yield b'"}}]}'

    monkeypatch.setattr(responses.ResponseReader, "feed", watched)
    async with serving(pieces, JSON) as model:
        async with anyio.create_task_group() as group:
            for _ in range(calls):
                group.start_soon(call, model)
        assert (model._reserve.left, model._reserve.turn.value) == (size, 1)
    assert max(peaks) <= 2 * size + calls * (memory.allowance(ask(), 1) + read_at_once) < calls * size / 4
    assert [got == (["a" * size], Usage()) for got in outcomes] == [sound] * calls


@pytest.mark.parametrize("then", ["cut", "hang", "endless"])
@pytest.mark.parametrize(("status", "kind"), [(401, None), (429, "overloaded"), (413, "refused")])
async def test_an_error_status_counts_whatever_becomes_of_its_body(status, kind, then, monkeypatch):
    monkeypatch.setattr(client, "LARGEST_RESPONSE", 0)
    pieces = itertools.repeat(b"No. " * 1000) if then == "endless" else [b"No."]
    async with serving(lambda: pieces, JSON, then, status, "Retry-After: 7\r\n") as model:
        error = await outcome(model)
    assert (getattr(error, "kind", None), getattr(error, "retry_after", 7), error.usage) == (kind, 7, None)


async def test_an_endless_page_is_a_sign_of_life_and_no_reading(monkeypatch):
    monkeypatch.setattr("cliphive.serve.model.probes.LARGEST_RESPONSE", 2**16)
    async with serving(lambda: itertools.repeat(b" " * 9999), JSON) as model:
        assert (await model.alive(), await model.load()) == (True, None)
        with pytest.raises(CallError, match="a page of over"):
            await model.describe()


def test_what_follows_a_packed_body_is_not_gathered():
    unpacker = Unpacker({"Content-Encoding": "deflate"}, 2**20)
    chunks = [zlib.compress(b"rain"), *[b"junk"] * 100]
    assert b"".join(piece for chunk in chunks for piece in unpacker.feed(chunk)) == b"rain"
    assert unpacker._zlib.unused_data == b""


OUT_OF_FILES = """
import os, resource, sys
import anyio
from cliphive.contracts.errors import CallError
from cliphive.contracts.hosts import Endpoint
from cliphive.contracts.model import Request
from cliphive.serve.model import open_model

async def main():
    request = Request(purpose="probe", text="Hello.", max_tokens=1, temperature=0)
    async with open_model(Endpoint(base_url=sys.argv[1])) as used:
        await used.describe()
        await used.complete(request, None)
        for url in (sys.argv[1], sys.argv[1].replace("127.0.0.1", "localhost")):
            async with open_model(Endpoint(base_url=url)) as model:
                await model._load_transport()
                limits = resource.getrlimit(resource.RLIMIT_NOFILE)
                os.close(lowest_free := os.open(os.devnull, os.O_RDONLY))
                resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
                for attempt in (model.describe, lambda: model.complete(request, None)):
                    try:
                        await attempt()
                    except CallError as error:
                        print(error.kind, error.usage, await model.alive(), "ulimit -n" in str(error))
                resource.setrlimit(resource.RLIMIT_NOFILE, limits)

for backend in ("trio", "asyncio"):
    anyio.run(main, backend=backend)
"""


def test_too_few_file_descriptors_are_named_and_the_server_is_not_blamed():
    with ScriptedServer() as server:
        done = subprocess.run(
            [sys.executable, "-c", OUT_OF_FILES, server.url], capture_output=True, text=True
        )
    assert (done.stdout.splitlines(), done.stderr) == (["overloaded None True True"] * 8, "")


def test_a_full_file_table_is_found_among_other_failures_to_connect():
    error = OSError("All connection attempts failed")
    error.__cause__ = ExceptionGroup("Both", [ConnectionRefusedError(), OSError(errno.ENFILE, "Full")])
    assert Failures("http://127.0.0.1:1/v1", None).unreachable(error).kind == "overloaded"
