"""Which server a model id, an address and the environment point to, and the key that belongs to it."""

import os
import re
from urllib.parse import urlsplit

import msgspec

from ...contracts.base import Value
from ...contracts.errors import SetupError
from ..environment import Source, Sources
from ..http import is_loopback
from .dialects import DIALECTS

ADDRESS_VARIABLES = ("VLM_PROVIDER_BASE_URL", "OPENAI_BASE_URL")


class Provider(Value, frozen=True):
    name: str = "custom"
    base_url: str
    api_key: str | None = None
    key_variable: str = "VLLM_API_KEY or VLM_PROVIDER_API_KEY"
    """Where a user should put its key."""
    chosen_by: str = ""
    """What named this address, if the user's settings did not."""
    key_from: str = ""
    """The variable that gave the key, and its source."""
    withheld: str = ""
    """Why a key that the user may have meant for it is not sent."""

    def __repr__(self) -> str:
        return f"Provider({self.name!r}, {self.base_url!r})"


_HOSTED = {
    name: Provider(name=name, base_url=dialect.address, key_variable=dialect.key_variable)
    for name, dialect in DIALECTS.items()
    if dialect.address
}

_OPEN_VARIABLES = ("VLM_PROVIDER_API_KEY", "VLLM_API_KEY", "OPENAI_API_KEY")
"""People keep the keys of any server in these."""
_KEY_VARIABLES = dict.fromkeys((*_OPEN_VARIABLES, *(each.key_variable for each in _HOSTED.values())))


def provider_at(base_url: str) -> Provider:
    """The hosted API at this address, or a custom server. It has no key yet."""
    for provider in _HOSTED.values():
        if _origin(provider.base_url) == _origin(base_url):
            return msgspec.structs.replace(provider, base_url=base_url)
    return Provider(base_url=base_url)


def provider_for(model: str | None, base_url: str | None, sources: Sources) -> Provider | None:
    """The server to attach to, or ``None`` when nothing points to one.

    The address is ``base_url``. Only for a named model is it else ``VLM_PROVIDER_BASE_URL``, else
    ``OPENAI_BASE_URL``, else NVIDIA's for an id that starts ``nvidia/`` and OpenRouter's for any other,
    given that provider's key. Raises ``SetupError`` for a malformed address, or a hosted API without its key.
    """
    if base_url:
        return _with_key(base_url, sources, named_in=None, chosen_by="")
    if not model or os.path.isfile(model):
        return None
    for variable in ADDRESS_VARIABLES:
        if source := sources.setting(variable):
            chosen_by = f"{variable} in {source.name}"
            return _with_key(source.get(variable), sources, named_in=source, chosen_by=chosen_by)
    routed = _HOSTED["nvidia" if model.lower().startswith("nvidia/") else "openrouter"]
    if "gguf" in model.lower() or not sources.setting(routed.key_variable):
        return None
    return _with_key(routed.base_url, sources, named_in=None, chosen_by=f"{routed.key_variable} is set")


def _with_key(address: str, sources: Sources, *, named_in: Source | None, chosen_by: str) -> Provider:
    provider = msgspec.structs.replace(provider_at(normal_url(address)), chosen_by=chosen_by)
    keys = [(variable, source) for variable in _KEY_VARIABLES for source in sources if source.get(variable)]
    here = _origin(address)
    fitting = [key for key in keys if _origin(_home_of(*key)) == here]
    fitting.sort(key=lambda key: (key[0] != provider.key_variable, key[1] is not named_in))
    if provider.name == "custom":
        fitting += [
            (variable, source)
            for variable, source in keys
            if (named_in is None or named_in is source) and _is_free(variable, source, sources, address)
        ]
    for variable, source in fitting:
        key_from = variable + (" of .env" if source is sources.dotenv else "")
        return msgspec.structs.replace(provider, api_key=source.get(variable), key_from=key_from)
    if provider.name != "custom":
        other = (
            " The one that is set stands beside another address."
            if sources.setting(provider.key_variable)
            else ""
        )
        raise SetupError(
            f"{provider.base_url} needs a key; set {provider.key_variable}, or put it in .env.{other}"
        )
    for variable, source in keys:
        if named_in and source is not named_in and variable in _OPEN_VARIABLES:
            withheld = (
                f"{variable} is not sent, since it is set in {source.name} and the address in "
                f"{named_in.name}. If they belong together, set them in one place."
            )
            return msgspec.structs.replace(provider, withheld=withheld)
    return provider


def _home_of(variable: str, source: Source) -> str:
    """The address that a key is for: the one beside it, else its provider's. Empty if it has neither."""
    beside = variable.replace("_API_KEY", "_BASE_URL")
    own = [hosted.base_url for hosted in _HOSTED.values() if hosted.key_variable == variable]
    return (beside in ADDRESS_VARIABLES and source.get(beside)) or "".join(own)


def _is_free(variable: str, source: Source, sources: Sources, address: str) -> bool:
    """Whether this key is for whichever server of their own the user names."""
    if variable == "VLM_PROVIDER_API_KEY":
        return not any(each.get("VLM_PROVIDER_BASE_URL") for each in sources)
    if variable == "OPENAI_API_KEY":  # the custom for local servers
        # OpenAI's own keys begin with sk-. So do those of local proxies, but theirs are short.
        made_up = not re.match(r"sk-.{23}", source.get(variable))
        return made_up and is_loopback(normal_url(address)) and not source.get("OPENAI_BASE_URL")
    return variable == "VLLM_API_KEY"


def split_urls(addresses: str) -> list[str]:
    """Those that ``--base-url`` lists. Raises ``SetupError`` if one is malformed, or is there twice.

    A comma within a path stays there, unless a scheme or a port shows that an address follows it.
    """
    urls: list[str] = []
    for piece in filter(None, map(str.strip, addresses.split(","))):
        is_in_path = urls and "/" in urls[-1].split("://")[-1] and not urls[-1].endswith(("/", "/v1"))
        if is_in_path and not re.match(r"[^/]*:(//|\d)", piece):
            urls[-1] += f",{piece}"
        else:
            urls.append(piece)
    places = [(_origin(url), urlsplit(normal_url(url)).path) for url in urls or [""]]
    if len(set(places)) < len(places):
        raise SetupError("--base-url lists one server twice, which would double its load. List it once.")
    return urls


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


def _origin(address: str) -> tuple[str, str] | None:
    try:
        url = urlsplit(normal_url(address))
    except SetupError:
        return None
    return url.scheme, url.netloc.lower().replace("localhost", "127.0.0.1").removesuffix(":443")
