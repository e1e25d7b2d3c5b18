"""``cliphive cancel``."""

from pathlib import Path

import anyio

from ...contracts.errors import CliphiveError, NotEnded, SetupError
from ...contracts.words import plain
from ...serve.blocking import clean_up, run_blocking
from ...serve.hosts import leases
from ...serve.hosts.warm import end_warm
from ..slurm.jobs import cancel_run, submissions
from ..warm import refund
from .common_flags import Flag


def cancel(run: Path | None = None, /, *, warm: Flag = False) -> None:
    """Cancel a run's Slurm jobs and wait until they have ended. What they saved resumes.

    Parameters
    ----------
    run
        The run folder.
    warm
        End the servers that --keep-warm left, instead. One that a run is using is left alone.
    """
    if warm == (run is not None):
        raise SetupError("Give either the folder of a Slurm run, or --warm to end the warm servers.")
    if run is None:
        print(*map(plain, anyio.run(_end_all_warm, backend="trio") or ["Nothing is warm."]), sep="\n")
    elif not submissions(run):
        raise SetupError(
            f"No Slurm job was submitted for {run}. Give the --out folder of a `--host slurm` run; "
            "any other run stops at Ctrl-C."
        )
    else:
        ended = cancel_run(run)
        print(f"Cancelled Slurm job {' and '.join(ended)}." if ended else f"{run} has no job in the queue.")


async def _end_all_warm() -> list[str]:
    """A sentence for each. Raises ``NotEnded`` after trying them all, if any may be left."""
    lines: list[str] = []
    failures: list[str] = []

    async def end(lease: leases.PodLease | leases.ServerLease) -> None:
        try:
            if await end_warm(lease):
                await clean_up(lambda: refund(lease))
                lines.append(f"Ended the warm {lease}.")
            elif await run_blocking(leases.in_use, lease):
                lines.append(f"Left alone: the {lease}, which a run is using. Try again after that run.")
        except (CliphiveError, OSError) as error:
            failures.append(f"The warm {lease} may still be running. {error}")

    async with anyio.create_task_group() as nursery:
        for lease in await run_blocking(leases.keeping_warm):
            nursery.start_soon(end, lease)
    if failures:
        raise NotEnded("\n".join([*lines, *failures]))
    return lines
