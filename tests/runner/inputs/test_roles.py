"""Which column is what, how values are spelled, and that a refusal's lines settle it."""

import csv
import io
import json
import re

import pytest

from cliphive.contracts.errors import SetupError
from cliphive.runner import score
from cliphive.runner.inputs import Known, load_columns, load_gold, load_questions

from tests.runner.inputs.test_files import saved

TRUTH = ["rain", "snow", "snow", "hail"]
MODEL = ["rain", "rain", "hail", "rain"]


def table(**columns):
    """Four clips, each asked about the weather, with these columns."""
    text = io.StringIO()
    rows = [(f"c{n}", "weather", *cells) for n, cells in enumerate(zip(*columns.values(), strict=True))]
    csv.writer(text).writerows([("clip", "question", *columns), *rows])
    return text.getvalue()


GOLD = table(value=TRUTH)


def put(folder, stem, content):
    """Text as CSV, and anything else as JSON."""
    if isinstance(content, str):
        return saved(folder, f"{stem}.csv", content)
    return saved(folder, f"{stem}.json", json.dumps(content))


def scored(folder, answers, gold, columns=None):
    items = score(put(folder, "answers", answers), put(folder, "gold", gold), columns=columns).items
    return items.correct, items.total


def pasted(folder, error, choice=0):
    """A refusal's lines as a file for --columns, with the chosen one left standing."""
    lines = str(error).partition("\n[columns]\n")[2].splitlines()
    assert all(line.startswith("# ") for line in lines[1:])
    return saved(folder, "columns.toml", "[columns]\n" + lines[choice].removeprefix("# "))


def questions(folder, content, columns=None):
    ledger = load_questions(put(folder, "questions", content), load_columns(columns))
    return {each.id: [option.label or option.code for option in each.options] for each in ledger.questions}


@pytest.mark.parametrize(
    ("model", "truth"),
    [
        ("answer", "gt"),
        ("value", "ground_truth"),
        ("value", "target"),
        ("pred", "answer"),
        ("response", "label"),
    ],
)
def test_the_truth_beside_the_answers_is_not_scored(tmp_path, model, truth):
    assert scored(tmp_path, table(**{truth: TRUTH, model: MODEL}), GOLD) == (1, 4)


def test_one_file_may_be_both_answers_and_gold(tmp_path):
    results = table(answer=TRUTH, prediction=MODEL)
    assert scored(tmp_path, results, results) == (1, 4)


def test_a_perfect_model_is_scored(tmp_path):
    assert scored(tmp_path, table(answer=TRUTH, gt=TRUTH, reason=["I saw it fall"] * 4), GOLD) == (4, 4)


COUNTS = "video,qid,question,option1,option2,option3,answer\nc0,a,Cars?,2,3,4,3\nc1,a,Cars?,3,1,2,1\n"
COLOURS = "video,qid,question,a0,a1,a2,answer\nc0,a,Hue?,red,blue,grey,{}\nc1,a,Hue?,red,tan,grey,{}\n"
HIDDEN = table(value=[*TRUTH[:3], "occluded"])
WIDE = "clip,weather,light\nc0,rain,day\nc1,snow,night\n"


@pytest.mark.parametrize(
    ("answers", "gold", "choice", "right"),
    [
        pytest.param(table(answer=TRUTH, output=MODEL), GOLD, 1, (1, 4), id="unknown name"),
        pytest.param(table(answer=TRUTH, comment=MODEL), GOLD, 1, (1, 4), id="bookkeeping name"),
        pytest.param(
            table(answer=TRUTH, output=["It pours down"] * 2 + ["snow", "rain"]), GOLD, 1, (1, 4), id="prose"
        ),
        pytest.param(table(answer=MODEL, label=TRUTH), GOLD, 0, (1, 4), id="two vague names"),
        pytest.param(table(pred=MODEL, response=TRUTH), GOLD, 0, (1, 4), id="two models"),
        pytest.param(table(prediction=["snow"] * 4, gpt=MODEL), GOLD, 1, (1, 4), id="prediction's rival"),
        pytest.param(table(value=["snow"] * 4, gpt=MODEL), GOLD, 1, (1, 4), id="value's rival"),
        pytest.param(table(pred=MODEL), table(answer=MODEL, correct=TRUTH), 1, (1, 4), id="gold's rival"),
        pytest.param(table(pred=MODEL), table(gt=MODEL, revised=TRUTH), 1, (1, 4), id="gt's rival"),
        pytest.param(table(pred=MODEL), table(value=MODEL, revised=TRUTH), 1, (1, 4), id="revised gold"),
        pytest.param(table(pred=["A", "B", "C", "A bus"]), table(value="ABCD"), 0, (3, 4), id="as text"),
        pytest.param(table(pred=["0", "1", "2", "two"]), table(value="0123"), 0, (3, 4), id="number's text"),
        pytest.param(table(pred=[*TRUTH[:3], "C"]), GOLD, 0, (3, 4), id="option's letter"),
        pytest.param(table(pred=[*TRUTH[:3], "unknown"]), HIDDEN, 0, (4, 4), id="two abstentions"),
        pytest.param(table(pred=[*TRUTH[:3], ""]), HIDDEN, 0, (4, 4), id="a blank for an abstention"),
        pytest.param(table(pred=MODEL), table(answer=MODEL, gt=TRUTH), 1, (1, 4), id="gold twice"),
        pytest.param("clip,pred\nc0,1\nc1,1\n", "id,target\nc0,1\nc1,0\n", 0, (1, 2), id="no clip column"),
        pytest.param(table(pred="0133"), table(value="ABCD"), 0, (3, 4), id="from zero"),
        pytest.param(table(pred="1244"), table(value="0123"), 0, (3, 4), id="from one"),
        pytest.param("clip,pred\nc0,A\nc1,C\n", COLOURS.format("red", "tan"), 0, (1, 2), id="letters"),
        pytest.param("clip,pred\nc0,red\nc1,grey\n", COLOURS.format(1, 3), 0, (2, 2), id="gold from one"),
        pytest.param(
            "clip,question,model,pred\nc0,weather,x,rain\nc0,weather,y,snow\n", GOLD, 1, (0, 1), id="two runs"
        ),
        pytest.param(table(pred=MODEL, status=["ok"] * 4), GOLD, 0, (1, 4), id="another status"),
        pytest.param(WIDE.replace("night", "day"), WIDE, 0, (1, 2), id="a shared fact"),
        pytest.param(WIDE.replace("night", "day"), WIDE, 1, (3, 4), id="a question always right"),
        pytest.param(
            "clip,weather,status\nc0,rain,x\nc1,rain,y\n",
            "clip,weather,status\nc0,rain,x\nc1,snow,x\n",
            0,
            (1, 2),
            id="a name of ours in both",
        ),
        pytest.param(
            "clip,light,light_v2\nc0,day,day\nc1,day,night\n",
            "clip,question,value\nc1,light,night",
            1,
            (1, 1),
            id="two columns for a question",
        ),
        pytest.param(
            {"old": [{"clip": "c0", "pred": "snow"}], "new": [{"clip": "c0", "pred": "rain"}]},
            GOLD,
            1,
            (1, 1),
            id="two lists",
        ),
        pytest.param("clip,weather\nc0,rain\nc-1,snow\n", GOLD, 0, (1, 1), id="mistyped clip"),
    ],
)
def test_what_has_two_readings_is_refused_with_lines_that_settle_it(tmp_path, answers, gold, choice, right):
    with pytest.raises(SetupError, match=r"\.(csv|json)(?s:.*)\n\[columns\]\n") as refusal:
        scored(tmp_path, answers, gold)
    assert scored(tmp_path, answers, gold, pasted(tmp_path, refusal.value, choice)) == right


@pytest.mark.parametrize(
    ("truth", "model", "beside"),
    [
        (TRUTH, MODEL, {"raw": [f"The answer is {each}." for each in MODEL]}),
        ("0110", "0001", {"correct": "1000", "temperature": "0000"}),
        (["yes", "no", "no", "yes"], ["yes", "yes", "yes", "no"], {"ok": [True, False, False, False]}),
    ],
)
def test_a_column_that_is_no_other_models_answers_is_passed_over(tmp_path, truth, model, beside):
    results = table(gt=truth, prediction=model, **beside)
    assert scored(tmp_path, results, table(value=truth)) == scored(tmp_path, results, results) == (1, 4)


def test_the_column_that_is_named_as_the_models_is_no_rival_to_gold(tmp_path):
    results = table(gt=TRUTH, gpt=MODEL)
    assert scored(tmp_path, results, results, saved(tmp_path, "c.toml", 'prediction = "gpt"')) == (1, 4)


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("seconds", [3, 4, 3, 5, 4, 3], [31, 45, 12, 31, 60, 3]),
        ("by", ["qwen"] * 6, ["kim", "lee"] * 3),
        ("rank", [1, 2, 3, 4, 5, 6], [2, 1, 3, 4, 6, 5]),
        ("confidence", ["high", "low"] * 3, ["high"] * 5 + ["low"]),
    ],
)
def test_a_shared_column_that_is_no_question_is_not_scored(tmp_path, name, ours, theirs):
    answers, gold = (
        f"clip,wet,{name}\n" + "".join(f"c{n},{wet[n % 2]},{cell}\n" for n, cell in enumerate(cells))
        for wet, cells in ((["yes", "yes"], ours), (["yes", "no"], theirs))
    )
    with pytest.raises(SetupError, match=rf"answers\.csv.*'{name}'") as refusal:
        scored(tmp_path, answers, gold)
    assert scored(tmp_path, answers, gold, pasted(tmp_path, refusal.value)) == (3, 6)


@pytest.mark.parametrize(("choice", "right"), [(0, (8, 12)), (1, (3, 6))])
def test_a_shared_column_that_looks_like_a_question_is_not_taken_for_one(tmp_path, choice, right):
    answers, gold = (
        "clip,wet,camera\n" + "".join(f"c{n},{wet[n % 2]},{cell}\n" for n, cell in enumerate(cameras))
        for wet, cameras in (
            (["yes", "yes"], ["front", "rear"] * 3),
            (["yes", "no"], ["front", "rear"] * 2 + ["rear"] * 2),
        )
    )
    with pytest.raises(SetupError, match="share 'wet', 'camera', and no file says which") as refusal:
        scored(tmp_path, answers, gold)
    assert scored(tmp_path, answers, gold, pasted(tmp_path, refusal.value, choice)) == right


def test_a_value_that_a_run_observed_is_not_taken_for_an_abstention(tmp_path):
    answers = table(value=[*TRUTH[:3], "occluded"], status=["observed"] * 4)
    with pytest.raises(SetupError, match="'occluded' may be an abstention, or an option"):
        scored(tmp_path, answers, HIDDEN)
    listed = table(value=[*TRUTH[:3], "occluded"], options=["rain|snow|occluded"] * 4)
    assert scored(tmp_path, answers, listed) == scored(tmp_path, HIDDEN, HIDDEN) == (4, 4)


def test_abstentions_under_status_match_one_another(tmp_path):
    gold = table(value=[*TRUTH[:3], ""], status=["", "", "", "occluded"])
    assert scored(tmp_path, table(pred=[*TRUTH[:3], "unknown"]), gold) == (4, 4)


def test_a_column_with_data_and_no_header_is_refused(tmp_path):
    with pytest.raises(SetupError, match=r"questions\.csv, line 2: 'van' is in column 5"):
        questions(tmp_path, "id,text,option1,option2,\nq,Who?,car,bus,van\n")
    with pytest.raises(SetupError, match="'snow' is in column 1, which has no header"):
        scored(tmp_path, ",clip,question,answer\nsnow,c0,weather,rain\n", GOLD)
    assert scored(tmp_path, ",clip,question,answer,\n7,c0,weather,rain,\n2,c1,weather,rain,\n", GOLD) == (
        1,
        2,
    )


@pytest.mark.parametrize("error", ["#N/A", "#REF!", "#DIV/0!"])
def test_a_formulas_error_in_a_csv_is_no_value(tmp_path, error):
    with pytest.raises(SetupError, match=r"gold\.csv, line 5: 'value' holds a formula"):
        scored(tmp_path, table(pred=MODEL), table(value=[*TRUTH[:3], error]))
    with pytest.raises(SetupError, match="line 2: 'option2' holds a formula"):
        questions(tmp_path, f"id,text,option1,option2\nq,Who?,car,{error}\n")


@pytest.mark.parametrize(("choice", "codes"), [(0, ["3", "1"]), (1, ["2", "2"])])
def test_a_number_that_is_an_options_text_and_anothers_place_is_refused(tmp_path, choice, codes):
    path = put(tmp_path, "gold", COUNTS)
    with pytest.raises(SetupError, match="'3' could be an option's code or its text") as refusal:
        load_gold(path)
    gold = load_gold(path, load_columns(pasted(tmp_path, refusal.value, choice)))
    assert [clip.answers[0].value for clip in gold.clips.values()] == codes


def test_the_other_rows_show_that_a_number_is_an_options_text(tmp_path):
    gold = load_gold(put(tmp_path, "gold", COUNTS + "c2,a,Hue?,red,tan,grey,grey\n"))
    assert [clip.answers[0].value for clip in gold.clips.values()] == ["2", "2", "3"]


def test_lines_for_a_second_column_to_ignore_keep_the_first(tmp_path):
    content, columns = "id,text,values,subjet,multiple\nq,A?,x|y,me,true\n", None
    for _ in range(2):
        with pytest.raises(SetupError) as refusal:
            questions(tmp_path, content, columns)
        columns = pasted(tmp_path, refusal.value)
    assert questions(tmp_path, content, columns) == {"q": ["x", "y"]}


@pytest.mark.parametrize(
    ("truth", "replies", "right"),
    [
        ("ABCD", ["a", "**B**", "C) the bus", "Answer: D."], 4),
        ("ABCD", ["(A)", "The best answer is B", '{"answer": "C"}', "A"], 3),
        ("ABCD", ["A or B", "B", "C", "not D"], 2),
        ("ABCD", ["A. But I cannot tell.", "I cannot tell, maybe B", "Unable to determine", "D"], 1),
        ("ABCD", ["A", "", "nan", "N/A"], 1),
        (["yes", "no", "no", "no"], ["Yes, it does.", "No.", "No, I cannot tell", "No way to know"], 2),
        (["yes", "no", "no", "no"], ["TRUE", "False", "No idea", "not sure"], 2),
        (["TRUE", "FALSE", "FALSE", "FALSE"], ["yes", "No", "yes", "no"], 3),
        (["none", "none", "car", "bus"], ["none", "None", "none", "bus"], 3),
        (TRUTH, ["['rain']", "Snow.", "fog", "hail or snow"], 2),
    ],
)
def test_predictions_are_read_as_replies_are(tmp_path, truth, replies, right):
    assert scored(tmp_path, table(prediction=replies), table(value=truth)) == (right, 4)


@pytest.mark.parametrize("replies", [["bus", "car", "van", "cab"], ["A", "car", "van", "cab"]])
def test_options_given_by_a_text_that_no_file_lists_are_refused(tmp_path, replies):
    with pytest.raises(SetupError, match=r"of gold's values: it has .*'car'"):
        scored(tmp_path, table(prediction=replies), table(value="ABCD"))


@pytest.mark.parametrize(
    ("truth", "replies", "is_refused"),
    [
        (["비", "눈", "눈"], ["snow"] * 3, True),
        (["승용차"], ["SUV"], False),
        (["restaurant"] * 3, ["café"] * 3, False),
        (["it rains", "it snows"] * 5, ["rain", "snow"] * 5, True),
        (["red", "blue"], ["white", "black"], False),
        (["day", "dusk"] * 5, ["night"] * 10, False),
    ],
)
def test_one_question_in_another_vocabulary_than_golds_is_refused(tmp_path, truth, replies, is_refused):
    answers, gold = (
        "clip,question,value\n" + "".join(f"c{n},q,{it}\nc{n},lanes,2\n" for n, it in enumerate(values))
        for values in (replies, truth)
    )
    columns = None
    if is_refused:
        with pytest.raises(SetupError, match="no answer to 'q' is one of gold's values") as caught:
            scored(tmp_path, answers, gold)
        columns = pasted(tmp_path, caught.value)
    assert scored(tmp_path, answers, gold, columns) == (len(truth), 2 * len(truth))


def test_a_questions_own_values_outrank_the_abstentions(tmp_path):
    gold = table(
        options=["visible|occluded|unknown"] * 4, value=["visible", "occluded", "occluded", "unknown"]
    )
    assert scored(tmp_path, table(pred=["visible", "unknown", "off_screen", "Unknown"]), gold) == (2, 4)
    lettered = (
        "video,qid,question,A,B,C,answer\nc0,1,Hue?,Red,N/A,Unknown,Unknown\nc1,1,Hue?,Red,N/A,Tan,N/A\n"
    )
    assert scored(tmp_path, "clip,pred\nc0,C\nc1,unknown\n", lettered) == (1, 2)


@pytest.mark.parametrize(
    "name", ["category", "status", "label", "value", "party", "group", "id", "note", "chart"]
)
def test_a_questions_own_id_outranks_our_names_for_columns(tmp_path, name):
    def wide(last):
        return f"clip,weather,{name}\nc0,rain,car\nc1,snow,{last}\n"

    def long(last):
        return f"clip,question,value\nc0,weather,rain\nc1,weather,snow\nc0,{name},car\nc1,{name},{last}\n"

    assert scored(tmp_path, long("car"), wide("bus")) == (3, 4)
    assert scored(tmp_path, wide("car"), long("bus")) == (3, 4)


def test_a_second_name_for_the_clip_column_hides_no_question(tmp_path):
    answers = "clip,file,weather,category\nc0,take,rain,car\nc1,take,snow,car\n"
    columns = saved(tmp_path, "c.toml", 'prediction = "{question}"')
    assert scored(tmp_path, answers, "clip,weather,category\nc0,rain,car\nc1,rain,bus\n", columns) == (2, 4)


def test_a_party_column_holds_for_every_question_in_its_row(tmp_path):
    answers = "clip,question,party,value\nc0,move,self,stop\nc0,move,other,stop\n"
    assert scored(tmp_path, answers, "clip,party,move\nc0,self,stop\nc0,other,turn\n") == (1, 2)


def test_gold_of_another_folder_is_not_taken(tmp_path):
    gold = put(tmp_path, "gold", "clip,question,value\ncrash/1,q,a\nnormal/2,q,b\n")
    assert list(load_gold(gold, known=Known(["1", "2"], folder=tmp_path / "normal")).clips) == [
        "2",
        "crash/1",
    ]
    with pytest.raises(SetupError, match="'1' could be any of 'crash/1', 'normal/1'"):
        scored(tmp_path, "clip,pred\n1,a\n", "clip,label\ncrash/1,a\nnormal/1,b\n")


@pytest.mark.parametrize("answers", [{"v_1": 1, "v_2": 1}, "video,pred\nv_1,1\nv_2,1\n"])
@pytest.mark.parametrize(
    "gold", [{"v_1": 1, "v_2": 0}, "video,label\nv_1,1\nv_2,0\n", "video,question,gt\nv_1,q,1\nv_2,q,0\n"]
)
def test_one_answer_a_clip_needs_no_question(tmp_path, answers, gold):
    assert scored(tmp_path, answers, gold) == (1, 2)


@pytest.mark.parametrize("gold", [{"v1": "a", "v2": "b"}, "video,options,label\nv1,a|b,a\nv2,a|b,b\n"])
def test_the_truth_beside_one_answer_a_clip_is_not_scored(tmp_path, gold):
    assert scored(tmp_path, "video,answer,pred\nv1,a,a\nv2,b,a\n", gold) == (1, 2)


def test_one_answer_a_clip_is_refused_where_a_clip_has_two_questions(tmp_path):
    with pytest.raises(SetupError, match="there is no `question`"):
        scored(tmp_path, "video,pred\nv,1\n", "video,question,gt\nv,q,1\nv,r,0\n")


def test_a_list_of_one_in_gold_is_its_item(tmp_path):
    assert scored(tmp_path, table(pred=MODEL), table(value=[f"['{each}']" for each in TRUTH])) == (1, 4)


@pytest.mark.parametrize(
    "cell", ["rain|snow", "rain, snow", "['rain', 'snow']", '{"choices": ["rain", "snow"]}']
)
def test_several_values_in_gold_are_refused(tmp_path, cell):
    with pytest.raises(SetupError, match=r"gold\.csv, line 5: .* is several values"):
        scored(tmp_path, table(pred=MODEL), table(value=[*TRUTH[:3], cell]))


@pytest.mark.parametrize(
    "field",
    [
        {"multiple": True},
        {"multiSelect": "yes"},
        {"type": "checkbox"},
        {"depends_on": "wet"},
        {"end_frame": 4},
    ],
)
def test_a_field_that_would_change_a_questions_meaning_is_refused(tmp_path, field):
    question = {"id": "q", "text": "Who is there?", "values": ["car", "bus"]}
    with pytest.raises(SetupError, match=f"entry 1: by '{next(iter(field))}', question 'q'") as refusal:
        questions(tmp_path, [question | field])
    assert questions(tmp_path, [question | field], pasted(tmp_path, refusal.value)) == {"q": ["car", "bus"]}
    assert questions(tmp_path, [question | {"multiple": False}]) == {"q": ["car", "bus"]}


@pytest.mark.parametrize(
    "cell",
    [
        "['red car' 'bus']",
        "('red car', 'bus')",
        "[red car, bus]",
        "array(['red car', 'bus'], dtype=object)",
        "['A. red car'\n 'B. bus']",
        "(A) red car (B) bus",
        "A: red car; B: bus",
    ],
)
def test_a_printed_list_is_its_items(tmp_path, cell):
    assert questions(tmp_path, f'id,text,values\nq,Who?,"{cell}"\n') == {"q": ["red car", "bus"]}


@pytest.mark.parametrize("cell", ["['a' 'b' ... 'z']", "[rain snow]", "['a', None]"])
def test_a_list_that_cannot_be_read_whole_is_refused(tmp_path, cell):
    with pytest.raises(SetupError, match=r"line 2: .*rain\|snow"):
        questions(tmp_path, f'id,text,values\nq,Who?,"{cell}"\n')


@pytest.mark.parametrize(
    "names", ["ABCDEFGHIJKL", [f"option {n}" for n in range(1, 13)], [f"a{n}" for n in range(12)]]
)
def test_every_option_column_is_offered_in_its_order(tmp_path, names):
    options = [f"kind {n}" for n in range(12)]
    content = f"id,text,{','.join(reversed(names))}\nq,Who?,{','.join(reversed(options))}\n"
    assert questions(tmp_path, content) == {"q": options}


def test_an_option_column_that_is_named_unlike_the_others_is_refused(tmp_path):
    content = "id,text,option1,option2,opt3\nq,Who?,car,bus,van\n"
    with pytest.raises(SetupError, match="unclear which of") as refusal:
        questions(tmp_path, content)
    assert questions(tmp_path, content, pasted(tmp_path, refusal.value)) == {"q": ["car", "bus", "van"]}


@pytest.mark.parametrize("row", ["# of cars?,one|two,a", "# of cars?,one;two", '# of cars?,"one, two"'])
def test_a_question_is_not_taken_for_a_comment(tmp_path, row):
    start = "question,values,group\n# checked in May, twice\nWet?,yes|no,a\n"
    with pytest.raises(SetupError, match="line 4 begins with #"):
        questions(tmp_path, start + row)
    quoted = re.sub(r"^[^,]+", r'"\g<0>"', row)
    assert questions(tmp_path, start + quoted) == {"Wet?": ["yes", "no"], "# of cars?": ["one", "two"]}


def test_a_header_is_sought_in_the_first_hundred_rows(tmp_path):
    assert scored(tmp_path, table(pred=MODEL), "A note\n" * 100 + GOLD) == (1, 4)
    with pytest.raises(SetupError, match="no header in its first 100 rows"):
        scored(tmp_path, table(pred=MODEL), "A note\n" * 101 + GOLD)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("clip,sky\ns6,rain\n", "there is no clip 's6'. Did you mean 's06'"),
        ("clip,question,value\ns06,skyy,rain\n", "there is no question 'skyy'. Did you mean 'sky'"),
        ("clip,question,value\ns06,falling,rain\n", "its values are those of 'sky'"),
        ("clip,review_leaf\ns06,차41-11\n", "no chart '차41-11'.*Did you mean '차41-1'"),
        ("clip,chart,review_class\ns06,차41-1,corected\n", "Did you mean 'corrected'"),
    ],
)
def test_gold_is_held_against_the_clips_the_questions_and_the_charts(tmp_path, content, message):
    ledger = load_questions(put(tmp_path, "questions", "id,text,values\nsky,What falls?,rain|snow\n"))
    with pytest.raises(SetupError, match=message):
        load_gold(put(tmp_path, "gold", content), known=Known(["s06"], ledger.questions, charts=["차41-1"]))


@pytest.mark.parametrize(
    "answers",
    [
        table(value=[""] * 4),
        table(prediction=["", "NaN", "null", " "]),
        table(value=[""] * 4, status=["unknown", "", "", ""]),
        [{"clip": f"c{n}", "question": "weather", "value": None} for n in range(4)],
        "clip,weather\nc0,\nc1,\n",
    ],
)
def test_answers_that_are_all_blank_are_refused(tmp_path, answers):
    with pytest.raises(SetupError, match=r"answers\.\w+ holds no answers"):
        scored(tmp_path, answers, GOLD)


@pytest.mark.parametrize(
    "answers",
    [
        table(value=[""] * 4, status=["unknown", "occluded", "format_error", "truncated"]),
        table(value=["unknown", "", "", ""]),
    ],
)
def test_a_model_that_is_said_to_have_given_no_value_scores_nothing(tmp_path, answers):
    assert scored(tmp_path, answers, GOLD) == (0, 4)
