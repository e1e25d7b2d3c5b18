"""How much of the clips and of gold a score stands for, and what its reader should be warned of."""

from collections.abc import Iterator

from ...contracts.base import Value
from ...contracts.errors import SetupError
from ...contracts.words import counted, item_name
from ...serve.names import some
from .facts import Facts
from .items import ItemScore
from .rates import Rate
from .reply_quality import kept_nothing
from .scenes import was_refused
from .sources import picked_from, text_setting


class Coverage(Value, frozen=True):
    total: int
    finished: int
    unfinished: list[str]
    unreadable: list[str]
    without_gold: list[str]
    without_answers: list[str]
    """Clips that only gold has."""

    @property
    def complete(self) -> bool:
        return self.finished == self.total


def coverage(facts: Facts) -> Coverage:
    ends = {name: clip.end for name, clip in facts.clips.items() if clip.end != "omitted"}
    left = [name for name, end in ends.items() if end != "finished"]
    return Coverage(
        total=len(ends),
        finished=len(ends) - len(left),
        unfinished=[name for name in left if ends[name] != "unreadable"],
        unreadable=[name for name in left if ends[name] == "unreadable"],
        without_gold=[name for name in ends if name not in facts.gold.clips],
        without_answers=[name for name in facts.gold.clips if name not in ends],
    )


def check_overlap(facts: Facts, *, has_figures: bool) -> None:
    """Raises ``SetupError`` when the answers and gold are about different things."""
    clips = {name: clip for name, clip in facts.clips.items() if clip.end != "omitted"}
    shared = [clip for name, clip in clips.items() if name in facts.gold.clips]
    if facts.is_cut and not clips:
        raise SetupError(f"{facts.path} has none of the clips that --ids names. Name some of its own.")
    if not shared:
        raise SetupError(
            f"{facts.path} and the gold share no clip: it has {some(list(clips), 3) or 'none'}, and gold has "
            f"{some(list(facts.gold.clips), 3) or 'none'}. "
            "Give the gold for these clips, or map ids with --columns."
        )
    answers = [each for clip in shared for each in clip.answers]
    broke_off = any(clip.missing for clip in shared if clip.end != "finished")
    if answers and any(clip.end == "finished" for clip in shared) and not (has_figures or broke_off):
        ours, theirs = (
            some(sorted({item_name(each.question, each.party) for each in side}), 3)
            for side in ([each.answer for each in answers], [row for c in shared for row in c.gold.answers])
        )
        fix = "Make the question ids and parties agree" if theirs else "Give --engine to derive verdicts"
        raise SetupError(
            f"{facts.path} and the gold share no item: it answers {ours}, and gold has "
            f"{theirs or 'no answers'}. {fix}."
        )


def gaps(facts: Facts, clips: Coverage) -> Iterator[str]:
    """What keeps a figure from standing for all the clips."""
    if not clips.complete:
        kinds = {"Unfinished": clips.unfinished, "Unreadable": clips.unreadable}
        named = " ".join(f"{kind}: {some(names)}." for kind, names in kinds.items() if names)
        yield f"Only {clips.finished:,} of {clips.total:,} clips finished. {named}"
    if names := clips.without_gold:
        yield f"Gold lacks {len(names):,} of the {clips.total:,} clips: {some(names)}."
    is_chosen = text_setting(facts.manifest, "ids") or picked_from(facts.path, facts.manifest)
    if (names := clips.without_answers) and not is_chosen:
        total = len(names) + clips.total - len(clips.without_gold)
        yield f"The answers cover {total - len(names):,} of {total:,} gold clips. Absent: {some(names)}."


def advice(facts: Facts, items: ItemScore, truncated: Rate, writers_truncated: Rate) -> Iterator[str]:
    if items.omitted:
        yield (
            f"The answers lack {items.omitted:,} of the {items.total + items.missing:,} labelled items. "
            "Accuracy is over the others, and its bounds allow for these."
            + ("" if facts.tree else " If an engine chose the questions, give it as --engine.")
        )
    if withheld := [each for each in facts.answers if each.answer.withheld]:
        clips = some(list(dict.fromkeys(each.clip for each in withheld)))
        cause = withheld[0].answer.reason or "Withheld by the provider."
        yield f"Missing, and not scored: {counted(len(withheld), 'answer')} of {clips}. {cause}"
    if refused := [name for name, clip in facts.clips.items() if was_refused(clip.stored)]:
        yield f"The server refused Stage 0 for {some(refused)}, which went on without a table."
    if (cut := truncated).count:
        yield f"Replies cut off before an answer: {cut.count:,} of {cut.total:,}. Raise --max-tokens."
    if (cut := writers_truncated).count:
        yield f"Writers cut off: {cut.count:,} of {cut.total:,}. Raise --max-tokens."
    if empty := [name for name, nothing in kept_nothing(facts).items() if nothing]:
        yield (
            f"The writers kept no frame and no note of {counted(len(empty), 'clip')}, so the model answered "
            f"with nothing to see: {some(empty)}."
        )
