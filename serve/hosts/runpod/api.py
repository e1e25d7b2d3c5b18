"""RunPod's REST API, version 2: the few routes that we use, and only the fields that we read."""

import hashlib
import time
from collections.abc import Iterable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import quote

import anyio
import httpx
import msgspec

from ....contracts.base import Value
from ....contracts.errors import CliphiveError, SetupError
from ...echoes import Hider
from ...environment import sources
from ...http import parse_retry_after

REQUEST_SECONDS = 30.0
_MAX_PAGES = 1000
T = TypeVar("T")


class ApiError(CliphiveError):
    """A request failed. ``status`` is ``None`` when no usable reply came."""

    def __init__(self, detail: str, status: int | None = None, retry_after: float | None = None) -> None:
        super().__init__(f"HTTP {status}: {detail}" if status else detail)
        self.status = status
        self.retry_after = retry_after

    @property
    def in_doubt(self) -> bool:
        """Whether the request may have had its effect all the same."""
        return self.status is None or self.status >= 500 or self.status == 408

    @property
    def transient(self) -> bool:
        return self.in_doubt or self.status == 429


class NotSent(ApiError):
    """No connection was made, so the request had no effect."""


class _Runtime(Value, frozen=True):
    uptime: float | None = None


class Pod(Value, frozen=True):
    id: str
    name: str = ""
    status: str = ""
    cost: float | None = None
    runtime: _Runtime | None = None
    started_at: str | None = msgspec.field(default=None, name="startedAt")

    @property
    def uptime(self) -> float | None:
        return self.runtime.uptime if self.runtime else None

    def restarted_since(self, earlier: "Pod") -> bool:
        """``earlier`` is this pod as it was seen running."""
        if self.status in ("STARTING", "PROVISIONING"):
            return True
        if self.started_at and earlier.started_at and self.started_at != earlier.started_at:
            return True
        return self.uptime is not None and max(self.uptime, 0) < (earlier.uptime or 0)


class _Paging(Value, frozen=True, rename="camel"):
    has_next_page: bool = False
    next_cursor: str | None = None


class _Page(Value, frozen=True):
    pods: list[Pod]
    pagination: _Paging | None = None


class _GpuType(Value, frozen=True):
    id: str
    price: dict[str, Any] = {}


class _Catalog(Value, frozen=True):
    gpus: list[_GpuType]


class _Problem(Value, frozen=True):
    detail: str
    errors: list[Any] | None = None


class LogLine(Value, frozen=True):
    line: str
    source: str = ""


def _account_key() -> str:
    key = sources().merged().get("RUNPOD_API_KEY", "").strip()
    if not key:
        raise SetupError(
            "RUNPOD_API_KEY is not set. Put a RunPod API key in the environment or in .env; "
            "if .env sets CLIPHIVE_RUNPOD_API_URL, in the same place as the address."
        )
    if not (key.isascii() and key.isprintable()):
        raise SetupError("RUNPOD_API_KEY holds characters that no key has. Copy the key again.")
    return key


class PodApi:
    """Each method makes one attempt and raises ``ApiError``; what may be repeated is the caller's to say."""

    def __init__(self, url: str, secrets: Iterable[str] = ()) -> None:
        """``secrets`` are those that requests will hold, and that errors may therefore repeat."""
        self.url = url
        self.clock_offset = 0.0
        """How far RunPod's clock is ahead of ours."""
        self._key = _account_key()
        self.hide(secrets)
        self._tls = httpx.create_ssl_context()

    def hide(self, secrets: Iterable[str]) -> None:
        self.hider = Hider([self._key, *secrets])

    @property
    def account(self) -> str:
        return hashlib.sha256(self._key.encode()).hexdigest()[:12]

    def holds_key(self, text: str) -> bool:
        return self._key in text

    def client(self) -> httpx.AsyncClient:
        """A client with no credentials. Requests are seconds apart, so none is kept open between them."""
        no_proxy = {f"all://{host}": None for host in ("127.0.0.1", "localhost", "[::1]")}
        return httpx.AsyncClient(verify=self._tls, timeout=REQUEST_SECONDS, mounts=no_proxy)

    async def create(self, body: dict[str, object]) -> Pod:
        return _decode(await self._send("POST", "/pods", json=body), Pod)

    async def get(self, pod_id: str) -> Pod | None:
        """``None`` when there is no such pod."""
        try:
            pod = _decode(await self._send("GET", _route(pod_id)), Pod)
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        return None if pod.status == "TERMINATED" else pod

    async def pods(self) -> list[Pod]:
        """All the account's pods that still exist."""
        pods: list[Pod] = []
        query: dict[str, str] = {}
        for _ in range(_MAX_PAGES):
            page = _decode(await self._send("GET", "/pods", query=query), _Page)
            pods += (pod for pod in page.pods if pod.status != "TERMINATED")
            if not (page.pagination and page.pagination.has_next_page):
                return pods
            if page.pagination.next_cursor in (None, query.get("cursor")):
                break
            query = {"cursor": page.pagination.next_cursor or ""}
        raise ApiError("the list of pods has no last page")

    async def delete(self, pod_id: str) -> bool:
        """Whether there was such a pod."""
        try:
            await self._send("DELETE", _route(pod_id))
        except ApiError as error:
            if error.status == 404:
                return False
            raise
        return True

    async def restart(self, pod_id: str) -> None:
        await self._send("POST", _route(pod_id) + "/action", json={"action": "restart"})

    async def prices(self, cloud: str) -> dict[str, float]:
        """Dollars an hour by GPU type; empty when the catalogue cannot be had."""
        with suppress(ApiError), anyio.move_on_after(10):
            catalog = _decode(await self._send("GET", "/catalog/gpus"), _Catalog)
            prices = {gpu.id: gpu.price.get(cloud.lower()) for gpu in catalog.gpus}
            return {gpu: usd for gpu, usd in prices.items() if isinstance(usd, int | float) and usd > 0}
        return {}

    async def log(self, pod_id: str) -> list[LogLine]:
        """The last lines about pulling and starting the image, then the container's own; or none."""
        lines: list[LogLine] = []
        # The stream never ends by itself: the backlog is over when it pauses.
        with suppress(httpx.HTTPError), anyio.move_on_after(5) as pause:
            limit = pause.deadline
            async with (
                self.client() as client,
                client.stream(
                    "GET",
                    self.url + _route(pod_id) + "/logs",
                    params={"tail": 300},
                    headers=self._headers(),
                ) as response,
            ):
                async for text in response.raise_for_status().aiter_lines():
                    if text.startswith("data:"):
                        with suppress(msgspec.MsgspecError):
                            lines.append(msgspec.json.decode(text[5:], type=LogLine))
                        pause.deadline = min(limit, anyio.current_time() + 0.5)
        return sorted(lines, key=lambda entry: entry.source != "system")

    def _headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._key}"}

    async def _send(
        self, method: str, route: str, *, json: object = None, query: dict[str, str] | None = None
    ) -> bytes:
        try:
            with anyio.fail_after(REQUEST_SECONDS):
                async with self.client() as client:
                    response = await client.request(
                        method, self.url + route, json=json, params=query, headers=self._headers()
                    )
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise NotSent(f"no connection to {self.url} ({error or type(error).__name__})") from error
        except (httpx.HTTPError, TimeoutError) as error:
            cause = self.hider.cause_without_secrets(error)
            raise ApiError(f"no reply from {self.url} ({type(error).__name__})") from cause
        with suppress(KeyError, ValueError):
            offset = parsedate_to_datetime(response.headers["date"]).timestamp() - time.time()
            self.clock_offset = offset if abs(offset) > 5 else 0.0  # the header has whole seconds
        if response.is_success:
            return response.content
        raise ApiError(
            self.hider.hide(_detail(response)[:4000])[:400],
            response.status_code,
            parse_retry_after(response.headers.get("Retry-After")),
        )


def _route(pod_id: str) -> str:
    return f"/pods/{quote(pod_id, safe='')}"


def _decode(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise ApiError(f"the reply is not what RunPod's API sends ({error})") from error


def _detail(response: httpx.Response) -> str:
    try:
        problem = _decode(response.content, _Problem)
    except ApiError:
        return response.reason_phrase
    return "; ".join([problem.detail.rstrip("."), *map(str, problem.errors or ())])
