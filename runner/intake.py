"""How a clip gets into a runner: a place in the queue, a file to decode, and a name of its own."""

import hashlib
import os
import unicodedata
from collections.abc import AsyncGenerator, Generator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import anyio
import msgspec

from ..actors.calls import RunContext
from ..actors.frames import Decoder
from ..actors.lines import PriorityLimiter
from ..actors.recorder import Listener
from ..actors.tasks import CallerTask, Turns
from ..contracts.errors import Draining, QueueFull, SetupError, UnreadableClip
from ..contracts.events import ClipAdded
from ..contracts.media import ClipInfo
from ..serve.blocking import entering
from ..serve.cache_folder import cache_folder
from ..serve.heap import trim_heap
from ..serve.spool import Spool
from .experiment import Experiment

ClipSource = str | os.PathLike[str] | bytes | bytearray | memoryview | ClipInfo
"""A path, a file's content, or a clip that a batch has measured and put in its manifest."""


DRAINING = "The runner is draining, so it takes no new clips. Send this one to another runner."


class Job(NamedTuple):
    """What a caller has asked for."""

    clip: ClipSource
    clip_id: str | None = None
    priority: int = 0
    wait: bool = True


def new_decoder(
    experiment: Experiment, *, prefetching: bool = False, threads: PriorityLimiter | None = None
) -> Decoder:
    from ..serve.video import MediaCache

    stores = experiment.out is not None and experiment.cache_mb > 0
    cache = MediaCache(cache_folder() / "frames" if stores else None, experiment.cache_mb * 2**20)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = threads or PriorityLimiter(min(max(2, cores), 16))
    return Decoder(cache.prefetch if prefetching else cache.get, threads, experiment.disk_patience)


class Intake:
    def __init__(self, experiment: Experiment) -> None:
        self.queue = PriorityLimiter(experiment.queue)
        self.taken_in: set[CallerTask[Any]] = set()
        self.is_closed = False
        self._experiment = experiment
        self._waiting: set[anyio.CancelScope] = set()
        self._under_way = Turns()
        self._spool = Spool(named=experiment.send_file and experiment.delivery.files == "file")

    def close(self) -> None:
        """Refuse new clips, and those that still wait for the queue."""
        self.is_closed = True
        for scope in self._waiting:
            scope.cancel()

    @asynccontextmanager
    async def taking(
        self, context: RunContext, task: CallerTask[Any], job: Job, listener: Listener
    ) -> AsyncGenerator[ClipInfo]:
        clip, clip_id, priority, wait = job
        _check(clip, clip_id, priority)
        recorder = context.recorder
        async with AsyncExitStack() as stack:
            await self._enqueue(wait, priority, stack)
            self.taken_in.add(task)
            stack.callback(self.taken_in.remove, task)
            await recorder.check()
            if isinstance(clip, ClipInfo):
                yield clip
                return
            info = await self._probe(context.decoder, clip, clip_id, stack)
            info = msgspec.structs.replace(info, id=await recorder.claim(info.id, info.sha256))
            if self._experiment.out is not None:  # so the second of two replays, and does not pay
                await stack.enter_async_context(self._under_way.taking(info.id))
                await stack.enter_async_context(recorder.turn(info.id))
            added = ClipAdded(**msgspec.structs.asdict(info)).record(info.id)
            recorder.append(added)
            listener(added)
            yield info

    async def _enqueue(self, wait: bool, priority: int, stack: AsyncExitStack) -> None:
        queue = self.queue
        if not self.is_closed:
            if not wait and queue.borrowed_tokens == queue.total_tokens:
                raise QueueFull(
                    f"The runner's queue of {queue.total_tokens} is full. Try later, or raise `queue`."
                )
            with anyio.CancelScope() as scope:
                self._waiting.add(scope)
                try:
                    await stack.enter_async_context(queue.holding(priority))
                finally:
                    self._waiting.remove(scope)
        if self.is_closed:
            raise Draining(DRAINING)

    async def _probe(
        self,
        decoder: Decoder,
        clip: str | os.PathLike[str] | bytes | bytearray | memoryview,
        clip_id: str | None,
        stack: AsyncExitStack,
    ) -> ClipInfo:
        if isinstance(clip, str | os.PathLike):
            path = Path(clip).absolute()
            return await decoder.run(str(path), partial(_measure, path, clip_id or self._name_of(path)))
        path, name = await stack.enter_async_context(entering(self._holding(clip)))
        try:
            return await decoder.run(str(path), partial(_measure, path, clip_id or name))
        except UnreadableClip as error:  # the message may be shown to whoever uploaded it
            raise UnreadableClip(str(error).replace(str(path), f"Clip {clip_id or name}")) from None

    @contextmanager
    def _holding(self, content: bytes | bytearray | memoryview) -> Generator[tuple[Path, str]]:
        """A file with the content, and the content's name. Blocking."""
        with self._spool.holding(content) as path:
            yield path, hashlib.sha256(content).hexdigest()[:16]

    def _name_of(self, path: Path) -> str:
        root = self._experiment.clips
        inside = root is not None and Path(root) in path.parents
        name = path.relative_to(root or "").with_suffix("").as_posix() if inside else path.stem
        return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _measure(path: Path, clip_id: str) -> ClipInfo:
    from ..serve.video import probe

    trim_heap()  # here, since it runs in a thread and only while clips come
    return probe(path, clip_id)


def _check(clip: object, clip_id: object, priority: object) -> None:
    if not isinstance(priority, int):
        raise SetupError(
            f"The priority {priority!r} is not a whole number. Give 1 to go ahead of the usual 0."
        )
    if not isinstance(clip, str | os.PathLike | bytes | bytearray | memoryview | ClipInfo):
        raise SetupError(f"A clip is a path or bytes, not {type(clip).__name__}. Read an open file first.")
    if isinstance(clip, str | os.PathLike) and "\0" in str(cast("object", clip)):
        raise UnreadableClip("A path cannot hold a null character. Give a video's content as bytes.")
    if clip_id is not None and not (isinstance(clip_id, str) and clip_id.strip() and clip_id.isprintable()):
        raise SetupError(f"The clip_id {clip_id!r} is not one line of text. Give a name, or leave it out.")
