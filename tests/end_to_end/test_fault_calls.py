"""Refusals, errors and odd replies: each is retried, recorded or fatal, as its kind demands."""

import json
import os
import re
import threading
from collections import Counter, defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from itertools import pairwise

import pytest

from cliphive.contracts.records import CallRecord, FailureRecord
from cliphive.runner.experiment import BUILTIN
from cliphive.runner.inputs import read_document
from cliphive.runner.testing import Fault, ScriptedServer
from cliphive.runner.testing.replies import default_reply

ASKED = "What falls"


def questions(server):
    return [request for request in server.requests if ASKED in request.question]


def run(place, server, *flags, status=0):
    return place.run("--base-url", server.url, "--no-canary", *flags, status=status)


def statuses(place):
    return Counter(row["status"] for row in place.rows())


def refusal(status, message, **picking):
    return Fault(status=status, body={"error": {"message": message}}, **picking)


def test_spent_credit_stops_the_run_at_once_and_a_resume_pays_for_nothing_twice(place):
    place.furnish(clips=6, questions=10)
    with ScriptedServer(faults=[refusal(402, "Key limit exceeded", containing=ASKED, after=20)]) as server:
        assert "Key limit exceeded" in run(place, server, "--concurrency=4", status=3)
        assert len(questions(server)) <= 20 + 4
        assert len(place.observed()) == 20
        assert "402" in place.status()["stopped_by"]
        server.faults.clear()
        server.requests.clear()
        run(place, server)
    assert len(questions(server)) == place.items - 20


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_listed_model_that_cannot_be_called_stops_the_run_with_the_servers_words(place, status):
    place.furnish(clips=4)
    with ScriptedServer(faults=[refusal(status, "This model is gated")]) as server:
        assert "This model is gated" in place.run("--base-url", server.url, "--concurrency=2", status=4)
        assert "This model is gated" in run(place, server, "--concurrency=2", status=3)
    assert len(questions(server)) <= 4
    assert not place.observed()


def test_the_key_comes_from_dot_env_and_a_wrong_one_is_refused_before_any_work(place):
    place.furnish(clips=1)
    with ScriptedServer(api_key="s3cret $x#y") as server:
        assert "401" in run(place, server, status=2)
        assert "401" in place.status()["stopped_by"]
        (place.folder / ".env").write_bytes(b"\xef\xbb\xbf# keys\r\nexport VLLM_API_KEY='s3cret $x#y'\r\n")
        run(place, server)


def test_no_secret_reaches_the_run_folder_or_the_terminal(place):
    place.furnish(clips=2)
    secrets = {"HF_TOKEN": "hf_seCret1", "RUNPOD_API_KEY": "rp_seCret2", "OPENAI_API_KEY": "sk-seCret3"}
    os.environ.update(secrets)
    echo = {"containing": "part 1", "status": 400, "body": {"error": {"message": "Bad: own-seCret4"}}}
    server = place.serve_cmd(before="env; VLLM_API_KEY=own-seCret4", faults=[echo])
    output = place.run(server, "--no-canary", "--shards=2", status=3)
    assert len(place.observed()) == 4
    assert "HF_TOKEN=" in (place.out / "logs" / "server.log").read_text()
    assert "seCret" not in output
    assert not [path for path in place.out.rglob("*") if path.is_file() and b"seCret" in path.read_bytes()]


def test_loopback_traffic_ignores_proxy_settings(place):
    place.furnish(clips=1)
    with ScriptedServer() as server, ScriptedServer() as proxy:
        for name in ("http_proxy", "https_proxy", "all_proxy"):
            os.environ[name] = os.environ[name.upper()] = f"http://127.0.0.1:{proxy.port}"
        place.run("--base-url", server.url)
    assert proxy.connections == 0


def test_every_passing_failure_is_retried_and_recorded(place):
    kinds = [{"status": status} for status in (429, 500, 502, 503, 524, 529)] + [
        {"drop": True},
        {"body": {"choices": []}},
        {"body": "<html>Bad gateway</html>"},
        {"body": {"error": {"message": "Upstream failed", "code": 502}}},
    ]
    place.furnish(clips=1, questions=len(kinds))
    faults = [Fault(containing=f"part {n}?", times=2, **kind) for n, kind in enumerate(kinds)]
    with ScriptedServer(faults=faults) as server:
        run(place, server)
    assert statuses(place) == {"observed": len(kinds)}
    assert {call.attempts for call in place.records(CallRecord)} == {3}
    assert len(place.records(FailureRecord)) == 2 * len(kinds)


def test_one_layer_retries_and_it_honours_retry_after(place):
    place.furnish(clips=4, questions=4)
    with ScriptedServer(faults=[Fault(containing=ASKED, status=503, retry_after=1, times=32)]) as server:
        run(place, server)
    arrivals = defaultdict(list)
    for request in questions(server):
        arrivals[request.question, request.media].append(request.time)
    pauses = [later - earlier for times in arrivals.values() for earlier, later in pairwise(times)]
    assert len(pauses) == 32
    assert min(pauses) >= 1


@pytest.mark.parametrize(
    ("status", "words"), [(400, "maximum context length is 40960"), (400, "No"), (422, "Unprocessable")]
)
def test_a_request_that_would_be_refused_again_is_sent_once(place, status, words):
    place.furnish(clips=2)
    with ScriptedServer(faults=[refusal(status, words, containing="part 1")]) as server:
        assert words in run(place, server, status=3)
    assert len(questions(server)) == place.items
    assert statuses(place) == {"observed": 4, "provider_fail": 2}


def test_a_clip_that_keeps_failing_gets_one_more_pass_and_costs_no_other_clip(place, monkeypatch):
    monkeypatch.setattr("cliphive.serve.retry.ATTEMPTS", 2)
    place.furnish(questions=2)
    with ScriptedServer() as server:
        place.run("--base-url", server.url, "--out=trial", verb="canary")
        unlucky = questions(server)[0].media[-1]  # the very clip that the canary takes first
        server.faults.append(Fault(containing=unlucky, status=524))
        server.requests.clear()
        output = place.run("--base-url", server.url, status=3)
        assert "2 of 3 clips finished" in output
        assert statuses(place) == {"observed": 4, "provider_fail": 2}
        assert sum(unlucky in request.media for request in server.requests) == 3 * 2 * 2  # canary, two passes
        server.faults.clear()
        server.requests.clear()
        place.run("--base-url", server.url)
    assert len(questions(server)) == 2
    assert statuses(place) == {"observed": 6}


def test_a_server_that_takes_one_call_at_a_time_gets_them_all(place):
    place.furnish(clips=4, questions=5)
    with ScriptedServer(capacity=1, delay=0.05) as server:
        run(place, server)
    assert statuses(place) == {"observed": place.items}
    assert place.status()["failures"]["call: overloaded"] == len(questions(server)) - place.items


def test_a_clips_calls_share_one_cached_prefix_and_the_hit_ratio_is_reported(place):
    place.furnish(clips=2, questions=20, strategy="staged")
    with ScriptedServer(kind="vllm") as server:
        assert int(re.search(r"Cache hits: (\d+)%", run(place, server))[1]) >= 85


def test_the_models_mistakes_are_kept_apart_and_never_asked_again(place):
    replies = {
        "format_error": Fault(containing="part 0", text='{"status": "observed", "value": "drizzle"}'),
        "truncated": Fault(containing="part 1", text="<think>It could be rain", finish_reason="length"),
        "occluded": Fault(containing="part 2", text='{"status": "occluded", "value": "rain"}'),
        "observed": Fault(
            containing="part 3", text='So:\n```json\n{"status":"observed","value":"snow"}\n```'
        ),
    }
    place.furnish(clips=1, questions=4)
    with ScriptedServer(faults=replies.values()) as server:
        run(place, server)
        run(place, server)
    assert [(row["status"], row["value"]) for row in place.rows()] == [
        (status, "snow" if status == "observed" else None) for status in replies
    ]
    assert len(questions(server)) == 4
    assert {call.reply.text for call in place.records(CallRecord)} == {f.text for f in replies.values()}


def test_a_bug_in_a_strategy_is_recorded_as_one_and_costs_its_clip_alone(place):
    place.furnish(strategy="mine.py:buggy")
    (place.folder / "mine.py").write_text(
        "async def buggy(clip):\n"
        "    if clip.id == 'clip01':\n"
        "        raise RuntimeError('no set-up') from KeyError('deep')\n"
        "    await clip.interview()\n"
    )
    with ScriptedServer() as server:
        assert "RuntimeError: no set-up" in run(place, server, status=3)
    (failure,) = place.records(FailureRecord)
    assert (failure.phase, failure.causes) == ("strategy", ("RuntimeError: no set-up", "KeyError: 'deep'"))
    assert statuses(place) == {"observed": 6}


def test_unreadable_clips_among_good_ones_are_named(place):
    place.furnish(clips=2)
    (place.folder / "clips" / "empty.MP4").touch()
    with ScriptedServer() as server:
        for _ in range(2):
            output = place.run("--base-url", server.url, status=3)
            assert "empty" in output
            assert "2 of 3 clips finished" in output
    assert list(place.status()["unfinished"]) == ["empty"]


@contextmanager
def bare_server(server_class, version, usage):
    """What a user writes in twenty lines: two routes, and one reply to everything."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = version

        def do_GET(self):
            self.send(200 if self.path == "/v1/models" else 404, {"data": [{"id": "mock"}]})

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            message = {"content": '{"status": "observed", "value": "rain"}'}
            self.send(200, {"choices": [{"message": message}]} | usage)

        def send(self, status, body):
            data = json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    with server_class(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("server_class", "version", "usage"),
    [
        (HTTPServer, "HTTP/1.0", {}),
        (ThreadingHTTPServer, "HTTP/1.1", {"usage": {"prompt_tokens": 10, "completion_tokens": 5}}),
    ],
)
def test_the_barest_server_passes_the_canary_and_serves_a_run(place, server_class, version, usage):
    place.furnish(clips=4, questions=5, strategy="staged")
    with bare_server(server_class, version, usage) as url:
        output = place.run("--base-url", url)
    assert "not checked video tokens" in output
    assert "not checked the prefix cache" in output
    assert list(place.observed().values()) == ["rain"] * place.items


def test_no_request_holds_a_chart_or_an_earlier_answer_and_each_is_recorded_as_received(place):
    def marked(request):
        reply = json.loads(default_reply(request))
        return reply | {"reason": "EARLIER-ANSWER"} if "status" in reply else None

    with ScriptedServer(reply=marked) as server:
        place.run("probe12", "--base-url", server.url, "--no-canary", "--video=frames-2")
    charts = read_document(BUILTIN / "rulebook.toml")["charts"]
    forbidden = {"EARLIER-ANSWER", *(chart["chart"] for chart in charts)}
    forbidden |= {title for chart in charts for title in chart["title"].values()}
    assert any(row["reason"] == "EARLIER-ANSWER" for row in place.rows())
    contexts = defaultdict(set)
    for request in server.requests:
        whole = request.text + json.dumps(request.schema, ensure_ascii=False)
        assert not [word for word in forbidden if word in whole]
        assert request.body.keys() >= {"temperature", "max_tokens"}
        assert not request.body.keys() & {"reasoning", "provider", "mm_processor_kwargs"}
        assert "assistant" not in {part.role for part in request.parts}
        if "status" in (request.schema or {}).get("properties", ()):
            contexts[request.media].add(request.parts[:-1])
    # All that comes before a question is the same from a clip's first turn to its last.
    assert contexts
    assert {len(each) for each in contexts.values()} == {1}

    received = Counter(
        tuple((part.role, part.data if part.kind == "text" else None) for part in request.parts)
        for request in server.requests[1:]  # after the readiness probe
    )
    recorded = Counter(
        tuple((message.role, part) for message in call.sent for part in message.parts)
        for call in place.records(CallRecord)
    )
    assert recorded <= received
    # What is left was asked ahead and abandoned when its clip ended.
    assert (received - recorded).total() <= 4 * 12
