"""How tasks work together: a nursery that raises one exception, and taking turns by name."""

from collections.abc import AsyncGenerator, Hashable
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup

from ..contracts.errors import CliphiveError, NotEnded, RunStopped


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
