"""Progress while a run goes, and the advice after it."""

import os
import pty
from collections import Counter
from contextlib import suppress
from datetime import timedelta

import pytest

from cliphive.contracts.model import Message, Reply, Usage
from cliphive.contracts.records import CallRecord, ClipRecord, utc_now
from cliphive.runner.folder.status import Pace
from cliphive.runner.folder.totals import Timing, Totals


def call(clip, text="Why?", ago=0.0, prompt=1000, cached=0):
    return CallRecord(
        at=utc_now() - timedelta(seconds=ago),
        clip=clip,
        key="",
        purpose="predicate",
        seed=0,
        temperature=0,
        max_tokens=9,
        constrained=True,
        media=clip,
        sent=(Message(role="user", parts=(None, text)),),
        reply=Reply(text=""),
        usage=Usage(prompt_tokens=prompt, cached_tokens=cached),
    )


def test_time_left_counts_the_calls_that_open_clips_have_made():
    pace = Pace()
    for clip in "aaaabb":
        pace.add(call(clip, ago=6000))
    assert pace.seconds_left(3) is None
    pace.add(ClipRecord(clip="a", outcome="finished"))
    assert pace.seconds_left(3) == pytest.approx((3 * 4 - 2) * 1000, rel=0.01)


def test_the_ceiling_is_all_but_each_clips_first_call():
    timing = Timing()
    for clip in "aaaabbbb":
        timing.add(call(clip, cached=100))
    assert (timing.hit_ratio, timing.ceiling) == pytest.approx((0.1, 0.75), abs=0.01)
    assert "prefix cache" in timing.trouble()


@pytest.mark.parametrize(
    ("measured", "setting"),
    [
        ({"truncated": 10}, "--max-tokens"),
        ({"backing_off": 50}, "--concurrency"),
        ({"unused": 40}, "--ask-ahead"),
        ({"waited": Counter(media_bytes=9, sequences=1)}, "--media-mb"),
    ],
)
def test_advice_names_what_held_the_run_back(measured, setting):
    usual = {"totals": Totals(calls=100), "requests": 100, "server": 100}
    assert Timing(**usual).trouble() is None
    assert setting in Timing(**usual | measured).trouble()


def test_a_terminal_gets_live_progress_and_its_cursor_back(place):
    place.furnish(clips=2, questions=3)
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm-256color", "COLUMNS": "120"}
    flags = (place.serve_cmd(delay=0.4), "--no-canary", "--concurrency=1")
    started = place.start(*flags, stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    shown = b""
    with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as screen:
        while chunk := screen.read(65536):
            shown += chunk
    assert started.wait() == 0
    assert shown.count(b"/2 clips, ") > 2
    assert shown.rfind(b"\x1b[?25h") > shown.rfind(b"\x1b[?25l") >= 0
    assert b"2 of 2 clips finished" in shown
