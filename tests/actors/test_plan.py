"""Plans: prompts, schemas, windows, conditions and users' own strategies."""

import json
import math

import jsonschema
import pytest
from msgspec.structs import replace

from cliphive.actors.method.condition import condition_of, label
from cliphive.actors.method.prompts import TEMPLATES
from cliphive.actors.method.schemas import answer_schema, scene_schema, writer_schema
from cliphive.contracts.condition import differences
from cliphive.contracts.errors import ClipError, SetupError
from cliphive.contracts.model import Reply
from cliphive.contracts.questions import Item
from cliphive.contracts.records import SceneRecord
from cliphive.contracts.scene import SceneTable
from cliphive.serve.model.tokens import media_tokens
from cliphive.serve.video import decode, probe

from tests.support.clips import make_clip, shown_time
from tests.support.method import CLIP, TABLE, ledger_of, observed, plan_for, preview, question, run

VARIANTS = ["base", "g1", "g2", "g3", "general", "tiny"]
Q1 = Item(question="q1")


@pytest.mark.parametrize("language", ["en", "ko"])
@pytest.mark.parametrize("prompts", VARIANTS)
async def test_calls_share_a_prefix_and_differ_in_the_verbatim_question(prompts, language, autojump_clock):
    texts = ["비가 오는가?", 'Is {{ 7 * 7 }} {% if %} <b> & "so"?\n  Really?']
    ledger = ledger_of(*(question(f"q{index}", text=text) for index, text in enumerate(texts)))
    _, calls = await run(plan_for(ledger, prompts=prompts, language=language))
    scene, *asked = calls.requests()
    assert len({(request.system, media) for request, media, _ in calls.sent}) == 1
    assert asked[0].context == asked[1].context
    assert "white van" in asked[0].context
    for text, request in zip(texts, asked, strict=True):
        assert text in request.text
        assert text not in scene.system + scene.text + request.context


def test_every_variant_says_something_else():
    plans = [plan_for(prompts=name, language=language) for name in VARIANTS for language in ("en", "ko")]
    assert len({plan.system for plan in plans}) == len({label(plan) for plan in plans}) == 12


def test_the_scene_block_is_asked_for_only_where_it_can_be_written():
    def asks(scene=None, **settings):
        return "<scene>" in preview(plan_for(**settings), CLIP, Q1, scene)[0].context

    assert asks(prompts="g1", decoding="free")
    assert not asks(prompts="base", decoding="free")
    assert not asks(prompts="g1", decoding="schema")
    assert not asks(SceneTable(contact_t=1), prompts="g1", decoding="free")


@pytest.mark.parametrize("prompts", ["g3", "tiny"])
def test_notes_and_parties(prompts):
    ledger = ledger_of(question("q1", note="Sleet is snow.", subject="party"))

    def text(party, **settings):
        return preview(plan_for(ledger, prompts=prompts, **settings), CLIP, replace(Q1, party=party))[0].text

    assert text("self") != text("other")
    assert "Sleet" not in text("self")
    assert "Sleet is snow." in text("self", definitions="C1")


def test_observation_rules_come_from_the_ledger():
    assert (
        "⑶ Swerves do not count."
        in plan_for(ledger_of("q1", observation_rules=("⑶ Swerves do not count.",))).system
    )


def test_a_copied_prompt_file_is_a_new_condition(tmp_path):
    source, path = (TEMPLATES / "en" / "g3.j2").read_text(), tmp_path / "g4.j2"
    path.write_text(source.replace("Never repeat a sentence.", "Count the lanes twice."))
    plan = plan_for(prompts=str(path))
    assert "Count the lanes twice." in plan.system
    assert "_g4_" in label(plan)
    path.write_text(source)
    assert "Count the lanes twice." in plan.prompts.render("system")
    assert condition_of(plan_for(prompts=str(path))) != condition_of(plan)


def test_a_file_may_have_the_name_of_the_variant_that_it_extends(tmp_path):
    (tmp_path / "g3.j2").write_text(
        '{% extends "g3" %}{% block role %}{% include "role.txt" %}{% endblock %}'
    )
    conditions = []
    for role in ("Watch birds.", "Watch fish."):
        (tmp_path / "role.txt").write_text(role)
        plan = plan_for(prompts=str(tmp_path / "g3.j2"), language="fr")
        assert plan.system.startswith(role)
        conditions.append(condition_of(plan))
    assert conditions[0] != conditions[1]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\n{% block %}", r"mine\.j2, line 2"),
        ('{% extends "base" %}{% block question %}{{ txet }}{% endblock %}', "'txet' is undefined"),
        ('{% extends "base" %}{% block writer %}{{ txet }}{% endblock %}', "'txet' is undefined"),
        ("Just look.", "leave out or reword question q1"),
    ],
)
def test_a_faulty_prompt_file_is_refused(source, message, tmp_path):
    (tmp_path / "mine.j2").write_text(source)
    with pytest.raises(SetupError, match=message):
        plan_for(prompts=str(tmp_path / "mine.j2"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n": 3}, "temperature 0"),
        ({"n": 3, "temperature": 1, "decoding": "logprobs"}, "place of votes"),
        ({"ledger": ledger_of(question("q", *"abcdefghijklmnopq")), "decoding": "logprobs"}, "more than 16"),
        ({"monitor_rate": 0.1, "decoding": "free"}, "--decoding schema"),
        ({"strategy": "direct", "windows": "auto"}, "--strategy staged"),
        ({"strategy": "chunked", "stage0_only": True}, "--strategy staged"),
        ({"strategy": "stagd"}, "Did you mean 'staged'"),
        ({"strategy": "no_such_module:f"}, "cannot be loaded"),
        ({"strategy": "json:loads"}, "async def loads"),
        ({"prompts": "generl"}, "Did you mean 'general'"),
        ({"language": "fr"}, "en or ko"),
        ({"video": "frames"}, "not a video form"),
        ({"send_file": True}, "--video full"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(SetupError, match=message):
        plan_for(**settings)


def test_the_condition_has_what_decides_answers_and_nothing_else():
    base = condition_of(plan_for())
    assert condition_of(plan_for(ask_ahead=0, max_turns=9)) == base
    changes = [{"prompts": "g2"}, {"history": "A1"}, {"video": "frames-4"}, {"ledger": ledger_of("q9")}]
    for change in [*changes, {"scenes": {}}, {"max_tokens": 9}, {"strategy": "direct"}]:
        assert list(differences(condition_of(plan_for(**change)), base)) == [*change]
    assert label(plan_for(video="full", windows="auto")) == "staged_full-4fps_A0_C0_R1_g3_en_schema_windows"


def objects_in(schema):
    if isinstance(schema, dict):
        yield from [schema] if schema.get("type") == "object" else []
        schema = list(schema.values())
    for each in schema if isinstance(schema, list) else ():
        yield from objects_in(each)


@pytest.mark.parametrize("brief", [False, True])
def test_schemas_are_closed_and_wholly_required(brief):
    writer = writer_schema((1.0, 2.0), frames=2, notes=True, brief=brief)
    for schema in (answer_schema(question("q"), brief=brief), scene_schema((1.0,), brief=brief), writer):
        jsonschema.Draft202012Validator.check_schema(schema)
        assert brief or "anyOf" not in schema
        for each in objects_in(schema):
            assert (each["required"], each["additionalProperties"]) == (list(each["properties"]), False)


def test_the_brief_schema_ties_value_to_status():
    validator = jsonschema.Draft202012Validator(answer_schema(question("q"), brief=True))
    pairs = [(status, value) for status in ("observed", "unknown") for value in ("rain", "hail", None)]
    valid = [pair for pair in pairs if validator.is_valid({"status": pair[0], "value": pair[1]})]
    assert valid == [("observed", "rain"), ("unknown", None)]


async def test_monitor_calls_are_drawn_by_hash_and_keep_their_text(autojump_clock):
    ledger = ledger_of(*(f"q{index}" for index in range(200)))
    runs = [(await run(plan_for(ledger, monitor_rate=rate)))[1].requests() for rate in (0, 0.25, 0.25, 1)]
    free = [[request.text for request in requests if request.schema is None] for requests in runs]
    assert (free[0], free[1], free[3]) == ([], free[2], [request.text for request in runs[0]])
    assert 30 < len(free[1]) < 70


@pytest.mark.parametrize("prompts", ["g3", "tiny"])
async def test_logprobs_take_one_token(prompts, autojump_clock):
    reply = Reply(text="B", finish_reason="length", logprobs=(("B", math.log(0.6)), ("A", math.log(0.2))))
    result, calls = await run(plan_for(decoding="logprobs", prompts=prompts), lambda *_: reply)
    scene, request = calls.requests()[:2]
    assert (request.max_tokens, request.top_logprobs, request.schema) == (1, 20, None)
    assert "B. snow" in request.text
    assert (scene.top_logprobs, scene.schema is None) == (0, False)
    assert (result.answers[0].value, result.answers[0].probabilities["snow"]) == ("snow", pytest.approx(0.75))


async def test_stage0_alone_and_given_scenes(autojump_clock):
    result, calls = await run(plan_for(stage0_only=True))
    assert (result.outcome, result.answers, len(calls.sent)) == ("finished", (), 1)
    _, calls = await run(plan_for(scenes={CLIP.id: result.scene}))
    assert (calls.requests("scene"), calls.recorded(SceneRecord)[0].call) == ([], None)
    assert "white van" in calls.requests()[0].context
    with pytest.raises(ClipError, match="no scene for clip 006"):
        await run(plan_for(scenes={}))


WINDOWED = ledger_of(
    "q_lane", question("q_gap", subject="relation", time_scope="instant"), "q_signal", "q_weather"
)


async def windows(contact):
    plan = plan_for(WINDOWED, windows="auto", video="full")
    _, calls = await run(
        plan,
        lambda request, _: observed("rain") if request.item else json.dumps(TABLE | {"contact_t": contact}),
    )
    assert all(
        media_tokens(plan.profile, media) < plan.need(CLIP).prefix_tokens for _, media, _ in calls.sent
    )
    return [media for _, media, _ in calls.sent]


async def test_windows_by_family(autojump_clock):
    whole, lane, gap, signal, weather = await windows(6.0)
    assert (weather, gap) == (whole, lane)
    assert (len(lane.times), lane.times[0], lane.times[-1]) == pytest.approx((20, 4.06, 6.44), abs=0.01)
    assert 2 < signal.times[0] < signal.times[-1] < 6.5
    assert (len(signal.times), signal.width) == (10, 2 * whole.width)


@pytest.mark.parametrize("contact", [None, -3, 25])
async def test_with_no_contact_every_window_is_the_whole_clip(contact, autojump_clock):
    assert len(set(await windows(contact))) == 1


@pytest.mark.parametrize("contact", [0, 10])
async def test_windows_stay_inside_the_clip(contact, autojump_clock):
    assert all(0 <= time < 10 for media in await windows(contact) for time in media.times)


@pytest.mark.parametrize(("asked", "start"), [("q_lane", 4), ("q_signal", 2)])
def test_a_window_shows_the_frames_that_it_claims(asked, start, tmp_path):
    clip = probe(make_clip(tmp_path / "clock.mp4", seconds=10), "clock")
    plan = plan_for(WINDOWED, windows="auto")
    media = decode(preview(plan, clip, Item(question=asked), SceneTable(contact_t=6))[1])
    assert [shown_time(jpeg) for jpeg in media.jpegs] == pytest.approx(media.times, abs=0.01)
    assert start <= media.times[0] < media.times[-1] <= 6.5


def test_the_file_itself_can_be_sent():
    assert preview(plan_for(video="full", send_file=True, fps=2), CLIP, Q1)[1].file_fps == 2


DESCRIBE_THEN_MAP = """
async def describe_then_map(clip):
    async def ask(item):
        text = clip.questions[item.question].wording(item.party)
        seen = await clip.say(f"Describe what bears on this: {text}", clip.video())
        return await clip.ask(item, notes=seen.text, times=[])

    await clip.interview(ask=ask)
"""


async def test_a_strategy_from_a_file(tmp_path, autojump_clock):
    (path := tmp_path / "mine.py").write_text(DESCRIBE_THEN_MAP)
    plan = plan_for(ledger_of("q1"), strategy=f"{path}:describe_then_map")
    result, calls = await run(plan, lambda request, _: observed("snow") if request.item else "White flakes.")
    request, media, _ = calls.sent[-1]
    assert (result.answers[0].value, media) == ("snow", None)
    assert "White flakes." in request.context
    path.write_text(DESCRIBE_THEN_MAP.replace("Describe", "Tell"))
    assert condition_of(plan_for(ledger_of("q1"), strategy=f"{path}:describe_then_map")) != condition_of(plan)


@pytest.mark.parametrize(("times", "message"), [(0, "asked nothing"), (2, "only once")])
async def test_a_strategy_interviews_exactly_once(times, message, autojump_clock):
    async def strategy(clip):
        for _ in range(times):
            await clip.interview()

    with pytest.raises(ClipError, match=message):
        await run(plan_for(function=strategy))


def test_a_built_in_strategy_may_be_typed_in_any_case():
    assert condition_of(plan_for(strategy="Direct")) == condition_of(plan_for(strategy="direct"))
