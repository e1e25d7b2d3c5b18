"""``cliphive canary``."""

from ..experiment import Experiment
from .flags import with_settings
from .run import execute


@with_settings
def canary(experiment: str | None = None, /, **settings: object) -> int:
    """Take one clip through the real path, check the set-up, and project the full run.

    Parameters
    ----------
    experiment
        As for `run`. With neither an experiment nor --clips, it is probe12.
    """
    if experiment is None and settings.get("clips") is None:
        experiment = "probe12"
    return execute(Experiment.load(experiment, **settings), canary_only=True)
