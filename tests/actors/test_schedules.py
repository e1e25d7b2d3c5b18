"""Under any schedule of faults, cancellations and resumes, a run ends with the answers of a clean one."""

import os
from contextlib import asynccontextmanager

import anyio
import pytest

from cliphive.actors import calls, frames
from cliphive.actors.limiter import admission
from cliphive.actors.recorder import FileRecorder
from cliphive.actors.supervisors import pod, spend, suspects
from cliphive.contracts.events import Notice
from cliphive.runner.batch import passes

from tests.support.simulation import CALL_FAULTS, TIMED_MOVES, simulate

SCHEDULES, PARTS = int(os.environ.get("CLIPHIVE_SCHEDULES", "1000")), 5
ENDS = ("finished", "failed", "set_aside", "ServerLost", "AccessDenied", "StorageError", "NoProgress")


@pytest.mark.parametrize("part", range(PARTS))
def test_every_schedule_ends_and_resumes_to_the_clean_answers(part, tmp_path, monkeypatch):
    seen = simulate(range(part, SCHEDULES, PARTS), tmp_path, monkeypatch)
    wanted = (*CALL_FAULTS, *TIMED_MOVES, *ENDS, "clip cancelled", "run cancelled")
    assert [name for name in wanted if not seen[name]] == []


@asynccontextmanager
async def plain_timeout(seconds):
    with anyio.move_on_after(seconds):
        yield


ALWAYS_EMPTY = property(lambda self: [], lambda self, value: None)


@pytest.mark.parametrize(
    ("owner", "name", "without", "caught"),
    [
        (suspects.Suspects, "server_lost", lambda *_: suspects.Loss([], False), "one clip stopped the rest"),
        (admission.Scheduler, "shedding", ALWAYS_EMPTY, "the run did not end"),
        (calls, "refusal_key", lambda clip: "none", "a reply was bought twice"),
        (FileRecorder, "_sync", lambda self, to_disk: self._write(), "bought with nowhere to keep"),
        (frames, "time_limit", plain_timeout, "a pause was blamed|called unreadable"),
        (passes, "_FEWEST_FAILURES", 10**6, "a dead engine was tried for each clip"),
        (pod, "SHORTEST_OUTAGE", 10**6, "the run did not end"),
        (spend, "Unpriced", lambda: Notice(message=""), "less was counted than was billed"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_the_schedules_catch_a_guard_that_is_taken_out(owner, name, without, caught, tmp_path, monkeypatch):
    monkeypatch.setattr(owner, name, without, raising=without is not ALWAYS_EMPTY)
    with pytest.raises(AssertionError, match=caught):
        simulate(range(1000), tmp_path, monkeypatch)
