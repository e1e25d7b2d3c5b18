"""Settings of a rented pod."""

from .base import Settings


class PodSettings(Settings, frozen=True):
    """The ``[runpod]`` table."""
