"""A strategy's parameters: from the experiment to its function, its condition and its label."""

import functools
from pathlib import Path
from typing import Literal

import pytest

from cliphive.actors.method.condition import condition_of, label
from cliphive.actors.method.strategies import strategy_of
from cliphive.contracts.condition import differences
from cliphive.contracts.errors import SetupError
from cliphive.runner import Experiment

from tests.support.method import plan_for, run


async def tuned(
    clip: "OnlyForTypeCheckers",  # noqa: F821
    cap: "int" = 2000,
    *,
    style: Literal["short", "long"] = "short",
    share=0.5,
    loud: bool = False,
    most: int | None = None,
    seen=(),
):
    await clip.interview(notes=repr((cap, style, share, loud, most)))


async def needy(clip, cap: int, folder: Path | None = None):
    await clip.interview()


async def test_values_arrive_in_the_annotated_type(autojump_clock):
    given = {"cap": "500", "style": "Long", "share": 1, "loud": "yes", "most": 3.0}
    _, calls = await run(plan_for(function=tuned, parameters=given))
    assert calls.requests()[0].context.endswith("(500, 'long', 1.0, True, 3)")


def test_each_is_an_axis_with_its_default_and_shows_in_the_label():
    usual, same, other = (
        plan_for(function=tuned, parameters=each) for each in ({}, {"cap": "2000"}, {"cap": 5})
    )
    assert list(usual.strategy.parameters) == ["cap", "style", "share", "loud", "most"]
    assert condition_of(usual) == condition_of(same)
    assert differences(condition_of(usual), condition_of(other)) == {"parameters.cap": (2000, 5)}
    assert label(other).startswith("tuned_cap-5_style-short_share-0.5_loud-false_most-none_")
    assert not [axis for axis in condition_of(plan_for()) if axis.startswith("parameters")]
    assert strategy_of(functools.partial(needy, cap=7)).parameters["cap"].default == 7


@pytest.mark.parametrize(
    ("function", "given", "message"),
    [
        (tuned, {"caps": 1}, "takes no parameter 'caps'. Did you mean 'cap'"),
        (None, {"cap": 1}, "staged takes no parameter 'cap'. Remove it"),
        (tuned, {"cap": "many"}, "`cap` of the strategy tuned: 'many' is not a number"),
        (tuned, {"cap": 2.5}, "`cap` .* expected a whole number"),
        (tuned, {"cap": True}, "`cap` .* expected a whole number"),
        (tuned, {"share": "half"}, "`share` .* not a number"),
        (tuned, {"share": float("nan")}, "`share` .* not a finite number"),
        (tuned, {"style": "shorter"}, "Did you mean 'short'"),
        (needy, {}, "`cap` of the strategy needy has no default"),
        (needy, {"cap": 1, "folder": "x"}, "`folder` .* (text|number)"),
    ],
)
def test_a_wrong_one_is_refused_before_any_call(function, given, message):
    with pytest.raises(SetupError, match=message):
        plan_for(function=function, parameters=given)


def test_flags_override_the_table_one_by_one(tmp_path):
    (file := tmp_path / "study.toml").write_text("[parameters]\ncap = 2000\nloud = true\n")
    assert Experiment.load(file, parameters={"cap": 5}).parameters == {"cap": 5, "loud": True}
    experiment = Experiment.load(file, parameters="cap=5, hint=cars, vans")
    assert experiment.parameters == {"cap": "5", "loud": True, "hint": "cars, vans"}
    experiment.save(saved := tmp_path / "saved.json")
    assert Experiment.load(saved) == experiment
    with pytest.raises(SetupError, match="NAME=VALUE"):
        Experiment.load(parameters="2000")
    with pytest.raises(SetupError, match="parameters"):
        Experiment.load(parameters={"cap": [1, 2]})
