"""One server's budget, and what each clip and call holds of it. ``admission`` decides who goes next."""

from collections import Counter, OrderedDict
from dataclasses import dataclass, field
from typing import TypeVar

import anyio

from ...contracts.calls import CallNeed, ClipNeed
from ...contracts.model import Load
from ..lines import Line
from .budget import Bottleneck, Budget, Standing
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
    priority: int
    entered: anyio.Event = field(default_factory=anyio.Event)
    waiting: "_Queue[Call]" = field(default_factory=_Queue["Call"])
    prefixes: dict[str, Prefix] = field(default_factory=dict[str, Prefix])
    refused: dict[int, CallNeed] = field(default_factory=dict[int, CallNeed])
    """By identity, since two calls may have equal needs."""
    line: "Line[ClipState] | None" = None
    server: "ServerState | None" = None
    """The one that has admitted it."""
    left: bool = False
    slot: int | None = None
    calls: int = 0
    live_prefix_tokens: int = 0
    tail_tokens: int = 0
    held: int = 0
    """KV tokens, as last counted in its server's total."""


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


class ServerState:
    """One server's budget, and what its clips hold of it."""

    def __init__(self, number: int, budget: Budget) -> None:
        self.number = number
        self.standing: Standing = "up"
        self.limits = Limits(budget)
        self.estimates = Estimates(budget.block_tokens)
        self.idle, self.busy = Line[ClipState](), Line[ClipState]()
        self.resting = Line[ClipState]()
        """Admitted, and between two calls."""
        self.in_flight_by_priority = Counter[int]()
        self.cold: _Queue[Call] = OrderedDict()
        self.free_slots = list(reversed(range(budget.part(budget.slots)))) if budget.slots else None
        self.alone: Call | None = None
        self.admitted = self.in_flight = self.retries_in_flight = 0
        self.kv_tokens = self.cold_tokens = self.last_tail = 0

    def load(self) -> float:
        return self.admitted / self.limits.sequences

    def admit(self, clip: ClipState) -> None:
        clip.server, clip.slot = self, self.free_slots.pop() if self.free_slots else None
        self.admitted += 1

    def dismiss(self, clip: ClipState) -> None:
        self.admitted -= 1
        if self.free_slots is not None and clip.slot is not None:
            self.free_slots.append(clip.slot)

    def observe(self, load: Load) -> None:
        computed = self.limits.observe(load, self.in_flight)
        while computed and self.cold:
            call = next(iter(self.cold))
            tokens = min(computed, call.cold_tokens)
            self._prefilled(call, tokens)
            computed -= tokens

    def spare(self, clip: ClipState) -> int:
        # A slot answers one call at a time, so there a guess can only delay the call that is needed.
        rivals_wait = self.idle.has_any_from(clip.priority) or self.busy.has_any_from(clip.priority)
        if self.free_slots is not None or rivals_wait:
            return 0
        taken = sum(count for each, count in self.in_flight_by_priority.items() if each >= clip.priority)
        spare = self.limits.sequences - taken - len(clip.waiting)
        if (limit := self.limits.kv_tokens) is not None:
            room = limit - self.kv_tokens - (0 if clip.server else self._reserve(clip))
            spare = min(spare, room // max(1, self.last_tail or clip.need.call_tokens))
        return max(0, spare)

    def obstacle(self, call: Call) -> Bottleneck | None:
        clip, need, limits = call.clip, call.need, self.limits
        if not clip.server and self.free_slots == []:
            return "slots"
        # A probe sent just after a second attempt could overtake it, and have it refused again.
        most = limits.safe_sequences if call.is_retry or self.retries_in_flight else limits.sequences
        kept_free = self.resting.has_any_from(clip.priority + 1)
        if self.in_flight and self.in_flight + need.sequences + kept_free > most:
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
        if clip.server and not clip.calls:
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

    def send(self, call: Call) -> None:
        clip, need, prefix = call.clip, call.need, call.prefix
        call.in_flight_then = self.in_flight = self.in_flight + need.sequences
        self.in_flight_by_priority[clip.priority] += need.sequences
        self.retries_in_flight += call.is_retry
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

    def finish(self, call: Call) -> None:
        clip, call.flying = call.clip, False
        self.in_flight -= call.need.sequences
        self.in_flight_by_priority[clip.priority] -= call.need.sequences
        if not self.in_flight_by_priority[clip.priority]:
            del self.in_flight_by_priority[clip.priority]
        self.retries_in_flight -= call.is_retry
        clip.calls -= 1
        clip.tail_tokens -= call.tail_tokens
        call.prefix.calls -= 1
        if not call.prefix.calls:
            clip.live_prefix_tokens -= call.prefix.tokens
        self._prefilled(call, call.cold_tokens)
        if self.alone is call:
            self.alone = None

    def _prefilled(self, call: Call, tokens: int) -> None:
        call.cold_tokens -= tokens
        self.cold_tokens -= tokens
        if not call.cold_tokens:
            self.cold.pop(call, None)

    def recount(self, clip: ClipState) -> None:
        """The KV tokens that a clip holds here."""
        held = self.estimates.prompt(clip.live_prefix_tokens) + clip.tail_tokens
        if clip.server is self and not clip.left:
            held = max(held, self._reserve(clip))
        self.kv_tokens += held - clip.held
        clip.held = held

    def line_for(self, clip: ClipState) -> Line[ClipState] | None:
        if not clip.calls:
            return self.idle
        # A clip that waits only for its own call stands in no line, so that it holds up nobody else.
        prefix = next(iter(clip.waiting)).prefix
        warming = self.estimates.first_call_alone and prefix.calls and not prefix.answered
        return None if warming or self.free_slots is not None else self.busy
