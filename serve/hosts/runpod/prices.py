"""What a pod costs, and how long a spend cap lets it run."""

import math
from decimal import Decimal

from ....contracts.errors import SetupError
from ....contracts.pods import RESERVE, PodSettings
from .. import leases

SHORTEST_USEFUL_SECONDS = 900.0
"""A boot of ten minutes and five minutes of work."""
_SHORTEST_WORK = 60.0

_L40S_USD = 1.09
_OTHER_GPU_USD = 6.0
_DISK_USD_PER_GB_MONTH = 0.10
"""From https://docs.runpod.io/pods/storage. The catalogue has no price for it."""


def disk_price(settings: PodSettings) -> float:
    """The container disk's dollars an hour, in a month of 30 days."""
    return round(settings.disk_gb * _DISK_USD_PER_GB_MONTH / (30 * 24), 6)


def assumed_price(gpu: str, settings: PodSettings) -> float:
    """One GPU's price when the catalogue has none. It errs high; the pod's own replaces it."""
    return settings.usd_per_hour or (_L40S_USD if gpu in PodSettings().gpus else _OTHER_GPU_USD)


def allowed_seconds(
    usd_per_hour: float,
    *,
    deadline: float,
    cap: float | None,
    spent: float,
    own: str | None = None,
    replicas: int = 1,
    is_booted: bool = False,
) -> float:
    """How long a pod may run: until the deadline, or as long as the cap affords if that is shorter.

    Raises ``SetupError`` when even the shortest useful rental would reach the cap less its reserve,
    on top of what is spent and the bounds of the pods of all leases but ``own``. Each of a run's
    ``replicas`` gets an equal part at most.
    """
    if cap is None:
        return deadline
    others = [held for held in leases.current() if isinstance(held, leases.PodLease) and held.name != own]
    bounds = sum((_exact(held.usd_per_hour) * _exact(_longest(held)) / 3600 for held in others), Decimal(0))
    usable = _exact(cap) * (1 - _exact(RESERVE))
    room = min(usable - _exact(spent) - bounds, (usable - _exact(spent)) / replicas)
    shortest = min(deadline, _SHORTEST_WORK if is_booted else SHORTEST_USEFUL_SECONDS)
    least = _exact(usd_per_hour) * _exact(shortest) / 3600
    if least >= room:
        held = f", other pods may cost ${bounds:.2f} ({'; '.join(map(str, others))})" if others else ""
        is_warm = any(lease.warm_seconds for lease in others)
        ending = (
            "warm ones with `cliphive cancel --warm`" if is_warm else "abandoned ones with `cliphive reap`"
        )
        pods = "this pod" if replicas == 1 else f"{replicas} pods"
        raise SetupError(
            f"The spend cap of ${cap:g} does not allow {pods}: ${spent:.2f} is spent{held}, and "
            f"{shortest / 60:.3g} minutes at ${usd_per_hour * replicas:.2f} an hour cost "
            f"${least * replicas:.2f}, which reaches "
            f"the ${usable:.2f} left by a {RESERVE:.0%} reserve. Raise --spend-cap"
            + (f", wait for those pods, or end {ending}." if others else ".")
        )
    return min(deadline, float(math.ceil(room * 3600 / _exact(usd_per_hour)) - 1))


def _longest(lease: leases.PodLease) -> float:
    return lease.warm_seconds if lease.warm_until else lease.seconds


def _exact(amount: float) -> Decimal:
    """As it was typed, so that equality with the cap does not hang on binary rounding."""
    return Decimal(repr(amount))
