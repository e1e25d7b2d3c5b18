"""The embedded default: llama-server with a small vision model, set up on first use."""

from .files import DEFAULT_MODEL
from .host import LocalHost, Report

__all__ = ["DEFAULT_MODEL", "LocalHost", "Report"]
