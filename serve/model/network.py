"""What calls and probes share: the way to an address (proxy, certificates), and limits on reading."""

import ssl
import urllib.request
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.util import find_spec
from urllib.parse import urlsplit

import anyio
import certifi

from ...contracts.errors import SetupError
from .providers import is_loopback

KEEP_ALIVE = 2.5
"""Half of vLLM's and llama-server's idle limit, so that no request races the server's close."""

CLOSE_TIMEOUT = 5.0
LARGEST_RESPONSE = 32 * 2**20


class Route:
    """What every connection to one server shares."""

    def __init__(self, base_url: str) -> None:
        url = urlsplit(base_url)
        self.is_loopback = is_loopback(base_url)
        self.proxy: str | None = None
        if not self.is_loopback and not urllib.request.proxy_bypass(url.netloc):
            proxies = urllib.request.getproxies()
            if proxy := proxies.get(url.scheme) or proxies.get("all"):
                self.proxy = proxy if "://" in proxy else f"http://{proxy}"
                _check_proxy(self.proxy)
        # Loading certificates takes some 25 ms, so plain HTTP gets a context that trusts nothing.
        self.tls = _trusting() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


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
