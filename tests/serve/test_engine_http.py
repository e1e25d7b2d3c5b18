"""Engines over HTTP: the reference server, a foreign one, and what goes wrong on the way."""

import json
import random
import signal
import subprocess
import sys

import anyio
import httpx
import msgspec
import pytest
import trio
from msgspec.structs import replace

from cliphive.contracts.engine import EngineMapping, Submission
from cliphive.contracts.errors import AccessDenied, DataVersionChanged, EngineError, SetupError
from cliphive.contracts.questions import Item, Option
from cliphive.runner import Experiment, open_runner
from cliphive.runner.inputs.engines import SAMPLE_RULEBOOK, open_engine
from cliphive.runner.testing import ScriptedServer
from cliphive.serve.engine.remote import open_http_engine
from cliphive.serve.engine.server import engine_server

from tests.support.engines import (
    FOREIGN_MAPPING,
    ForeignEngine,
    foreign_mapping,
    gold_reply,
    interview,
    sample_engine,
    sample_gold,
    served,
)

URL = "http://127.0.0.1"
"""Only ever used with a mock network."""


def cases():
    """The samples' gold, and each again with some answers wrong or withheld."""
    rng, ledger = random.Random(1), sample_engine().snapshot
    wrong = {q.id: [*(option.code for option in q.options), "unknown", "occluded"] for q in ledger.questions}
    for gold in sample_gold().values():
        yield gold["values"]
        yield {
            i: rng.choice(wrong[i.question]) if rng.random() < 0.4 else v for i, v in gold["values"].items()
        }


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_three_engines_give_the_same_ledger_and_verdicts_by_mapping_alone(backend):
    async def results(source, mapping=None):
        async with open_engine(source, mapping) as engine:
            return replace(await engine.ledger(), version=""), [await interview(engine, c) for c in cases()]

    expected = anyio.run(results, "sample", backend=backend)
    assert {verdict.state for verdict, _ in expected[1]} >= {"confirmed", "leading", "none", "out_of_scope"}
    with served() as reference, ForeignEngine().serving() as foreign:
        assert anyio.run(results, reference, backend=backend) == expected
        assert anyio.run(results, foreign, foreign_mapping(), backend=backend) == expected


async def test_the_reference_keeps_version_and_hints_and_is_never_reached_by_proxy(monkeypatch):
    with served() as url, ForeignEngine().serving() as proxy:
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.delenv("no_proxy", raising=False)
        monkeypatch.delenv("NO_PROXY", raising=False)
        async with open_engine(url) as engine:
            assert await engine.ledger() == sample_engine().snapshot
            assert await engine.evaluate([]) == sample_engine().decide([])
            with pytest.raises(EngineError, match=r"HTTP 400.*does not ask nope"):
                await engine.evaluate([Submission(question="nope", value="x")])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"questions": "GET /nope"}, r"HTTP 404.*`questions` under \[engine_mapping\]"),
        ({"meta": "GET /nope"}, r"HTTP 404.*`meta`"),
        ({"evaluate": "FETCH the thing"}, "`evaluate`.*not a route"),
        ({"eager": ["q_manuever"]}, "Did you mean 'q_maneuver'"),
        ({"data_version": "seal-0"}, "data_version seal-1, not seal-0"),
        ({"ledger": {"questions": "predicates"}}, "found the fields payload.*`questions`"),
        *(
            ({table: {field: "nope"}}, rf"`nope`.*Set `{field}` under \[engine_mapping.{table}\]")
            for table, fields in (
                ("ledger", "version rules rule_text text text_self text_other subject note options"),
                ("reply", "state candidates chart_id next question version"),
            )
            for field in fields.split()
        ),
        ({"request": {"answers": "facts"}}, r"HTTP 422.*bad field 'facts'.*\[engine_mapping.request\]"),
        ({"words": {"open": "UNDECIDED"}}, r"'FRESH'.*\[engine_mapping.words\]"),
        ({"words": {"unknown": "DUNNO"}}, r"HTTP 422.*\[engine_mapping.words\]"),
    ],
)
async def test_a_wrong_mapping_is_refused_at_once_by_the_field_that_is_off(changes, message):
    with pytest.raises(SetupError, match=message):
        async with open_http_engine(URL, foreign_mapping(**changes), network=ForeignEngine().network()):
            pass


@pytest.mark.parametrize("field", ["party", "chart", "ratio"])
async def test_a_field_that_only_later_turns_use_is_named_then(field):
    mapping = foreign_mapping(reply={field: "nope"})
    async with open_http_engine(URL, mapping, network=ForeignEngine().network()) as engine:
        with pytest.raises(EngineError, match=f"Set `{field}` under"):
            await interview(engine, sample_gold()["s01"]["values"])


async def test_no_clip_finishes_on_another_version():
    foreign = ForeignEngine()
    async with open_http_engine(URL, foreign_mapping(), network=foreign.network()) as engine:
        assert (await engine.ledger()).version == "seal-1"
        foreign.version = "seal-2"
        with pytest.raises(DataVersionChanged, match="from data_version seal-1 to seal-2"):
            await interview(engine, sample_gold()["s01"]["values"])


class Tiny:
    """An engine of one question, whose replies a test may replace or precede with faults."""

    def __init__(self, questions=None, meta=None, **final):
        self.questions = questions or [{"question_id": "q", "text": "Q?", "values": ["a", "b"]}]
        self.meta, self.final = meta, {"state": "confirmed", "leaf": "x"} | final
        self.faults, self.requests, self.headers = [], [], {}

    def open(self, url=URL, **mapping):
        return open_http_engine(
            url, msgspec.convert(mapping, EngineMapping), network=httpx.MockTransport(self)
        )

    async def __call__(self, request):
        self.requests.append(request)
        if self.faults:
            fault = self.faults.pop(0)
            if isinstance(fault, Exception):
                raise fault
            return await fault() if callable(fault) else fault
        route = request.url.path.rpartition("/")[2]
        reply = {"questions": self.questions, "meta": self.meta}.get(route)
        if route == "evaluate":
            reply = self.final if b'"q' in request.content else {"state": "open", "next_question": "q"}
        return httpx.Response(404 if reply is None else 200, json=reply, headers=self.headers)


ANSWER = [Submission(question="q", value="a")]


@pytest.mark.parametrize(
    "questions",
    [
        [{"question_id": "q", "text": "Q?", "domain": [{"code": "a", "label": "가"}]}],
        {"questions": [{"id": "q", "text": "Q?", "options": [{"value": "a", "text": "가"}, "unknown"]}]},
        {"_meta": {}, "q": {"text": "Q?", "domain": {"a": "가"}}},
        {"items": {"q": {"text": "Q?", "domain": {"values": {"a": {"label": "가"}}}}}},
    ],
)
async def test_usual_envelopes_and_value_shapes_need_no_mapping(questions):
    meta = {"_meta": {"data_version": "v7", "observation_rules": {"⑴": "Look."}}}
    async with Tiny(questions, meta).open() as engine:
        ledger = await engine.ledger()
    assert [(q.id, q.text, q.options) for q in ledger.questions] == [
        ("q", "Q?", (Option(code="a", label="가"),))
    ]
    assert (ledger.version, ledger.observation_rules) == ("v7", ("⑴ Look.",))


@pytest.mark.parametrize("ratio", [[30, 70], "30:70", "30 : 70", {"self": 30, "other": 70}, 30, "30%"])
async def test_ratio_shapes(ratio):
    async with Tiny(ratio=ratio).open() as engine:
        assert (await engine.evaluate(ANSWER)).ratio == (30, 70)


@pytest.mark.parametrize("ratio", [0.3, [0.3, 0.7], "nan:nan", "most", [1, 2, 97], 130])
async def test_a_ratio_that_is_not_in_percent_is_not_guessed(ratio):
    with pytest.raises(SetupError, match="Set `ratio`"):
        async with Tiny(ratio=ratio).open():
            pass


@pytest.mark.parametrize(
    ("request_fields", "body"),
    [
        ({}, {"answers": [{"question_id": "q", "party": "self", "value": 1}]}),
        ({"answers": ".", "party": "of.car"}, [{"question_id": "q", "of": {"car": "self"}, "value": 1}]),
        ({"key": "{question}@{party}"}, {"answers": {"q@self": 1}}),
    ],
)
async def test_request_shapes_and_numeric_codes(request_fields, body):
    tiny = Tiny([{"id": "q", "text": "Q?", "values": [0, 1]}])
    async with tiny.open(f"{URL}/api/?team=7", request=request_fields) as engine:
        tiny.requests.clear()
        await engine.evaluate([Submission(question="q", party="self", value="1")])
    assert json.loads(tiny.requests[0].content) == body
    assert tiny.requests[0].url == f"{URL}/api/evaluate?team=7"


@pytest.mark.parametrize("carrier", ["header", "nowhere"])
async def test_a_change_is_seen_wherever_the_version_is(carrier):
    tiny = Tiny()
    tiny.headers["X-Version"] = "1"
    async with tiny.open(reply={"version": "header:x-version"} if carrier == "header" else {}) as engine:
        assert (await engine.evaluate(ANSWER)).chart == "x"
        if carrier == "header":
            tiny.headers["X-Version"] = "2"
        else:
            tiny.questions[0]["text"] = "Reworded?"
        with pytest.raises(DataVersionChanged):
            await engine.evaluate(ANSWER)


async def test_an_engine_that_repeats_itself_is_refused():
    with pytest.raises(SetupError, match="asks q again"):
        async with Tiny(state="open", next="q").open():
            pass


async def test_passing_faults_are_retried_and_retry_after_is_honoured(autojump_clock):
    tiny = Tiny()
    async with tiny.open() as engine:
        tiny.faults = [httpx.Response(429, headers={"Retry-After": "9"}), httpx.ReadError("reset")]
        tiny.faults.append(httpx.Response(503))
        start = trio.current_time()
        assert (await engine.evaluate([])).next == Item(question="q")
        assert 9 < trio.current_time() - start <= 12


@pytest.mark.parametrize(
    ("fault", "message", "attempts"),
    [
        (httpx.Response(500, text="boom"), r"HTTP 500 \(boom\)", 4),
        (trio.sleep_forever, "did not answer POST /evaluate in 15 s", 4),
        (httpx.Response(400), "HTTP 400", 1),
        (httpx.Response(302, headers={"Location": "/login"}), "HTTP 302", 1),
        (httpx.Response(200, text="<html>"), r"not JSON \(<html>\)", 1),
        (httpx.Response(200, content=b"[" * 100_000), "not JSON", 1),
        (httpx.Response(200, content=b" " * (17 * 2**20)), "over 16 MiB", 1),
    ],
)
async def test_lasting_faults_end_within_their_budget(autojump_clock, fault, message, attempts):
    tiny = Tiny()
    async with tiny.open() as engine:
        tiny.faults, tiny.requests = [fault] * attempts, []
        with pytest.raises(EngineError, match=message) as raised:
            await engine.evaluate([])
    assert sum(request.method == "POST" for request in tiny.requests) == attempts
    assert raised.value.retryable == (attempts > 1)


async def test_concurrency_is_bounded_and_waiting_for_a_turn_is_no_timeout(autojump_clock):
    async def slow():
        await trio.sleep(10)
        return httpx.Response(200, json={"state": "open", "next": "q"})

    tiny = Tiny()
    async with tiny.open(concurrency=3) as engine:
        tiny.faults, start = [slow] * 12, trio.current_time()
        async with trio.open_nursery() as nursery:
            for _ in range(12):
                nursery.start_soon(engine.evaluate, [])
        assert trio.current_time() - start == 40


async def test_the_key_is_sent_and_never_shown(monkeypatch):
    tiny = Tiny()
    monkeypatch.delenv("ENGINE_KEY", raising=False)
    with pytest.raises(SetupError, match="ENGINE_KEY is not set"):
        async with tiny.open(key_variable="ENGINE_KEY"):
            pass
    monkeypatch.setenv("ENGINE_KEY", "s3cret\n")
    async with tiny.open(
        "http://me:passw0rd@127.0.0.1", key_variable="ENGINE_KEY", key_header="X-Key"
    ) as engine:
        tiny.faults = [httpx.Response(401, text="s3cret and passw0rd are wrong")]
        with pytest.raises(AccessDenied) as raised:
            await engine.evaluate([])
    assert tiny.requests[0].headers["X-Key"] == "s3cret"
    assert "s3cret" not in str(raised.value) and "passw0rd" not in str(raised.value)


async def test_replies_of_any_shape_give_a_verdict_or_our_own_error():
    rng = random.Random(0)
    names = [
        "questions",
        "question_id",
        "text",
        "values",
        "subject",
        "text_self",
        "state",
        "next",
        "party",
        "ratio",
        "chart",
        "candidates",
    ]

    def anything(depth=0):
        kind = rng.randrange(3 if depth < 3 else 1)
        if kind == 0:
            return rng.choice([None, True, 30, 1.5, "", "q", "confirmed", "party", "self"])
        if kind == 1:
            return [anything(depth + 1) for _ in range(rng.randrange(3))]
        return {rng.choice(names): anything(depth + 1) for _ in range(rng.randrange(5))}

    outcomes = set()
    for _ in range(200):
        tiny = Tiny()
        rng.choice([tiny.final, tiny.questions[0]])[rng.choice(names)] = anything()
        tiny.meta = rng.choice([None, {"observation_rules": anything(), "eager": anything()}, anything()])
        try:
            async with tiny.open():
                outcomes.add("opened")
        except SetupError:
            outcomes.add("refused")
    assert outcomes == {"opened", "refused"}


def test_a_port_in_use_is_left_alone():
    with served() as url:
        with pytest.raises(SetupError, match="Cannot listen"):
            engine_server(sample_engine(), port=httpx.URL(url).port)
        assert httpx.post(f"{url}/evaluate", content=b"{", trust_env=False).status_code == 400


@pytest.mark.parametrize("content", [b" " * (2**20 + 1), [b"{}"]], ids=["large", "chunked"])
def test_the_server_refuses_a_body_that_may_be_too_large(content):
    with served() as url:
        assert httpx.post(f"{url}/evaluate", content=content, trust_env=False).status_code == 413


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_engine_serve_prints_its_url_and_ends_on_a_signal(stop, status):
    command = [sys.executable, "-m", "cliphive.runner", "engine", "serve", "--language=ko"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            meta = httpx.get(f"{url}/meta", trust_env=False, timeout=60).json()
            assert meta["data_version"] == sample_engine("ko").snapshot.version
            server.send_signal(stop)
            assert server.wait(60) == status
        finally:
            server.kill()


async def test_a_whole_run_gives_the_same_verdict_through_all_three_engines(tmp_path):
    theirs = tmp_path / "theirs.toml"
    theirs.write_text(FOREIGN_MAPPING)
    with (
        ScriptedServer(reply=gold_reply("s03")) as model,
        served() as reference,
        ForeignEngine().serving() as foreign,
    ):
        for file, engine in (None, "sample"), (None, reference), (theirs, foreign):
            experiment = Experiment.load(file, engine=engine, base_url=model.url, video="frames-2")
            async with open_runner(experiment) as runner:
                verdict = (await runner.analyze(SAMPLE_RULEBOOK.parent / "clips" / "s03.mp4")).verdict
            assert (verdict.state, verdict.chart, verdict.ratio) == ("confirmed", "차43-2", (70, 30))
