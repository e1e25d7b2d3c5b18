"""The embedded engine, on a rulebook small enough to check by eye and on random ones."""

import copy
import itertools
import json
import random
import re
import tomllib

import msgspec
import pytest

from cliphive.contracts.answers import ABSTENTIONS
from cliphive.contracts.engine import EngineMapping, Submission
from cliphive.contracts.errors import EngineError, SetupError
from cliphive.contracts.questions import Item
from cliphive.runner.inputs.engines import (
    SAMPLE_RULEBOOK,
    is_rulebook,
    load_engine,
    open_engine,
    rulebook_path,
)

from tests.support.engines import interview, make_engine, party, random_book, submissions
from tests.support.paths import ROOT

BOOK = {
    "questions": [
        {"question_id": "weather", "text": "Weather?", "values": ["rain", "snow"]},
        {"question_id": "way", "text": "Way?", "values": ["same", "opposite"], "gate": ["same"]},
        party("move", ["straight", "turn", "stop"]),
        party("why", ["parked", "queue"], precondition="move(same)=stop"),
        {
            "question_id": "place",
            "subject": "relation",
            "text": "Place?",
            "values": ["behind", "ahead"],
            "flip_map": {"behind": "ahead", "ahead": "behind"},
        },
    ],
    "charts": [
        {"chart": "rear", "ratio": [100, 0], "when": ["move(A)=straight", "move(B)!=turn", "place=behind"]},
        {"chart": "cut", "ratio": [30, 70], "when": ["move(A)=straight", "move(B)=turn"]},
        {"chart": "park", "ratio": [80, 20], "priority": 1, "when": ["move(A)=straight", "why(B)=parked"]},
    ],
}


def values(**given):
    """``move_self="turn"`` as an item and its value."""
    names = {key: [*key.split("_"), None] for key in given}
    return {Item(question=names[key][0], party=names[key][1]): value for key, value in given.items()}


def decide(**given):
    return make_engine(BOOK).decide(submissions(values(**given)))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, ("open", None, None)),
        ({"way": "opposite"}, ("out_of_scope", None, None)),
        ({"way": "same", "move_self": "turn", "move_other": "turn"}, ("none", None, None)),
        ({"way": "same", "move_self": "straight", "move_other": "turn"}, ("confirmed", "cut", (30, 70))),
        ({"way": "same", "move_self": "turn", "move_other": "straight"}, ("confirmed", "cut", (70, 30))),
        ({"way": "occluded", "move_self": "turn", "move_other": "straight"}, ("leading", "cut", (70, 30))),
        ({"way": "same", "move_self": "turn"}, ("leading", "cut", (70, 30))),
        ({"way": "same", "move_self": "straight", "move_other": "straight"}, ("leading", "rear", None)),
    ],
)
def test_states(given, expected):
    verdict = decide(**given)
    assert (verdict.state, verdict.chart, verdict.ratio) == expected


@pytest.mark.parametrize(("place", "ratio"), [("behind", (100, 0)), ("ahead", (0, 100))])
def test_a_relation_is_flipped_for_the_other_role(place, ratio):
    verdict = decide(way="same", move_self="straight", move_other="straight", place=place)
    assert (verdict.state, verdict.ratio) == ("confirmed", ratio)


@pytest.mark.parametrize(
    ("why", "state", "candidates"),
    [
        ("parked", "confirmed", ("park",)),
        ("queue", "confirmed", ("rear",)),
        ("unknown", "leading", ("rear", "park")),
    ],
)
def test_a_special_case_must_be_settled_before_the_general_chart(why, state, candidates):
    given = {"way": "same", "move_self": "straight", "move_other": "stop", "place": "behind"}
    assert decide(**given).next == Item(question="why", party="other")
    verdict = decide(**given, why_other=why)
    assert (verdict.state, verdict.candidates, verdict.next) == (state, candidates, None)


def test_gates_come_first_then_what_discriminates_most():
    """Nothing is asked that no chart tests, or whose precondition is not met."""
    first = decide()
    assert [first.next, *first.likely] == list(values(way=0, move_self=0, move_other=0, place=0))
    book = copy.deepcopy(BOOK)
    book["questions"].reverse()
    assert make_engine(book).decide(submissions(values(way="same"))).next.question == "move"


@pytest.mark.parametrize("abstention", ABSTENTIONS)
async def test_abstaining_throughout_removes_nothing_and_ends(abstention):
    engine = make_engine(BOOK)
    items = [item for question in engine.snapshot.questions for item in question.items]
    verdict, asked = await interview(engine, dict.fromkeys(items, abstention))
    assert (verdict.state, verdict.candidates, len(asked)) == ("open", ("rear", "cut", "park"), 4)


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ([("nope", None, "x")], "does not ask nope"),
        ([("move", None, "turn")], "does not ask move"),
        ([("move", "self", "fly")], "no value 'fly'"),
        ([("way", None, "same"), ("way", None, "opposite")], "two different answers"),
    ],
)
def test_answers_outside_the_ledger_are_refused(answers, message):
    with pytest.raises(EngineError, match=message):
        make_engine(BOOK).decide([Submission(question=q, party=p, value=v) for q, p, v in answers])


def changed(path, value):
    book = place = copy.deepcopy(BOOK)
    *parents, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in parents:
        place = place[step]
    place[last] = value
    return book


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (
            "charts.0.when",
            "mvoe(A)=turn",
            "chart rear names the unknown question 'mvoe'. Did you mean 'move'?",
        ),
        ("charts.0.when", "move(A)=trun", "no value 'trun'. Did you mean 'turn'?"),
        ("charts.0.when", "move=turn", "must say which party"),
        ("charts.0.when", "place(A)=behind", "not a party question"),
        ("charts.0.when", "move is turn", "is not a condition"),
        ("charts.0.when", [], "has no conditions"),
        ("charts.0.when", ["move(A)=turn", "why(A)=parked"], "can never hold"),
        ("charts.0.ratio", [60, 60], "add up to 100"),
        ("charts.0.ratio", [110, -10], "add up to 100"),
        ("charts.1.chart", "rear", "chart 'rear' is listed 2 times"),
        ("charts.0.wehn", "x", "Did you mean 'when'?"),
        ("questions.0.question_id", "way", "question 'way' is listed 2 times"),
        ("questions.0.values", ["a", "a"], "value 'a' is listed 2 times"),
        ("questions.0.text", " ", "empty `text`"),
        ("questions.0.values", [], "has no values"),
        ("questions.0.values", ["a", "unknown"], "an abstention"),
        ("questions.0.text", {"ko": "날씨?"}, "no wording in 'en'"),
        ("questions.0.precondition", "move(same)=stop", "must say which party"),
        ("questions.1.gate", ["sam"], "Did you mean 'same'?"),
        ("questions.1.precondition", "weather=rain", "is a gate"),
        ("questions.2.precondition", "why(any)=queue", "circle"),
        ("questions.2.text", "Move?", "reads the same for both parties"),
        ("questions.4.flip_map", {"behind": "ahead"}, "but not back"),
        ("eager", ["mov"], "Did you mean 'move'?"),
    ],
)
def test_a_wrong_rulebook_is_refused_with_file_and_cause(tmp_path, path, value, message):
    file = tmp_path / "book.json"
    file.write_text(json.dumps(changed(path, value)))
    with pytest.raises(SetupError, match=f"book.json.*{re.escape(message)}"):
        load_engine(file)


def test_alternatives_that_multiply_without_end_are_refused():
    questions = [party(f"q{i}", ["a", "b"]) for i in range(60)]
    chart = {"chart": "c", "ratio": [50, 50], "when": [f"q{i}(any)=a" for i in range(60)]}
    with pytest.raises(SetupError, match="combinations"):
        make_engine({"questions": questions, "charts": [chart]})


def test_the_version_follows_content_and_not_the_way_it_was_saved(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(BOOK))
    (tmp_path / "rulebook.toml").write_text(json.dumps(BOOK, indent=2, sort_keys=True), encoding="utf-16")
    version = load_engine(tmp_path / "a.json").snapshot.version
    assert load_engine(tmp_path / "rulebook.toml").snapshot.version == version
    assert make_engine(changed("charts.0.ratio", [90, 10])).snapshot.version != version


async def test_sources(tmp_path):
    plain = tmp_path / "questions.json"
    plain.write_text(json.dumps({"questions": BOOK["questions"][:1]}))
    assert (is_rulebook(plain), is_rulebook(SAMPLE_RULEBOOK)) == (False, True)
    assert [rulebook_path(s) for s in ("sample", "HTTP://host", str(plain))] == [SAMPLE_RULEBOOK, None, plain]
    with pytest.raises(SetupError, match=r"missing\.toml"):
        async with open_engine(str(tmp_path / "missing.toml")):
            pass


def holds(clauses, world, roles):
    """The plain reading of conditions, for comparison. ``world`` holds only the questions that arise."""
    return all(
        any(
            (world.get(Item(question=name, party=who)) in codes.split("|")) == (operator == "=")
            for name, role, operator, codes in re.findall(r"(\w)\((\w+)\)(!?=)([\w|]+)", clause)
            for who in (("self", "other") if role == "any" else (roles[role],))
        )
        for clause in clauses
    )


async def test_random_rulebooks_agree_with_the_plain_reading_of_their_conditions():
    rng, checked = random.Random(0), 0
    for _ in range(120):
        book = random_book(rng)
        try:
            engine = make_engine(book)
        except SetupError as error:
            assert "can never hold" in str(error)
            continue
        for _ in range(8):
            world = {}
            for question, who in itertools.product(book["questions"], ("self", "other")):
                if holds(question.get("precondition", []), world, {"same": who}):
                    world[Item(question=question["question_id"], party=who)] = rng.choice("abc")
            true = tuple(
                chart["chart"]
                for chart in book["charts"]
                if any(
                    holds(chart["when"], world, {"A": a, "B": b})
                    for a, b in itertools.permutations(("self", "other"))
                )
            )
            verdict, asked = await interview(engine, world)
            assert verdict.candidates == true
            assert asked.keys() <= world.keys()
            doubtful = asked | {rng.choice(list(asked)): "unknown"}
            assert set(engine.decide(submissions(doubtful)).candidates) >= set(true)
            checked += 1
    assert checked > 500


async def test_damaged_rulebooks_are_refused_or_work(tmp_path):
    rng, text, outcomes = random.Random(0), json.dumps(BOOK), set()
    pieces = re.findall(r"\w+|\W", text)
    spare = [*pieces, "any_of[", "any", "!=", "|", "null", "1e999", "-1", "[]", "{}", "차", "\\u0000"]
    for _ in range(500):
        damaged = list(pieces)
        words = [index for index, piece in enumerate(pieces) if piece not in ' ",:']
        for index in rng.sample(words, rng.randint(1, 2)):
            damaged[index] = rng.choice(spare)
        (tmp_path / "book.json").write_text("".join(damaged), encoding="utf-8")
        try:
            engine = load_engine(tmp_path / "book.json")
        except SetupError:
            outcomes.add("refused")
            continue
        world = {item: rng.choice(q.options).code for q in engine.snapshot.questions for item in q.items}
        msgspec.json.encode((await interview(engine, world))[0])
        outcomes.add("works")
    assert outcomes == {"refused", "works"}


def test_the_manuals_examples_work():
    manual = (ROOT / "docs" / "reference" / "engine.md").read_text(encoding="utf-8")
    book, experiment = map(tomllib.loads, re.findall(r"```toml\n(.*?)```", manual, re.DOTALL))
    given = values(way="same", move_self="lane_change", move_other="straight")
    assert make_engine(book).decide(submissions(given)).ratio == (70, 30)
    assert msgspec.convert(experiment["engine_mapping"], EngineMapping).words["self"] == "EGO"
