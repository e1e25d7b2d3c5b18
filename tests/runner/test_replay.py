"""Stored answers through another engine."""

import json

import pytest
import trio

from cliphive.contracts.answers import Answer
from cliphive.contracts.engine import Verdict
from cliphive.contracts.errors import EngineError
from cliphive.contracts.questions import Item
from cliphive.runner.cli.replay import replay
from cliphive.runner.inputs.engines import SAMPLE_RULEBOOK
from cliphive.runner.replay import replay_answers

from tests.support.engines import FOREIGN_MAPPING, ForeignEngine, interview, sample_engine, sample_gold
from tests.support.runs import Clip, Turn, write_run


@pytest.fixture
def run(tmp_path):
    clips = {"late": Clip([Turn("q_travel_direction_relation", "provider_fail")], outcome="failed")}
    for name, gold in sample_gold().items():
        verdict, asked = trio.run(interview, sample_engine(), gold["values"])
        clips[name] = Clip([Turn(item.question, value, item.party) for item, value in asked.items()], verdict)
    return write_run(tmp_path / "run", clips, ledger=sample_engine().snapshot)


def test_the_same_rules_change_nothing_embedded_or_foreign(run, tmp_path, capsys):
    (tmp_path / "theirs.toml").write_text(FOREIGN_MAPPING)
    with ForeignEngine().serving() as url:
        for options in {"engine": "sample"}, {"engine": url, "mapping": str(tmp_path / "theirs.toml")}:
            replay(run, **options)
            summary, rest = capsys.readouterr().out.splitlines()
            assert summary.endswith(": 0 of 12 verdicts changed.")
            assert rest == "Unfinished, so left out: late"


def test_changed_rules_list_changed_verdicts_and_what_no_longer_maps(run, tmp_path, capsys):
    text = SAMPLE_RULEBOOK.read_text(encoding="utf-8")
    for old, new in ("[30, 70]", "[20, 80]"), ("q_entry_origin", "q_origin"), ("traffic_wait", "queue"):
        text = text.replace(old, new)
    (tmp_path / "new.toml").write_text(text, encoding="utf-8")

    replay(run, engine=str(tmp_path / "new.toml"))
    printed = capsys.readouterr().out
    assert "4 of 12 verdicts changed" in printed
    assert "s03: confirmed 차43-2 70:30 -> confirmed 차43-2 80:20" in printed
    assert "q_entry_origin(other) = off_road, the question is gone: s07" in printed
    assert "q_prior_stop_kind(other) = traffic_wait, the value is gone: s06" in printed
    assert "q_origin(other): s07" in printed

    replay(run, engine=str(tmp_path / "new.toml"), json=True)
    result = json.loads(capsys.readouterr().out)
    assert [clip["clip"] for clip in result["clips"] if clip["changed"]] == ["s02", "s03", "s06", "s07"]
    assert result["reworded"] == ["q_prior_stop_kind"]


async def test_an_unusable_reply_is_unknown_and_a_failure_is_no_answer():
    result = await replay_answers(
        sample_engine(),
        [
            Answer(question="q_travel_direction_relation", status="format_error"),
            Answer(question="q_counterpart_type", status="provider_fail"),
            Answer(question="q_maneuver", status="observed", value="straight"),
        ],
    )
    assert result.unanswered[0] == Item(question="q_counterpart_type")
    assert [lost.reason for lost in result.unmapped] == ["it is now asked for each party"]


async def test_an_engine_that_repeats_itself_cannot_hang_a_replay():
    class Stuck:
        ledger = sample_engine().ledger

        async def evaluate(self, answers):
            return Verdict(state="open", next=Item(question="q_counterpart_type"))

    with pytest.raises(EngineError, match="would never end"):
        await replay_answers(Stuck(), [])
