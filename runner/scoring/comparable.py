"""Whether two sets of answers are to the same questions, so that they may be paired."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations

from ...contracts.errors import SetupError
from ...contracts.questions import Ledger, Question
from ...contracts.records import Manifest
from ...serve.names import some
from ..folder.read import RULEBOOK
from ..inputs.engines import load_engine
from .sources import Source, source_path

_Run = tuple[Source, Manifest]


def check_comparable(sources: Sequence[Source]) -> list[str]:
    """What the reader should know of how their ledgers differ. Raises ``SetupError`` if a question does."""
    runs: dict[str, _Run] = {}
    for source in sources:
        if source.manifest:
            runs.setdefault(source.manifest.ledger.version, (source, source.manifest))
    stated = {version: each for each in sources if each.stated for version in each.stated.ledgers}
    versions = stated | {version: source for version, (source, _) in runs.items()}
    # An export has the version of its questions, and not their wording.
    if len(sources) > 1 and len(versions) > 1 and stated.keys() - runs.keys():
        listed = "; ".join(f"{source} has {version or 'none'}" for version, source in versions.items())
        raise SetupError(
            f"These have different ledger versions ({listed}), and a file does not show its questions, so "
            "their answers cannot be compared. Give the run folders, or score each alone."
        )
    return list(dict.fromkeys(note for pair in combinations(runs.values(), 2) for note in _check(*pair)))


def _check(a: _Run, b: _Run) -> Iterator[str]:
    both = f"{a[0]} and {b[0]}"
    ours, theirs = _by_id(a[1].ledger), _by_id(b[1].ledger)
    shared = [key for key in ours if key in theirs]
    # Across languages, a rulebook says what its question is in the other run's language.
    views = [(ours, theirs)]
    if _language(a) != _language(b):
        both_ways = (ours, _translated(b, _language(a))), (_translated(a, _language(b)), theirs)
        views = [(one, other) for one, other in both_ways if one and other]
    changed = {key[1]: "other options" for key in shared if ours[key].form != theirs[key].form}
    for key in shared if views else ():
        if all(one[key].words != other[key].words for one, other in views):
            changed.setdefault(key[1], "reworded")
    if changed or not shared:
        what = some([f"{name} ({how})" for name, how in changed.items()]) or "they share none"
        raise SetupError(
            f"{both} ask different questions: {what}. Their answers cannot be compared. "
            "Score each alone, or run them on the same questions."
        )
    if not views:
        yield (
            f"{both} are in different languages, and no rulebook has both. Their questions are paired by "
            "their ids and options, and taken to mean the same."
        )
    clips = {clip for clip, _ in ours} & {clip for clip, _ in theirs}
    if lone := sorted({name for clip, name in ours.keys() ^ theirs.keys() if clip in clips}):
        yield f"Only one of {both} has {some(lone)}, so that is not paired."


def _language(run: _Run) -> str:
    return str(run[1].condition.get("language", "en"))


def _by_id(ledger: Ledger) -> dict[tuple[str | None, str], Question]:
    return {(question.clip, question.id): question for question in ledger.questions}


def _translated(run: _Run, language: str) -> dict[tuple[str | None, str], Question]:
    """Empty unless the run's own rulebook is at hand, and has that language."""
    copy = source_path(run[0].path) / RULEBOOK
    with suppress(SetupError):
        if load_engine(copy, _language(run)).snapshot.version == run[1].ledger.version:
            return _by_id(load_engine(copy, language).snapshot)
    return {}
