"""What a ``Runner`` works with, kept off it so that a user's editor offers only what the manual teaches."""

import copy
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import anyio
from anyio.abc import TaskGroup

from ..actors.calls import RunContext
from ..actors.method.plan import Plan
from ..actors.pool import Pool
from ..actors.recorder import CHECK_EVERY
from ..contracts.errors import (
    CLOSED,
    CliphiveError,
    Draining,
    RunStopped,
    ServerNotReady,
    SpendCapReached,
    StorageError,
)
from .experiment import Experiment
from .folder.totals import Totals
from .intake import DRAINING, Intake


class Core:
    """One runner's parts, and how far it is: waiting for a server, begun, draining or closed."""

    plan: Plan
    context: RunContext
    """Both from ``begin`` on."""

    def __init__(
        self, experiment: Experiment, pool: Pool, nursery: TaskGroup, owner: "Core | None" = None
    ) -> None:
        self.experiment, self.pool, self.nursery, self.owner = experiment, pool, nursery, owner
        """The owner is the runner whose servers this one shares, if any."""
        self.folder: Path | None = None
        self.sharers: set[Core] = set()
        self.totals, self.intake = Totals(), Intake(experiment)
        self._start_over = anyio.Event()
        self._start_error: CliphiveError = RunStopped(CLOSED)

    def begin(self, plan: Plan, context: RunContext, folder: Path | None = None) -> None:
        """Take clips, now that a server has said what it is."""
        self.plan, self.context, self.folder = plan, context, folder
        context.recorder.listeners.insert(0, self.totals.add)
        self._start_over.set()

    async def watch_disk(self) -> NoReturn:
        """A runner that is not ready gets no clips, so nothing else would find that its disk is back."""
        while True:
            await anyio.sleep(CHECK_EVERY)
            if self.context.recorder.has_failed:
                with suppress(StorageError):
                    await self.context.recorder.check()

    def refuse_clips(self) -> None:
        """For a drain. Those who wait for it to begin are refused too."""
        self.intake.close()
        self.give_up(None, Draining(DRAINING), None)

    def give_up(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        """An ``__exit__``. If it has not begun, callers get this error."""
        if isinstance(error, CliphiveError):
            self._start_error = error
        self._start_over.set()

    @property
    def has_begun(self) -> bool:
        return hasattr(self, "context")

    @property
    def is_closed(self) -> bool:
        return self.nursery.cancel_scope.cancel_called

    async def wait_begun(self) -> None:
        await self._start_over.wait()
        if not self.has_begun:
            if self.owner is not None and self.owner.is_closed:
                await self.owner.wait_begun()  # whose error says why
            raise copy.copy(self._start_error) from self._start_error.__cause__

    async def check_begun(self) -> None:
        if self.has_begun:
            return
        if not (self.pool.servers or self.is_closed or self.intake.is_closed):
            cause = str(self.pool.latest_error) or "Try again shortly."
            raise ServerNotReady(f"The model server is not ready yet. {cause}")
        await self.wait_begun()

    @contextmanager
    def serving_caller(self) -> Generator[None]:
        """Notes a used-up cap, and keeps the server's log, which may quote any request, from a caller."""
        try:
            yield
        except SpendCapReached as error:
            self.pool.cap_error = copy.copy(error)
            raise
        except RunStopped as error:
            first_line, _, log = str(error).partition("\n")
            if not (log and self.pool.is_for_service):
                raise
            brief = copy.copy(error)
            brief.args = (first_line.removesuffix(" Its log ends:"),)
            raise brief from error

    def check_open(self) -> None:
        """Raises ``RunStopped`` if it takes no more clips."""
        if self.is_closed:
            raise RunStopped(CLOSED)
        if self.intake.is_closed:
            raise Draining(DRAINING)
