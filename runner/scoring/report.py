"""A score, laid out for reading."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from ...contracts.words import amount, counted, duration, item_name
from ...serve.names import some
from .cost import Cost
from .facts import OUTCOMES, TOPS
from .gates import GateResult, describe
from .items import ItemScore, QuestionScore
from .layout import (
    Block,
    Note,
    Table,
    fraction,
    in_words,
    percent,
    rate_table,
    span,
)
from .losses import Loss, Losses
from .reply_quality import ReplyScore
from .rounds import RESULTS, Rounds, Tally
from .scenes import SceneScore
from .scores import Score
from .shortlist import ShortlistScore
from .slices import Basis
from .tags import TagScore
from .verdicts import VerdictScore

T = TypeVar("T")

_SHORT = 5
"""Rows of a long list that the terminal shows unasked."""
_STATES = {
    "correct": "correct",
    "wrong": "wrong value",
    "missed": "missed: abstained, gold has a value",
    "unfounded": "unfounded: a value, gold abstained",
    "format_error": "format error",
    "truncated": "truncated",
}
OUTCOME_NAMES = dict(zip(OUTCOMES, ("match", "misjudged", "reserved", "zero", "scope"), strict=True))
"""Short, for column headings."""
_SOURCES = {
    "probabilities": "one-token probabilities",
    "votes": "votes",
    "answers": "hard answers with an error rate",
}
_CAUSES = {
    "left_open": "none: left open",
    "never_asked": "none: a question was never asked",
    "gold_or_rules": "none: check the gold or the rules",
}


def warnings(texts: Sequence[str]) -> list[Block]:
    return [Note(f"Warning: {text}", "yellow") for text in texts]


def _head(rows: Sequence[T], *, details: bool) -> tuple[Sequence[T], list[str]]:
    more = 0 if details else len(rows) - _SHORT
    return (rows[:_SHORT], [f"{more:,} more under --details."]) if more > 0 else (rows, [])


def missing_items(items: ItemScore) -> list[str]:
    note = f"With {counted(items.missing, 'item')} missing, accuracy over all is {span(items.bounds)}."
    return [note] if items.missing else []


def _items(items: ItemScore) -> Table:
    rates = [
        (_STATES[state], rate) for state, rate in items.states.items() if rate.count or state == "correct"
    ]
    if items.observation.count < items.total:
        rates += [("observation: items with a value", items.observation)]
        rates += [("precision: values that are right", items.precision)]
    notes = ["Blind: what the commonest answer, or chart, gets with no video.", *missing_items(items)]
    return rate_table(f"Items in {counted(items.clips, 'clip')}", rates, notes)


def _questions(questions: dict[str, QuestionScore], *, details: bool) -> Iterator[Block]:
    rates = [(name, question.accuracy) for name, question in questions.items() if question.accuracy.total]
    rates.sort(key=lambda pair: pair[1].count - pair[1].total)
    yield rate_table("Questions, most errors first", *_head(rates, details=details))
    for name, _ in rates if details else ():
        matrix, impact = questions[name].confusion, questions[name].wrong_citing_impact
        rows = [
            (
                truth,
                fraction(row.get(truth, 0), sum(row.values())),
                ", ".join(
                    f"{value} {row[value]}"
                    for value in sorted(row.keys() - {truth}, key=lambda value: (value not in matrix, value))
                ),
            )
            for truth, row in matrix.items()
        ]
        notes = [f"Wrong values with an impact-angle phrase: {in_words(impact)}."] if impact.count else []
        yield Table((f"{name}: gold", "same", "the model said instead"), rows, (0, 2), notes)


def _tags(tags: TagScore) -> Table:
    rates = [("correct", tags.agreement), ("abstained, which is not correct", tags.abstained)]
    each = [(f"{name} correct", tag.agreement) for name, tag in tags.each.items()]
    abstained = [f"{name} {tag.abstained.count:,}" for name, tag in tags.each.items() if tag.abstained.count]
    return rate_table("Tags", rates + each, [f"Abstentions: {', '.join(abstained)}."] if abstained else ())


def ratio_notes(verdicts: VerdictScore, reversed_clips: str) -> list[str]:
    notes = [f"Parties reversed, so the wrong driver is blamed: {reversed_clips}."] if reversed_clips else []
    if verdicts.ratio_error is not None:
        over = counted(verdicts.ratios, "confirmed clip")
        notes.append(f"Mean ratio error: {verdicts.ratio_error:.1f} points, over {over}.")
    return notes


def cut_note(by: str | None, basis: Basis | None, whose: str = "the model's") -> Iterator[Block]:
    if basis == "gold":
        yield Note(f"Clips are sorted by gold's {by}.")
    elif basis == "model":
        yield Note(f"Gold has no {by}, so clips are sorted by {whose} answer, which may be wrong.", "yellow")


def _slices(score: Score) -> Iterator[Block]:
    slices = score.slices.items()
    yield from cut_note(score.by, score.by_basis)
    yield rate_table(f"By {score.by}: items correct", ((name, each.items) for name, each in slices))
    yield rate_table(f"By {score.by}: tags correct", ((name, each.tags) for name, each in slices))
    judged = [(name, each.verdicts) for name, each in slices if each.verdicts]
    yield rate_table(f"By {score.by}: match", ((name, verdicts.match) for name, verdicts in judged))
    rows = [
        (
            name,
            *(fraction(rate.count, rate.total) for rate in (verdicts.exact_ratio, verdicts.reversed)),
            "-" if verdicts.ratio_error is None else f"{verdicts.ratio_error:.1f}",
        )
        for name, verdicts in judged
        if verdicts.exact_ratio.total
    ]
    yield Table((f"By {score.by}: ratio", "exact", "reversed", "mean error"), rows)


def exclusions(excluded: dict[str, list[str]], *, details: bool) -> list[str]:
    return [
        f"Excluded as {why} ({len(clips)}): {some(clips, len(clips) if details else 8)}."
        for why, clips in excluded.items()
    ]


def _verdicts(verdicts: VerdictScore, *, details: bool) -> Iterator[Block]:
    def names(clips: Sequence[str]) -> str:
        return some(clips, len(clips) if details else 8)

    notes = exclusions(verdicts.excluded, details=details)
    if verdicts.equivalent:
        notes.append(f"Misjudged as an equivalent chart: {names(verdicts.equivalent)}.")
    if verdicts.missing:
        notes.append(
            f"With {counted(len(verdicts.missing), 'clip')} missing, match is {span(verdicts.bounds)}."
        )
    if details and verdicts.median_candidates_left is not None:
        notes.append(f"Reserved clips have a median of {verdicts.median_candidates_left:g} candidates left.")
    rates = [(outcome.replace("_", " "), getattr(verdicts, outcome)) for outcome in OUTCOMES]
    ratios = [("exact ratio", verdicts.exact_ratio), ("parties reversed", verdicts.reversed)]
    yield rate_table(
        "Verdicts", [*rates, ("gold survival, of reserved + zero", verdicts.gold_survival)], notes
    )
    yield rate_table("Fault ratios", ratios, ratio_notes(verdicts, names(verdicts.reversed_clips)))
    if not verdicts.total:
        yield from map(Note, notes)


def _shortlist(score: ShortlistScore) -> Iterator[Block]:
    notes = ["Advice for a person, and no verdict. Each clip is calibrated on the other clips' gold."]
    if plain := score.uncalibrated:
        tops = ", ".join(percent(getattr(plain, name).rate) for name in TOPS)
        notes.append(f"Uncalibrated: {tops}.")
    if score.sources:
        sources = (
            f"{_SOURCES[source]} in {counted(count, 'clip')}" for source, count in score.sources.items()
        )
        notes.append(f"From {'; '.join(sources)}. Out of scope: {percent(score.out_of_scope)} on average.")
    if score.ratio_error is not None:
        notes.append(
            f"The leader's mean ratio error: {score.ratio_error:.1f} points "
            f"(blind {score.blind_ratio_error:.1f}), over {counted(score.ratios, 'clip')}."
        )
    rates = [(f"gold in top {top}", getattr(score, name)) for name, top in TOPS.items()]
    yield rate_table("Shortlist", rates, notes)
    bands = [(f"{it.low:.0%} to {it.high:.0%}, mean {it.stated:.0%}", it.right) for it in score.reliability]
    yield rate_table("Leader right, by its probability", bands)


def _loss(loss: Loss) -> tuple[str, ...]:
    cause, rescue = _CAUSES.get(loss.cause, "-"), "-"
    if fatal := loss.fatal:
        cause = f"{item_name(fatal.question, fatal.party)} = {fatal.said}"
    if loss.rescues:
        best = loss.rescues[0]
        same = fatal and (fatal.question, fatal.party) == (best.question, best.party)
        rescue = best.value if same else f"{item_name(best.question, best.party)} = {best.value}"
        rescue += " (match)" if best.result == "match" else " (alive)"
    return loss.clip, "reversed" if loss.reversed else OUTCOME_NAMES[loss.outcome], cause, rescue


def _losses(losses: Losses, *, details: bool) -> Iterator[Block]:
    width = 4 if losses.replayed else 2
    blames, notes = _head(losses.questions, details=details)
    if not losses.replayed:
        notes.append("Give --engine to learn which corrected answer would have saved each clip.")
    rows = [(b.question, f"{b.lost:,}", f"{b.saved:,}", f"{b.kept_alive:,}")[:width] for b in blames]
    header = ("Costliest questions", "clips lost", "if corrected: match", "still alive")
    yield Table(header[:width], rows, notes=notes)
    clips, notes = _head(sorted(losses.clips, key=lambda loss: loss.fatal is None), details=details)
    width = 4 if losses.replayed else 3
    header = ("Clip", "outcome", "fatal answer", "saved by")
    yield Table(header[:width], [_loss(loss)[:width] for loss in clips], range(4), notes)


def stage0_table(scenes: SceneScore, *, details: bool) -> Table:
    rates = [
        ("usable table", scenes.usable),
        ("contact within 0.5 s", scenes.contact),
        ("jolt within 0.5 s", scenes.jolt),
        ("right counterpart", scenes.counterpart),
        ("right heading", scenes.heading_rel),
        ("static counterpart box", scenes.static_box),
        ("accuracy given a right table", scenes.accuracy_given_right),
        ("accuracy given a wrong table", scenes.accuracy_given_wrong),
    ]
    more = [
        ("accuracy given a right contact time", scenes.accuracy_given_right_contact),
        ("accuracy given a wrong contact time", scenes.accuracy_given_wrong_contact),
        ("right ego lane", scenes.ego_lane),
        ("right lane count", scenes.lane_count),
        ("right ego motion", scenes.ego_motion),
    ]
    notes = ["Jolt: the contact time from the camera's motion. Blind: the best constant time."]
    return rate_table("Stage 0", rates + more if details else rates, notes if scenes.jolt.total else ())


def _abstention(score: Score) -> Table:
    digits = (
        2 if len({round(level.confidence, 2) for level in score.abstention}) == len(score.abstention) else 4
    )
    replayed = any(level.outcomes for level in score.abstention)
    rows = [
        (
            f"{level.confidence:.{digits}f}",
            fraction(level.coverage.count, level.coverage.total),
            f"{percent(level.error.rate)}",
            span(level.error.ci95),
            *(["/".join(map(str, level.outcomes.values()))] if level.outcomes else []),
        )
        for level in score.abstention
        if level.coverage.total or level.outcomes
    ]
    header = ("Abstain below", "values kept", "error", "95% interval", *(["verdicts"] if replayed else []))
    notes = ["Verdicts: match/misjudgement/reserved/zero candidates/scope error."] if replayed else []
    return Table(header, rows, notes=notes)


def _replies(replies: ReplyScore, *, from_run: bool, details: bool) -> Table:
    faults = [
        ("format error", replies.format_error),
        ("loosely parsed", replies.format_loose),
        ("truncated", replies.truncated),
        ("writers cut off", replies.writers_truncated),
        ("clips whose writers kept nothing", replies.writers_kept_nothing),
        ("repetition", replies.repetition),
        ("clips with a no-collision phrase", replies.clips_denying_collision),
        ("clips with collision and no-collision phrases", replies.contradicts_on_collision),
        ("clips contradictory on counterpart", replies.contradicts_on_counterpart),
        *((f"rule {rule}", rate) for rule, rate in replies.findings.items()),
        ("demoted by a rule", replies.demoted),
    ]
    rates = [
        (name, rate)
        for name, rate in faults
        if rate.count or (from_run and (details or name == "format error"))
    ]
    rates += [("values citing evidence", replies.evidence)] if from_run or replies.evidence.count else []
    rates += [
        ("clean without a schema", replies.format_validity),
        ("changed by entity swap", replies.entity_swap),
    ]
    held = replies.constrained
    notes = [f"A schema held {held.count:,} of {held.total:,} replies, which hides format errors."]
    return rate_table("Replies", rates, notes if held.count else ())


def _cost(cost: Cost) -> Table:
    calls = [f"{cost.calls:,}"]
    calls += [f"{cost.unused_calls:,} asked ahead and unused"] if cost.unused_calls else []
    calls += [f"{cost.reused_calls:,} more reused"] if cost.reused_calls else []
    turn, hit = cost.median_turn_seconds, cost.cache_hit
    rows = {
        "calls": ", ".join(calls),
        "failures": ", ".join(f"{count:,} {kind}" for kind, count in cost.failures.items()),
        "tokens": cost.prompt_tokens and f"{cost.prompt_tokens:,} in, {cost.completion_tokens or 0:,} out",
        "cache hit": hit.total and in_words(hit),
        "cost": cost.usd is not None and amount(cost.usd) + (" (estimated)" if cost.usd_is_estimate else ""),
        "wall time": f"{duration(cost.wall_seconds)}, with up to {cost.peak_in_flight:,} calls at once",
        "median turn": turn is not None and duration(turn),
    }
    return Table(("Cost and speed", ""), [(name, str(text)) for name, text in rows.items() if text], (0, 1))


def gate_row(result: GateResult) -> tuple[str, ...]:
    measured = fraction(*result.measured) if result.measured else "-"
    if result.measured and result.gate.measure == "cache_hit":
        measured = percent(result.measured[0] / result.measured[1])
    if result.control:
        measured += f" vs {fraction(*result.control)}"
    return describe(result.gate), measured, result.decision


def _gates(score: Score) -> Table:
    rows: list[tuple[str, ...]] = []
    for step, decision in score.decisions.items():
        rows += [(f"{step}:", "", decision)] if step else []
        results = [gate_row(result) for result in score.gates if result.gate.step == step]
        rows += [(f"  {gate}" if step else gate, *rest) for gate, *rest in results]
    return Table(("Gates", "measured", ""), rows, (0, 2))


def _tally(tally: Tally) -> str:
    return f"{len(tally.clips):,} ({duration(tally.seconds)})" if tally.clips else "0"


def _rounds(rounds: Rounds) -> Iterator[Block]:
    notes = ["Gold chose the clips to run again, so this is no accuracy."]
    if rounds.missing:
        notes.append(
            f"A lower bound: a round was lost to infrastructure, or never run, for {some(rounds.missing)}."
        )
    yield rate_table("Rounds (uses gold)", ((f"pass@{r.number}", r.passed) for r in rounds.rounds), notes)
    rows = [
        (str(r.number), *(_tally(r.results[result]) for result in RESULTS), duration(r.wall_seconds))
        for r in rounds.rounds
    ]
    legend = "Clips (their summed time). TO: out of time. ERR: infrastructure error."
    yield Table(("Round", *RESULTS, "wall time"), rows, notes=[legend])


def score_blocks(score: Score, *, details: bool) -> Iterator[Block]:
    yield Note(score.source, "bold")
    if score.condition_id:
        yield Note(f"condition {score.condition_id}", "dim")
    facts = {"ledger": score.ledger_version, "gold": score.gold_version}
    yield Note(", ".join(f"{name} {fact}" for name, fact in facts.items() if fact), "dim")
    yield from warnings(score.warnings)
    if score.verdicts:
        yield from _verdicts(score.verdicts, details=details)
    if score.shortlist:
        yield from _shortlist(score.shortlist)
    yield _items(score.items)
    if not score.items.total:
        yield from map(Note, missing_items(score.items))
    yield from _slices(score) if score.by else [rate_table("Groups", score.groups.items())]
    if details or not (score.groups or score.by):
        yield from _questions(score.questions, details=details)
    yield _tags(score.tags)
    if score.losses:
        yield from _losses(score.losses, details=details)
    if score.stage0:
        yield stage0_table(score.stage0, details=details)
    yield _abstention(score)
    yield _replies(score.replies, from_run=score.cost is not None, details=details)
    if score.cost:
        yield _cost(score.cost)
    yield _gates(score)
    if score.rounds:
        yield from _rounds(score.rounds)
