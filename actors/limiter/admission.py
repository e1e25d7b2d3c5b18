"""Who may send what, and when.

A clip passes two gates, each first come, first served. At the *door* it waits until it may decode: its
media must fit in memory, and only a few clips may be past the door and not yet admitted. With its first
call it waits for *admission*: KV room for its largest prefix and one call, which it holds until it leaves,
so that the server does not evict it between turns.

Whenever anything changes, ``dispatch`` serves three lines in order, and stops at the first call that must
wait, so that small calls never overtake a large one for ever:

1. admitted clips with nothing in flight, whose next call has its KV room already;
2. admitted clips that want one more call in flight, from spare room;
3. clips that wait for admission.

There is no deadlock, because with nothing in flight the head of line 1 always goes, and with nobody
admitted the head of line 3 does, whatever their size. A prefix beyond the room that its clip holds counts
only while a call uses it, so nobody holds one while waiting for another. Nobody starves, because no clip is
admitted while a call waits in the first two lines, and admitted clips end.

All state changes are synchronous. A waiter is granted its room *before* it wakes, and gives back whatever
it has in a ``finally`` that never awaits, so cancellation of any kind at any point leaks nothing.
"""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import TypeVar

import anyio

from ...contracts.calls import CallNeed, ClipNeed
from ...contracts.model import Load
from .budget import Bottleneck, Budget
from .feedback import Estimates, Limits

_T = TypeVar("_T")
_Queue = OrderedDict[_T, None]
"""A queue that anyone can leave in constant time."""


@dataclass(slots=True)
class Prefix:
    tokens: int = 0
    """The longest that has been sent under its name."""
    calls: int = 0
    answered: bool = False
    misses: int = 0


@dataclass(slots=True, eq=False)
class ClipState:
    need: ClipNeed
    entered: anyio.Event = field(default_factory=anyio.Event)
    waiting: "_Queue[Call]" = field(default_factory=_Queue["Call"])
    prefixes: dict[str, Prefix] = field(default_factory=dict[str, Prefix])
    refused: dict[int, CallNeed] = field(default_factory=dict[int, CallNeed])
    """By identity, since two calls may have equal needs."""
    line: "_Queue[ClipState] | None" = None
    admitted: bool = False
    left: bool = False
    slot: int | None = None
    calls: int = 0
    live_prefix_tokens: int = 0
    tail_tokens: int = 0
    held: int = 0
    """KV tokens, as last counted in the limiter's total."""


@dataclass(slots=True, eq=False)
class Call:
    clip: ClipState
    need: CallNeed
    prefix: Prefix
    is_retry: bool
    granted: anyio.Event = field(default_factory=anyio.Event)
    flying: bool = False
    sent_at: float = 0.0
    in_flight_then: int = 0
    tail_tokens: int = 0
    cold_tokens: int = 0
    after_a_reply: bool = False


class Scheduler:
    """All the state behind ``Limiter``, ``Seat`` and ``Permit``."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.limits = Limits(budget)
        self.estimates = Estimates(budget.block_tokens)
        self.door: _Queue[ClipState] = OrderedDict()
        self.idle: _Queue[ClipState] = OrderedDict()
        self.busy: _Queue[ClipState] = OrderedDict()
        self.new: _Queue[ClipState] = OrderedDict()
        self.cold: _Queue[Call] = OrderedDict()
        self.free_slots = list(reversed(range(budget.part(budget.slots)))) if budget.slots else None
        self.alone: Call | None = None
        self.entered = self.admitted = self.waiting_calls = 0
        self.in_flight = self.kv_tokens = self.cold_tokens = self.media_bytes = 0
        self.peak_in_flight = self.peak_admitted = self.retries_in_flight = 0
        self.last_tail = 0
        self.blocked: tuple[Bottleneck, float] | None = None
        self.waited: dict[Bottleneck, float] = {}

    def arrive(self, clip: ClipState) -> None:
        self.door[clip] = None
        self.dispatch()

    def leave(self, clip: ClipState) -> None:
        clip.left = True
        if clip.entered.is_set():
            self.entered -= 1
            self.media_bytes -= clip.need.media_bytes
        else:
            del self.door[clip]
        if clip.admitted:
            self.admitted -= 1
        if self.free_slots is not None and clip.slot is not None:
            self.free_slots.append(clip.slot)
        self._update(clip)
        self.dispatch()

    def ask(self, call: Call) -> None:
        call.clip.waiting[call] = None
        self.waiting_calls += 1
        self._update(call.clip)
        self.dispatch()

    def finish(self, call: Call) -> None:
        clip = call.clip
        if call.flying:
            call.flying = False
            self.in_flight -= call.need.sequences
            self.retries_in_flight -= call.is_retry
            clip.calls -= 1
            clip.tail_tokens -= call.tail_tokens
            call.prefix.calls -= 1
            if not call.prefix.calls:
                clip.live_prefix_tokens -= call.prefix.tokens
            self._prefilled(call, call.cold_tokens)
            if self.alone is call:
                self.alone = None
        else:
            del clip.waiting[call]
            self.waiting_calls -= 1
        self._update(clip)
        self.dispatch()

    def observe(self, load: Load) -> None:
        computed = self.limits.observe(load, self.in_flight)
        while computed and self.cold:
            call = next(iter(self.cold))
            tokens = min(computed, call.cold_tokens)
            self._prefilled(call, tokens)
            computed -= tokens
        self.dispatch()

    def spare(self, clip: ClipState) -> int:
        # A slot answers one call at a time, so there a guess can only delay the call that is needed.
        if self.free_slots is not None or self.idle or self.busy or (self.new and not clip.admitted):
            return 0
        spare = self.limits.sequences - self.in_flight - len(clip.waiting)
        if (limit := self.limits.kv_tokens) is not None:
            room = limit - self.kv_tokens - (0 if clip.admitted else self._reserve(clip))
            spare = min(spare, room // max(1, self.last_tail or clip.need.call_tokens))
        return max(0, spare)

    def dispatch(self) -> None:
        blocked: Bottleneck | None = None
        while not blocked and (line := self.idle or self.busy or self.new):
            call = next(iter(next(iter(line)).waiting))
            if not (blocked := self._obstacle(call)):
                self._send(call)
        self.limits.pressed |= blocked == "sequences"
        at_door = self._open_door()
        self._account(blocked or at_door)

    def _open_door(self) -> Bottleneck | None:
        while self.door:
            clip = next(iter(self.door))
            if self.entered and self.media_bytes + clip.need.media_bytes > self.limits.media_bytes:
                return "media_bytes"
            if self.entered - self.admitted >= self.budget.decode_ahead:
                return "decoding"
            del self.door[clip]
            self.entered += 1
            self.media_bytes += clip.need.media_bytes
            clip.entered.set()
        return None

    def _obstacle(self, call: Call) -> Bottleneck | None:
        clip, need, limits = call.clip, call.need, self.limits
        if not clip.admitted and self.free_slots == []:
            return "slots"
        # A probe sent just after a second attempt could overtake it, and have it refused again.
        most = limits.safe_sequences if call.is_retry or self.retries_in_flight else limits.sequences
        if self.in_flight and self.in_flight + need.sequences > most:
            return "sequences"
        if (limit := limits.kv_tokens) is not None and not self._fits(call, limit):
            return "kv_tokens"
        cold = self.estimates.prompt(need.prefix_tokens - call.prefix.tokens)
        if limits.prefill and cold > 0 and self.cold_tokens and self.cold_tokens + cold > limits.prefill:
            return "prefill"
        return None

    def _fits(self, call: Call, limit: int) -> bool:
        clip = call.clip
        if self.alone:
            return False
        if clip.admitted and not clip.calls:
            # Even if the estimates have since grown: else clips that fill the cache would take turns.
            return not self.in_flight or self._size(call) <= limit
        live = call.prefix.tokens if call.prefix.calls else 0
        prefixes = clip.live_prefix_tokens - live + max(call.prefix.tokens, call.need.prefix_tokens)
        used = self.estimates.prompt(prefixes) + clip.tail_tokens + self.estimates.tail(call.need)
        more = max(used, self._reserve(clip)) - clip.held
        return more <= 0 or self.kv_tokens + more <= limit or not self.admitted

    def _size(self, call: Call) -> int:
        return self.estimates.prompt(call.need.prefix_tokens) + self.estimates.tail(call.need)

    def _reserve(self, clip: ClipState) -> int:
        return self.estimates.prompt(clip.need.prefix_tokens) + clip.need.call_tokens

    def _send(self, call: Call) -> None:
        clip, need, prefix = call.clip, call.need, call.prefix
        if not clip.admitted:
            clip.admitted = True
            self.admitted += 1
            self.peak_admitted = max(self.peak_admitted, self.admitted)
            if self.free_slots:
                clip.slot = self.free_slots.pop()
        del clip.waiting[call]
        self.waiting_calls -= 1
        call.in_flight_then = self.in_flight = self.in_flight + need.sequences
        self.retries_in_flight += call.is_retry
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        longer = max(0, need.prefix_tokens - prefix.tokens)
        prefix.tokens += longer
        clip.live_prefix_tokens += longer if prefix.calls else prefix.tokens
        prefix.calls += 1
        clip.calls += 1
        call.tail_tokens = self.estimates.tail(need)
        clip.tail_tokens += call.tail_tokens
        self.last_tail = call.tail_tokens // need.sequences
        call.cold_tokens = self.estimates.prompt(longer)
        if call.cold_tokens:
            self.cold[call] = None
            self.cold_tokens += call.cold_tokens
        if (limit := self.limits.kv_tokens) is not None and self._size(call) > limit:
            self.alone = call
        call.flying, call.sent_at, call.after_a_reply = True, anyio.current_time(), prefix.answered
        self._update(clip)
        call.granted.set()

    def _prefilled(self, call: Call, tokens: int) -> None:
        call.cold_tokens -= tokens
        self.cold_tokens -= tokens
        if not call.cold_tokens:
            self.cold.pop(call, None)

    def _update(self, clip: ClipState) -> None:
        """Recount the KV tokens that a clip holds, and move it to the line where it now belongs."""
        held = self.estimates.prompt(clip.live_prefix_tokens) + clip.tail_tokens
        if clip.admitted and not clip.left:
            held = max(held, self._reserve(clip))
        self.kv_tokens += held - clip.held
        clip.held = held
        if (line := self._line_for(clip)) is not clip.line:
            if clip.line is not None:
                del clip.line[clip]
            if line is not None:
                line[clip] = None
            clip.line = line

    def _line_for(self, clip: ClipState) -> _Queue[ClipState] | None:
        if not clip.waiting or clip.left:
            return None
        if not clip.admitted:
            return self.new
        if not clip.calls:
            return self.idle
        # A clip that waits only for its own call stands in no line, so that it holds up nobody else.
        prefix = next(iter(clip.waiting)).prefix
        warming = self.estimates.first_call_alone and prefix.calls and not prefix.answered
        return None if warming or self.free_slots is not None else self.busy

    def _account(self, cause: Bottleneck | None) -> None:
        if cause != (self.blocked and self.blocked[0]):
            self.waited = self.waits()
            self.blocked = cause and (cause, anyio.current_time())

    def waits(self) -> dict[Bottleneck, float]:
        waited = self.waited.copy()
        if self.blocked:
            cause, since = self.blocked
            waited[cause] = waited.get(cause, 0.0) + anyio.current_time() - since
        return waited
