"""What a lease's watcher runs when an attached launcher has died: cancel the jobs of its lease."""

from ...serve.hosts import leases
from .jobs import end_leased

if isinstance(lease := leases.watched(), leases.JobLease) and not lease.detached:
    end_leased(lease)
