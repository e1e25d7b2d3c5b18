"""Long videos: what writers keep, and that readers always have room for it."""

import json

import pytest
from msgspec.structs import replace

from cliphive.actors.method.memory import memory_in, writer_faults
from cliphive.actors.method.notes import fit_notes, read_kept
from cliphive.contracts.errors import CallError
from cliphive.contracts.model import Reply
from cliphive.serve.model.tokens import media_tokens, text_tokens

from tests.support.method import CLIP, observed, plan_for, run


def keeps_all(request):
    times = request.schema["properties"].get("keep", {"items": {"enum": []}})["items"]["enum"]
    return json.dumps({"keep": times, "notes": "A dog runs."})


async def watch(seconds=300, writer=keeps_all, **settings):
    plan = plan_for(strategy="chunked", **settings)

    def respond(request, _):
        return observed("rain") if request.item else writer(request)

    return await run(plan, respond, replace(CLIP, duration=seconds))


@pytest.mark.parametrize(
    ("text", "times", "notes"),
    [
        ("KEEP: 31, 44.5s\nNOTES: A dog runs for 35 m.", (35, 45), "A dog runs for 35 m."),
        ("NOTES: A dog.\nKEEP: 55", (55,), "A dog."),
        ("KEEP: 55 NOTES: 31 dogs.", (55,), "31 dogs."),
        ("**KEEP:** 55\n**NOTES:** A dog.", (55,), "A dog."),
        ("KEEP: none\nNOTES: A dog.", (), "A dog."),
        ("KEEP: 2, 400", (), ""),
        ('{"keep": [], "notes": ",.."}', (), ""),
        ("<think>KEEP: 35</think>Dogs keep 45 m apart.", (), "Dogs keep 45 m apart."),
        ('{"keep": [35, "x", 36], "notes": "A dog."}', (35,), "A dog."),
        ('{"keep": [\n  35,\n  45\n], "notes": "A dog and a d', (35, 45), "A dog and a d"),
    ],
)
def test_the_keep_grammar(text, times, notes):
    kept = read_kept(Reply(text=text), (35.0, 45.0, 55.0), 30, 60)
    assert (kept.times, kept.notes) == (times, notes)


async def test_an_hour_holds_one_chunk_at_a_time_and_keeps_frames_from_all_over(autojump_clock):
    result, calls = await watch(3600)
    reader, media, _ = calls.sent[-1]
    assert (len(calls.requests("writer")), calls.most_held, result.n_kept) == (120, 1, 8)
    assert [int(time // 450) for time in media.times] == list(range(8))
    assert reader.context.count("A dog runs.") == 120
    assert not any("What about" in request.text for request in calls.requests("writer"))
    assert writer_faults(memory_in(calls.records)) == []


@pytest.mark.parametrize(("seconds", "writers"), [(0.2, 1), (30, 1), (60.04, 2), (70, 3)])
async def test_a_sliver_gets_no_writer_of_its_own(seconds, writers, autojump_clock):
    _, calls = await watch(seconds)
    assert len(calls.requests("writer")) == writers


@pytest.mark.parametrize(("keep", "n_kept", "notes"), [("notes", 0, True), ("frames", 8, False)])
async def test_only_what_was_asked_for_is_kept(keep, n_kept, notes, autojump_clock):
    result, calls = await watch(keep=keep)
    reader, media, _ = calls.sent[-1]
    assert (result.n_kept, media is None, "A dog" in reader.context) == (n_kept, not n_kept, notes)
    assert writer_faults(memory_in(calls.records)) == []


@pytest.mark.parametrize("history", ["A0", "A2"])
@pytest.mark.parametrize("word", ["x", "흰", "🦊"])
async def test_runaway_notes_cannot_overflow_the_reader(word, history, autojump_clock):
    runaway = Reply(text="KEEP: 1, 31, 61\nNOTES: " + f"{word} " * 9000, finish_reason="length")
    _, calls = await watch(90, lambda _: runaway, context=6000, keep_bytes=10**6, history=history)
    reader, media, _ = calls.sent[-1]
    rest = text_tokens(reader.system + reader.text) + media_tokens(plan_for().profile, media)
    assert rest + len(reader.context.encode()) + reader.max_tokens <= 6000
    assert f"[60-90 s] {word}" in reader.context
    assert "3 of 3 writers" in writer_faults(memory_in(calls.records))[0]


def test_the_longest_notes_are_cut_first():
    assert fit_notes(["a" * 50, "bb", "c" * 50], 25) == "aaaaaaaaaa\nbb\ncccccccccc"
    assert fit_notes(["aaa", "b"], 6) == "aaa\nb"
    assert fit_notes(["흰흰"], 6) == "흰"
    assert fit_notes(["a"], 0) == fit_notes([], 9) == ""


async def test_writers_that_keep_nothing_are_recorded_and_readers_still_answer(autojump_clock):
    result, calls = await watch(60, lambda _: "KEEP: none", decoding="free")
    assert (result.outcome, result.n_kept, len(result.answers)) == ("finished", 0, 3)
    assert [fault.split(";")[0] for fault in writer_faults(memory_in(calls.records))] == [
        "The writers kept no frame",
        "The writers left no notes",
    ]


@pytest.mark.parametrize(("keep", "faults"), [("both", 0), ("notes", 0), ("frames", 1)])
async def test_notes_alone_will_do_unless_only_frames_were_asked_for(keep, faults, autojump_clock):
    _, calls = await watch(60, lambda _: '{"keep": [], "notes": "A dog runs."}', keep=keep)
    assert len(writer_faults(memory_in(calls.records))) == faults


async def test_a_failed_writer_fails_the_clip(autojump_clock):
    result, _ = await watch(60, lambda _: CallError("Busy.", kind="overloaded"))
    assert (result.outcome, {each.status for each in result.answers}) == ("failed", {"provider_fail"})


async def test_notes_that_have_no_room_are_reported(autojump_clock):
    _, calls = await watch(context=5000, fixed_frames=True)
    assert "A dog" not in calls.requests()[-1].context
    assert "no room for the notes" in writer_faults(memory_in(calls.records))[0]
