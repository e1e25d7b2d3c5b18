"""The run folder's side of ``--keep-warm``: the rent of idle time, which is counted in advance."""

from contextlib import suppress
from pathlib import Path

from ..actors.recorder import recording_to
from ..contracts.errors import CliphiveError
from ..contracts.events import Spent
from ..serve.hosts import leases
from ..serve.hosts.warm import unused_rent
from ..serve.locks import locking

_LOCK_SECONDS = 1.0


def refund(run: Path, usd: float) -> None:
    """In a record file of its own, since a runner may be at work in that folder. Blocking."""
    if (path := run / "records" / "warm.jsonl").parent.is_dir():
        with suppress(CliphiveError), locking(path, _LOCK_SECONDS) as held:
            if held:
                with recording_to(path) as recorder:
                    recorder.event(Spent(usd=-usd, estimated=True))


def paid_ahead(folder: Path) -> float:
    """The dollars that the runs in this folder count for warm time that is yet to come. Blocking."""
    rents = map(unused_rent, leases.keeping_warm())
    return sum(usd for usd, payer in rents if payer and payer.is_relative_to(folder))
