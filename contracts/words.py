"""Small pieces of wording that several commands share."""

import os
import re
from pathlib import Path

from .shortlist import Shortlist

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str) -> str:
    """Text from a user, a server or a model, unable to steer the terminal."""
    return _CONTROL.sub("\ufffd", text)


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def item_name(question: str, party: str | None) -> str:
    return f"{question} ({party})" if party else question


def ratio_text(ratio: tuple[int, int] | None) -> str:
    """A fault ratio, as in ``70:30``; empty if there is none."""
    return f"{ratio[0]}:{ratio[1]}" if ratio else ""


def amount(usd: float) -> str:
    """With as many places as it takes not to look like nothing."""
    places = 2 if usd >= 0.1 or not usd else 4 if usd >= 0.001 else 7
    return f"${usd:,.{places}f}"


def dollars_spent(billed: float | None, estimated: float) -> str:
    """``billed`` is ``None`` when it is not known."""
    parts = ["an unknown amount for calls, since the server reports no cost"] if billed is None else []
    parts += [f"{amount(billed)} billed for calls"] if billed else []
    parts += (
        [f"about {amount(estimated)} for rented time or calls with no bill (an estimate)"]
        if estimated
        else []
    )
    return " and ".join(parts)


def short_path(path: Path) -> str:
    """As the user would type it."""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def basis(shortlist: Shortlist) -> str:
    """Where its probabilities come from."""
    source = {
        "probabilities": "the model's token probabilities",
        "votes": "the shares of votes",
        "answers": "single answers and a fixed error rate",
        None: "no evidence",
    }[shortlist.source]
    return f"{source}, {'calibrated' if shortlist.calibrated else 'not calibrated'}"
