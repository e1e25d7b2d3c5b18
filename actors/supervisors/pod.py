"""The pod supervisor: starts a host, keeps its server up, and always ends it."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import anyio
from anyio.abc import TaskStatus
from msgspec.structs import replace

from ...contracts.errors import (
    CLOSED,
    AccessDenied,
    CliphiveError,
    NotEnded,
    RunStopped,
    ServerLost,
    ServerNotReady,
    SetupError,
)
from ...contracts.events import Notice, ServerReady, Suspected
from ...contracts.hosts import Endpoint, Host
from ...contracts.media import Media
from ...contracts.model import Model, ServerInfo
from ...contracts.profile import Profile
from ...contracts.records import FailureRecord
from ...serve.hosts.warm import WarmHost
from ...serve.names import some
from ...serve.secrets import hide_address
from ..limiter import Limiter
from ..recorder import Recorder
from .availability import Availability
from .health import REPLACED, SILENT, Health
from .spend import Spend
from .suspects import Loss, Suspects

LOCAL_PATIENCE = 3.0
PROXY_PATIENCE = 60.0
"""Behind a proxy, silence is more often the network's fault than the server's."""
RECOVERY_PAUSE = 2.0
LONGEST_PAUSE = 60.0
"""Between two tries at starting a server that has never been ready."""
SHORTEST_OUTAGE = 60.0
"""Restarts in a row share one boot timeout, or this many seconds if that is more."""


@dataclass(frozen=True, kw_only=True)
class Server:
    """One of a pool's servers, from when it was first ready."""

    replica: int
    address: str
    """Fit for a record."""
    endpoint: Endpoint
    """Its ``model`` is the name that requests give."""
    info: ServerInfo
    model: Model
    availability: Availability

    def is_own_model(self, name: str | None) -> bool:
        """Whether a reply that names this model is from the one that was there at the start."""
        return name in (None, self.endpoint.model, self.info.answers_as, *self.info.models)


class Owner(Protocol):
    """The pool, as its supervisors see it."""

    recorder: Recorder
    spend: Spend
    limiter: Limiter
    suspects: Suspects
    servers: dict[int, Server]
    is_shared: bool

    @property
    def size(self) -> int: ...

    @property
    def may_refuse(self) -> bool: ...

    def join(self, server: Server) -> None: ...

    def lose(self, supervisor: "PodSupervisor", error: ServerLost | SetupError) -> bool: ...

    def refused(self, server: Server, error: AccessDenied) -> bool: ...


@dataclass(kw_only=True)
class PodSupervisor:
    host: Host
    replica: int = 0
    connect: Callable[[Endpoint], AbstractAsyncContextManager[Model]]
    model_id: str | None
    """The one to ask for, unless the host has named it. With neither, the server must list just one."""
    profile_of: Callable[[str, ServerInfo], Profile]
    probe: Media | ServerInfo
    """Frames that show the server ready; or what another process found, which has seen to that."""
    stall: float
    restarts: int
    restart_window: float
    """``restarts`` are allowed within any span of this many seconds."""
    watches_idle: bool = False
    """Probe the server even while no call is in flight."""
    keeps_trying: bool = False
    """Try a first start again and again, unless it costs rent."""

    availability: Availability = field(default_factory=Availability, init=False)
    endpoint: Endpoint | None = field(default=None, init=False)
    """Once the host has started."""
    has_left: bool = field(default=False, init=False)
    """It has given its server up for good, and ends the host ahead of the pool."""
    is_kept_warm: bool = field(default=False, init=False)
    _pool: Owner = field(init=False)
    _is_sound: bool = field(default=True, init=False)
    _went_while_idle: bool = field(default=False, init=False)
    """Someone else's server went away between calls, so its model list shows it back, free of charge."""

    @property
    def has_failed_to_start(self) -> bool:
        return self.has_left if self.keeps_trying else isinstance(self.availability.error, ServerLost)

    @property
    def is_known_ready(self) -> bool:
        return isinstance(self.probe, ServerInfo)

    async def run(self, pool: Owner, may_start: anyio.Event, task_status: TaskStatus[None]) -> None:
        """Has started once the host is prepared. Runs until it leaves or is cancelled, then ends the host."""
        self._pool = pool
        if isinstance(self.host, WarmHost):
            self.host.account = pool.spend
        try:
            await self.host.prepare()
            task_status.started()
            await may_start.wait()
            await self._serve()
        except Exception:
            self._is_sound = False
            raise
        finally:
            with anyio.CancelScope(shield=True):  # hosts bound their own stop
                await self._stop()

    async def _serve(self) -> None:
        try:
            endpoint = await self.host.start()
        except (SetupError, ServerLost) as error:  # as when no pod is free, which stops no other replica
            self._leave(error)
            return
        self.endpoint = endpoint = replace(endpoint, model=endpoint.model or self.model_id)
        async with self.connect(endpoint) as model:
            try:
                health = Health(self.host, model, self.availability, self.stall, self._patience(endpoint))
                if server := await self._boot(endpoint, model, health):
                    await self._keep_up(server, health)
            except SetupError as error:
                if self._pool.may_refuse:
                    raise
                self._leave(error)
            finally:
                self._is_sound &= self.availability.is_open or not self.availability.generation
                if not self.has_left:
                    self.availability.fail(RunStopped(CLOSED))
                self.availability.close("was shut down")

    def _leave(self, error: ServerLost | SetupError) -> None:
        self.has_left, self._is_sound = True, False
        self._record("lost", str(error))
        self._pool.lose(self, error)

    def _give_up(self, error: ServerLost) -> None:
        """A server that is lost is awaited, unless it would cost rent while others do the work."""
        error.replica, self._is_sound = self.replica, False
        is_first_start = self.keeps_trying and not self.availability.generation
        self.has_left = (self._pool.lose(self, error) or is_first_start) and self.host.usd_per_hour > 0

    async def _boot(self, endpoint: Endpoint, model: Model, health: Health) -> Server | None:
        began = anyio.current_time()
        if isinstance(self.probe, ServerInfo) and self.probe.amended:
            model.amend(self.probe.amended)
        # A warm server has just answered. Only one of unknown kind may still refuse this run's fields.
        known = endpoint.learned and endpoint.learned.info
        is_plain = known and known.kind != "other" and not known.amended
        if isinstance(info := await self._wait_ready(endpoint, health, known if is_plain else None), str):
            self._give_up(ServerNotReady(await self._lost(endpoint, info)))
        pause = RECOVERY_PAUSE
        while isinstance(info, str):
            if self.has_left:
                return None
            await anyio.sleep(pause)
            # Otherwise it is not restarted, since a first start that fails is likely to fail again.
            if self.keeps_trying and not endpoint.may_bill:
                pause = min(2 * pause, LONGEST_PAUSE)
                if await self._relaunch(info):
                    continue
            info = await self._wait_ready(endpoint, health)
        if info.amended and not (self.is_known_ready or self._pool.servers):
            self._pool.recorder.event(Notice(message=_dialect_notice(info)))
        server = Server(
            replica=self.replica,
            address=hide_address(endpoint.base_url),
            endpoint=replace(endpoint, model=_model_to_ask(endpoint, info)),
            info=info,
            model=model,
            availability=self.availability,
        )
        self._pool.join(server)
        if endpoint.learned:
            endpoint.learned.info, endpoint.learned.model = info, server.endpoint.model
        self._open(server, began)
        return server

    async def _wait_ready(
        self, endpoint: Endpoint, health: Health, known: ServerInfo | None = None
    ) -> ServerInfo | str:
        """What the server says of itself once it is ready, or else what went wrong."""

        def profile_of(info: ServerInfo) -> Profile:
            return self.profile_of(_model_to_ask(endpoint, info), info)

        probe = known or self.probe
        media = probe if isinstance(probe, Media) and not self._went_while_idle else None
        ready = await health.wait_ready(media, profile_of, self._pool.spend.charge_probe)
        if isinstance(ready, str):
            return ready
        if isinstance(probe, ServerInfo):
            return probe
        info, answered = ready
        asked = _model_to_ask(endpoint, info)
        # llama-server has one model and ignores the name asked for, though its reply may repeat it.
        if len(info.models) == 1 and (info.kind == "llama" or answered == ""):
            answered = info.models[0]
        return replace(info, answers_as=None if answered in (asked, "") else answered)

    async def _keep_up(self, server: Server, health: Health) -> None:
        observe = partial(self._pool.limiter.observe, replica=self.replica)
        # Losses that are traced to a clip have a budget of their own.
        restarts, culprits = (_RestartBudget(self.restarts, self.restart_window) for _ in range(2))
        refused = partial(self._pool.refused, server)
        replaced = partial(health.wait_replaced, server.info, server.endpoint.model or "", refused)
        others = [replaced] if self.watches_idle and server.endpoint.may_bill else []
        while True:
            trouble = await health.wait_trouble(observe, self._suspect, *others, even_idle=self.watches_idle)
            self.availability.close(trouble)
            loss = self._suspect(trouble)
            is_idle = self.watches_idle and not loss.clips
            self._went_while_idle = is_idle and trouble in (SILENT, REPLACED) and server.endpoint.may_bill
            if loss.has_culprit and culprits.take():
                restarts.give_back()  # the one that made it a suspect
                trouble = await self._restart(server, health, trouble)
            while trouble and (cause := await self._bring_back(server, health, trouble, restarts)):
                named = () if self.watches_idle else loss.clips  # in a service, every caller gets this error
                self._give_up(ServerLost(await self._lost(server.endpoint, cause, named)))
                if self.has_left:
                    return
                # A batch ends here if no other server is left. A service lives on.
                trouble = await self._wait_out(server, health, restarts)

    def _suspect(self, trouble: str) -> Loss:
        loss = self._pool.suspects.server_lost(self.replica, trouble)
        if loss.clips and not self._pool.is_shared:  # a sharer's clips do not belong in its owner's records
            self._pool.recorder.event(Suspected(clips=tuple(loss.clips)))
        return loss

    async def _wait_out(self, server: Server, health: Health, restarts: "_RestartBudget") -> str | None:
        """Wait until it is back by itself, or may be restarted. Gives what is still wrong."""
        while True:
            await anyio.sleep(RECOVERY_PAUSE)
            if not (trouble := await self._wait_back(server, health)) or restarts.left():
                return trouble

    async def _bring_back(
        self, server: Server, health: Health, trouble: str, restarts: "_RestartBudget"
    ) -> str | None:
        """Restart it until it is ready. Gives the reason for giving up."""
        give_up = server.availability.awake + max(self.host.boot_timeout, SHORTEST_OUTAGE)
        for _ in range(self.restarts):  # slow boots can outlast the window
            if not restarts.take():
                break
            if (latest := await self._restart(server, health, trouble)) is None:
                return None
            trouble = latest
            if server.availability.awake >= give_up:
                return f"{trouble} after a restart"
        return f"{trouble}, and --restarts {self.restarts} is used up"

    async def _wait_back(self, server: Server, health: Health) -> str | None:
        """Wait until the same model is ready again. Gives what went wrong, if it is not."""
        began = anyio.current_time()
        info = await self._wait_ready(server.endpoint, health)
        if isinstance(info, str):
            return info
        info = replace(info, answers_as=info.answers_as or server.info.answers_as)  # it may refuse a probe
        if difference := info.difference_from(server.info, server.endpoint.model):
            return f"now {difference}"
        self._open(server, began)
        return None

    def _open(self, server: Server, began: float) -> None:
        seconds = round(anyio.current_time() - began, 3)
        self._pool.recorder.event(ServerReady(seconds=seconds, replica=self.replica, address=server.address))
        self._is_sound = True
        self.availability.open()

    def _patience(self, endpoint: Endpoint) -> float:
        return max(min(PROXY_PATIENCE, self.stall) if endpoint.silence_limit else 0, LOCAL_PATIENCE)

    async def _restart(self, server: Server, health: Health, trouble: str) -> str | None:
        """Gives what went wrong, if it is not ready again."""
        return await self._relaunch(trouble) or await self._wait_back(server, health)

    async def _relaunch(self, trouble: str) -> str | None:
        self._record("restart", f"The server{self._which} {trouble}.")
        try:
            await self.host.restart()
        except CliphiveError as error:
            return f"could not be restarted ({error})"
        return None

    async def _stop(self) -> None:
        try:
            self.is_kept_warm = self._is_sound and isinstance(self.host, WarmHost) and await self.host.keep()
            if not self.is_kept_warm:
                await self.host.stop()
        except NotEnded as error:
            self._record("not_ended", str(error))
            raise

    @property
    def _which(self) -> str:
        return f" (replica {self.replica})" if self._pool.size > 1 else ""

    async def _lost(self, endpoint: Endpoint, trouble: str, clips: Sequence[str] = ()) -> str:
        address = hide_address(endpoint.base_url)
        work = f"It was working on {some(clips)}, which a resume takes last. " if clips else ""
        message = (
            f"The model server at {address}{self._which} {trouble}. {work}{await self.host.explain()}".strip()
        )
        self._record("lost", message)
        return message

    def _record(self, kind: str, message: str) -> None:
        address = hide_address(self.endpoint.base_url) if self.endpoint else ""
        self._pool.recorder.note(FailureRecord(phase="server", kind=kind, causes=(message,), server=address))


class _RestartBudget:
    """So many within any span of ``window`` seconds."""

    def __init__(self, most: int, window: float) -> None:
        self._most, self._window, self._taken = most, window, deque[float]()

    def left(self) -> int:
        while self._taken and self._taken[0] <= anyio.current_time() - self._window:
            self._taken.popleft()
        return self._most - len(self._taken)

    def take(self) -> bool:
        if not self.left():
            return False
        self._taken.append(anyio.current_time())
        return True

    def give_back(self) -> None:
        if self._taken:
            self._taken.pop()


def _dialect_notice(info: ServerInfo) -> str:
    changes = (f"{name} ({f'sent as {new}' if new else 'left out'})" for name, new in info.amended.items())
    notice = f"The server refuses {', '.join(changes)}."
    if "temperature" in info.amended:
        notice += " Its own temperature applies to every sample and vote, so answers may not repeat."
    return notice


def _model_to_ask(endpoint: Endpoint, info: ServerInfo) -> str:
    if endpoint.model is not None:
        return endpoint.model
    if len(info.models) != 1:
        raise SetupError(
            f"{hide_address(endpoint.base_url)} offers {some(info.models) or 'no model'}. "
            "Name the one to use with --model."
        )
    return info.models[0]
