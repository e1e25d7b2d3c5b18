"""Finds the clip that takes the server down, as one does that runs the GPU out of memory.

When the server is lost, each clip with an unanswered call becomes a suspect. Once it is back, those calls
go before all others, one clip at a time. If the server is lost again before any of a clip's is answered,
that clip is the culprit, and is set aside.
"""

import math
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import anyio

from ...contracts.errors import CallError, SetAside

_OF_A_DYING_SERVER = ("connection", "server_error", "timeout")


@dataclass(eq=False)
class ClipTry:
    """One try at a clip. Two in a service may have one name."""

    name: str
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


class Suspects:
    def __init__(self, *, sees_all_calls: bool = True) -> None:
        """A shard does not, so it can name no culprit."""
        self._sees_all_calls = sees_all_calls
        self._flying: dict[Call, float] = {}
        """When each was sent."""
        # A server's death shows in its calls before its supervisor knows of it.
        self._failed: set[Call] = set()
        self._failing_since = math.inf
        self._lost_calls: dict[ClipTry, set[Call]] = {}
        self._alone: ClipTry | None = None
        self._answered_alone = False
        self._changed = anyio.Event()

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

    def may_send(self, call: Call) -> bool:
        """If not, give back what other calls need, and ``wait_turn``. Raises ``SetAside``."""
        if call.clip.set_aside:
            raise SetAside(call.clip.set_aside)
        if self._alone is None and self._is_lost(call):
            self._alone, self._answered_alone = call.clip, False
        return not self._must_wait(call)

    async def wait_turn(self, call: Call) -> None:
        while self._must_wait(call) and not call.clip.set_aside:
            await self._changed.wait()

    @contextmanager
    def flight(self, call: Call) -> Generator[None]:
        """Wraps one attempt."""
        sent = self._flying[call] = anyio.current_time()
        try:
            yield
        except CallError as error:
            if error.kind in _OF_A_DYING_SERVER and call in self._flying and sent <= self._failing_since:
                self._failing_since = min(self._failing_since, anyio.current_time())
                self._failed.add(call)
            raise
        else:
            if sent > self._failing_since:  # so the server has outlived those failures
                self._forget_failures()
            self._answered_alone |= call.clip is self._alone
        finally:
            self._flying.pop(call, None)

    def server_lost(self, trouble: str) -> Loss:
        calls = self._failed | {call for call, sent in self._flying.items() if sent <= self._failing_since}
        self._flying.clear()
        self._forget_failures()
        for call in calls:
            if not call.has_ended:
                self._lost_calls.setdefault(call.clip, set()).add(call)
        clips = {call.clip for call in calls}
        is_proven = self._sees_all_calls and clips == {self._alone} and not self._answered_alone
        self._answered_alone = False
        for culprit in clips if is_proven else ():
            culprit.set_aside = (
                f"The server was lost twice while working on this clip, and the second time on it alone: it "
                f"{trouble}. Look at the server's log; fewer or smaller frames may help."
            )
            self._clear(culprit)
        return Loss(sorted({clip.name for clip in clips}), is_proven)

    def _must_wait(self, call: Call) -> bool:
        return bool(self._lost_calls) and not (self._is_lost(call) and self._alone in (None, call.clip))

    def _is_lost(self, call: Call) -> bool:
        return call in self._lost_calls.get(call.clip, ())

    def _forget_failures(self) -> None:
        self._failed, self._failing_since = set(), math.inf

    def _clear(self, clip: ClipTry) -> None:
        del self._lost_calls[clip]
        if self._alone is clip:
            self._alone = None
        self._changed.set()
        self._changed = anyio.Event()
