"""The shard supervisor: waits for one shard process, never for the server, and restarts it within a budget.

When a shard dies, the clips that it was working on are suspects. They run again one at a time, so a
second death names the culprit, which is set aside while the other clips finish. When any server is lost,
the shard is ended, and goes on without those clips: they are handed back.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import anyio

from ...contracts.answers import Outcome
from ...contracts.errors import CliphiveError, CostUnknown, RunStopped, ServerLost, SpendCapReached
from ...contracts.events import ClipStarted, ShardEnded, ShardEndReason, Suspected, typed
from ...contracts.records import ClipRecord, FailureRecord, end_record
from ...contracts.result import ClipResult
from ...serve.blocking import GRACE, in_thread, run_blocking
from ...serve.hosts.guarded import Guarded, describe_exit, start_guarded
from ..journal import Tail
from ..recorder import Listener, Recorder

TICK = 0.2
START_UP_SECONDS = 60.0
SHORTEST_SILENCE = 5.0
"""A shard touches its record file every second. This long without is a hang, however small ``stall`` is."""


_ERRORS: dict[ShardEndReason, type[RunStopped]] = {
    "cost_unknown": CostUnknown,
    "cap_reached": SpendCapReached,
    "server_lost": ServerLost,
}


def ended_by(error: CliphiveError) -> ShardEnded:
    """How a shard tells its parent of the error that stops it."""
    for reason, kind in _ERRORS.items():
        if isinstance(error, kind):
            replica = error.replica if isinstance(error, ServerLost) else None
            return ShardEnded(reason=reason, message=str(error), replica=replica)
    return ShardEnded(reason="stopped", message=str(error))


class Servers(Protocol):
    """The parent's pool."""

    @property
    def servers_up(self) -> int: ...

    @property
    def outages(self) -> int: ...

    async def wait_open(self) -> None: ...

    def complain(self, replica: int | None, cause: str) -> None: ...


@dataclass
class _Life:
    """What one process of a shard has reported."""

    working_on: set[str] = field(default_factory=set[str])
    ended: set[str] = field(default_factory=set[str])
    exit_event: ShardEnded | None = None
    death: str = ""


@dataclass(kw_only=True)
class ShardSupervisor:
    name: str
    launch: Callable[[Sequence[str], bool], Guarded]
    """Starts a process on these clips; if the flag is set, it takes one at a time. Blocking."""
    records: Path
    """The file that the process appends to."""
    pool: Servers
    recorder: Recorder
    listener: Listener
    stall: float
    restarts: int

    async def run(self, clips: Sequence[str]) -> list[str]:
        """Returns the clips that it hands back, once the others have ended. Raises what stops the run."""
        waiting: list[str] = list(clips)
        suspects, handed_back = list[str](), list[str]()
        deaths = Counter[bool]()  # those that name a culprit have a budget of their own
        while waiting or suspects:
            await self.pool.wait_open()
            outages, singly = self.pool.outages, bool(suspects)
            life = await self._live(suspects or waiting, singly)
            await self.recorder.check(trust=0)  # a folder that is gone is not the shard's fault
            waiting = [clip for clip in waiting if clip not in life.ended]
            suspects = [clip for clip in suspects if clip not in life.ended]
            if life.exit_event is not None and life.exit_event.reason == "done":
                waiting, suspects = waiting if singly else list[str](), list[str]()
            elif life.exit_event is not None:
                self._pass_on(life.exit_event, outages)
                if life.working_on:
                    self.recorder.event(Suspected(clips=tuple(sorted(life.working_on))))
                handed_back += sorted(life.working_on)
                waiting = [clip for clip in waiting if clip not in life.working_on]
                suspects = [clip for clip in suspects if clip not in life.working_on]
            else:
                deaths[singly and bool(life.working_on)] += 1
                self._note("died", f"Shard {self.name} {life.death}.")
                for clip in sorted(life.working_on):
                    if singly:
                        suspects.remove(clip)
                        self._end(
                            clip, "set_aside", f"Its shard {life.death} while working on this clip alone."
                        )
                    else:
                        waiting.remove(clip)
                        suspects.append(clip)
                if max(deaths.values()) > self.restarts:
                    cause = f"Shard {self.name} {life.death}, and --restarts {self.restarts} is used up."
                    for clip in (*suspects, *waiting):
                        self._end(clip, "failed", f"{cause} See its log in the run's logs folder.")
                    break
        return handed_back

    async def _live(self, clips: Sequence[str], singly: bool) -> _Life:
        life, outages = _Life(), self.pool.outages
        tail, beat = await run_blocking(lambda: (Tail(self.records), self._heartbeat()))
        quiet, limit = 0.0, START_UP_SECONDS
        process = await start_guarded(lambda: self.launch(clips, singly))
        try:
            while not life.death:
                with anyio.move_on_after(TICK):
                    await self.pool.wait_open()  # raises once the run must stop
                    life.death = describe_exit(await process.wait())
                if self._is_lost(outages):
                    break
                quiet += TICK
                if beat != (beat := await run_blocking(self._heartbeat)):
                    quiet = 0.0
                if await self._follow(tail, life):
                    limit = max(self.stall, SHORTEST_SILENCE)
                if quiet > limit and not life.death:
                    life.death = f"hung for {limit:g} s"
                    process.hurry()
        except ServerLost:
            pass  # it is raised again, once the clips under way are on record
        finally:
            await process.stop()
            with anyio.move_on_after(GRACE, shield=True):
                await self._follow(tail, life)
        await self._follow(tail, life)
        if life.exit_event is None and self._is_lost(outages):
            life.exit_event = ShardEnded(reason="server_lost")
        return life

    def _is_lost(self, outages: int) -> bool:
        return not self.pool.servers_up or self.pool.outages != outages

    def _heartbeat(self) -> int:
        return self.records.stat().st_mtime_ns if self.records.exists() else 0

    async def _follow(self, tail: Tail, life: _Life) -> bool:
        """Take in the shard's new records, and say whether it has begun a clip."""
        records, end = await in_thread(tail.peek)
        tail.offset = end  # only now, so that a cancellation skips no record
        for record in records:
            self.listener(record)
            match typed(record):
                case ClipRecord(clip=clip, retryable=retryable):
                    life.working_on.discard(clip)
                    life.ended |= set() if retryable else {clip}
                case ClipStarted():
                    life.working_on.add(record.clip or "")
                case ShardEnded() as event:
                    life.exit_event = event
                case _:
                    pass
        return bool(life.working_on or life.ended)

    def _pass_on(self, event: ShardEnded, outages: int) -> None:
        if event.reason != "server_lost":
            raise _ERRORS.get(event.reason, RunStopped)(event.message)
        if not self._is_lost(outages):  # otherwise it is being dealt with
            self.pool.complain(
                event.replica,
                f"froze or stopped answering: shard {self.name} saw no progress "
                "(if it is only slow, raise --stall)",
            )

    def _note(self, kind: str, message: str) -> None:
        self.recorder.note(FailureRecord(phase="shard", kind=kind, causes=(message,)))

    def _end(self, clip: str, outcome: Outcome, error: str) -> None:
        self.recorder.append(end_record(ClipResult(clip=clip, outcome=outcome, error=error)))
