"""``cliphive reap``: ending what our leases show as abandoned, and nothing else."""

from collections.abc import Callable
from contextlib import suppress

import anyio

from ...contracts.errors import CliphiveError, NotEnded
from ...contracts.words import duration
from ...serve.blocking import run_blocking
from ...serve.hosts import leases
from ...serve.hosts.runpod.ending import end_abandoned
from ..slurm.commands import SlurmError
from ..slurm.jobs import end_leased, forget_ended


async def reap_abandoned(say: Callable[[str], None], *, dry_run: bool = False) -> None:
    """End every abandoned lease's pod or jobs. Raises ``NotEnded`` after trying them all, if any is left."""
    abandoned = await run_blocking(leases.abandoned)
    done: list[str] = []
    failures: list[str] = []

    async def end(lease: leases.PodLease | leases.JobLease) -> None:
        try:
            if isinstance(lease, leases.PodLease):
                await end_abandoned(lease)
            else:
                await run_blocking(end_leased, lease)
        except NotEnded as error:
            failures.append(str(error))
        except (CliphiveError, OSError) as error:
            failures.append(f"The {lease} may still be running. {error}")
        else:
            done.append(f"Ended the {lease}.")

    if dry_run:
        done += (f"Would end the {lease}." for lease in abandoned)
    else:
        async with anyio.create_task_group() as nursery:
            for lease in abandoned:
                nursery.start_soon(end, lease)
        with suppress(SlurmError):
            await run_blocking(forget_ended)
    await run_blocking(_report, say, done, {lease.name for lease in abandoned})
    if failures:
        raise NotEnded("\n".join(failures))


def _report(say: Callable[[str], None], done: list[str], abandoned: set[str]) -> None:
    for line in done if abandoned else ["Nothing is abandoned."]:
        say(line)
    for lease in leases.current():
        if lease.name not in abandoned:
            say(f"Left alone: the {lease}, {_standing(lease)}.")
    for path in leases.damaged():
        say(f"{path} is not a readable lease. Look for a pod or job named {path.stem}, then delete the file.")


def _standing(lease: leases.Lease) -> str:
    if lease.warm_seconds:
        return f"warm for another {duration(lease.warm_seconds)} (`cliphive cancel --warm` ends it)"
    if lease.detached:
        return "detached"
    return f"in use on {lease.machine}" if leases.in_use(lease) else "which ends by itself"


def reap(*, dry_run: bool = False) -> None:
    """End the pods and Slurm jobs whose runner has died. Detached jobs and warm servers are left alone.

    Parameters
    ----------
    dry_run
        Only list what would be ended.
    """
    anyio.run(lambda: reap_abandoned(print, dry_run=dry_run), backend="trio")
