"""Closed questions, and the ledger that holds them."""

from collections.abc import Hashable
from functools import cached_property, lru_cache
from typing import Literal

from msgspec.structs import replace

from .base import Value, digest

Party = Literal["self", "other"]
"""``self`` is the camera car and ``other`` its counterpart in the collision."""


class Option(Value, frozen=True):
    """One value that a question may take."""

    code: str
    label: str = ""


class Item(Value, frozen=True, gc=False):
    """What one answer is about: a question and, for a party question, which party."""

    question: str
    party: Party | None = None


@lru_cache(maxsize=4096)
def item_of(question: str, party: Party | None) -> Item:
    """One object for all the answers and labels of an item."""
    return Item(question=question, party=party)


class Question(Value, frozen=True, omit_defaults=True):
    """A closed question, in its owner's words."""

    id: str
    text: str
    options: tuple[Option, ...]
    subject: Literal["party", "scene", "relation"] = "scene"
    text_self: str = ""
    text_other: str = ""
    note: str = ""
    time_scope: Literal["instant", "span", "none"] = "none"
    viewpoint: str = "either"
    modality: str = "vision"
    group: str = ""
    """A category that scores are broken down by."""
    clip: str | None = None
    """The only clip that is asked this question; ``None`` for all of them."""
    start: float | None = None
    end: float | None = None
    """Seconds. With either, the question is about that part of the clip, and is shown no other."""

    @property
    def is_about_a_part(self) -> bool:
        return self.start is not None or self.end is not None

    @property
    def items(self) -> tuple[Item, ...]:
        if self.subject == "party":
            return (Item(question=self.id, party="self"), Item(question=self.id, party="other"))
        return (Item(question=self.id),)

    def wording(self, party: Party | None) -> str:
        return {"self": self.text_self, "other": self.text_other, None: ""}[party] or self.text

    @property
    def form(self) -> Hashable:
        """What two runs must share, in any language, for their answers to it to be paired."""
        return self.subject, self.start, self.end, frozenset(option.code for option in self.options)

    @property
    def words(self) -> Hashable:
        """What they must share too if they are in one language. The options' order changes no meaning."""
        return tuple(self.wording(item.party) for item in self.items), frozenset(self.options)


class Ledger(Value, frozen=True, dict=True):
    """Every question of a run. Charts and their conditions stay with the engine."""

    questions: tuple[Question, ...]
    observation_rules: tuple[str, ...] = ()
    eager: tuple[Item, ...] = ()
    """Items that nearly every clip needs, asked at once."""
    version: str = ""
    """The engine's ``data_version``, or a hash of the file's content."""

    def for_clip(self, clip: str) -> dict[str, Question]:
        """The questions that apply to one clip, by id, in order."""
        places = sorted([*self._places.get(None, ()), *self._places.get(clip, ())])
        return {self.questions[place].id: self.questions[place] for place in places}

    @cached_property
    def key(self) -> str:
        """Its name in a condition. Clips' own questions enter by ``version``, so that clips may be added."""
        return digest(replace(self, questions=tuple(q for q in self.questions if q.clip is None)))

    @cached_property
    def _places(self) -> dict[str | None, list[int]]:
        places: dict[str | None, list[int]] = {}
        for place, question in enumerate(self.questions):
            places.setdefault(question.clip, []).append(place)
        return places


NO_TAGS = Ledger(questions=())
