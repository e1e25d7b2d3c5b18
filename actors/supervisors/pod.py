"""The pod supervisor: starts a host, keeps its server up, and always ends it."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial

import anyio
from anyio.abc import TaskStatus
from msgspec.structs import replace

from ...contracts.errors import (
    CLOSED,
    CliphiveError,
    NotEnded,
    RunStopped,
    ServerLost,
    ServerNotReady,
    SetupError,
)
from ...contracts.events import Notice, ServerReady, ServerStarting, ServerStopped, Suspected
from ...contracts.hosts import Endpoint, Host
from ...contracts.media import Media
from ...contracts.model import Model, ServerInfo
from ...contracts.profile import Profile
from ...contracts.records import FailureRecord
from ...serve.hosts.warm import WarmHost
from ...serve.names import some
from ...serve.secrets import hide_address
from ..limiter import Budget, Limiter
from ..recorder import Recorder
from .availability import Availability
from .health import Health
from .spend import Spend
from .suspects import Loss, Suspects

LOCAL_PATIENCE = 3.0
PROXY_PATIENCE = 60.0
"""Behind a proxy, silence is more often the network's fault than the server's."""
RECOVERY_PAUSE = 2.0
SHORTEST_OUTAGE = 60.0
"""Restarts in a row share one boot timeout, or this many seconds if that is more."""


@dataclass(frozen=True, kw_only=True)
class Server:
    """A ready, supervised server, with all that a call to it passes through. Runs may take turns on it."""

    endpoint: Endpoint
    """Its ``model`` is the name that requests give."""
    info: ServerInfo
    model: Model
    limiter: Limiter
    availability: Availability
    suspects: Suspects
    spend: Spend
    report_to: Callable[[Recorder], None]
    """Send its events and its rent to another recorder from now on."""

    def is_own_model(self, name: str | None) -> bool:
        """Whether a reply that names this model is from the one that was there at the start."""
        return name in (None, self.endpoint.model, self.info.answers_as, *self.info.models)


@dataclass(kw_only=True)
class PodSupervisor:
    host: Host
    connect: Callable[[Endpoint], AbstractAsyncContextManager[Model]]
    model_id: str | None
    """The one to ask for, unless the host has named it. With neither, the server must list just one."""
    profile_of: Callable[[str, ServerInfo], Profile]
    budget: Callable[[Endpoint, ServerInfo], Budget]
    probe: Media | ServerInfo
    """Frames that show the server ready; or what another process found, which has seen to that."""
    recorder: Recorder
    spend: Spend
    stall: float
    restarts: int
    restart_window: float
    """``restarts`` are allowed within any span of this many seconds."""

    async def run(self, *, task_status: TaskStatus[Server]) -> None:
        """Reports the server once it is ready, runs until cancelled, and then ends the host."""
        availability, is_sound = Availability(), True
        if isinstance(self.host, WarmHost):
            self.host.account = self.spend
        try:
            await self.host.prepare()
            self.recorder.event(ServerStarting())
            endpoint = await self.host.start()
            endpoint = replace(endpoint, model=endpoint.model or self.model_id)
            async with self.connect(endpoint) as model:
                try:
                    health = Health(self.host, model, availability, self.stall, self._patience(endpoint))
                    server = await self._boot(endpoint, model, health, availability)
                    task_status.started(server)
                    await self._keep_up(server, health)
                finally:
                    is_sound = availability.is_open or not availability.generation
                    availability.fail(RunStopped(CLOSED))
                    availability.close("was shut down")
        except Exception:
            is_sound = False
            raise
        finally:
            with anyio.CancelScope(shield=True):  # hosts bound their own stop
                await self._stop(may_stay_warm=is_sound)

    async def _boot(
        self, endpoint: Endpoint, model: Model, health: Health, availability: Availability
    ) -> Server:
        began = anyio.current_time()
        if isinstance(self.probe, ServerInfo) and self.probe.amended:
            model.amend(self.probe.amended)
        # A warm server has just answered. Only one of unknown kind may still refuse this run's fields.
        known = endpoint.learned and endpoint.learned.info
        is_plain = known and known.kind != "other" and not known.amended
        info = await self._wait_ready(endpoint, health, known if is_plain else None)
        if isinstance(info, str):  # a first start that fails would fail again
            raise ServerNotReady(await self._lost(endpoint, info))
        if info.amended and isinstance(self.probe, Media):
            self.recorder.event(Notice(message=_dialect_notice(info)))
        if endpoint.learned:
            endpoint.learned.info, endpoint.learned.model = info, _model_to_ask(endpoint, info)
        self._open(availability, began)
        return Server(
            endpoint=replace(endpoint, model=_model_to_ask(endpoint, info)),
            info=info,
            model=model,
            limiter=Limiter(self.budget(endpoint, info)),
            availability=availability,
            suspects=Suspects(sees_all_calls=not isinstance(self.probe, ServerInfo)),
            spend=self.spend,
            report_to=self._report_to,
        )

    async def _wait_ready(
        self, endpoint: Endpoint, health: Health, known: ServerInfo | None = None
    ) -> ServerInfo | str:
        """What the server says of itself once it is ready, or else what went wrong."""

        def profile_of(info: ServerInfo) -> Profile:
            return self.profile_of(_model_to_ask(endpoint, info), info)

        probe = known or self.probe
        media = probe if isinstance(probe, Media) else None
        ready = await health.wait_ready(media, profile_of, self.spend.charge_probe)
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
        availability = server.availability
        # Losses that are traced to a clip have a budget of their own.
        restarts, culprits = (_Allowance(self.restarts, self.restart_window) for _ in range(2))
        while True:
            trouble = await health.wait_trouble(server.limiter.observe, partial(self._suspect, server))
            availability.close(trouble)
            loss = self._suspect(server, trouble)
            if loss.has_culprit and culprits.take():
                restarts.give_back()  # the one that made it a suspect
                trouble = await self._restart(server, health, trouble)
            while trouble and (cause := await self._bring_back(server, health, trouble, restarts)):
                availability.fail(ServerLost(await self._lost(server.endpoint, cause, loss.clips)))
                # A batch ends here. A service lives on.
                trouble = await self._wait_out(server, health, restarts)

    def _suspect(self, server: Server, trouble: str) -> Loss:
        if (loss := server.suspects.server_lost(trouble)).clips:
            self.recorder.event(Suspected(clips=tuple(loss.clips)))
        return loss

    async def _wait_out(self, server: Server, health: Health, restarts: "_Allowance") -> str | None:
        """Wait until it is back by itself, or may be restarted. Gives what is still wrong."""
        while True:
            await anyio.sleep(RECOVERY_PAUSE)
            if not (trouble := await self._wait_back(server, health)) or restarts.left():
                return trouble

    async def _bring_back(
        self, server: Server, health: Health, trouble: str, restarts: "_Allowance"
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
        began, asked = anyio.current_time(), server.endpoint.model or ""
        info = await self._wait_ready(server.endpoint, health)
        if isinstance(info, str):
            return info
        if other := info.other_model_than(server.info, asked):
            return f"now has the model {other}, and not {server.info.answers_as or asked}"
        self._open(server.availability, began)
        return None

    def _open(self, availability: Availability, began: float) -> None:
        self.recorder.event(ServerReady(seconds=round(anyio.current_time() - began, 3)))
        availability.open()

    def _report_to(self, recorder: Recorder) -> None:
        if recorder is not self.recorder:
            self.spend.report_to(recorder)
            self.recorder = recorder
            recorder.event(ServerStarting())
            recorder.event(ServerReady(seconds=0.0))

    def _patience(self, endpoint: Endpoint) -> float:
        return max(min(PROXY_PATIENCE, self.stall) if endpoint.silence_limit else 0, LOCAL_PATIENCE)

    async def _restart(self, server: Server, health: Health, trouble: str) -> str | None:
        """Gives what went wrong, if it is not ready again."""
        self._record("restart", f"The server {trouble}.")
        try:
            await self.host.restart()
        except CliphiveError as error:
            return f"could not be restarted ({error})"
        return await self._wait_back(server, health)

    async def _stop(self, *, may_stay_warm: bool) -> None:
        try:
            if may_stay_warm and isinstance(self.host, WarmHost) and await self.host.keep():
                return
            await self.host.stop()
        except NotEnded as error:
            self._record("not_ended", str(error))
            raise
        self.recorder.event(ServerStopped())

    async def _lost(self, endpoint: Endpoint, trouble: str, clips: Sequence[str] = ()) -> str:
        address = hide_address(endpoint.base_url)
        work = f"It was working on {some(clips)}, which a resume takes last. " if clips else ""
        message = f"The model server at {address} {trouble}. {work}{await self.host.explain()}".strip()
        self._record("lost", message)
        return message

    def _record(self, kind: str, message: str) -> None:
        self.recorder.note(FailureRecord(phase="server", kind=kind, causes=(message,)))


class _Allowance:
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
