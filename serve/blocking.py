"""Keeps work on disks and pipes off the event loop.

A network disk or an unread pipe can hold a thread for ever, and a thread cannot be killed. So each wait
here can be cancelled, and leaves a stuck thread behind after a short grace period.
"""

import os
import queue
import threading
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, asynccontextmanager
from functools import partial
from typing import ParamSpec, TypeVar

import anyio

P = ParamSpec("P")
T = TypeVar("T")

GRACE = 2.0
"""Seconds that blocking work gets to end once its caller is cancelled."""


async def run_blocking(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call a function in a thread. Once cancelled, it has ended, will never begin, or is stuck."""
    running = threading.Lock()

    def call() -> T:
        if not running.acquire(blocking=False):
            raise RuntimeError("cancelled before it began")  # nobody is left to hear this
        try:
            return function(*args, **kwargs)
        finally:
            running.release()

    try:
        return await in_thread(call)
    except anyio.get_cancelled_exc_class():
        if not running.acquire(blocking=False):
            await clean_up(partial(running.acquire, timeout=GRACE))
        raise


async def clean_up(function: Callable[[], object], seconds: float = GRACE) -> None:
    """Call a function in a thread, even when cancelled, and wait that long for it at most."""
    with anyio.move_on_after(seconds, shield=True):
        await in_thread(function)


async def make_or_discard(make: Callable[[], T], discard: Callable[[T], object]) -> T:
    """Call ``make`` in a thread. If cancelled, what it makes goes to ``discard``, however late that is."""
    made = Future[T]()
    try:
        await run_blocking(lambda: made.set_result(make()))
    except anyio.get_cancelled_exc_class():
        await clean_up(lambda: made.add_done_callback(lambda _: discard(made.result())))
        raise
    return made.result()


@asynccontextmanager
async def entering(manager: AbstractContextManager[T]) -> AsyncGenerator[T]:
    """Enter and leave a blocking context manager in threads. It is not told of the block's exception."""

    def leave(_: object = None) -> None:
        manager.__exit__(None, None, None)

    value = await make_or_discard(manager.__enter__, leave)
    try:
        yield value
    finally:
        await clean_up(leave)


async def in_thread(function: Callable[[], T]) -> T:
    """Call a function in a thread, which a cancellation leaves behind at once."""
    # With a limiter of its own, so that threads stuck on one disk take no room from the others.
    return await anyio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))


class Worker:
    """A thread that runs jobs in order, for code that cannot await. A job handles its own errors.

    Unlike an executor's, this thread does not keep the process from ending.
    """

    def __init__(self, name: str) -> None:
        self._jobs = queue.SimpleQueue[Callable[[], object] | None]()
        self._thread = threading.Thread(target=self._work, name=f"cliphive-{name}", daemon=True)
        self._thread.start()

    def submit(self, job: Callable[[], object]) -> None:
        self._jobs.put(job)

    def finish(self, seconds: float | None = None) -> bool:
        """Let the thread end after its jobs, wait that long for it, and say whether it has. Blocking."""
        self._jobs.put(None)
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # or what it refers to would stay until the next


_kept: list[Worker] = []
"""The idle ones."""
os.register_at_fork(after_in_child=_kept.clear)


def on_kept_thread(function: Callable[[], T]) -> T:
    """Call a function that needs much memory, on one of as few threads as possible. Blocking.

    glibc gives threads separate heaps, and each heap keeps much of the most that it ever held. So such work
    would leave its peak behind once for each of the threads that take turns in ``in_thread``.
    A thread that is busy or stuck is never waited for: another is started.
    """
    try:
        worker = _kept.pop()
    except IndexError:
        worker = Worker("kept")
    done = Future[T]()

    def job() -> None:
        try:
            done.set_result(function())
        except BaseException as error:
            done.set_exception(error)

    worker.submit(job)
    try:
        return done.result()
    finally:
        _kept.append(worker)
