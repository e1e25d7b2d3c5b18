"""Work done in our own nursery for a task that lives outside it.

The caller may be a web framework's task, which the runner can neither cancel nor shield. As an errand,
its work ends when either of them does, and a native asyncio cancellation of the caller reaches the
work only as a scope's cancellation, which respects shields.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Generic, TypeVar

import anyio
from anyio.abc import TaskGroup

from ..contracts.errors import CLOSED, RunStopped

T = TypeVar("T")

UNWIND_SECONDS = 10.0


class Errand(Generic[T]):
    def __init__(self) -> None:
        self._scope = anyio.CancelScope()
        self._done = anyio.Event()
        self._results: list[T] = []
        self._error: Exception | None = None

    @asynccontextmanager
    async def running(self, nursery: TaskGroup, work: Callable[[], Awaitable[T]]) -> AsyncGenerator[None]:
        """Leaving the block cancels the work, and waits until it has given back what it held."""
        if nursery.cancel_scope.cancel_called:
            raise RunStopped(CLOSED)
        nursery.start_soon(self._run, work)
        try:
            yield
        finally:
            if not self._done.is_set():
                self._scope.cancel()
                with anyio.move_on_after(UNWIND_SECONDS, shield=True):
                    await self._done.wait()

    def fail(self, error: Exception) -> None:
        """Cancel the work, and give the caller this error instead of its result."""
        self._error = self._error or error
        self._scope.cancel()

    async def result(self) -> T:
        """Wait for the work to end. Raises what it raised, or ``RunStopped`` if the nursery ended first."""
        await self._done.wait()
        if self._error is not None:
            raise self._error
        if not self._results:
            raise RunStopped(CLOSED)
        return self._results[0]

    async def _run(self, work: Callable[[], Awaitable[T]]) -> None:
        try:
            with self._scope:
                self._results.append(await work())
        except Exception as error:  # it is the caller's, and must not end the nursery
            self.fail(error)
        finally:
            self._done.set()
