"""How the budgets and the estimates follow what the server does. Nothing here waits or reads a clock."""

import math

from ...contracts.calls import CallNeed
from ...contracts.model import Load, Usage
from .budget import Budget

FIRST_SEQUENCES = 32
MOST_SEQUENCES = 1024
"""vLLM's largest default."""
MOST_BLIND_SEQUENCES = 256
"""For a server with no metrics."""
SHORT_QUEUE = 8
"""A queue this long costs nothing, and keeps the server fed between our calls."""
KV_HEADROOM = 0.95
PREFILL_STEPS = 64
"""Steps of prefill that may be outstanding: some 20 s, against the 100 s that a proxy allows."""
SMALLEST_STEP = 2048
"""vLLM's smallest default ``max_num_batched_tokens``, for a server that we did not launch."""
FIRST_OUTPUT = 256
LEAST_PATIENCE, MOST_PATIENCE = 4, 64
CACHEABLE_TOKENS = 256
"""A shorter prefix may not fill one cache block, so a miss on it says nothing."""


class Limits:
    """The current size of each budget.

    Sequences have two limits that move apart, so that good news of one kind cannot undo bad news of the
    other: how many the server *accepts* without refusing, and how many are *useful* before they only queue.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        known = min(filter(None, (budget.sequences, budget.slots)), default=None)
        self._ceiling = budget.part(known or MOST_SEQUENCES)
        self._useful = budget.part(known or FIRST_SEQUENCES)
        self._accepted = self._ceiling
        self._proven = self._ceiling
        self._kv_scale = KV_HEADROOM
        step = budget.batched_tokens or (SMALLEST_STEP if budget.kv_tokens else None)
        self.prefill = step and budget.part(step * PREFILL_STEPS)
        self.preemptions = 0
        self.pressed = False
        """Set by the limiter when a call waits for a sequence: only a limit that binds is worth raising."""
        self._last: Load | None = None
        self._long_queues = 0
        self._patience = LEAST_PATIENCE
        self._probing = False
        self._round_replies = 0
        self._round_seconds = 0.0
        self._best_seconds = math.inf

    @property
    def sequences(self) -> int:
        return min(self._useful, self._accepted)

    @property
    def safe_sequences(self) -> int:
        """The limit for a call that was refused before, so that it is never the one to probe for more."""
        return min(self._useful, self._proven)

    @property
    def kv_tokens(self) -> int | None:
        whole = self._budget.kv_tokens
        return whole and self._budget.part(whole * self._kv_scale)

    def refused(self, others: int) -> None:
        """A call was turned away while ``others`` sequences were in flight, so that many is the most to try.

        Halving would take five rounds of refusals to get from 32 to a server that takes one call, and a
        call has only so many attempts. This gets there within the first round.
        """
        self._proven = self._accepted = max(1, min(self._accepted, others))
        if not others:
            self._patience = LEAST_PATIENCE  # Not about concurrency at all.
        elif self._probing:
            self._patience = min(2 * self._patience, MOST_PATIENCE)
        self._probing = False
        self._round_replies, self._round_seconds = 0, 0.0

    def replied(self, sequences: int, seconds: float, in_flight_then: int) -> None:
        """After each full round of replies with no refusal, try a quarter more."""
        self._proven = max(self._proven, min(in_flight_then, self._accepted))
        self._round_replies += sequences
        self._round_seconds += seconds * sequences
        if self._round_replies < max(self.sequences, self._patience):
            return
        mean = self._round_seconds / self._round_replies
        self._round_replies, self._round_seconds = 0, 0.0
        self._best_seconds = min(self._best_seconds, mean)
        if self._probing:
            self._patience = LEAST_PATIENCE
        # Each probe past a real limit costs some call an attempt, so failed ones come ever more rarely.
        self._probing = self._accepted <= self._useful and self._accepted < self._ceiling
        if self._probing:
            self._accepted = _grown(self._accepted, 1.25, self._ceiling)
        elif self._last is None and self.pressed and mean < 1.2 * self._best_seconds:
            # With no metrics, a queue shows only as replies that slow down when more are sent.
            most = max(self._useful, min(self._ceiling, self._budget.part(MOST_BLIND_SEQUENCES)))
            self._useful = _grown(self._useful, 1.25, most)
            self.pressed = False

    def observe(self, load: Load, in_flight: int) -> int:
        """Follow one reading. Returns our share of the prompt tokens computed since the one before."""
        last, self._last = self._last or load, load
        preempted = max(0, load.preemptions - last.preemptions)  # A restart resets the totals.
        self.preemptions += preempted
        if not self._budget.fixed:
            self._resize(load, preempted, in_flight)
        self.pressed = False
        computed = (load.prompt_tokens - load.cached_tokens) - (last.prompt_tokens - last.cached_tokens)
        return max(0, int(computed * self._budget.share))

    def _resize(self, load: Load, preempted: int, in_flight: int) -> None:
        share = self._budget.share
        if preempted:
            self._kv_scale = max(0.2, 0.85 * self._kv_scale)
        else:
            self._kv_scale = min(KV_HEADROOM, self._kv_scale + 0.01)
        # Calls also queue behind a prefill, which passes. Only a queue that lasts says that we send too many.
        excess = load.waiting - max(SHORT_QUEUE, load.running // 2)
        self._long_queues = self._long_queues + 1 if excess > 0 else 0
        used = min(self._useful, in_flight)
        if preempted and self._budget.kv_tokens is None and in_flight:
            self._useful = max(1, used * 3 // 4)
        elif self._long_queues >= 3 and in_flight:
            floor = min(self._useful, self._budget.part(SHORT_QUEUE))
            self._useful = max(floor, used - math.ceil(min(excess * share / 2, used / 4)))
        elif self.pressed and load.waiting <= SHORT_QUEUE // 2 and 2 * load.running * share >= used:
            # Calls that the API process is still unpacking are neither running nor waiting. When most of
            # ours are there, that process is the bottleneck and more would not help.
            self._useful = _grown(self._useful, 1.5, self._ceiling)


def _grown(size: int, factor: float, most: int) -> int:
    return min(math.ceil(size * factor), most)


class Estimates:
    """Token counts as the server sees them, and how its prefix cache behaves, both learned from ``usage``."""

    def __init__(self, block_tokens: int | None) -> None:
        self._block = block_tokens or 16
        self._counted = self._guessed = 1.0
        self._outputs: dict[int, float] = {}
        self._no_cache = False
        self.first_call_alone = False
        """The server's cache fills only once a call is done, so calls sent together each pay in full."""

    def prompt(self, guess: int) -> int:
        return round(guess * self._counted / self._guessed)

    def tail(self, need: CallNeed) -> int:
        """The KV tokens that a call takes beyond its prefix."""
        output = self._outputs.get(need.max_tokens, min(need.max_tokens, FIRST_OUTPUT))
        return need.sequences * (self.prompt(need.tail_tokens) + round(output) + self._block)

    def learn(self, need: CallNeed, usage: Usage) -> None:
        if usage.prompt_tokens and (guess := need.prefix_tokens + need.tail_tokens):
            self._counted = 0.9 * self._counted + usage.prompt_tokens
            self._guessed = 0.9 * self._guessed + guess
        if usage.completion_tokens is not None:
            # The cap tells kinds of call apart: a scene table is far longer than an answer.
            output = min(max(0, usage.completion_tokens) / need.sequences, need.max_tokens)
            mean = self._outputs.get(need.max_tokens, min(need.max_tokens, FIRST_OUTPUT))
            self._outputs[need.max_tokens] = 0.8 * mean + 0.2 * output

    def missed(self, need: CallNeed, usage: Usage) -> bool:
        """Whether the server says that it computed a prefix which it could have cached."""
        prefix = self.prompt(need.prefix_tokens)
        return usage.cached_tokens is not None and prefix >= max(CACHEABLE_TOKENS, 2 * usage.cached_tokens)

    def paid_twice(self, *, after_a_reply: bool) -> None:
        """A prefix was computed again. If waiting for its first reply did not help, nothing will."""
        self._no_cache |= after_a_reply and self.first_call_alone
        if self._no_cache or not after_a_reply:
            self.first_call_alone = not self._no_cache
