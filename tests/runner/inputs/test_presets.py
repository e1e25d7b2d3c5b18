"""Each preset, on invented rows in its format."""

import csv
import io
import json

import pytest

from cliphive.contracts.errors import SetupError
from cliphive.runner import score
from cliphive.runner.inputs import Known, load_columns, load_gold, load_questions

from tests.runner.inputs.test_files import saved
from tests.runner.inputs.test_roles import pasted, put, scored


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def asked(path, clips, columns=None):
    """Each question's clip, id, group and options, and the code that the same file gives as gold."""
    ledger = load_questions(path, load_columns(columns), Known(clips))
    gold = load_gold(path, load_columns(columns), Known(clips, ledger.questions))
    truth = {(row.clip, row.question): row.value for clip in gold.clips.values() for row in clip.answers}
    return [
        (q.clip, q.id, q.group, {option.code: option.label for option in q.options}, truth[q.clip, q.id])
        for q in ledger.questions
    ]


SAID = "clip,question,value\n006,sky,rain\n006,hit,yes\n023,sky,rain\n023,hit,no\n"
LABELS = {"006": {"sky": "rain", "hit": "yes"}, "023": {"sky": "snow", "hit": "no"}}


def flat_export(labels=LABELS, video="/data/upload/7/5c0ffee5-{}.mp4", annotator=1):
    about = {"annotator": annotator, "created_at": "2025-03-01T09:00:00Z", "lead_time": 8.5}
    return [
        {"id": n, "annotation_id": 40 + n, "video": video.format(clip), **about, **choices}
        for n, (clip, choices) in enumerate(labels.items())
    ]


def full_export(labels=LABELS, annotator=1):
    def result(name, kind, value):
        return {"id": "r", "from_name": name, "to_name": "video", "type": kind, "value": {kind: value}}

    def annotation(choices, cancelled=False):
        results = [result(name, "choices", value.split("+")) for name, value in choices.items()]
        results.append(result("why", "textarea", ["wipers are on"]))
        return {
            "completed_by": annotator,
            "was_cancelled": cancelled,
            "ground_truth": False,
            "result": results,
        }

    tasks = {clip: [annotation(each), annotation({"sky": "fog"}, True)] for clip, each in labels.items()}
    return [
        {
            "id": n,
            "data": {"video": f"/data/upload/7/5c0ffee5-{clip}.mp4"},
            "annotations": each,
            "predictions": [],
        }
        for n, (clip, each) in enumerate({**tasks, "unlabelled": []}.items())
    ]


@pytest.mark.parametrize("preset", [None, "label-studio"])
@pytest.mark.parametrize(
    "export", [as_csv(flat_export()), flat_export(), full_export()], ids=["csv", "min", "full"]
)
def test_label_studio(tmp_path, export, preset):
    assert scored(tmp_path, SAID, export, preset) == (3, 4)
    assert scored(tmp_path, export, SAID, preset) == (3, 4)


@pytest.mark.parametrize("video", ["/data/local-files/?d=clips/{}.mp4", "s3://bucket/clips/{}.mp4"])
def test_label_studios_other_storages(tmp_path, video):
    assert scored(tmp_path, SAID, flat_export(video=video)) == (3, 4)


def test_label_studio_escapes_the_names_of_local_files(tmp_path):
    export = flat_export({"%EB%B9%84%201": {"sky": "rain"}}, "/data/local-files/?d={}.mp4")
    assert scored(tmp_path, "clip,question,value\n비 1,sky,rain\n", export) == (1, 1)


def test_label_studios_boxes_are_no_question(tmp_path):
    export = [row | {"box": [{"labels": ["Car"], "sequence": []}]} for row in flat_export()]
    assert scored(tmp_path, SAID, export) == (3, 4)


@pytest.mark.parametrize("export", [flat_export, full_export])
def test_annotators_who_disagree_are_chosen_between(tmp_path, export):
    both = export() + export({**LABELS, "023": {"sky": "rain", "hit": "no"}}, annotator=2)
    with pytest.raises(SetupError, match="choose among '1', '2'") as refusal:
        scored(tmp_path, SAID, both)
    assert [scored(tmp_path, SAID, both, pasted(tmp_path, refusal.value, n)) for n in (0, 1)] == [
        (3, 4),
        (4, 4),
    ]


@pytest.mark.parametrize(
    "export",
    [
        flat_export({**LABELS, "023": {"sky": {"choices": ["rain", "snow"]}}}),
        full_export({**LABELS, "023": {"sky": "rain+snow"}}),
    ],
)
def test_several_choices_in_one_annotation_are_refused(tmp_path, export):
    with pytest.raises(SetupError, match=r"entry 2.*holds several values"):
        scored(tmp_path, SAID, export)


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_a_hugging_face_folder_names_videos_from_its_own_folder(tmp_path, name):
    rows = [{"file_name": f"{n}.mp4", "question": "Wet?", "choices": "yes|no", "label": "no"} for n in (1, 2)]
    for row in rows:
        saved(tmp_path, f"test/{row['file_name']}", b"")
    content = as_csv(rows) if name.endswith("csv") else "\n".join(map(json.dumps, rows))
    path = saved(tmp_path, f"test/{name}", content)
    assert asked(path, ["train/1", "test/1", "test/2"]) == [
        (clip, "Wet?", "", {"yes": "", "no": ""}, "no") for clip in ("test/1", "test/2")
    ]
    items = score(put(tmp_path, "answers", "file_name,pred\n1.mp4,no\n2.mp4,yes\n"), path).items
    assert (items.correct, items.total) == (1, 2)


def test_a_hugging_face_folder_with_a_column_a_label(tmp_path):
    metadata = "file_name,time_of_event,sky,scene\n006.mp4,3.5,rain,Urban\n023.mp4,,snow,Rural\n"
    assert scored(tmp_path, SAID, metadata) == (1, 2)


MME_VIDEO = {"video_id": "014", "duration": "short", "domain": "Life Record", "sub_category": "Travel"}
MME_QUESTIONS = [
    {
        "question_id": f"014-{n}",
        "task_type": "Counting",
        "question": f"How many {what} pass?",
        "options": ["A. 3.", "B. 1.", "C. 2.", "D. 4."],
        "answer": answer,
    }
    for n, what, answer in ((1, "vans", "A"), (2, "trams", "C"))
]
MME_FLAT = [MME_VIDEO | {"videoID": "xY_z-01", "url": "https://example.org/v"} | q for q in MME_QUESTIONS]
MME_NESTED = [MME_VIDEO | {"questions": [q | {"response": "The best answer is A."} for q in MME_QUESTIONS]}]


@pytest.mark.parametrize(
    ("content", "clip"),
    [(MME_FLAT, "014"), (MME_FLAT, "xY_z-01"), (as_csv(MME_FLAT), "014"), (MME_NESTED, "014")],
)
@pytest.mark.parametrize("preset", [None, "video-mme"])
def test_video_mme(tmp_path, content, clip, preset):
    options = {"A": "3.", "B": "1.", "C": "2.", "D": "4."}
    assert asked(put(tmp_path, "mme", content), [clip], preset) == [
        (clip, "014-1", "Counting", options, "A"),
        (clip, "014-2", "Counting", options, "C"),
    ]
    answers = f"video,question_id,pred\n{clip},014-1,(A)\n{clip},014-2,B\n"
    assert scored(tmp_path, answers, content, preset) == (1, 2)
    assert scored(tmp_path, MME_NESTED, content, preset) == (1, 2)


def test_a_benchmark_is_not_scored_against_itself(tmp_path):
    with pytest.raises(SetupError, match="could be the model's answer"):
        scored(tmp_path, MME_FLAT, MME_FLAT)


MVBENCH = [
    {"video": "k1.mp4", "question": "How many stop?", "candidates": ["3", "1", "2"], "answer": "1"},
    {"video": "k2.mp4", "question": "Which sign?", "candidates": ["P", "A", "Stop"], "answer": "A"},
]


def test_mvbench(tmp_path):
    assert asked(put(tmp_path, "task", MVBENCH), ["k1", "k2"]) == [
        ("k1", "How many stop?", "", {"A": "3", "B": "1", "C": "2"}, "B"),
        ("k2", "Which sign?", "", {"A": "P", "B": "A", "C": "Stop"}, "B"),
    ]
    results = [row | {"pred": reply} for row, reply in zip(MVBENCH, ["(B) 1", "(C)"], strict=True)]
    assert scored(tmp_path, results, MVBENCH) == (1, 2)
    assert scored(tmp_path, "video,pred\nk1,B\nk2,B\n", MVBENCH) == (2, 2)


def test_mvbenchs_segments_are_parts_of_their_clips(tmp_path):
    rows = [MVBENCH[0] | {"start": 0, "end": 6.5}]
    assert scored(tmp_path, "video,pred\nk1,B\n", rows) == (1, 1)
    (question,) = load_questions(put(tmp_path, "task", rows)).questions
    assert (question.start, question.end) == (None, 6.5)
    with pytest.raises(SetupError, match="Put `end` after `start`"):
        load_questions(put(tmp_path, "task", [rows[0] | {"start": 7}]))


def test_egoschema(tmp_path):
    rows = [
        {"q_uid": uid, "google_drive_id": f"g{uid}", "question": "What is made?"}
        | {f"option {n}": f"dish {n}" for n in range(5)}
        for uid in ("0a-1f", "7c-9e")
    ]
    truth = {"0a-1f": 4, "7c-9e": 0}
    ledger = load_questions(put(tmp_path, "questions", rows), known=Known(truth))
    assert [(q.clip, q.text, q.options[4].code, q.options[4].label) for q in ledger.questions] == [
        (uid, "What is made?", "4", "dish 4") for uid in truth
    ]
    gold = load_gold(put(tmp_path, "subset", truth), known=Known(truth, ledger.questions))
    assert [(row.question, row.value) for clip in gold.clips.values() for row in clip.answers] == [
        ("What is made?", "4"),
        ("What is made?", "0"),
    ]
    assert scored(tmp_path, "q_uid,answer\n0a-1f,4\n7c-9e,4\n", truth) == (1, 2)
    assert scored(tmp_path, dict.fromkeys(truth, 0), [r | {"answer": truth[r["q_uid"]]} for r in rows]) == (
        1,
        2,
    )


def test_vru_accident(tmp_path):
    def videos(**more):
        question = {"question": "What light?", "options": "A. dim, wet dusk, B.noon, C. night", **more}
        return {
            f"./VRU_videos/{source}/VRU_9.mp4": {"weather and light": question | {"GT": truth}}
            for source, truth in (("EAST", "A"), ("WEST", "C"))
        }

    options = {"A": "dim, wet dusk", "B": "noon", "C": "night"}
    assert asked(put(tmp_path, "annotation", videos()), ["EAST/VRU_9", "WEST/VRU_9"]) == [
        ("EAST/VRU_9", "weather and light", "", options, "A"),
        ("WEST/VRU_9", "weather and light", "", options, "C"),
    ]
    assert scored(tmp_path, videos(pred="C"), videos()) == (1, 2)
    assert scored(tmp_path, videos(pred="B"), videos(pred="B"), "vru-accident") == (0, 2)


def test_nextqa(tmp_path):
    table = (
        "video,frame_count,width,height,question,answer,qid,type,a0,a1,a2,a3,a4\n"
        "501,90,640,480,how many ride,1,0,DC,3,2,1,0,4\n"
        "501,90,640,480,why wait,4,1,CW,rain,a dog,ice,fog,red light\n"
    )
    assert [(row[1], row[2], row[3][row[4]]) for row in asked(put(tmp_path, "val", table), ["501"])] == [
        ("0", "descriptive", "2"),
        ("1", "causal", "red light"),
    ]
    predictions = {"501_0": {"prediction": 1, "answer": 1}, "501_1": {"prediction": 2, "answer": 4}}
    assert scored(tmp_path, predictions, table) == (1, 2)
    assert scored(tmp_path, predictions, predictions) == (1, 2)
