"""The health supervisor: tells booting, slow, frozen and dead apart.

- *Booting*: the address does not answer yet, and the boot timeout has not passed.
- *Dead*: the process ended, or the address has stopped answering.
- *Frozen*: calls have been in flight for ``stall`` seconds with no progress. ``/health`` proves
  nothing here, as a frozen engine keeps answering it.
- *Slow*: anything else. A reply, a streamed chunk or a moving token counter is progress.
"""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

import anyio
from msgspec.structs import replace

from ...contracts.errors import AccessDenied, CallError, SetupError
from ...contracts.hosts import Host
from ...contracts.media import Media
from ...contracts.model import Attachment, Completion, Load, Model, Reply, Request, ServerInfo, Usage
from ...contracts.profile import Profile
from ...serve.waits import time_limit
from ..tasks import open_nursery
from .availability import DRAIN_SECONDS, TICK, Availability

T = TypeVar("T")

PROBE_TIMEOUT = 3.0
DESCRIBE_TIMEOUT = 15.0
QUIET_BEFORE_PROBING = 2.0
LISTING_PAUSE = 30.0
SILENT = "stopped answering"
REPLACED = "lists another model"
WARM_UP = 3.0
"""What a server's first request gets on top of ``stall``."""
PROBE = Request(
    purpose="probe", text="Name the main colour, in one word.", max_tokens=8, temperature=0.0, seed=1
)
"""Its seed is not 0, which a proxy may leave out, and so hide that the server refuses seeds."""
_NO_ROOM = Reply(text="", finish_reason="length")


class Ready(NamedTuple):
    info: ServerInfo
    answered_by: str | None = None
    """The model that the probe's reply named: empty if it named none, and ``None`` with no reply."""


class Health:
    def __init__(
        self, host: Host, model: Model, availability: Availability, stall: float, patience: float
    ) -> None:
        """``patience`` is how long the address may fail to answer before the server counts as dead."""
        self._host, self._model, self._availability = host, model, availability
        self._stall, self._patience = stall, patience
        self._counters_moved = 0

    async def wait_ready(
        self,
        media: Media | None,
        profile_of: Callable[[ServerInfo], Profile],
        on_usage: Callable[[Usage], None],
    ) -> Ready | str:
        """Wait until a request with media gets through. Returns what went wrong, if it never does."""
        return await self._watch(partial(self._boot, media, profile_of, on_usage))

    async def wait_trouble(
        self,
        on_load: Callable[[Load], None],
        on_gap: Callable[[str], object],
        *others: Callable[[], Awaitable[str]],
        even_idle: bool = False,
    ) -> str:
        """Wait until the server is dead or frozen, and say which. ``on_gap`` is for one that came back."""
        return await self._watch(
            self._availability.wait_complaint,
            partial(self._wait_silent, on_gap, even_idle),
            self._wait_frozen,
            partial(self._read_metrics, on_load),
            *others,
        )

    async def wait_replaced(
        self, first: ServerInfo, asked: str, on_refusal: Callable[[AccessDenied], object]
    ) -> str:
        """Someone else's server may get another model or key between two calls, and stay healthy."""
        availability, listed_at = self._availability, self._availability.awake
        while True:
            await anyio.sleep(QUIET_BEFORE_PROBING)
            # A refusal lapses unless it is renewed.
            is_due = availability.awake >= listed_at + LISTING_PAUSE or (
                isinstance(availability.error, AccessDenied)
                and availability.awake >= listed_at + DRAIN_SECONDS
            )
            if availability.in_flight or not is_due:
                continue
            listed_at = availability.awake
            try:
                with anyio.move_on_after(DESCRIBE_TIMEOUT), suppress(CallError):  # which others watch for
                    if (await self._model.listed()).other_model_than(first, asked):
                        return REPLACED
            except AccessDenied as error:
                if not error.may_be_about_request:
                    on_refusal(error)

    async def _watch(self, *watchers: Callable[[], Awaitable[T]]) -> T | str:
        return await _first(self._host.wait_exit, self._availability.keep_time, *watchers)

    async def _boot(
        self,
        media: Media | None,
        profile_of: Callable[[ServerInfo], Profile],
        on_usage: Callable[[Usage], None],
    ) -> Ready | str:
        deadline = self._availability.awake + self._host.boot_timeout
        pause, refusals, listed_at = 0.05, 0, math.inf
        while True:
            described = None
            try:
                profile = profile_of(info := await self._describe())
                if media is None:
                    return Ready(info)
                if info.kind == "llama":  # it takes any number of frames, and on a CPU each costs seconds
                    media = replace(media, times=media.times[:1], jpegs=media.jpegs[:1])
                described, attachment = Ready(info), await self._model.attach(media, profile)
                listed_at = min(listed_at, self._availability.awake)
                async with time_limit(self._stall + WARM_UP):
                    completion = await self._probe(info, attachment, profile, on_usage)
                    return Ready(info, completion.model or "")
                return self._frozen()
            except AccessDenied as error:
                if self._amended_for(error):
                    continue
                if described:
                    return described  # the canary, or the first call, reports a refusal with its fix
                if self._availability.generation:  # it has served before, so it may again
                    return f"now refuses us ({str(error).rstrip('.')})"
                raise SetupError(str(error)) from error
            except CallError as error:
                on_usage(error.usage or Usage())
                if self._amended_for(error):
                    continue
                now, cause = self._availability.awake, str(error).rstrip(".")
                # A server that lists its model has booted, so it gets only as long as a running one.
                late = now >= deadline or (described and now >= listed_at + self._stall + WARM_UP)
                if described and error.kind != "connection":
                    refusals += error.status not in (429, 502, 503)  # these say "later", and not "no"
                    if late or refusals >= 3 or not error.retryable:
                        return described
                elif late and described:
                    return f"lists its model but took no request ({cause})"
                elif late:
                    return f"was not ready within {self._host.boot_timeout:g} s ({cause})"
                await anyio.sleep(max(pause, min(error.retry_after or 0, 60)))
                pause = min(pause * 1.5, 2.0)

    async def _probe(
        self, info: ServerInfo, attachment: Attachment, profile: Profile, on_usage: Callable[[Usage], None]
    ) -> Completion:
        """A server of unknown kind may take one temperature and not another, so it is tried with both."""

        async def ask(**changes: object) -> Completion:
            completion = await self._model.complete(replace(PROBE, **changes), attachment, profile)
            on_usage(completion.usage)
            return completion

        completion = await ask()
        if completion.model is None and completion.replies == (_NO_ROOM,):  # it thinks before it answers
            completion = await ask(max_tokens=profile.max_tokens)
        if profile.temperature and info.kind == "other" and "temperature" not in info.amended:
            await ask(temperature=profile.temperature)
        return completion

    def _amended_for(self, error: CallError | AccessDenied) -> bool:
        """The dialect is part of the condition, so only the first boot may change it."""
        if self._availability.generation or not error.amendment:
            return False
        self._model.amend(error.amendment)
        return True

    async def _describe(self) -> ServerInfo:
        with anyio.move_on_after(min(DESCRIBE_TIMEOUT, max(self._host.boot_timeout, PROBE_TIMEOUT))):
            return await self._model.describe()
        raise CallError("It accepts connections but does not answer /v1/models.", kind="timeout")

    def _frozen(self) -> str:
        return f"froze: it made no progress for {self._stall:g} s (if it is only slow, raise --stall)"

    async def _wait_frozen(self) -> str:
        quiet, progress = 0.0, self._progress()
        while quiet < self._stall:
            await anyio.sleep(TICK)
            if progress != (progress := self._progress()):
                quiet = 0.0
            elif self._availability.in_flight:
                quiet += TICK
        return self._frozen()

    async def _wait_silent(self, on_gap: Callable[[str], object], even_idle: bool) -> str:
        """Probes only when calls fail or no reply comes, so that a server at work is left in peace."""
        availability = self._availability
        failures, progress, quiet = availability.failures, self._progress(), 0.0
        heard = availability.awake
        while True:
            await anyio.sleep(TICK)
            has_moved = progress != (progress := self._progress())
            heard = availability.awake if has_moved or availability.in_flight else heard
            quiet = quiet + TICK if (even_idle or availability.in_flight) and not has_moved else 0.0
            if failures == (failures := availability.failures) and quiet < QUIET_BEFORE_PROBING:
                continue
            quiet = 0.0
            if is_alive := await self._is_alive():
                heard = availability.awake
                continue
            if is_alive is None:  # too busy to answer is not dead, unless it has nothing of ours to do
                is_idle = even_idle and not availability.in_flight and progress == self._progress()
                if is_idle and availability.awake >= heard + max(DESCRIBE_TIMEOUT, self._patience):
                    return SILENT
                continue
            with availability.holding():
                give_up, progress = availability.awake + self._patience, self._progress()
                while progress == self._progress():  # a reply is proof enough that it never left
                    await anyio.sleep(TICK)
                    if await self._is_alive() is not False:
                        on_gap(SILENT)
                        break
                    if availability.awake >= give_up:
                        availability.complain(SILENT)
                        return SILENT

    async def _is_alive(self) -> bool | None:
        """``None`` if it gave no answer in time. This is never a call that could be billed."""
        with anyio.move_on_after(PROBE_TIMEOUT):
            return await self._model.alive()
        return None

    async def _read_metrics(self, on_load: Callable[[Load], None]) -> str:
        counters = None
        while True:
            await anyio.sleep(TICK)
            if not self._availability.in_flight:
                continue
            load = None
            with anyio.move_on_after(PROBE_TIMEOUT):
                load = await self._model.load()
            if load is not None:
                on_load(load)
                latest = load.prompt_tokens, load.generated_tokens
                self._counters_moved += counters not in (None, latest)
                counters = latest

    def _progress(self) -> tuple[float, int]:
        return self._model.last_heard, self._counters_moved


async def _first(*watchers: Callable[[], Awaitable[T]]) -> T:
    """The result of whichever returns first."""
    results: list[T] = []

    async def run(watcher: Callable[[], Awaitable[T]]) -> None:
        results.append(await watcher())
        nursery.cancel_scope.cancel()

    async with open_nursery() as nursery:
        for watcher in watchers:
            nursery.start_soon(run, watcher)
    return results[0]
