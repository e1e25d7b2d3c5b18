"""A server that runs as our own guarded process, on a loopback port and with a key of its own."""

import re
import secrets
import shutil
import socket
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from ...contracts.errors import NotEnded, SetupError
from ...contracts.hosts import Endpoint
from ..blocking import clean_up, run_blocking
from ..environment import sources
from ..secrets import HIDDEN_SETTINGS, in_fields, in_value, in_words
from ..waits import time_limit
from . import fingerprint, leases
from .command_words import option_number, option_value
from .gpus import VARIABLE as _GPU_VARIABLE
from .guarded import Adopted, Guarded, Handover, describe_exit, start_guarded
from .guardian import CLEANUP_SECONDS
from .leases import Holder, ServerLease, Warmth
from .startup import explain_log

BOOT_TIMEOUT = 900.0
PORT = "{port}"

_PORT_CLOSE_SECONDS = 2.0
_given_ports = deque[int](maxlen=256)
"""A replica that still boots has not yet bound its own."""
_ADOPTION_SECONDS = 10.0
KEY_VARIABLES = ("VLLM_API_KEY", "LLAMA_API_KEY")
_DEFAULTS = {"PYTHONUNBUFFERED": "1", "VLLM_NO_USAGE_STATS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


class ProcessHost:
    """Runs ``command``, with ``{port}`` replaced. ``env`` adds to our environment.

    The server gets its key through the environment, since a command line is visible to every user.
    ``hidden`` values are kept out of its log, as are the secrets in the command and the environment.
    """

    usd_per_hour = 0.0

    def __init__(
        self,
        command: Sequence[str],
        *,
        log: Path | None = None,
        boot_timeout: float | None = None,
        env: Mapping[str, str] | None = None,
        model: str | None = None,
        hidden: Iterable[str] = (),
    ) -> None:
        self.boot_timeout = BOOT_TIMEOUT if boot_timeout is None else boot_timeout
        self._command = list(command)
        self._env = dict(env or {})
        self._model = model
        self._log = log
        self._key = secrets.token_hex(24)
        self._given_secrets = tuple(hidden)
        self._label = ""
        """Set for a shell command, which can start what is no child of its own, such as a container."""
        self._cleanup: list[str] = []
        self._port = 0
        self._holder: Holder[ServerLease] | None = None
        self._server: Guarded | None = None
        self._confirmed: Guarded | None = None
        self._status: int | None = None
        self._hurried = self._stopping = False

    async def prepare(self) -> None:
        await run_blocking(require_program, self._command[0])

    def fingerprint(self) -> tuple[dict[str, str], dict[str, str]]:
        """The ``settings`` and ``files`` of a ``Warmth``, once it is prepared. Blocking."""
        env = child_environment() | self._env
        # A shell command may read anything in the working folder.
        folder = str(Path.cwd()) if self._label else ""
        files = fingerprint.input_files(self._words(), env.get("PATH"))
        parts = {"command": self._words(), "working folder": folder}
        return fingerprint.hashed(parts | fingerprint.variables(env)), files

    def gpus(self) -> tuple[str, ...] | None:
        """Those that the server can see; ``None`` for all, or if its command does not tell plainly."""
        chosen = option_value(self._words(), _GPU_VARIABLE)
        chosen = self._environment().get(_GPU_VARIABLE) if chosen is None else chosen
        return None if chosen is None or re.search(r"[$`]", chosen) else tuple(re.findall(r"[^,\s]+", chosen))

    async def start(self, warmth: Warmth | None = None) -> Endpoint:
        self._port = _free_port()
        if warmth is not None:
            lease = ServerLease(
                port=self._port,
                gpus=await run_blocking(self.gpus),
                label=self._label,
                cleanup=tuple(self._cleanup),
                warmth=warmth,
            )
            self._holder = await leases.hold(lease, ender=None)
        endpoint = await run_blocking(self._endpoint)
        await self._launch()
        return endpoint

    async def claim(self, lease: leases.Lease, *, while_warm: bool = True) -> bool:
        if not isinstance(lease, ServerLease):
            return False
        self._holder = await leases.claim(lease, ender=None, while_warm=while_warm)
        if self._holder is None:
            return False
        if self._label:
            self._command = [word.replace(self._label, lease.label) for word in self._command]
        self._port, self._label, self._cleanup = lease.port, lease.label, list(lease.cleanup)
        self._key = (lease.warmth and lease.warmth.api_key) or self._key
        with anyio.CancelScope(shield=True), suppress(ProcessLookupError):
            async with time_limit(_ADOPTION_SECONDS):
                self._server = await start_guarded(
                    lambda: Adopted(lease.address, lease.guardian, lease.mark, self._log)
                )
        return True

    async def take_over(self) -> Endpoint | None:
        is_running = isinstance(self._server, Adopted) and self._server.is_running
        return await run_blocking(self._endpoint) if is_running else None

    async def leave(self, warmth: Warmth) -> leases.Lease | None:
        holder, server = self._holder, self._server
        if holder is None or server is None:
            return None
        await run_blocking(lambda: holder.update(warmth=warmth, guardian=server.identity(), mark=server.mark))
        if not await server.leave(holder.lease.warm_seconds):
            return None
        self._holder = self._server = None
        await clean_up(holder.leave)
        return holder.lease

    def _endpoint(self) -> Endpoint:
        hidden, words = self._secrets(), self._words()
        return Endpoint(
            base_url=f"http://127.0.0.1:{self._port}/v1",
            api_key=self._key,
            secrets=hidden,
            model=self._model,
            max_sequences=option_number(words, "--max-num-seqs"),
            max_batched_tokens=option_number(words, "--max-num-batched-tokens"),
        )

    async def wait_exit(self) -> str:
        assert self._server is not None, "start comes first"
        status = await self._server.wait()
        self._status = None if self._stopping else status  # a kill of our own explains nothing
        return describe_exit(status)

    async def restart(self) -> None:
        await self._end()
        await self._launch()

    async def explain(self) -> str:
        return explain_log(await self._server.read_output() if self._server else "", self._status)

    def hurry(self) -> None:
        self._hurried = True
        if self._server is not None and self._stopping:
            self._server.hurry()

    async def stop(self) -> None:
        try:
            await self._end()
        finally:
            if (holder := self._holder) is not None:
                self._holder = None
                await clean_up(holder.release)

    async def _end(self) -> None:
        if self._server is None:
            return
        self._stopping = True
        if self._hurried:
            self._server.hurry()
        await self._server.stop()
        if not self._label or self._server is self._confirmed:
            return
        with anyio.CancelScope(shield=True):
            if trouble := await self._kill_containers():
                raise NotEnded(
                    "The server's container could not be confirmed ended; find it with "
                    f"`docker ps --filter label={self._label}` (or podman), and kill it. {trouble}"
                )
            if not await _closes(self._port):
                raise NotEnded(
                    f"--serve-cmd has ended, but something still listens on its port {self._port}, such as a "
                    f"container that a script started; find it with `docker ps` or `lsof -i :{self._port}`, "
                    "and end it. Put `docker run` in --serve-cmd itself, and cliphive ends the container."
                )
        self._confirmed = self._server

    async def _kill_containers(self) -> str | None:
        """What went wrong, if anything did."""
        if not self._cleanup:
            return None
        async with time_limit(CLEANUP_SECONDS):
            killer = await start_guarded(
                lambda: Guarded(self._cleanup, env=self._environment(), secrets=self._secrets(), grace=0)
            )
            try:
                return explain_log(await killer.read_output()) if await killer.wait() else None
            finally:
                await killer.stop()
        return f"It took over {CLEANUP_SECONDS:g} s."

    def _words(self) -> list[str]:
        return self._command

    def _environment(self) -> dict[str, str]:
        return child_environment() | self._env | dict.fromkeys(KEY_VARIABLES, self._key)

    def _secrets(self) -> tuple[str, ...]:
        """What the command holds, and what it takes from variables of any name."""
        env = self._environment()
        used = {name: env[name] for name in re.findall(r"\$\{?(\w+)", " ".join(self._command)) if name in env}
        found = {*self._given_secrets, *in_words(self._words()), *in_value("", used), *in_fields(self._env)}
        return tuple(sorted(found - {self._model}))

    async def _launch(self) -> None:
        command = [word.replace(PORT, str(self._port)) for word in self._command]
        lease = self._holder and self._holder.lease
        self._server = await start_guarded(
            lambda: Guarded(
                command,
                env=self._environment(),
                log=self._log,
                secrets=self._secrets(),
                cleanup=self._cleanup,
                handover=lease and Handover(lease.address, leases.files_of(lease)),
            )
        )
        self._stopping, self._status = False, None


def child_environment() -> dict[str, str]:
    """Ours, with telemetry off, and without the key that can rent pods."""
    ours = sources().merged()
    return _DEFAULTS | {name: ours[name] for name in ours.keys() - {"RUNPOD_API_KEY", HIDDEN_SETTINGS}}


def require_program(program: str) -> None:
    if shutil.which(program) is None:
        raise SetupError(
            f"The server's program {program} was not found or is not executable; install it, "
            "or give its full path in --serve-cmd."
        )


async def _closes(port: int) -> bool:
    async with time_limit(_PORT_CLOSE_SECONDS):
        while True:
            try:
                await (await anyio.connect_tcp("127.0.0.1", port)).aclose()
            except OSError:
                return True
            await anyio.sleep(0.1)
    return False


def _free_port() -> int:
    """Below the ports that systems give to outgoing connections, which could take it during a long boot."""
    for _ in range(200):
        port = 20000 + secrets.randbelow(12000)
        with suppress(OSError), socket.socket() as trial:
            trial.bind(("127.0.0.1", port))
            if port not in _given_ports:
                _given_ports.append(port)
                return port
    raise SetupError("No port on 127.0.0.1 can be opened for the server; check that loopback is up.")
