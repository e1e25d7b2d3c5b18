"""Responses become replies or errors of one kind. Those in data/wire were recorded from real servers."""

import json
import time
from email.utils import formatdate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cliphive.contracts.errors import AccessDenied, CallError, CliphiveError
from cliphive.contracts.model import Load, Reply, Usage
from cliphive.serve.model.failures import Failures
from cliphive.serve.model.metrics import read_cache_size, read_load
from cliphive.serve.model.responses import ResponseReader

from tests.support.paths import TESTS

WIRE = {
    f"{path.stem}/{name}": exchange
    for path in (TESTS / "data" / "wire").glob("*.json")
    for name, exchange in json.loads(path.read_text()).items()
}
FAILURES = Failures("http://127.0.0.1:1/v1", "sk-very-secret")


def encode(body):
    return body if isinstance(body, bytes) else (body if isinstance(body, str) else json.dumps(body)).encode()


def read(body, step=7, n=1):
    data = encode(body)
    reader = ResponseReader(FAILURES, streamed=data.startswith((b"data:", b":")), n=n, allowed=0)
    for start in range(0, len(data), step):
        reader.feed(data[start : start + step])
    return reader.finish()


def kind(error):
    return "denied" if isinstance(error, AccessDenied) else error.kind


def error(message, **fields):
    return {"error": {"message": message, **fields}}


def choice(content="x", finish_reason="stop", **fields):
    return {"choices": [{"message": {"content": content}, "finish_reason": finish_reason, **fields}]}


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "vllm/err_bad_image": "refused",
        "vllm/err_engine_dead_500": "server_error",
        "vllm/err_max_tokens": "too_long",
        "vllm/err_no_messages": "refused",
        "vllm/err_too_long": "too_long",
        "vllm/err_too_long_with_images": "too_long",
        "vllm/err_too_many_images": "refused",
        "vllm/err_wrong_model": "denied",
        "vllm/roles_user_user": "roles",
        "llama/err_bad_image": "refused",
        "llama/err_too_long": "too_long",
        "llama/video_url": "refused",
    }.items(),
)
def test_recorded_refusals(name, expected):
    refusal = FAILURES.refusal(WIRE[name]["status"], encode(WIRE[name]["response"]))
    assert kind(refusal) == expected
    assert WIRE[name]["response"]["error"]["message"][:15] in str(refusal)


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (401, "", "denied"),
        (402, error("Insufficient credits"), "denied"),
        (403, {"status": 403, "title": "Forbidden", "detail": "Authorization failed"}, "denied"),
        (403, error("Your input was flagged", metadata={"reasons": ["violence"]}), "refused"),
        (404, {"status": 404, "title": "Not Found", "detail": "Not found for account"}, "denied"),
        (404, {"detail": "Not Found"}, "refused"),
        (404, "", "server_error"),
        (404, {"error": "Cannot GET /v1/models"}, "refused"),
        (410, "", "denied"),
        (400, error("qwen/x is not a valid model ID"), "denied"),
        (413, "<h1>Too large</h1>", "refused"),
        (422, error("no"), "refused"),
        (429, {"status": 429, "title": "Too Many Requests"}, "overloaded"),
        (429, error("Over quota", code="insufficient_quota"), "denied"),
        (500, error("Cannot load local files without --allowed-local-media-path"), "refused"),
        (500, error("Conversation roles must alternate"), "roles"),
        (503, error("The engine is currently busy"), "overloaded"),
        (503, error("Loading model"), "server_error"),
        (524, "<html><title>A timeout occurred</title></html>", "timeout"),
        (529, "", "overloaded"),
        (302, "", "refused"),
    ],
)
def test_statuses(status, body, expected):
    assert kind(FAILURES.refusal(status, encode(body))) == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"choices": []}, "bad_response"),
        ({"choices": [{}]}, "bad_response"),
        ("<html><title>Sign in</title></html>", "bad_response"),
        ("", "bad_response"),
        ("[" * 100_000, "bad_response"),
        (choice("half", "abort"), "bad_response"),
        (error("Slow down", code=429), "overloaded"),
        (error("No credit", code=402), "denied"),
        (error("Too much", metadata={"error_type": "context_length_exceeded"}), "too_long"),
        ({"object": "error", "message": "Bad", "code": 400}, "refused"),
        (choice("half", "error", error={"code": 502, "message": "Provider failed"}), "server_error"),
        ('data: {"choices": [{"delta": {"content": "ha"}}]}\n\ndata: [DONE]\n\n', "bad_response"),
        (f"data: {json.dumps(error('EngineCore encountered an issue', code=500))}\n\n", "server_error"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_inside_a_200(body, expected):
    with pytest.raises(CliphiveError) as caught:
        read(body)
    assert kind(caught.value) == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (choice(None, "length"), Reply(text="", finish_reason="length")),
        (choice("x", None) | {"usage": {"prompt_tokens": "many"}}, Reply(text="x")),
        (choice("x", "repetition"), Reply(text="x", finish_reason="repetition")),
        (choice([{"type": "text", "text": "x"}]), Reply(text="x")),
        ({"choices": [{"message": {"reasoning_content": "hm"}}]}, Reply(text="", reasoning="hm")),
        (encode(choice("a@")).replace(b"@", b"\xec\xb0"), Reply(text="a\ufffd")),
        (choice("a\ud83d"), Reply(text="a?")),
        (choice(logprobs={"content": [{"token": "x", "logprob": -float("inf")}]}), Reply(text="x")),
        (
            ': wait\r\n\r\ndata:{"choices": [{"delta": {"content": "차"}, "finish_reason": "stop"}]}',
            Reply(text="차"),
        ),
    ],
)
def test_odd_replies_are_kept(body, expected):
    assert read(body) == ((expected,), Usage())


@pytest.mark.parametrize("server", ["vllm", "llama"])
def test_recorded_replies(server):
    replies, _ = read(WIRE[f"{server}/n3"]["response"], n=3)
    assert len({reply.text for reply in replies}) == 3
    (reply,), _ = read(WIRE[f"{server}/logprobs"]["response"])
    assert (len(reply.logprobs), reply.logprobs[0][0]) == (5, reply.text)
    (reply,), usage = read(WIRE[f"{server}/stream"]["response"])
    assert (reply.finish_reason, usage.completion_tokens, reply.text[0]) == ("length", 4, " ")
    _, usage = read(WIRE[f"{server}/chat_4img_cached"]["response"])
    assert usage.prompt_tokens / 2 < usage.cached_tokens < usage.prompt_tokens


def test_recorded_metrics():
    page = WIRE["vllm/metrics"]["response"]
    assert read_load(page) == Load(prompt_tokens=2503, cached_tokens=1024, generated_tokens=141)
    assert read_cache_size(page) == (23296, 128)
    assert read_load(WIRE["llama/metrics"]["response"]) == Load(prompt_tokens=1148, generated_tokens=138)
    assert read_load("<html>") is read_load("vllm:num_requests_running{ oops") is None


def test_retry_after():
    def wait(header):
        return FAILURES.refusal(503, b"", header).retry_after

    assert [wait(header) for header in ("5", "-3", "nan", "soon", None)] == [5, 0, None, None, None]
    assert 500 < wait(formatdate(time.time() + 600, usegmt=True)) <= 600


def test_a_message_is_one_short_line_without_secrets():
    echo = (
        "Bad key sk-very-secret\n\x1b[2J for http://s/a?X-Amz-Signature=f00d data:;base64,QUJD " + "z" * 9999
    )
    message = str(FAILURES.refusal(401, encode(error(echo))))
    assert message.isprintable()
    assert len(message) < 500
    assert [word for word in ("very-secret", "f00d", "QUJD", "Bad key") if word in message] == ["Bad key"]


NAMES = "choices message delta content error code metadata usage logprobs finish_reason index token status"
DOCUMENTS = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES.split()), inner),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(DOCUMENTS | st.binary(), st.sampled_from([b"", b"data: "]), st.integers(200, 599))
def test_any_body_gives_a_reply_or_one_of_our_errors(body, prefix, status):
    assert isinstance(FAILURES.refusal(status, encode(body)), CallError | AccessDenied)
    try:
        replies, _ = read(prefix + encode(body))
    except CliphiveError:
        return
    assert all(isinstance(reply.text, str) for reply in replies)
