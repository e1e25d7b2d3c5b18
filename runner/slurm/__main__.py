"""What a lease's watcher runs when an attached launcher has died: cancel the jobs of the lease named."""

import sys

from ...serve.hosts import leases
from .jobs import end_leased

if isinstance(lease := leases.read(sys.argv[1]), leases.JobLease) and not lease.detached:
    end_leased(lease)
