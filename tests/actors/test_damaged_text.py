"""Whatever a model writes is read as something that a record can hold. ``CLIPHIVE_SEEDS`` tries more."""

import json

import msgspec

from cliphive.actors.method import parse_answer
from cliphive.actors.method.parse_answer import read_answer
from cliphive.actors.method.parse_scene import read_scene
from cliphive.actors.method.parse_text import repetition
from cliphive.contracts.model import Reply
from cliphive.contracts.questions import Option, Question

from tests.support.damage import SEEDS, damaged, wrong_types
from tests.support.method import TABLE

OPTIONS = (Option(code="rain", label="It rains."), Option(code="B", label="눈 (snow)"), Option(code="2"))
QUESTION = Question(id="weather", text="What falls?", options=OPTIONS)
ANSWER = {
    "reason": "Wet road.",
    "status": "observed",
    "value": "rain",
    "evidence": {"start": 1, "end": "2.5s"},
}
BOX = {"t": 1.5, "x0": 1, "y0": 2, "x1": 30, "y1": 40}
SCENE = TABLE | {
    "entities": [{"id": "vehicle_B", "descriptor": "van", "first_seen": 0, "last_seen": 9, "boxes": [BOX]}],
    "ego_lane": 1,
    "lane_count": 3,
    "camera_events": ["a jolt"],
}
DRESSES = [
    "%s",
    "<think>Is it {}?</think><answer>```json\n%s\n```</answer>",
    "<scene>%s</scene> The answer is \\boxed{B}.",
    "<|begin_of_box|>%s<|end_of_box|> Answer: 2, though I cannot tell.",
]
PROSE = ["The correct option is (B) 눈 (snow). It is white.", "{status: observed, 'value': rain}", "A"]


def replies(document):
    for seed in SEEDS:
        dress = DRESSES[seed // 3 % len(DRESSES)]
        if seed % 3 == 0:
            text = dress % json.dumps(wrong_types(document, seed))
        else:
            sound = dress % (json.dumps(document) if seed % 3 == 1 else PROSE[seed // 12 % len(PROSE)])
            text = damaged(sound.encode(), seed).decode(errors="replace")
        yield Reply(text=text)
        yield Reply(text=text, finish_reason="length")
        yield Reply(
            text="", reasoning=text, logprobs=((text[:1], -1e308 * (seed % 2)), ("B", 1e308)) * (seed % 5)
        )


def recorded(value):
    assert msgspec.json.decode(msgspec.json.encode(value), type=type(value)) == value
    return value


def test_answers():
    parses = set()
    for reply in replies(ANSWER):
        assert 0 <= repetition(reply.text) <= 1
        for lettered in (False, True):
            reading, odds = read_answer(reply, QUESTION, lettered=lettered)
            assert recorded(reading).value in (None, "rain", "B", "2")
            assert all(0 <= share <= 1 for share in (odds or {}).values())
            parses.add(reading.parse)
    assert parses == {"clean", "loose", "truncated", "unparseable", "out_of_vocabulary"}


def test_the_text_is_searched_once_however_many_boxes_it_has(monkeypatch):
    searched = []
    monkeypatch.setattr(parse_answer, "says_unsure", searched.append)
    reply = Reply(text="<|begin_of_box|>rain<|end_of_box|>" * 100)
    assert (read_answer(reply, QUESTION, lettered=False)[0].value, len(searched)) == ("rain", 1)


def test_scene_tables():
    sizes = [len(msgspec.json.encode(recorded(read_scene(reply)[0]))) for reply in replies(SCENE)]
    assert 200 < max(sizes) < 5000
