"""What our HTTP clients share: proxies, certificates, limits on reading, and ``Retry-After``."""

import ipaddress
import math
import ssl
import time
import urllib.request
import zlib
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterator, MutableMapping
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from urllib.parse import urlsplit

import anyio
import certifi

from ..contracts.errors import SetupError

KEEP_ALIVE = 2.5
"""Half of vLLM's and llama-server's idle limit, so that no request races the server's close."""

CLOSE_TIMEOUT = 5.0
LARGEST_RESPONSE = 32 * 2**20
MOST_VALUES = 500_000
"""In one JSON document. Parsing holds the event loop, for a time that follows their number."""
_PIECE = 2**18


class Route:
    """What every connection to one server shares."""

    def __init__(self, base_url: str) -> None:
        url = urlsplit(base_url)
        self.is_loopback = is_loopback(base_url)
        self.proxy = proxy_for(base_url)
        if self.proxy:
            _check_proxy(self.proxy)
        # Loading certificates takes some 25 ms, so plain HTTP gets a context that trusts nothing.
        self.tls = _trusting() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class TooLarge(Exception):
    """A response has passed its limit."""


class Unpacker:
    """Limits a response by its unpacked size, and never unpacks more than that.

    It takes ``Content-Encoding`` out of ``headers``, since the HTTP library would unpack without a limit.
    """

    def __init__(self, headers: MutableMapping[str, str], limit: int) -> None:
        packed = headers.pop("Content-Encoding", "").strip().lower() in ("gzip", "x-gzip", "deflate")
        self._zlib = zlib.decompressobj(zlib.MAX_WBITS + 32) if packed else None  # 32: with either header
        self._limit = self._room = self._wire_room = limit

    def renew(self) -> None:
        """Count from nothing again."""
        self._room = self._wire_room = self._limit

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """Raises ``TooLarge``. What cannot be unpacked is passed on, for its reader to refuse."""
        self._wire_room -= len(chunk)
        full = False
        while chunk or full:
            piece, chunk, full = chunk, b"", False
            if self._zlib is not None:
                try:
                    # After its end, zlib would copy all that it has been fed, each time.
                    piece = b"" if self._zlib.eof else self._zlib.decompress(piece, _PIECE)
                    if not self._zlib.eof:
                        chunk, full = self._zlib.unconsumed_tail, len(piece) == _PIECE
                except zlib.error:
                    self._zlib = None
            self._room -= len(piece)
            if min(self._room, self._wire_room) < 0:
                raise TooLarge
            yield piece


def has_too_many_values(document: bytes, most: int = MOST_VALUES) -> bool:
    """A quick count, which is never too low."""
    return len(document) > most and sum(map(document.count, (b",", b"[", b"{"))) > most


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def parse_retry_after(header: str | None) -> float | None:
    """The seconds to wait. The header holds a number of seconds or a date."""
    if not header:
        return None
    try:
        seconds = float(header)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(header).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return max(seconds, 0.0) if math.isfinite(seconds) else None


def proxy_for(address: str) -> str | None:
    """The proxy that the environment names for it. A loopback address has none."""
    url = urlsplit(address)
    if is_loopback(address) or urllib.request.proxy_bypass(url.netloc):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"


@asynccontextmanager
async def reading(body: AsyncIterable[bytes]) -> AsyncGenerator[AsyncIterator[bytes]]:
    """A response's chunks, which may be left unfinished.

    httpcore nests generators and does not close the inner ones. A cancellation at the socket does.
    """
    chunks = aiter(body)
    try:
        yield chunks
    except BaseException:
        with anyio.CancelScope() as scope, suppress(Exception):
            scope.cancel()
            async for _ in chunks:
                pass
        raise


def _check_proxy(proxy: str) -> None:
    scheme = proxy.partition("://")[0].lower()
    if scheme not in ("http", "https") and not (scheme in ("socks5", "socks5h") and find_spec("socksio")):
        raise SetupError(
            f"The environment names a {scheme} proxy, which cannot be used; install socksio for SOCKS5, "
            "or add the model server to NO_PROXY."
        )


def _trusting() -> ssl.SSLContext:
    """The system's authorities, which a company may have added to, and certifi's, which macOS lacks."""
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context


@cache
def user_agent() -> str:
    """Some proxies turn away a request that names no agent, or a library's default one."""
    return f"cliphive/{metadata.version('cliphive')}"
