"""The model server: its client, its errors, and what is known of each model."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

from ...contracts.hosts import Endpoint
from ...contracts.model import Delivery, Model
from ..blocking import run_blocking

__all__ = ["open_model"]

_INLINE = Delivery()


@asynccontextmanager
async def open_model(endpoint: Endpoint, delivery: Delivery = _INLINE) -> AsyncGenerator[Model]:
    """A client for the server at ``endpoint``. It sends nothing until asked; leaving closes its connections.

    Raises ``SetupError`` for an address, key or delivery that cannot work.
    """
    from .client import ModelClient  # so that profiles and token costs load without any HTTP library

    client = await run_blocking(ModelClient, endpoint, delivery)  # it reads certificates and .env
    try:
        yield client
    finally:
        await client.aclose()
