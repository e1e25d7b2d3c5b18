"""Exact probabilities for the options' letters where the server gives them, and the top 20 elsewhere."""

import dataclasses
from unittest import mock

import anyio
import pytest

from cliphive.contracts.errors import CallError
from cliphive.runner.testing import ScriptedServer
from cliphive.serve.model.letters import LetterTokens

from tests.support.model import ask, connect

LETTERED = ask("Which?\nA. rain\nB. snow", max_tokens=1, top_logprobs=20)
CROWDED = {f"word{number}": 0.03 for number in range(20)} | {"A": 0.39, "B": 0.01}


@pytest.mark.parametrize(("kind", "exact"), [("vllm", True), ("llama", False), ("plain", False)])
async def test_a_letter_outside_the_top_20_has_its_probability_only_on_vllm(kind, exact):
    with ScriptedServer(kind=kind, probabilities=lambda _: CROWDED) as server:
        async with connect(server.url) as model:
            await model.complete(ask(), None)
            assert not server.gets["/tokenize"]
            async with anyio.create_task_group() as group:
                for _ in range(3):
                    group.start_soon(model.complete, LETTERED, None)
            (reply,) = (await model.complete(LETTERED, None)).replies
    assert ("B" in dict(reply.logprobs), server.gets["/tokenize"]) == (exact, int(exact))
    assert [request.body.get("logprob_token_ids") for request in server.requests] == [
        None,
        *[[ord("A"), ord("B")] if exact else None] * 4,
    ]
    assert server.requests[-1].body["top_logprobs"] == 20


@pytest.mark.parametrize(("first", "asked"), [(None, 2), ([], 1), ([(1, "A"), (2, "ĠB")], 1)])
async def test_only_a_passing_failure_is_asked_again_and_some_letters_are_none(first, asked):
    texts = []

    async def tokenize(text):
        texts.append(text)
        return first if len(texts) == 1 else [(ord(each), each) for each in text] + [(7, "▁B"), (8, "(B")]

    letters = LetterTokens(tokenize)
    await letters.learn()
    assert letters.of("A or B?") == []
    await letters.learn()
    assert (len(texts), letters.of("Be brief: B.")) == (asked, [ord("B"), 7, 8] if asked == 2 else [])


async def test_a_busy_tokenizer_fails_the_attempt_and_a_missing_one_does_not():
    with ScriptedServer(kind="vllm") as server:
        async with connect(server.url) as model:
            with mock.patch.object(ScriptedServer, "booting", True), pytest.raises(CallError) as caught:
                await model.complete(LETTERED, None)
            assert caught.value.retryable
            server.script = dataclasses.replace(server.script, kind="plain")
            await model.complete(LETTERED, None)
    assert [request.body.get("logprob_token_ids") for request in server.requests] == [None]
