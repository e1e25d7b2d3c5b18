"""Finds the clip that takes a server down, as one does that runs the GPU out of memory.

When a server is lost, each clip with an unanswered call there becomes a suspect. On whichever server it goes
on, those calls go before all others, one clip at a time and alone. If that server is lost before any of them
is answered, the clip is the culprit, and is set aside before it meets a third.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio

from ...contracts.errors import CallError, SetAside
from ..limiter import Seat

_OF_A_DYING_SERVER = ("connection", "server_error", "timeout")


@dataclass(eq=False)
class ClipTry:
    """One try at a clip. Two in a service may have one name."""

    name: str
    seat: Seat
    set_aside: str | None = None
    """Why, if it is."""


@dataclass(eq=False)
class Call:
    clip: ClipTry
    has_ended: bool = False


class Loss(NamedTuple):
    clips: list[str]
    """Those that the server was working on."""
    has_culprit: bool


@dataclass
class _Watch:
    """What one server is working on."""

    flying: dict[Call, float] = field(default_factory=dict[Call, float])
    """When each was sent."""
    failed: set[Call] = field(default_factory=set[Call])
    """A server's death shows in its calls before its supervisor knows of it."""
    failing_since: float = math.inf
    alone: ClipTry | None = None
    answered_alone: bool = False

    def forget_failures(self) -> None:
        self.failed, self.failing_since = set(), math.inf


class Suspects:
    def __init__(self, on_change: Callable[[], None], *, sees_all_calls: bool = True) -> None:
        """A shard does not, so it can name no culprit."""
        self._on_change, self._sees_all_calls = on_change, sees_all_calls
        self._watches = defaultdict[int | None, _Watch](_Watch)
        self._lost_calls: dict[ClipTry, set[Call]] = {}

    @contextmanager
    def watching(self, clip: ClipTry) -> Generator[Call]:
        """Wraps all attempts at one call."""
        call = Call(clip)
        try:
            yield call
        finally:
            call.has_ended = True
            if (lost := self._lost_calls.get(clip)) is not None:
                lost.discard(call)
                if not lost:
                    self._clear(clip)

    def are_tested_on(self, replica: int | None) -> bool:
        return any(clip.seat.replica == replica for clip in self._lost_calls)

    def may_send(self, call: Call) -> bool:
        """If not, give back what other calls need while it ``must_wait``. Raises ``SetAside``."""
        clip, replica = call.clip, call.clip.seat.replica
        if clip.set_aside:
            raise SetAside(clip.set_aside)
        if self._is_lost(call) and self._alone_on(replica) is None:
            watch = self._watches[replica]
            watch.alone, watch.answered_alone = clip, False
            self._on_change()
        return not self.must_wait(call)

    def must_wait(self, call: Call) -> bool:
        clip, replica = call.clip, call.clip.seat.replica
        if clip.set_aside or replica is None or not self.are_tested_on(replica):
            return False
        if not self._is_lost(call) or self._alone_on(replica) not in (None, clip):
            return True
        return any(other.clip is not clip for other in self._watches[replica].flying)

    @contextmanager
    def flight(self, call: Call) -> Generator[None]:
        """Wraps one attempt."""
        watch = self._watches[call.clip.seat.replica]
        sent = watch.flying[call] = anyio.current_time()
        try:
            yield
        except CallError as error:
            if error.kind in _OF_A_DYING_SERVER and call in watch.flying and sent <= watch.failing_since:
                watch.failing_since = min(watch.failing_since, anyio.current_time())
                watch.failed.add(call)
            raise
        else:
            if sent > watch.failing_since:  # so the server has outlived those failures
                watch.forget_failures()
            watch.answered_alone |= call.clip is watch.alone
        finally:
            watch.flying.pop(call, None)

    def server_lost(self, replica: int, trouble: str) -> Loss:
        watch = self._watches[replica]
        calls = watch.failed | {call for call, sent in watch.flying.items() if sent <= watch.failing_since}
        watch.flying.clear()
        watch.forget_failures()
        for call in calls:
            if not call.has_ended:
                self._lost_calls.setdefault(call.clip, set()).add(call)
        clips = {call.clip for call in calls}
        is_proven = self._sees_all_calls and clips == {watch.alone} and not watch.answered_alone
        watch.answered_alone = False
        for culprit in clips if is_proven else ():
            culprit.set_aside = (
                f"The server was lost twice while working on this clip, and the second time on it alone: it "
                f"{trouble}. Look at the server's log; fewer or smaller frames may help."
            )
            self._clear(culprit)
        return Loss(sorted({clip.name for clip in clips}), is_proven)

    def _alone_on(self, replica: int | None) -> ClipTry | None:
        alone = self._watches[replica].alone
        return alone if alone and alone.seat.replica == replica else None

    def _is_lost(self, call: Call) -> bool:
        return call in self._lost_calls.get(call.clip, ())

    def _clear(self, clip: ClipTry) -> None:
        del self._lost_calls[clip]
        for watch in self._watches.values():
            watch.alone = None if watch.alone is clip else watch.alone
        self._on_change()
