"""Settings of a rented pod."""

from typing import Annotated, Literal

from msgspec import Meta

from .base import Settings

RESERVE = 0.1
"""The share of a spend cap that is left unspent, because bills come late and get revised."""

_Seconds = Annotated[float, Meta(gt=0, le=86_400)]


class PodSettings(Settings, frozen=True):
    """The ``[runpod]`` table."""

    gpus: Annotated[tuple[str, ...], Meta(min_length=1)] = (
        "NVIDIA L40S",
        "NVIDIA RTX 6000 Ada Generation",
        "NVIDIA L40",
    )
    """GPU types, tried in order. The defaults all have 48 GB."""
    gpu_count: Annotated[int, Meta(ge=1, le=8)] = 1
    cloud: Literal["SECURE", "COMMUNITY"] = "SECURE"
    data_centers: tuple[str, ...] = ()
    image: Annotated[str, Meta(min_length=1)] = "vllm/vllm-openai:v0.28.0-cu129"
    min_cuda: Annotated[str, Meta(pattern=r"^(\d+\.\d+)?$")] | None = None
    """The oldest CUDA that the machine's driver may have; ``""`` for any. Unset: that in the image's tag."""
    disk_gb: Annotated[int, Meta(ge=1)] = 80
    network_volume: str | None = None
    """The id of a volume that keeps the weights from one pod to the next."""
    vllm_arguments: tuple[str, ...] = ()
    """Added after the profile's own."""
    env: dict[str, str] = {}
    """More variables for the pod. ``{{ RUNPOD_SECRET_name }}`` stands for a secret stored at RunPod."""
    usd_per_hour: Annotated[float, Meta(gt=0, le=1000)] | None = None
    """The price of one GPU to assume when RunPod's catalogue gives none."""
    idle_seconds: _Seconds = 900.0
    """A pod that hears nothing from its runner for this long deletes itself."""
    capacity_seconds: Annotated[float, Meta(ge=0, le=86_400)] = 0.0
    """How long to keep asking when no GPU type is free."""
    listing_seconds: _Seconds = 30.0
    """How long a new pod may take to show in RunPod's list."""
    delete_seconds: _Seconds = 30.0
    """How long a failing delete is retried."""
    poll_seconds: _Seconds = 3.0
