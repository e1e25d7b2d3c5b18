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

import anyio

from ..lines import Line
from .budget import Bottleneck, Budget, Standing
from .server_state import Call, ClipState, ServerState

_RANK: dict[Standing, int] = {"up": 0, "testing": 0, "failing": 1, "silent": 2, "down": 2}
_GONE_WITH_REPLIES: tuple[Bottleneck, ...] = ("sequences", "prefill")
"""Neither holds a call back once nothing is in flight."""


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
