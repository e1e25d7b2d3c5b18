"""Turning samples into one answer, with no more samples than it takes to settle it.

Only a usable reading casts a vote, and each abstention is a choice of its own. Stopping early never
changes the result: it is the one that all ``n`` samples would have given. Under ``--forced-choice`` the
commonest value wins, and of several the one that came first.
"""

from collections import Counter
from collections.abc import Sequence

from ...contracts.answers import Answer, Reading
from ...contracts.method import Method
from ...contracts.questions import Item


def _cast(readings: Sequence[Reading]) -> Counter[tuple[str, str | None]]:
    return Counter((each.status, each.value) for each in readings if each.is_usable)


def samples_needed(readings: Sequence[Reading], method: Method) -> int:
    """How many more to ask for at once; 0 when the rest could change nothing."""
    cast, left = _cast(readings), method.n - len(readings)
    if method.vote == "unanimous":
        # Two samples can already disagree. If they do not, only all the rest can settle it.
        return 0 if len(cast) > 1 else left if readings else min(left, 2)
    if method.forced_choice:
        lead, second = (*sorted(cast.values(), reverse=True), 0, 0)[:2]
        return max(0, min(left, (second + left - lead) // 2 + 1))
    short = (cast.total() + left) // 2 + 1 - max(cast.values(), default=0)
    return short if 0 < short <= left else 0


def tally(item: Item, readings: Sequence[Reading], method: Method) -> Answer:
    cast = _cast(readings)
    if not cast:
        counts = Counter(each.status for each in readings)
        # A sample that was withheld might have been the usable one.
        status = "provider_fail" if counts["provider_fail"] else counts.most_common(1)[0][0]
        chosen = next(each for each in readings if each.status == status)
    else:
        leader, count = cast.most_common(1)[0]
        chosen = next(each for each in readings if (each.status, each.value) == leader)
        is_split = count < cast.total() if method.vote == "unanimous" else 2 * count <= cast.total()
        if is_split and not method.forced_choice:
            chosen = Reading(status="unknown", parse="clean", reason="The samples disagree.")
    return Answer(
        question=item.question,
        party=item.party,
        status=chosen.status,
        value=chosen.value,
        evidence=chosen.evidence,
        reason=chosen.reason,
        votes=tuple(readings),
        withheld=chosen.parse == "withheld",
    )
