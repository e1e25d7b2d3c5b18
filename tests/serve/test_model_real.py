"""The client against real servers."""

import json
import sys

import anyio
import pytest
from msgspec.structs import replace

from cliphive.contracts.errors import AccessDenied, CallError
from cliphive.serve.hosts.local import LocalHost
from cliphive.serve.hosts.process import PORT, ProcessHost
from cliphive.serve.model import open_model
from cliphive.serve.model.tokens import frame_size, media_tokens

from tests.support.model import SCHEMA, ask, described, find_profile, frames, serving, with_profile
from tests.support.paths import TESTS


async def prompt_tokens(model, attachment):
    return (await model.complete(ask(max_tokens=1), attachment)).usage.prompt_tokens


@pytest.mark.llama
@pytest.mark.timeout(1200)
async def test_llama_server_runs_concurrent_calls_on_one_slot_from_its_cache(tmp_path):
    host = LocalHost(None, log=tmp_path / "log", report=lambda *_: None, boot_timeout=None)
    async with serving(host) as endpoint, open_model(endpoint) as model:
        info = await described(model)
        profile = find_profile(endpoint.model)
        with_profile(model, profile)
        media = frames([1.25], *frame_size(profile, 1, 1280, 720))
        attachment = await model.attach(media)
        completions = []

        async def call(text):
            completions.append(await model.complete(ask(text, schema=SCHEMA), attachment, slot=0))

        async with anyio.create_task_group() as group:
            for text in ("Rain or snow?", "Is it rain, or snow?", "Which falls: rain or snow?"):
                group.start_soon(call, text)
        cost = await prompt_tokens(model, attachment) - await prompt_tokens(model, None)
        assert (await model.load()).generated_tokens > 0

    assert (info.kind, profile.name) == ("llama", "smolvlm2")
    assert {json.loads(each.replies[0].text)["value"] for each in completions} <= {"rain", "snow"}
    assert sorted(each.usage.cached_tokens > 64 for each in completions) == [False, True, True]
    assert cost == pytest.approx(media_tokens(profile, media.spec), rel=0.1)


@pytest.mark.vllm
@pytest.mark.timeout(1800)
async def test_vllm(tmp_path):
    launcher = [sys.executable, str(TESTS.parent / "tools" / "vllm_cpu.py"), "serve", "--port", PORT]
    host = ProcessHost([*launcher, "--mm-processor-cache-gb", "0.1"], log=tmp_path / "log", boot_timeout=900)
    async with serving(host) as endpoint:
        await check_vllm(endpoint)


async def check_vllm(endpoint):
    """The server's media cache must hold fewer than six clips, so that the first is evicted."""
    profile = find_profile(None, str(TESTS / "profiles" / "tiny-qwen3vl.toml"))
    async with open_model(endpoint) as model:
        info = await described(model)
        assert (info.kind, info.context, info.frame_lists) == ("vllm", 2048, True)
        with_profile(model, profile)
        text_alone = await prompt_tokens(model, None)

        # Counts are exact only if no frame is dropped, and if stamps from 10 s on are a digit longer.
        attachments = []
        for count, step in [(40, 0.25), (7, 20), (1, 1), (38, 0.25), (36, 0.5), (34, 0.25), (33, 0.25)]:
            media = frames([step * index for index in range(count)], *frame_size(profile, count, 1920, 1080))
            attachments.append(await model.attach(media))
            for _ in ("with data", "by name"):
                tokens = await prompt_tokens(model, attachments[-1])
                assert tokens - text_alone == media_tokens(profile, media.spec)
            assert [each.accepted for each in attachments[-1].uploads.values()] == [1]

        evicted = attachments[0]
        assert await prompt_tokens(model, evicted) - text_alone == 1062
        assert [each.accepted for each in evicted.uploads.values()] == [2]

        votes = await model.complete(ask(schema=SCHEMA, temperature=1, max_tokens=40), evicted, n=2)
        assert [json.loads(reply.text).keys() for reply in votes.replies] == [{"value"}] * 2
        assert votes.usage.cached_tokens >= 1024
        (reply,) = (await model.complete(ask(max_tokens=1, top_logprobs=3), evicted)).replies
        assert len(reply.logprobs) == 3
        lettered = ask("Which?\nA. rain\nB. snow", max_tokens=1, top_logprobs=20)
        (reply,) = (await model.complete(lettered, evicted)).replies
        assert {"A", " A", "B", " B"} <= dict(reply.logprobs).keys() and len(reply.logprobs) < 20
        assert (await model.load()).cached_tokens > 0

        with pytest.raises(CallError) as caught:
            await model.complete(ask("word " * 1500), evicted)
        assert caught.value.kind == "too_long"
    async with open_model(replace(endpoint, model="another")) as model:
        with pytest.raises(AccessDenied):
            await model.complete(ask(), None)
