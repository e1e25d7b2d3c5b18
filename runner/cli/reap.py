"""``cliphive reap``."""

import trio

from ..reap import reap_abandoned


def reap(*, dry_run: bool = False) -> None:
    """End the pods and Slurm jobs whose runner has died. Detached jobs and live runs are left alone.

    Parameters
    ----------
    dry_run
        Only list what would be ended.
    """
    trio.run(lambda: reap_abandoned(print, dry_run=dry_run))
