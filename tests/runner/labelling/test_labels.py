"""What labels do to gold, with no browser."""

import json
import os
import shutil
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import openpyxl
import pytest

from cliphive.contracts.errors import SetupError
from cliphive.contracts.gold import Columns
from cliphive.contracts.questions import Option, Question
from cliphive.runner.experiment import BUILTIN
from cliphive.runner.inputs import Known, kept_gold, load_gold, load_questions
from cliphive.runner.inputs.engines import SAMPLE_RULEBOOK, load_engine
from cliphive.runner.inputs.kept_gold import kept_base
from cliphive.runner.inputs.label_files import AnswerLabel, ChartLabel, ContactLabel, RemarkLabel
from cliphive.runner.labelling.editor import Editor
from cliphive.runner.labelling.store import Store, make_labels_folder
from cliphive.runner.scoring.judge import Judge
from cliphive.serve.engine import DecisionTree

from ...support.samples import edited_gold

DIRECTION = "q_travel_direction_relation"
QUESTIONS = [
    Question(id="weather", text="What falls?", options=(Option(code="rain"), Option(code="snow"))),
    Question(id="light", text="Is it day?", options=(Option(code="day"), Option(code="unknown"))),
]


def store_of(gold, known, labeler, columns=None):
    store = Store(gold, lambda: kept_base(gold, columns or Columns(), known), known, labeler)
    make_labels_folder(gold)
    store.refresh()
    return store


def plain(gold, labeler="kim", clips=("006", "007"), columns=None):
    """An editor for questions with no charts."""
    store = store_of(gold, Known(clips, QUESTIONS), labeler, columns)
    return Editor(store, None, (), {}, "en")


def led(gold, language="en"):
    """An editor for the sample clips, engine and tags."""
    engine, tags = load_engine(SAMPLE_RULEBOOK, language), load_questions(BUILTIN / "probe12-tags.json")
    tree = DecisionTree(engine.snapshot, engine.decide)
    clips = [f"s{n:02}" for n in range(1, 13)]
    store = store_of(gold, Known(clips, tree.ledger.questions + tags.questions, charts=tree.charts), "kim")
    return Editor(store, tree, {tag.id for tag in tags.questions}, {}, language)


def give(editor, clip, label):
    editor.store.refresh()
    editor.change(clip, editor.editable(clip).version, label)
    return editor.editable(clip)


def answer(editor, clip, question, value, party=None):
    return give(editor, clip, AnswerLabel(question_id=question, party=party, value=value))


def undo(editor, clip):
    editor.store.refresh()
    editor.store.undo(clip, editor.editable(clip).version)


def said(gold, *arguments):
    clips = load_gold(gold, *arguments).clips
    return {(name, row.question): row.value or row.status for name in clips for row in clips[name].answers}


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def judged(gold, clip="s01"):
    """How ``score`` sees the clip, given the samples' own gold as answers."""
    rows = [row for each in load_gold(BUILTIN / "gold").clips.values() for row in each.answers]
    lines = [
        f"{r.clip},{r.question},{r.party or ''},{r.value or r.status}" for r in rows if r.asked_by != "tag"
    ]
    (answers := gold.parent / "answers.csv").write_text("\n".join(["clip,question,party,value", *lines]))
    with Judge([answers], gold, engine="sample") as judge:
        return judge.read(answers).clips[clip]


def answer_as_the_sample(editor, clip):
    """Yields after each answer that the editor asks for."""
    truth = {
        (r.question, r.party): r.value or r.status for r in load_gold(BUILTIN / "gold").clips[clip].answers
    }
    while line := next((line for line in editor.editable(clip).asked if line.answer is None), None):
        yield answer(editor, clip, line.question, truth[line.question, line.party], line.party)


def test_the_engine_leads_to_the_chart_and_a_half_labelled_clip_has_no_verdict_to_meet(tmp_path):
    editor = led(gold := tmp_path / "gold")
    assert [line.question for line in editor.editable("s01").asked][:2] == [DIRECTION, "light"]
    for shown in answer_as_the_sample(editor, "s01"):  # noqa: B007
        clip = judged(gold)
        assert (clip.excluded, clip.target.chart, editor.is_labelled("s01")) == (None, None, False)
    assert (shown.verdict.chart, shown.needs_chart) == ("차41-1", True)
    assert len(shown.asked) < len(shown.others)
    give(editor, "s01", ChartLabel(chart="차41-1", fault_share=100))
    clip = judged(gold)
    assert (clip.target.chart, clip.target.share, clip.gold.reviewed) == ("차41-1", 100, False)
    assert {row.question for row in clip.gold.answers if row.asked_by == "tag"} == set(editor.tags)
    assert editor.is_labelled("s01")


@pytest.mark.parametrize(
    ("question", "value"),
    [(DIRECTION, "opposite"), ("q_relative_position", "ahead")],
    ids=["lost", "reversed"],
)
def test_an_answer_that_loses_the_chart_withdraws_it_until_undone(tmp_path, question, value):
    shutil.copytree(BUILTIN / "gold", gold := tmp_path / "gold")
    before, editor = load_gold(gold), led(gold)
    assert answer(editor, "s01", "q_counterpart_type", "motorcycle").chart == "차41-1"
    shown = answer(editor, "s01", question, value)
    if question != DIRECTION:  # the engine now asks of the other party
        shown = next(iter(answer_as_the_sample(editor, "s01")), shown)
    clip = judged(gold)
    assert (shown.needs_chart, clip.excluded, clip.gold.chart, clip.gold.fault_share) == (
        True,
        None,
        None,
        None,
    )
    while editor.editable("s01").can_undo:
        undo(editor, "s01")
    assert load_gold(gold) == before


def test_after_any_change_of_answer_a_chart_stands_only_if_the_engine_still_has_all_that_it_needs(tmp_path):
    editor, reopened = led(tmp_path / "gold"), 0
    list(answer_as_the_sample(editor, "s01"))
    for line in give(editor, "s01", ChartLabel(chart="차41-1", fault_share=100)).asked[2:5]:
        for choice in line.choices[:-3]:
            shown = answer(editor, "s01", line.question, choice.code, line.party)
            walk = editor.tree.walk(
                {r.item: r.value or r.status for r in editor.store.clip("s01").gold.answers}
            )
            if walk.unanswered and walk.verdict.state != "confirmed":
                reopened += "차41-1" in walk.verdict.candidates
                assert shown.chart is None
            undo(editor, "s01")
    assert reopened


def test_with_an_engine_that_cannot_be_asked_any_changed_answer_withdraws_the_chart(tmp_path):
    sample = led(edited_gold(tmp_path / "gold", s02={"review_leaf": "차43-2"}))
    editor = Editor(sample.store, None, sample.tags, {}, "en")
    assert answer(editor, "s01", "light", "night").chart == "차41-1"  # a tag
    assert answer(editor, "s01", DIRECTION, "same").chart == "차41-1"  # as it was
    assert answer(editor, "s01", DIRECTION, "opposite").chart is None
    assert judged(tmp_path / "gold").target.chart is None
    undo(editor, "s01")
    assert editor.editable("s01").chart == "차41-1"
    assert answer(editor, "s02", DIRECTION, "opposite").chart == "차43-2"


def test_a_corrected_chart_stands_whatever_the_answers_give_and_has_no_other_charts_share(tmp_path):
    shutil.copytree(BUILTIN / "gold", gold := tmp_path / "gold")
    editor = led(gold)
    give(editor, "s01", ChartLabel(chart="차43-2"))
    answer(editor, "s01", DIRECTION, "crossing")
    clip = judged(gold)
    assert (clip.excluded, clip.target.chart, clip.target.share) == (None, "차43-2", None)
    assert editor.is_labelled("s01")


def test_a_later_review_outranks_the_engines_chart_until_a_labeler_has_seen_it(tmp_path):
    editor = led(gold := tmp_path / "gold")
    list(answer_as_the_sample(editor, "s01"))
    give(editor, "s01", confirmed := ChartLabel(chart="차41-1", fault_share=100))
    review = [{"video_id": "s01", "review_leaf": "차43-2", "fault_share": 30}]
    (gold / "gold_review_annotations.json").write_text(json.dumps(review))
    assert (judged(gold).target.chart, judged(gold).target.share) == ("차43-2", 30)
    give(editor, "s01", confirmed)
    assert (judged(gold).target.chart, judged(gold).target.share) == ("차41-1", 100)


def test_no_chart_finishes_a_clip_until_its_verdict_changes(tmp_path):
    editor = led(tmp_path / "gold")
    assert answer(editor, "s01", DIRECTION, "opposite").verdict.state == "out_of_scope"
    assert not give(editor, "s01", ChartLabel()).needs_chart
    assert answer(editor, "s01", DIRECTION, "same").needs_chart


@pytest.mark.parametrize("language", ["en", "ko"])
def test_abstentions_mean_what_the_prompt_says(command, tmp_path, language):
    prompt = command(
        "prompt", "probe12", f"--language={language}", "--model=other", f"--question={DIRECTION}"
    )
    line = led(tmp_path / "gold", language).editable("s01").asked[0]
    assert sum(choice.abstains for choice in line.choices) == 4
    for text in (line.text, *(f"{choice.code}: {choice.label}" for choice in line.choices)):
        assert text in " ".join(prompt.out.split()), prompt.err


def test_labels_outrank_every_file_of_a_folder_and_change_none(tmp_path):
    data = tmp_path / "data"
    weather = [{"question_id": "weather", "value": "rain"}, {"question_id": "light", "value": "day"}]
    for name in ("gold/006__A", "gold/006", "gold_reviewed/006", "gold_review_annotations"):
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        scene = {"contact_t": 1, "ego_lane": 2}
        (data / f"{name}.json").write_text(
            json.dumps({"video_id": "006", "answers": weather, "scene": scene})
        )
    before, editor = files_in(data), plain(data, "A")
    answer(editor, "006", "weather", "snow")
    give(editor, "006", ContactLabel(contact_t=4.2))
    for gold in (data, data / "gold"):
        assert said(gold) == {("006", "weather"): "snow", ("006", "light"): "day"}
        scene = load_gold(gold).clips["006"].scene
        assert (scene.contact_t, scene.ego_lane) == (4.2, 2)
    assert before.items() <= files_in(data).items()


def test_a_labelers_file_of_the_users_own_is_still_read_only_when_chosen(tmp_path):
    for name, value in (("006__kim", "rain"), ("007", "snow")):
        content = {"video_id": name[:3], "answers": [{"question_id": "weather", "value": value}]}
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    answer(plain(tmp_path), "006", "light", "day")
    assert said(tmp_path) == {("006", "light"): "day", ("007", "weather"): "snow"}


def test_a_label_file_is_an_ordinary_gold_file_too(tmp_path):
    editor = led(gold := tmp_path / "gold")
    list(answer_as_the_sample(editor, "s01"))
    give(editor, "s01", AnswerLabel(question_id="light", value="occluded", evidence_start=1, evidence_end=2))
    for label in (
        ChartLabel(chart="차43-2", fault_share=30),
        ContactLabel(contact_t=5),
        RemarkLabel(remark="비"),
    ):
        give(editor, "s01", label)
    copy = shutil.copy(gold / "cliphive-labels" / "s01__kim.json", tmp_path / "s01.json")
    alone, labelled = (load_gold(path, None, editor.store.known) for path in (copy, gold))
    assert (alone.version, alone.clips["s01"].remark) == (labelled.version, "비")


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_gold_that_is_one_file_is_corrected_beside_it_whatever_its_columns(tmp_path, monkeypatch, suffix):
    rows = [("영상", "weather_gt", "light_gt"), (6, "A", "A"), (7, "B", "A")]
    if (gold := tmp_path / f"gold{suffix}").suffix == ".csv":
        gold.write_text("\n".join(",".join(map(str, row)) for row in rows))
    else:
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(gold)
    monkeypatch.setattr(kept_gold, "WORTH_KEEPING", 1)
    columns, before = Columns(clip="영상", value="{question}_gt", spelling="letter"), gold.read_bytes()
    editor = plain(gold, columns=columns)
    first = kept_gold.kept_gold(gold, columns, editor.store.known)
    answer(editor, "006", "weather", "snow")
    answer(editor, "007", "light", None)
    kept = kept_gold.kept_gold(gold, columns, editor.store.known)
    assert (kept, gold.read_bytes()) == (load_gold(gold, columns, editor.store.known), before)
    assert kept.version != first.version
    assert said(gold, columns, editor.store.known) == {
        ("006", "weather"): "snow",
        ("006", "light"): "day",
        ("007", "weather"): "snow",
    }


@pytest.mark.parametrize(
    ("header", "row", "rain", "snow", "spelling"),
    [
        ("clip,question,{}", "{},weather,{}", "비", "눈", None),
        ("clip,question,{}", "{},weather,{}", "A", "B", "letter"),
        ("clip,question,{}", "{},weather,{}", "0", "1", "index"),
        ("clip,question,option_a,option_b,{}", "{},weather,눈,비,{}", "B", "A", None),
        ("clip,{}", "{},{}", "rain", "snow", None),
    ],
    ids=["texts", "letters", "indexes", "its own options", "no question ids"],
)
def test_a_file_of_answers_is_scored_against_a_label_however_gold_names_options(
    tmp_path, header, row, rain, snow, spelling
):
    for name, values in (("gold", (rain, rain, snow)), ("prediction", (snow, rain, snow))):
        rows = [row.format(f"00{n}", value) for n, value in enumerate(values)]
        (tmp_path / f"{name}.csv").write_text("\n".join([header.format(name), *rows]), "utf-8")
    options = Option(code="rain", label="비"), Option(code="snow", label="눈")
    known = Known(["000", "001", "002"], [Question(id="weather", text="?", options=options)])
    store = store_of(gold := tmp_path / "gold.csv", known, "kim", columns := Columns(spelling=spelling))
    answer(Editor(store, None, (), {}, "en"), "000", "weather", "snow")
    with Judge([answers := tmp_path / "prediction.csv"], gold, columns) as judge:
        clips = judge.read(answers).clips.values()
    assert [([each.state for each in clip.answers], clip.absent) for clip in clips] == [(["correct"], {})] * 3


def test_a_correction_finds_its_clip_where_nothing_lists_the_clips(tmp_path):
    (gold := tmp_path / "gold.csv").write_text("clip,question,value\n006.mp4,Weather,rain\n")
    answer(plain(gold), "006", "weather", "snow")
    assert said(gold) == {("006.mp4", "Weather"): "snow"}


def test_a_label_is_not_taken_for_that_of_a_namesake_in_another_folder(tmp_path):
    (tmp_path / "1.mp4").touch()
    answer(plain(gold := tmp_path / "gold", clips=["1", "crash/1"]), "1", "weather", "snow")
    assert said(gold, None, Known(["crash/1"], folder=tmp_path)) == {("1", "weather"): "snow"}
    assert said(gold, None, Known(["crash/1"], folder=tmp_path / "above")) == {("crash/1", "weather"): "snow"}


@pytest.mark.parametrize(("old", "new"), [("1", "crash/1"), ("crash/1", "1")])
def test_a_new_clips_label_leaves_its_namesakes_gold_alone_where_nothing_lists_the_clips(tmp_path, old, new):
    (gold := tmp_path / "gold.csv").write_text(f"clip,question,value\n{old},weather,rain\n")
    answer(plain(gold, clips=[old, new]), new, "weather", "snow")
    assert said(gold) == {(old, "weather"): "rain", (new, "weather"): "snow"}


def test_a_correction_finds_its_clip_though_gold_leaves_out_the_folder(tmp_path):
    (gold := tmp_path / "gold.csv").write_text("clip,question,value\n1,weather,rain\n")
    answer(plain(gold, clips=["crash/1"]), "crash/1", "weather", "snow")
    assert said(gold) == {("1", "weather"): "snow"}


@pytest.mark.parametrize("name", ["gold.csv", "gold"])
def test_nothing_is_made_in_the_place_of_gold_that_was_moved_away(tmp_path, name):
    if name.endswith(".csv"):
        (tmp_path / name).write_text("clip,question,value\n006,weather,rain\n")
    editor = plain(gold := tmp_path / name)
    version = editor.editable("007").version
    gold.rename(tmp_path / "away")
    with pytest.raises(SetupError, match=f"{name} does not exist"):
        editor.change("007", version, AnswerLabel(question_id="weather", value="snow"))
    assert not gold.exists()


def test_a_label_file_that_only_removes_an_answer_is_an_ordinary_gold_file_too(tmp_path):
    answer(plain(tmp_path), "007", "weather", "rain")
    answer(plain(tmp_path), "006", "weather", None)
    (other := tmp_path / "other").mkdir()
    for clip in ("006", "007"):
        (tmp_path / "cliphive-labels" / f"{clip}__kim.json").rename(other / f"{clip}.json")
    assert said(other) == {("007", "weather"): "rain"}


def test_the_latest_of_two_labelers_stands_and_each_undoes_only_their_own_even_after_a_restart(tmp_path):
    for labeler, value in (("kim", "rain"), ("lee", "snow"), ("kim", "occluded")):
        shown = answer(plain(tmp_path, labeler), "006", "weather", value)
        assert said(tmp_path) == {("006", "weather"): value}
    assert [(past.labeler, past.text) for past in shown.history] == [
        ("kim", "weather: snow → occluded"),
        ("lee", "weather: rain → snow"),
        ("kim", "weather: rain"),
    ]
    for labeler, left in (("kim", ["snow"]), ("lee", ["rain"]), ("kim", [])):
        undo(editor := plain(tmp_path, labeler), "006")
        assert list(said(tmp_path).values()) == left
    assert [past.undone for past in editor.editable("006").history] == [True] * 3
    with pytest.raises(SetupError, match="no change to undo"):
        undo(editor, "006")


def test_a_new_label_outranks_one_from_a_clock_that_was_ahead(tmp_path):
    answer(plain(tmp_path, "lee"), "006", "weather", "snow")
    file = json.loads((path := tmp_path / "cliphive-labels" / "006__lee.json").read_text())
    file["history"][0]["at"] = "2999-01-01T00:00:00Z"
    path.write_text(json.dumps(file))
    answer(plain(tmp_path), "006", "weather", "rain")
    assert said(tmp_path) == {("006", "weather"): "rain"}


def test_a_change_to_gold_that_was_not_seen_is_refused(tmp_path):
    (gold := tmp_path / "gold.csv").write_text("clip,question,value\n006,weather,rain\n")
    one, other = plain(gold), plain(gold)
    for elsewhere in (
        lambda: answer(other, "006", "light", "day"),
        lambda: gold.write_text("clip,question,value\n006,weather,snow\n"),
    ):
        seen = one.editable("006").version
        elsewhere()
        before = files_in(tmp_path)
        with pytest.raises(SetupError, match="changed elsewhere"):
            one.change("006", seen, RemarkLabel(remark="late"))
        with pytest.raises(SetupError, match="changed elsewhere"):
            one.store.undo("006", seen)
        assert files_in(tmp_path) == before


def test_writers_at_once_lose_no_change_that_they_were_told_was_saved(tmp_path):
    def write(number):
        editor, saved = plain(tmp_path), []
        while len(saved) < 4:
            with suppress(SetupError):  # another came first
                saved.append(give(editor, "006", RemarkLabel(remark=f"{number}.{len(saved)}")))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, range(3)))
    texts = [past.text.rpartition(" ")[2] for past in plain(tmp_path).editable("006").history]
    assert sorted(texts) == [f"{number}.{n}" for number in range(3) for n in range(4)]


def test_any_clip_id_and_labeler_stay_themselves_inside_the_folder(tmp_path):
    clips = [
        "a/b",
        "a_b",
        "../up",
        ".hidden",
        "_meta",
        "x__B",
        "6",
        "006",
        "사고 1?",
        "가" * 200,
        "~$a",
        "batch",
    ]
    editor = plain(gold := tmp_path / "gold", "../Kim Min-su", clips)
    for clip in clips:
        give(editor, clip, RemarkLabel(remark=f"={clip}\n<b>"))
    for known in (editor.store.known, None):
        remarks = {clip: each.remark for clip, each in load_gold(gold, None, known).clips.items()}
        assert remarks == {clip: f"={clip}\n<b>" for clip in clips}
    assert {path.parent for path in files_in(tmp_path)} == {gold / "cliphive-labels"}


def test_an_option_that_is_named_like_an_abstention_is_a_value(tmp_path):
    shown = answer(plain(tmp_path), "006", "light", "unknown")
    assert [choice.abstains for choice in shown.asked[1].choices] == [False, False, True, True, True]
    assert [(row.status, row.value) for row in load_gold(tmp_path).clips["006"].answers] == [
        ("observed", "unknown")
    ]


@pytest.mark.parametrize(
    ("clip", "label", "message"),
    [
        ("s13", RemarkLabel(remark="x"), "no clip 's13'"),
        ("s01", AnswerLabel(question_id="lights", value="day"), "Nobody asks 'lights'"),
        ("s01", AnswerLabel(question_id="q_maneuver", value="straight"), "Nobody asks"),
        ("s01", AnswerLabel(question_id="light", value="dusk"), "'dusk' is not a value"),
        (
            "s01",
            AnswerLabel(question_id="light", value="day", evidence_start=2, evidence_end=1),
            "ends before",
        ),
        ("s01", ChartLabel(chart="차99"), "no chart"),
        ("s01", RemarkLabel(remark="x" * 10_001), "Shorten"),
    ],
)
def test_a_label_that_does_not_fit_is_refused(tmp_path, clip, label, message):
    editor = led(tmp_path)
    with pytest.raises(SetupError, match=message):
        editor.change(clip, editor.store.clip(clip).version, label)
    assert not list(tmp_path.rglob("*.json"))


def test_a_label_that_its_question_no_longer_takes_is_skipped_with_a_note(tmp_path):
    answer(editor := plain(tmp_path), "006", "weather", "snow")
    answer(editor, "006", "light", "day")
    known = Known(["006"], [Question(id="weather", text="?", options=(Option(code="rain"),))])
    assert said(tmp_path, None, known) == {("006", "light"): "day"}
    assert "skipped: 1" in load_gold(tmp_path, None, known).notes[0]


def test_a_label_file_may_be_edited_and_a_damaged_one_is_named_and_kept(tmp_path):
    answer(editor := plain(tmp_path), "006", "weather", "snow")
    path = tmp_path / "cliphive-labels" / "006__kim.json"
    path.write_text(path.read_text().replace("snow", "rain", 1))
    assert said(tmp_path) == {("006", "weather"): "rain"}
    path.write_text('{"video_id": "006", "labeler": "kim", "contact_t": Infinity}')
    with pytest.raises(SetupError, match="contact_t"):
        load_gold(tmp_path)
    path.write_text("{")
    for attempt in (lambda: load_gold(tmp_path), lambda: answer(editor, "006", "light", "day")):
        with pytest.raises(SetupError, match=r"006__kim\.json.* not valid JSON"):
            attempt()
    assert path.read_text() == "{"


def test_a_copy_of_a_label_file_keeps_nothing_that_was_undone(tmp_path):
    answer(editor := plain(tmp_path), "006", "weather", "snow")
    shutil.copy(editor.store.folder / "006__kim.json", editor.store.folder / "006__kim copy.json")
    answer(editor, "006", "weather", "rain")
    for left in (["snow"], []):
        undo(editor, "006")
        assert list(said(tmp_path).values()) == left


def test_an_undo_puts_back_what_was_edited_or_deleted_by_hand(tmp_path):
    answer(editor := plain(tmp_path), "006", "weather", "snow")
    answer(editor, "006", "light", "day")
    file = json.loads((path := tmp_path / "cliphive-labels" / "006__kim.json").read_text())
    path.write_text(json.dumps(file | {"answers": [{"question_id": "weather", "value": "Rain"}]}))
    for question in ("weather", "light"):
        answer(editor, "006", question, "occluded")
        undo(editor, "006")
    assert said(tmp_path, None, editor.store.known) == {("006", "weather"): "rain"}


@pytest.mark.parametrize(("form", "encoding"), [("NFD", "utf-8"), ("NFC", "utf-16")])
def test_a_label_file_that_an_editor_saved_again_means_the_same(tmp_path, form, encoding):
    give(editor := led(tmp_path), "s01", ChartLabel(chart="차43-2", fault_share=30))
    before = load_gold(tmp_path, None, editor.store.known)
    text = (path := tmp_path / "cliphive-labels" / "s01__kim.json").read_text("utf-8")
    path.write_text(unicodedata.normalize(form, text).replace(": 30", ": 30.0"), encoding)
    assert load_gold(tmp_path, None, editor.store.known) == before


def test_a_label_is_synced_before_it_replaces_the_last_and_a_full_disk_loses_nothing(tmp_path, monkeypatch):
    answer(editor := plain(tmp_path), "006", "weather", "snow")

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(SetupError, match=r"Nothing was saved .*No space left"):
        answer(editor, "006", "weather", "rain")
    assert said(tmp_path) == {("006", "weather"): "snow"}


def test_the_command_refuses_gold_that_it_cannot_add_to(command, tmp_path, monkeypatch):
    os.mkfifo("pipe")
    (tmp_path / "link").symlink_to(BUILTIN / "gold")
    (tmp_path / "bad.csv").write_text("clip,question,value\ns01,light,dusk\n")
    before = files_in(BUILTIN)
    for arguments, message in {
        ("probe12",): "built-in gold",
        ("probe12", "--gold=link/new"): "built-in gold",
        ("probe12", "--gold=pipe"): "is a pipe",
        ("probe12", "--gold=new.csv"): "New gold is a folder",
        ("probe12", "--gold=bad.csv"): "'dusk' is not a value",
        ("probe12", "--gold=new", "--labeler= "): "needs a name",
        ("--clips=clips",): "Give --gold",
        ("--gold=new",): "Give --clips",
    }.items():
        outcome = command("label", *arguments)
        assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    for run in ("nosuch", BUILTIN):
        assert command("view", run, "--gold=new", "--labeler=kim").status == 2
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)  # root may write anywhere
    assert "is read-only" in command("label", "probe12", "--gold=new").err
    assert files_in(BUILTIN) == before
    assert not [*tmp_path.glob("new*"), *tmp_path.glob("*cliphive-labels")]
