"""``ClipResult.to_dict()``: what it says of each way in which a clip can end, and its schema."""

import functools
import hashlib
import json
import random
import runpy

import anyio
import httpx
import jsonschema
import pytest
from fastapi import FastAPI

from cliphive.contracts.answers import ABSTENTIONS
from cliphive.contracts.engine import Verdict
from cliphive.contracts.errors import SetupError
from cliphive.contracts.questions import Ledger
from cliphive.contracts.records import ClipRecord
from cliphive.runner import ClipResult, Experiment, ResultDict, open_runner
from cliphive.runner.testing import Fault, ScriptedServer

from tests.support.engines import make_engine, random_book, served, submissions
from tests.support.library import QUESTIONS, clips, load, server
from tests.support.paths import ROOT

__all__ = ["clips", "load", "server"]

BOOK = {
    "questions": [
        {
            "question_id": "hit",
            "text": "What was hit?",
            "values": {"car": "a car", "wall": "a wall"},
            "gate": ["car"],
        },
        {
            "question_id": "place",
            "text": "Where was it?",
            "values": {"road": "on a road", "yard": "in a yard"},
        },
        {
            "question_id": "move",
            "subject": "party",
            "text": "How did {vehicle} move?",
            "values": {"go": "ahead", "stop": "not at all", "back": "backwards"},
        },
    ],
    "charts": [
        {
            "chart": "c1",
            "title": "A hits parked B",
            "ratio": [90, 10],
            "when": ["place=road", "move(A)=go", "move(B)=stop"],
        },
        {"chart": "c2", "title": {"ko": "마당"}, "ratio": [50, 50], "when": ["place=yard", "move(any)=back"]},
    ],
}
PARKED = {"was hit": "car", "Where": "road", "did the camera car": "stop", "did the other": "go"}
PRICED = {
    "choices": [{"message": {"content": '{"status": "unknown"}'}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 100, "completion_tokens": 5, "cost": 0.25},
}


def saying(values):
    def reply(request):
        for words, value in values.items():
            if words in request.question:
                return {"status": value} if value in ABSTENTIONS else {"status": "observed", "value": value}
        return None

    return reply


@pytest.fixture
def plain(command):
    """Gives a result's data, once it is seen to be JSON that has just what the printed schema describes."""
    schema = json.loads(command("schema", "result").out)
    for definition in schema["$defs"].values():
        assert sorted(definition["required"]) == sorted(definition["properties"])
        definition["additionalProperties"] = False

    def check(result):
        data = result.to_dict()
        assert json.loads(json.dumps(data, allow_nan=False)) == data
        jsonschema.validate(data, schema)
        return data

    return check


def analyzed(clip, *, own=None, clip_id=None, on_record=None, script=None, **settings):
    async def run(url):
        given = {"strategy": "direct", "video": "frames-2", "base_url": url} | settings
        async with open_runner(Experiment.load(**given), engine=own) as runner:
            return await runner.analyze(clip, clip_id=clip_id, on_record=on_record)

    with ScriptedServer(**script or {}) as server:
        return anyio.run(run, server.url)


def labels(answers):
    return [answer["label"] or answer["status"] for answer in answers]


@pytest.fixture(params=["embedded", "http"])
def verdict_of(request, clips, plain):
    with served(make_engine(BOOK)) as url:

        def verdict_of(values):
            script = {"reply": saying(PARKED | values)}
            if request.param == "embedded":
                return plain(analyzed(clips[0], script=script, questions=BOOK))["verdict"]
            return plain(analyzed(clips[0], script=script, engine=url))["verdict"]

        verdict_of.is_embedded = request.param == "embedded"
        yield verdict_of


def test_a_confirmed_verdict_names_its_chart_and_the_answers_that_it_rests_on(verdict_of):
    verdict = verdict_of({})
    assert (verdict["chart"], verdict["title"], verdict["ratio"]) == ("c1", "A hits parked B", [10, 90])
    assert verdict["camera_car_role"] == ("B" if verdict_of.is_embedded else None)
    assert {each["text"]: each["label"] for each in verdict["decided_by"]} == {
        "What was hit?": "a car",
        "Where was it?": "on a road",
        "How did the camera car move?": "not at all",
        "How did the other vehicle move?": "ahead",
    }
    assert verdict["summary"].startswith("Confirmed: c1 (A hits parked B).")
    assert (verdict["missing"], verdict["last_ruled_out"]) == ([], None)


def test_no_chart_names_the_answer_that_ruled_the_last_one_out(verdict_of):
    verdict = verdict_of({"did the other": "stop"})
    last = verdict["last_ruled_out"]
    assert verdict["state"] == "none"
    assert [each["chart"] for each in last["charts"]] == ["c1"]
    assert (last["by"]["text"], last["by"]["label"]) == ("How did the other vehicle move?", "not at all")
    assert last["by"] in verdict["decided_by"]
    assert '"How did the other vehicle move?" not at all' in verdict["summary"]


def test_a_leading_chart_is_told_with_its_rivals(clips, plain):
    rival = {"chart": "c3", "title": "A backs into B", "ratio": [100, 0], "when": ["move(any)=back"]}
    book = BOOK | {"charts": [*BOOK["charts"], rival]}
    script = {"reply": saying(PARKED | {"did the other": "off_screen"})}
    summary = plain(analyzed(clips[0], script=script, questions=book))["verdict"]["summary"]
    assert summary.startswith("Not confirmed, but c1 (A hits parked B) leads.")
    assert "Still possible: c3 (A backs into B)." in summary


def test_an_unconfirmed_verdict_names_what_is_missing(verdict_of):
    verdict = verdict_of({"did the other": "off_screen"})
    assert (verdict["state"], labels(verdict["missing"])) == ("leading", ["off_screen"])
    assert verdict["summary"].endswith('Missing: "How did the other vehicle move?" off screen.')


def test_out_of_scope_names_what_put_it_there(verdict_of):
    verdict = verdict_of({"was hit": "wall"})
    assert labels(verdict["decided_by"]) == ["a wall"]
    assert verdict["summary"] == 'Out of scope. Because of "What was hit?" a wall.'


def test_the_deciding_answers_alone_give_the_same_verdict():
    rng, states, dropped = random.Random(0), set(), 0
    for _ in range(150):
        book = random_book(rng)
        book["charts"][0]["priority"] = rng.randrange(2)
        try:
            engine = make_engine(book)
        except SetupError:
            continue
        given = {}
        while item := (verdict := engine.decide(submissions(given))).next:
            given[item] = rng.choice(["a", "a", "b", "c", "unknown"])
        why = engine.explain(submissions(given))
        again = engine.decide(submissions({item: given[item] for item in why.decided_by}))
        assert (again.state, again.chart, again.ratio, again.candidates) == (
            verdict.state,
            verdict.chart,
            verdict.ratio,
            verdict.candidates,
        )
        assert all(given[item] == "unknown" for item in why.missing)
        states.add(verdict.state)
        dropped += sum(value != "unknown" for value in given.values()) - len(why.decided_by)
    assert states == {"confirmed", "leading", "open", "none"}
    assert dropped


def test_a_shortlist_and_an_engine_of_ones_own_fit_the_schema(clips, plain):
    script = {"reply": saying(PARKED | {"did the other": "unknown"})}
    best, second = plain(analyzed(clips[0], script=script, questions=BOOK, shortlist=True))["shortlist"]
    assert (best["title"], labels(best["assumes"]), second["title"]) == ("A hits parked B", ["ahead"], "마당")
    engine = runpy.run_path(ROOT / "examples/engine.py")["Triage"]()
    script = {"reply": saying({"touch": "yes", "cyclist": "no"})}
    verdict = plain(analyzed(clips[0], own=engine, script=script))["verdict"]
    assert (verdict["summary"], labels(verdict["decided_by"])) == ("Confirmed: routine.", ["yes", "no"])


def test_a_replay_says_what_its_replies_cost_and_that_none_was_bought(clips, plain, tmp_path):
    records = []
    run = functools.partial(
        analyzed, clips[0], questions=QUESTIONS, out=tmp_path / "out", script={"faults": [Fault(body=PRICED)]}
    )
    first, second = plain(run(on_record=records.append)), plain(run())
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    then, now = first.pop("provenance"), second.pop("provenance")
    assert first == second
    assert then["bought"] == {
        "calls": 2,
        "prompt_tokens": 200,
        "cached_tokens": None,
        "completion_tokens": 10,
        "usd": 0.5,
    }
    assert (now["replayed"], now["bought"]) == (then["bought"], then["replayed"])
    assert set(now["bought"].values()) == {0}
    assert then["seconds"] == records[-1].seconds
    for each in then, now:
        assert each["clip_sha256"] == hashlib.sha256(clips[0].read_bytes()).hexdigest()
        assert (each["condition"], each["rules_version"]) == (
            manifest["condition_id"],
            manifest["ledger"]["version"],
        )


async def test_what_results_bought_adds_up_to_the_runners_count(server, clips, tmp_path):
    """With votes, calls asked ahead, and one video under two names."""
    experiment = Experiment.load(
        questions=BOOK, n=3, base_url=server.url, video="frames-2", out=tmp_path / "out"
    )
    async with open_runner(experiment) as runner:
        bought = [(await runner.analyze(clips[0], clip_id=name)).provenance["bought"] for name in "aba"]
        totals = runner.statistics()
    assert sum(each["calls"] for each in bought) == totals.calls > 0
    assert sum(each["prompt_tokens"] for each in bought) == totals.prompt_tokens


def test_a_failed_clip_keeps_its_provenance_and_shows_no_place(clips, plain):
    refusal = Fault(
        containing="falls from", status=400, body={"error": "see /srv/app/log at http://127.0.0.1:9/x"}
    )
    script = {"model": "/srv/models/tiny.gguf", "faults": [refusal]}
    data = plain(analyzed(clips[0], questions=QUESTIONS, script=script))
    assert (data["outcome"], data["answers"][0]["status"]) == ("failed", "provider_fail")
    assert "see log at [address]" in data["error"]
    assert "srv" not in json.dumps(data) and "127.0.0.1" not in json.dumps(data)
    assert (data["provenance"]["model"], data["provenance"]["bought"]["calls"]) == ("tiny.gguf", 1)
    assert data["provenance"]["bought"]["usd"] is None


async def test_a_clip_that_turns_out_unreadable_shows_no_folder(server, load, clips, plain, tmp_path):
    path = tmp_path / "the claims" / "7.mp4"
    path.parent.mkdir()
    path.write_bytes(clips[0].read_bytes())
    async with open_runner(load(base_url=server.url)) as runner:
        data = plain(await runner.analyze(path, on_record=lambda _: path.write_bytes(b"gone")))
    assert (data["outcome"], data["provenance"]["bought"]["calls"]) == ("unreadable", 0)
    assert data["error"] and "claims" not in data["error"]


@pytest.mark.parametrize(
    ("error", "shown"),
    [
        ("No such file: '/srv/my app/key.txt'", "No such file: 'key.txt'"),
        ("Cannot read /srv/acme claims/Smith, J. (old)/7.mp4 now.", "Cannot read 7.mp4 now."),
        ("Copy /my claims/a.mp4 to ~/old claims/b.mp4.", "Copy a.mp4 to b.mp4."),
        ("No '/srv/O'Brien claims/a.mp4' or file:///srv/my app/b.", "No 'a.mp4' or b."),
        ("/srv/my app/a.mp4 is lost (Input/output error).", "a.mp4 is lost (Input/output error)."),
        ("/srv/my app/a.mp4 is full; free 3 / 4 and/or more.", "a.mp4 is full; free 3 / 4 and/or more."),
        ("The server at https://gpu.test:8000/v1 is down.", "The server at [address] is down."),
        ("No route to 10.0.0.3:8000, nor to 10.0.0.4.", "No route to [address], nor to [address]."),
        ("Tried gpu-2.test:80 and [fd00::1]:8000.", "Tried [address] and [address]."),
        ("At 10:30:05, a ratio of 70:30 in vLLM 0.28.1.", "At 10:30:05, a ratio of 70:30 in vLLM 0.28.1."),
        ("Write I/N, and/or 3/4 of frames/s.", "Write I/N, and/or 3/4 of frames/s."),
    ],
)
def test_an_error_loses_places_and_nothing_else(error, shown):
    assert ClipResult(clip="a", outcome="failed", error=error).to_dict()["error"] == shown


def test_fastapi_returns_it_typed_and_whole(clips):
    result, app = (
        analyzed(clips[0], questions=BOOK, shortlist=True, script={"reply": saying(PARKED)}),
        FastAPI(),
    )

    @app.get("/")
    async def read() -> ResultDict:
        return result.to_dict()

    async def get():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app") as client:
            return (await client.get("/")).json()

    assert anyio.run(get) == result.to_dict()
    assert "decided_by" in app.openapi()["components"]["schemas"]["VerdictDict"]["required"]


OWN = [QUESTIONS[0] | {"clip": "claim-1"}]


@pytest.mark.parametrize("strategy", ["direct", "staged", "chunked"])
async def test_a_clip_with_no_questions_fails_at_no_call(server, clips, strategy):
    experiment = Experiment.load(questions=OWN, tags=QUESTIONS[1:], base_url=server.url, strategy=strategy)
    async with open_runner(experiment) as runner:
        before = len(server.requests)
        result = await runner.analyze(clips[0], clip_id="claim-2")
        async with runner.stream(clips[0]) as records:
            *_, last = [record async for record in records]
        report = await runner.canary(clips[0])
        assert len(server.requests) == before
        assert (await runner.analyze(clips[0], clip_id="claim-1")).outcome == "finished"
    assert (result.outcome, result.retryable) == ("failed", False)
    assert "no questions for clip claim-2" in result.error
    assert isinstance(last, ClipRecord) and last.outcome == "failed"
    assert "no questions for clip" in str(report.failures)


def test_a_second_video_of_one_name_does_not_finish_without_that_names_questions(clips, tmp_path):
    run = functools.partial(analyzed, clip_id="claim-1", questions=[*OWN, QUESTIONS[1]], out=tmp_path / "out")
    assert len(run(clips[0]).answers) == 2
    assert "belong to another video" in run(clips[1]).error


def test_an_engine_that_asks_nothing_finishes_no_clip(clips):
    class Silent:
        async def ledger(self):
            return Ledger(questions=runpy.run_path(ROOT / "examples/engine.py")["QUESTIONS"])

        async def evaluate(self, answers):
            return Verdict(state="none")

    result = analyzed(clips[0], own=Silent())
    assert (result.outcome, result.verdict) == ("failed", None)
    assert "asked no question" in result.error
