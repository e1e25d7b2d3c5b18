"""One clip's media: decoded on first need, recorded, encoded once, and shared by its calls."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import anyio

from ..contracts.errors import UnreadableClip
from ..contracts.media import Media, MediaSpec
from ..contracts.model import Attachment, Model
from ..contracts.records import MediaRecord
from .recorder import Recorder

T = TypeVar("T")


@dataclass(frozen=True)
class Decoder:
    """Reads video in worker threads. A thread cannot be killed, so a stuck one is abandoned."""

    decode: Callable[[MediaSpec], Media]
    threads: anyio.CapacityLimiter
    timeout: float

    async def run(self, path: str, work: Callable[[], T]) -> T:
        async with self.threads:  # taken first, so that waiting for a thread counts toward no timeout
            with anyio.move_on_after(self.timeout):
                own_thread = anyio.CapacityLimiter(1)
                return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=own_thread)
        raise UnreadableClip(
            f"Reading {path} did not end within {self.timeout:g} s. Re-encode the file, or raise --stall."
        )


class ClipFrames:
    def __init__(
        self, decoder: Decoder, model: Model, recorder: Recorder, tell: Callable[[MediaRecord], None]
    ):
        self._decoder, self._model, self._recorder, self._tell = decoder, model, recorder, tell
        self._attachments: dict[str, Attachment] = {}
        self._locks: dict[str, anyio.Lock] = {}

    async def attachment(self, spec: MediaSpec, key: str) -> Attachment:
        if key not in self._attachments:
            async with self._locks.setdefault(key, anyio.Lock(fast_acquire=True)):
                if key not in self._attachments:
                    media, record = await self._decoder.run(spec.clip.path, lambda: self._prepare(spec))
                    self._tell(record)
                    self._attachments[key] = await self._model.attach(media)
        return self._attachments[key]

    def release(self, key: str) -> None:
        self._attachments.pop(key, None)
        self._locks.pop(key, None)

    def _prepare(self, spec: MediaSpec) -> tuple[Media, MediaRecord]:
        began = time.perf_counter()
        media = self._decoder.decode(spec)
        seconds = round(time.perf_counter() - began, 4)
        return media, MediaRecord(
            clip=spec.clip.id,
            key=spec.key,
            window=spec.window,
            wanted=len(spec.times),
            times=media.times,
            width=spec.width,
            height=spec.height,
            files=self._recorder.store_frames(media.jpegs),
            seconds=seconds,
        )
