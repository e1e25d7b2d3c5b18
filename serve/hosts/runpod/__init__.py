"""A vLLM server on a pod rented from RunPod."""

from .host import RunPodHost

__all__ = ["RunPodHost"]
