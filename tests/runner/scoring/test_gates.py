"""Gates: refused before a run when they cannot be judged, and judged exactly afterwards."""

import json
import subprocess
import sys
import tomllib

import msgspec
import pytest

from cliphive.contracts.engine import Verdict
from cliphive.contracts.errors import SetupError
from cliphive.contracts.gates import Gate
from cliphive.runner import score
from cliphive.runner.inputs.engines import SAMPLE_RULEBOOK
from cliphive.runner.scoring.facts import TOPS
from cliphive.runner.scoring.gates import MEASURES, check_gates

from tests.support.runs import Clip, Turn, labels, ledger_of, make_gold, undecided, write_run

GOLD = make_gold({f"c{n}": labels({"q": "same"}, chart="A") for n in range(20)})


def run_with(path, right, gates=(), *, last="finished", **options):
    """Twenty clips, of which those that are not right are scope errors."""
    good = Clip([Turn("q", "same")], undecided("A", "B"))
    bad = Clip([Turn("q", "crossing")], Verdict(state="out_of_scope"), outcome=last)
    return write_run(path, {f"c{n}": good if n < right else bad for n in range(20)}, gates=gates, **options)


def decisions(run, **options):
    return [result.decision for result in score(run, GOLD, **options).gates]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"measure": "scope_errors", "at_most": 0}, "Did you mean 'scope_error'"),
        ({"measure": "match"}, "needs a number"),
        ({"measure": "match", "at_least": float("nan")}, "needs a number"),
        ({"measure": "match", "at_least": 9}, 'unit = "count"'),
        ({"measure": "match", "at_least": 0.9, "at_most": 0.1}, "no figure can keep to"),
        ({"measure": "match", "question": "q", "above": 0}, "takes no `question`"),
        ({"measure": "answered", "question": "q", "above": 0}, "needs the `question` and the `value`"),
    ],
)
def test_a_gate_that_cannot_be_judged_is_refused(fields, message):
    with pytest.raises(SetupError, match=message):
        check_gates([Gate(**fields)])


def test_checking_gates_does_not_import_numpy():
    code = "import sys; import cliphive.runner.scoring.gates; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_limits_are_exact(tmp_path):
    gates = [
        Gate(measure="accuracy", at_least=0.85),
        Gate(measure="accuracy", above=0.85),
        Gate(measure="scope_error", unit="count", at_most=3),
        Gate(measure="answered", question="q", value="same", unit="count", at_least=18),
        Gate(measure="contact", at_least=0.5),
    ]
    assert decisions(run_with(tmp_path / "run", 17, gates)) == ["go", "no-go", "go", "no-go", "not measured"]


def test_every_measure_is_found_in_a_score(tmp_path):
    gates = [Gate(measure=name, at_least=0) for name in MEASURES if name != "answered"]
    results = score(run_with(tmp_path / "run", 17, gates), GOLD).gates
    absent = {result.gate.measure for result in results if result.decision != "go"}
    stage0 = {"usable", "contact", "jolt", "counterpart", "heading_rel", "static_box"}
    assert absent == stage0 | {"format_validity", "entity_swap", "exact_ratio", "reversed", *TOPS}


def test_gates_against_a_control(tmp_path):
    gates = [Gate(measure="scope_error", unit="count", against_control=True, at_most=n) for n in (1, 2)]
    control = run_with(tmp_path / "control", 19)
    run = run_with(tmp_path / "run", 17, gates)
    assert decisions(run) == ["no control given"] * 2
    assert decisions(run, control=control) == ["no-go", "go"]
    assert decisions(run_with(tmp_path / "own", 17, gates, experiment={"control": str(control)})) == [
        "no-go",
        "go",
    ]
    with pytest.raises(SetupError, match="ask different questions"):
        decisions(run, control=run_with(tmp_path / "old", 19, ledger=ledger_of({"q": "ab"}, version="v0")))


def test_a_control_that_has_moved_costs_only_its_gates(tmp_path):
    gates = [Gate(measure="match", against_control=True, at_least=0)]
    found = score(run_with(tmp_path / "run", 17, gates, experiment={"control": str(tmp_path / "x")}), GOLD)
    assert (found.items.correct, found.decisions) == (17, {"": "undecided"})
    assert "does not exist" in found.warnings[0]


def test_clips_that_never_finished_cannot_pass_a_gate(tmp_path):
    gates = [Gate(measure="scope_error", unit="count", at_most=2)]
    assert decisions(run_with(tmp_path / "run", 10, gates, last="failed")) == ["incomplete"]


def test_a_gate_edited_after_the_run_is_called_out(tmp_path):
    run = run_with(tmp_path / "run", 17, [Gate(measure="accuracy", at_least=0.9)])
    assert score(run, GOLD).warnings == []
    manifest = json.loads((run / "manifest.json").read_text())
    manifest["experiment"]["gates"][0]["at_least"] = 0.8
    (run / "manifest.json").write_text(json.dumps(manifest))
    assert "hashed before the run" in score(run, GOLD).warnings[0]


def test_the_gates_of_probe12_name_what_the_sample_rulebook_asks():
    probe, rulebook = (
        tomllib.loads(path.read_text(encoding="utf-8"))
        for path in (SAMPLE_RULEBOOK.with_name("probe12.toml"), SAMPLE_RULEBOOK)
    )
    gates = msgspec.convert(probe["gates"], list[Gate])
    check_gates(gates)
    asked = {question["question_id"] for question in rulebook["questions"]}
    assert {gate.question for gate in gates} - asked == {None}
