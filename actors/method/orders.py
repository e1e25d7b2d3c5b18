"""A question with its options in another order, for the order check and for ``--rotate``."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from msgspec.structs import replace

from ...contracts.answers import Answer, Reading
from ...contracts.model import Reply
from ...contracts.questions import Item, Option, Question
from .parse_answer import Offer, likeliest, mentioned, read_answer

Read = tuple[Reading, dict[str, float] | None]
"""What a reply says, with the probability of each choice if the server gave them."""


@dataclass(frozen=True)
class Order:
    shown: Question
    codes: dict[str, str]
    """The ledger's code for each one that is shown in its place."""

    def read(self, reply: Reply, *, lettered: bool, offer: Offer) -> Read:
        """In the ledger's codes."""
        reading, odds = read_answer(reply, self.shown, lettered=lettered, offer=offer)
        if not self.codes:
            return reading, odds
        return (
            replace(reading, value=reading.value and self.codes.get(reading.value, reading.value)),
            odds and {self.codes.get(name, name): share for name, share in odds.items()},
        )


def as_given(question: Question) -> Order:
    return Order(question, {})


def reversal(question: Question, doubted: str) -> Order:
    """A value in the very middle would stay in its place, so then all move on by one."""
    options = question.options[::-1]
    stays = len(options) % 2 and options[len(options) // 2].code == doubted
    return _reordered(question, options[1:] + options[:1] if stays else options)


def rotations(question: Question) -> list[Order]:
    """Each value stands once in each place. The abstentions stay last."""
    options = question.options
    moved = (_reordered(question, options[by:] + options[:by]) for by in range(1, len(options)))
    return [as_given(question), *moved]


def _reordered(question: Question, options: tuple[Option, ...]) -> Order:
    """A code that only names a place stays in that place, or a bias towards it would follow its option."""
    places = _place_names(question)
    shown = tuple(
        replace(option, code=ascii_uppercase[place]) if option.code in places else option
        for place, option in enumerate(options)
    )
    codes = {new.code: old.code for new, old in zip(shown, options, strict=True) if new != old}
    return Order(replace(question, options=shown), codes)


def _place_names(question: Question) -> set[str]:
    """The codes A, B, C and so on, unless they mean something: they have no label, or the text names them."""
    options = question.options
    capitals = {each.code for each in options if len(each.code) == 1 and each.code in ascii_uppercase}
    in_place = {
        each.code
        for each, letter in zip(options, ascii_uppercase, strict=False)
        if each.code == letter and each.label not in ("", letter)
    }
    if not capitals or capitals != in_place or len(options) > len(ascii_uppercase):
        return set()
    texts = (question.text, question.text_self, question.text_other, question.note)
    words = "\n".join([*texts, *(each.label for each in options)])
    return set() if mentioned(words, tuple(sorted(capitals))) else capitals


def averaged(item: Item, question: Question, reads: Sequence[Read], *, forced: bool) -> Answer:
    """The answer of all rotations. One that came with no probabilities gives all to its choice."""
    readings = tuple(reading for reading, _ in reads)
    usable = [(reading, odds) for reading, odds in reads if reading.is_usable]
    probabilities = None
    if 2 * len(usable) <= len(reads):  # so few would bring the position bias back
        unusable = [each for each in readings if not each.is_usable]
        chosen = next((each for each in unusable if each.parse == "withheld"), unusable[0])
    else:
        shares = [odds or {reading.said: 1.0} for reading, odds in usable]
        names = dict.fromkeys(name for each in shares for name in each)
        mean = {name: math.fsum(each.get(name, 0.0) for each in shares) / len(shares) for name in names}
        chosen = likeliest(mean, question, forced=forced)
        probabilities = mean if all(odds for _, odds in usable) else None
    return Answer(
        question=item.question,
        party=item.party,
        status=chosen.status,
        value=chosen.value,
        reason=chosen.reason,
        votes=readings,
        probabilities=probabilities,
        withheld=chosen.parse == "withheld",
    )
