"""Work follows the real size of the input: four times as much takes about four times the function calls."""

import cProfile
import csv
import json
import re
import zipfile
from pathlib import Path

import pytest

from cliphive.actors.method import parse_answer
from cliphive.actors.method.rules import load_rules
from cliphive.contracts.errors import SetupError
from cliphive.contracts.gold import Columns
from cliphive.runner import compare, score
from cliphive.runner.folder.read import read_run
from cliphive.runner.inputs import Known, load_gold, load_questions, read_text, select_clips
from cliphive.runner.inputs.engines import load_engine
from cliphive.runner.scoring.layout import to_markdown
from cliphive.runner.scoring.report import score_blocks
from cliphive.runner.viewer.paths import PathHider
from cliphive.serve.engine import conditions, embedded
from cliphive.serve.environment import dotenv_loaded
from cliphive.serve.files import MAX_BYTES
from cliphive.serve.model.profiles import load_profiles

from tests.runner.inputs.test_workbooks import HEADER, opendocument, workbook
from tests.support.runs import ledger_of, random_run
from tests.support.viewing import build_report

SKIP = Columns(off_ledger="skip")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def word(number):
    """A name with no digits, which would tell it from the others at once."""
    return "x" + "".join("bcdfghjklm"[int(digit)] for digit in f"{number:05}")


def table(name, *rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return Path(name)


def document(name, data):
    Path(name).write_text(json.dumps(data))
    return Path(name)


def known(values, clips=()):
    return Known(clips, ledger_of(values).questions)


def reported(*arguments, **options):
    return to_markdown(score_blocks(score(*arguments, **options), details=True))


def unlisted_options(n):
    gold = table("g.csv", HEADER, *((i, "q", word(i)) for i in range(n)))
    said = (word(i + 1) if i % 2 else f"The answer is {word(i)}." for i in range(n))
    answers = table("a.csv", HEADER, *((i, "q", text) for i, text in enumerate(said)))
    return lambda: reported(answers, gold)


def unreadable_answers(n):
    gold = table("g.csv", HEADER, *((i, "q", word(i)) for i in range(n)))
    answers = table(
        "a.csv",
        HEADER,
        *((i, "q", f"{word(i)}, or {word(i + 1)}?" if i % 3 == 0 else word(i)) for i in range(n)),
    )
    return lambda: reported(answers, gold)


def values_off_the_ledger(n):
    gold = table("g.csv", HEADER, *((i, "q", word(i * 2)) for i in range(n)))
    asked = known({"q": [word(i) for i in range(n)]})
    return lambda: load_gold(gold, SKIP, asked)


def unknown_questions(n):
    gold = table("g.csv", HEADER, *((1, f"other{i}", f"v{i}") for i in range(n)))
    asked = known({f"q{i}": ["yes", "no"] for i in range(n)})
    return lambda: load_gold(gold, known=asked)


def unknown_columns(n):
    names = [*(word(i) for i in range(n)), *(f"also_{word(i)[::-1]}_noted" for i in range(n))]
    gold = table("g.csv", ["clip", *names], [1, *["yes"] * n, *["maybe"] * n])
    asked = known({word(i): ["yes", "no"] for i in range(n)})
    return lambda: load_gold(gold, SKIP, asked)


def two_wide_tables(n):
    names = ["clip", *(f"q{i}" for i in range(n))]
    gold = table("g.csv", names, [1, *map(word, range(n))], [2, *["no"] * n])
    answers = table("a.csv", names, [1, *["no"] * n], [2, *["no"] * n])
    return lambda: reported(answers, gold, columns=Columns(prediction="{question}"))


def questions_of_each_clip(n):
    gold = document("g.json", {f"c{i}": {f"q{i}": word(i)} for i in range(n)})
    answers = document("a.json", [{"clip": f"c{i}", f"q{i}": word(i)} for i in range(n)])
    return lambda: reported(answers, gold, columns=Columns(prediction="{question}"))


def many_questions(n):
    rows = [(f"q{i}", f"Is it {word(i)}?", "yes|no", i % 2 or "") for i in range(n)]
    questions = table("q.csv", ("id", "text", "values", "clip"), *rows)
    gold = table("g.csv", HEADER, *((1, f"q{i}", "yes") for i in range(n)))
    return lambda: load_gold(gold, known=Known(["1"], load_questions(questions).questions))


def unknown_clips(n):
    ids = table("ids.txt", *([f"other{i}"] for i in range(n)))

    def refused():
        with pytest.raises(SetupError, match="has no clip"):
            select_clips([f"clip{i}" for i in range(n)], str(ids), "here")

    return refused


def exclusions_of_unknown_clips(n):
    folder = Path(f"gold{n}")
    folder.mkdir()
    table(folder / "all.csv", HEADER, *((f"c{i}", "q", "yes") for i in range(n)))
    document(folder / "gold_review_annotations.json", [{"clip": f"d{i}", "exclude": True} for i in range(n)])
    return lambda: load_gold(folder, SKIP)


def rulebook(charts, questions, values, when):
    return document(
        "rulebook.json",
        {
            "questions": [
                {"question_id": f"q{i}", "subject": "party", "text": "{vehicle}?", "values": values}
                for i in range(questions)
            ],
            "charts": [{"chart": f"h{i}", "ratio": [30, 70], "when": when(i)} for i in range(charts)],
        },
    )


def charts_and_options(n):
    path = rulebook(n, 2, [word(i) for i in range(n)], lambda i: [f"q0(A)={word(i)}", f"q1(any)={word(i)}"])
    return lambda: load_engine(path).decide([])


def answers_that_the_engine_never_needs(n):
    path = rulebook(2, n, ["a", "b"], lambda i: f"q0(any)={'ab'[i]}")
    items = [(1, f"q{i}", party) for i in reversed(range(n)) for party in ("self", "other")]
    header = ["clip", "question", "party", "value"]
    gold = table("g.csv", [*header, "chart"], *((*item, "a", "h0") for item in items))
    answers = table("a.csv", header, *((*item, "b") for item in items))
    return lambda: reported(answers, gold, engine=path)


def clips_of_a_run(n):
    run, gold = random_run(Path(f"run{n}"), clips=n, questions=2)
    return lambda: (reported(run, gold), compare(run, run, gold=gold), build_report([run]))


def questions_of_a_run(n):
    run, gold = random_run(Path(f"run{n}"), clips=2, questions=n)
    return lambda: (reported(run, gold, by="question"), compare(run, run, gold=gold), build_report([run]))


def runs_side_by_side(n):
    runs = [random_run(Path(f"run{n}-{i}"), clips=2, questions=4, seed=i)[0] for i in range(n // 4)]
    return lambda: build_report(runs)


SHAPES = [
    unlisted_options,
    unreadable_answers,
    values_off_the_ledger,
    unknown_questions,
    unknown_columns,
    two_wide_tables,
    questions_of_each_clip,
    many_questions,
    unknown_clips,
    exclusions_of_unknown_clips,
    charts_and_options,
    answers_that_the_engine_never_needs,
    clips_of_a_run,
    questions_of_a_run,
    runs_side_by_side,
]


def calls(work):
    profile = cProfile.Profile()
    profile.runcall(work)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("shape", SHAPES)
def test_four_times_the_input_takes_four_times_the_work(shape):
    shape(8)()  # imports and caches
    size = 200 if shape is unknown_columns else 50  # a typo is sought among 200 names at most
    assert calls(shape(4 * size)) < 5 * calls(shape(size))


def test_a_reason_is_searched_only_for_the_names_whose_words_it_has(monkeypatch):
    searches, subn = [], re.subn
    monkeypatch.setattr(re, "subn", lambda *given, **options: searches.append(1) or subn(*given, **options))
    names = tuple(f"doing_thing_{number}" for number in range(700))
    assert parse_answer.mentioned("He is Doing thing 12, not thing 13.", names) == {"doing_thing_12"}
    assert len(searches) == 2


def test_values_that_no_chart_names_share_their_memory():
    engine = load_engine(rulebook(200, 1, [word(i) for i in range(500)], lambda i: f"q0(A)!={word(i % 3)}"))
    assert {len(set(map(id, column.survivors.values()))) for column in engine._columns.values()} == {4}


@pytest.mark.parametrize(("module", "limit"), [(conditions, "MAX_STEPS"), (embedded, "MAX_CANDIDATES")])
def test_a_rulebook_that_multiplies_out_too_far_is_refused(monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2000)
    with pytest.raises(SetupError, match=r"rulebook\.json: .* the limit of [12],000 "):
        load_engine(rulebook(2000, 8, ["a", "b"], lambda _: [f"q{i}(any)=a" for i in range(8)]))


def test_the_folders_to_hide_are_matched_as_a_tree():
    hider = PathHider([f"/data/my clips/case {number}'s/front.mp4" for number in range(500)])
    assert hider._path.pattern.count("clips") == 1
    assert (
        hider.text("in /data/my clips/case 41's/front.mp4 and /data/my clips/a.mp4")
        == "in front.mp4 and a.mp4"
    )


def rewritten(path, old, new):
    with zipfile.ZipFile(path) as book, zipfile.ZipFile(f"new{path.suffix}", "w") as copy:
        assert any(old in book.read(name) for name in book.namelist())
        for name in book.namelist():
            copy.writestr(name, book.read(name).replace(old, new))
    return Path(f"new{path.suffix}")


ROWS = [HEADER, [6, "sky", "rain"], [23, "sky", "snow"]]


@pytest.mark.parametrize(("row", "column"), [(1048576, "XFD"), (1048576, "K")])
def test_a_far_away_cell_is_refused(tmp_path, row, column):
    far = f'<row r="{row}"><c r="{column}{row}"><v>1</v></c></row></sheetData>'.encode()
    with pytest.raises(SetupError, match=r"new\.xlsx .* the limits? of .* far outside the table"):
        load_gold(rewritten(workbook(tmp_path, gold=ROWS), b"</sheetData>", far))


def test_stated_dimensions_cost_nothing(tmp_path):
    assert len(load_gold(rewritten(workbook(tmp_path, gold=ROWS), b"A1:C3", b"A1:XFD1048576")).clips) == 2


def test_rows_repeated_a_billion_times_are_refused(tmp_path):
    repeated = b'<table:table-row table:number-rows-repeated="1000000000">'
    with pytest.raises(SetupError, match=r"new\.ods .* the limits? of"):
        load_gold(rewritten(opendocument(tmp_path, [HEADER * 100]), b"<table:table-row>", repeated))


def test_a_workbook_that_unpacks_past_the_limit_is_refused(tmp_path):
    path = workbook(tmp_path, gold=ROWS)
    with zipfile.ZipFile(path, "a") as book:
        book.writestr("xl/padding.xml", b"")
        book.getinfo("xl/padding.xml").file_size = MAX_BYTES
    with pytest.raises(SetupError, match="unpacks to more than the limit of 256 MiB"):
        load_gold(path)


def test_a_table_whose_rows_lack_nearly_all_its_columns_is_refused():
    names = [word(i) for i in range(2000)]
    short = table("g.csv", [*HEADER, *names], *((i, "q", "yes") for i in range(2000)))
    scattered = document(
        "g.json", [{"clip": name, "question": "q", "value": "yes", name: 1} for name in names]
    )
    for path in (short, scattered):
        with pytest.raises(SetupError, match="2,003 columns, and most rows lack most of them"):
            load_gold(path)


def read_dotenv(_):
    with dotenv_loaded():
        pass


def test_a_variable_cannot_be_doubled_without_end():
    Path(".env").write_text("CLIPHIVE_X=ab\n" + "CLIPHIVE_X=${CLIPHIVE_X}${CLIPHIVE_X}\n" * 60)
    with pytest.raises(SetupError, match="'CLIPHIVE_X' is past the limit of 100,000 characters"):
        read_dotenv(None)


TOML_READERS = {
    "questions.toml": load_questions,
    "gold.toml": load_gold,
    "rulebook.toml": load_engine,
    "ids.toml": lambda path: select_clips(["1"], str(path), "here"),
    "profile.toml": lambda path: load_profiles(None, str(path)),
    "rules.toml": lambda path: load_rules(str(path), read_text),
}
READERS = {**TOML_READERS, ".env": read_dotenv, "manifest.json": lambda path: read_run(path.parent)}


@pytest.mark.parametrize("name", READERS)
def test_every_file_has_the_same_limit_on_its_size(name):
    with Path(name).open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(SetupError, match=f"{name} is larger than the limit of 256 MiB"):
        READERS[name](Path(name))


@pytest.mark.parametrize("name", TOML_READERS)
@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("a." * 50_000 + "a = 1", "the limit of 64 levels", id="dotted key"),
        pytest.param("a = " + "[" * 5000 + "]" * 5000, "the limit of 64 levels", id="lists"),
        pytest.param("a = 0x" + "f" * 5000, "a number too long", id="number"),
    ],
)
def test_every_file_has_the_same_limits_on_its_content(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(SetupError, match=f"{name} .*{message}"):
        READERS[name](Path(name))
