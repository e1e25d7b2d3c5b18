"""``cliphive cancel``."""

from pathlib import Path

from ...contracts.errors import SetupError
from ..slurm.jobs import cancel_run, submissions


def cancel(run: Path, /) -> None:
    """Cancel a run's Slurm jobs and wait until they have ended. What they saved resumes.

    Parameters
    ----------
    run
        The run folder.
    """
    if not submissions(run):
        raise SetupError(
            f"No Slurm job was submitted for {run}. Give the --out folder of a `--host slurm` run; "
            "any other run stops at Ctrl-C."
        )
    ended = cancel_run(run)
    print(f"Cancelled Slurm job {' and '.join(ended)}." if ended else f"{run} has no job in the queue.")
