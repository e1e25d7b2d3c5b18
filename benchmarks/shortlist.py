"""The shortlist under three simulated models: `python -m benchmarks.shortlist [--sets N] [--first-seed S]`.

Each clip's chart is drawn evenly from the sample rulebook's 25, and its true values evenly from those that
confirm it. Gold labels only the items that the engine asks on the way there. The model answers every item:

- An option's score is N(0, 1), plus its question's pull, plus signal x skill for the true value.
- Skill is max(0, N(1, 0.4)) for each clip, and probabilities are the softmax of signal x score.
- With habits, a pull is N(0, 1), drawn once a set, and the scores are tripled. Elsewhere there is none.
- With a wrong scene, the model sees another clip's true values in 35% of clips.

Scoring is that of `cliphive score --shortlist`, which is told nothing of this. Its constants were chosen on
seeds from 1,000 up. `--cost` instead times the command on one set, and counts an HTTP engine's calls.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev

import numpy as np

from cliphive.actors.method.shortlist import Shortlister
from cliphive.contracts.answers import Answer
from cliphive.contracts.gold import ClipGold, Gold, Row
from cliphive.contracts.questions import Item
from cliphive.contracts.records import AnswerRecord, ClipRecord
from cliphive.runner.folder.stored import StoredClip
from cliphive.runner.inputs.engines import open_tree
from cliphive.runner.scoring.facts import Facts
from cliphive.runner.scoring.judging import JudgingContext, judge_clip
from cliphive.runner.scoring.shortlist import Ranker
from cliphive.serve.engine import DecisionTree
from cliphive.serve.engine.memo import Memo

from tests.support.engines import endings, served

CLIPS = 53


@dataclass(frozen=True)
class Noise:
    name: str
    signal: float
    top1: float
    top5: float
    """The targets."""
    pull: float = 0.0
    sharpness: float = 1.0
    wrong_scenes: float = 0.0


MODELS = (
    Noise("Independent errors", 1.05, 0.29, 0.58),
    Noise("Habits", 1.7, 0.44, 0.74, pull=1.0, sharpness=3.0),
    Noise("A wrong scene", 1.5, 0.28, 0.55, wrong_scenes=0.35),
)


class World:
    def __init__(self, tree: DecisionTree) -> None:
        self.tree = tree
        self.codes = {q.id: [option.code for option in q.options] for q in tree.ledger.questions}
        self.items = [item for question in tree.ledger.questions for item in question.items]
        self.ways: dict[str, list[dict[Item, str]]] = {chart: [] for chart in tree.charts}
        for verdict, values in endings(tree.ledger, tree.evaluate):
            if verdict.state == "confirmed":
                self.ways[verdict.chart].append(values)
        self.odds = {
            chart: np.array([np.prod([1 / len(self.codes[item.question]) for item in way]) for way in ways])
            for chart, ways in self.ways.items()
        }

    def scene(self, random: np.random.Generator) -> tuple[str, dict[Item, str], dict[Item, str]]:
        """A chart, the values that the engine asks for, and those of every item."""
        chart = self.tree.charts[random.integers(len(self.tree.charts))]
        odds = self.odds[chart]
        asked = self.ways[chart][random.choice(len(odds), p=odds / odds.sum())]
        return (
            chart,
            asked,
            {item: str(random.choice(self.codes[item.question])) for item in self.items} | asked,
        )

    def simulate(self, noise: Noise, seed: int) -> Facts:
        random = np.random.default_rng([seed, MODELS.index(noise)])
        pulls = {name: noise.pull * random.normal(size=len(codes)) for name, codes in self.codes.items()}
        rules, clips = JudgingContext(None, self.tree, self.tree, replays=True, is_file=True), {}
        for name in (f"c{number:02}" for number in range(CLIPS)):
            chart, labels, seen = self.scene(random)
            if random.random() < noise.wrong_scenes:
                *_, seen = self.scene(random)
            skill = max(0.0, random.normal(1, 0.4))
            clip = StoredClip(name, end=ClipRecord(clip=name, outcome="finished"))
            for turn, item in enumerate(self.items):
                codes = self.codes[item.question]
                scores = random.normal(size=len(codes)) + pulls[item.question]
                scores[codes.index(seen[item])] += noise.signal * skill
                odds = np.exp(noise.sharpness * noise.signal * (scores - scores.max()))
                answer = Answer(
                    question=item.question,
                    party=item.party,
                    status="observed",
                    value=codes[scores.argmax()],
                    probabilities=dict(zip(codes, (odds / odds.sum()).tolist(), strict=True)),
                )
                clip.add_answer(AnswerRecord(clip=name, turn=turn, answer=answer))
            rows = (Row(clip=name, question=i.question, party=i.party, value=v) for i, v in labels.items())
            clips[name] = judge_clip(clip, ClipGold(answers=tuple(rows), chart=chart), rules)
        gold = Gold(clips={name: clip.gold for name, clip in clips.items()}, version="")
        return Facts(Path("simulated"), None, gold, self.tree, clips)


def accuracy(world: World, seeds: range) -> bool:
    """Prints the table. Whether every target is met."""
    ranker, met = Ranker(world.tree), True
    print(f"Simulated: {len(seeds)} sets of {CLIPS} clips, from seed {seeds[0]}; ± one standard error.\n")
    print("| Model | Answers right | Engine alone | Uncalibrated | Top 1 | Top 5 | Leader's probability |")
    print("|---" * 7 + "|")
    for noise in MODELS:
        sets = []
        for seed in seeds:
            facts = world.simulate(noise, seed)
            score = ranker.score(facts)
            right = fmean(each.correct for each in facts.scored)
            engine = fmean(clip.outcome == "match" for clip in facts.clips.values())
            tops = [top.rate for each in (score.uncalibrated, score) for top in (each.top1, each.top5)]
            sets.append((right, engine, *tops, score.stated))
        columns = list(zip(*sets, strict=True))
        right, engine, plain1, plain5, top1, top5, stated = map(fmean, columns)
        error1, error5 = (100 * stdev(column) / len(sets) ** 0.5 for column in columns[4:6])
        targets = {
            f"top 1 of {noise.top1:.0%}": top1 >= noise.top1,
            f"top 5 of {noise.top5:.0%}": top5 >= noise.top5,
            "calibration costs at most 2 points": top1 >= plain1 - 0.02,
            "probability within 10 points": abs(stated - top1) <= 0.1,
        }
        met &= all(targets.values())
        print(
            f"| {noise.name} | {right:.0%} | {engine:.1%} | {plain1:.1%} / {plain5:.1%} "
            f"| {top1:.1%} ± {error1:.1f} | {top5:.1%} ± {error5:.1f} | {stated:.1%} |",
            *(f"MISSED: {name}" for name, held in targets.items() if not held),
            flush=True,
        )
    return met


def cost(world: World, seed: int) -> bool:
    """Prints the figures. Whether the command takes under 20 s."""
    facts = world.simulate(MODELS[0], seed)
    answers = [
        {
            "clip": each.clip,
            "question": a.question,
            "party": a.party,
            "value": a.value,
            "probabilities": a.probabilities,
        }
        for each in facts.answers
        for a in [each.answer]
    ]
    gold = [
        {
            "clip": row.clip,
            "question": row.question,
            "party": row.party,
            "value": row.value,
            "chart": clip.chart,
        }
        for clip in facts.gold.clips.values()
        for row in clip.answers
    ]
    with tempfile.TemporaryDirectory() as folder:
        for name, rows in (("answers.jsonl", answers), ("gold.jsonl", gold)):
            Path(folder, name).write_text("\n".join(map(json.dumps, rows)))
        flags = "score answers.jsonl --gold gold.jsonl --engine sample --shortlist --json"
        began = time.monotonic()
        output = subprocess.check_output(
            [sys.executable, "-m", "cliphive.runner", *flags.split()], cwd=folder
        )
        seconds = time.monotonic() - began
    assert json.loads(output)["shortlist"]["top1"]["total"] == CLIPS
    print(f"`cliphive {flags}` on {CLIPS} clips: {seconds:.1f} s, target under 20 s")

    with served() as url, open_tree(url) as tree:
        ranker, calls, began = Ranker(tree), [], time.monotonic()
        for clip in facts.clips.values():
            before = len(tree.memo)  # it has room for the whole tree, so each call adds one
            ranker.rank(clip)
            calls.append(len(tree.memo) - before)
    print(
        f"Over HTTP: {calls[0]:,} calls for the first clip, with the search under even odds; then "
        f"{fmean(calls[1:11]):.0f} a clip for ten, and {fmean(calls[11:]):.0f} for the rest. "
        f"In all {sum(calls):,}, or {fmean(calls):.0f} a clip, in {time.monotonic() - began:.0f} s."
    )
    print(f"With no memo, a clip's own search takes {_unshared_calls(world.tree, facts):,.0f} calls.")
    return seconds < 20


def _unshared_calls(tree: DecisionTree, facts: Facts) -> float:
    search, calls = Shortlister(tree.ledger, memo=Memo(0)), []
    search.rank(tree.evaluate, {})  # the search under even odds
    for clip in facts.clips.values():
        search.rank(lambda given: calls.append(1) or tree.evaluate(given), clip.stored.fullest)
    return len(calls) / CLIPS


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.shortlist", description=__doc__)
    parser.add_argument("--sets", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--cost", action="store_true")
    options = parser.parse_args()
    if options.sets < 2:
        parser.error("give at least two sets")
    with open_tree("sample") as tree:
        world, first = World(tree), options.first_seed
        return not (
            cost(world, first) if options.cost else accuracy(world, range(first, first + options.sets))
        )


if __name__ == "__main__":
    sys.exit(main())
