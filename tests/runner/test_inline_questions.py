"""Questions, tags and rulebooks given as values in place of a file."""

import json
import tomllib
from pathlib import Path
from types import MappingProxyType

import anyio
import pytest

from cliphive.contracts.errors import SetupError
from cliphive.runner import Experiment, Option, Question, read_run
from cliphive.runner.inputs.engines import SAMPLE_RULEBOOK
from cliphive.runner.prepare import Files, open_questions
from cliphive.runner.testing import ScriptedServer

from tests.support.engines import sample_engine
from tests.support.library import QUESTIONS


def read(**settings):
    async def run():
        async with open_questions(Experiment.load(**settings), (), Files()) as questions:
            return questions

    return anyio.run(run)


def test_values_give_the_ledger_of_their_file(tmp_path):
    (path := tmp_path / "q.json").write_text(json.dumps({"questions": QUESTIONS}))
    ledger = read(questions=path).ledger
    for values in (
        QUESTIONS,
        {"questions": QUESTIONS},
        tuple(map(MappingProxyType, QUESTIONS)),
        ledger.questions,
    ):
        assert read(questions=values).ledger == ledger
    both = read(questions=QUESTIONS[:1], tags=QUESTIONS[1:])
    assert (*both.ledger.questions, *both.tags.questions) == ledger.questions


def test_question_objects_keep_every_field():
    options = (Option(code="1", label="a|b; c=d"), Option(code="A. two"))
    odd = Question(id="비", text="When?", options=options, clip="c", start=1, end=2, modality="non_vision")
    for questions in (odd,), sample_engine().snapshot.questions:
        assert read(questions=questions).ledger.questions == questions


def test_a_rulebook_may_be_a_value():
    questions = read(questions=tomllib.loads(SAMPLE_RULEBOOK.read_text()))
    assert questions.engine is not None
    assert questions.ledger == sample_engine().snapshot


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([], "<questions> holds no question"),
        ({}, "<questions> holds no question"),
        (["What falls?"], "<questions>"),
        (
            [QUESTIONS[0], QUESTIONS[1] | {"question_id": "weather"}],
            "<questions>.*belongs to another question",
        ),
        ([QUESTIONS[0] | {"multiple": True}], "<questions>.*takes several answers"),
        ([Question(id="q", text="What falls?", options=())], "<questions>.*values"),
        ([QUESTIONS[0] | {"values": {"rain", "snow"}}], "`questions`: a set cannot"),
        ([QUESTIONS[0] | {"text": "\ud800"}], "`questions`: .*surrogates"),
        (
            {"questions": QUESTIONS, "charts": [{"chart": "c", "ratio": [9, 9], "when": "light=day"}]},
            "add up to 100",
        ),
    ],
)
def test_bad_values_are_refused_as_a_bad_file_is(values, message):
    with pytest.raises(SetupError, match=message):
        read(questions=values)


STUDY = """
clips = "clips"
strategy = "direct"
no_canary = true
gold = "gold.csv"

[[questions]]
question_id = "weather"
text = "What falls from the sky?"
values = ["rain", "snow"]

[[tags]]
question_id = "light"
text = "How bright is the road?"
values = ["day", "night"]
"""


def test_an_experiment_holds_its_own_questions_through_shards_resume_and_scoring(command):
    Path("study.toml").write_text(STUDY)
    Path("gold.csv").write_text("clip,question,value\nclip00,weather,rain\nclip01,weather,snow\n")
    with ScriptedServer(reply=lambda _: {"status": "observed", "value": "rain"}) as server:
        outcome = command("run", "study.toml", "--base-url", server.url, "--shards=2", "--out=run")
        assert outcome.status == 0, outcome.err
        Path("study.toml").unlink()
        assert command("run", "run").status == 0
        assert sum("falls from" in each.question for each in server.requests) == 2
    items = json.loads(command("score", "run", "--gold=gold.csv", "--json").out)["items"]
    assert (items["correct"], items["total"]) == (1, 2)
    assert [tag.id for tag in read_run(Path("run")).manifest.tags.questions] == ["light"]


def test_the_cells_of_a_grid_each_have_their_own(command):
    cells = "".join(
        f"[[grid.cells.{q['question_id']}.questions]]\n"
        f'question_id = "q"\ntext = "{q["text"]}"\nvalues = ["a", "b"]\n'
        for q in QUESTIONS
    )
    Path("study.toml").write_text(f'clips = "clips"\nstrategy = "direct"\nno_canary = true\n{cells}')
    with ScriptedServer() as server:
        outcome = command("run", "study.toml", "--base-url", server.url, "--out=run")
    assert outcome.status == 0, outcome.err
    for each in QUESTIONS:
        (question,) = read_run(Path("run", each["question_id"])).manifest.ledger.questions
        assert question.text == each["text"]
