"""Every server that the scripted one can speak as, the fields that they refuse, and replies withheld."""

import json

import pytest

from cliphive.contracts.records import CallRecord
from cliphive.runner.testing import Fault, ScriptedServer
from cliphive.runner.testing.kinds import KINDS

ASKED = "What falls"
RAIN = {"status": "observed", "value": "rain"}
AMENDED = {
    "openai-reasoning": {"max_tokens": "max_completion_tokens", "temperature": ""},
    "gemini": {"seed": ""},
    "openrouter": {"temperature": "", "seed": ""},
}
SERVERS = {kind: {"kind": kind} for kind in KINDS} | {"vllm-0.35": {"kind": "vllm", "version": "0.35.0"}}


def says_rain(request):
    return RAIN if ASKED in request.question and not request.body.get("logprobs") else None


def questions(server):
    return [request for request in server.requests if ASKED in request.question]


def manifest(place):
    return json.loads((place.out / "manifest.json").read_text())


def run(place, server, *flags, status=0):
    output = place.run("--base-url", server.url, "--no-canary", *flags, status=status)
    return " ".join(output.split())


def refusal(message, status=400, **picking):
    return Fault(status=status, body={"error": {"message": message}}, **picking)


@pytest.mark.parametrize("name", SERVERS)
def test_a_run_and_its_canary_pass_on_every_server(place, name):
    place.furnish(clips=2, questions=2, strategy="staged")
    flags = ["--model=scripted"]
    if name == "openrouter":  # at its own address, this is sent unasked
        (place.folder / "p.toml").write_text("extra_body = { provider = { require_parameters = true } }")
        flags.append("--profile=p.toml")
    with ScriptedServer(reply=says_rain, **SERVERS[name]) as server:
        place.run("--base-url", server.url, *flags, verb="doctor")
        output = place.run("--base-url", server.url, *flags)
        sent = len(questions(server))
        place.run("--base-url", server.url, *flags)
        assert len(questions(server)) == sent
    assert list(place.observed().values()) == ["rain"] * place.items
    assert not place.status()["failures"]
    assert manifest(place)["server"].get("amended") == AMENDED.get(name)
    assert output.count("The server refuses") == (name in AMENDED)
    for request in server.requests:
        assert request.headers["user-agent"].startswith("cliphive/")
        assert len(request.body.keys() & {"max_tokens", "max_completion_tokens"}) == 1


def test_shards_and_votes_keep_to_the_amended_dialect(place):
    place.furnish(clips=2, questions=1)
    with ScriptedServer(kind="openai-reasoning", reply=says_rain) as server:
        output = run(place, server, "--shards=2", "--n=3")
    assert output.count("own temperature applies to every sample and vote") == 1
    assert [row["votes"] for row in place.rows()] == [{"rain": 2}] * 2
    assert not place.status()["failures"]
    condition = manifest(place)["condition"]
    assert condition["renamed_fields"] == "max_tokens to max_completion_tokens"
    assert condition["dropped_fields"] == "temperature"


def test_the_temperature_of_votes_is_tried_at_start_up_too(place):
    place.furnish(clips=1, questions=1)
    with ScriptedServer(faults=[refusal("`temperature` is not supported.", nth=2)]) as server:
        run(place, server, "--n=3")
    assert [request.body.get("temperature") for request in server.requests[:3]] == [0, 0.7, None]
    assert not any("temperature" in request.body for request in questions(server))


@pytest.mark.parametrize("kinds", [("plain", "gemini"), ("gemini", "plain")])
def test_replies_with_and_without_a_field_are_never_mixed(place, kinds):
    place.furnish(clips=2, questions=1)
    with ScriptedServer(kind=kinds[0]) as server:
        run(place, server, "--model=scripted", "--ids=clip00")
    with ScriptedServer(kind=kinds[1]) as server:
        assert "dropped_fields was" in run(place, server, "--model=scripted", status=2)
        assert "is reused: dropped" in run(place, server, "--model=scripted", "--out=new", "--reuse=run")
    assert len(questions(server)) == 2


def test_the_limit_on_length_is_never_dropped(place):
    place.furnish(clips=1, questions=1)
    faults = [refusal("Unknown field max_tokens", nth=1), refusal("Unknown field max_completion_tokens")]
    with ScriptedServer(faults=faults) as server:
        assert "No request goes without a limit" in run(place, server, status=3)
    assert all("max_completion_tokens" in request.body for request in server.requests[1:])


@pytest.mark.parametrize(
    ("field", "advice"), [("seed", "never changes within a run"), ("response_format", "--decoding free")]
)
def test_a_field_that_only_questions_are_refused_for_is_named_and_kept(place, field, advice):
    place.furnish(clips=1, questions=2)
    with ScriptedServer(faults=[refusal(f"Unsupported parameter: {field}", containing=ASKED)]) as server:
        assert advice in run(place, server, status=3)
    assert [field in request.body for request in questions(server)] == [True, True]


def test_a_model_that_thinks_past_its_limit_is_truncated_and_gets_room_at_start_up(place):
    place.furnish(clips=1, questions=2)
    words = "Could not finish the message because max_tokens or model output limit was reached."
    with ScriptedServer(faults=[refusal(words, nth=1), refusal(words, containing="part 0")]) as server:
        run(place, server)
    assert [request.body["max_tokens"] for request in server.requests[:2]] == [8, 1024]
    assert [row["status"] for row in place.rows()] == ["truncated", "observed"]


def test_the_chosen_token_alone_gives_an_answer_and_no_probabilities(place):
    place.furnish(clips=1, questions=1)
    with ScriptedServer(kind="mlx-vlm") as server:
        run(place, server, "--decoding=logprobs")
    assert [(row["status"], row["probabilities"]) for row in place.rows()] == [("observed", None)]


def test_a_low_limit_on_open_files_is_raised(place):
    place.furnish(clips=8, questions=8)
    with ScriptedServer(delay=1) as server:
        flags = "--base-url", server.url, "--no-canary", "--concurrency=64"
        place.start(*flags, after="ulimit -Sn 40").finish(0)
    assert not place.status()["failures"]


def choice(**fields):
    return {"body": {"choices": [{"index": 0} | fields]}}


WITHHOLDINGS = {
    "content_filter": {"text": "", "finish_reason": "content_filter"},
    "PROHIBITED_CONTENT": choice(finish_reason="content_filter: PROHIBITED_CONTENT"),
    "SAFETY": choice(message={"content": ""}, finish_reason="error", native_finish_reason="SAFETY"),
    "I will not": choice(message={"content": None, "refusal": "I will not."}, finish_reason="stop"),
    "was flagged": {"status": 403, "body": {"error": {"message": "Your input was flagged"}}},
    "Blocked": {"status": 400, "body": {"error": {"message": "Blocked", "code": "content_filter"}}},
}


@pytest.mark.parametrize("cause", WITHHOLDINGS)
def test_a_withheld_reply_is_missing_data_with_its_cause_and_is_final(place, cause):
    place.furnish(clips=1, questions=3)
    (place.folder / "gold.csv").write_text("clip,question,value\nclip00,q0,rain\nclip00,q1,rain\n")
    faults = [Fault(containing="part 0", **WITHHOLDINGS[cause]), refusal("Not now", containing="part 2")]
    with ScriptedServer(reply=says_rain, faults=faults) as server:
        run(place, server, status=3)
        server.faults.clear()
        assert cause in run(place, server)
    assert len(questions(server)) == 3 + 1
    first, *others = place.rows()
    assert (first["status"], cause in first["reason"], len(others)) == ("provider_fail", True, 2)
    assert cause in place.status()["withheld"]["clip00"]
    assert cause in place.cliphive("status", "run")[0]
    (place.folder / "answers.csv").write_text(place.cliphive("export", "run", "--format=csv")[0])
    for source in ("answers.csv", "run"):
        score = json.loads(place.cliphive("score", source, "--gold=gold.csv", "--json")[0])
        assert [score["items"][name] for name in ("correct", "total", "missing")] == [1, 1, 1]
        assert (score["replies"]["format_error"]["count"], score["replies"]["turns"]) == (0, 2)
    assert any(cause in warning for warning in score["warnings"])
    place.cliphive("view", "run", "--gold=gold.csv", "--out=page.html")


def test_a_verdict_that_rests_on_a_withheld_reply_is_not_scored(place):
    with ScriptedServer(faults=[Fault(text="", finish_reason="content_filter")]) as server:
        run(place, server, "probe12", "--model=scripted")
    score = json.loads(place.cliphive("score", "run", "--json")[0])
    assert score["items"]["total"] == 0
    assert any("refused Stage 0" in warning for warning in score["warnings"])
    assert len(score["verdicts"]["excluded"]["withheld"]) >= 10
    with ScriptedServer() as server:
        run(place, server, "probe12", "--model=scripted", "--out=whole")
    whole = json.loads(place.cliphive("score", "whole", "--json")[0])
    assert "withheld" not in whole["verdicts"]["excluded"]
    with ScriptedServer(faults=[Fault(nth=30, text="", finish_reason="content_filter")]) as server:
        run(place, server, "probe12", "--model=scripted", "--out=part", "--ask-ahead=0")
    place.cliphive("compare", "whole", "part")


def test_readers_are_not_asked_about_a_video_whose_writer_was_withheld(place):
    place.furnish(clips=1, questions=2, strategy="chunked")
    with ScriptedServer(faults=[Fault(after=1, text="", finish_reason="content_filter")]) as server:
        run(place, server)
    assert [row["status"] for row in place.rows()] == ["provider_fail"] * 2
    assert [call.purpose for call in place.records(CallRecord)] == ["writer"]


def test_a_request_that_a_filter_turned_away_does_not_void_the_spend_cap(place):
    place.furnish(clips=1, questions=3)
    paid = choice(message={"content": json.dumps(RAIN)})["body"] | {"usage": {"cost": 0.01}}
    faults = [
        Fault(containing=ASKED, nth=1, **WITHHOLDINGS["was flagged"]),
        Fault(containing=ASKED, body=paid),
    ]
    with ScriptedServer(faults=faults) as server:
        run(place, server, "--spend-cap=1")
    assert (len(place.observed()), place.status()["usd_billed"]) == (2, 0.02)


@pytest.mark.parametrize(("version", "said"), [("0.28.0", 0), ("0.35.0", 1)])
def test_a_vllm_that_takes_no_frame_lists_is_named_once_with_its_flag(place, version, said):
    place.furnish(clips=2, questions=1)
    with ScriptedServer(kind="vllm", version=version, context=32768) as server:
        output = place.run("--base-url", server.url, "--profile=qwen3-vl-8b", "--no-canary")
    assert output.count("--trust-request-mm-kwargs") == said


def test_a_processor_that_fails_names_the_transformers_version(place):
    place.furnish(clips=1, questions=1)
    body = json.dumps({"error": {"message": "Failed to apply Qwen3VLProcessor on data", "code": 400}})
    with ScriptedServer(faults=[Fault(containing="What falls", status=400, body=body)]) as server:
        assert "transformers is too new" in place.run("--base-url", server.url, status=4)
