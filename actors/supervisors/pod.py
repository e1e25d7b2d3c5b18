"""The pod supervisor: starts a host, keeps its server up, and always ends it."""

from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

import anyio
from anyio.abc import TaskStatus

from ...contracts.errors import CLOSED, CliphiveError, NotEnded, RunStopped, ServerLost, ServerNotReady
from ...contracts.hosts import Endpoint, Host
from ...contracts.media import Media
from ...contracts.model import Model, ServerInfo
from ...contracts.records import FailureRecord
from ...serve.secrets import hide_address
from ..limiter import Limiter
from ..recorder import Recorder
from .availability import Availability
from .health import Health
from .spend import Spend

LOCAL_PATIENCE = 3.0
PROXY_PATIENCE = 60.0
"""Behind a proxy, silence is more often the network's fault than the server's."""
RECOVERY_PAUSE = 2.0


@dataclass(frozen=True)
class Server:
    """A server that is ready, with all that a call to it passes through."""

    endpoint: Endpoint
    info: ServerInfo
    model: Model
    limiter: Limiter
    availability: Availability
    spend: Spend


@dataclass(kw_only=True)
class PodSupervisor:
    host: Host
    connect: Callable[[Endpoint], AbstractAsyncContextManager[Model]]
    configure: Callable[[Endpoint, Model, ServerInfo], Awaitable[Limiter]]
    """Called once, when the server first describes itself: choose the model id, and size the limiter."""
    probe: Media | None
    """Shows the server ready. ``None`` when another process has seen to that."""
    recorder: Recorder
    spend: Spend
    stall: float
    restarts: int
    restart_window: float
    """``restarts`` are allowed within any span of this many seconds."""

    async def run(self, *, task_status: TaskStatus[Server]) -> None:
        """Reports the server once it is ready, runs until cancelled, and then ends the host."""
        availability = Availability()
        try:
            await self.host.prepare()
            self.recorder.event("server_starting")
            endpoint = await self.host.start()
            async with self.connect(endpoint) as model:
                try:
                    await self._serve(endpoint, model, availability, task_status)
                finally:
                    availability.fail(RunStopped(CLOSED))
                    availability.close("was shut down")
        finally:
            with anyio.CancelScope(shield=True):  # hosts bound their own stop
                await self._stop()

    async def _stop(self) -> None:
        try:
            await self.host.stop()
        except NotEnded as error:
            self._record("not_ended", str(error))
            raise
        self.recorder.event("server_stopped")

    async def _serve(
        self, endpoint: Endpoint, model: Model, availability: Availability, task_status: TaskStatus[Server]
    ) -> None:
        servers: list[Server] = []

        async def on_described(info: ServerInfo) -> None:
            if not servers:
                limiter = await self.configure(endpoint, model, info)
                servers.append(Server(endpoint, info, model, limiter, availability, self.spend))

        health = Health(
            self.host,
            model,
            availability,
            stall=self.stall,
            patience=max(min(PROXY_PATIENCE, self.stall), LOCAL_PATIENCE)
            if endpoint.silence_limit
            else LOCAL_PATIENCE,
            on_load=lambda load: servers[0].limiter.observe(load),
        )

        async def wait_ready() -> str | None:
            began = anyio.current_time()
            trouble = await health.wait_ready(self.probe, on_described, self.spend.charge_probe)
            if trouble is None:
                self.recorder.event("server_ready", seconds=round(anyio.current_time() - began, 3))
                availability.open()
            return trouble

        if trouble := await wait_ready():  # a first start that fails would fail again
            raise ServerNotReady(await self._lost(endpoint, trouble))
        task_status.started(servers[0])

        restarts: deque[float] = deque()
        while True:
            trouble = await health.wait_trouble()
            availability.close(trouble)
            in_a_row = 0
            while trouble:
                # Slow boots can outlast the window, and must not keep calls waiting for ever.
                if in_a_row < self.restarts and self._may_restart(restarts):
                    in_a_row += 1
                    self._record("restart", f"The server {trouble}.")
                    trouble = await self._restart() or await wait_ready()
                    continue
                in_a_row = 0
                availability.fail(
                    ServerLost(
                        await self._lost(endpoint, f"{trouble}, and --restarts {self.restarts} is used up")
                    )
                )
                # A batch ends here. A service lives on, until the server is back or may be restarted.
                while trouble and not self._may_restart(restarts.copy()):
                    await anyio.sleep(RECOVERY_PAUSE)
                    trouble = await wait_ready()

    def _may_restart(self, restarts: deque[float]) -> bool:
        now = anyio.current_time()
        while restarts and restarts[0] <= now - self.restart_window:
            restarts.popleft()
        if len(restarts) >= self.restarts:
            return False
        restarts.append(now)
        return True

    async def _restart(self) -> str | None:
        try:
            await self.host.restart()
        except CliphiveError as error:
            return f"could not be restarted ({error})"
        return None

    async def _lost(self, endpoint: Endpoint, trouble: str) -> str:
        address = hide_address(endpoint.base_url)
        message = f"The model server at {address} {trouble}. {await self.host.explain()}".strip()
        self._record("lost", message)
        return message

    def _record(self, kind: str, message: str) -> None:
        self.recorder.note(FailureRecord(phase="server", kind=kind, causes=(message,)))
