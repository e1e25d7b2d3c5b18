"""One clip's media: decoded on first need, recorded, encoded once, and shared by its calls."""

import copy
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import anyio

from ..contracts.errors import RunStopped, UnreadableClip
from ..contracts.media import Media, MediaSpec
from ..contracts.model import Attachment
from ..contracts.profile import Profile
from ..contracts.records import MediaRecord
from ..serve.blocking import in_thread, on_kept_thread
from ..serve.files import is_out_of_files
from ..serve.waits import time_limit
from .clock import ClipClock
from .lines import PriorityLimiter
from .pool import Pool
from .recorder import Recorder
from .tasks import Turns

T = TypeVar("T")


@dataclass(frozen=True)
class Decoder:
    """Reads video in worker threads. A thread cannot be killed, so a stuck one is abandoned."""

    decode: Callable[[MediaSpec], Media]
    threads: PriorityLimiter
    timeout: float
    priority: int = 0

    async def run(self, path: str, work: Callable[[], T], clock: ClipClock | None = None) -> T:
        """Waiting for a thread counts toward neither the timeout nor the ``clock``."""
        clock = clock or ClipClock(anyio.CancelScope())
        with clock.counting("queued"):
            async with self.threads.holding(self.priority):
                with clock.counting("served"), _naming_the_file_limit():
                    async with time_limit(self.timeout):
                        return await in_thread(lambda: on_kept_thread(work))
        raise UnreadableClip(
            f"Reading {path} did not end within {self.timeout:g} s. Check its disk, re-encode the file, "
            "or raise --stall.",
            retryable=True,
        )


@contextmanager
def _naming_the_file_limit() -> Generator[None]:
    try:
        yield
    except (UnreadableClip, OSError) as error:
        if not is_out_of_files(error):
            raise
        raise RunStopped(
            "Too many files are open to read a clip. Raise `ulimit -n` or lower --concurrency, then run the "
            "same command to resume."
        ) from error


class ClipFrames:
    def __init__(
        self,
        decoder: Decoder,
        pool: Pool,
        profile: Profile,
        recorder: Recorder,
        clock: ClipClock,
        tell: Callable[[MediaRecord], None],
    ) -> None:
        self._decoder, self._pool, self._recorder = decoder, pool, recorder
        self._profile, self._clock, self._tell = profile, clock, tell
        self._attachments: dict[str, Attachment] = {}
        self._unreadable: dict[str, UnreadableClip] = {}
        self._preparing = Turns()

    async def attachment(self, spec: MediaSpec) -> Attachment:
        key = spec.key
        async with self._preparing.taking(key):
            if (attachment := self._attachments.get(key)) is None:
                media = await self._decode(spec)
                attachment = self._attachments[key] = await self._pool.any_model.attach(media, self._profile)
        return attachment

    def release(self, spec: MediaSpec) -> None:
        self._attachments.pop(spec.key, None)

    async def _decode(self, spec: MediaSpec) -> Media:
        if spec.key in self._unreadable:  # else each of the clip's calls would abandon a thread of its own
            raise copy.copy(self._unreadable[spec.key])
        try:
            media, record = await self._decoder.run(spec.clip.path, lambda: self._prepare(spec), self._clock)
        except UnreadableClip as error:
            self._unreadable[spec.key] = error
            await self._recorder.check(trust=0)  # it may be the run's disk that is stuck
            raise
        self._tell(record)
        return media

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
