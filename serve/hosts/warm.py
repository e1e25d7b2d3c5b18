"""Keeping a server for the next run.

A server has one owner at a time. A run that ends leaves its server's lease with no owner and a time; the
next run with the same fingerprint claims the lease, and from then on the server is as if it had started
it. A timer beside the server, in its guardian or its pod, ends it if no run comes.

Idle rent is counted in advance, in the run that leaves the server. Whoever cuts that time short gives back
the rest, so that each second is counted once, whatever is killed or asleep.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Protocol

import anyio
from msgspec.structs import replace

from ...contracts.errors import SetupError
from ...contracts.hosts import Endpoint, Host
from ...contracts.words import amount, counted, duration, short_path
from ..blocking import GRACE, clean_up, in_thread, run_blocking
from ..http import Route, user_agent
from ..names import some
from ..waits import time_limit
from . import leases
from .gpus import may_overlap
from .leases import Lease, PodLease, ServerLease, Warmth
from .process import ProcessHost

ANSWER_SECONDS = 20.0
"""For one token from an idle server, which may still be dropping the calls of an interrupted run."""
_LEAVING_SECONDS = 30.0

Refund = Callable[[Lease], float]
"""Credits the rest of a lease's warm time, and gives what of that this run's cap had counted. Blocking."""


class Keepable(Host, Protocol):
    """A host whose server can pass from one run to the next."""

    def fingerprint(self) -> tuple[dict[str, str], dict[str, str]]: ...

    async def start(self, warmth: Warmth | None = None) -> Endpoint: ...

    async def claim(self, lease: Lease) -> bool:
        """In place of ``start``: own that lease's server, unless someone else does. ``stop`` then ends it."""
        ...

    async def take_over(self) -> Endpoint | None:
        """Put the claimed server under this run's limits; ``None`` if it has ended."""
        ...

    async def leave(self, warmth: Warmth) -> Lease | None:
        """Set the server's timer and give up its lease; ``None`` if that failed."""
        ...


class Account(Protocol):
    """A run's dollars."""

    @property
    def folder(self) -> Path | None: ...

    def prepay(self, usd_per_hour: float, seconds: float) -> float: ...

    def repay(self, usd: float, *, is_recorded: bool = False) -> None: ...


@dataclass(kw_only=True)
class WarmHost:
    """Takes over a warm server if one fits, and otherwise starts one. ``keep`` leaves it warm."""

    make: Callable[[], Keepable]
    """Blocking."""
    what: str
    seconds: float
    """With 0, a server that was taken over stays only for the rest of its earlier time."""
    replica: int
    stall: float
    refund: Refund
    capped: Path | None = None
    """The folder whose runs share this run's spend cap."""
    say: Callable[[str], None]
    account: Account | None = None
    left: Lease | None = None
    """What ``keep`` has left warm."""
    host: Keepable = field(init=False)
    _warmth: Warmth | None = None
    _endpoint: Endpoint | None = None
    _earlier_until: float = 0.0
    _hurried: bool = False

    def __post_init__(self) -> None:
        self.host = self.make()

    @property
    def boot_timeout(self) -> float:
        return self.host.boot_timeout

    @property
    def usd_per_hour(self) -> float:
        return self.host.usd_per_hour

    async def prepare(self) -> None:
        is_local, kept = isinstance(self.host, ProcessHost), list[PodLease | ServerLease]()
        with anyio.move_on_after(GRACE):  # a disk that hangs stops no run that needs no lease
            kept = await run_blocking(leases.keeping_warm)
        kept = [lease for lease in kept if isinstance(lease, ServerLease) == is_local]
        if is_local:  # which settles its command
            await self.host.prepare()
        if kept or self.seconds:
            settings, files = await run_blocking(self.host.fingerprint)
            own = Warmth(what=self.what, settings=settings, files=files)
            if await self._take_one_of([lease for lease in kept if not _differences(lease, own)]):
                return
            self._warmth = own if self.seconds else None
            await self._make_room(kept, own)
        if not is_local:
            await self.host.prepare()

    async def _take_one_of(self, alike: Sequence[PodLease | ServerLease]) -> bool:
        for lease in alike:
            if lease.warmth is None or not await self.host.claim(lease):
                continue
            await self._credit_refund(lease)
            self._warmth, self._earlier_until = lease.warmth, lease.warm_until
            endpoint = await self.host.take_over()
            patience = min(self.stall, ANSWER_SECONDS)
            if endpoint and await _answers(endpoint, lease.warmth.learned.model, patience):
                self.say(f"Using the warm {lease}.")
                self._endpoint = endpoint
                return True
            self.say(f"The warm {lease} does not answer, so a new one takes its place.")
            self._warmth, self._earlier_until = None, 0.0
            self.host.hurry()
            await self.host.stop()
            self.host = await run_blocking(self.make)
            if isinstance(self.host, ProcessHost):
                await self.host.prepare()
        return False

    async def _credit_refund(self, lease: Lease) -> None:
        credited: list[float] = []
        await clean_up(lambda: credited.append(self.refund(lease)))
        if self.account is not None:
            self.account.repay(sum(credited), is_recorded=True)

    async def _end(self, lease: PodLease | ServerLease) -> bool:
        if has_ended := await end_warm(lease):
            await self._credit_refund(lease)
        return has_ended

    async def _make_room(self, kept: Sequence[PodLease | ServerLease], own: Warmth) -> None:
        """End the idle servers that could hold a GPU or dollars that ours needs. Say why none was used."""
        gpus = await run_blocking(self.host.gpus) if isinstance(self.host, ProcessHost) else None
        for lease in kept:
            differences = _differences(lease, own)
            if lease.warmth is None:
                continue
            if isinstance(lease, ServerLease):
                is_in_the_way = may_overlap(gpus, lease.gpus)
            else:
                payer = Path(lease.warmth.payer or "")
                is_in_the_way = self.capped is not None and payer.is_relative_to(self.capped)
            why = f"differs in {some(differences)}" if differences and lease.warm_seconds else ""
            if is_in_the_way and await self._end(lease):
                if why:
                    self.say(f"Ended the warm {lease} to make room, since this run's server {why}.")
            elif self.replica:  # the first has told of it, or is the one that uses it
                continue
            elif why and not is_in_the_way:
                self.say(f"This run's server {why} from the warm {lease}, which stays until its time is up.")
            elif not why and (is_in_the_way or not differences) and await run_blocking(leases.in_use, lease):
                self.say(f"Another run is using the {lease}, so this one starts its own.")

    async def start(self) -> Endpoint:
        endpoint = self._endpoint or await self.host.start(self._warmth)
        if self._warmth is None:
            return endpoint
        self._warmth = replace(self._warmth, api_key=endpoint.api_key)
        return replace(endpoint, learned=self._warmth.learned)

    async def keep(self) -> bool:
        """Leave a sound server warm, unless it has never been ready. If this gives False, ``stop`` is due."""
        warmth, account, price = self._warmth, self.account, self.usd_per_hour
        wanted = self.seconds or self._earlier_until - time.time()
        if warmth is None or warmth.learned.info is None or account is None or wanted <= 0 or self._hurried:
            return False
        if (seconds := account.prepay(price, wanted)) < wanted:
            verdict = f"leaves only {duration(seconds)}" if seconds else "leaves nothing"
            self.say(f"The spend cap {verdict} for keeping the server warm.")
        if not seconds:
            return False
        payer = account.folder and str(account.folder.absolute())
        warmth = replace(warmth, since=time.time(), until=time.time() + seconds, payer=payer)
        with suppress(SetupError, OSError):
            async with time_limit(_LEAVING_SECONDS):
                self.left = await self.host.leave(warmth)
        if self.left is None:
            account.repay(price * max(warmth.until - time.time(), 0) / 3600)
            self.say("The server is not kept warm, since its timer or its lease could not be set.")
        return self.left is not None

    async def wait_exit(self) -> str:
        return await self.host.wait_exit()

    async def restart(self) -> None:
        await self.host.restart()

    async def explain(self) -> str:
        return await self.host.explain()

    def hurry(self) -> None:
        self._hurried = True
        self.host.hurry()

    async def stop(self) -> None:
        await self.host.stop()


def _differences(lease: Lease, own: Warmth) -> list[str]:
    """A file that was not there at the launch is no difference: the server may have written it."""
    theirs = lease.warmth or own
    names = sorted(theirs.settings.keys() | own.settings.keys(), reverse=True)
    settings = [name for name in names if theirs.settings.get(name) != own.settings.get(name)]
    files = [short_path(Path(path)) for path, stamp in theirs.files.items() if own.files.get(path) != stamp]
    return [name if name.startswith("$") else f"its {name}" for name in settings] or files


async def _answers(endpoint: Endpoint, model: str | None, seconds: float) -> bool:
    """A frozen engine still lists its models, so this asks for a token. A refusal is an answer too."""
    await in_thread(partial(import_module, "httpx2"))
    import httpx2

    route = await run_blocking(Route, endpoint.base_url)
    headers = {"Authorization": f"Bearer {endpoint.api_key}", "User-Agent": await run_blocking(user_agent)}
    body = {
        "model": model,
        "messages": [{"role": "user", "content": "Hi."}],
        "max_tokens": 1,
        "temperature": 0,
    }
    with suppress(httpx2.HTTPError, OSError):
        async with (
            time_limit(seconds),
            httpx2.AsyncClient(verify=route.tls, proxy=route.proxy, trust_env=False, timeout=None) as client,
        ):
            response = await client.post(f"{endpoint.base_url}/chat/completions", json=body, headers=headers)
            return response.status_code < 500 and response.status_code not in (401, 404)
    return False


async def end_warm(lease: PodLease | ServerLease) -> bool:
    """End a server that no run is using, and say if it was one. A refund is then due. Raises ``NotEnded``."""
    if isinstance(lease, ServerLease):
        host = ProcessHost([])
        try:
            return await host.claim(lease, while_warm=False)
        finally:
            await host.stop()
    from .runpod.ending import end_warm_pod

    return await end_warm_pod(lease)


def warm_notice(warm: Sequence[Lease]) -> str:
    """What is warm, until when, what that costs, and how to end it."""
    names = [
        f"pod {lease.pod_id} with {lease.warmth.what}"
        if isinstance(lease, PodLease)
        else f"{lease.warmth.what} on this machine"
        for lease in warm
        if lease.warmth
    ]
    what = " and ".join(
        name + (f" ({counted(count, 'server')})" if (count := names.count(name)) > 1 else "")
        for name in dict.fromkeys(names)
    )
    last = max(warm, key=lambda lease: lease.warm_until)
    until = f"{datetime.fromtimestamp(last.warm_until):%H:%M:%S} ({duration(last.warm_seconds)} from now)"
    price = sum(lease.usd_per_hour for lease in warm if isinstance(lease, PodLease))
    most = sum(lease.warm_usd for lease in warm)
    cost = f"${price:.2f} an hour, {amount(most)} at most" if price else "no cost but its memory"
    return f"Warm until {until}: {what}, at {cost}. To end it now: cliphive cancel --warm"
