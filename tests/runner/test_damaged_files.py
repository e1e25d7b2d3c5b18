"""Whatever is done to a file, reading it gives a result or one of our own errors.

Set CLIPHIVE_SEEDS for more tries than the quick share.
"""

import io
import json
import os
import shutil
import tomllib
import traceback
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import msgspec
import openpyxl
import pytest

from cliphive.actors.method.rules import DEFAULT_RULES, load_rules
from cliphive.contracts.engine import EngineMapping, Submission
from cliphive.contracts.errors import CliphiveError
from cliphive.runner import Experiment, compare, score
from cliphive.runner.folder.read import read_run
from cliphive.runner.inputs import Known, load_columns, load_gold, load_questions, read_text, select_clips
from cliphive.runner.inputs.engines import SAMPLE_RULEBOOK, load_engine
from cliphive.runner.scoring.layout import to_json, to_markdown
from cliphive.runner.scoring.report import score_blocks
from cliphive.serve.engine import DecisionTree
from cliphive.serve.engine.document import Document
from cliphive.serve.engine.wire import Wire
from cliphive.serve.environment import dotenv_loaded
from cliphive.serve.model.profiles import check_profile, load_profiles

from tests.runner.inputs.test_workbooks import opendocument
from tests.support.damage import damaged, wrong_types
from tests.support.paths import ROOT, TESTS
from tests.support.viewing import build_report

SEEDS = int(os.environ.get("CLIPHIVE_SEEDS", "60"))
RELEASED = TESTS / "data" / "released-v1"

QUESTIONS = {
    "observation_rules": ["Say what you see."],
    "questions": [
        {"question_id": "sky", "text": "What falls?", "values": ["rain", "snow"], "start": 1, "end": 2.5},
        {"question_id": "lanes", "text": "How many?", "values": {"1": "one", "2": "two"}, "clip": "006"},
        {
            "question_id": "move",
            "text_self": "What do we do?",
            "text_other": "What do they do?",
            "values": [{"code": "stop", "label": "Stops"}, {"code": "turn", "label": "Turns"}],
            "evidence": {"viewpoint": "self", "modality": "vision"},
        },
    ],
}
QUESTIONS_CSV = (
    'id,text,values,start\nsky,What falls?,"[""rain"", ""snow""]",1\nlanes,How many?,"A. 1, B. 2",0:02\n'
)
ROWS = [
    {"clip": "006", "question": "sky", "party": None, "value": "rain", "evidence": {"start": 1, "end": 2}},
    {"clip": "023", "question": "sky", "party": None, "value": "snow", "options": ["rain", "snow"]},
    {"clip": "023", "question": "move", "party": "self", "value": None, "status": "occluded"},
]
LONG_CSV = """clip,question,value,evidence,fault_share
6,sky,rain,"[1, 2.5]",30:70
23,sky,snow,"{""start"": 1}",20%
"""
WIDE_CSV = """clip,sky,move:self,contact_t,ego_lane,box_x0,box_y0,box_x1,box_y1
6,rain,stop,2.5,1,1,2,30,40
23,snow,turn
"""
CLIP_GOLD = {
    "video_id": "006",
    "gold_leaf": "차43-3",
    "fault_share": [30, 70],
    "equivalent_charts": ["차43-2"],
    "layer2_exclude": False,
    "scene": {
        "contact_t": 2,
        "entities": [{"id": "B", "boxes": [{"t": 1, "x0": 1, "y0": 1, "x1": 9, "y1": 9}]}],
    },
    "answers": [{"question_id": "move", "party": "other", "value": "turn", "evidence_start": 3}],
}
KEYED = {"006": {"sky": "rain", "move": {"self": "stop", "other": "(B)"}}, "023": {"sky": {"answer": "snow"}}}
COLUMNS = {
    "clip": "clip|data.video",
    "clip_prefix": r"x{1,2}/",
    "layout": "{clip}.{question}",
    "only": {"question": "sky"},
}
RULEBOOK = {
    "eager": ["sky"],
    "questions": [
        {"question_id": "sky", "text": {"en": "What falls?"}, "values": ["rain", "snow"], "gate": ["rain"]},
        {"question_id": "move", "subject": "party", "text": "{vehicle}?", "values": {"stop": "", "turn": ""}},
        {
            "question_id": "side",
            "subject": "relation",
            "text": "Where?",
            "values": ["left", "right"],
            "flip_map": {"left": "right", "right": "left"},
            "precondition": "move(any)!=stop",
        },
    ],
    "charts": [
        {"chart": "a", "ratio": [30, 70], "when": ["any_of[move(A)=stop, side=left]"], "priority": 1},
        {"chart": "b", "ratio": [0, 100], "when": "move(B)=turn|stop"},
    ],
}
ENGINE = {
    "ledger": {"data_version": "1", "eager": ["sky"], **QUESTIONS},
    "reply": {
        "state": "confirmed",
        "chart": {"id": "a"},
        "ratio": [30, 70],
        "candidates": ["a", {"id": "b"}],
        "next": {"question_id": "move", "party": "self"},
        "likely": ["sky"],
    },
}
PROFILE = """extends = "qwen3-vl-8b"
matches = ["my-[a-z]*"]
max_tokens = 512
vllm_args = ["--limit-mm-per-prompt", '{"video": 1}']
extra_body = { top_k = 20 }
"""
DOTENV = "export A=1\nB=\"${A}\\n2\" # two\n'C'='3'\nD=${E:-4}\n"


def as_toml(data, *, top=True):
    if isinstance(data, dict):
        pairs = [f"{json.dumps(k)} = {as_toml(v, top=False)}" for k, v in data.items() if v is not None]
        return "\n".join(pairs) if top else f"{{{', '.join(pairs)}}}"
    if isinstance(data, list):
        return f"[{', '.join(as_toml(each, top=False) for each in data)}]"
    return str(data) if isinstance(data, float) else json.dumps(data)


def spoiled(data, suffix, seed):
    """Odd seeds keep the syntax sound, and so get further."""
    if seed % 2 and suffix == ".toml":
        return as_toml(wrong_types(tomllib.loads(data.decode()), seed)).encode()
    if seed % 2 and suffix == ".json":
        return json.dumps(wrong_types(json.loads(data), seed)).encode()
    if seed % 2 and suffix == ".jsonl":
        lines = data.splitlines()
        lines[seed // 2 % len(lines)] = spoiled(lines[seed // 2 % len(lines)], ".json", seed)
        return b"\n".join([*lines, b""])
    if seed % 4 and suffix in (".xlsx", ".ods"):
        copy = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(copy, "w") as new:
            for name in old.namelist():
                is_sheet = name.endswith(("sheet1.xml", "content.xml"))
                new.writestr(name, damaged(old.read(name), seed) if is_sheet else old.read(name))
        return copy.getvalue()
    return damaged(data, seed)


def survives(path, read, seeds=SEEDS):
    read(path)
    data, outcomes = path.read_bytes(), Counter()
    for seed in range(seeds):
        path.write_bytes(spoiled(data, path.suffix, seed))
        try:
            read(path)
            outcomes["read"] += 1
        except CliphiveError as error:
            str(error).encode()
            outcomes["refused"] += 1
        except Exception as error:
            *_, frame = traceback.extract_tb(error.__traceback__)
            outcomes[f"{type(error).__name__} at {frame.filename}:{frame.lineno}, with the seed"] = seed
    print(path.name, dict(outcomes))
    assert outcomes.keys() <= {"read", "refused"}


def saved(name, content):
    if not isinstance(content, str):
        content = "\n".join(map(json.dumps, content)) if name.endswith(".jsonl") else json.dumps(content)
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(content)
    return Path(name)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved("sound/gold.json", ROWS)
    saved("sound/questions.json", QUESTIONS)


def read_questions(path):
    msgspec.json.encode(load_questions(path, known=Known(["006", "023"])))


def read_gold(path):
    path = path.parent if path.parent.name == "gold" else path
    with suppress(CliphiveError):
        load_gold(path)
    load_gold(path, known=Known(["006", "023"], load_questions(Path("sound/questions.json")).questions))


def read_answers(path):
    to_json(score(path, "sound/gold.json"))


def read_rulebook(path):
    engine = load_engine(path)
    first = {
        item: question.options[0].code for question in engine.snapshot.questions for item in question.items
    }
    DecisionTree(engine.snapshot, engine.decide).walk(first)


def read_engine(path):
    try:
        data = msgspec.json.decode(path.read_bytes(), type=dict)
    except (ValueError, RecursionError):
        return  # the transport refuses what is not JSON
    mapping = EngineMapping()
    wire = Wire(mapping, Document(data.get("ledger"), "the questions", mapping.ledger), None)
    wire.request([Submission(question=q.id, value=q.options[0].code) for q in wire.ledger.questions])
    msgspec.json.encode(wire.verdict(Document(data.get("reply"), "the reply", mapping.reply)))


def read_dotenv(_):
    with dotenv_loaded():
        pass


FILES = {
    "questions.json": (QUESTIONS, read_questions),
    "questions.csv": (QUESTIONS_CSV, read_questions),
    "gold.json": (ROWS, read_gold),
    "gold.jsonl": (ROWS, read_gold),
    "gold.csv": (LONG_CSV, read_gold),
    "wide.csv": (WIDE_CSV, read_gold),
    "gold/006.json": (CLIP_GOLD, read_gold),
    "answers.json": (KEYED, read_answers),
    "answers.jsonl": (ROWS, read_answers),
    "answers.csv": (LONG_CSV.replace("fault_share", "confidence"), read_answers),
    "ids.json": ({"ids": ["006", 23]}, lambda path: select_clips(["006", "023"], str(path), "here")),
    "ids.txt": ("6, 23 # two\n006.mp4\n", lambda path: select_clips(["006", "023"], str(path), "here")),
    "columns.json": (COLUMNS, lambda path: load_gold(Path("sound/gold.json"), load_columns(path))),
    "rulebook.json": (RULEBOOK, read_rulebook),
    "rulebook.toml": (SAMPLE_RULEBOOK.read_text(), read_rulebook),
    "profile.toml": (PROFILE, lambda path: check_profile(*load_profiles("my-model", str(path)))),
    "rules.toml": (DEFAULT_RULES.read_text(), lambda path: load_rules(str(path), read_text)),
    "experiment.toml": (
        (ROOT / "runner/builtin/probe12.toml").read_text(),
        Experiment.load,
    ),
    "engine.json": (ENGINE, read_engine),
    ".env": (DOTENV, read_dotenv),
}


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_read_or_refused(name):
    content, read = FILES[name]
    survives(saved(name, content), read)


def test_half_a_character_in_a_cells_list_is_mended():
    (question,) = load_questions(saved("q.csv", 'id,text,values\nq,What?,"[""a\\ud800"", ""b""]"')).questions
    assert [option.code for option in question.options] == ["a?", "b"]


@pytest.mark.parametrize("digits", [20, 5000])
def test_a_huge_count_in_a_clip_prefix_is_refused(digits):
    columns = load_columns(saved("c.json", {"clip_prefix": f"x{{{'9' * digits}}}"}))
    with pytest.raises(CliphiveError, match="`clip_prefix` is no regular expression"):
        load_gold(Path("sound/gold.json"), columns)


@pytest.mark.parametrize("name", ["book.xlsx", "book.ods"])
def test_a_damaged_workbook_is_read_or_refused(tmp_path, name):
    rows = [["clip", "question", "value"], [6, "sky", "rain"], [23, "sky", "snow"]]
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save("book.xlsx")
    opendocument(tmp_path, rows)
    survives(tmp_path / name, load_gold, SEEDS // 8)


@pytest.mark.parametrize("name", ["manifest.json", "records/0-of-1.jsonl"])
def test_a_damaged_run_is_read_or_refused(tmp_path, name):
    run, gold = Path(shutil.copytree(RELEASED / "finished", tmp_path / "run")), RELEASED / "charts.csv"

    def read(_):
        read_run(run)
        result = score(run, gold)
        to_json(result), to_markdown(score_blocks(result, details=True))
        to_json(compare(run, RELEASED / "finished", gold=gold))
        report = build_report([run], gold=gold)
        report.timeline(0), [report.clip(id) for id in report.ids]

    survives(run / name, read, SEEDS // 2)
