"""Your own host: a server that a pair of commands brings up and takes down.

    host = ManagedHost(url, up=["docker", "compose", "up", "-d"], down=["docker", "compose", "down"])
    async with open_runner(experiment, host=host) as runner: ...

Unlike the built-in hosts it has no guardian, so its server outlives a ``kill -9`` of the runner.
"""

import shlex
from dataclasses import dataclass
from subprocess import CalledProcessError

import anyio

from cliphive.contracts.errors import NotEnded, SetupError
from cliphive.contracts.hosts import Endpoint


@dataclass
class ManagedHost:
    base_url: str
    up: list[str]
    down: list[str]
    boot_timeout: float = 600.0
    usd_per_hour: float = 0.0

    async def prepare(self) -> None:
        """Nothing to check or download."""

    async def start(self) -> Endpoint:
        if not await succeeds(self.up, self.boot_timeout):
            raise SetupError(f"`{shlex.join(self.up)}` failed; run it by hand to see why.")
        return Endpoint(base_url=self.base_url)

    async def wait_exit(self) -> str:
        while True:  # no process to watch: the health supervisor notices when the address goes silent
            await anyio.sleep_forever()

    async def restart(self) -> None:
        await self.stop()
        await self.start()

    async def explain(self) -> str:
        return "See the server's own log."

    def hurry(self) -> None:
        """There is no grace period to skip."""

    async def stop(self) -> None:
        if not await succeeds(self.down, 60):
            raise NotEnded(f"The server may still be running; end it with `{shlex.join(self.down)}`.")


async def succeeds(command: list[str], seconds: float) -> bool:
    try:
        with anyio.fail_after(seconds):
            await anyio.run_process(command)
    except (OSError, CalledProcessError):
        return False
    return True
