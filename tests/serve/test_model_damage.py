"""Whatever a server sends gives a result that a record can hold, or one of our own errors.

``CLIPHIVE_SEEDS=20000`` tries more.
"""

import gzip
import json
import math
from contextlib import suppress

import msgspec
import pytest

from cliphive.contracts.errors import AccessDenied, CallError, cause_chain
from cliphive.serve.http import Route, TooLarge, Unpacker, parse_retry_after
from cliphive.serve.model.failures import Failures
from cliphive.serve.model.probes import Probes, release
from cliphive.serve.model.responses import ResponseReader

from tests.support.damage import SEEDS, chunked, damaged, wrong_types
from tests.support.paths import TESTS

URL = "http://127.0.0.1:1/v1"
FAILURES = Failures(URL, "sk-very-secret")
VLLM, LLAMA = (json.loads((TESTS / f"data/wire/{name}.json").read_text()) for name in ("vllm", "llama"))
USAGE = {"prompt_tokens": 9, "cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}}
PARTS = [{"type": "thinking", "text": "hm"}, {"type": "text", "text": '비 \\ "}', "refusal": ""}]
CHOICE = {
    "message": {"content": PARTS, "refusal": "no"},
    "finish_reason": "stop",
    "native_finish_reason": "x",
}
REPLIES = [
    *(wire[name]["response"] for wire in (VLLM, LLAMA) for name in ("chat_4img_cached", "n3", "logprobs")),
    {"model": "m", "choices": [CHOICE, {"error": {"code": 502}}], "usage": USAGE},
]
STREAMS = [wire["stream"]["response"].encode() for wire in (VLLM, LLAMA)]
ERRORS = [
    *(each["response"] for wire in (VLLM, LLAMA) for each in wire.values() if each["status"] != 200),
    {"error": {"message": "Input flagged", "code": 403, "metadata": {"raw": "x"}}, "usage": USAGE},
    [{"error": {"message": "Unsupported parameter: 'seed'", "param": "seed", "status": 400}}],
]
LISTED = {"id": "m", "max_model_len": 4096, "root": "a/b", "supported_parameters": ["seed"]}
PROPS = {
    "default_generation_settings": {"n_ctx": 9},
    "total_slots": 2,
    "build_info": "b",
    "model_path": "a/b",
}
SITES = [
    {"models": {"data": [LISTED | {"owned_by": "vllm"}]}, "version": {"version": "0.28.0"}},
    {"models": [LISTED | {"owned_by": "llamacpp"}], "props": PROPS},
]


def pick(items, seed):
    return items[seed // 2 % len(items)]


def broken(document, seed):
    if isinstance(document, str):
        return damaged(document.encode(), seed)
    if seed % 2:
        return json.dumps(wrong_types(document, seed)).encode()
    return damaged(json.dumps(document).encode(), seed)


def broken_stream(seed):
    stream = pick(STREAMS, seed)
    if seed % 2 == 0:
        return damaged(stream, seed)
    events = wrong_types([json.loads(line[5:]) for line in stream.splitlines() if b"{" in line], seed)
    events = events if isinstance(events, list) else [events]
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def recorded(value):
    assert msgspec.json.decode(msgspec.json.encode(value), type=type(value)) == value
    return value


def recorded_error(error):
    assert len(msgspec.json.encode(cause_chain(error))) < 5000
    recorded(error.usage)
    recorded(getattr(error, "reply", None))


def read(chunks, **how):
    """The replies and usage, or ``None`` for an error."""
    reader = ResponseReader(FAILURES, allowed=0, **how)
    for chunk in chunks:
        reader.feed(chunk)
    try:
        replies, usage = reader.finish()
    except (CallError, AccessDenied) as error:
        return recorded_error(error)
    assert 1 <= len(replies) <= how["n"]
    assert math.isfinite(sum(figure or 0.0 for figure in msgspec.structs.astuple(usage)))
    return [recorded(each) for each in (*replies, usage, reader.model)]


def test_replies():
    kept = [
        read(chunked(broken(pick(REPLIES, seed), seed), seed), streamed=False, n=1 + seed % 3)
        for seed in SEEDS
    ]
    assert any(kept)
    assert not all(kept)


@pytest.mark.parametrize("streamed", [False, True])
def test_chunking_changes_nothing(streamed):
    for seed in SEEDS:
        data = (
            broken_stream(seed) if streamed else json.dumps(wrong_types(pick(REPLIES, seed), seed)).encode()
        )
        assert read(chunked(data, seed), streamed=streamed, n=1) == read([data], streamed=streamed, n=1), seed


def test_error_bodies():
    statuses = [200, 302, 400, 401, 403, 404, 422, 429, 500, 503, 529]
    for seed in SEEDS:
        body, status = broken(pick(ERRORS, seed), seed), statuses[seed % len(statuses)]
        assert read(chunked(body, seed), streamed=False, n=1, status=status) is None, seed


def test_packed_bodies():
    packed = gzip.compress(STREAMS[0] * 20, mtime=0)
    for seed in SEEDS:
        unpacker, size = Unpacker({"Content-Encoding": "gzip"}, 50_000), 0
        with suppress(TooLarge):
            for chunk in chunked(damaged(packed, seed), seed):
                size += sum(map(len, unpacker.feed(chunk)))
        assert size <= 50_000


def test_retry_after():
    headers = [b"120", b"1.5", b"Wed, 21 Oct 2099 07:28:00 GMT", b"Sunday, 06-Nov-94 08:49:37 +0100"]
    for seed in SEEDS:
        seconds = parse_retry_after(damaged(pick(headers, seed), seed).decode("latin-1"))
        assert seconds is None or 0 <= seconds < math.inf


@pytest.mark.parametrize("page", ["models", "version", "props", "metrics"])
async def test_what_a_server_says_of_itself(page):
    sites = [
        site | {"metrics": wire["metrics"]["response"]}
        for site, wire in zip(SITES, (VLLM, LLAMA), strict=True)
    ]
    for site in sites:  # or nearly all damage would fall on lines that are not read
        lines = site["metrics"].splitlines(keepends=True)
        site["metrics"] = "".join(line for line in lines if line[0] != "#" and "_bucket" not in line)
    sites, route, described = [site for site in sites if page in site], Route(URL), 0
    for seed in SEEDS:
        site = pick(sites, seed)
        pages = {
            name: (each if name == "metrics" else json.dumps(each)).encode() for name, each in site.items()
        }
        pages[page] = broken(site[page], seed)

        async def get(url, pages=pages):
            return 200, pages[url.rpartition("/")[2]]

        probes = Probes(URL, None, route, Failures(URL, None) if page == "models" else FAILURES)
        probes._get = get
        try:
            info = recorded(await probes.describe("m"))
        except CallError as error:
            recorded_error(error)
            continue
        described += 1
        assert all(part < 2**63 for part in release(info))
        assert all(
            each is None or 0 < each < 2**63 for each in (info.context, info.kv_tokens, info.block_tokens)
        )
        assert info.slots is None or 0 < info.slots < 10_000
        if load := recorded(await probes.load()):
            assert all(0 <= figure < 2**63 for figure in msgspec.structs.astuple(load))
    assert described
