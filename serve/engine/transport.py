"""JSON to and from an engine's routes: deadlines, retries, and errors that hold no secret."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

import anyio
import httpx
import msgspec
import tenacity

from ...contracts.engine import EngineMapping
from ...contracts.errors import AccessDenied, AnswersRefused, EngineError, SetupError
from .. import secrets
from ..echoes import Hider
from ..http import Route, TooLarge, Unpacker, parse_retry_after
from ..retry import with_retries

MAX_REPLY_BYTES = 16 * 2**20
_MAX_PAUSE = 30.0
_ROUTE = re.compile(r"(?:(GET|POST|PUT|PATCH)\s+)?(\S+)", re.IGNORECASE)


class Fetched(NamedTuple):
    data: object
    where: str
    headers: Mapping[str, str]


class RouteNotFound(EngineError):
    """HTTP 404, 405 or 501."""


class _Transient(EngineError):
    """A failure that may not happen again."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message, retryable=True)
        self.retry_after = retry_after


class Transport:
    """Raises ``SetupError`` for an address, route or key that cannot work."""

    def __init__(self, url: str, mapping: EngineMapping, network: httpx.AsyncBaseTransport | None) -> None:
        try:
            base = httpx.URL(url)
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host or (base.port or 0) > 65535:
            raise SetupError("The engine's address is not a URL. Write it like http://127.0.0.1:8125.")
        self._base = base.copy_with(query=None, fragment=None)
        self._query = base.params
        self.address = str(self._base.copy_with(userinfo=b"")).rstrip("/")
        """Fit to be shown."""
        self._mapping = mapping
        self._routes = {
            setting: _parse_route(setting, getattr(mapping, setting))
            for setting in ("questions", "evaluate", *(["meta"] if mapping.meta else []))
        }
        headers = {
            "Accept": "application/json",
            "Accept-Encoding": "gzip",
            "Content-Type": "application/json",
        }
        key = _read_key(mapping)
        if key:
            bearer = mapping.key_header.lower() == "authorization" and " " not in key
            headers[mapping.key_header] = f"Bearer {key}" if bearer else key
        routes = f"{url} {mapping.questions} {mapping.meta} {mapping.evaluate}"
        others = [
            *secrets.in_address(routes),
            *secrets.in_fields(mapping.request.extra),
            *secrets.in_environment(),
        ]
        self._hider = Hider([key, key.rpartition(" ")[2], *others])
        self._reply_hider = Hider([key, key.rpartition(" ")[2]], whole=True)
        self._slots = anyio.Semaphore(mapping.concurrency)
        route = Route(self.address)
        self.client = httpx.AsyncClient(
            headers=headers,
            timeout=None,  # each attempt has one deadline, which a trickling reply cannot stretch
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=mapping.concurrency),
            trust_env=False,
            proxy=route.proxy,
            verify=route.tls,
            transport=network,
        )

    async def fetch(self, route: str, body: object = None) -> Fetched:
        """Call the route of this name in the mapping. Raises ``EngineError`` or ``AccessDenied``."""
        try:
            # Held between attempts too: else with the engine down, no clip would fail until all had tried.
            async with self._slots:
                return await with_retries(
                    lambda: self._attempt(route, body),
                    when=lambda error: isinstance(error, _Transient),
                    stop=tenacity.stop_after_attempt(self._mapping.attempts),
                    longest_pause=_MAX_PAUSE,
                )
        except _Transient as error:
            raise EngineError(
                f"{error} (attempts: {self._mapping.attempts}). Check that it is running at that address.",
                retryable=True,
            ) from error.__cause__

    async def _attempt(self, route: str, body: object) -> Fetched:
        method, path = self._routes[route]
        url = self._base.copy_with(path=f"{self._base.path.rstrip('/')}/{path.path.lstrip('/')}")
        url = url.copy_merge_params(self._query.merge(path.params))
        call, engine = f"{method} {path.path}", f"The engine at {self.address}"
        content = (
            None if body is None and method == "GET" else msgspec.json.encode({} if body is None else body)
        )
        received, response, too_large = bytearray(), None, False
        try:
            with anyio.move_on_after(self._mapping.timeout) as scope:
                async with self.client.stream(method, url, content=content) as response:
                    unpacker = Unpacker(response.headers, MAX_REPLY_BYTES)
                    async for chunk in response.aiter_bytes():
                        try:
                            received += b"" if too_large else b"".join(unpacker.feed(chunk))
                        except TooLarge:
                            too_large = True
                            scope.cancel()  # unlike `break`, this unwinds httpx's nested generators
        except httpx.HTTPError as error:
            cause = self._quoted(str(error)) or type(error).__name__
            raise _Transient(
                f"{engine} could not be reached for {call}: {cause}"
            ) from self._hider.cause_without_secrets(error)
        if too_large:
            raise EngineError(f"{engine} sent over 16 MiB for {call}. Check that route.")
        if response is None or scope.cancelled_caught:
            raise _Transient(f"{engine} did not answer {call} in {self._mapping.timeout:g} s")

        status = response.status_code
        if response.is_success:
            try:
                data = msgspec.json.decode(self._reply_hider.hide(received.decode("utf-8-sig")))
            except (ValueError, RecursionError):
                status_text = "something that is not JSON"
            else:
                return Fetched(data, f"the engine's reply to {call}", response.headers)
        else:
            status_text = f"HTTP {status}"
        said = self._quoted(received[:4096].decode(errors="replace"))
        failure = f"{engine} answered {call} with {status_text}" + (f" ({said})" if said else "")
        if (status >= 500 and status != 501) or status == 429:
            raise _Transient(failure, parse_retry_after(response.headers.get("Retry-After")))
        if status in (401, 403):
            raise AccessDenied(f"{failure}. Check `key_variable` and `key_header` under [engine_mapping].")
        if route == "evaluate" and status in (400, 422):
            raise AnswersRefused(f"{failure}. Check [engine_mapping.request] and [engine_mapping.words].")
        kind = RouteNotFound if status in (404, 405, 501) else EngineError
        raise kind(f"{failure}. Check the address, and `{route}` under [engine_mapping].")

    def _quoted(self, text: str) -> str:
        return "".join(filter(str.isprintable, " ".join(self._hider.hide(text).split())))[:300]


def _parse_route(setting: str, route: str) -> tuple[str, httpx.URL]:
    match = _ROUTE.fullmatch(route.strip())
    if not match or "://" in route or not route.isprintable():
        raise SetupError(
            f"`{setting}` under [engine_mapping] is not a route. "
            f"Give a method and a path below its address, like {getattr(EngineMapping(), setting)!r}."
        )
    method = match[1] or ("POST" if setting == "evaluate" else "GET")
    return method.upper(), httpx.URL("/" + match[2].lstrip("/"))


def _read_key(mapping: EngineMapping) -> str:
    if not (variable := mapping.key_variable):
        return ""
    key = os.environ.get(variable, "").strip()
    if not key:
        # What is not shaped like a variable's name may be the key itself, pasted in the wrong place.
        name = variable if re.fullmatch(r"[A-Z][A-Z0-9_]*", variable) else "that `key_variable` names"
        raise SetupError(
            f"The environment variable {name} is not set. Put the engine's key in it, or in .env."
        )
    if not (key.isascii() and key.isprintable()):
        raise SetupError(f"{variable} holds characters that no key has. Paste the engine's key again.")
    if not re.fullmatch(r"[\w-]+", mapping.key_header, re.ASCII):
        raise SetupError("`key_header` under [engine_mapping] is no header's name. Write it like X-API-Key.")
    return key
