"""Fixtures that any test may ask for."""

from .support.cli import place

__all__ = ["place"]
