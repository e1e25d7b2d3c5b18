"""Questions, answers and gold."""

import codecs
import csv
import io
import json
import random
import re
from importlib.resources import files

import pytest
from msgspec.structs import asdict

from cliphive.contracts.answers import Span
from cliphive.contracts.errors import SetupError
from cliphive.contracts.gold import Columns, Row
from cliphive.contracts.questions import Ledger, Option, Question
from cliphive.contracts.scene import Box
from cliphive.runner.inputs import (
    Known,
    load_columns,
    load_gold,
    load_questions,
    select_clips,
    write_rows,
    write_scene_template,
)
from cliphive.runner.inputs.answers import load_answers

from tests.runner.inputs.test_files import saved

WEATHER = Question(id="q1", text="날씨, 어때요?", options=(Option(code="rain"), Option(code="snow")))
MOVE = Question(
    id="move",
    text="How?",
    subject="party",
    options=(Option(code="lane_change", label="차로 변경"), Option(code="2"), Option(code="no")),
)
LEDGER = Ledger(questions=(WEATHER, MOVE))
CLIPS = ["006", "023"]
ROWS = [
    Row(clip="006", question="q1", value="rain"),
    Row(clip="006", question="move", party="self", value="lane_change"),
    Row(clip="023", question="move", party="other", status="off_screen"),
]
BENCHMARK = (
    "video,frame_count,question,answer,qid,type,a0,a1,a2,a3,a4\n"
    "007,90,why stop,1,6,CW,red,dog,ice,fog,sun\n"
    "8,90,what next,0,6,TN,turn,park,,brake,wait\n"
)


def load_rows(path):
    return load_answers(path).rows


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "q.json",
            '{"questions": [{"question_id": "q1", "text": "날씨, 어때요?", "values": ["rain", "snow"]}]}',
        ),
        ("q.json", '{"q1": {"text": "날씨, 어때요?", "values": ["rain", "snow", "rain"]}}'),
        ("q.jsonl", '{"id": "q1", "question": "날씨, 어때요?", "options": [{"code": "rain"}, "snow"]}\n' * 2),
        ("q.toml", '[[questions]]\nquestion_id = "q1"\ntext = "날씨, 어때요?"\nvalues = ["rain", "snow"]'),
        (
            "q.csv",
            'Our list\n\nQuestion ID;TEXT;Values\n q1 ;날씨, 어때요?;"rain; snow"\n;;\n'.encode("cp949"),
        ),
        ("q.csv", "question\ttext\tvalues\r\nq1\t날씨, 어때요?\t['rain', 'snow']\r\n".encode("utf-16")),
        ("q.csv", 'id,text,option 1,option 2,option 3\nq1,"날씨, 어때요?",rain,snow,\n'),
    ],
)
def test_every_form_of_a_question_gives_the_same_ledger(tmp_path, name, content):
    assert load_questions(saved(tmp_path, name, content)).questions == (WEATHER,)


def test_the_engines_ledger_fields_are_read(tmp_path):
    question = {
        "question_id": "q",
        "subject": "Party",
        "time_scope": "span",
        "text": "{차량}?",
        "note": "n",
        "text_self": "내 차?",
        "text_other": "상대 차?",
        "precondition": None,
        "domain": {"a": "가"},
        "evidence": {"viewpoint": "self", "modality": "non_vision"},
    }
    content = json.dumps({"_meta": {"observation_rules": ["⑴ one"]}, "questions": [question]})
    ledger = load_questions(saved(tmp_path, "q.json", content))
    assert ledger.observation_rules == ("⑴ one",)
    assert ledger.questions == (
        Question(
            id="q",
            subject="party",
            time_scope="span",
            text="{차량}?",
            note="n",
            text_self="내 차?",
            text_other="상대 차?",
            viewpoint="self",
            modality="non_vision",
            options=(Option(code="a", label="가"),),
        ),
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "id,text,values\nq,A?,x|y\nq,B?,x|y\n",
            r"line 3: the id 'q' belongs to another question \(.*line 2",
        ),
        ("id,text,values\nq,A?,unknown|occluded\n", "line 2: question 'q' has no values"),
        ("id,text,valeus\nq,A?,x|y\n", "Did you mean 'values'"),
        ("id,text,values,subjet\nq,A?,x|y,party\n", "Did you mean 'subject'"),
        ("question,txet,values\nq1,A?,x|y\n", "'q1' has no wording"),
        ("id,text,values\nq,A?,x,y\n", "line 2 has 4 cells.*Put quotes"),
        ("id,text,values\n", "holds no question"),
    ],
)
def test_an_unclear_question_is_refused(tmp_path, content, message):
    with pytest.raises(SetupError, match=message):
        load_questions(saved(tmp_path, "q.csv", content))


def test_a_benchmark_table_is_questions_and_gold_and_its_predictions_are_answers(tmp_path):
    table = saved(tmp_path, "val.csv", BENCHMARK)
    ledger = load_questions(table, known=Known(["a/7", "b/0008"]))
    assert ledger == load_questions(table, load_columns("NExT-QA"), Known(["a/7", "b/0008"]))
    second = ledger.for_clip("b/0008")["6"]
    assert (second.text, second.group) == ("what next", "temporal")
    assert [(option.code, option.label) for option in second.options][1:3] == [("1", "park"), ("3", "brake")]
    gold = load_gold(table, known=Known(["a/7", "b/0008"], ledger.questions))
    assert gold.clips["a/7"].answers == (Row(clip="a/7", question="6", value="1", group="causal"),)
    predictions = saved(tmp_path, "p.json", '{"007_6": {"prediction": 4, "answer": 1}}')
    assert load_rows(predictions) == [Row(clip="007", question="6", value="4")]
    assert load_gold(predictions).clips["007"].answers[0].value == "1"
    with pytest.raises(SetupError, match="The questions are for clips such as '007'"):
        load_questions(table, known=Known(["x"]))


def test_lettered_options_keep_their_commas(tmp_path):
    one = {"question": "Why?", "options": "A. wet, dark road, B.speed,C. a U. turn", "GT": "B"}
    path = saved(tmp_path, "q.json", json.dumps({"./set/CAP/V_1.mp4": {"reason": one}}))
    ledger = load_questions(path, known=Known(["CAP/V_1", "DoTA/V_1"]))
    labels = [option.label for option in ledger.for_clip("CAP/V_1")["reason"].options]
    assert labels == ["wet, dark road", "speed", "a U. turn"]
    gold = load_gold(path, known=Known(["CAP/V_1", "DoTA/V_1"], ledger.questions))
    assert gold.clips["CAP/V_1"].answers == (Row(clip="CAP/V_1", question="reason", value="B"),)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "g.csv",
            "clip,question,party,value\n006,q1,,rain\n006,move,self,lane_change\n023,move,other,off_screen",
        ),
        (
            "g.csv",
            "Gold;;\n\nVideo ID;Question;Party;Status;Value\n6;Q1;;;RAIN \n6.0;move;Self;Observed;차로 변경\n"
            "6;q1;;;rain\n23;q1;;;\n23.mp4;move;OTHER;Off-screen;\n".encode("cp949"),
        ),
        ("g.csv", "clip,q1,move (self),move:other\n6,rain,Lane change,\n23,,,off screen\n"),
        (
            "g.json",
            '{"6": {"q1": "rain", "move": {"self": "lane_change"}}, "23": {"move.other": "off_screen"}}',
        ),
        (
            "g.toml",
            'gold = [{clip = 6, question = "q1", value = "rain"},\n'
            '{clip = 6, answers = [{question = "move", party = "self", value = "lane_change"}]},\n'
            '{clip = 23, question = "move", party = "other", status = "off_screen"}]',
        ),
    ],
)
def test_every_form_of_gold_gives_the_same_rows_and_version(tmp_path, name, content):
    gold = load_gold(saved(tmp_path, name, content), known=Known(CLIPS, LEDGER.questions))
    assert [row for clip in gold.clips.values() for row in clip.answers] == ROWS
    clean = saved(tmp_path, "clean.jsonl", exported(reversed(ROWS), "jsonl"))
    assert gold.version == load_gold(clean).version
    assert gold.version != load_gold(saved(tmp_path, "less.jsonl", exported(ROWS[1:], "jsonl"))).version


def test_columns_rename_fields(tmp_path):
    mapping = load_columns(
        saved(tmp_path, "m.toml", '[columns]\nclip = "영상"\nquestion = "문항"\nvalue = "답"')
    )
    path = saved(tmp_path, "g.csv", "정답표\n영상,문항,답\n006,q1,rain\n")
    assert load_gold(path, mapping).clips["006"].answers == (ROWS[0],)
    with pytest.raises(SetupError, match="there is no `clip` among '영상'"):
        load_gold(path)


def test_a_spreadsheets_numbers_and_truth_values_match_the_ledger(tmp_path):
    path = saved(
        tmp_path, "g.csv", "clip,question,party,value\n6,move,self,2.0\n6,move,other,FALSE\n6,q1,,N/A"
    )
    answers = load_gold(path, known=Known((), LEDGER.questions)).clips["6"].answers
    assert [row.value or row.status for row in answers] == ["2", "no", "not_applicable"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("6,q1,,rian", "line 2: 'rian' is not a value of 'q1'. Did you mean 'rain'"),
        ("6,move,,no", "line 2: 'move' is asked of each party"),
        ("6,move,both,no", "line 2: 'both' is not a party"),
        ("6,q1,,rain\n006,q1,,snow", "line 3: clip '006' has 'snow' for 'q1', but 'rain' at .*line 2"),
        ("7,q1,,rain", "'7' could be any of '07', '007'"),
    ],
)
def test_unclear_gold_is_refused(tmp_path, lines, message):
    path = saved(tmp_path, "g.csv", f"clip,question,party,value\n{lines}")
    with pytest.raises(SetupError, match=message):
        load_gold(path, known=Known(["006", "07", "007"], LEDGER.questions))


def test_gold_off_the_ledger_is_noted(tmp_path):
    path = saved(tmp_path, "g.csv", "clip,question,value\n6,q1,hail\n6,mvoe,no\n")
    skipped, unknown = load_gold(path, Columns(off_ledger="skip"), Known((), LEDGER.questions)).notes
    assert "'mvoe'" in unknown
    assert "'hail' is not a value" in skipped


def test_the_gold_folder(tmp_path):
    def label(name, value, **fields):
        answer = {"question_id": "q1", "value": value, "evidence_start": 1, "evidence_end": "2,5"}
        saved(
            tmp_path, f"gold/{name}.json", json.dumps({"video_id": name[:3], "answers": [answer], **fields})
        )

    label("006", "rain", gold_leaf="차41-1", layer2_exclude="engine_mismatch")
    label("006__A", "snow")
    label("023__A", "snow", gold_leaf="차43-2")
    label("023__B", "rain")
    label("035", "rain", layer2_exclude="engine_mismatch")
    saved(tmp_path, "gold/_meta.json", '{"count": 3}')
    saved(tmp_path, "gold/._006.json", b"\0\5\x16\7")
    saved(tmp_path, "batch.csv", "video_id,url\n6,x\n99,y\n")
    review = {"6": {"review_leaf": "차43-3", "fault_share": "30:70"}, "023": {"layer2_exclude": "policy"}}
    saved(tmp_path, "gold_review_annotations.json", json.dumps({"usage": "apply", "annotations": review}))
    gold = load_gold(tmp_path, known=Known((), LEDGER.questions))
    assert {c: (g.chart, g.excluded, g.reviewed, g.answers[0].value) for c, g in gold.clips.items()} == {
        "006": ("차43-3", None, True, "rain"),
        "023": ("차43-2", "policy", True, "snow"),
        "035": (None, "engine_mismatch", False, "rain"),
    }
    assert gold.clips["006"].fault_share == 30
    assert gold.clips["006"].answers[0].evidence == Span(start=1, end=2.5)
    assert "labeler 'B'" in gold.notes[0]
    assert load_gold(tmp_path / "gold", known=Known((), LEDGER.questions)) == gold
    assert load_gold(tmp_path, Columns(labeler="B")).clips["023"].answers[0].value == "rain"
    saved(tmp_path, "gold/040.json", '{"video_id": ')
    with pytest.raises(SetupError, match=r"040\.json, line 1"):
        load_gold(tmp_path)


def test_the_built_in_gold_loads_whole():
    gold = load_gold(files("cliphive.runner") / "builtin/gold")
    assert len(gold.clips) == 12
    assert all(clip.answers and clip.scene for clip in gold.clips.values())


def test_the_scene_template_reads_back_once_filled(tmp_path):
    path = tmp_path / "gold/stage0.csv"
    write_scene_template(["006", "사고", "=1+1"], path)
    assert path.read_bytes().startswith(codecs.BOM_UTF8 + b"clip,")
    with pytest.raises(SetupError, match="exists"):
        write_scene_template([], path)
    header, *lines = csv.reader(io.StringIO(path.read_text("utf-8-sig")))
    assert [line[0] for line in lines] == ["006", "사고", "'=1+1"]
    lines[0] = ["6", "4,5", "흰 트럭", "100", "200", "300", "400", "2", "3", "Parallel", "lane change"]
    with path.open("w", encoding="cp949", newline="") as file:
        csv.writer(file, delimiter=";").writerows([header, *lines])
    scene = load_gold(path, known=Known(CLIPS)).clips["006"].scene
    assert (scene.contact_t, scene.ego_lane, scene.heading_rel, scene.ego_motion) == (
        4.5,
        2,
        "parallel",
        "lane_change",
    )
    assert scene.entities[0].boxes == (Box(t=3.5, x0=100, y0=200, x1=300, y1=400),)
    saved(tmp_path, "gold/006.json", '{"gold_leaf": "차41-1"}')
    assert {c: (g.chart, g.scene) for c, g in load_gold(path.parent).clips.items()} == {
        "006": ("차41-1", scene)
    }


def exported(rows, format):
    stream = io.StringIO()
    write_rows(Row.__struct_fields__, map(asdict, rows), stream, format)
    return stream.getvalue()


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_exports_read_back(tmp_path, format):
    texts = ["=1+1", "'=x", "-1", "@a", "+82", 'a,"b";\nc', "차\u2028로", "unknown", "'plain", "# 1", "#1"]
    rows = [Row(clip=text, question=text, value=text, evidence=Span(start=0, end=1.5)) for text in texts]
    rows += [*ROWS, Row(clip="x", question="q1", status="provider_fail")]
    text = exported(rows, format)
    assert load_rows(saved(tmp_path, f"a.{format}", text)) == rows
    assert "차" in text
    if format == "csv":
        assert not [
            cell for line in csv.reader(io.StringIO(text)) for cell in line if cell[:1] in tuple("=+@")
        ]
    else:
        assert len(text.splitlines()) == len(rows)


def test_an_answer_replaces_a_failure_and_a_blank_abstains(tmp_path):
    content = "clip,question,status,value\n6,a,provider_fail,\n6,a,,x\n6,a,provider_fail,\n6,b,,\n"
    assert [row.status for row in load_rows(saved(tmp_path, "a.csv", content))] == ["observed", "unknown"]


def test_answers_are_respelled_like_gold(tmp_path):
    gold = load_gold(saved(tmp_path, "g.jsonl", exported(ROWS, "jsonl")))
    answers = load_answers(saved(tmp_path, "a.csv", "clip,question,value\n6,Q1,Rain\n9,z,Z"), gold=gold)
    assert answers.rows == [ROWS[0], Row(clip="9", question="z", value="Z")]


WORDS = re.findall(
    r"\S+",
    "clip question questions id text values value status party answers evidence scene chart fault_share a0 "
    "a1 contact_t box_x0 subject code label self observed unknown rain q1 move 006 6_1 _meta gold 1e308 [ {",
)
SOUND = {
    "questions": [
        {"id": "q1", "text": "A?", "values": ["rain", {"code": "b"}], "evidence": {"modality": "x"}}
    ],
    "clip": "6",
    "fault_share": 30,
    "answers": [{"question": "q1", "value": "rain", "evidence": {"start": 1, "end": 2}}],
    "contact_t": 3,
    "ego_lane": 1,
    "box_x0": 1,
    "box_y0": 1,
    "box_x1": 9,
    "box_y1": 9,
}


def any_tree(chance, depth=3):
    kind = chance.randrange(5 if depth else 2)
    if kind < 2:
        return chance.choice(WORDS if kind else [None, True, "", -1, 10**400, 1e308, float("nan"), "\ud800"])
    items = [any_tree(chance, depth - 1) for _ in range(chance.randrange(5))]
    return items if kind == 2 else {chance.choice(WORDS): item for item in items}


def mutated(chance, tree):
    if chance.random() < 0.08:
        return any_tree(chance, 2)
    if isinstance(tree, dict):
        return {key: mutated(chance, value) for key, value in tree.items() if chance.random() < 0.95}
    return [mutated(chance, item) for item in tree] if isinstance(tree, list) else tree


def any_file(chance):
    kind = chance.randrange(4)
    if kind < 2:
        return "f.json", json.dumps(mutated(chance, SOUND) if kind else any_tree(chance))
    if kind == 2:
        grid = [chance.choices([*WORDS, '"', "", ";", "\t"], k=4) for _ in range(4)]
        return "f.csv", "\n".join(map(",".join, grid))
    sound, cut = chance.choice([BENCHMARK, json.dumps(SOUND)]).encode(), chance.randrange(130)
    noise = chance.randbytes(chance.randrange(5))
    return chance.choice(["f.csv", "f.json", "f.toml", "f"]), sound[:cut] + noise + sound[cut + 1 :]


@pytest.mark.parametrize("seed", range(4))
def test_any_file_loads_or_gets_our_own_message(tmp_path, seed):
    chance, loaded = random.Random(seed), 0
    for _ in range(150):
        path = saved(tmp_path, *any_file(chance))
        for load in (
            load_questions,
            load_rows,
            load_gold,
            lambda path: load_gold(path, known=Known(CLIPS, LEDGER.questions)),
            lambda path: select_clips(CLIPS, str(path), "the folder"),
        ):
            try:
                loaded += bool(load(path))
            except SetupError as error:
                assert path.name in str(error)
    assert 50 < loaded < 700


@pytest.mark.parametrize(
    "unit", ['"', '\\"', "/*", ", ", "“", "a.", "#\n", " ", "[ ", "1,", "A. ", "'", "x ("]
)
@pytest.mark.parametrize("name", ["f.json", "f.toml", "f.csv", "f"])
@pytest.mark.timeout(60)
def test_long_repeats_cause_no_hang(tmp_path, name, unit):
    with pytest.raises(SetupError, match=name):
        load_questions(saved(tmp_path, name, unit * 50_000))
