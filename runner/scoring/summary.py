"""The score that a run ends with: a few figures, each beside its blind baseline."""

from collections.abc import Iterator

from msgspec.structs import asdict

from ...serve.names import some
from .layout import Block, Note, in_words, rate_table
from .rates import Accuracy, Rate
from .report import gate_row, missing_items, ratio_notes, stage0_table, warnings
from .scores import Score


def summary_blocks(score: Score, *, gates: bool = True) -> Iterator[Block]:
    yield from warnings(score.warnings)
    notes = ["Blind: the commonest answer or chart, or the best constant time, with no video."]
    notes += missing_items(score.items)
    if verdicts := score.verdicts:
        notes += ratio_notes(verdicts, some(verdicts.reversed_clips))
    if score.losses and score.losses.questions:
        worst = score.losses.questions[0]
        notes.append(f"Costliest question: {worst.question}, which lost {worst.lost:,}.")
    if score.rounds:
        notes.append(
            f"pass@{len(score.rounds.rounds)} (uses gold): {in_words(score.rounds.rounds[-1].passed)}"
        )
    if len(figures := [(name, rate) for name, rate in _figures(score) if rate.total]) > 2:
        yield rate_table("Against gold", figures, notes)
    else:  # too few for a table
        yield from (Note(f"{name.capitalize()}: {in_words(rate)}", "bold") for name, rate in figures)
        yield from map(Note, notes[1:])
    if score.stage0 and score.stage0.usable.total and not score.items.total:
        yield stage0_table(score.stage0, details=False)
    yield from _gates(score) if gates else ()


def _figures(score: Score) -> Iterator[tuple[str, Rate]]:
    if scenes := score.stage0:
        yield "contact within 0.5 s, by the jolt", scenes.jolt
        yield "contact within 0.5 s, by the model", scenes.contact
    for name, answers in (("tags", score.tags), ("items", score.items)):
        yield f"{name} correct", answers.agreement
        yield f"{name} abstained", _beside(answers.abstained, 0.0)
    if (verdicts := score.verdicts) and verdicts.blind is not None:
        yield "charts matched", verdicts.match
        yield "charts wrongly confirmed", _beside(verdicts.misjudgement, 1 - verdicts.blind)


def _beside(rate: Rate, blind: float) -> Accuracy:
    return Accuracy(**asdict(rate), blind=blind)


def _gates(score: Score) -> Iterator[Note]:
    for step, decision in score.decisions.items():
        results = [result for result in score.gates if result.gate.step == step]
        failed = ["{} is {}".format(*gate_row(result)) for result in results if result.decision == "no-go"]
        why = "; ".join(failed or dict.fromkeys(r.decision for r in results if r.decision != "go"))
        style = {"go": "green", "no-go": "red"}.get(decision, "")
        yield Note(f"Gates{f', {step}' if step else ''}: {decision}{f' ({why})' if why else ''}", style)
