"""A nursery whose failure reaches the caller as one exception."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup

from ..contracts.errors import CliphiveError, NotEnded


@asynccontextmanager
async def open_nursery() -> AsyncGenerator[TaskGroup]:
    """Like ``anyio.create_task_group``, but a lone error, or the gravest of ours, is raised bare."""
    try:
        async with anyio.create_task_group() as nursery:
            yield nursery
        return
    except BaseExceptionGroup as group:
        error = _choose(group)
    raise error  # outside the handler, so that the group does not become its context


def _choose(group: BaseExceptionGroup[BaseException]) -> BaseException:
    cancelled = anyio.get_cancelled_exc_class()
    errors = [error for error in group.exceptions if not isinstance(error, cancelled)]
    for error in errors:
        if isinstance(error, NotEnded):  # something may still be billing: nothing may hide that
            return error
    if len(errors) == 1 or (errors and all(isinstance(error, CliphiveError) for error in errors)):
        return errors[0]
    return group
