"""How tasks work together: a nursery that raises one exception, locks by name, and work for outside tasks."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager
from typing import Generic, TypeVar

import anyio
from anyio.abc import TaskGroup

from ..contracts.errors import CLOSED, CliphiveError, NotEnded, RunStopped

T = TypeVar("T")

UNWIND_SECONDS = 10.0


@asynccontextmanager
async def open_nursery() -> AsyncGenerator[TaskGroup]:
    """Like ``anyio.create_task_group``, but the gravest error is raised bare, and never a group of ours."""
    try:
        async with anyio.create_task_group() as nursery:
            yield nursery
        return
    except BaseExceptionGroup as group:
        error = gravest(group)
    raise error  # outside the handler, so that the group does not become its context


def gravest(group: BaseExceptionGroup[BaseException]) -> BaseException:
    """The member that the caller most needs to see; of equals, the first."""
    if len(left := [error for error in group.exceptions if isinstance(error, NotEnded)]) > 1:
        return NotEnded("\n".join(map(str, left)))  # each names something else to end
    return min(group.exceptions, key=_rank)


def _rank(error: BaseException) -> int:
    if isinstance(error, NotEnded):  # something may still be billing: nothing may hide that
        return 0
    if isinstance(error, anyio.get_cancelled_exc_class()):
        return 6
    if not isinstance(error, Exception):
        return 1
    if not isinstance(error, CliphiveError):  # the user's own, or a bug
        return 2
    if type(error) is RunStopped:  # such as "the runner is closed", which follows from a more telling one
        return 4
    return 3 if isinstance(error, RunStopped) else 5


class Turns:
    """A lock for each name, which exists only while it is held."""

    def __init__(self) -> None:
        self._held: dict[Hashable, anyio.Event] = {}

    @asynccontextmanager
    async def taking(self, name: Hashable) -> AsyncGenerator[None]:
        while (released := self._held.get(name)) is not None:
            await released.wait()
        self._held[name] = anyio.Event()
        try:
            yield
        finally:
            self._held.pop(name).set()


class CallerTask(Generic[T]):
    """Work done in our own nursery for a task that lives outside it.

    The caller may be a web framework's task, which the runner can neither cancel nor shield. Run this way,
    its work ends when either of them does, and a native asyncio cancellation of the caller reaches the
    work only as a scope's cancellation, which respects shields.
    """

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

    async def wait(self) -> None:
        """Until the work has ended, however."""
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
