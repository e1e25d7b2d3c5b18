"""``cliphive calibrate``."""

import sys
from pathlib import Path

from msgspec.structs import replace

from ...contracts.answers import ABSTENTIONS
from ...contracts.errors import SetupError
from ...contracts.questions import Option, Question
from ...contracts.words import counted, plain
from ..inputs.calibration import check_free, write_calibration
from ..scoring.calibration import learn
from ..scoring.facts import Facts
from ..scoring.judge import Judge
from ..scoring.shortlist import examples, stated_condition
from ..scoring.sources import grid_folders
from .common_flags import Columns, Gold, Ids


def calibrate(
    source: Path,
    *,
    out: Path,
    gold: Gold = None,
    ids: Ids = None,
    engine: str | None = None,
    columns: Columns = None,
) -> None:
    """Learn each question's habits and the model's overconfidence from gold, for --calibration.

    Parameters
    ----------
    source
        A run folder, or a file of answers.
    out
        The file to write, as TOML or JSON. Only an earlier calibration is replaced.
    engine
        For a file of answers: the rulebook, URL or 'sample' whose questions it answers.
    """
    check_free(out)
    if grid_folders(source):
        raise SetupError(f"{source} holds several runs, and a calibration is of one. Name a run inside it.")
    with Judge([source], gold, columns, engine, ids) as judge:
        facts = judge.read(source)
    if (learned := learn(list(examples(facts, _questions(facts))))) is None:
        raise SetupError(
            f"No answer in {source} that names a value has one in gold, so there is nothing to learn. "
            "Give gold that labels its clips' questions."
        )
    learned = replace(learned, condition=stated_condition(facts))
    write_calibration(out, learned)
    warnings = list(facts.warnings)
    if unknown := [axis for axis in ("model", "prompts", "ledger") if axis not in learned.condition]:
        warnings.append(f"{source} does not name its {' or '.join(unknown)}, so another is not refused.")
    for warning in warnings:
        print(plain(f"cliphive: {warning}"), file=sys.stderr)
    print(
        f"Wrote {out}, from {counted(learned.answers, 'answer')} in {counted(learned.clips, 'clip')}: "
        f"sharpness {learned.sharpness:g}, {learned.misread:.0%} of clips misread, "
        f"habits on {counted(len(learned.habits), 'question')}."
    )


def _questions(facts: Facts) -> dict[str, Question]:
    """Those put to every clip. Where no ledger lists their options, the values that occur stand in."""
    if ledger := facts.manifest.ledger if facts.manifest else facts.tree and facts.tree.ledger:
        return {question.id: question for question in ledger.questions if question.clip is None}
    codes: dict[str, set[str]] = {}
    for clip in facts.clips.values():
        for answer in clip.stored.fullest.values():
            said = [*(answer.probabilities or ()), answer.value, *(vote.value for vote in answer.votes)]
            codes.setdefault(answer.question, set()).update(filter(None, said))
        for row in clip.gold.answers:
            codes.setdefault(row.question, set()).update(filter(None, [row.value]))
    return {
        name: Question(id=name, text="", options=tuple(Option(code=c) for c in sorted(some - {*ABSTENTIONS})))
        for name, some in codes.items()
    }
