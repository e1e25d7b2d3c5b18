"""Who may send what, and when.

A clip passes two gates. At the *door* it waits until it may decode: its media must fit in memory, and only a
few clips of its priority or above may be past the door and not yet admitted. With its first call it waits for
*admission*: KV room for its largest prefix and one call, which it holds until it leaves, so that the server
does not evict it between turns.

Only then is its server chosen: the least loaded of those that can send that call at once. So no clip waits
for one server while another has room, and a fast server takes more clips. It stays there unless that server
fails and another is better off; then it goes back to the head of the clips that wait for admission.

Whenever anything changes, ``dispatch`` serves three lines in order, and stops at the first call that must
wait, so that small calls never overtake a large one for ever. Each server has the first two of its own:

1. admitted clips with nothing in flight, whose next call has its KV room already;
2. admitted clips that want one more call in flight, from spare room;
3. clips that wait for admission.

Each is a ``Line``, ordered by priority and then by arrival. The head of a later line also overtakes an
earlier line whose head has a lower priority. It holds that line up only while it waits for calls in flight
to end, and never for room that waiting clips hold. While a clip is between two calls, those of a lower
priority leave one sequence free for it, so that it does not wait again at every question.

There is no deadlock, because with nothing in flight the head of line 1 always goes, and with nobody
admitted the head of line 3 does, whatever their size. A prefix beyond the room that its clip holds counts
only while a call uses it, so nobody holds one while waiting for another. Nobody starves, because a line is
overtaken only a few times in a row, a clip is otherwise admitted only when no call waits in the first two
lines, and admitted clips end.

All state changes are synchronous. A waiter is granted its room *before* it wakes, and gives back whatever
it has in a ``finally`` that never awaits, so cancellation of any kind at any point leaks nothing.
"""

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

_RANK: dict[Standing, int] = {"up": 0, "testing": 0, "failing": 1, "silent": 2, "down": 2}
_GONE_WITH_REPLIES: tuple[Bottleneck, ...] = ("sequences", "prefill")
"""Neither holds a call back once nothing is in flight."""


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


class Scheduler:
    """All the state behind ``Limiter``, ``Seat`` and ``Permit``."""

    def __init__(self, budget: Budget) -> None:
        """The door's limits are this process's own, so of ``budget`` only those count."""
        self.media_limit, self.decode_ahead = budget.part(budget.media_bytes), budget.decode_ahead
        self.servers: dict[int, ServerState] = {}
        self.best: list[ServerState] = []
        """Those of the best standing, which alone are given calls."""
        self.shedding: list[ServerState] = []
        self.door, self.new = Line[ClipState](), Line[ClipState]()
        self.decoding: set[ClipState] = set()
        """Past the door, and not admitted."""
        self.admitted = self.waiting_calls = self.in_flight = self.media_bytes = 0
        self.peak_in_flight = 0
        self.blocked: tuple[Bottleneck, float] | None = None
        self.waited: dict[Bottleneck, float] = {}

    def rank_servers(self) -> None:
        servers = self.servers.values()
        best = min(_RANK[server.standing] for server in servers)
        self.best = [server for server in servers if _RANK[server.standing] == best]
        self.shedding = [each for each in servers if each not in self.best and each.standing != "silent"]
        self.dispatch()

    def arrive(self, clip: ClipState) -> None:
        self.door.join(clip, clip.priority)
        self.dispatch()

    def leave(self, clip: ClipState) -> None:
        clip.left = True
        if clip.entered.is_set():
            self.decoding.discard(clip)
            self.media_bytes -= clip.need.media_bytes
        else:
            self.door.leave(clip)
        if clip.server:
            self.admitted -= 1
            clip.server.dismiss(clip)
        self._update(clip)
        self.dispatch()

    def ask(self, call: Call) -> None:
        call.clip.waiting[call] = None
        self.waiting_calls += 1
        self._update(call.clip)
        self.dispatch()

    def finish(self, call: Call) -> None:
        clip = call.clip
        if call.flying and clip.server:
            self.in_flight -= call.need.sequences
            clip.server.finish(call)
        else:
            del clip.waiting[call]
            self.waiting_calls -= 1
        self._update(clip)
        self.dispatch()

    def spare(self, clip: ClipState) -> int:
        if clip.server:
            return clip.server.spare(clip)
        return 0 if self.new.has_any_from(clip.priority) else min(self.best, key=ServerState.load).spare(clip)

    def dispatch(self) -> None:
        for server in self.shedding:
            while server.idle:
                self._move(server.idle.newest, server)
        obstacles: dict[ServerState, Bottleneck | None] = {each: self._serve(each) for each in self.best}
        while self.new and (free := [s for s in self.best if not obstacles[s] and s.standing != "testing"]):
            server = min(free, key=ServerState.load)
            obstacles[server] = self._try(server, self.new) or self._serve(server)
        at_door = self._open_door()
        blocked = next((server for server in self.best if obstacles[server]), None)
        self._account(obstacles[blocked] if blocked else at_door)

    def _serve(self, server: ServerState) -> Bottleneck | None:
        """Send what its own clips have waiting, and what may overtake that."""
        while line := server.idle or server.busy:
            if urgent := self._overtaking(server, line):
                clip = urgent.head
                if not (obstacle := self._try(server, urgent)):
                    line.count_turn(clip)
                    continue
                if obstacle in _GONE_WITH_REPLIES:
                    return obstacle
            if obstacle := self._try(server, line):
                return obstacle
        return None

    def _overtaking(self, server: ServerState, line: Line[ClipState]) -> Line[ClipState] | None:
        """A later line whose head goes before this one's."""
        first = line
        for later in (server.busy,) if server.standing == "testing" else (server.busy, self.new):
            if later and later.head.priority > first.head.priority:
                first = later
        return first if first is not line and line.may_be_overtaken else None

    def _try(self, server: ServerState, line: Line[ClipState]) -> Bottleneck | None:
        """Send the first call of a line, or say why not."""
        clip = line.head
        if obstacle := server.obstacle(call := next(iter(clip.waiting))):
            server.limits.pressed |= obstacle == "sequences"
            return obstacle
        line.count_turn(clip)
        if clip.server is None:
            server.admit(clip)
            self.decoding.remove(clip)
            self.admitted += 1
        del clip.waiting[call]
        self.waiting_calls -= 1
        server.send(call)
        self.in_flight += call.need.sequences
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        self._update(clip)
        call.granted.set()
        return None

    def _move(self, clip: ClipState, server: ServerState) -> None:
        """It has nothing in flight. Its next server has none of its prefixes."""
        clip.server = None
        self.decoding.add(clip)
        self.admitted -= 1
        server.dismiss(clip)
        server.recount(clip)
        for prefix in clip.prefixes.values():
            prefix.tokens, prefix.answered, prefix.misses = 0, False, 0
        self._update(clip)
        self.new.move_to_front(clip)

    def _open_door(self) -> Bottleneck | None:
        while self.door:
            clip = self.door.head
            if (
                self.decoding or self.admitted
            ) and self.media_bytes + clip.need.media_bytes > self.media_limit:
                return "media_bytes"
            if sum(each.priority >= clip.priority for each in self.decoding) >= self.decode_ahead:
                return "decoding"
            self.door.count_turn(clip)
            self.door.leave(clip)
            self.decoding.add(clip)
            self.media_bytes += clip.need.media_bytes
            clip.entered.set()
        return None

    def _update(self, clip: ClipState) -> None:
        """Recount the KV tokens that a clip holds, and move it to the line where it now belongs."""
        line = None
        if clip.server:
            clip.server.recount(clip)
        if clip.waiting and not clip.left:
            line = clip.server.line_for(clip) if clip.server else self.new
        elif clip.server and not (clip.calls or clip.left):
            line = clip.server.resting
        if line is not clip.line:
            if clip.line is not None:
                clip.line.leave(clip)
            if line is not None:
                line.join(clip, clip.priority)
            clip.line = line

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
