"""A small model of vLLM's scheduler, for trio's virtual clock.

It keeps what decides throughput: a token budget for each step, chunked prefill, running sequences before
waiting ones, a cache of whole blocks that are hittable once scheduled and evicted least recently used first,
and preemption of the newest sequence. It leaves out the encoder's own budget and cache.
"""

import itertools
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass, field

import trio
import trio.testing

from cliphive.actors.limiter import Budget, Limiter, LimiterStatistics
from cliphive.contracts.calls import CallNeed, ClipNeed
from cliphive.contracts.model import Load, Usage


@dataclass(frozen=True, kw_only=True)
class Machine:
    kv_tokens: int
    block_tokens: int = 16
    max_sequences: int = 256
    batched_tokens: int = 2048
    step_seconds: float = 0.02
    """Reading the weights, once a step."""
    token_seconds: float = 1.5e-4
    """Computing one token."""
    context_seconds: float = 2e-7
    """Reading one token of one decoding sequence's KV cache."""


@dataclass(eq=False)
class _Sequence:
    number: int
    prefix: object
    prefix_tokens: int
    prompt_tokens: int
    output_tokens: int
    generated: int = 0
    computed: int = 0
    cached: int | None = None
    blocks: list = field(default_factory=list)
    done: trio.Event = field(default_factory=trio.Event)

    @property
    def length(self):
        return self.prompt_tokens + self.generated


class SimulatedServer:
    def __init__(self, machine):
        self.machine = machine
        self.preemptions = self.prompt_tokens = self.cached_tokens = self.generated_tokens = 0
        self.longest_silence = 0.0
        """The longest that any request waited for its reply."""
        self._blocks = machine.kv_tokens // machine.block_tokens
        self._users = Counter()
        self._evictable = OrderedDict()
        self._running, self._waiting = [], deque()
        self._numbers = itertools.count()
        self._work = trio.Event()

    def load(self):
        return Load(
            running=len(self._running),
            waiting=len(self._waiting),
            preemptions=self.preemptions,
            prompt_tokens=self.prompt_tokens,
            cached_tokens=self.cached_tokens,
            generated_tokens=self.generated_tokens,
        )

    async def complete(self, prefix, prefix_tokens, tail_tokens, output_tokens):
        prompt = prefix_tokens + tail_tokens
        if self._count(prompt + output_tokens) > self._blocks:
            raise ValueError("this request can never fit the KV cache")
        sequence = _Sequence(next(self._numbers), prefix, prefix_tokens, prompt, output_tokens)
        self._waiting.append(sequence)
        self._work.set()
        sent = trio.current_time()
        await sequence.done.wait()
        self.longest_silence = max(self.longest_silence, trio.current_time() - sent)
        return Usage(prompt_tokens=prompt, cached_tokens=sequence.cached, completion_tokens=output_tokens)

    async def run(self):
        machine = self.machine
        while True:
            if not self._running and not self._waiting:
                self._work = trio.Event()
                await self._work.wait()
            batch = self._schedule()
            context = sum(sequence.length for sequence, tokens in batch.items() if tokens == 1)
            await trio.sleep(
                machine.step_seconds
                + machine.token_seconds * sum(batch.values())
                + machine.context_seconds * context
            )
            for sequence, tokens in batch.items():
                self._advance(sequence, tokens)

    def _schedule(self):
        batch, budget, preemptions = {}, self.machine.batched_tokens, self.preemptions
        for sequence in self._running:  # Preemption pops from the end, which ends this loop sooner.
            if not (tokens := min(sequence.length - sequence.computed, budget)):
                break
            while sequence.blocks and not self._grow(sequence, sequence.computed + tokens):
                victim = self._running.pop()
                self._free(victim)
                self._waiting.appendleft(victim)
                self.preemptions += 1
            if sequence.blocks:
                batch[sequence] = tokens
                budget -= tokens
        while self._waiting and budget and self.preemptions == preemptions:
            sequence = self._waiting[0]
            if len(self._running) >= self.machine.max_sequences or not self._admit(sequence):
                break
            self._running.append(self._waiting.popleft())
            batch[sequence] = min(sequence.length - sequence.computed, budget)
            budget -= batch[sequence]
            self._grow(sequence, sequence.computed + batch[sequence])
        return batch

    def _admit(self, sequence):
        """Take the cached blocks, if the whole prompt will then fit."""
        size = self.machine.block_tokens
        names = (self._name(sequence, index) for index in range((sequence.length - 1) // size))
        hits = list(itertools.takewhile(lambda name: name in self._users or name in self._evictable, names))
        shared = sum(name in self._users for name in hits)
        if len(self._users) + self._count(sequence.length) - shared > self._blocks:
            return False
        for name in hits:
            self._take(sequence, name)
        sequence.computed = len(hits) * size
        if sequence.cached is None:
            sequence.cached = sequence.computed
        return True

    def _grow(self, sequence, tokens):
        indices = range(len(sequence.blocks), self._count(tokens))
        if len(self._users) + len(indices) > self._blocks:
            return False
        for index in indices:
            self._take(sequence, self._name(sequence, index))
            if len(self._users) + len(self._evictable) > self._blocks:
                self._evictable.popitem(last=False)
        return True

    def _advance(self, sequence, tokens):
        sequence.computed += tokens
        if sequence.computed < sequence.length:
            return
        if not sequence.generated:
            self.prompt_tokens += sequence.prompt_tokens
            self.cached_tokens += sequence.cached
        sequence.generated += 1
        self.generated_tokens += 1
        if sequence.generated >= sequence.output_tokens:
            self._running.remove(sequence)
            self._free(sequence)
            sequence.done.set()

    def _take(self, sequence, name):
        self._evictable.pop(name, None)
        self._users[name] += 1
        sequence.blocks.append(name)

    def _free(self, sequence):
        """Last block first, so that a prefix is evicted from its end. A part-filled block is not kept."""
        full = sequence.computed // self.machine.block_tokens
        for index, name in reversed(list(enumerate(sequence.blocks))):
            self._users[name] -= 1
            if not self._users[name]:
                del self._users[name]
                if index < full:
                    self._evictable[name] = None
        sequence.blocks, sequence.computed = [], 0

    def _name(self, sequence, index):
        shared = (index + 1) * self.machine.block_tokens <= sequence.prefix_tokens
        return ("prefix", sequence.prefix, index) if shared else ("own", sequence.number, index)

    def _count(self, tokens):
        return -(-tokens // self.machine.block_tokens)


@dataclass(frozen=True, kw_only=True)
class Job:
    clips: int
    questions: int
    prefix_tokens: int
    tail_tokens: int
    output_tokens: int
    at_once: int = 1
    """Questions of one clip that may be in flight together."""
    decode_seconds: float = 0.0
    """The client's, once a clip, on each of ``decode_threads``."""
    decode_threads: int = 4
    upload_seconds: float = 0.0
    """Upload and unpacking, for each request."""
    guess: float = 1.0
    """The client's estimate of the prefix, over the truth."""

    def least_computed(self, block_tokens):
        """Prompt tokens, if each clip's whole blocks are computed once."""
        reused = self.prefix_tokens // block_tokens * block_tokens * (self.questions - 1)
        return self.clips * (self.questions * (self.prefix_tokens + self.tail_tokens) - reused)


@dataclass(frozen=True)
class Outcome:
    seconds: float
    computed: int
    preemptions: int
    longest_silence: float
    limiter: LimiterStatistics | None


def simulate(machine, client, job, *arguments):
    """Run one of the clients below against a fresh server."""

    async def main():
        server = SimulatedServer(machine)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(server.run)
            statistics = await client(server, job, *arguments)
            nursery.cancel_scope.cancel()
        computed = server.prompt_tokens - server.cached_tokens
        return Outcome(trio.current_time(), computed, server.preemptions, server.longest_silence, statistics)

    return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


async def _ask(server, job, clip):
    await trio.sleep(job.upload_seconds)
    return await server.complete(clip, job.prefix_tokens, job.tail_tokens, job.output_tokens)


async def _pool(workers, items, work):
    items = iter(items)

    async def worker():
        for item in items:
            await work(item)

    async with trio.open_nursery() as nursery:
        for _ in range(workers):
            nursery.start_soon(worker)


async def clip_workers(server, job, workers):
    """Each worker takes a clip and asks its questions in turn."""

    async def work(clip):
        for _ in range(job.questions):
            await _ask(server, job, clip)

    await _pool(workers, range(job.clips), work)


async def in_order(server, job, workers, clips):
    """A pool that sends one request for each entry of ``clips``."""
    await _pool(workers, clips, lambda clip: _ask(server, job, clip))


async def limited(server, job, budget: Budget):
    """Every clip at once, held back by the real limiter, which reads the metrics once a second."""
    limiter = Limiter(budget)
    threads = trio.CapacityLimiter(job.decode_threads)
    guess = round(job.prefix_tokens * job.guess)
    need = CallNeed(prefix="video", prefix_tokens=guess, tail_tokens=job.tail_tokens, max_tokens=4096)

    async def work(clip):
        room = ClipNeed(prefix_tokens=guess, call_tokens=job.tail_tokens + 256, media_bytes=2**20)
        async with limiter.seat(room) as seat:

            async def ask(_):
                async with seat.call(need) as permit:
                    permit.settle(await _ask(server, job, clip))

            async with threads:
                await trio.sleep(job.decode_seconds)
            await _pool(job.at_once, range(job.questions), ask)

    async def watch():
        while True:
            limiter.observe(server.load())
            await trio.sleep(1)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(watch)
        await _pool(job.clips, range(job.clips), work)
        nursery.cancel_scope.cancel()
    return limiter.statistics()
