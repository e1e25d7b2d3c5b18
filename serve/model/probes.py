"""Asks a server what it is, whether it lives and how busy it is. Only ``/v1/models`` need exist."""

import math
import re
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from typing import Any, TypeVar, cast

import anyio
import httpx2
import msgspec

from ...contracts.errors import CallError
from ...contracts.model import Load, ServerInfo
from ..http import (
    CLOSE_TIMEOUT,
    LARGEST_RESPONSE,
    Route,
    TooLarge,
    Unpacker,
    has_too_many_values,
    reading,
    user_agent,
)
from .dialects import dialect_of_owner
from .failures import Failures
from .metrics import read_cache_size, read_load
from .providers import provider_at
from .usage import LARGEST_FIGURE

_T = TypeVar("_T")

_REMOTE_PAUSE = 30.0
"""Seconds for which a remote server's model list, which may be large and rate-limited, proves it alive."""

_MOST_SLOTS = 4096
_ABSENT = (301, 302, 303, 307, 308, 400, 401, 403, 404, 405, 410, 501)


class _Listed(msgspec.Struct):
    id: str
    owned_by: object = None
    max_model_len: object = None
    root: object = None
    supported_parameters: object = None


class _Models(msgspec.Struct):
    data: list[_Listed] | None = None


class _Version(msgspec.Struct):
    version: str


class _Tokens(msgspec.Struct):
    tokens: list[int]
    token_strs: list[str]


class _SlotSettings(msgspec.Struct):
    n_ctx: int | None = None


class _Props(msgspec.Struct):
    default_generation_settings: _SlotSettings
    total_slots: int | None = None
    build_info: str | None = None
    model_path: str | None = None


def release(server: ServerInfo) -> tuple[int, ...]:
    """Major and minor version; ``()``, which sorts before all, when it is not known."""
    match = re.match(r"v?(\d{1,9})\.(\d{1,9})", server.version or "")
    return tuple(map(int, match.groups())) if match else ()


def _count(value: object, most: int = LARGEST_FIGURE) -> int | None:
    """A figure that no server could mean counts as not given."""
    return value if type(value) is int and 0 < value <= most else None


def _parsed(body: bytes, shape: Any) -> object:
    try:
        return None if has_too_many_values(body) else msgspec.json.decode(body, type=shape)
    except (ValueError, RecursionError):
        return None


def _repository(root: str) -> str:
    """The same for a hub's repository and its cached copy, and for a folder wherever its parent lies."""
    cached = re.search(r"models--([^/]+)/snapshots/", root)
    return cached[1].replace("--", "/") if cached else "/".join(root.rstrip("/").split("/")[-2:])


class Probes:
    def __init__(self, base_url: str, api_key: str | None, route: Route, failures: Failures) -> None:
        self._models_url = f"{base_url}/models"
        self._root = base_url.removesuffix("/v1")
        self._route = route
        self._failures = failures
        self._headers = {"Accept-Encoding": "identity", "User-Agent": user_agent()}
        if api_key:
            self._headers["Authorization"] = f"Bearer {api_key}"
        self._absent: set[str] = set() if provider_at(base_url).name == "custom" else {"/health", "/metrics"}
        self._present: set[str] = set()
        self._listed_at = -math.inf
        self._seen_up = False

    async def describe(self, model: str | None) -> ServerInfo:
        status, body = await self._get(self._models_url)
        if status != 200:
            raise self._failures.refusal(status, body)
        found = cast("_Models | list[_Listed] | None", _parsed(body, _Models | list[_Listed]))
        if found is None:
            raise self._failures.unusable("something that is not a list of models", body)
        self._seen_up = True
        self._listed_at = anyio.current_time()
        listed = found if isinstance(found, list) else found.data or []
        for each in listed:
            if each.id.removeprefix(dialect_of_owner(each.owned_by).id_prefix) == model:
                each.id = model or ""
        chosen = next((each for each in listed if each.id == model), listed[0] if listed else _Listed(""))
        dialect, fields = dialect_of_owner(chosen.owned_by), chosen.supported_parameters
        if isinstance(fields, list) and model in (chosen.id, None):
            self._failures.listed_fields = tuple(cast("list[object]", fields))
        hide = self._failures.reply_hider.hide
        # The id in use goes into requests and the condition, though it may look like a key, as a hash does.
        used = chosen.id if chosen.id == model or (model is None and len(listed) == 1) else None
        ids = (
            self._failures.key_hider.hide(each.id) if each.id == used else hide(each.id) for each in listed
        )
        facts: dict[str, Any] = {"models": tuple(ids)}
        facts["context"] = _count(chosen.max_model_len)
        if dialect.name == "vllm" and (version := await self._document("/version", _Version)):
            kv_tokens, block_tokens = read_cache_size(await self._metrics_page())
            facts |= {"kind": "vllm", "version": hide(version.version), "max_n": dialect.max_n}
            facts |= {"kv_tokens": _count(kv_tokens), "block_tokens": _count(block_tokens)}
            facts["weights"] = hide(_repository(chosen.root)) if isinstance(chosen.root, str) else None
        elif dialect.name == "llama" and (props := await self._document("/props", _Props)):
            facts |= {
                "kind": "llama",
                "version": props.build_info and hide(props.build_info),
                "slots": _count(props.total_slots, _MOST_SLOTS),
                "weights": props.model_path and hide(props.model_path.rpartition("/")[2]),
            }
            facts["context"] = _count(props.default_generation_settings.n_ctx)
        return ServerInfo(**facts)

    async def alive(self) -> bool:
        try:
            if answer := await self._health():
                status, body = answer
                return status < 500 or status == 529 or b"busy" in body.lower()
            if not self._route.is_loopback and anyio.current_time() < self._listed_at + _REMOTE_PAUSE:
                return True
            status, body = await self._get(self._models_url)
        except CallError as error:  # we could not ask, or it said too much
            return error.kind != "connection"
        # Any answer of the server's own is a sign of life; these are a proxy's, for a dead address.
        if status in (404, 502, 504, 521, 522, 523) or (status == 503 and b"busy" not in body.lower()):
            return False
        self._listed_at = anyio.current_time()
        return True

    async def load(self) -> Load | None:
        try:
            return read_load(await self._metrics_page())
        except CallError:
            return None

    async def tokenize(self, model: str, text: str) -> list[tuple[int, str]] | None:
        """Each token's id and spelling: none if the server will not tell, and ``None`` if it hung up."""
        request = {"model": model, "prompt": text, "add_special_tokens": False, "return_token_strs": True}
        try:
            status, body = await self._get(f"{self._root}/tokenize", request)
        except CallError:
            return None
        if status == 429 or status > 501:  # a call without the ids could lose its rivals to one that has them
            raise self._failures.refusal(status, body)
        found = cast("_Tokens | None", _parsed(body, _Tokens))
        return list(zip(found.tokens, found.token_strs, strict=False)) if found and status == 200 else []

    async def _health(self) -> tuple[int, bytes] | None:
        """A simple server may hang up on a route that it lacks, which is no sign of its death."""
        try:
            return await self._optional("/health")
        except CallError:
            if "/health" in self._present:
                raise
            self._listed_at = -math.inf  # so that the model list is asked now
            return None

    async def _metrics_page(self) -> str:
        status, body = await self._optional("/metrics") or (404, b"")
        return body.decode(errors="replace") if status == 200 else ""

    async def _document(self, path: str, shape: type[_T]) -> _T | None:
        """A passing failure is raised, lest the server be taken for a plainer one for the whole run."""
        status, body = await self._optional(path) or (200, b"")
        if status != 200:
            raise self._failures.refusal(status, body)
        return cast("_T | None", _parsed(body, shape))

    async def _optional(self, path: str) -> tuple[int, bytes] | None:
        """``None`` for a route that the server lacks, which is then never asked for again."""
        if path in self._absent:
            return None
        status, body = await self._get(self._root + path)
        if status not in _ABSENT:
            self._present.add(path)
        elif path not in self._present and self._seen_up:  # a proxy says 404 while its server is down
            self._absent.add(path)
        return None if status in _ABSENT else (status, body)

    async def _get(self, url: str, query: object = None) -> tuple[int, bytes]:
        """Probes are rare, so each has a connection of its own, which no cancellation can leave stuck.

        A ``query`` is posted as JSON.
        """
        body, status = bytearray(), 200
        try:
            async with self._connection() as transport:
                request = httpx2.Request("POST" if query else "GET", url, headers=self._headers, json=query)
                response = await transport.handle_async_request(request)
                status, unpacker = response.status_code, Unpacker(response.headers, LARGEST_RESPONSE)
                async with reading(response.aiter_bytes()) as chunks:
                    async for chunk in chunks:
                        for piece in unpacker.feed(chunk):
                            body += piece
            return status, bytes(body)
        except TooLarge:
            if status != 200:
                return status, bytes(body)
            raise self._failures.unusable(f"a page of over {LARGEST_RESPONSE >> 20} MiB") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            raise self._failures.unreachable(error) from self._failures.hider.cause_without_secrets(error)
        finally:
            body.clear()  # an error's traceback would keep it

    @asynccontextmanager
    async def _connection(self) -> AsyncGenerator[httpx2.AsyncHTTPTransport]:
        transport = httpx2.AsyncHTTPTransport(
            verify=self._route.tls, proxy=self._route.proxy, trust_env=False
        )
        try:
            yield transport
        finally:
            with anyio.move_on_after(CLOSE_TIMEOUT, shield=True):
                await transport.aclose()
