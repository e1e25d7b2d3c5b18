"""The Stage 2 rules file."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from ...contracts.answers import Answer
from ...contracts.base import Settings
from ...contracts.questions import Party
from ...serve.settings import convert
from ...serve.syntax import parse_toml

DEFAULT_RULES = Path(__file__).with_name("rules.toml")

Action = Literal["flag", "demote", "off"]


class Actions(Settings, frozen=True):
    reason_names_other: Action = "off"
    evidence_outside_window: Action = "off"
    inconsistent_table: Action = "off"
    doubtful_counterpart: Action = "off"
    against_table: Action = "off"
    against_earlier: Action = "off"
    repetition: Action = "off"
    order_sensitive: Action = "off"


class Pattern(Settings, frozen=True):
    question: str
    values: tuple[str, ...]
    party: Party | None = None

    def matches(self, answer: Answer) -> bool:
        return (
            answer.question == self.question
            and answer.value in self.values
            and self.party in (None, answer.party)
        )


class TableConflict(Settings, frozen=True):
    cell: Literal["heading_rel", "ego_motion", "ego_lane", "lane_count"]
    holds: tuple[str | int, ...]
    answer: Pattern


class AnswerConflict(Settings, frozen=True):
    one: Pattern
    other: Pattern

    def between(self, a: Answer, b: Answer) -> bool:
        if not (self.one.party or self.other.party) and {a.party, b.party} == {"self", "other"}:
            return False
        return any(self.one.matches(x) and self.other.matches(y) for x, y in ((a, b), (b, a)))


class Rules(Settings, frozen=True):
    version: str | int
    actions: Actions
    repetition_limit: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.3
    evidence_slack: Annotated[float, msgspec.Meta(ge=0)] = 0.5
    static_slack: Annotated[int, msgspec.Meta(ge=0)] = 5
    against_table: tuple[TableConflict, ...] = ()
    against_earlier: tuple[AnswerConflict, ...] = ()


def without_demotion(rules: Rules) -> Rules:
    """The same findings, which leave every value standing."""
    demoting = [name for name, action in msgspec.structs.asdict(rules.actions).items() if action == "demote"]
    actions = msgspec.structs.replace(rules.actions, **dict.fromkeys(demoting, "flag"))
    return msgspec.structs.replace(rules, actions=actions)


def load_rules(path: str | None, read: Callable[[Path], str]) -> Rules:
    text = read(Path(path).expanduser()) if path else DEFAULT_RULES.read_text(encoding="utf-8")
    return convert(parse_toml(text, Path(path or DEFAULT_RULES)), Rules, f"The rules file {path}")
