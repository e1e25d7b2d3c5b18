"""Posts a chat request through the ``openai`` package, over lanes.

A connection pool scans all its connections for every request, so its cost a call grows with the calls
in flight. A lane is a pool of one connection. Idle lanes wait on a stack, so the warmest is reused
and the cost stays flat. A lane whose request ended in any unusual way is closed, never reused.

This module is slow to import: the client loads it in a worker thread, on first use.
"""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import cast

import anyio
import httpx2
import openai
from openai._models import FinalRequestOptions

from ...contracts.model import Usage
from ..http import CLOSE_TIMEOUT, KEEP_ALIVE, LARGEST_RESPONSE, Route, TooLarge, Unpacker, reading
from .failures import Failures

_SLICE = 256 * 1024
"""Each layer below copies what it is handed, so a whole prefix would be copied for every call."""

_NOT_SENT = (httpx2.ConnectError, httpx2.ProxyError, httpx2.LocalProtocolError)

_lane_in_use: ContextVar[httpx2.AsyncHTTPTransport] = ContextVar("lane_in_use")


class Transport:
    def __init__(self, base_url: str, api_key: str | None, route: Route, failures: Failures) -> None:
        self._url = f"{base_url}/chat/completions"  # whole, or the package joins it anew for each call
        self._route = route
        self._failures = failures
        self._lanes: set[httpx2.AsyncHTTPTransport] = set()
        self._idle: deque[tuple[float, httpx2.AsyncHTTPTransport]] = deque()
        self._broken: list[httpx2.AsyncHTTPTransport] = []
        self._headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        if api_key:
            self._headers["Authorization"] = f"Bearer {api_key}"
        self._client = _Client(
            base_url=base_url,
            api_key="unused",
            max_retries=0,
            timeout=None,
            http_client=httpx2.AsyncClient(transport=_OnLane(), trust_env=False),
        )

    @asynccontextmanager
    async def post(self, body: Sequence[bytes]) -> AsyncGenerator[httpx2.Response]:
        """Send the pieces as one body, and yield a successful response as soon as its headers are in."""
        lane = self._idle.pop()[1] if self._idle else self._new_lane()
        headers = self._headers | {"Content-Length": str(sum(map(len, body)))}
        slices = _Slices(body)
        token = _lane_in_use.set(lane)
        reusable = False
        try:
            response = await self._client.post(
                self._url,
                cast_to=httpx2.Response,
                content=slices,
                options={"headers": headers, "follow_redirects": False},
                stream=True,
            )
            yield response
            reusable = response.is_closed
        except openai.APIStatusError as error:
            reusable = True
            refused = error.response
            raise self._failures.refusal(
                refused.status_code, refused.content, refused.headers.get("Retry-After")
            ) from None  # the package's own message has the whole body, key and all
        except _TooLarge:
            raise self._failures.unusable(f"a reply of over {LARGEST_RESPONSE >> 20} MiB") from None
        except (openai.APIConnectionError, httpx2.HTTPError, OSError) as error:
            failure = self._failures.unreachable(error)
            if not isinstance(error.__cause__ or error, _NOT_SENT):
                failure.usage = Usage()
            raise failure from self._failures.hider.fit_cause(error)
        finally:
            _lane_in_use.reset(token)
            if reusable:
                self._idle.append((anyio.current_time(), lane))
            else:
                self._broken.append(lane)
            await self._close_spent_lanes()

    async def aclose(self) -> None:
        self._idle.clear()
        self._broken = list(self._lanes)
        await self._close_spent_lanes()

    def _new_lane(self) -> httpx2.AsyncHTTPTransport:
        lane = httpx2.AsyncHTTPTransport(
            verify=self._route.tls,
            proxy=self._route.proxy,
            trust_env=False,
            limits=httpx2.Limits(max_connections=1, keepalive_expiry=KEEP_ALIVE),
        )
        self._lanes.add(lane)
        return lane

    async def _close_spent_lanes(self) -> None:
        """Native asyncio cancellation pierces the shield; what it leaves is closed by the next call."""
        while self._idle and self._idle[0][0] < anyio.current_time() - KEEP_ALIVE:
            self._broken.append(self._idle.popleft()[1])
        while self._broken:
            lane = self._broken.pop()
            try:
                with anyio.move_on_after(CLOSE_TIMEOUT, shield=True):
                    await lane.aclose()
            except anyio.get_cancelled_exc_class():
                self._broken.append(lane)
                raise
            self._lanes.discard(lane)


class _Client(openai.AsyncOpenAI):
    """Sends our headers alone, and none that the package takes from ``OPENAI_*`` variables."""

    def _build_headers(self, options: FinalRequestOptions, *, retries_taken: int = 0) -> httpx2.Headers:
        return httpx2.Headers(cast("dict[str, str]", options.headers))


class _OnLane(httpx2.AsyncBaseTransport):
    """Lets one ``openai`` client, which is costly to build, serve every lane."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        response = await _lane_in_use.get().handle_async_request(request)
        response.stream = _Bounded(
            cast("httpx2.AsyncByteStream", response.stream), Unpacker(response.headers, LARGEST_RESPONSE)
        )
        return response


class _TooLarge(openai.OpenAIError):
    """The package lets its own errors through unchanged."""


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, unpacker: Unpacker) -> None:
        self._stream, self._unpacker = stream, unpacker

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async with reading(self._stream) as chunks:
            async for chunk in chunks:
                try:
                    for piece in self._unpacker.feed(chunk):
                        yield piece
                except TooLarge:
                    raise _TooLarge from None

    async def aclose(self) -> None:
        await self._stream.aclose()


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
