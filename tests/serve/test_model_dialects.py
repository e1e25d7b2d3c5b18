"""What each dialect sends, and which refusals amend it. Nothing here is sent anywhere."""

import json

import pytest

from cliphive.actors.method.schemas import answer_schema, scene_schema, writer_schema
from cliphive.contracts.hosts import Endpoint
from cliphive.contracts.model import Delivery, ServerInfo
from cliphive.contracts.profile import Profile
from cliphive.contracts.questions import Option, Question
from cliphive.serve.model.client import ModelClient
from cliphive.serve.model.dialects import DIALECTS
from cliphive.serve.model.failures import Failures

from tests.support.model import ask, frames

QUESTION = Question(id="q", text="Rain?", options=(Option(code="yes"), Option(code="no")))


def body_for(name, **request):
    client = ModelClient(Endpoint(base_url=DIALECTS[name].address, model="m"), Delivery())
    profile = Profile(extra_body={"reasoning": {"effort": "low"}})
    return json.loads(client.preview(ask(**request), frames(), profile, ServerInfo()))


def refusal(status, body):
    return Failures("http://127.0.0.1:1/v1", None).refusal(status, json.dumps(body).encode())


def error(message, **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("openai", {"max_completion_tokens"}),
        ("nvidia", {"max_tokens"}),
        ("openrouter", {"max_tokens", "provider", "reasoning"}),
    ],
)
def test_each_hosted_api_gets_its_own_fields(name, own):
    assert body_for(name).keys() == {"model", "messages", "temperature", "seed"} | own


@pytest.mark.parametrize(
    ("schema", "strict"),
    [
        (answer_schema(QUESTION, brief=False), True),
        (scene_schema([1], brief=False), True),
        (writer_schema([1], frames=2, notes=True, brief=False), True),
        (answer_schema(QUESTION, brief=True), None),
        ({"type": "object", "properties": {"a": {"type": "string"}}, "additionalProperties": False}, None),
        ({"type": "array", "items": {"type": "string"}}, None),
    ],
)
def test_openai_enforces_each_schema_that_it_can(schema, strict):
    assert body_for("openai", schema=schema)["response_format"]["json_schema"].get("strict") is strict
    assert "strict" not in body_for("nvidia", schema=schema)["response_format"]["json_schema"]


@pytest.mark.parametrize(
    ("body", "amendment"),
    [
        (
            error("No.", param="max_tokens", code="unsupported_parameter"),
            {"max_tokens": "max_completion_tokens"},
        ),
        (error("This model does not support temperature=0"), {"temperature": ""}),
        (
            [error('Unknown name "top_k": no field.\nUnknown name "seed": no field.')],
            {"top_k": "", "seed": ""},
        ),
        ({"detail": [{"type": "extra_forbidden", "loc": ["body", "seed"]}]}, {"seed": ""}),
        (error("max_tokens is too large: 9000.", param="max_tokens", code="invalid_value"), {}),
        (error("temperature must be at most 2"), {}),
        (error("unknown field `seed`, expected one of `max_tokens`, `temperature`"), {"seed": ""}),
        (error("max_tokens below 16 is not supported"), {}),
        (error("Unsupported image in {'seed': 1, 'temperature': 0.0}"), {}),
        (error("Unsupported image. The seed was 1."), {}),
        (error("response_format is not supported"), {}),
        ([], {}),
    ],
)
def test_only_a_field_that_is_refused_as_such_is_amended(body, amendment):
    assert refusal(400, body).amendment == amendment


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (503, "The content filter is unavailable"),
        (503, "The content filter service is busy"),
        (500, "A fault in the content policy check"),
        (403, "Your account was flagged"),
        (429, "Content policy quota"),
    ],
)
def test_other_trouble_is_not_taken_for_a_withheld_reply(status, message):
    assert getattr(refusal(status, error(message)), "reply", None) is None


def test_a_gateways_page_is_no_filters_verdict():
    page = Failures("http://127.0.0.1/v1", None).refusal(403, b"<html>Blocked by the content filter</html>")
    assert getattr(page, "reply", None) is None
