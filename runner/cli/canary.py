"""``cliphive canary``."""

from typing import Any

from ..experiment import Experiment
from .common_flags import Flag
from .flags import with_settings
from .run import Passed, execute


@with_settings
def canary(
    experiment: str | None = None,
    /,
    *,
    dry_run: Flag = False,
    detach: Flag = False,
    passed: Passed = None,
    **settings: Any,
) -> int:
    """Take one clip through the real path, check the set-up, and project the full run.

    Parameters
    ----------
    experiment
        As for `run`. With neither an experiment nor --clips, it is probe12.
    dry_run
        With --host slurm, print the job script and submit nothing.
    detach
        With --host slurm, return once the job is submitted. Its log will hold the report.
    """
    if experiment is None and settings.get("clips") is None:
        experiment = "probe12"
    loaded = Experiment.load(experiment, **settings)
    return execute(loaded, canary_only=True, dry_run=dry_run, detach=detach, passed=passed)
