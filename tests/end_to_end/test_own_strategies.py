"""The strategies in examples/, through the command, and what they really send."""

import itertools
import json
from collections import defaultdict

import pytest

from cliphive.runner.testing import ScriptedServer

from tests.support.clips import make_clip
from tests.support.paths import ROOT

ROLLING = f"--strategy={ROOT}/examples/rolling_summary.py:rolling_summary", "--chunk-seconds=5"
THINKING = f"--strategy={ROOT}/examples/think_once.py:think_once", "--decoding=logprobs"
ASKED = "What falls in part"


def summarises(request):
    """A summary that names each part so far."""
    if ASKED in request.question:
        return None
    parts = sorted({word for word in request.question.split() if word.startswith("[")})
    return f"<think>Let me see.</think>{' s] '.join(parts)} s]"


@pytest.fixture
def long_clips(place):
    place.furnish(clips=2, questions=2)
    for number in range(2):
        make_clip(place.folder / f"clips/clip0{number}.mp4", 15, seed=number)
    return place


def test_each_chunk_rewrites_the_summary_and_readers_see_only_the_last(long_clips):
    with ScriptedServer(reply=summarises) as server:
        flags = *ROLLING, "--base-url", server.url, "--parameters=cap=300"
        output = long_clips.run(*flags, "--shards=2", "--no-canary")
        writers = [each for each in server.requests if "Rewrite the summary" in each.question]
        readers = [each for each in server.requests if ASKED in each.question]
        shown, _ = long_clips.cliphive(*long_clips.command(*flags, "--question=q1", "--json", verb="prompt"))
        refused = long_clips.run(*flags[:-1], "--parameters=cap=301", status=2)
    assert "rolling_summary_cap-300_" in output
    assert len(writers) == len({each.media for each in writers}) == 6
    assert all("at most 42 words" in each.question for each in writers)
    assert {(each.media, each.texts[-2].strip().splitlines()[-1]) for each in readers} == {
        ((), "[0-5 s] [10-15 s] [5-10 s]")
    }
    assert not any("Let me see" in each.text for each in server.requests)
    assert len(long_clips.observed()) == 4
    assert json.loads(shown) in [each.body for each in readers]
    assert "parameters.cap was 300 and is now 301" in refused


def test_prompt_shows_a_writer_and_a_reader_before_any_run(long_clips):
    writer, told = long_clips.cliphive(*long_clips.command(*ROLLING, verb="prompt"))
    assert "the part [0-5 s]" in writer
    assert "clip00-frames.jpg" in told
    reader, told = long_clips.cliphive(*long_clips.command(*ROLLING, "--question=q1", verb="prompt"))
    assert "Notes: (the model's reply)" in reader
    assert "give --out a run" in told


def test_the_canary_tries_the_longest_summary_that_the_cap_allows(long_clips):
    def canary(cap, status):
        with ScriptedServer(kind="plain", context=3000, reply=summarises) as server:
            flags = *ROLLING, "--base-url", server.url, f"--parameters=cap={cap}", f"--out=cap{cap}"
            return long_clips.run(*flags, verb="canary", status=status)

    assert "the writers keep something" in canary(2000, 0)
    assert "your strategy's cap" in " ".join(canary(20_000, 4).split())


def test_one_long_reply_a_clip_stays_in_the_prefix_of_one_token_questions(place):
    place.furnish(clips=2, questions=3)
    numbers = itertools.count()

    def thinks(request):
        return None if ASKED in request.question else f"<think>Thought {next(numbers)}.</think>So it rains."

    with ScriptedServer(reply=thinks) as server:
        place.run(*THINKING, "--base-url", server.url, "--no-canary")
    by_clip = defaultdict(list)
    for request in server.requests:
        if ASKED in request.question or "think it through" in request.question:
            by_clip[request.media].append(request)
    assert len(by_clip) == 2
    for thought, *questions in by_clip.values():
        assert [each.body["max_tokens"] for each in (thought, *questions)] == [600, 1, 1, 1]
        (prefix,) = {each.parts[:-1] for each in questions}
        assert prefix[:-1] == thought.parts[:-1]
        assert "Thought" in prefix[-1].data
        assert prefix[-1].data.endswith(".\nSo it rains.\n\n")
    assert len(place.observed()) == 6
