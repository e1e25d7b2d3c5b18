"""Reads what a server counted for one request, whether or not its reply can be used."""

from typing import TypeVar, cast

import msgspec

from ...contracts.model import Usage

LARGEST_FIGURE = 10**15
"""No server means more, and sums of such figures still fit a record."""

_T = TypeVar("_T", int, float)


def read_usage(reported: object) -> Usage:
    """A figure that makes no sense is left out. It is no reason to lose the reply, or the other figures."""
    cost = _figure(float, reported, "cost")
    if _field(reported, "is_byok") is True:  # on the user's own provider key, ``cost`` is only a fee
        upstream = _figure(float, _field(reported, "cost_details"), "upstream_inference_cost")
        cost = None if upstream is None else upstream + (cost or 0.0)
    return Usage(
        prompt_tokens=_figure(int, reported, "prompt_tokens"),
        cached_tokens=_figure(int, _field(reported, "prompt_tokens_details"), "cached_tokens"),
        completion_tokens=_figure(int, reported, "completion_tokens"),
        cost=cost,
    )


def _field(fields: object, name: str) -> object:
    return cast("dict[str, object]", fields).get(name) if isinstance(fields, dict) else None


def _figure(kind: type[_T], fields: object, name: str) -> _T | None:
    if (value := _field(fields, name)) is None:
        return None
    try:
        figure = msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        return None
    return figure if 0 <= figure <= LARGEST_FIGURE else None
