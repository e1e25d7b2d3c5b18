"""``cliphive gold``."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import anyio
from rich.console import Console

from ...contracts.answers import ABSTENTIONS
from ...contracts.errors import SetupError
from ...contracts.gold import ClipGold
from ...contracts.questions import Item
from ...contracts.words import counted, item_name, ratio_text
from ...serve.blocking import in_thread
from ...serve.engine import DecisionTree
from ...serve.engine.tree import Walk
from ...serve.names import some
from ..experiment import Experiment
from ..inputs.inline import source_name
from ..prepare import Files, clip_paths, gold_of, open_questions
from ..replay import outcome_of
from ..scoring.layout import Block, Note, Table, to_terminal
from .flags import with_settings


@with_settings
def gold(experiment: str | None = None, /, **settings: Any) -> None:
    """Put the gold answers through the engine, to see what a model that is always right would give.

    Parameters
    ----------
    experiment
        As for `run`. It needs gold and an engine; no model is asked.
    """
    blocks = anyio.run(_through_engine, Experiment.load(experiment, **settings), backend="trio")
    Console().print(to_terminal(blocks))


async def _through_engine(experiment: Experiment) -> list[Block]:
    files = Files()
    clips = await clip_paths(experiment, files) if experiment.clips or experiment.ids else {}
    async with open_questions(experiment, clips, files) as questions:
        if questions.engine is None:
            source = source_name(experiment.questions, "questions")
            raise SetupError(f"{source} has no charts. Give a rulebook, or --engine.")
        if (known := await gold_of(experiment, files, questions, clips)) is None:
            raise SetupError("No gold is given. Give --gold, or try the samples: cliphive gold probe12.")
        asked = {question.id for question in questions.ledger.questions}
        chosen = {
            name: clip
            for name, clip in sorted(known.clips.items())
            if (name in clips or not experiment.ids) and any(row.question in asked for row in clip.answers)
        }
        if not chosen:
            raise SetupError(
                f"{experiment.gold} has no answer to the engine's questions. Give gold that has."
            )
        evaluate = partial(anyio.from_thread.run, questions.engine.evaluate)
        return await in_thread(lambda: list(_blocks(DecisionTree(questions.ledger, evaluate), chosen)))


def _blocks(tree: DecisionTree, clips: Mapping[str, ClipGold]) -> Iterator[Block]:
    given = {name: {row.item: row.said for row in clip.answers} for name, clip in clips.items()}
    walks = {name: tree.walk(answers) for name, answers in given.items()}
    verdicts = {name: walk.verdict for name, walk in walks.items()}
    deciding = {name: list(_deciding(tree, answers, walks[name])) for name, answers in given.items()}
    counts = Counter(_name(*answer) for answers in given.values() for answer in answers.items())
    usual = {answer for answer, count in counts.items() if count > max(len(given) / 2, 2)}
    rows = [
        (
            name,
            verdict.chart if verdict.state == "confirmed" and verdict.chart else verdict.state,
            ratio_text(verdict.ratio) or "-",
            ", ".join(answer for answer in deciding[name] if answer not in usual),
        )
        for name, verdict in verdicts.items()
    ]
    yield Note("These verdicts come from gold answers. No model was asked.", "bold")
    notes = ["Ratio: the camera car's share of the fault, then the other's."]
    notes += [
        "Deciding: without it, the verdict would be another. Answers that most clips share are left out."
    ]
    yield Table(("clip", "chart", "ratio", "deciding answers"), rows, (0, 1, 3), notes)
    charts = {name: chart for name in given if (chart := clips[name].chart)}
    missed = [
        name for name, chart in charts.items() if outcome_of(verdicts[name])[:2] != ("confirmed", chart)
    ]
    if charts:
        right = len(charts) - len(missed)
        yield Note(f"Gold's own chart is confirmed for {right} of {counted(len(charts), 'clip')}.")
    for name, walk in walks.items():
        if walk.verdict.state != "confirmed" and walk.unanswered:
            lacking = [item_name(item.question, item.party) for item in walk.unanswered]
            yield Note(f"The gold of {name} has no answer to {some(lacking, 4)}.", "yellow")
    if missed:
        yield Note(f"No model can match {some(missed)}: check their gold, or the rules.", "yellow")


def _deciding(tree: DecisionTree, answers: Mapping[Item, str], walk: Walk) -> Iterator[str]:
    for item in walk.steps:
        has_value = item not in walk.unanswered and answers[item] not in ABSTENTIONS
        if has_value and outcome_of(tree.walk({**answers, item: "unknown"}).verdict) != outcome_of(
            walk.verdict
        ):
            yield _name(item, answers[item])


def _name(item: Item, value: str) -> str:
    return f"{item.question}({item.party})={value}" if item.party else f"{item.question}={value}"
