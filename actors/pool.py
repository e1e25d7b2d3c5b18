"""The pool: the servers of one model, with the limiter and the spend cap that all calls to them pass.

One server is the plain case. Each has a pod supervisor, which keeps it up within its own limits. The pool
tells the limiter how each one stands, and stops calls only when none is left. It belongs to no run.
"""

import copy
from collections.abc import Callable, Sequence
from typing import NoReturn

import anyio
from anyio.abc import TaskStatus

from ..contracts.errors import AccessDenied, CliphiveError, NotEnded, RunStopped, ServerLost, SetupError
from ..contracts.events import Notice, ServerReady, ServerStarting, ServerStopped
from ..contracts.hosts import Endpoint
from ..contracts.model import Model, ServerInfo
from .limiter import Budget, Limiter
from .recorder import Recorder
from .supervisors.availability import DRAIN_SECONDS, TICK
from .supervisors.pod import PodSupervisor, Server
from .supervisors.spend import Spend
from .supervisors.suspects import Call, Suspects
from .tasks import open_nursery

WAIT_FOR_OTHERS = 3.0
"""Seconds from the first ready server, so that those which are up but unlike are refused before any work."""


class Pool:
    """Use it once ``run`` has started. A shard's pool is given what its parent knows of the model."""

    limiter: Limiter
    info: ServerInfo
    """What the first server said of itself. The others have the same model."""
    model_id: str
    """The name that requests give."""

    def __init__(
        self,
        supervisors: Sequence[PodSupervisor],
        budget: Callable[[Endpoint, ServerInfo], Budget],
        recorder: Recorder,
        spend: Spend,
        parents_info: ServerInfo | None = None,
    ) -> None:
        self.supervisors, self.recorder, self.spend = supervisors, recorder, spend
        self.servers: dict[int, Server] = {}
        """Those that have been ready, by replica."""
        self.suspects = Suspects(self._update, sees_all_calls=parents_info is None)
        self.is_shared = False
        """More than one runner has used it at once."""
        self.awake = 0.0
        """Seconds, counted in ticks as ``Availability`` does."""
        self._budget, self._parents_info = budget, parents_info
        self.begun = anyio.Event()
        """Set once a server has been ready."""
        self.latest_error: CliphiveError = ServerLost()
        self.cap_error: RunStopped | None = None
        """Set once the spend cap has refused a call."""
        self._not_ended: list[NotEnded] = []
        self._warned_of: set[int] = set()
        self._changed = anyio.Event()

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Has started once a server is ready. Runs until cancelled, and then ends every host."""
        prepared = anyio.Event()
        try:
            async with open_nursery() as nursery:
                for supervisor in self.supervisors:  # so that a refusal comes before anything starts
                    await nursery.start(self._supervise, supervisor, prepared)
                self.recorder.event(ServerStarting())
                prepared.set()
                nursery.start_soon(self._keep_time)
                await self._wait_for_first()
                task_status.started()
        finally:
            if self._not_ended:  # nothing may hide that
                raise NotEnded("\n".join(map(str, self._not_ended))) from self._not_ended[0].__cause__
            if not any(supervisor.is_kept_warm for supervisor in self.supervisors):
                self.recorder.event(ServerStopped())

    async def _supervise(
        self, supervisor: PodSupervisor, prepared: anyio.Event, *, task_status: TaskStatus[None]
    ) -> None:
        supervisor.availability.on_change = self._update
        try:
            await supervisor.run(self, prepared, task_status)
        except NotEnded as error:
            self._not_ended.append(error)
            if not supervisor.has_left:  # else the others go on, and it is raised at the end
                raise

    async def _wait_for_first(self) -> None:
        while not self.servers:
            # One that is closed and not lost is about to raise an error of its own.
            if all(each.has_failed_to_start for each in self.supervisors):
                raise self._for_all(self.latest_error)
            await self._changed.wait()
        with anyio.move_on_after(0 if self._parents_info else WAIT_FOR_OTHERS):
            while not all(
                each.availability.generation or each.availability.error for each in self.supervisors
            ):
                await self._changed.wait()
        self.spend.needs_prices = any(each.endpoint and each.endpoint.may_bill for each in self.supervisors)
        self.spend.usd_per_hour = sum(each.host.usd_per_hour for each in self.supervisors)
        self.begun.set()

    async def _keep_time(self) -> NoReturn:
        while True:
            await anyio.sleep(TICK)
            self.awake += TICK
            self._update()  # some standings end with time

    def _update(self) -> None:
        for replica, server in self.servers.items():
            standing = server.availability.standing
            if standing == "failing":
                self._warn_once(server, "fails every call")
            is_testing = standing == "up" and self.suspects.are_tested_on(replica)
            self.limiter.set_standing(replica, "testing" if is_testing else standing)
        self._changed.set()
        self._changed = anyio.Event()

    def _warn_once(self, server: Server, trouble: str) -> None:
        if self.size > 1 and server.replica not in self._warned_of:
            self._warned_of.add(server.replica)
            message = f"The server at {server.address} gets no clips while another works, since it {trouble}"
            self.recorder.event(Notice(message=f"{message.rstrip('.')}."))

    def _are_all_lost(self) -> bool:
        return all(each.availability.error for each in self.supervisors)

    def _for_all(self, error: CliphiveError) -> CliphiveError:
        """A copy, since one instance would gather every caller's traceback."""
        told = copy.copy(error)
        told.__cause__ = error.__cause__
        if self.size > 1 and isinstance(error, ServerLost) and not self._parents_info:
            told.args = (f"None of the {self.size} servers is left. {error}",)
        return told

    # What the supervisors tell

    @property
    def size(self) -> int:
        return len(self.supervisors)

    def join(self, server: Server) -> None:
        """Raises ``SetupError`` if its answers could not stand beside those of the others."""
        if not self.servers:
            self.info, self.model_id = self._parents_info or server.info, server.endpoint.model or ""
        if difference := server.info.difference_from(self.info, self.model_id):
            raise SetupError(
                f"The server at {server.address} {difference}. One run's servers must be alike: "
                "start it as the others were, or leave it out."
            )
        budget = self._budget(server.endpoint, server.info)
        if self.servers:
            self.limiter.add(budget, server.replica)
        else:
            self.limiter = Limiter(budget, server.replica)
        self.servers[server.replica] = server

    @property
    def may_refuse(self) -> bool:
        return not (self.begun.is_set() or self._parents_info)

    def lose(self, supervisor: PodSupervisor, error: ServerLost | SetupError) -> bool:
        """Refuse calls to this server until it is ready again. Says whether others go on."""
        self.latest_error, is_news = error, supervisor.availability.error is None
        lost = error if isinstance(error, ServerLost) else ServerLost(str(error))
        # A shard sees too little to tell which clip is to blame, so it leaves every loss to its parent.
        is_fatal = self._parents_info and (supervisor.is_known_ready or supervisor.replica in self.servers)
        for each in self.supervisors if is_fatal else [supervisor]:
            each.availability.fail(lost)
        if (others_go_on := not self._are_all_lost()) and is_news and not self._parents_info:
            self.recorder.event(Notice(message=f"The other servers go on without this one. {error}"))
        return others_go_on

    # What runs and their calls ask

    @property
    def is_for_service(self) -> bool:
        return any(each.watches_idle for each in self.supervisors)

    @property
    def servers_up(self) -> int:
        return sum(server.availability.is_open for server in self.servers.values())

    @property
    def takes_calls(self) -> bool:
        return any(server.availability.takes_calls for server in self.servers.values())

    async def wait_change(self) -> None:
        await self._changed.wait()

    @property
    def outages(self) -> int:
        """How often any server has been closed to calls."""
        return sum(server.availability.outages for server in self.servers.values())

    @property
    def any_model(self) -> Model:
        """A client to encode media with. What one has encoded, all can send."""
        return max(self.servers.values(), key=lambda server: server.availability.is_open).model

    def report_to(self, recorder: Recorder) -> None:
        """Send the events and the rent to another recorder from now on."""
        if recorder is not self.recorder:
            self.spend.report_to(recorder)
            self.recorder = recorder
            recorder.event(ServerStarting())
            for server in self.servers.values():
                if server.availability.is_open:
                    recorder.event(ServerReady(seconds=0.0, replica=server.replica, address=server.address))

    def resize(self, budget: Callable[[Endpoint, ServerInfo], Budget]) -> None:
        """Between two runs."""
        self._budget = budget
        self.limiter.resize({n: budget(each.endpoint, each.info) for n, each in self.servers.items()})
        self._update()

    async def wait_open(self) -> None:
        """Wait until some server takes calls. Raises once all refuse them, and their replies are in."""
        while not self.takes_calls:
            if all(errors := [each.availability.error for each in self.supervisors]):
                other = next((each for each in errors if each and not isinstance(each, ServerLost)), None)
                latest = self.latest_error
                error = other or (latest if isinstance(latest, ServerLost) else ServerLost(str(latest)))
                await self._drain()
                raise self._for_all(error)
            await self._changed.wait()

    async def wait_turn(self, call: Call) -> None:
        """For a call that could not be sent, before it asks the limiter again."""
        self._update()
        while self.suspects.must_wait(call):
            await self._changed.wait()

    def refused(self, server: Server, error: AccessDenied) -> bool:
        """Send it no calls for a while, unless one runner's request would so stop all. Says which it did."""
        is_last = not any(
            each.availability.takes_calls for each in self.servers.values() if each is not server
        )
        if self.is_shared and error.may_be_about_request and is_last:
            return False
        server.availability.fail(error, seconds=2 * DRAIN_SECONDS)
        if not self._are_all_lost():
            self._warn_once(server, f"refuses us: {error}")
        return True

    def complain(self, replica: int | None, cause: str) -> None:
        """Have that server treated as lost; with ``None``, all."""
        for server in self.servers.values():
            if replica in (None, server.replica) and server.availability.is_open:
                server.availability.complain(cause)

    def forget_refusals(self) -> None:
        """Those that last for a while only, since they were about another run's requests."""
        for each in self.supervisors:
            each.availability.forget_refusal()

    async def stop_calls(self, error: RunStopped) -> None:
        """The run is about to stop. Refuse new calls for a while, and await the replies on their way."""
        for each in self.supervisors:
            each.availability.fail(error, seconds=2 * DRAIN_SECONDS)
        await self._drain()

    async def _drain(self) -> None:
        with anyio.move_on_after(DRAIN_SECONDS):
            while any(server.availability.in_flight for server in self.servers.values()):
                await self._changed.wait()
