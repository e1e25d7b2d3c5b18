"""The host that rents a pod.

A pod has three guards. ``stop`` deletes it on every way out; the lease's watcher does so if this
process is killed; and the timer in ``in_pod`` does so if this machine is gone.
"""

import re
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import anyio
import httpx
from msgspec.structs import replace

from ....contracts.errors import NotEnded, ServerLost, SetupError
from ....contracts.hosts import Endpoint
from ....contracts.pods import PodSettings
from ....contracts.profile import Profile
from ...blocking import clean_up, run_blocking
from ...secrets import in_environment, in_value, in_words
from ...waits import time_limit
from .. import fingerprint, leases
from ..command_words import option_number
from ..leases import Holder, PodLease, Warmth
from ..startup import NO_IMAGE, explain_log
from ..vllm import vllm_arguments
from . import in_pod, prices, request
from .api import ApiError, LogLine, Pod, PodApi
from .ending import ENDER, end_abandoned, end_pod
from .in_pod import EXITED, TIMER_HEADER
from .renting import NoCapacity, create_once, refusal, retried

_BOOT_SECONDS = 1200.0
_PROXY_SILENCE = 100.0
_TIMER_SECONDS = 20.0
_FATAL = (EXITED, "Engine core initialization failed")
_NO_CONTAINER = re.compile(f"error starting container|{NO_IMAGE}")
"""In the system's log. RunPod tries again for ever, and no timer runs in such a pod."""
_RESTART_SECONDS = 60.0
"""How long after ``restart`` a container that starts anew does not count as a crash."""


class RunPodHost:
    """vLLM on a rented pod. ``deadline`` is in seconds, and ``spent`` is what this run has cost so far."""

    def __init__(
        self,
        model: str,
        profile: Profile,
        settings: PodSettings,
        *,
        deadline: float,
        spend_cap: float | None,
        run: Path | None,
        report: Callable[[str, int, int], None],
        boot_timeout: float | None,
        spent: float = 0.0,
        replicas: int = 1,
    ) -> None:
        self._replicas = replicas
        self.boot_timeout = boot_timeout or _BOOT_SECONDS
        self.usd_per_hour = 0.0
        self._model = model
        self._settings = settings
        profile = replace(profile, vllm_args=(*profile.vllm_args, *settings.vllm_arguments))
        self._arguments = [model, *vllm_arguments(model, profile, settings.image)]
        if settings.gpu_count > 1 and not any("tensor-parallel" in flag for flag in self._arguments):
            self._arguments += ["--tensor-parallel-size", str(settings.gpu_count)]
        self._deadline, self._cap, self._spent = deadline, spend_cap, spent
        self._run = str(run.absolute()) if run else None
        self._report = report
        self._server_key = secrets.token_urlsafe(32)
        self._secrets = (*in_words(self._arguments), *in_value("", settings.env), *in_environment())
        self._api = PodApi(request.api_url(), [self._server_key, *self._secrets])
        self._catalog: dict[str, float] = {}
        self._holder: Holder[PodLease] | None = None
        self._hub_token = ""
        self._disk_price = prices.disk_price(settings)
        self._pod_id = ""
        self._log: list[LogLine] = []
        self._old_lines: set[LogLine] | None = set()
        """``None`` until the log of a pod that was taken over has been read."""
        self._last_running: Pod | None = None
        self._restarting_until = self._last_look = 0.0
        self._crashed = self._is_timer_set = False

    def _notice(self, text: str) -> None:
        self._report(text, 0, 0)

    async def prepare(self) -> None:
        settings = self._settings
        request.proxy_url("pod")
        if any(map(self._api.holds_key, [*settings.env.values(), *settings.vllm_arguments])):
            raise SetupError("The [runpod] settings hold the account's key, which no pod may get. Remove it.")
        await self._end_earlier_pods()
        try:
            pods = await retried(self._api.pods, lambda error: error.transient)
        except ApiError as error:
            raise refusal(error) from error
        if pods:
            shown = ", ".join(f"{pod.id} ({pod.name}, ${pod.cost or 0:.2f} an hour)" for pod in pods[:10])
            self._notice(f"Already on this RunPod account, and left alone: {len(pods)} pod(s): {shown}.")
        self._catalog = await self._api.prices(settings.cloud)
        price = self._price(settings.gpus[0])
        seconds = await run_blocking(self._allowed_seconds, price)
        async with self._api.client() as client:
            is_public = await request.check_weights(client, self._model, settings, self._notice)
        self._hub_token = "" if is_public else await run_blocking(request.token_for_pod, settings)
        self._notice(
            f"{settings.gpu_count} x {settings.gpus[0]} costs ${price - self._disk_price:.2f} an hour"
            f"{'' if settings.gpus[0] in self._catalog else ' (assumed)'}, and {settings.disk_gb} GB of disk "
            f"${self._disk_price:.3f}: at most an estimated "
            f"${price * seconds / 3600:.2f} for {seconds / 60:.0f} minutes."
        )
        if self._hub_token:
            self._notice(
                f"The pod gets HF_TOKEN to download {self._model}, which is not known to be public. "
                "Users of this RunPod account can read it until the pod is deleted."
            )

    async def _end_earlier_pods(self) -> None:
        """A killed try at this run may have left one, and a resume must not make it two."""
        for lease in await run_blocking(leases.abandoned) if self._run else ():
            if isinstance(lease, PodLease) and lease.run == self._run:
                self._notice(f"Ending the abandoned {lease} first.")
                await end_abandoned(lease, self._settings.delete_seconds)

    def _price(self, gpu: str) -> float:
        each = self._catalog.get(gpu) or prices.assumed_price(gpu, self._settings)
        return self._with_disk(each * self._settings.gpu_count)

    def _with_disk(self, gpus_price: float) -> float:
        return round(gpus_price + self._disk_price, 6)

    def _allowed_seconds(self, price: float, booted: PodLease | None = None) -> float:
        own = booted or (self._holder and self._holder.lease)
        return prices.allowed_seconds(
            price,
            deadline=self._deadline,
            cap=self._cap,
            spent=self._spent,
            own=own and own.name,
            replicas=self._replicas,
            is_booted=booted is not None,
        )

    def fingerprint(self) -> tuple[dict[str, str], dict[str, str]]:
        """The ``settings`` and ``files`` of a ``Warmth``. Blocking."""
        parts = {
            "command": self._arguments,
            "[runpod] table": self._settings,
            "account": (self._api.url, self._api.account, request.proxy_url("pod")),
            "version of cliphive": Path(in_pod.__file__).read_bytes(),
        }
        return fingerprint.hashed(parts), {}

    async def start(self, warmth: Warmth | None = None) -> Endpoint:
        api = self._api
        lease = PodLease(api_url=api.url, account=api.account, run=self._run, may_exist=False, warmth=warmth)
        self._holder = holder = await leases.hold(lease, ender=ENDER)
        gpu, pod = await self._rent(holder)
        self._pod_id = pod.id
        self.usd_per_hour = self._with_disk(pod.cost) if pod.cost else holder.lease.usd_per_hour
        planned = holder.lease.usd_per_hour
        await holder.note(pod_id=pod.id, usd_per_hour=self.usd_per_hour)
        self._notice(f"Rented pod {pod.id} ({gpu}) at ${self.usd_per_hour:.2f} an hour, with its disk.")
        if self.usd_per_hour > planned:
            await holder.note(seconds=await run_blocking(self._allowed_seconds, self.usd_per_hour))
        return self._endpoint()

    async def claim(self, lease: leases.Lease) -> bool:
        if not isinstance(lease, PodLease):
            return False
        if lease.warm_seconds:  # a cap that refuses this run leaves the pod as it is
            await run_blocking(self._allowed_seconds, lease.usd_per_hour, lease)
        self._holder = await leases.claim(lease, ender=ENDER, while_warm=True)
        if self._holder is None:
            return False
        self._pod_id, self.usd_per_hour, self._old_lines = lease.pod_id or "", lease.usd_per_hour, None
        self._server_key = (lease.warmth and lease.warmth.api_key) or ""
        self._api.hide([self._server_key, *self._secrets])
        return True

    async def take_over(self) -> Endpoint | None:
        """Give the pod this run's limits."""
        holder = self._holder
        assert holder is not None, "claim comes first"
        await self._end_earlier_pods()
        await run_blocking(self._admit, holder, self.usd_per_hour, is_booted=True)
        return self._endpoint() if await self._insist_on_timer(holder, is_idle=False) else None

    async def leave(self, warmth: Warmth) -> leases.Lease | None:
        if (holder := self._holder) is None:
            return None
        holder.change(
            ends_at=warmth.until, seconds=warmth.until - time.time(), usd_per_hour=self.usd_per_hour
        )
        if not await self._insist_on_timer(holder, is_idle=True):
            return None
        await run_blocking(holder.leave_warm, warmth)
        self._holder, self.usd_per_hour = None, 0.0
        return holder.lease

    async def _insist_on_timer(self, holder: Holder[PodLease], *, is_idle: bool) -> bool:
        async with time_limit(_TIMER_SECONDS):
            while not await self._ping(holder, is_idle=is_idle):
                with suppress(ApiError):
                    if (pod := await self._api.get(self._pod_id)) is None or pod.status != "RUNNING":
                        return False
                await anyio.sleep(1)
            return True
        return False

    def _endpoint(self) -> Endpoint:
        return Endpoint(
            base_url=request.proxy_url(self._pod_id) + "/v1",
            api_key=self._server_key,
            secrets=self._secrets,
            model=self._model,
            max_sequences=option_number(self._arguments, "--max-num-seqs"),
            max_batched_tokens=option_number(self._arguments, "--max-num-batched-tokens"),
            silence_limit=_PROXY_SILENCE,
        )

    async def _rent(self, holder: Holder[PodLease]) -> tuple[str, Pod]:
        give_up = anyio.current_time() + self._settings.capacity_seconds
        while True:
            refusals: list[str] = []
            for gpu in self._settings.gpus:
                try:
                    return gpu, await create_once(
                        self._api,
                        holder,
                        lambda gpu=gpu: self._plan(holder, gpu),
                        self._settings.listing_seconds,
                    )
                except NoCapacity as error:
                    refusals.append(f"{gpu}: {error}")
                    self._notice(f"RunPod gave no {refusals[-1]}.")
            if anyio.current_time() >= give_up:
                raise SetupError(
                    f"RunPod gave no pod ({'; '.join(refusals)}). If it has none free, add types to gpus "
                    "or set capacity_seconds or a lower min_cuda in [runpod]; if not, the reason given names "
                    "a setting to change."
                )
            await holder.beat()
            await anyio.sleep(10 * self._settings.poll_seconds)

    def _admit(self, holder: Holder[PodLease], price: float, *, is_booted: bool = False) -> float:
        """Admit the pod under the cap, put its bound in the lease, and give the seconds for its timer."""
        with leases.exclusively():
            seconds = self._allowed_seconds(price, holder.lease if is_booted else None)
            # The runner should stop first and say why. The slack is well within a cap's reserve.
            timer = seconds + min(60.0, seconds / 20)
            holder.update(usd_per_hour=price, seconds=seconds, ends_at=time.time() + timer, run=self._run)
        return timer

    def _plan(self, holder: Holder[PodLease], gpu: str) -> dict[str, object]:
        timer = self._admit(holder, self._price(gpu))
        return request.create_body(
            holder.lease.name,
            gpu,
            self._arguments,
            self._settings,
            server_key=self._server_key,
            now=time.time() + self._api.clock_offset,
            seconds=timer,
            boot_timeout=self.boot_timeout,
            hub_token=self._hub_token,
            may_stay_warm=holder.lease.warmth is not None,
        )

    async def wait_exit(self) -> str:
        """Also keeps the lease fresh and the pod's idle timer from firing, for as long as it waits."""
        if (holder := self._holder) is None:
            return "is not running"
        began = pinged = anyio.current_time()
        poll, ping_seconds = self._settings.poll_seconds, min(60.0, self._settings.idle_seconds / 4)
        while True:
            # Most crashes come early, and the API limits its rate.
            pause = min(poll + (anyio.current_time() - began) / 60, 10 * poll)
            try:
                if trouble := await self._look(holder):
                    return trouble
            except ApiError as error:  # an API that is down says nothing about the pod
                pause = max(pause, error.retry_after or 0.0)
            if anyio.current_time() - pinged >= ping_seconds or (
                holder.lease.warmth and not self._is_timer_set
            ):
                pinged = anyio.current_time()
                await self._ping(holder)
                await holder.beat()
            await anyio.sleep(min(pause, ping_seconds))

    async def _look(self, holder: Holder[PodLease]) -> str | None:
        pod = await self._api.get(self._pod_id)
        if pod is None:
            if time.time() < holder.lease.hidden_until:
                return None
            late = time.time() >= holder.lease.ends_at
            why = (
                "when its time was up"
                if late
                else "by someone else, or by itself while this machine was away"
            )
            return f"is gone: pod {self._pod_id} was deleted {why}"
        if holder.lease.hidden_until:
            await holder.note(hidden_until=0.0)
        self.usd_per_hour = self._with_disk(pod.cost) if pod.cost else self.usd_per_hour
        if pod.status in ("EXITED", "ERROR"):
            return f"has ended: pod {pod.id} is {pod.status}"
        await self._read_log()
        anew = self._last_running is not None and pod.restarted_since(self._last_running)
        if pod.status == "RUNNING" and (pod.uptime is not None or anew or self._last_running is None):
            self._last_running = pod
        elif anew:  # each restart is reported once
            self._last_running = None
        # It started anew at some time since the last look, which a pause may have put long ago.
        since, self._last_look = self._last_look, anyio.current_time()
        if self._old_lines is None and self._log:  # an earlier run has dealt with what they tell of
            self._old_lines = set(self._log)
        for entry in (entry for entry in self._log if entry not in (self._old_lines or ())):
            if entry.source == "system" and _NO_CONTAINER.search(entry.line):
                return f"never ran: RunPod cannot start the container of pod {pod.id}"
            if any(sign in entry.line for sign in _FATAL):
                self._crashed = True
                status = entry.line.partition(EXITED)[2].strip()
                return f"exited with status {status}" if status else "crashed while starting"
        if anew and since >= self._restarting_until:
            self._crashed = True
            return f"crashed: the container of pod {pod.id} started anew"
        return None

    async def _ping(self, holder: Holder[PodLease], *, is_idle: bool = False) -> bool:
        """Whether the pod heard it. One that may be kept warm is also told when its time is up."""
        headers, self._is_timer_set = {"Authorization": f"Bearer {self._server_key}"}, False
        if (lease := holder.lease).warmth:
            holder.change(timer_moves=lease.timer_moves + 1)
            headers[TIMER_HEADER] = f"{lease.timer_moves + 1} {lease.ends_at - time.time():.1f} {is_idle:d}"
        with suppress(httpx.HTTPError), anyio.move_on_after(10):
            async with self._api.client() as client:
                response = await client.get(request.proxy_url(self._pod_id) + "/v1/models", headers=headers)
            self._is_timer_set = response.is_success
        return self._is_timer_set

    async def _read_log(self) -> None:
        self._log = await self._api.log(self._pod_id) or self._log

    async def restart(self) -> None:
        """Restart the container. There is never a second pod."""
        try:
            pod = await retried(lambda: self._api.get(self._pod_id), lambda error: error.transient)
            if pod is None or pod.status in ("EXITED", "ERROR"):
                raise ServerLost(f"pod {self._pod_id} is {pod.status if pod else 'gone'}")
            if not self._crashed:  # RunPod restarts a container that has exited by itself
                await retried(lambda: self._api.restart(self._pod_id), lambda error: error.transient)
        except ApiError as error:
            raise ServerLost(f"RunPod did not restart pod {self._pod_id}: {error}") from error
        await self._read_log()
        self._old_lines = set(self._log)
        self._crashed = self._is_timer_set = False
        self._restarting_until = anyio.current_time() + _RESTART_SECONDS

    async def explain(self) -> str:
        if self._pod_id:
            await self._read_log()
        text = self._api.hider.hide("\n".join(entry.line for entry in self._log))
        return explain_log(text) if text else "RunPod gave no log of the pod."

    def hurry(self) -> None:
        """A delete has no grace period to skip, and is never skipped itself."""

    async def stop(self) -> None:
        if (holder := self._holder) is None:
            return
        with anyio.CancelScope(shield=True):
            try:
                if holder.lease.may_exist:
                    await end_pod(self._api, holder.lease, self._settings.delete_seconds)
            except NotEnded:
                await clean_up(holder.leave)
                raise
        await clean_up(holder.release)
        self._holder = None
        self.usd_per_hour = 0.0
        if self._pod_id:
            self._notice(f"Pod {self._pod_id} is deleted, and RunPod no longer lists it.")
