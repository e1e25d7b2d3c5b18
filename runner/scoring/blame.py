"""Which answer lost a clip. A right answer is never blamed, even when the chart went out on its turn."""

from ...serve.engine import DecisionTree
from .facts import Cause, JudgedAnswer, JudgedClip, is_label


def find_cause(clip: JudgedClip, tree: DecisionTree | None) -> Cause | None:
    """``None`` when the verdict meets its target, or is not judged."""
    verdict, target = clip.verdict, clip.target
    if verdict is None or target.chart is None or target.is_met(verdict):
        return None
    suspects = [each for each in clip.answers if not each.correct and not each.failed]
    if target.is_lost(verdict) and (
        cause := _by_walking(clip, suspects, tree) if tree else _by_records(clip, suspects)
    ):
        return cause
    if clip.never_asked:
        return Cause("never_asked")
    return Cause("left_open" if suspects and not target.is_lost(verdict) else "gold_or_rules")


def _by_walking(clip: JudgedClip, suspects: list[JudgedAnswer], tree: DecisionTree) -> Cause | None:
    """Start from gold's labels, and put in the model's other answers one by one until the clip is lost."""
    labels = {row.item: row.said for row in clip.gold.answers if is_label(row)}
    start = tree.walk(labels)
    if clip.target.is_lost(start.verdict):
        return Cause("gold_or_rules")
    wrong = [each for each in suspects if each.label]
    unlabelled = [each for each in suspects if not each.label]
    # An unlabelled answer may be right, so it is blamed only where it is fatal among right ones.
    for order in (wrong, unlabelled + wrong):
        answers, walk = dict(labels), start
        for each in order:
            answers[each.answer.item] = each.answer.submitted
            walk = tree.walk(answers) if each.answer.item in walk.steps else walk
            if clip.target.is_lost(walk.verdict):
                return Cause("answer", each)
    return None


def _by_records(clip: JudgedClip, suspects: list[JudgedAnswer]) -> Cause | None:
    """With no engine to ask: the last suspect up to the turn on which the clip was lost."""
    records = (each.record for each in clip.answers)
    last = next((record for record in records if record.after and clip.target.is_lost(record.after)), None)
    if last is None or (last.before and clip.target.chart not in last.before):
        return None  # a chart that the engine never offered was lost by no answer
    earlier = [each for each in suspects if each.record.turn <= last.turn]
    # A value that gold denies comes first, since an unlabelled one may be right.
    fatal = max(earlier, key=lambda e: (e.state in ("wrong", "unfounded"), e.record.turn), default=None)
    return fatal and Cause("answer", fatal)
