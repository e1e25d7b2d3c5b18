"""Excel workbooks, as people lay them out."""

import re
import zipfile

import openpyxl
import pytest

from cliphive.contracts.errors import SetupError
from cliphive.runner import score
from cliphive.runner.inputs import Known, load_columns, load_gold, load_questions, select_clips

from tests.runner.inputs.test_files import saved
from tests.runner.inputs.test_roles import pasted

HEADER = ["clip", "question", "value"]


def workbook(folder, merged=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(folder / "book.xlsx")
    return folder / "book.xlsx"


def labels(path, columns=None):
    gold = load_gold(path, load_columns(columns), Known(["006", "023"]))
    return [(row.clip, row.question, row.value) for clip in gold.clips.values() for row in clip.answers]


def test_numbers_and_truth_values_match_their_text(tmp_path):
    gold = workbook(tmp_path, gold=[HEADER, [6, 1, 2], [23.0, 1, 3.0], [6, 2, True], [23, 2, False]])
    answers = saved(tmp_path, "a.csv", "clip,question,pred\n006,1,2\n023,1,2\n006,2,true\n023,2,False\n")
    items = score(answers, gold).items
    assert (items.correct, items.total) == (3, 4)


def test_titles_and_margins_are_passed_over(tmp_path):
    rows = [
        [],
        [None, "Labels, spring"],
        [],
        [None, *HEADER],
        [None, 6, "sky", "rain"],
        [],
        [None, 23, "sky", "비"],
    ]
    assert labels(workbook(tmp_path, ["B2:D2"], gold=rows)) == [("006", "sky", "rain"), ("023", "sky", "비")]


def test_a_merged_cell_stands_for_each_that_it_covers(tmp_path):
    long = [HEADER, [6, "sky", "rain"], [None, "hit", "no"]]
    assert labels(workbook(tmp_path, ["A2:A3"], gold=long)) == [("006", "sky", "rain"), ("006", "hit", "no")]
    wide = [["clip", "wet", "dark"], [6, "no", None]]
    assert labels(workbook(tmp_path, ["B2:C2"], gold=wide)) == [("006", "wet", "no"), ("006", "dark", "no")]


def test_a_header_merged_over_different_columns_is_refused(tmp_path):
    rows = [["clip", "Labels", None], [None, "wet", "dark"], [6, "no", "yes"]]
    with pytest.raises(SetupError, match="two columns are named 'Labels'"):
        labels(workbook(tmp_path, ["A1:A2", "B1:C1"], gold=rows))


def test_the_only_sheet_with_a_table_is_read(tmp_path):
    path = workbook(tmp_path, guide=[["Watch each clip twice."]], empty=[], gold=[HEADER, [6, "sky", "rain"]])
    assert labels(path) == [("006", "sky", "rain")]


def test_several_tables_are_chosen_between(tmp_path):
    path = workbook(tmp_path, draft=[HEADER, [6, "sky", "rain"]], final=[HEADER, [6, "sky", "snow"]])
    with pytest.raises(SetupError, match="a table on several sheets") as refusal:
        labels(path)
    assert labels(path, pasted(tmp_path, refusal.value, 1)) == [("006", "sky", "snow")]
    with pytest.raises(SetupError, match="has no sheet 'last'"):
        labels(path, saved(tmp_path, "c.toml", 'sheet = "last"'))


def test_a_sheet_with_a_column_a_question_is_a_table_too(tmp_path):
    path = workbook(tmp_path, first=[HEADER, [6, "sky", "rain"]], second=[["clip", "sky"], [23, "snow"]])
    with pytest.raises(SetupError, match="a table on several sheets"):
        labels(path)


def test_an_error_names_the_sheet_and_the_row(tmp_path):
    path = workbook(tmp_path, gold=[["Title"], [], HEADER, [None, "sky", "rain"]])
    with pytest.raises(SetupError, match=r"book\.xlsx, sheet 'gold', line 4: 'clip' is empty"):
        labels(path)


def test_questions_and_clip_lists_may_be_workbooks(tmp_path):
    path = workbook(tmp_path, q=[["id", "text", "option 1", "option 2"], [1, "How many lanes?", 2, 3]])
    (question,) = load_questions(path).questions
    assert (question.id, [option.code for option in question.options]) == ("1", ["2", "3"])
    assert select_clips(["006", "023"], str(workbook(tmp_path, ids=[["clip"], [23]])), "here") == ["023"]


@pytest.mark.parametrize("cell", ["=LOWER(D2)", "#N/A", "#REF!"])
def test_a_formula_with_no_value_is_refused_where_it_is_read(tmp_path, cell):
    with pytest.raises(SetupError, match="sheet 'gold', line 3: 'value' holds a formula"):
        labels(workbook(tmp_path, gold=[HEADER, [6, "sky", "rain"], [23, "sky", cell]]))
    with pytest.raises(SetupError, match=r"line 2, 'sky': .* holds a formula"):
        labels(workbook(tmp_path, gold=[["clip", "sky"], [6, cell], [23, "rain"]]))
    with pytest.raises(SetupError, match="line 1: 'column 3' holds a formula"):
        labels(workbook(tmp_path, gold=[["clip", "wet", cell], [6, "no", "rain"]]))
    with pytest.raises(SetupError, match="#"):
        select_clips(["006", "023"], str(workbook(tmp_path, ids=[["clip"], [23], [cell]])), "here")
    path = workbook(tmp_path, gold=[[*HEADER, "check"], [6, "sky", "rain", cell]], sums=[[cell]])
    assert labels(path) == [("006", "sky", "rain")]


def with_formula(folder, cell, *, worked_out=True):
    """Gold whose last value is a formula, stored as ``cell``."""
    path = workbook(folder, gold=[HEADER, [6, "sky", "snow"], [23, "sky", "=D3"]])
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(folder / "saved.xlsx", "w") as new:
        for name in old.namelist():
            text = re.sub(r"><f>D3</f>.*?</c>", f"{cell}</c>", old.read(name).decode())
            new.writestr(name, text.replace('fullCalcOnLoad="1"', "") if worked_out else text)
    return folder / "saved.xlsx"


@pytest.mark.parametrize(
    ("cell", "values"),
    [
        (' t="str"><f>D3</f><v>rain</v>', ["snow", "rain"]),
        (' t="str"><f>D3</f><v></v>', ["snow"]),
        ("><f>D3</f><v>0</v>", ["snow", "0"]),
    ],
)
def test_a_formula_gives_its_saved_value(tmp_path, cell, values):
    assert [row[2] for row in labels(with_formula(tmp_path, cell))] == values


@pytest.mark.parametrize(
    "cell", ["><f>D3</f><v>0</v>", ' s="0"><f t="shared" si="0"/>', ' t="e"><f>D3</f><v>#NAME?</v>']
)
def test_a_formula_that_was_not_worked_out_is_refused_however_it_is_stored(tmp_path, cell):
    with pytest.raises(SetupError, match="line 3: 'value' holds a formula"):
        labels(with_formula(tmp_path, cell, worked_out=False))


def opendocument(folder, rows):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    body = "".join(f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in rows)
    body = body.replace("><text:p>#", ' office:string-value="" calcext:value-type="error"><text:p>#')
    with zipfile.ZipFile(folder / "book.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="gold">{body}</table:table>')
    return folder / "book.ods"


def test_opendocument_tells_an_error_from_a_blank(tmp_path):
    rows = [HEADER, [6, "sky", "rain"]]
    assert labels(opendocument(tmp_path, [*rows, [23, "sky", ""]])) == [("006", "sky", "rain")]
    with pytest.raises(SetupError, match=r"book\.ods.* line 3: 'value' holds a formula"):
        labels(opendocument(tmp_path, [*rows, [23, "sky", "#DIV/0!"]]))


def test_a_damaged_workbook_is_named(tmp_path):
    whole = workbook(tmp_path, gold=[HEADER]).read_bytes()
    with pytest.raises(SetupError, match=r"cut\.xlsx cannot be read as a workbook"):
        labels(saved(tmp_path, "cut.xlsx", whole[:900]))
