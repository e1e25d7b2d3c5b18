"""The file that ``cliphive calibrate`` writes, and the runs that it may be used on."""

from pathlib import Path

from ...contracts.condition import Condition, differences
from ...contracts.errors import SetupError
from ...contracts.shortlist import Calibration
from ...serve.settings import convert
from .documents import read_document

AXES = (
    *("model", "weights"),
    *("prompts", "language", "definitions", "decoding", "rotate", "forced_choice"),
    "ledger",
)
"""The axes of a condition that say which model answers, in reply to which prompt, on which ledger."""


def load_calibration(path: Path) -> Calibration:
    """Raises ``SetupError``."""
    return convert(read_document(path), Calibration, str(path))


def check_calibration(calibration: Calibration, condition: Condition, name: str) -> None:
    """Raises ``SetupError`` for another model, prompt or ledger. Axes that either lacks are not compared."""
    if changed := differences(calibration.condition, condition):
        listed = "; ".join(f"{axis} was {old!r} and is {new!r}" for axis, (old, new) in changed.items())
        raise SetupError(
            f"{name} was learned on another model, prompt or ledger ({listed}). "
            "Run without it, then make a new one with `cliphive calibrate`."
        )
