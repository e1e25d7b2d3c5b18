"""Stage 2: eight deterministic checks. Each returns what is wrong, or nothing."""

from collections.abc import Sequence

from msgspec.structs import replace

from ...contracts.answers import ABSTENTIONS, Answer, Finding
from ...contracts.base import Value
from ...contracts.questions import Option, Question
from ...contracts.scene import Box, SceneTable
from ...contracts.words import item_name
from ...serve.names import index_cache
from .parse_answer import mentioned
from .rules import Action, Rules


class Draft(Value, frozen=True):
    """An answer before validation, with what the checks need to know of how it came about."""

    answer: Answer
    shown: tuple[float, float] | None = None
    """The span of video that the model saw."""
    repetition: float = 0.0
    reversed: Answer | None = None
    """The answer with the options in reverse order, if that was asked."""

    @property
    def calls(self) -> int:
        return len(self.answer.votes) + (len(self.reversed.votes) if self.reversed else 0)


def check_table(table: SceneTable, duration: float, rules: Rules) -> tuple[Finding, ...]:
    return _findings(
        rules,
        inconsistent_table=_inconsistency(table, duration, rules.evidence_slack),
        doubtful_counterpart=_doubt(table, rules.static_slack),
    )


def validate(
    draft: Draft,
    question: Question,
    table: SceneTable | None,
    duration: float,
    earlier: Sequence[Answer],
    rules: Rules,
) -> Answer:
    """The answer with its findings. A demoted one keeps its value in ``demoted_from``."""
    answer = draft.answer
    looping = draft.repetition >= rules.repetition_limit
    findings = _findings(rules, repetition=f"{draft.repetition:.0%} of sentences repeat" if looping else "")
    if answer.value is not None:
        findings += _findings(
            rules,
            reason_names_other=_names_other(answer, question),
            evidence_outside_window=_outside(draft, rules.evidence_slack),
            against_table=_against_table(answer, table, rules),
            against_earlier=_against_earlier(answer, earlier, rules),
            order_sensitive=_order_sensitive(draft),
        )
        if table and about_counterpart(answer, question):
            findings += check_table(table, duration, rules)
    return _with_findings(answer, findings)


def check_order(draft: Draft, rules: Rules) -> Answer:
    """The one check that applies with no Stage 2."""
    findings = _findings(rules, order_sensitive=_order_sensitive(draft))
    return _with_findings(draft.answer, findings) if findings else draft.answer


def _with_findings(answer: Answer, findings: tuple[Finding, ...]) -> Answer:
    if answer.value is not None and any(finding.action == "demote" for finding in findings):
        answer = replace(answer, status="unknown", value=None, demoted_from=answer.value)
    return replace(answer, findings=findings)


def about_counterpart(answer: Answer, question: Question) -> bool:
    return answer.party == "other" or question.subject == "relation"


def _findings(rules: Rules, **details: str) -> tuple[Finding, ...]:
    actions: dict[str, Action] = {rule: getattr(rules.actions, rule) for rule in details if details[rule]}
    return tuple(
        Finding(rule=rule, action=action, detail=details[rule])
        for rule, action in actions.items()
        if action != "off"
    )


@index_cache
def _names(options: tuple[Option, ...]) -> tuple[tuple[str, ...], dict[str, str]]:
    """Every label and code, and the code that each stands for."""
    codes = {name: each.code for each in options for name in (each.label, each.code) if name}
    return tuple(codes), codes


def _names_other(answer: Answer, question: Question) -> str:
    names, codes = _names(question.options)
    named = {codes[name] for name in mentioned(answer.reason, names)} if answer.reason else set[str]()
    if named and answer.value not in named:
        return f"the reason names {', '.join(sorted(named))} and not {answer.value}"
    return ""


def _outside(draft: Draft, slack: float) -> str:
    cited, shown = draft.answer.evidence, draft.shown
    if cited and shown and (cited.end < shown[0] - slack or cited.start > shown[1] + slack):
        return f"it cites {cited.start:g}-{cited.end:g} s, and saw {shown[0]:.1f}-{shown[1]:.1f} s"
    return ""


def _inconsistency(table: SceneTable, duration: float, slack: float) -> str:
    ids = [entity.id for entity in table.entities]
    boxes = [box for entity in table.entities for box in entity.boxes]
    spans = [(entity.first_seen, entity.last_seen) for entity in table.entities]
    times = [table.contact_t, *(time for span in spans for time in span), *(box.t for box in boxes)]
    lane, lanes = table.ego_lane, table.lane_count
    faults = {
        "two entities share an id": len(set(ids)) < len(ids),
        "the counterpart is no entity": table.counterpart not in (None, *ids),
        "a time lies outside the clip": any(
            time is not None and not -slack <= time <= duration + slack for time in times
        ),
        "an entity is last seen before it is first seen": any(
            first is not None and last is not None and first > last for first, last in spans
        ),
        "a box is inside out or outside the frame": any(
            not (0 <= box.x0 <= box.x1 <= 1000 and 0 <= box.y0 <= box.y1 <= 1000) for box in boxes
        ),
        "the camera car's lane does not exist": lane is not None and not 1 <= lane <= (lanes or lane),
    }
    return "; ".join(fault for fault, found in faults.items() if found)


def _doubt(table: SceneTable, slack: int) -> str:
    entity = next((each for each in table.entities if each.id == table.counterpart), None)
    if entity is None:
        return "" if table.contact_t is None else "there is a contact, but no counterpart was seen"
    if table.contact_t is not None and entity.first_seen is not None and entity.first_seen > table.contact_t:
        return f"{entity.id} is first seen after the contact"
    return f"the box of {entity.id} never moves" if never_moves(entity.boxes, slack) else ""


def never_moves(boxes: Sequence[Box], slack: int) -> bool:
    """Whether boxes at several times are all in one place, as when a model copies instead of tracking."""
    edges = zip(*((box.x0, box.y0, box.x1, box.y1) for box in boxes), strict=True)
    return len({box.t for box in boxes}) > 1 and all(max(edge) - min(edge) <= slack for edge in edges)


def _against_table(answer: Answer, table: SceneTable | None, rules: Rules) -> str:
    for conflict in rules.against_table if table else ():
        if (held := getattr(table, conflict.cell)) in conflict.holds and conflict.answer.matches(answer):
            return f"the table has {conflict.cell} = {held}"
    return ""


def _against_earlier(answer: Answer, earlier: Sequence[Answer], rules: Rules) -> str:
    for conflict in rules.against_earlier:
        if answer.question in (conflict.one.question, conflict.other.question):
            for other in earlier:
                if conflict.between(answer, other):
                    return f"{item_name(other.question, other.party)} was submitted as {other.value}"
    return ""


def _order_sensitive(draft: Draft) -> str:
    """A reply that cannot be read disagrees with nothing."""
    again = draft.reversed
    if again and again.status in ("observed", *ABSTENTIONS) and again.value != draft.answer.value:
        return f"with the options reversed it is {again.said}"
    return ""
