"""The limiter as its users see it: a seat for each clip, and a permit for each attempt at a call."""

from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import asynccontextmanager

import anyio

from ...contracts.calls import CallNeed, ClipNeed
from ...contracts.model import Load, Usage
from .admission import Scheduler
from .budget import Budget, LimiterStatistics, Standing
from .server_state import Call, ClipState, Prefix, ServerState


class Permit:
    """Permission to send one request. Call ``settle`` after a reply, or ``push_back`` after a 429."""

    def __init__(self, call: Call) -> None:
        assert call.clip.server is not None, "a call is granted only to a clip that is admitted"
        self._call, self._server = call, call.clip.server
        self.replica = self._server.number
        """The server to send it to."""

    @property
    def slot(self) -> int | None:
        """The llama-server slot that holds this clip, counted from 0 within this shard's share."""
        return self._call.clip.slot

    def settle(self, usage: Usage) -> None:
        """The server replied, and counted this."""
        call, estimates = self._call, self._server.estimates
        seconds = anyio.current_time() - call.sent_at
        self._server.limits.replied(call.need.sequences, seconds, call.in_flight_then)
        call.clip.refused.pop(id(call.need), None)
        estimates.learn(call.need, usage)
        call.prefix.answered = True
        if estimates.missed(call.need, usage):
            call.prefix.misses += 1
            if call.prefix.misses > 1:
                estimates.paid_twice(after_a_reply=call.after_a_reply)

    def push_back(self) -> None:
        """The server said that it is too busy: 429, 529 or a full queue."""
        call = self._call
        call.clip.refused[id(call.need)] = call.need
        self._server.limits.refused(self._server.in_flight - call.need.sequences * call.flying)


class Seat:
    """One clip's place. All its calls end before it is left."""

    def __init__(self, scheduler: Scheduler, clip: ClipState) -> None:
        self._scheduler = scheduler
        self._clip = clip

    @property
    def replica(self) -> int | None:
        """The server that has the clip now, if any."""
        return self._clip.server and self._clip.server.number

    @asynccontextmanager
    async def call(self, need: CallNeed) -> AsyncGenerator[Permit]:
        """Wait for room for one attempt, and hold it for the block.

        Pause between attempts outside the block, and pass the same ``need`` object to each: that is how a
        call that was pushed back is known, and kept to a load that the server has been seen to accept.
        """
        if self._clip.left:
            raise RuntimeError("this clip has left its seat, so it can make no more calls")
        prefix = self._clip.prefixes.setdefault(need.prefix, Prefix())
        call = Call(self._clip, need, prefix, is_retry=id(need) in self._clip.refused)
        self._scheduler.ask(call)
        try:
            await call.granted.wait()
            yield Permit(call)
        finally:
            self._scheduler.finish(call)

    def spare(self) -> int:
        """How many more sequences could be sent now without delaying a needed call of no lower priority."""
        return self._scheduler.spare(self._clip)


class Limiter:
    """Keeps each server full, and no fuller than its cache can bear. For the tasks of one event loop."""

    def __init__(self, budget: Budget, replica: int = 0) -> None:
        """It begins with one server."""
        self._scheduler = Scheduler(budget)
        self.add(budget, replica)

    def add(self, budget: Budget, replica: int) -> None:
        """Of servers with equal loads, the one that came first gets the next clip."""
        self._scheduler.servers[replica] = ServerState(replica, budget)
        self._scheduler.rank_servers()

    def resize(self, budgets: Mapping[int, Budget]) -> None:
        """Give each server a new budget, by replica, and forget what was learned. No clip may be seated."""
        self._scheduler = Scheduler(next(iter(budgets.values())))
        for replica, budget in budgets.items():
            self.add(budget, replica)

    def set_standing(self, replica: int, standing: Standing) -> None:
        if (server := self._scheduler.servers[replica]).standing != standing:
            server.standing = standing
            self._scheduler.rank_servers()

    @asynccontextmanager
    async def seat(self, need: ClipNeed, priority: int = 0) -> AsyncGenerator[Seat]:
        """Wait until the clip may decode. It is admitted to a server with its first call, if any."""
        clip = ClipState(need, priority)
        self._scheduler.arrive(clip)
        try:
            await clip.entered.wait()
            yield Seat(self._scheduler, clip)
        finally:
            self._scheduler.leave(clip)

    def observe(self, load: Load, replica: int = 0) -> None:
        """Follow a reading of a server's metrics. About one a second suits the steps that it takes."""
        self._scheduler.servers[replica].observe(load)
        self._scheduler.dispatch()

    def statistics(self) -> LimiterStatistics:
        state = self._scheduler
        servers, limits = state.servers.values(), [server.limits for server in state.best]
        return LimiterStatistics(
            in_flight=state.in_flight,
            peak_in_flight=state.peak_in_flight,
            waiting_calls=state.waiting_calls,
            waiting_clips=len(state.door),
            decoding_clips=len(state.decoding),
            admitted_clips=state.admitted,
            kv_tokens=sum(server.kv_tokens for server in servers),
            cold_tokens=sum(server.cold_tokens for server in servers),
            media_bytes=state.media_bytes,
            sequence_limit=sum(each.sequences for each in limits),
            kv_limit=_total(each.kv_tokens for each in limits),
            prefill_limit=_total(each.prefill for each in limits),
            media_limit=state.media_limit,
            preemptions=sum(server.limits.preemptions for server in servers),
            waited=state.waits(),
        )


def _total(limits: Iterable[int | None]) -> int | None:
    return sum(filter(None, limits)) or None
