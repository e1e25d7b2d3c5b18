"""The blind baseline: what the commonest answer, or chart, gets with no video."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from ...contracts.questions import Item
from .facts import Facts, JudgedAnswer


def mark_blind(facts: Facts) -> None:
    """Choose the best constant for each item, and for the chart, and mark where it is right."""
    own = questions_per_clip(facts)
    alike: defaultdict[Item | None, list[JudgedAnswer]] = defaultdict(list)
    for each in (*facts.scored, *(tag for tag in facts.tags if tag.scored)):
        # A question that is put to one clip has no commonest answer, so all of those share one.
        is_own = each.answer.question in own and each.answer.asked_by == "engine"
        alike[None if is_own else each.answer.item].append(each)
    for answers in alike.values():
        labels = [(each.label and each.label.value) or "" for each in answers]  # abstentions are one label
        guess = _commonest(labels)
        for each, label in zip(answers, labels, strict=True):
            each.blind_right = label == guess
    judged = [clip for clip in facts.clips.values() if clip.outcome]
    chart = _commonest(clip.target.chart or "" for clip in judged)
    for clip in judged:
        clip.blind_right = clip.target.chart == chart


def questions_per_clip(facts: Facts) -> set[str]:
    """The ids that name another question in each clip, as a benchmark's do."""
    questions = facts.manifest.ledger.questions if facts.manifest else facts.gold.questions
    if questions or facts.tree:
        return {question.id for question in questions if question.clip is not None}
    # No file lists the questions, so only gold's ids can tell.
    clips = Counter(
        name
        for clip in facts.gold.clips.values()
        for name in {row.question for row in clip.answers}.difference(facts.tag_ids)
    )
    once = sum(count == 1 for count in clips.values())
    return set(clips) if 2 * once > clips.total() else set()


def _commonest(labels: Iterable[str]) -> str | None:
    counts = Counter(labels)
    return min(counts, key=lambda label: (-counts[label], label), default=None)
