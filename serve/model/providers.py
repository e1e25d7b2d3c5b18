"""Which server a model id, an address and the environment point to, and the key that belongs to it."""

import ipaddress
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import msgspec

from ...contracts.base import Value
from ...contracts.errors import SetupError


class Provider(Value, frozen=True):
    name: str = "custom"
    base_url: str
    api_key: str | None = None
    key_variable: str = "VLLM_API_KEY or VLM_PROVIDER_API_KEY"
    """Where a user should put its key."""
    extra_body: dict[str, Any] = {}
    """The client adds this to every request to that address."""

    def __repr__(self) -> str:
        return f"Provider({self.name!r}, {self.base_url!r})"


_OPENROUTER = Provider(
    name="openrouter",
    base_url="https://openrouter.ai/api/v1",
    key_variable="OPENROUTER_API_KEY",
    # Otherwise a provider silently drops the seed, schema or logprobs that it does not support.
    extra_body={"provider": {"require_parameters": True}},
)
_NVIDIA = Provider(
    name="nvidia", base_url="https://integrate.api.nvidia.com/v1", key_variable="NVIDIA_API_KEY"
)
_OPENAI = Provider(name="openai", base_url="https://api.openai.com/v1", key_variable="OPENAI_API_KEY")


def provider_at(base_url: str) -> Provider:
    """The hosted API at this address, or a custom server. It has no key yet."""
    for provider in (_OPENROUTER, _NVIDIA, _OPENAI):
        if _origin(provider.base_url) == _origin(base_url):
            return msgspec.structs.replace(provider, base_url=base_url)
    return Provider(base_url=base_url)


def provider_for(model: str | None, base_url: str | None, environ: Mapping[str, str]) -> Provider | None:
    """The server to attach to, or ``None`` when nothing points to one.

    The address is ``base_url``, else ``VLM_PROVIDER_BASE_URL``, else ``OPENAI_BASE_URL``. With none of
    them, a model id goes to NVIDIA if it starts ``nvidia/`` and to OpenRouter if not, given that
    provider's key. Raises ``SetupError`` for a malformed address, or a hosted API without its key.
    """
    variables = {name: value.strip() for name, value in environ.items() if value.strip()}
    address = base_url or variables.get("VLM_PROVIDER_BASE_URL") or variables.get("OPENAI_BASE_URL")
    if not address:
        if not model or "gguf" in model.lower():
            return None
        routed = _NVIDIA if model.lower().startswith("nvidia/") else _OPENROUTER
        if routed.key_variable not in variables:
            return None
        address = routed.base_url
    provider = provider_at(normal_url(address))
    key = next((variables[name] for name in _key_variables(provider, variables) if name in variables), None)
    if key is None and provider.name != "custom":
        raise SetupError(f"{provider.base_url} needs a key; set {provider.key_variable}, or put it in .env.")
    return msgspec.structs.replace(provider, api_key=key)


def normal_url(address: str) -> str:
    """An address as people paste it: without its scheme, without ``/v1``, or with a route after that."""
    address = address.strip()
    try:
        url = urlsplit(address if "://" in address else f"http://{address}")
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0 and " " not in address
        usable = usable and address.isprintable() and url.netloc.encode("idna")
    except ValueError:
        url, usable = None, False
    # The address is not repeated in these messages, since it may hold a secret.
    if not (url and usable):
        raise SetupError("The base URL is not an HTTP address; write it like http://localhost:8000/v1.")
    if url.username or url.password or url.query:
        raise SetupError(
            "The base URL has a password or a query, which records would keep; "
            "remove it, and put the key in VLM_PROVIDER_API_KEY."
        )
    path = re.sub(r"/(chat/completions|models)$", "", url.path.rstrip("/"))
    if not re.search(r"/v\d\w*(/|$)", path):  # some providers have /v1beta/openai or /v4
        path += "/v1"
    return f"{url.scheme}://{url.netloc}{path}"


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def _key_variables(provider: Provider, variables: Mapping[str, str]) -> list[str]:
    """Where this server's key may be, best first. A key that is paired with an address goes only there."""
    paired = [
        f"{family}_API_KEY"
        for family in ("VLM_PROVIDER", "OPENAI")
        if _origin(variables.get(f"{family}_BASE_URL", "")) == _origin(provider.base_url)
    ]
    if provider.name != "custom":
        return [provider.key_variable, *paired]
    unpaired = [] if "VLM_PROVIDER_BASE_URL" in variables else ["VLM_PROVIDER_API_KEY"]
    if "OPENAI_BASE_URL" not in variables and is_loopback(provider.base_url):
        unpaired.append("OPENAI_API_KEY")  # the custom for local servers, and it stays on this machine
    # OPENAI_API_KEY comes last: it is often set for other tools, and then holds OpenAI's own key.
    return sorted([*paired, *unpaired, "VLLM_API_KEY"], key=lambda name: name == "OPENAI_API_KEY")


def _origin(address: str) -> tuple[str, str] | None:
    try:
        url = urlsplit(normal_url(address))
    except SetupError:
        return None
    return url.scheme, url.netloc.lower().replace("localhost", "127.0.0.1").removesuffix(":443")
