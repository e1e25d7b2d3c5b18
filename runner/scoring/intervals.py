"""95% intervals for rates and paired differences, when errors cluster by clip.

The items of a clip tend to be right or wrong together, so N items are worth fewer than N independent
ones. The spread between clips gives a design effect, and N divided by it is the effective sample size.
That size goes into Wilson's interval for a rate, and into Agresti and Min's for a paired difference,
with Student's t on (clips - 1) degrees of freedom in place of the normal quantile.

Rare events say little about how they cluster, and no events say nothing. So the design effect is pulled
toward its worst case, "a clip is one observation", by a fixed weight that real events soon outweigh.
A bootstrap over clips would have zero width at 0 of 12; these intervals never do, and need no seed.

The array functions take clips along the last axis, so that a simulation can do all its trials at once.
"""

from collections.abc import Iterable
from functools import cache
from typing import cast

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_WORST_CASE_WEIGHT = 1.0
"""In events. Chosen by simulation: less loses coverage at low rates, and more only adds width."""
_Z_POWER_80 = 0.8416


@cache
def t_quantile(degrees: int, family: int = 1) -> float:
    """The point of Student's t with 2.5% / ``family`` above it.

    Its density is cos(a) ** (degrees - 1) in a = atan(t / root).
    """
    root = degrees**0.5
    edges = np.linspace(0, min(np.pi / 2, 9 / root), 4001)
    area = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (degrees - 1))
    return float(root * np.tan(np.interp(1 - 0.05 / family, area / area[-1], edges[1:])))


def _effective_size(sums: Array, sizes: Array, item_variance: Array) -> Array:
    clips, total = sizes.shape[-1], sizes.sum(-1)
    residuals = sums - sizes * (sums.sum(-1) / total)[..., None]
    between = (residuals**2).sum(-1) * clips / (clips - 1)
    worst = (sizes**2).sum(-1) / total
    effect = (between + _WORST_CASE_WEIGHT * worst) / (total * item_variance + _WORST_CASE_WEIGHT)
    return cast(Array, total / np.clip(effect, 1, sizes.max(-1)))


def rate_bounds(hits: Array, sizes: Array) -> tuple[Array, Array]:
    """The interval of ``sum(hits) / sum(sizes)``, for two clips or more."""
    share = hits.sum(-1) / sizes.sum(-1)
    pull = t_quantile(sizes.shape[-1] - 1) ** 2 / _effective_size(hits, sizes, share * (1 - share))
    centre = (share + pull / 2) / (1 + pull)
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return np.clip(centre - half, 0, share), np.clip(centre + half, share, 1)


def difference_bounds(
    only_a: Array, only_b: Array, sizes: Array, family: int = 1
) -> tuple[Array, Array, Array]:
    """The interval of B minus A and the smallest detectable difference, for two clips or more.

    A ``family`` of so many intervals holds all its true values 95% of the time (Bonferroni).
    """
    gap = (only_b - only_a).sum(-1) / sizes.sum(-1)
    discordant = (only_b + only_a).sum(-1) / sizes.sum(-1)
    size = _effective_size(only_b - only_a, sizes, discordant - gap**2)
    t = t_quantile(sizes.shape[-1] - 1, family)
    # One observation is spread over the two-by-two table. Agresti and Min add two, but beside t that
    # covers more than 97% when the runs mostly agree.
    centre = gap * size / (size + 1)
    half = t * np.sqrt(((discordant * size + 0.5) / (size + 1) - centre**2) / (size + 1))
    # The rule of three: a kind of disagreement that was never seen may still have a rate of 3 / n.
    half = np.maximum(half, (3 + np.log(family)) / (size + 1))
    # Runs that differ by d disagree on at least d of the items, however alike these two are.
    floor = (t + _Z_POWER_80) ** 2 / (size + (t + _Z_POWER_80) ** 2)
    detectable = np.sqrt(floor * np.maximum(discordant, floor))
    return np.clip(centre - half, -1, gap), np.clip(centre + half, gap, 1), detectable


def columns(rows: Iterable[list[int]]) -> Array:
    """Sorted first, so that the last digit does not depend on the order in which shards wrote."""
    return np.array(sorted(rows), dtype=np.float64).T
