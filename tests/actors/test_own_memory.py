"""A user's strategy that walks chunks gets what ``chunked`` gets."""

import ast
import functools
import inspect
import json
import re
import typing

import anyio
import pytest
from msgspec.structs import replace

import cliphive.runner
from cliphive.actors.method import chunked as chunked_module
from cliphive.actors.method.condition import condition_of
from cliphive.actors.method.memory import memory_in, writer_faults
from cliphive.contracts.errors import ClipError, SetupError
from cliphive.contracts.model import Reply
from cliphive.contracts.records import EventRecord
from cliphive.runner import Clip, Said, walks_chunks
from cliphive.serve.model.tokens import media_tokens, text_tokens

from tests.support.method import CLIP, ledger_of, observed, plan_for, question, run
from tests.support.paths import ROOT

MANUAL = (ROOT / "docs/how-to/extending.md").read_text()
TAUGHT = {
    name
    for row in re.findall(r"^\| (`.*?) \|", MANUAL, re.M)
    for name in re.findall(r"`(?:await )?(\w+)", row)
}
HOUR = replace(CLIP, duration=3600, frames=54_000)
MINUTES = replace(CLIP, duration=120, frames=1800)


def manuals(name):
    (source,) = (
        block for block in re.findall(r"```python\n(.*?)```", MANUAL, re.S) if f"def {name}(" in block
    )
    exec(source, names := {})
    return names[name]


def respond(request, _):
    if request.item:
        return observed("rain")
    if request.schema is None:
        return "<think>Hm.</think>A dog runs."
    times = request.schema["properties"].get("keep", {"items": {"enum": []}})["items"]["enum"]
    return json.dumps({"keep": times, "notes": "A dog runs."})


async def test_chunked_uses_only_what_the_manual_teaches(autojump_clock):
    class Public:
        def __init__(self, clip):
            self.__clip = clip

        def __getattr__(self, name):
            assert name in TAUGHT
            return getattr(self.__clip, name)

    @walks_chunks
    async def copy(clip):
        await chunked_module.chunked(Public(clip))

    (_, own), (_, built_in) = [
        await run(plan, respond, MINUTES) for plan in (plan_for(function=copy), plan_for(strategy="chunked"))
    ]
    assert own.journal.keys() == built_in.journal.keys()
    imports = (
        node for node in ast.walk(ast.parse(inspect.getsource(chunked_module))) if hasattr(node, "names")
    )
    assert {alias.name for node in imports for alias in node.names} <= set(cliphive.runner.__all__)


def test_each_type_that_a_method_shows_is_public():
    def within(hint):
        parts = hint if isinstance(hint, list) else typing.get_args(hint)
        return {each for part in parts for each in within(part)} if parts else {hint}

    methods = [getattr(Clip, name) for name in TAUGHT if hasattr(Clip, name)]
    shown = within([hint for method in methods for hint in typing.get_type_hints(method).values()])
    ours = {each.__name__ for each in shown if "cliphive" in str(each)}
    assert {"Chunk", "MediaSpec"} <= ours <= set(cliphive.runner.__all__)


@pytest.mark.parametrize(
    ("name", "writers", "frames", "notes"),
    [
        ("text_notes", 120, 0, 120),
        ("kept_frames", 120, 8, 0),
        ("recent_frames", 0, 8, 0),
        ("no_memory", 0, 0, 0),
    ],
)
async def test_the_manuals_strategies_take_an_hour_a_chunk_at_a_time(
    name, writers, frames, notes, autojump_clock
):
    plan, built_in = plan_for(function=manuals(name)), plan_for(strategy="chunked")
    assert (plan.need(HOUR), plan.views(HOUR)) == (built_in.need(HOUR), built_in.views(HOUR))
    assert {"chunk_seconds", "context"} <= condition_of(plan, [HOUR]).keys()
    result, calls = await run(plan, respond, HOUR)
    reader, media, _ = calls.sent[-1]
    assert (result.outcome, result.n_kept, len(calls.requests("writer"))) == ("finished", frames, writers)
    assert (len(media.times) if media else 0, reader.context.count("A dog runs.")) == (frames, notes)
    assert calls.most_held <= 1
    assert "Hm." not in reader.context
    memory = memory_in(calls.records)
    assert writer_faults(memory) == [] if writers else memory is None
    assert sum(each.name == "chunk" for each in calls.recorded(EventRecord)) == writers


async def test_kept_frames_stand_beside_the_next_chunk_and_may_be_kept_again(autojump_clock):
    plan = plan_for(function=manuals("kept_frames"), parameters={"cap": 2}, context=6000)
    _, calls = await run(
        plan, lambda request, _: observed("rain") if request.item else "KEEP: 1, 31", MINUTES
    )
    shown = [media for _, media, _ in calls.sent]
    assert [[round(time) for time in media.times if time < 60] for media in shown[2:5]] == [[1, 31]] * 3
    assert [len(media.times) for media in shown[:5]] == [15, 16, 17, 17, 2]
    assert ["kept from earlier" in each.text for each in calls.requests("writer")] == [
        False,
        True,
        True,
        True,
    ]
    assert max(media_tokens(plan.profile, media) for media in shown) + plan.profile.max_tokens < 6000


async def test_calls_made_all_at_once_still_hold_one_chunk_and_share_it(autojump_clock):
    @walks_chunks
    async def hasty(clip):
        async with anyio.create_task_group() as tasks:
            for chunk in clip.chunks():
                for text in ("Who?", "Where?"):
                    tasks.start_soon(clip.say, text, chunk.video)
        await clip.interview(notes="Done.")

    began = anyio.current_time()
    _, calls = await run(plan_for(function=hasty), respond, MINUTES)
    assert (len(calls.requests("writer")), calls.most_held, calls.held) == (8, 1, set())
    assert anyio.current_time() - began == 4 + 1


async def test_notes_that_nobody_fitted_cannot_overflow_the_reader(autojump_clock):
    @walks_chunks
    async def careless(clip):
        await clip.interview(notes="\n".join(f"{chunk.label} {'흰 ' * 9000}" for chunk in clip.chunks()))

    _, calls = await run(plan_for(function=careless, context=6000), respond, MINUTES)
    reader = calls.requests()[-1]
    assert text_tokens(reader.system + reader.text) + len(reader.context.encode()) + reader.max_tokens <= 6000
    assert "[90-120 s] 흰" in reader.context


@pytest.mark.parametrize(
    ("text", "faults"), [("A dog runs and", []), ("<think>So the dog", ["left no", "4 of 4"])]
)
async def test_a_reply_may_reach_the_strategys_own_limit_if_it_said_something(text, faults, autojump_clock):
    cut = Reply(text=text, finish_reason="length")

    @walks_chunks
    async def brief(clip):
        replies = [await clip.say("What?", chunk.video, max_tokens=20) for chunk in clip.chunks()]
        await clip.interview(notes=clip.fit_notes([reply.body for reply in replies]))

    _, calls = await run(plan_for(function=brief), lambda r, _: observed("rain") if r.item else cut, MINUTES)
    assert {request.max_tokens for request in calls.requests("writer")} == {20}
    found = writer_faults(memory_in(calls.records))
    assert all(part in fault for part, fault in zip(faults, found, strict=True))


async def test_a_withheld_chunk_is_no_wrong_answer_and_ends_the_buying(autojump_clock):
    withheld = Reply(text="", finish_reason="content_filter")
    result, calls = await run(plan_for(function=manuals("text_notes")), lambda *_: withheld, MINUTES)
    assert {(answer.status, answer.withheld) for answer in result.answers} == {("provider_fail", True)}
    assert len(calls.sent) == 1


async def test_questions_about_parts_alone_need_no_writer(autojump_clock):
    plan = plan_for(ledger_of(question("q1", start=5, end=9)), function=manuals("text_notes"))
    _, calls = await run(plan, respond, HOUR)
    assert [request.purpose for request in calls.requests()] == ["predicate"]


async def test_the_mark_is_found_or_asked_for(autojump_clock):
    async def unmarked(clip):
        clip.chunks()

    with pytest.raises(ClipError, match="put @walks_chunks"):
        await run(plan_for(function=unmarked))
    with pytest.raises(SetupError, match="--windows auto does not apply"):
        plan_for(function=functools.partial(manuals("kept_frames"), cap=2), windows="auto")


@pytest.mark.parametrize(
    ("reply", "thinking", "body"),
    [
        ({"text": "<think>Hm.</think>\nA dog."}, "Hm.", "A dog."),
        ({"text": "Hm.</think><answer>A dog.</answer>"}, "Hm.", "A dog."),
        ({"text": "A dog.", "reasoning": "Hm."}, "Hm.", "A dog."),
        ({"text": "[THINK]Hm, and", "finish_reason": "length"}, "Hm, and", ""),
        ({"text": "", "reasoning": "A dog."}, "", "A dog."),
        ({"text": "A dog."}, "", "A dog."),
    ],
)
def test_a_reply_comes_apart_into_thinking_and_body(reply, thinking, body):
    assert (Said(**reply).thinking, Said(**reply).body) == (thinking, body)
