"""``cliphive doctor``."""

import anyio

from ...contracts.errors import SetupError
from ..doctor import Doctor
from ..experiment import Experiment
from .flags import with_settings
from .results import check_line
from .terminal import Terminal


@with_settings
def doctor(experiment: str | None = None, /, **settings: object) -> int:
    """Check clips, questions, engine, gold and keys. It starts no server and asks no question.

    Parameters
    ----------
    experiment
        As for `run`.
    """
    terminal = Terminal()
    examination = Doctor(
        Experiment.load(experiment, **settings), lambda check: terminal.show(check_line(check))
    )
    return 0 if anyio.run(examination.examine, backend="trio") else SetupError.exit_status
