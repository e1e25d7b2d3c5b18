"""The file that ``cliphive calibrate`` writes, and the runs that it may be used on."""

import json
from contextlib import suppress
from pathlib import Path

import msgspec

from ...contracts.condition import Condition, differences
from ...contracts.errors import SetupError
from ...contracts.gold import Columns
from ...contracts.shortlist import Calibration
from ...serve.files import write_atomically
from ...serve.settings import convert
from .documents import read_document, syntax_of
from .known import Known
from .shapes import open_table

AXES = (
    *("model", "weights"),
    *("strategy", "history", "prompts", "language", "definitions", "decoding", "rotate", "forced_choice"),
    "ledger",
)
"""The axes of a condition that say which model answers, in reply to which prompt, on which ledger."""


def load_calibration(path: Path) -> Calibration:
    """Raises ``SetupError``."""
    return convert(read_document(path), Calibration, str(path))


def check_free(path: Path) -> None:
    """Raises ``SetupError`` if writing there would replace anything but an earlier calibration."""
    if not (path.exists() or path.is_symlink()):
        return
    with suppress(SetupError):
        if path.is_file() and (not path.stat().st_size or load_calibration(path)):
            return
    raise SetupError(f"{path} exists and is no calibration, so it is left alone. Give another --out.")


def write_calibration(path: Path, calibration: Calibration) -> None:
    """As TOML, unless the name ends in ``.json``."""

    def toml(value: object) -> str:
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")

    lines = [
        "# Written by `cliphive calibrate`, for --calibration.",
        f"source = {toml(calibration.source)}",
        f"clips = {calibration.clips}",
        f"answers = {calibration.answers}",
        f"sharpness = {calibration.sharpness}  # multiplies log-probabilities: below 1, it is too sure",
        f"misread = {calibration.misread}  # the share of clips that it misreads as a whole",
        "\n[condition]  # any other is refused",
        *(f"{axis} = {toml(value)}" for axis, value in calibration.condition.items()),
        "\n[habits]  # its pull to each option, taken off the log-probability",
        *(
            f"{toml(name)} = {{ {', '.join(f'{toml(code)} = {pull}' for code, pull in pulls.items())} }}"
            for name, pulls in calibration.habits.items()
        ),
    ]
    text = "\n".join(lines)
    if syntax_of(text, path) != "toml":
        if path.suffix.lower() != ".json":
            raise SetupError(f"A calibration cannot be kept in {path}. Give --out a .toml or .json file.")
        text = msgspec.json.format(msgspec.json.encode(calibration)).decode()
    check_free(path)
    write_atomically(path, f"{text}\n".encode())


def stated_axes(path: Path) -> dict[str, object]:
    """What an exported file of answers says of its run's model, prompt and ledger."""
    with suppress(SetupError):  # an export needs no [columns]
        table = open_table(path, "answers", Columns(), Known())
        cells = {axis: set(table.cells(axis)) for axis in ("model", "prompts", "decoding", "ledger")}
        return {axis: found.pop() for axis, found in cells.items() if len(found) == 1}
    return {}


def check_calibration(calibration: Calibration, condition: Condition, name: str) -> None:
    """Raises ``SetupError`` for another model, prompt or ledger. Axes that either lacks are not compared."""
    if changed := differences(calibration.condition, condition):
        listed = "; ".join(f"{axis} was {old!r} and is {new!r}" for axis, (old, new) in changed.items())
        raise SetupError(
            f"{name} was learned on another model, prompt or ledger ({listed}). "
            "Run without it, then make a new one with `cliphive calibrate`."
        )
