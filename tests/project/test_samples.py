"""The sample rulebook, the sample clips and their gold."""

import json
import re

import av
import msgspec
import numpy as np
import pytest

from cliphive.contracts.questions import Item
from cliphive.runner.inputs import Known, load_gold, load_questions
from cliphive.runner.inputs.engines import SAMPLE_RULEBOOK
from tools.samples.film import Film
from tools.samples.gold import gold, tags
from tools.samples.scenes import SCENES

from tests.support.engines import interview, sample_engine, sample_gold

CLIPS = SAMPLE_RULEBOOK.parent / "clips"

ORDINARY = {
    "q_travel_direction_relation": "same",
    "q_counterpart_type": "car",
    "q_maneuver": "straight",
    "q_relative_position": "behind",
    "q_lane_change_kind": "ordinary",
    "q_target_lane_relation": "into_others_lane",
    "q_on_shoulder": "in_lane",
    "q_passed_safety_zone": "not_passed",
    "q_entry_origin": "road",
    "q_overtaking": "not_overtaking",
    "q_prior_state": "moving",
    "q_bus_at_stop": "not_a_bus_stop",
    "q_fallen_load": "no_load_fell",
}
PARKED, MOVES_OFF = "stopped parked_or_standing", "stopped_or_waiting roadside_parking"
PASSES = "lane_change overtaking"

# Each chart told afresh as A's share and what differs from ORDINARY for A, for B, and between them from A's
# standpoint. A word is the value of whichever questions have it.
STORIES = {
    "차41-1": (100, "", "stopped halted_in_traffic", ""),
    "차42-1": (80, "", f"{PARKED} in_lane", ""),
    "차42-2": (0, f"{PARKED} roadside", "", "ahead"),
    "차42-3": (100, "lane_change onto_shoulder", f"{PARKED} motorway_shoulder", ""),
    "차43-1": (40, "", "lane_change lane_ends", ""),
    "차43-2": (30, "", "lane_change", ""),
    "차43-3": (50, "lane_change", "lane_change", "different_lanes simultaneous alongside"),
    "차43-4": (100, "lane_change stopped_or_waiting traffic_wait", "", "ahead"),
    "차43-5": (40, "lane_change", "lane_change", "same_lane self_first"),
    "차43-6": (60, "lane_change onto_shoulder", "on_shoulder", "ahead"),
    "차43-7(가)": (100, "passed_through inside", "lane_change", ""),
    "차43-7(나)": (70, "passed_through already_out", "lane_change", ""),
    "차44-1": (20, "", "right_turn off_road", ""),
    "차45-1": (100, "overtaking solid_yellow", "left_turn", ""),
    "차45-2": (90, "overtaking within_lane two_wheeler", "right_turn", ""),
    "차45-3": (0, "", f"{PASSES} banned_place", "ahead"),
    "차45-4": (60, f"{PASSES} solid_yellow", f"{PASSES} solid_yellow", "same_lane self_first"),
    "차45-5": (0, "", f"{PASSES} dashed_yellow", "ahead"),
    "차45-6": (100, f"{PASSES} solid_white", "", ""),
    "차46-1(가)": (0, "u_turn", "u_turn", "ahead other_first"),
    "차46-1(나)": (20, "u_turn", "u_turn", "ahead simultaneous"),
    "차47-1": (80, f"lane_change {MOVES_OFF}", "", "ahead"),
    "차47-2": (70, MOVES_OFF, "lane_change", "ahead"),
    "차47-3": (40, f"{MOVES_OFF} bus_leaving_stop", "lane_change", "ahead"),
    "차48-1": (0, "", "load_fell", ""),
}
FLIPPED = {"behind": "ahead", "ahead": "behind", "self_first": "other_first", "other_first": "self_first"}


@pytest.mark.parametrize("role", "AB")
@pytest.mark.parametrize("chart", [chart.chart for chart in sample_engine().rulebook.charts])
async def test_every_chart_is_confirmed_in_both_roles(chart, role):
    share, a, b, between = STORIES[chart]
    told = {"self": a, "other": b, None: between} if role == "A" else {"self": b, "other": a, None: between}
    values = {}
    for question in sample_engine().snapshot.questions:
        for item in question.items:
            named = [option.code for option in question.options if option.code in told[item.party].split()]
            value = named[0] if named else ORDINARY.get(question.id, "unknown")
            values[item] = FLIPPED.get(value, value) if role == "B" else value
    verdict, _ = await interview(sample_engine(), values)
    mine = share if role == "A" else 100 - share
    assert (verdict.state, verdict.chart, verdict.ratio) == ("confirmed", chart, (mine, 100 - mine))


@pytest.mark.parametrize("clip", [scene.id for scene in SCENES])
async def test_gold_answers_confirm_the_gold_chart(clip):
    truth = sample_gold()[clip]
    verdict, asked = await interview(sample_engine(), truth["values"])
    assert (verdict.state, verdict.chart) == ("confirmed", truth["gold_leaf"])
    assert verdict.ratio[0] == truth["fault_share"]
    assert asked.keys() <= truth["values"].keys()
    for gate in "q_travel_direction_relation", "q_counterpart_type":
        doubting, _ = await interview(sample_engine(), truth["values"] | {Item(question=gate): "unknown"})
        assert (doubting.state, doubting.chart) == ("leading", truth["gold_leaf"])


@pytest.mark.parametrize("language", ["en", "ko"])
def test_the_ledger_is_in_one_language_and_names_no_chart(language):
    ledger = sample_engine(language).snapshot
    assert not re.search(r"차\s?\d", msgspec.json.encode(ledger).decode())
    texts = [q.wording(item.party) for q in ledger.questions for item in q.items]
    texts += [option.label for q in ledger.questions for option in q.options]
    for text in (*texts, *ledger.observation_rules):
        assert text and "{" not in text
        assert text.isascii() == (language == "en")


def test_the_shipped_gold_is_what_the_scripts_give_and_loads_as_gold():
    for scene in SCENES:
        shipped = json.loads((CLIPS.parent / "gold" / f"{scene.id}.json").read_bytes())
        assert shipped == json.loads(msgspec.json.encode(gold(scene, sample_engine())))
    loaded = load_gold(CLIPS.parent / "gold", known=Known((), sample_engine().snapshot.questions))
    assert {name: (clip.chart, clip.scene.contact_t) for name, clip in loaded.clips.items()} == {
        scene.id: (scene.chart, scene.play.contact) for scene in SCENES
    }


def test_the_shipped_tags_have_gold_from_the_scripts():
    asked = load_questions(CLIPS.parent / "probe12-tags.json").questions
    loaded = load_gold(CLIPS.parent / "gold", known=Known((), asked))  # refuses a value that its tag lacks
    for scene in SCENES:
        rows = [row for row in loaded.clips[scene.id].answers if row.asked_by == "tag"]
        assert {row.question: row.value for row in rows} == tags(scene)
        assert list(tags(scene)) == [tag.id for tag in asked]


@pytest.mark.parametrize("scene", SCENES, ids=lambda scene: scene.id)
def test_each_shipped_clip_plays_in_browsers_and_shows_its_script(scene):
    with av.open(str(CLIPS / f"{scene.id}.mp4")) as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.pix_fmt) == ("h264", "yuv420p")
        assert (stream.width, stream.height, stream.average_rate, stream.frames) == (640, 360, 15, 150)
        container.seek(5_000_000)
        frame = next(frame for frame in container.decode(stream) if frame.time > scene.play.contact)
    drawn = np.asarray(Film(scene).frame(frame.time), dtype=float)
    assert np.abs(drawn - frame.to_ndarray(format="rgb24")).mean() < 6
