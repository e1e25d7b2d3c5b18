"""A server that someone else runs. We never start, restart or end it."""

import re
from urllib.parse import urlsplit

import anyio

from ...contracts.errors import SetupError
from ...contracts.hosts import Endpoint

BOOT_TIMEOUT = 8.0


class AttachedHost:
    """Raises ``SetupError`` if ``base_url`` is no HTTP address."""

    usd_per_hour = 0.0

    def __init__(self, base_url: str, api_key: str | None = None, boot_timeout: float | None = None) -> None:
        self.boot_timeout = BOOT_TIMEOUT if boot_timeout is None else boot_timeout
        self._endpoint = Endpoint(base_url=normalize_base_url(base_url), api_key=api_key or None)

    async def prepare(self) -> None:
        pass

    async def start(self) -> Endpoint:
        return self._endpoint

    async def wait_exit(self) -> str:
        while True:
            await anyio.sleep_forever()

    async def restart(self) -> None:
        pass

    async def explain(self) -> str:
        return f"Check that a server is running at {self._endpoint.base_url}, and look at its own log."

    def hurry(self) -> None:
        pass

    async def stop(self) -> None:
        pass


def normalize_base_url(text: str) -> str:
    """The API's root, from an address with or without its scheme, ``/v1`` or a route after that."""
    text = text.strip()
    # The address is not quoted back, since a mistyped one may hold a key.
    advice = "write it like http://127.0.0.1:8000/v1"
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError as error:
        raise SetupError(f"The base URL has an unreadable host or port; {advice}.") from error
    if not valid or re.search(r"\s", text):
        raise SetupError(f"The base URL is not an HTTP address; {advice}.")
    if url.username is not None or url.query:
        raise SetupError(
            f"The base URL holds a user name or a query; {advice}, and put the key in VLLM_API_KEY."
        )
    path = re.sub(r"/(chat/completions|models)$", "", url.path.rstrip("/"))
    if not re.search(r"/v\d\w*(/|$)", path):  # some providers have /v1beta/openai or /v4
        path += "/v1"
    return f"{url.scheme}://{url.netloc}{path}"
