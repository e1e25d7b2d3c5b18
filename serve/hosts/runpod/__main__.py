"""What a lease's watcher runs once the runner has died, or left its pod warm: delete the pod when due."""

import anyio

from .. import leases
from .ending import end_abandoned

# Nobody is waiting, and a laptop's network may need a while to come back.
_PATIENCE = 300.0

if isinstance(lease := leases.watched(), leases.PodLease) and (
    not lease.warm_until or leases.wait_until_expired(lease)
):
    anyio.run(end_abandoned, lease, _PATIENCE)
