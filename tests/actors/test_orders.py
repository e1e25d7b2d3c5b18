"""Options in other orders: ``--rotate``, and the order check on codes that are letters."""

import math
import re

import pytest

from cliphive.contracts.errors import CallError, SetupError
from cliphive.contracts.model import Reply
from cliphive.contracts.questions import Option, Question

from tests.support.method import ListEngine, ledger_of, observed, plan_for, question, run

FALLS = question("q1", "rain", "snow", "hail")
UNREADABLE = Reply(text="Well", logprobs=(("Well", 0.0),))


def coded(labels, codes="ABC", text="What falls?"):
    options = tuple(Option(code=code, label=label) for code, label in zip(codes, labels, strict=True))
    return Question(id="q1", text=text, options=options)


def lines(request):
    return dict(re.findall(r"^([A-Z])\. (.*)", request.text, re.MULTILINE))


def likes_a(truth):
    """It gives 0.3 to the truth, wherever that stands, and 0.7 to the letter A."""

    def respond(request, _):
        shares = {
            letter: 0.3 * (truth in line) + 0.7 * (letter == "A") for letter, line in lines(request).items()
        }
        return Reply(text="A", logprobs=tuple((k, math.log(share)) for k, share in shares.items() if share))

    return respond


def lettered(asked=FALLS, **settings):
    return plan_for(ledger_of(asked), strategy="direct", decoding="logprobs", **settings)


@pytest.mark.parametrize("one_at_a_time", [False, True])
async def test_each_value_stands_once_in_each_place_and_the_first_call_is_a_plain_run_s(
    one_at_a_time, autojump_clock
):
    plain, journal = await run(lettered(), likes_a("hail"))
    plan = lettered(rotate=True, order_check=1, one_at_a_time=one_at_a_time)
    result, calls = await run(plan, likes_a("hail"), journal=journal.journal)
    assert sorted(list(lines(each).values())[:4] for each in calls.requests()) == [
        ["hail", "rain", "snow", "unknown: the video does not settle it"],
        ["snow", "hail", "rain", "unknown: the video does not settle it"],
    ]
    (answer,) = result.answers
    assert (plain.answers[0].value, answer.value, answer.findings) == ("rain", "hail", ())
    assert [vote.value for vote in answer.votes] == ["rain", "snow", "hail"]
    shares = [answer.probabilities[name] for name in ("rain", "snow", "hail", "unknown")]
    assert shares == pytest.approx([0.7 / 3, 0.7 / 3, 0.3 + 0.7 / 3, 0])


@pytest.mark.parametrize("respond", [likes_a("nothing"), lambda *_: "A"])
async def test_a_model_that_only_likes_a_letter_abstains(respond, autojump_clock):
    result, _ = await run(lettered(rotate=True), respond)
    assert result.answers[0].status == "unknown"


async def test_with_no_probabilities_each_order_casts_a_vote(autojump_clock):
    def respond(request, _):
        return (
            "A"
            if lines(request)["C"] == "hail"
            else next(k for k, v in lines(request).items() if v == "hail")
        )

    (answer,) = (await run(lettered(rotate=True), respond))[0].answers
    assert (answer.value, answer.probabilities, len(answer.votes)) == ("hail", None, 3)


@pytest.mark.parametrize(("spoilt", "status"), [({"rain"}, "observed"), ({"rain", "hail"}, "format_error")])
async def test_most_orders_must_be_usable(spoilt, status, autojump_clock):
    def respond(request, sample):
        return UNREADABLE if lines(request)["A"] in spoilt else likes_a("hail")(request, sample)

    assert (await run(lettered(rotate=True), respond))[0].answers[0].status == status


async def test_a_failed_order_fails_the_item_and_wastes_no_other(autojump_clock):
    def respond(request, sample):
        is_first = lines(request)["A"] == "rain"
        return CallError("No.", kind="refused") if is_first else likes_a("hail")(request, sample)

    result, calls = await run(
        lettered(rotate=True), respond, delay=lambda ask: 1 + (lines(ask)["A"] != "rain")
    )
    assert (result.outcome, result.answers[0].status, len(calls.journal)) == ("failed", "provider_fail", 2)


async def test_unused_calls_count_every_order(autojump_clock):
    engine = ListEngine("q1", likely=["q2"])
    plan = plan_for(ledger_of(FALLS, "q2"), engine, strategy="direct", decoding="logprobs", rotate=True)
    result, _ = await run(plan, likes_a("hail"), delay=lambda ask: 1 + (ask.item.question == "q2"))
    assert result.unused_calls == 2


async def test_codes_that_name_places_stay_while_their_labels_move(autojump_clock):
    result, calls = await run(lettered(coded(["rain", "snow", "hail"]), rotate=True), likes_a("hail"))
    assert sorted(lines(each)["A"] for each in calls.requests()) == ["A: hail", "A: rain", "A: snow"]
    (answer,) = result.answers
    assert (answer.value, [vote.value for vote in answer.votes]) == ("C", ["A", "B", "C"])
    assert answer.probabilities["C"] == pytest.approx(0.3 + 0.7 / 3)


@pytest.mark.parametrize("codes", ["ABC", ["A", "B", "other"]])
@pytest.mark.parametrize("decoding", ["logprobs", "schema"])
@pytest.mark.parametrize(("sees", "value"), [(False, None), (True, "A")])
async def test_a_liking_for_a_letter_fails_the_order_check(codes, decoding, sees, value, autojump_clock):
    def respond(request, _):
        shown = re.findall(r"^(?:([A-Z])\.|-) (\w+): (\w+)", request.text, re.MULTILINE)
        letter, code, _ = next(each for each in shown if each[2] == "rain") if sees else min(shown)
        return letter if decoding == "logprobs" else observed(code)

    asked = ledger_of(coded(["rain", "snow", "hail"], codes))
    result, _ = await run(plan_for(asked, strategy="direct", decoding=decoding, order_check=1), respond)
    assert result.answers[0].value == value


@pytest.mark.parametrize("letter", "ABC")
async def test_a_liking_for_any_place_fails_it_the_middle_one_too(letter, autojump_clock):
    result, _ = await run(lettered(order_check=1), lambda *_: letter)
    assert (result.answers[0].status, result.answers[0].demoted_from is None) == ("unknown", False)


@pytest.mark.parametrize(
    "asked",
    [
        coded(["north", "south", "east"], "NSE"),
        coded(["", "", ""]),
        coded(["rain", "snow", "both A and B"]),
        coded(["one", "two", "three"], text="Which? A: one drop. B: two drops. C: three drops."),
    ],
)
async def test_a_letter_that_means_something_moves_with_its_option(asked, autojump_clock):
    _, calls = await run(lettered(asked, rotate=True), lambda *_: "A")
    first, *others = map(lines, calls.requests())
    assert others == [first] * 2 and len({tuple(each) for each in (first, *others)}) == 3


@pytest.mark.parametrize("settings", [{"decoding": "schema"}, {"decoding": "logprobs", "n": 3}])
def test_it_needs_one_lettered_sample(settings):
    with pytest.raises(SetupError, match="--rotate averages"):
        plan_for(rotate=True, temperature=0.7, **settings)
