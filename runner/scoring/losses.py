"""Why clips were lost: the answer to blame, and the corrections that would save each."""

from collections import Counter
from typing import Literal

from ...contracts.answers import submitted
from ...contracts.base import Value
from ...contracts.questions import Party
from ...serve.engine import DecisionTree
from .facts import CauseKind, ClipOutcome, Facts, JudgedAnswer, JudgedClip


class Fatal(Value, frozen=True):
    turn: int
    question: str
    party: Party | None
    said: str
    gold: str | None


class Rescue(Value, frozen=True):
    """One answer changed, with all the others as they were."""

    question: str
    party: Party | None
    value: str
    labelled: bool
    """The value is gold's. Otherwise gold lacks the item, and each option was tried."""
    result: Literal["match", "alive"]
    """``alive``: the gold chart stays a candidate, but the recorded answers do not confirm it."""


class Loss(Value, frozen=True):
    """A clip that did not match, or that matched with the parties reversed."""

    clip: str
    outcome: ClipOutcome
    reversed: bool
    chart: str
    cause: CauseKind
    fatal: Fatal | None
    """The answer to blame, when that is the cause."""
    rescues: list[Rescue] | None
    """Best first. ``None`` when there was no engine to replay."""


class Blame(Value, frozen=True):
    question: str
    lost: int
    """Clips that an answer to it lost."""
    saved: int
    """Clips that correcting it alone would make a match."""
    kept_alive: int
    """Further clips whose gold chart that would keep among the candidates."""


class Losses(Value, frozen=True):
    replayed: bool
    questions: list[Blame]
    """Costliest first."""
    clips: list[Loss]


def _fatal(fatal: JudgedAnswer) -> Fatal:
    answer, label = fatal.answer, fatal.label and fatal.label.said
    return Fatal(
        turn=fatal.record.turn, question=answer.question, party=answer.party, said=answer.said, gold=label
    )


def _rescues(clip: JudgedClip, tree: DecisionTree) -> list[Rescue]:
    tries = [(each.answer, each.label.said, True) for each in clip.scored if each.label and not each.correct]
    if (fatal := clip.fatal) and not fatal.label and (question := tree.questions.get(fatal.answer.question)):
        tries += [(fatal.answer, option.code, False) for option in question.options]
    answers, was_lost = submitted(clip.stored.answers), clip.verdict and clip.target.is_lost(clip.verdict)
    rescues: list[Rescue] = []
    walk = tree.walk(answers)
    for answer, value, labelled in tries:
        after = (tree.walk(answers | {answer.item: value}) if answer.item in walk.steps else walk).verdict
        matched = clip.target.is_met(after)
        if matched or (was_lost and not clip.target.is_lost(after)):
            result = "match" if matched else "alive"
            rescues.append(
                Rescue(
                    question=answer.question,
                    party=answer.party,
                    value=value,
                    labelled=labelled,
                    result=result,
                )
            )
    return sorted(rescues, key=lambda rescue: (rescue.result != "match", not rescue.labelled))


def explain_losses(facts: Facts, tree: DecisionTree | None) -> Losses:
    losses = [
        Loss(
            clip=clip.id,
            outcome=clip.outcome,
            reversed=bool(clip.reversed),
            chart=clip.target.chart,
            cause=clip.cause.kind,
            fatal=clip.fatal and _fatal(clip.fatal),
            rescues=tree and _rescues(clip, tree),
        )
        for clip in facts.clips.values()
        if clip.cause and clip.outcome and clip.target.chart
    ]
    lost = Counter(loss.fatal.question for loss in losses if loss.fatal)
    best = Counter(
        pair
        for loss in losses
        for pair in {rescue.question: rescue.result for rescue in reversed(loss.rescues or ())}.items()
    )
    blames = [
        Blame(question=name, lost=lost[name], saved=best[name, "match"], kept_alive=best[name, "alive"])
        for name in lost.keys() | {name for name, _ in best}
    ]
    blames.sort(key=lambda blame: (-blame.lost, -blame.saved, blame.question))
    return Losses(replayed=tree is not None, questions=blames, clips=losses)
