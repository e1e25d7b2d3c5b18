"""How a service's clip gets in: a place in the queue, a file to decode, and a name of its own."""

import hashlib
import os
import unicodedata
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import cast

import anyio
import msgspec

from ..actors.recorder import Listener
from ..actors.tasks import Turns
from ..contracts.errors import QueueFull, SetupError, UnreadableClip
from ..contracts.media import ClipInfo
from ..contracts.records import EventRecord
from ..serve.spool import Spool
from .session import Session

ClipSource = str | os.PathLike[str] | bytes | bytearray | memoryview


class Intake:
    def __init__(self, session: Session) -> None:
        self.queue = anyio.CapacityLimiter(session.experiment.queue)
        self._session = session
        self._under_way = Turns()
        experiment = session.experiment
        self._spool = Spool(named=experiment.send_file and experiment.delivery.files == "file")

    @asynccontextmanager
    async def taking(
        self, clip: ClipSource, clip_id: str | None, wait: bool, listener: Listener
    ) -> AsyncGenerator[ClipInfo]:
        _check(clip, clip_id)
        recorder = self._session.line.recorder
        async with AsyncExitStack() as stack:
            await self._enqueue(wait)
            stack.callback(self.queue.release)
            info = await self._probe(clip, clip_id, stack)
            info = msgspec.structs.replace(info, id=recorder.claim(info.id, info.sha256))
            if self._session.experiment.out is not None:  # so the second of two replays, and does not pay
                await stack.enter_async_context(self._under_way.taking(info.id))
            added = EventRecord(name="clip_added", clip=info.id, data=msgspec.structs.asdict(info))
            recorder.append(added)
            listener(added)
            yield info

    async def _enqueue(self, wait: bool) -> None:
        try:
            self.queue.acquire_nowait()
            return
        except anyio.WouldBlock:
            if not wait:
                raise QueueFull(
                    f"The runner's queue of {self.queue.total_tokens} is full. Try later, or raise `queue`."
                ) from None
        await self.queue.acquire()

    async def _probe(self, clip: ClipSource, clip_id: str | None, stack: AsyncExitStack) -> ClipInfo:
        from ..serve.video import probe

        decoder = self._session.line.decoder
        if isinstance(clip, str | os.PathLike):
            path = Path(clip).absolute()
            return await decoder.run(str(path), partial(probe, path, clip_id or self._name_of(path)))
        path, name = await anyio.to_thread.run_sync(self._hold, clip, stack)
        try:
            return await decoder.run(str(path), partial(probe, path, clip_id or name))
        except UnreadableClip as error:  # the message may be shown to whoever uploaded it
            raise UnreadableClip(str(error).replace(str(path), f"Clip {clip_id or name}")) from None

    def _hold(self, content: bytes | bytearray | memoryview, stack: AsyncExitStack) -> tuple[Path, str]:
        """A file that lasts as long as the stack, and the content's name. Blocking."""
        return stack.enter_context(self._spool.holding(content)), hashlib.sha256(content).hexdigest()[:16]

    def _name_of(self, path: Path) -> str:
        root = self._session.experiment.clips
        inside = root is not None and Path(root) in path.parents
        name = path.relative_to(root or "").with_suffix("").as_posix() if inside else path.stem
        return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _check(clip: object, clip_id: object) -> None:
    if not isinstance(clip, str | os.PathLike | bytes | bytearray | memoryview):
        raise SetupError(f"A clip is a path or bytes, not {type(clip).__name__}. Read an open file first.")
    if isinstance(clip, str | os.PathLike) and "\0" in str(cast("object", clip)):
        raise UnreadableClip("A path cannot hold a null character. Give a video's content as bytes.")
    if clip_id is not None and not (isinstance(clip_id, str) and clip_id.strip() and clip_id.isprintable()):
        raise SetupError(f"The clip_id {clip_id!r} is not one line of text. Give a name, or leave it out.")
