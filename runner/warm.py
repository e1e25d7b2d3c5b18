"""The run folder's side of ``--keep-warm``: the rent of idle time, which is counted in advance."""

from contextlib import suppress
from pathlib import Path

from ..actors.recorder import recording_to
from ..contracts.errors import CliphiveError
from ..contracts.events import Spent
from ..serve.hosts import leases
from ..serve.locks import locking
from .folder.read import read_manifest

_LOCK_SECONDS = 1.0


def refund(lease: leases.Lease, capped: Path | None = None) -> float:
    """Credit the rest of its warm time to the run that counted it. Blocking.

    Gives the dollars by which that lowers what the runs in ``capped`` have spent.
    """
    if (run := _payer(lease)) is None:
        return 0.0
    # A record file of its own, since a runner may be at work in that folder.
    path, usd = run / "records" / "warm.jsonl", lease.warm_usd
    with suppress(CliphiveError), locking(path, _LOCK_SECONDS) as held:
        if held:
            with recording_to(path) as recorder:
                recorder.event(Spent(usd=-usd, estimated=True))
    return usd if capped and run.is_relative_to(capped) else 0.0


def paid_ahead(capped: Path) -> float:
    """The dollars that the runs in this folder count for warm time that is yet to come. Blocking."""
    return sum(
        lease.warm_usd
        for lease in leases.keeping_warm()
        if (run := _payer(lease)) and run.is_relative_to(capped)
    )


def _payer(lease: leases.Lease) -> Path | None:
    """``None`` also if its folder was deleted, though a new run may have that name by now."""
    if (warmth := lease.warmth) and warmth.payer and lease.warm_usd:
        with suppress(CliphiveError):
            if read_manifest(run := Path(warmth.payer)).created.timestamp() <= warmth.since:
                return run
    return None
