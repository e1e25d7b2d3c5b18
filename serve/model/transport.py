"""Posts a chat request through the ``openai`` package.

This module is slow to import: the client loads it in a worker thread, on first use.
"""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import cast

import anyio
import httpx2
import openai

from ...contracts.model import Usage
from ..http import CLOSE_TIMEOUT, KEEP_ALIVE, Route, user_agent
from .failures import Failures

_SLICE = 256 * 1024
"""Each layer below copies what it is handed, so a whole prefix would be copied for every call."""

_NOT_SENT = (httpx2.ConnectError, httpx2.ProxyError, httpx2.LocalProtocolError)


class _BareClient(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """None, since the package's include those that it takes from OPENAI_* variables."""
        return {}


class Transport:
    def __init__(self, base_url: str, api_key: str | None, route: Route, failures: Failures) -> None:
        self._url = f"{base_url}/chat/completions"  # whole, or the package joins it anew for each call
        self._failures = failures
        self._pool = _Pool(route)
        self._client = _BareClient(
            base_url=base_url,
            api_key="unused",
            max_retries=0,
            timeout=None,
            http_client=httpx2.AsyncClient(transport=self._pool, trust_env=False),
        )
        self._headers = {
            "Authorization": f"Bearer {api_key}" if api_key else openai.omit,
            "content-type": "application/json",
            "user-agent": user_agent(),
            "accept-encoding": "identity",
            "x-stainless-retry-count": openai.omit,
        }

    @asynccontextmanager
    async def post(self, body: Sequence[bytes], session: str = "") -> AsyncGenerator[httpx2.Response]:
        """Send the pieces as one body, and yield the response, of any status, once its headers are in."""
        headers = self._headers | {"content-length": str(sum(map(len, body)))}
        if session:
            headers["x-session-id"] = session
        try:
            try:
                response = await self._client.post(
                    self._url,
                    cast_to=httpx2.Response,
                    content=_Slices(body),
                    options={"headers": headers, "follow_redirects": False},
                    stream=True,
                )
            except _Refused as refused:
                response = refused.response
            async with aclosing(response):
                yield response
        except (openai.APIConnectionError, httpx2.HTTPError, OSError) as error:
            failure = self._failures.unreachable(error)
            if failure.kind == "connection" and not isinstance(error.__cause__ or error, _NOT_SENT):
                failure.usage = Usage()
            raise failure from self._failures.hider.cause_without_secrets(error)

    async def aclose(self) -> None:
        await self._pool.aclose()


class _Pool(httpx2.AsyncBaseTransport):
    """A connection pool whose cost a request does not grow with the requests in flight.

    httpx2's own pool scans all its connections for every request, so each of those holds only one here.
    The most recently used is reused first. One whose response was not read to its end is closed.
    """

    def __init__(self, route: Route) -> None:
        self._route = route
        self._open: set[httpx2.AsyncHTTPTransport] = set()
        self._idle: deque[tuple[float, httpx2.AsyncHTTPTransport]] = deque()
        self._closing: list[httpx2.AsyncHTTPTransport] = []

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        connection = self._idle.pop()[1] if self._idle else self._new_connection()
        try:
            response = await connection.handle_async_request(request)
        except BaseException:
            await self._release(connection, False)
            raise
        response.stream = _ResponseBody(response, partial(self._release, connection))
        if not response.is_success:
            raise _Refused(response)
        return response

    async def aclose(self) -> None:
        self._idle.clear()
        self._closing = list(self._open)
        await self._close_unwanted()

    def _new_connection(self) -> httpx2.AsyncHTTPTransport:
        connection = httpx2.AsyncHTTPTransport(
            verify=self._route.tls,
            proxy=self._route.proxy,
            trust_env=False,
            limits=httpx2.Limits(max_connections=1, keepalive_expiry=KEEP_ALIVE),
        )
        self._open.add(connection)
        return connection

    async def _release(self, connection: httpx2.AsyncHTTPTransport, reusable: bool) -> None:
        if reusable:
            self._idle.append((anyio.current_time(), connection))
        else:
            self._closing.append(connection)
        await self._close_unwanted()

    async def _close_unwanted(self) -> None:
        """Native asyncio cancellation pierces the shield; what it leaves is closed by the next call."""
        while self._idle and self._idle[0][0] < anyio.current_time() - KEEP_ALIVE:
            self._closing.append(self._idle.popleft()[1])
        while self._closing:
            connection = self._closing.pop()
            try:
                with anyio.move_on_after(CLOSE_TIMEOUT, shield=True):
                    await connection.aclose()
            except anyio.get_cancelled_exc_class():
                self._closing.append(connection)
                raise
            self._open.discard(connection)


class _Refused(openai.OpenAIError):
    """Carries an error response past the package, which would read and parse all of it."""

    def __init__(self, response: httpx2.Response) -> None:
        self.response = response


class _ResponseBody(httpx2.AsyncByteStream):
    """Closing it releases its connection, once."""

    def __init__(self, response: httpx2.Response, release: Callable[[bool], Awaitable[None]]) -> None:
        self._stream = cast("httpx2.AsyncByteStream", response.stream)
        self._release = release
        self._reusable = self._released = False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            yield chunk
        await self._stream.aclose()
        self._reusable = True

    async def aclose(self) -> None:
        if not self._released:
            self._released = True
            await self._release(self._reusable)


class _Slices:
    """A body in slices of about equal size. Not a generator, which cancellation would leave unfinished."""

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self._left = deque(memoryview(piece) for piece in pieces)

    def __aiter__(self) -> "_Slices":
        return self

    async def __anext__(self) -> bytes:
        taken: list[memoryview] = []
        room = _SLICE
        while self._left and room:
            piece = self._left.popleft()
            if len(piece) > room:
                self._left.appendleft(piece[room:])
            taken.append(piece[:room])
            room -= len(taken[-1])
        if not taken:
            raise StopAsyncIteration
        return b"".join(taken)
