"""The search for a shortlist, and the probabilities that it weighs answers by."""

import itertools
import math
import random
from collections import Counter

import anyio
import pytest
from msgspec.structs import replace

from cliphive.actors.method.odds import evidence_of, odds_of
from cliphive.actors.method.shortlist import Shortlister
from cliphive.contracts.answers import Answer, Reading
from cliphive.contracts.engine import Verdict
from cliphive.contracts.errors import AnswersRefused, EngineError, SetupError
from cliphive.contracts.questions import Item, Option, Question
from cliphive.contracts.shortlist import Calibration
from cliphive.runner.inputs.engines import open_tree
from cliphive.serve.engine import DecisionTree
from cliphive.serve.engine.memo import Memo

from tests.support.engines import make_engine, random_book, sample_engine, sample_gold, served

ENGINE = sample_engine()
SEARCH = Shortlister(ENGINE.snapshot)
QUESTION = Question(id="q", text="?", options=tuple(Option(code=code) for code in "abc"))


def said(item, value, **fields):
    return Answer(question=item.question, party=item.party, status="observed", value=value, **fields)


def hard(values):
    return {item: said(item, value) for item, value in values.items()}


def soft(ledger, rng):
    answers = {}
    for question in ledger.questions:
        for item in question.items:
            odds = {option.code: rng.random() ** 2 for option in question.options}
            answers[item] = said(item, max(odds, key=odds.get), probabilities=odds)
    return answers


def odds(calibration=None, **fields):
    answer = Answer(question="q", **{"status": "observed", "value": "a", **fields})
    evidence = evidence_of(answer, QUESTION)
    return evidence and evidence.source, list(odds_of(evidence, QUESTION, calibration).values())


def votes(*values):
    return tuple(Reading(status="observed", value=value, parse="clean") for value in values)


class TestProbabilities:
    def test_the_best_source_is_used(self):
        source, found = odds(probabilities={"a": 0.5, "b": 0.2, "occluded": 0.3}, votes=votes(*"ccc"))
        assert (source, found) == ("probabilities", pytest.approx([0.6, 0.3, 0.1], abs=0.005))
        assert odds(votes=votes(*"aaab")) == ("votes", pytest.approx([0.715, 0.257, 0.028], abs=0.005))
        assert odds(votes=votes("a")) == ("answers", pytest.approx([0.894, 0.053, 0.053], abs=0.005))

    def test_samples_that_disagree_are_still_evidence(self):
        unusable = Reading(status="format_error", parse="unparseable")
        _, (a, b, c) = odds(status="unknown", value=None, votes=(*votes(*"ab"), unusable))
        assert a == b > c
        assert [a, b, c] == odds(votes=votes(*"ab"))[1]

    @pytest.mark.parametrize(
        "fields",
        [
            *({"status": each} for each in ("occluded", "format_error", "truncated", "provider_fail")),
            {"status": "unknown", "demoted_from": "a", "probabilities": {"a": 1.0}},
            {"status": "provider_fail", "votes": votes(*"aa")},
            {"value": "of another ledger", "status": "observed"},
        ],
    )
    def test_what_is_no_evidence(self, fields):
        assert odds(**{"value": None, **fields}) == (None, pytest.approx([1 / 3] * 3))

    def test_no_value_is_ruled_out(self):
        assert min(odds(probabilities={"a": 1.0, "b": 0.0})[1]) > 0.003

    def test_a_calibration_corrects_only_its_own_source(self):
        learned = Calibration(source="probabilities", sharpness=0.5, habits={"q": {"a": math.log(4)}})
        _, found = odds(learned, probabilities={"a": 16 / 21, "b": 4 / 21, "c": 1 / 21})
        assert found == pytest.approx([0.25, 0.5, 0.25], abs=0.005)
        assert odds(learned) == odds()


@pytest.mark.parametrize("clip", sample_gold())
def test_perfect_answers_put_the_gold_chart_first(clip):
    gold = sample_gold()[clip]
    sure = {item: said(item, value, probabilities={value: 1.0}) for item, value in gold["values"].items()}
    for answers in (hard(gold["values"]), sure):
        leader = SEARCH.rank(ENGINE.decide, answers).charts[0]
        assert (leader.chart, leader.ratio[0]) == (gold["gold_leaf"], gold["fault_share"])
        assert (leader.overrules, leader.assumes) == ((), ())


def test_a_wrong_gate_is_overruled_and_shown():
    gold, gate = sample_gold()["s01"], Item(question="q_travel_direction_relation")
    answers = hard(gold["values"] | {gate: "opposite"})
    found = SEARCH.rank(ENGINE.decide, answers)
    leader = found.charts[0]
    assert leader.chart == gold["gold_leaf"]
    assert [(each.question, each.answered, each.value) for each in leader.overrules] == [
        (gate.question, "opposite", "same")
    ]
    assert all(answers[Item(question=s.question, party=s.party)].value == s.value for s in leader.rests_on)
    assert found.out_of_scope == pytest.approx(1 - 0.053 * 0.937, abs=0.002)


def test_without_evidence_nothing_is_listed():
    found = SEARCH.rank(ENGINE.decide, {})
    assert (found.charts, found.source) == ((), None)


def test_it_agrees_with_an_enumeration_of_every_world():
    rng, checked = random.Random(0), 0
    while checked < 15:
        book = random_book(rng)
        book["questions"].append({"question_id": "g", "text": "?", "values": ["in", "out"], "gate": ["in"]})
        try:
            engine = make_engine(book)
        except SetupError:
            continue
        tree, answers = DecisionTree(engine.snapshot, engine.decide), soft(engine.snapshot, rng)
        questions = {item: tree.questions[item.question] for item in answers}
        shares = {item: odds_of(evidence_of(answers[item], q), q) for item, q in questions.items()}
        mass, blind, outside = Counter(), Counter(), 0
        for values in itertools.product(*shares.values()):
            world = dict(zip(shares, values, strict=True))
            verdict, weight = tree.walk(world).verdict, math.prod(shares[i][v] for i, v in world.items())
            outside += weight * (verdict.state == "out_of_scope")
            if verdict.state == "confirmed":
                mass[verdict.chart] += weight
                blind[verdict.chart] += 1
        scores = {chart: mass[chart] / blind[chart] for chart in mass}
        found = Shortlister(engine.snapshot, budget=1000).rank(engine.decide, answers)
        assert [each.chart for each in found.charts] == sorted(scores, key=scores.get, reverse=True)
        for each in found.charts:
            assert each.probability == pytest.approx(scores[each.chart] / sum(scores.values()))
        assert found.out_of_scope == pytest.approx(outside)
        checked += len(scores) > 1


def test_the_budget_bounds_each_turn_and_costs_little():
    answers, turns = soft(ENGINE.snapshot, random.Random(1)), Counter()

    def counted(given):
        turns[len(given)] += 1
        return ENGINE.decide(given)

    search = Shortlister(ENGINE.snapshot, memo=Memo(0), budget=10)
    search.rank(ENGINE.decide, answers)
    search.rank(counted, answers)
    assert max(turns.values()) == 10
    whole = Shortlister(ENGINE.snapshot, budget=10**6).rank(ENGINE.decide, answers).charts
    thinned = {each.chart: each.probability for each in SEARCH.rank(ENGINE.decide, answers).charts}
    for each in whole[:5]:
        assert thinned[each.chart] == pytest.approx(each.probability, abs=0.02)


async def test_live_and_offline_agree_whatever_the_memo_holds(autojump_clock):
    rng, memo, results = random.Random(2), Memo(50), []
    live = Shortlister(ENGINE.snapshot, memo=memo, budget=10)

    async def clip(answers):
        asked, waiting, most = [], set(), 0

        async def ask(item):
            nonlocal most
            asked.append(item)
            waiting.add(item)
            most = max(most, len(waiting))
            await anyio.sleep(rng.random())
            waiting.remove(item)
            return answers[item]

        found = await live.rank_live(ENGINE, ask)
        assert len(asked) == len(set(asked)) < len(answers)
        assert most > 1
        results.append((found, {item: answers[item] for item in asked}))

    async with anyio.create_task_group() as nursery:
        for _ in range(3):
            nursery.start_soon(clip, soft(ENGINE.snapshot, rng))
    offline = Shortlister(ENGINE.snapshot, budget=10)
    assert [offline.rank(ENGINE.decide, stored) for _, stored in results] == [found for found, _ in results]
    assert len(memo) == 50


def test_the_same_rules_over_http_give_the_same_lists():
    clips = [soft(ENGINE.snapshot, random.Random(seed)) for seed in range(2)]
    with served() as url, open_tree(url) as remote, open_tree("sample") as local:
        ours, theirs = (
            [Shortlister(tree.ledger, memo=tree.memo, budget=10).rank(tree.evaluate, each) for each in clips]
            for tree in (local, remote)
        )
    assert ours == theirs
    assert all(len(each.charts) > 3 for each in ours)


async def test_answers_that_the_engine_refuses_are_a_dead_end_that_is_tried_once():
    answers, tried = hard(sample_gold()["s01"]["values"]), Counter()

    def decide(given):
        if given and given[0].value == "opposite":
            tried["opposite"] += 1
            raise AnswersRefused("HTTP 422.")
        return ENGINE.decide(given)

    class Engine:
        async def evaluate(self, given):
            return decide(given)

    async def ask(item):
        return answers.get(item)

    offline = Shortlister(ENGINE.snapshot, budget=10).rank(decide, answers)
    assert await Shortlister(ENGINE.snapshot, budget=10).rank_live(Engine(), ask) == offline
    assert (len(offline.charts) > 1, offline.refused > 0, tried["opposite"]) == (True, True, 2)


def test_an_engine_need_not_name_candidates():
    gold = sample_gold()["s01"]
    found = Shortlister(ENGINE.snapshot).rank(
        lambda given: replace(ENGINE.decide(given), candidates=()), hard(gold["values"])
    )
    assert found.charts[0].chart == gold["gold_leaf"]


def test_an_engine_that_never_ends_is_refused():
    again = Verdict(state="open", next=Item(question="q_counterpart_type"))
    with pytest.raises(EngineError, match="would never end"):
        Shortlister(ENGINE.snapshot).rank(lambda _: again, {})
