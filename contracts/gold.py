"""The right answers, as far as people have labelled them."""

from .answers import Span, Status
from .base import Settings, Value
from .questions import Item, Party
from .scene import SceneTable


class Row(Value, frozen=True):
    """One line of an answers or gold file."""

    clip: str
    question: str
    party: Party | None = None
    status: Status = "observed"
    value: str | None = None
    evidence: Span | None = None
    group: str = ""
    """A category that scores are broken down by."""

    @property
    def item(self) -> Item:
        return Item(question=self.question, party=self.party)


class ClipGold(Value, frozen=True):
    answers: tuple[Row, ...] = ()
    chart: str | None = None
    equivalent_charts: tuple[str, ...] = ()
    fault_share: int | None = None
    """The camera car's, in percent."""
    remark: str = ""
    excluded: str | None = None
    """The review class that keeps this clip out of verdict scoring."""
    reviewed: bool = False
    scene: SceneTable | None = None


class Gold(Value, frozen=True):
    clips: dict[str, ClipGold]
    version: str
    """A hash of the content, the same however the files were saved."""


class Columns(Settings, frozen=True):
    """The ``[columns]`` table: what the user's files call each field."""
