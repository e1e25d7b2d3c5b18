"""``--forced-choice``, and letters that were never offered."""

import itertools
import json
import math
import re

import pytest

from cliphive.actors.method.condition import condition_of, idle_flags, label
from cliphive.actors.method.prompts import TEMPLATES
from cliphive.actors.method.votes import samples_needed, tally
from cliphive.contracts.answers import Reading
from cliphive.contracts.condition import differences
from cliphive.contracts.errors import SetupError
from cliphive.contracts.method import Method
from cliphive.contracts.model import Reply
from cliphive.contracts.questions import Item

from tests.support.method import CLIP, TABLE, ledger_of, observed, plan_for, question, run

OFFERS = re.compile("unknown|occluded|off_screen|not_applicable|[Aa]bst[ae]|유보")
ONE = ledger_of("q1")
LETTERED = {"strategy": "direct", "decoding": "logprobs"}


def odds(**shares):
    logprobs = tuple((token, math.log(share)) for token, share in shares.items())
    return Reply(text=max(shares, key=shares.get), finish_reason="length", logprobs=logprobs)


async def answer_to(reply, **settings):
    """``reply`` may be a function of the request and the sample."""
    respond = reply if callable(reply) else lambda *_: reply
    result, _ = await run(plan_for(ONE, **{"strategy": "direct"} | settings), respond)
    return result.answers[0]


@pytest.mark.parametrize("language", ["en", "ko"])
@pytest.mark.parametrize("prompts", sorted(path.stem for path in (TEMPLATES / "en").glob("*.j2")))
async def test_nothing_that_is_sent_offers_an_abstention(prompts, language, autojump_clock):
    rules = ("Judge the path. If it is hidden, answer occluded.", "모르면 unknown으로 답한다.")
    ledger = ledger_of(question("q1", note="Sleet is snow. Else abstain."), observation_rules=rules)
    for decoding, brief in [("schema", False), ("schema", True), ("free", False), ("logprobs", False)]:
        sent = {}
        for forced in (False, True):
            settings = {"prompts": prompts, "language": language, "decoding": decoding, "brief": brief}
            plan = plan_for(ledger, definitions="C1", order_check=1, forced_choice=forced, **settings)
            _, calls = await run(plan)
            sent[forced] = "".join(f"{r.system}{r.context}{r.text}{r.schema}" for r in calls.requests())
        assert OFFERS.search(sent[False])
        assert not OFFERS.search(sent[True])
        assert "Sleet is snow." in sent[True]
        assert prompts == "tiny" or "Judge the path." in sent[True]
    assert "observation rule 1, observation rule 2, the note of q1." in idle_flags(plan)[-1]


async def test_a_questions_own_option_stays_whatever_its_code(autojump_clock):
    ledger = ledger_of(question("q1", "rain", "unknown"), observation_rules=("Fog is unknown.",))
    plan = plan_for(ledger, strategy="direct", forced_choice=True)
    result, _ = await run(plan, lambda *_: observed("unknown"))
    assert (result.answers[0].status, result.answers[0].value) == ("observed", "unknown")
    assert "Fog is unknown." in plan.system


@pytest.mark.parametrize("text", ['{"status": "occluded", "value": null}', observed("unknown"), "unknown"])
@pytest.mark.parametrize(
    "settings", [{}, {"decoding": "free"}, {"monitor_rate": 1}, {"n": 3, "temperature": 1}]
)
async def test_an_abstention_given_all_the_same_is_a_format_error(text, settings, autojump_clock):
    assert (await answer_to(text, **settings)).status in ("occluded", "unknown")
    answer = await answer_to(text, forced_choice=True, **settings)
    assert (answer.status, answer.votes[0].parse) == ("format_error", "out_of_vocabulary")


@pytest.mark.parametrize("reply", [odds(C=0.7, A=0.3), odds(Z=0.5, B=0.4), Reply(text="C")])
@pytest.mark.parametrize("unoffered", [{"forced_choice": True}, {"prompts": "tiny"}])
@pytest.mark.parametrize("rotate", [False, True])
async def test_a_letter_that_was_not_offered_is_no_answer(reply, unoffered, rotate, autojump_clock):
    answer = await answer_to(reply, rotate=rotate, **LETTERED, **unoffered)
    assert (answer.status, answer.probabilities) == ("format_error", None)
    assert {vote.parse for vote in answer.votes} == {"out_of_vocabulary"}


async def test_only_offered_letters_have_a_probability_or_count_toward_the_mass(autojump_clock):
    reply = odds(The=0.7, A=0.09, B=0.03, C=0.08, D=0.08)
    assert (await answer_to(reply, **LETTERED)).value == "rain"
    for unoffered in ({"forced_choice": True}, {"prompts": "tiny"}):
        assert (await answer_to(reply, **LETTERED, **unoffered)).status == "format_error"
        answer = await answer_to(reply, min_mass=0.1, **LETTERED, **unoffered)
        assert answer.probabilities == pytest.approx({"rain": 0.75, "snow": 0.25})
    assert (await answer_to(odds(C=0.7, A=0.3), **LETTERED)).status == "unknown"


async def test_no_tie_or_check_turns_a_choice_into_an_abstention(autojump_clock):
    always_first = odds(A=0.9, B=0.1)
    for reply, settings in [
        (odds(A=0.5, B=0.5), LETTERED),
        (always_first, LETTERED | {"rotate": True}),
        (always_first, LETTERED | {"order_check": 1}),
        (lambda _, sample: observed(["rain", "snow"][sample % 2]), {"n": 4, "temperature": 1}),
    ]:
        assert (await answer_to(reply, **settings)).status == "unknown"
        assert (await answer_to(reply, forced_choice=True, **settings)).value == "rain"

    def respond(request, _):
        return json.dumps(TABLE) if request.item is None else always_first

    answer = await answer_to(
        respond, strategy="staged", decoding="logprobs", order_check=1, forced_choice=True
    )
    assert (answer.value, [(each.rule, each.action) for each in answer.findings]) == (
        "rain",
        [("order_sensitive", "flag")],
    )


@pytest.mark.parametrize("n", range(1, 7))
def test_votes_that_stop_early_give_what_all_would(n):
    method, item = Method(n=n, forced_choice=True), Item(question="q1")
    kinds = [Reading(status="observed", parse="clean", value=value) for value in "abc"]
    for every in itertools.product([*kinds, Reading(status="format_error", parse="unparseable")], repeat=n):
        drawn = 0
        while more := samples_needed(every[:drawn], method):
            drawn += more
        values = [each.value for each in every if each.value]
        assert drawn <= n
        assert tally(item, every[:drawn], method).value == max(values, key=values.count, default=None)
        assert len(set(every)) > 1 or not values or drawn == n // 2 + 1


def test_what_cannot_be_forced_is_refused(tmp_path):
    with pytest.raises(SetupError, match="--vote unanimous"):
        plan_for(forced_choice=True, n=3, temperature=1, vote="unanimous")
    own = '{{% extends "base" %}}{{% block guidance %}}{}{{% endblock %}}'
    (path := tmp_path / "own.j2").write_text(own.format("If in doubt, say off_screen."))
    with pytest.raises(SetupError, match=r"system block .*own.j2 says 'off_screen'.*if not forced_choice"):
        plan_for(prompts=str(path), forced_choice=True)
    path.write_text(own.format("{% if not forced_choice %}If in doubt, say off_screen.{% endif %}"))
    assert "in doubt" not in plan_for(prompts=str(path), forced_choice=True).system
    assert "in doubt" in plan_for(prompts=str(path)).system


async def test_twenty_options_have_letters(autojump_clock):
    ledger = ledger_of(question("q1", *(f"v{number}" for number in range(20))))
    result, _ = await run(plan_for(ledger, forced_choice=True, **LETTERED), lambda *_: odds(T=0.9))
    assert result.answers[0].value == "v19"


async def test_it_is_an_axis_only_when_on_and_unchanged_calls_keep_their_keys(autojump_clock):
    usual, forced = (plan_for(prompts="tiny", forced_choice=on, **LETTERED) for on in (False, True))
    assert "forced_choice" not in condition_of(usual)
    assert differences(condition_of(usual), condition_of(forced)) == {"forced_choice": (False, True)}
    assert label(forced) == f"{label(usual)}_forced"
    _, first = await run(usual, lambda *_: odds(A=0.9), CLIP)
    _, second = await run(forced, journal=first.journal)
    assert (len(first.sent), second.sent) == (3, [])
