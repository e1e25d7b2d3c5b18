"""The limiter as its users see it: a seat for each clip, and a permit for each attempt at a call."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

import anyio

from ...contracts.calls import CallNeed, ClipNeed
from ...contracts.model import Load, Usage
from .admission import Call, ClipState, Prefix, Scheduler
from .budget import Budget, LimiterStatistics


class Permit:
    """Permission to send one request. Call ``settle`` after a reply, or ``push_back`` after a 429."""

    def __init__(self, scheduler: Scheduler, call: Call) -> None:
        self._scheduler = scheduler
        self._call = call

    @property
    def slot(self) -> int | None:
        """The llama-server slot that holds this clip, counted from 0 within this shard's share."""
        return self._call.clip.slot

    def settle(self, usage: Usage) -> None:
        """The server replied, and counted this."""
        call, estimates = self._call, self._scheduler.estimates
        seconds = anyio.current_time() - call.sent_at
        self._scheduler.limits.replied(call.need.sequences, seconds, call.in_flight_then)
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
        self._scheduler.limits.refused(self._scheduler.in_flight - call.need.sequences * call.flying)


class Seat:
    """One clip's place. All its calls end before it is left."""

    def __init__(self, scheduler: Scheduler, clip: ClipState) -> None:
        self._scheduler = scheduler
        self._clip = clip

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
            yield Permit(self._scheduler, call)
        finally:
            self._scheduler.finish(call)

    def spare(self) -> int:
        """How many more sequences could be sent now without delaying a call that is needed."""
        return self._scheduler.spare(self._clip)


class Limiter:
    """Keeps a server full, and no fuller than its cache can bear. For the tasks of one event loop."""

    def __init__(self, budget: Budget) -> None:
        self._scheduler = Scheduler(budget)

    @asynccontextmanager
    async def seat(self, need: ClipNeed) -> AsyncGenerator[Seat]:
        """Wait until the clip may decode. It is admitted to the server with its first call, if any."""
        clip = ClipState(need)
        self._scheduler.arrive(clip)
        try:
            await clip.entered.wait()
            yield Seat(self._scheduler, clip)
        finally:
            self._scheduler.leave(clip)

    def observe(self, load: Load) -> None:
        """Follow a reading of the server's metrics. About one a second suits the steps that it takes."""
        self._scheduler.observe(load)

    def statistics(self) -> LimiterStatistics:
        state, limits = self._scheduler, self._scheduler.limits
        return LimiterStatistics(
            in_flight=state.in_flight,
            peak_in_flight=state.peak_in_flight,
            waiting_calls=state.waiting_calls,
            waiting_clips=len(state.door),
            decoding_clips=state.entered - state.admitted,
            admitted_clips=state.admitted,
            peak_admitted_clips=state.peak_admitted,
            kv_tokens=state.kv_tokens,
            cold_tokens=state.cold_tokens,
            media_bytes=state.media_bytes,
            sequence_limit=limits.sequences,
            kv_limit=limits.kv_tokens,
            prefill_limit=limits.prefill,
            media_limit=limits.media_bytes,
            push_backs=limits.push_backs,
            preemptions=limits.preemptions,
            waited=state.waits(),
        )
