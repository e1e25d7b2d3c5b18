"""What a lease's watcher runs when the runner has died: delete the pod of its lease."""

import anyio

from .. import leases
from .ending import end_abandoned

# Nobody is waiting, and a laptop's network may need a while to come back.
_PATIENCE = 300.0

if isinstance(lease := leases.watched(), leases.PodLease):
    anyio.run(end_abandoned, lease, _PATIENCE)
