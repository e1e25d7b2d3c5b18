"""What is checked before renting, and the body of the request that rents."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path

import anyio
import httpx

from ....contracts.errors import SetupError
from ....contracts.pods import PodSettings
from ...blocking import run_blocking
from ...environment import sources
from . import in_pod

PORT = 8000
_VOLUME = "/workspace"


def api_url() -> str:
    url = os.environ.get("CLIPHIVE_RUNPOD_API_URL", "").strip().rstrip("/") or "https://api.runpod.io/v2"
    if not (_is_url(url) and url.endswith("/v2")):
        raise SetupError(
            "Set CLIPHIVE_RUNPOD_API_URL to an http(s) address that ends in /v2, with no password."
        )
    return url


def proxy_url(pod_id: str) -> str:
    template = os.environ.get("CLIPHIVE_RUNPOD_PROXY_URL", "").strip().rstrip("/")
    template = template or "https://{pod_id}-{port}.proxy.runpod.net"
    url = template.replace("{pod_id}", pod_id).replace("{port}", str(PORT))
    if not _is_url(url) or "{" in url or url.endswith("/v1"):
        raise SetupError(
            "Set CLIPHIVE_RUNPOD_PROXY_URL to an http(s) address without /v1 or a password, in which "
            "only {pod_id} and {port} stand for something."
        )
    return url


def _is_url(text: str) -> bool:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        return False
    return url.scheme in ("http", "https") and bool(url.host) and not (url.userinfo or url.query)


def _hub_token() -> str:
    token = sources().merged().get("HF_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise SetupError("HF_TOKEN holds characters that no token has. Copy the token again.")
    return token


def token_for_pod(settings: PodSettings) -> str:
    """The ``HF_TOKEN`` that the pod needs for a model that is not public. It may be empty."""
    token = _hub_token()
    # The pod downloads from the Hub itself, which must not get a token that a mirror gave out.
    for_a_mirror = (
        os.environ.get("HF_ENDPOINT") and "HF_ENDPOINT" not in settings.env and not token.startswith("hf_")
    )
    return "" if for_a_mirror or "HF_TOKEN" in settings.env else token


async def check_weights(
    client: httpx.AsyncClient, model: str, settings: PodSettings, notice: Callable[[str], None]
) -> bool:
    """Whether the model is known to need no token. Refuses a gated one that the pod could not download."""
    if model.startswith("/"):  # a folder in the image or on the volume
        return True
    offline = os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on")
    if offline or "HF_TOKEN" in settings.env or not re.fullmatch(r"[\w.-]+/[\w.-]+", model):
        return False
    token = await run_blocking(_hub_token)
    hub = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    try:
        with anyio.fail_after(5):
            response = await client.head(address := f"{hub}/{model}/resolve/main/config.json")
            if not response.is_error:
                return True
            if token:
                response = await client.head(address, headers={"Authorization": f"Bearer {token}"})
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError):
        notice(f"The Hugging Face Hub did not answer, so access to {model} is not checked.")
        return False
    if response.headers.get("x-error-code") == "GatedRepo":
        raise SetupError(
            f"{model} is gated, and {'HF_TOKEN does not open it' if token else 'HF_TOKEN is not set'}. "
            "Accept its licence on the Hugging Face Hub, and set HF_TOKEN to a token of that account."
        )
    if response.status_code in (401, 403, 404):
        notice(f"The Hugging Face Hub does not show {model}. If the name is wrong, the pod will not boot.")
    return False


def _cuda_of(image: str) -> str:
    """From a tag such as ``cu129`` or ``cuda12.9.1``. On an older driver the container may never start."""
    match = re.search(r"[:_-]cu(?:da)?-?(1\d)\.?(\d)", image.rpartition("/")[2])
    return f"{match[1]}.{match[2]}" if match else ""


def create_body(
    name: str,
    gpu: str,
    arguments: list[str],
    settings: PodSettings,
    *,
    server_key: str,
    now: float,
    seconds: float,
    boot_timeout: float,
    hub_token: str,
    may_stay_warm: bool,
) -> dict[str, object]:
    """``now`` is by RunPod's clock, and ``seconds`` is when the timer in the pod fires."""
    times = (now + seconds, now + boot_timeout, boot_timeout, settings.idle_seconds)
    environment = {
        "VLLM_NO_USAGE_STATS": "1",
        **({"HF_TOKEN": hub_token} if hub_token else {}),
        **({"HF_HOME": f"{_VOLUME}/huggingface"} if settings.network_volume else {}),
        **settings.env,
        "VLLM_API_KEY": server_key,
        "CLIPHIVE_RUNPOD_API_URL": api_url(),
        "CLIPHIVE_POD_TIMES": " ".join(f"{value:.1f}" for value in times),
        "CLIPHIVE_POD_SCRIPT": Path(in_pod.__file__).read_text(encoding="utf-8"),
    }
    if may_stay_warm:  # the runner gives up on a boot first, and says why
        environment["CLIPHIVE_POD_FIRST_SECONDS"] = f"{min(seconds, boot_timeout + 60):.1f}"
    # As JSON, `args` replaces the image's entrypoint and passes through no shell, so flags keep their quotes.
    command = {
        "entrypoint": ["python3", "-c", "import os; exec(os.environ['CLIPHIVE_POD_SCRIPT'])"],
        "cmd": [
            *("vllm", "serve", *arguments),
            *("--host", "0.0.0.0", "--port", str(PORT), "--middleware", "cliphive_pod.Gate"),
        ],
    }
    cuda = _cuda_of(settings.image) if settings.min_cuda is None else settings.min_cuda
    body: dict[str, object] = {
        "name": name,
        "image": settings.image,
        "args": json.dumps(command),
        "env": environment,
        "disk": settings.disk_gb,
        "ports": [f"{PORT}/http"],
        "cloud": settings.cloud,
        "gpu": {"id": gpu, "count": settings.gpu_count, **({"minCudaVersion": cuda} if cuda else {})},
    }
    if settings.data_centers:
        body["dataCenterIds"] = list(settings.data_centers)
    if settings.network_volume:
        body["mounts"] = {"network": [{"volumeId": settings.network_volume, "path": _VOLUME}]}
    return body
