import json
import os
import subprocess
import sys

import httpx
import jsonschema
import pytest

from cliphive.actors.method.schemas import scene_schema, writer_schema
from cliphive.runner.testing import Fault, ScriptedServer

from tests.support.model import SCHEMA


@pytest.fixture(scope="module")
def post():
    with httpx.Client(trust_env=False, timeout=60) as client:

        def post(url, text="q", *, schema=None, key="none", timeout=60, **fields):
            body = {"model": "scripted", "messages": [{"role": "user", "content": text}], **fields}
            if schema:
                body["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
            headers = {"Authorization": f"Bearer {key}"}
            return client.post(f"{url}/chat/completions", json=body, headers=headers, timeout=timeout)

        yield post


def texts(response):
    return [choice["message"]["content"] for choice in response.json()["choices"]]


TREE = {"type": "object", "properties": {"children": {"type": "array", "items": {"$ref": "#"}}}}
BOUNDED = {
    "type": "array",
    "prefixItems": [{"type": "integer", "exclusiveMinimum": 4}, {"type": "number", "maximum": -1}],
    "items": {"type": "string", "minLength": 12},
    "minItems": 4,
}


@pytest.mark.parametrize(
    "schema",
    [
        SCHEMA,
        TREE,
        BOUNDED,
        *(scene_schema([0.5, 1.5], brief=brief) for brief in (False, True)),
        writer_schema([0.5, 1.5], frames=2, notes=True, brief=False),
    ],
)
def test_the_default_reply_fits_the_schema(post, schema):
    with ScriptedServer() as server:
        jsonschema.validate(json.loads(texts(post(server.url, schema=schema))[0]), schema)


def test_the_default_reply_depends_on_the_question_alone(post):
    def replies():
        with ScriptedServer() as server:
            return [texts(post(server.url, f"q{index}", schema=SCHEMA))[0] for index in range(8)]

    assert replies() == (first := replies())
    assert len(set(first)) == 2


def test_the_default_scene_table_agrees_with_itself(post):
    with ScriptedServer() as server:
        for text in "abc":
            table = json.loads(texts(post(server.url, text, schema=scene_schema([1], brief=False)))[0])
            (entity,) = table["entities"]
            assert entity["id"] == table["counterpart"]
            assert entity["first_seen"] <= table["contact_t"] <= entity["last_seen"]


def test_the_hook_is_asked_for_each_sample(post):
    with ScriptedServer(reply=lambda request: {"seed": request.seed}) as server:
        assert texts(post(server.url, n=2, seed=5)) == ['{"seed": 5}', '{"seed": 6}']


def test_rules_pick_their_requests(post):
    faults = [
        Fault(containing="bad", status=400),
        Fault(nth=3, status=503),
        Fault(after=4, times=2, status=402),
    ]
    with ScriptedServer(faults=faults) as server:
        statuses = [post(server.url, text).status_code for text in ["a", "bad", *"abcde"]]
    assert statuses == [200, 400, 503, 200, 402, 402, 200]


def test_a_hung_request_leaves_health_up_and_a_full_server_says_529(post):
    with ScriptedServer(kind="vllm", capacity=1) as server:
        nested = []
        server.faults.append(Fault(nth=1, hang=True))
        with pytest.raises(httpx.ReadTimeout):
            post(server.url, timeout=0.2)
        assert httpx.get(server.url.replace("/v1", "/health"), trust_env=False).status_code == 200
    with ScriptedServer(capacity=1, reply=lambda _: nested.append(post(server.url).status_code)) as server:
        assert post(server.url).status_code == 200
    assert nested == [529]


def test_as_a_process_that_crashes_once(post, tmp_path):
    script, log = tmp_path / "script.json", tmp_path / "log.jsonl"
    script.write_text(json.dumps({"faults": [{"nth": 2, "exit": 7, "once_file": str(tmp_path / "once")}]}))
    command = [sys.executable, "-m", "cliphive.runner.testing", "--script", script, "--log", log]
    for crashes in (True, False):
        environ = os.environ | {"VLLM_API_KEY": "the-key"}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environ) as process:
            try:
                url = process.stdout.readline().strip()
                assert post(url).status_code == 401
                assert post(url, "one", key="the-key").status_code == 200
                if crashes:
                    with pytest.raises(httpx.TransportError):
                        post(url, "two", key="the-key")
                    assert process.wait(60) == 7
                else:
                    assert post(url, "two", key="the-key").status_code == 200
            finally:
                process.kill()
    assert [json.loads(line)["question"] for line in log.read_text().splitlines()] == ["one", "two"] * 2
    assert "the-key" not in log.read_text()
