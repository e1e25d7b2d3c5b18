"""Keeps one host's server running from one run to the next."""

from collections.abc import Callable

from ...contracts.errors import CliphiveError, ServerLost, ServerNotReady
from ...contracts.hosts import Endpoint, Host


class WarmHost:
    """A ``Host`` whose ``stop`` does nothing. The real one is made on first need and ends on ``close``."""

    def __init__(self, new_host: Callable[[], Host]) -> None:
        self._new_host = new_host
        self._made: Host | None = None
        self._endpoint: Endpoint | None = None
        self._lost = False
        self._hopeless = False

    def lend(self) -> Host:
        """Raises ``ServerNotReady`` if it failed to start before, rather than wait or pay for that again."""
        if self._hopeless:
            raise ServerNotReady("Skipped, since its server could not be started.")
        return self

    def after(self, error: CliphiveError) -> None:
        """Note how a run on this host ended."""
        if isinstance(error, ServerNotReady) or (self._made is not None and self._endpoint is None):
            self._hopeless = True
        elif isinstance(error, ServerLost):
            self._lost = True

    async def close(self) -> None:
        if self._made is not None:
            await self._made.stop()

    @property
    def _host(self) -> Host:
        if self._made is None:
            self._made = self._new_host()
        return self._made

    @property
    def boot_timeout(self) -> float:
        return self._host.boot_timeout

    @property
    def usd_per_hour(self) -> float:
        return self._host.usd_per_hour

    async def prepare(self) -> None:
        if self._endpoint is None:
            await self._host.prepare()

    async def start(self) -> Endpoint:
        if self._endpoint is None:
            self._endpoint = await self._host.start()
        elif self._lost:
            self._lost = False
            await self._host.restart()
        return self._endpoint

    async def wait_exit(self) -> str:
        return await self._host.wait_exit()

    async def restart(self) -> None:
        await self._host.restart()

    async def explain(self) -> str:
        return await self._host.explain()

    def hurry(self) -> None:
        self._host.hurry()

    async def stop(self) -> None:
        pass
