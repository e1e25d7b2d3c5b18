"""Why clips were lost: the answer that removed the gold chart, and the corrections that would save it."""

from collections import Counter
from typing import Literal

from ...contracts.base import Value
from ...contracts.gold import ClipGold, Gold
from ...contracts.questions import Item, Party
from ..stored import StoredClip
from .clips import ClipOutcome, fatal_turn, final_verdict, outcome_of, said, scored_items, survives
from .replay import Replayer, submitted
from .sources import Source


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
    """A clip that did not match."""

    clip: str
    outcome: ClipOutcome
    chart: str
    fatal: Fatal | None
    """``None`` when no answer removed the gold chart."""
    rescues: list[Rescue] | None
    """Best first. ``None`` when there was no engine to replay."""


class Blame(Value, frozen=True):
    question: str
    lost: int
    """Clips whose gold chart it removed."""
    saved: int
    """Clips that correcting it alone would make a match."""
    kept_alive: int
    """Further clips whose gold chart that would keep among the candidates."""


class Losses(Value, frozen=True):
    replayed: bool
    questions: list[Blame]
    """Costliest first."""
    clips: list[Loss]


def _fatal(clip: StoredClip, gold: ClipGold) -> Fatal | None:
    if (record := fatal_turn(clip, gold)) is None:
        return None
    answer = record.answer
    label = next((said(item.gold) for item in scored_items(clip, gold) if item.answer is answer), None)
    return Fatal(
        turn=record.turn, question=answer.question, party=answer.party, said=said(answer), gold=label
    )


async def find_rescues(clip: StoredClip, gold: ClipGold, replayer: Replayer) -> list[Rescue]:
    verdict, fatal, answers = final_verdict(clip), _fatal(clip, gold), submitted(clip.answers)
    if verdict is None or gold.chart is None:
        return []
    wrong = [item for item in scored_items(clip, gold) if item.state != "correct"]
    tries = [(item.answer.item, said(item.gold), True) for item in wrong]
    if fatal and fatal.gold is None:
        item = Item(question=fatal.question, party=fatal.party)
        tries += [
            (item, code, False) for code in replayer.options.get(item.question, ()) if code != fatal.said
        ]
    rescues: list[Rescue] = []
    for item, value, labelled in tries:
        after = await replayer.verdict(answers | {item: value})
        matched = after.state == "confirmed"
        if survives(after, gold.chart) and (matched or not survives(verdict, gold.chart)):
            result = "match" if matched else "alive"
            rescues.append(
                Rescue(
                    question=item.question, party=item.party, value=value, labelled=labelled, result=result
                )
            )
    return sorted(rescues, key=lambda rescue: (rescue.result != "match", not rescue.labelled))


async def all_rescues(source: Source, gold: Gold, replayer: Replayer) -> dict[str, list[Rescue]]:
    return {
        name: await find_rescues(clip, gold.clips[name], replayer)
        for name, clip in source.clips.items()
        if outcome_of(clip, gold.clips.get(name)) not in (None, "match")
    }


def explain_losses(source: Source, gold: Gold, rescues: dict[str, list[Rescue]] | None) -> Losses:
    losses = [
        Loss(
            clip=name,
            outcome=outcome,
            chart=labels.chart,
            fatal=_fatal(clip, labels),
            rescues=None if rescues is None else rescues[name],
        )
        for name, clip in source.clips.items()
        if (labels := gold.clips.get(name))
        and labels.chart
        and (outcome := outcome_of(clip, labels))
        and outcome != "match"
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
    return Losses(replayed=rescues is not None, questions=blames, clips=losses)
