"""One clip's calls: replayed from the journal, or sent through the limiter and recorded."""

from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial

import anyio
import msgspec

from ..contracts.base import digest
from ..contracts.calls import CallNeed
from ..contracts.errors import AccessDenied, CallError, cause_chain
from ..contracts.events import CallAbandoned, JoltFound, typed
from ..contracts.media import ClipInfo, Jolt, MediaSpec
from ..contracts.model import Completion, Request, Usage
from ..contracts.profile import Profile
from ..contracts.records import CallRecord, FailureRecord, Record, SceneRecord
from ..serve import video
from ..serve.model.tokens import media_tokens, text_tokens
from ..serve.retry import with_retries
from .clock import ClipClock
from .frames import ClipFrames, Decoder
from .index import jolt_key, refusal_key
from .limiter import Permit, Seat
from .pool import Pool
from .recorder import Listener, Recorder
from .supervisors.availability import DRAIN_SECONDS
from .supervisors.pod import Server
from .supervisors.spend import Spend
from .supervisors.suspects import Call, ClipTry
from .tasks import Turns, open_nursery


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """What all clips of a run share on their way to the model."""

    pool: Pool
    recorder: Recorder
    decoder: Decoder
    profile: Profile
    model_key: str
    """A hash of the model and of all in its profile that decides a reply."""
    call_timeout: float
    clip_deadline: float
    condition: str = ""
    shard: int | None = None
    shards: int = 1
    own_spend: Spend | None = None
    """A sharer's own dollars, which the pool counts too."""
    priority: int = 0

    def at(self, priority: int) -> "RunContext":
        """For a clip with that priority."""
        return replace(self, priority=priority, decoder=replace(self.decoder, priority=priority))

    def charge(self, enter: Callable[[Spend], None]) -> None:
        if self.own_spend is None:
            return enter(self.pool.spend)
        enter(self.own_spend)
        with self.pool.spend.for_sharer():
            return enter(self.pool.spend)

    def slot(self, server: Server, own: int | None) -> int | None:
        """Shards on one llama-server each begin at a slot of their own."""
        slots = server.info.slots or 1
        return None if own is None else ((self.shard or 0) * max(1, slots // self.shards) + own) % slots


def call_key(model_key: str, request: Request, media: str | None, sample: int) -> str:
    """The hash of all that decides one sample."""
    return digest(model_key, msgspec.structs.replace(request, ahead=False), media, sample)


@dataclass
class _Samples:
    """Samples with consecutive indices, which one request can ask for, and how that has gone."""

    request: Request
    media: MediaSpec | None
    keys: dict[int, str]
    samples: range
    attempts: int = 0
    queue_seconds: float = 0.0
    server_seconds: float = 0.0
    error: CallError | None = None
    server: str = ""
    """The address of its latest attempt."""


class ClipCalls:
    """The ``Calls`` of one clip."""

    def __init__(
        self, context: RunContext, clip: str, seat: Seat, clock: ClipClock, listener: Listener | None
    ) -> None:
        self._context, self._clip, self._seat, self._clock = context, clip, seat, clock
        self._listener, self.this_try = listener, ClipTry(clip, seat)
        self._frames = ClipFrames(
            context.decoder, context.pool, context.profile, context.recorder, clock, self.append
        )
        self._asking = Turns()
        self._refused_by: set[int] = set()

    def spare(self) -> int:
        return self._seat.spare()

    def release(self, media: MediaSpec) -> None:
        self._frames.release(media)

    def append(self, record: Record) -> None:
        self._context.recorder.append(record)
        if self._listener is not None:
            self._listener(record)

    async def record(self, record: Record) -> None:
        self.append(record)
        await anyio.lowlevel.checkpoint()

    async def jolt(self, clip: ClipInfo, camera: int) -> Jolt:
        kept = await self._context.recorder.recall(self._clip, jolt_key(clip.sha256, camera))
        if kept is not None and isinstance(event := typed(kept), JoltFound):
            jolt = event.jolt
        else:
            find = partial(video.find_jolt, clip, camera)
            jolt = await self._context.decoder.run(clip.path, find, self._clock)
        await self.record(JoltFound(jolt=jolt, sha256=clip.sha256, camera=camera).record(self._clip))
        return jolt

    async def sample(
        self, request: Request, media: MediaSpec | None, samples: range = range(1)
    ) -> Sequence[CallRecord]:
        media_key = None if media is None else media.key
        keys = {index: call_key(self._context.model_key, request, media_key, index) for index in samples}
        # Equal calls take turns: a key with two replies would replay otherwise than it ran.
        async with self._asking.taking(tuple(keys.values())):
            found = await self._recall(request, media, keys)
            while missing := [index for index in samples if index not in found]:  # a server may ignore ``n``
                runs = _runs(missing, self._context.pool.info.max_n)
                await self._send_all([_Samples(request, media, keys, run) for run in runs], found)
        # Shielded, so that a reply which came just before the run stopped still becomes an answer.
        with anyio.move_on_after(DRAIN_SECONDS, shield=True) as scope:
            await self._context.recorder.flush()
        if scope.cancelled_caught:
            await self._context.recorder.flush()
        return [found[index] for index in samples]

    async def _recall(
        self, request: Request, media: MediaSpec | None, keys: dict[int, str]
    ) -> dict[int, CallRecord]:
        recall = partial(self._context.recorder.recall, self._clip)
        recalled = {index: await recall(key) for index, key in keys.items()}
        found = {index: record for index, record in recalled.items() if isinstance(record, CallRecord)}
        # The one failure that is replayed: a table now would change each prompt whose reply is paid for.
        if request.purpose == "scene" and not found:
            scene = await recall(refusal_key(self._clip))
            if isinstance(scene, SceneRecord):
                raise CallError(scene.refusal or "", kind="refused")
        # A borrowed reply is copied here with its frames, so that this folder stands alone.
        borrowed = [index for index, record in found.items() if record.clip != self._clip]
        if borrowed and media is not None:
            await self._frames.attachment(media)
        for index in borrowed:
            found[index] = msgspec.structs.replace(found[index], clip=self._clip, ahead=request.ahead)
            self.append(found[index])
        return found

    async def _send_all(self, groups: list[_Samples], found: dict[int, CallRecord]) -> None:
        if len(groups) == 1:
            await self._send(groups[0], found)
        else:
            async with open_nursery() as nursery:
                for group in groups:
                    nursery.start_soon(self._send, group, found)
        for group in groups:  # raised last, so that one sample's failure wastes no other's reply
            if group.error is not None:
                raise group.error

    async def _send(self, group: _Samples, found: dict[int, CallRecord]) -> None:
        need, pool = self._need(group), self._context.pool
        try:
            with pool.suspects.watching(self.this_try) as call:
                attempt = partial(self._attempt, group, need, call, found)
                await with_retries(attempt, partial(self._failed, group))
        except CallError as error:
            group.error = error
            self._failed(group, error, None)
        except AccessDenied:
            # Unless another server takes calls, this raises it again once the replies on their way are in.
            await pool.wait_open()
            if len(self._refused_by) == pool.size:
                raise

    def _need(self, group: _Samples) -> CallNeed:
        request, media = group.request, group.media
        shown = 0 if media is None else media_tokens(self._context.profile, media)
        return CallNeed(
            prefix="text" if media is None else media.key,
            prefix_tokens=shown + text_tokens(request.system) + text_tokens(request.context),
            tail_tokens=text_tokens(request.text),
            max_tokens=request.max_tokens,
            sequences=len(group.samples),
        )

    @asynccontextmanager
    async def _cleared(self, need: CallNeed, call: Call) -> AsyncGenerator[Permit]:
        """Wait until the limiter, the spend cap, the disk and a server all allow one attempt."""
        pool = self._context.pool
        while True:
            async with self._seat.call(need) as permit, pool.spend.paying():
                await pool.wait_open()
                await self._context.recorder.check()
                if pool.servers[permit.replica].availability.takes_calls and pool.suspects.may_send(call):
                    yield permit
                    return
            await pool.wait_turn(call)

    async def _attempt(
        self, group: _Samples, need: CallNeed, call: Call, found: dict[int, CallRecord]
    ) -> None:
        pool = self._context.pool
        request = msgspec.structs.replace(group.request, seed=group.request.seed + group.samples.start)
        group.attempts += 1
        # Part of the attempt, since an upload to an object store can fail as a call does.
        attachment = None if group.media is None else await self._frames.attachment(group.media)
        queued = anyio.current_time()
        with self._clock.counting("queued"):
            async with self._cleared(need, call) as permit:
                server, sent = pool.servers[permit.replica], anyio.current_time()
                group.server = server.address
                group.queue_seconds += sent - queued
                try:
                    with (
                        self._clock.counting("served"),
                        pool.suspects.flight(call),
                        server.availability.flight(self._context.call_timeout),
                    ):
                        completion = await server.model.complete(
                            request,
                            attachment,
                            self._context.profile,
                            n=len(group.samples),
                            slot=self._context.slot(server, permit.slot),
                        )
                    _check_model(server, completion)
                except CallError as error:
                    if error.kind == "overloaded":
                        permit.push_back()
                    self._charge_failed(error)
                    raise
                except anyio.get_cancelled_exc_class():
                    self._context.charge(Spend.charge_abandoned)
                    self._abandoned(group, anyio.current_time() - sent)
                    raise
                except AccessDenied as error:
                    self._charge_failed(error)
                    self._failed(group, error, None)
                    self._refused_by.add(server.replica)
                    if not pool.refused(server, error):  # so this clip has nowhere else to go
                        self._refused_by.update(range(pool.size))
                    raise
                finally:
                    group.server_seconds = anyio.current_time() - sent
                if _is_billed(completion):
                    self._context.charge(partial(Spend.charge, usage=completion.usage))
                self._keep(group, completion, found)
                permit.settle(completion.usage)

    def _charge_failed(self, error: CallError | AccessDenied) -> None:
        if error.usage is not None:
            self._context.charge(partial(Spend.charge_failed, usage=error.usage))

    def _keep(self, group: _Samples, completion: Completion, found: dict[int, CallRecord]) -> None:
        request = group.request
        for index, reply in zip(group.samples, completion.replies, strict=False):
            found[index] = CallRecord(
                clip=self._clip,
                key=group.keys[index],
                purpose=request.purpose,
                item=request.item,
                sample=index,
                seed=request.seed + index,
                temperature=request.temperature,
                max_tokens=request.max_tokens,
                constrained=request.schema is not None,
                ahead=request.ahead,
                media=None if group.media is None else group.media.key,
                sent=completion.sent,
                reply=reply,
                usage=completion.usage if index == group.samples.start and _is_billed(completion) else None,
                attempts=group.attempts,
                queue_seconds=round(group.queue_seconds, 4),
                server_seconds=round(group.server_seconds, 4),
                server=group.server,
            )
            self.append(found[index])

    def _abandoned(self, group: _Samples, seconds: float) -> None:
        event = CallAbandoned(
            purpose=group.request.purpose,
            item=group.request.item,
            queue_seconds=round(group.queue_seconds, 4),
            server_seconds=round(seconds, 4),
        )
        self._context.recorder.event(event, self._clip)

    def _failed(self, group: _Samples, error: CallError | AccessDenied, retry_in: float | None) -> None:
        self.append(
            FailureRecord(
                clip=self._clip,
                phase="call",
                kind=error.kind if isinstance(error, CallError) else "access_denied",
                causes=cause_chain(error),
                item=group.request.item,
                attempt=group.attempts,
                seconds=round(group.server_seconds, 4),
                retry_in=None if retry_in is None else round(retry_in, 3),
                server=group.server,
            )
        )


def _is_billed(completion: Completion) -> bool:
    """A request that a filter turned away states no cost, and says nothing of what the others cost."""
    return completion.usage != Usage() or not completion.replies[0].withheld


def _check_model(server: Server, completion: Completion) -> None:
    """Another model's reply is not kept. The supervisor then finds out who is there, while calls wait."""
    if not server.is_own_model(completion.model):
        server.availability.complain(f"answered as the model {completion.model}")
        error = CallError(f"The reply came from another model, {completion.model}.", kind="bad_response")
        error.usage = completion.usage
        raise error


def _runs(indices: list[int], longest: int) -> Iterator[range]:
    """Split sorted indices into consecutive runs of at most that length."""
    start = end = indices[0]
    for index in indices:
        if index != end or end - start == longest:
            yield range(start, end)
            start = index
        end = index + 1
    yield range(start, end)
