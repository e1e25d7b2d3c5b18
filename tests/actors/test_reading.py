"""Reading replies: five outcomes are told apart, and nothing is guessed."""

import json
import math

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cliphive.actors.method.notes import read_kept
from cliphive.actors.method.parse_answer import Offer, read_answer, read_reply
from cliphive.actors.method.parse_scene import read_scene
from cliphive.actors.method.parse_text import repetition
from cliphive.contracts.answers import Span
from cliphive.contracts.model import Reply
from cliphive.contracts.questions import Option, Question
from cliphive.contracts.scene import Box, Entity, SceneTable

from tests.support.method import TABLE, observed, question

WEATHER = question("weather", "rain", "snow")
LETTERS = question("letters", "A", "B", "C", "D")
YES_NO = question("yes_no", "yes", "no")
RAIN, SNOW = observed("rain"), observed("snow")


def read(text, asked=WEATHER, **fields):
    reading = read_reply(Reply(text=text, **fields), asked)
    return reading.value or reading.status, reading.parse


@pytest.mark.parametrize(
    "text",
    [
        RAIN,
        f"  {RAIN}\n",
        f"<think>{SNOW}</think>{RAIN}",
        f"a draft: {SNOW}</think>\n{RAIN}",
        f"<think>say <answer>{SNOW}</answer></think><scene>{SNOW}</scene><answer>{RAIN}</answer>",
        f"<answer>{RAIN}",
        observed("rain", reason="it says </think> and <answer>snow</answer> on a sign"),
        observed("rain", reason=f"```json {SNOW}```"),
        observed("rain", evidence="early", reason=None, extra=[1]),
        observed("rain", evidence={"start": math.nan, "end": 10**400}),
        '{"status": "observed", "value": "rain", "reason": "two\nlines \\ud800"}',
    ],
)
def test_clean(text):
    assert read(text) == ("rain", "clean")


@pytest.mark.parametrize(
    "text",
    [
        f"```json\n{RAIN}\n```",
        f"Here it is. {RAIN} Anything else?",
        f"{RAIN}\n{RAIN}",
        f'As in {{"status": "observed", "value": "<code>"}}: {RAIN}',
        f'{{"result": {RAIN}}}',
        f"[{RAIN}]",
        '{"answer": "rain"}',
        '{"answer": "rain", "note": "```"}',
        '{"status": "rain"}',
        '{"Status": "Observed", "Value": "Rain"}',
        "{'status': 'observed', 'value': 'rain'}",
        "{status: observed, value: rain}",
        '{"status": "observed", "value": "rain",}',
        '{"status": "observed" "value": "rain"}',
        '{"status": "observed", "value": "rain", "evidence": {"start": 1.0s}}',
        '{"reason": "a "wet" road", "status": "observed", "value": "rain"}',
        "status: observed\nvalue: rain",
        "rain",
        "**Rain.**",
        "<answer>rain</answer>",
        "Answer: rain",
    ],
)
def test_loose(text):
    assert read(text) == ("rain", "loose")


@pytest.mark.parametrize(
    "text",
    [
        observed("drizzle"),
        observed("rainy"),
        observed("rain or snow"),
        observed(["rain"]),
        observed(""),
        '{"answer": "drizzle"}',
        '{"status": "not_visible", "value": "rain"}',
        '{"status": "snow", "value": "rain"}',
    ],
)
def test_out_of_vocabulary_is_not_rounded(text):
    assert read(text) == ("format_error", "out_of_vocabulary")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "{}",
        "The terrain is rough",
        "It is not rain.",
        "Rain? Hard to say",
        "Rain, or maybe snow",
        observed(None),
        f"{RAIN} or {SNOW}",
        '{"status": "observed", "value": "rain", "value": "snow"}',
        f"<think>{RAIN}</think>",
        f"<think>{RAIN}",
        f"<scene>{RAIN}</scene>",
        json.dumps({"reason": '"status": "observed", "value": "rain"'}),
    ],
)
def test_unparseable(text):
    assert read(text) == ("format_error", "unparseable")


@pytest.mark.parametrize(
    ("text", "asked", "expected"),
    [
        ("Don't know", LETTERS, "format_error"),
        ("Based on the clip, the answer is (C).", LETTERS, "C"),
        ("C. A cyclist crosses", LETTERS, "C"),
        ("A or B", LETTERS, "format_error"),
        ("A, or B", LETTERS, "format_error"),
        ("A cyclist crosses", LETTERS, "format_error"),
        ("The answer is a cyclist", LETTERS, "format_error"),
        ("The answer is A. No, the answer is B.", LETTERS, "format_error"),
        ("Yes, I notice a truck", YES_NO, "yes"),
        ("No idea", YES_NO, "format_error"),
        ("<think>maybe A</think>B", LETTERS, "B"),
        ("maybe A</think>B", LETTERS, "B"),
    ],
)
def test_prose_counts_only_as_a_whole_answer(text, asked, expected):
    assert read(text, asked)[0] == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "rain",
        "<think>it could be rain",
        f"<think>{RAIN}",
        f"It might be {RAIN} but on a second look",
        '{"status": "observed", "value": "rain',
        '{"status": "observed", "value": rain',
        '{"status": "observed", "val',
    ],
)
def test_a_cut_before_the_answer_is_truncated(text):
    assert read(text, finish_reason="length") == ("truncated", "truncated")


@pytest.mark.parametrize(
    "text",
    [
        RAIN,
        f"{RAIN} and so on and so",
        f"Here is my answer:\n```json\n{RAIN}\n``` and so",
        f"<think>hm</think>So it is {RAIN} and so",
        "<answer>rain</answer> and so",
        '{"status": "observed", "value": "rain", "evidence": {"start": 1, "end": 2}, "reason": "wet wet w',
    ],
)
def test_a_cut_after_the_answer_loses_nothing(text):
    assert read(text, finish_reason="length")[0] == "rain"


@pytest.mark.parametrize(
    "reasoning",
    [
        RAIN,
        f"```json\n{RAIN}\n```",
        f"It is wet.\n{RAIN}",
        "rain",
        "Wet. <answer>rain</answer>",
        "\\boxed{rain}",
    ],
)
def test_a_finished_reply_that_came_wholly_as_reasoning_is_read(reasoning):
    assert read("\n", reasoning=reasoning) == ("rain", "loose")


@pytest.mark.parametrize(
    "reasoning",
    [
        "So the answer is rain.",
        "Rain, I suppose. Let me look again.",
        f"Perhaps {RAIN}, but let me look again.",
        f"{SNOW} or {RAIN}",
        "status: observed\nvalue: rain\nNo, wait.",
    ],
)
def test_mere_thought_gives_no_answer(reasoning):
    assert read("", reasoning=reasoning) == ("format_error", "unparseable")


@pytest.mark.parametrize(
    ("thinking", "reply"),
    [
        ("◁think▷{}", "◁/think▷{}"),
        ("[THINK]{}", "[/THINK]{}"),
        ("<seed:think>{}", "</seed:think>{}"),
        ("<mm:think>{}", "</mm:think>{}"),
        ("<think>{}", "</think><response>{}</response>"),
        ("<think>{}", "</think><answer><|begin_of_box|>{}<|end_of_box|></answer>"),
        ("<|channel>thought\n{}", "<channel|>{}<turn|>"),
        ("<|START_THINKING|>{}", "<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>"),
        (
            "<|channel|>analysis<|message|>{}",
            "<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>",
        ),
        ("<|open|>think<|sep|>{}", "<|close|>think<|sep|><|open|>response<|sep|>{}<|close|>response<|sep|>"),
        ("My steps are these. {} Or not.", "[BEGIN FINAL RESPONSE]\n{}\n[END FINAL RESPONSE]<|end|>"),
    ],
)
def test_each_familys_markers_part_the_answer_from_a_draft(thinking, reply):
    draft = thinking.format(SNOW)
    assert read(draft + reply.format(RAIN)) == ("rain", "clean")
    assert read(draft + reply.format("rain")) == ("rain", "loose")
    assert read(draft, finish_reason="length") == ("truncated", "truncated")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No snow lies, so it is [rain] today.", "rain"),
        ('{"status": "observed", "value": "[rain]"}', "rain"),
        ('{"status": "occluded", "value": "[rain]"}', "occluded"),
        (f"{RAIN} The car is at [10, 20].", "rain"),
        (f"{RAIN} So [snow].", "format_error"),
        ("I cannot tell whether it is [rain] or snow.", "format_error"),
        ("Either [rain] or [snow].", "format_error"),
        ("It is [drizzle], a kind of rain.", "format_error"),
    ],
)
def test_a_box_marks_the_answer_within_a_sentence(text, expected):
    assert read(text.replace("[", "<|begin_of_box|>").replace("]", "<|end_of_box|>"))[0] == expected


@pytest.mark.parametrize("indent", [None, 2])
def test_the_layout_of_json_is_no_repetition_but_a_loop_in_its_text_is(indent):
    box = {"t": 1, "x0": 5, "y0": 5, "x1": 9, "y1": 9}
    entity = {"descriptor": "a white van in the left lane", "first_seen": 0, "boxes": [box] * 3}
    table = json.dumps({"entities": [entity] * 4}, indent=indent)
    assert repetition(table) == repetition(f"I see vans.\n```json\n{table}\n```") == 0
    assert repetition(json.dumps({"value": "rain", "reason": "It is wet. " * 10}, indent=indent)) == 0.9
    assert repetition(json.dumps({"value": "rain"}, indent=indent) * 10) == 0.9


def test_what_is_left_of_a_withheld_reply_is_no_answer():
    assert read(RAIN, finish_reason="content_filter") == ("provider_fail", "withheld")


def test_reasoning_that_was_cut_or_that_a_reply_follows_is_never_the_answer():
    assert read("", reasoning=RAIN, finish_reason="length") == ("truncated", "truncated")
    assert read(SNOW, reasoning=RAIN) == ("snow", "clean")


@pytest.mark.parametrize("kind", ["unknown", "occluded", "off_screen", "not_applicable"])
def test_an_abstention_has_no_value(kind):
    assert read(json.dumps({"status": kind, "value": None})) == (kind, "clean")
    assert read(json.dumps({"status": kind, "value": "rain"})) == (kind, "loose")
    assert read(observed(kind)) == (kind, "loose")


def test_codes_win_over_abstentions_labels_and_letter_case():
    odd = Question(
        id="q",
        text="?",
        options=(Option(code="unknown"), Option(code="2", label="둘"), Option(code="Mm"), Option(code="mM")),
    )
    assert read_reply(Reply(text=observed("unknown")), odd).status == "observed"
    assert read(observed(2), odd) == read(observed("둘"), odd) == ("2", "loose")
    assert read(observed("mM"), odd) == ("mM", "clean")
    assert read(observed("mm"), odd) == ("format_error", "out_of_vocabulary")


def test_evidence_and_reason_are_kept():
    reading = read_reply(
        Reply(text=observed("rain", evidence={"start": 1, "end": "2s"}, reason="wet")), WEATHER
    )
    assert (reading.evidence, reading.reason) == (Span(start=1, end=2), "wet")


def odds(asked=WEATHER, text="A", **shares):
    logprobs = tuple((token.replace("_", " "), math.log(share)) for token, share in shares.items())
    reply = Reply(text=text, finish_reason="length", logprobs=logprobs)
    return read_answer(reply, asked, lettered=True, offer=Offer(min_mass=0.2))


def test_probabilities_add_up_the_spellings_of_a_letter():
    reading, shares = odds(A=0.3, B=0.2, _B=0.2, D=0.1, The=0.2)
    assert reading.value == "snow"
    assert shares == pytest.approx(
        {"rain": 0.375, "snow": 0.5, "unknown": 0, "occluded": 0.125, "off_screen": 0, "not_applicable": 0}
    )


def test_probabilities_guess_nothing():
    assert odds(The=0.95, A=0.01)[0].status == "format_error"
    assert odds(A=0.4, B=0.4)[0].status == "unknown"
    assert odds(question("q", "B", "A"), A=0.9)[0].value == "A"


def test_a_server_without_logprobs_still_gives_the_letter():
    reading, shares = odds(text="B")
    assert (reading.value, reading.parse, shares) == ("snow", "loose", None)


def test_a_flawed_cell_costs_that_cell_alone():
    boxes = [{"t": 1, "x0": 1, "y0": 2, "x1": 3, "y1": 4}, {"t": 2, "x0": "left"}]
    text = json.dumps({"entities": [{"id": "b", "boxes": boxes}, 7], "contact_t": "soon", "ego_lane": 2})
    entity = Entity(id="b", boxes=(Box(t=1, x0=1, y0=2, x1=3, y1=4),))
    assert read_scene(Reply(text=f"```json\n{text}```")) == (
        SceneTable(entities=(entity,), ego_lane=2),
        "loose",
    )


def test_a_table_may_come_as_a_scene_block():
    assert read_scene(Reply(text=f"<scene>{json.dumps(TABLE)}</scene>"))[0].contact_t == 6


def test_the_brief_table_names_its_counterpart():
    table, parse = read_scene(
        Reply(text='{"descriptor": "white van", "contact_t": 6.25, "heading_rel": null}')
    )
    assert (table.counterpart, table.entities[0].descriptor, parse) == ("vehicle_B", "white van", "clean")


@pytest.mark.parametrize(
    ("reply", "parse"),
    [
        (Reply(text="A van comes."), "unparseable"),
        (Reply(text=RAIN), "unparseable"),
        (Reply(text='{"entities": "some"}'), "unparseable"),
        (Reply(text=f"<think>{json.dumps(TABLE)}"), "unparseable"),
        (Reply(text=json.dumps(TABLE)[:-9], finish_reason="length"), "truncated"),
    ],
)
def test_unusable_tables(reply, parse):
    assert read_scene(reply) == (None, parse)


def test_a_table_is_bounded_and_keeps_its_counterpart():
    rows = [{"id": f"v{index}", "descriptor": "long " * 500} for index in range(50)]
    table, _ = read_scene(Reply(text=json.dumps({"entities": rows, "counterpart": "v40"})))
    assert "v40" in [entity.id for entity in table.entities]
    assert len(msgspec.json.encode(table)) < 500


def test_repetition():
    assert repetition("") == repetition("The van turns left. The bus waits. Then they touch.") == 0
    assert repetition("The van turns left. " * 10) == 0.9
    assert repetition("the van turns and " * 200) > 0.9
    assert repetition("흰색 차량이 차로를 바꾼다. " * 2) == 0.5


def read_every_way(reply):
    found = read_reply(reply, WEATHER), read_scene(reply), read_kept(reply, (1.0, 2.0), 0, 3)
    assert 0 <= repetition(reply.text) <= 1
    assert found[0].value in (("rain", "snow") if found[0].status == "observed" else (None,))
    msgspec.json.encode(found)


PIECES = [
    *"{ } [ ] \" : , \\ . ' ``` null 1e999 -0.5 \\ud800 rain observed 비 KEEP: NOTES:".split(),  # noqa: SIM905
    *(f'"{key}":' for key in ("status", "value", "evidence", "start", "entities", "id", "reason", "keep")),
    *(f"<{end}{tag}>" for tag in ("think", "answer", "scene") for end in ("", "/")),
    *(" ", "\n", '"rain"', '{"', "the answer is ", RAIN),
]


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30), st.sampled_from(["stop", "length"]))
def test_no_reply_raises_or_gives_what_cannot_be_recorded(pieces, finish_reason):
    read_every_way(Reply(text="".join(pieces), finish_reason=finish_reason))


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "piece", ["{", '{"', '{"a":', "{ ", "<think>", "</answer>", " ", "\n", "answer is ", "9"]
)
def test_a_huge_reply_does_not_hang(piece):
    """Work in the square of these lengths would take hours."""
    read_every_way(Reply(text="x" + piece * (300_000 // len(piece)) + "x"))


@pytest.mark.parametrize(
    "text",
    [
        "No, I cannot tell from these frames whether the vehicles touch.",
        "No. It is impossible to determine.",
        "Yes, although I can’t really say.",
        "No, there is not enough visual information.",
        "No. It's too dark to tell.",
        "Yes, but I am not completely sure.",
        "I don't know. If I must guess, the answer is no.",
        "No, this cannot be determined.",
        "no, 영상만으로는 판단할 수 없습니다.",
    ],
)
def test_prose_that_cannot_tell_gives_no_value(text):
    assert read(text, YES_NO) == ("format_error", "unparseable")


LABELS = ("The bus.", "Gate C", "Unknown", "Cannot tell", "A car")
LABELLED = Question(
    id="labelled",
    text="What?",
    options=tuple(
        Option(code=code, label=label)
        for code, label in zip(
            "ABCDE", ("The bus.", "Gate C", "Unknown", "Cannot tell", "A car"), strict=True
        )
    ),
)
OWN_WORDS = question("signal", "visible", "occluded")


@pytest.mark.parametrize(
    ("text", "asked", "status", "value"),
    [
        ("No, they pass with room to spare.", YES_NO, "observed", "no"),
        ("At first it is unclear. The answer is yes.", YES_NO, "observed", "yes"),
        ("Unknown, I cannot tell.", YES_NO, "unknown", None),
        ("(A) The bus", LABELLED, "observed", "A"),
        ("Best option: (E)", LABELLED, "observed", "E"),
        ("The answer is B. Gate C", LABELLED, "observed", "B"),
        ("The answer is D. Cannot tell.", LABELLED, "observed", "D"),
        ("A. A car", LABELLED, "format_error", None),
        (observed("unknown"), LABELLED, "observed", "C"),
        ('{"status": "unknown", "value": null}', LABELLED, "unknown", None),
        ('{"status": "occluded", "value": null}', OWN_WORDS, "observed", "occluded"),
        ('{"status": "off_screen", "value": null}', OWN_WORDS, "off_screen", None),
    ],
)
def test_a_questions_own_codes_and_labels_come_first(text, asked, status, value):
    reading = read_reply(Reply(text=text), asked)
    assert (reading.status, reading.value) == (status, value)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("Option B", "B"),
        (r"\boxed{B}", "B"),
        (r"It is wet. The answer is $\boxed{\text{B}}$.", "B"),
        ("[B]", "B"),
        ("<answer>B</answer>", "B"),
        (r"\boxed{A} or \boxed{B}", None),
        ("Option A is wrong, so B", None),
    ],
)
def test_letters_as_benchmarks_dress_them(text, value):
    question = Question(id="q", text="Which?", options=tuple(Option(code=code) for code in "ABC"))
    assert read_reply(Reply(text=text), question).value == value


@pytest.mark.parametrize("marked", ["<|begin_of_box|>rain<|end_of_box|>", "<answer>rain</answer>"])
def test_a_marker_in_reasoning_counts_only_at_its_end(marked):
    assert read("", reasoning=f"It is wet. {marked}")[0] == "rain"
    assert read("", reasoning=f"Could it be {marked}? No, those are flakes.")[0] == "format_error"
