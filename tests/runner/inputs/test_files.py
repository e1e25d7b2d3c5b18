"""Text, documents, settings and clip folders, as people save them."""

import os
import unicodedata
from importlib.resources import files
from typing import Annotated, Literal

import pytest
from msgspec import Meta

from cliphive.contracts.base import Settings
from cliphive.contracts.errors import SetupError
from cliphive.runner.inputs import find_clips, read_document, read_text
from cliphive.serve.files import MAX_BYTES
from cliphive.serve.settings import convert
from cliphive.serve.syntax import MAX_DEPTH

KOREAN = "차로를 바꾸었습니까?\n똠방각하\n"
QUESTION = "question_id,text,values\nweather,{},rain|snow\n"


def saved(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (KOREAN + "id,text\n", e)
        for e in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp949")
    ]
    + [(QUESTION.format(text), "cp1252") for text in ("Ist die Straße glatt?", "Did the car’s lane change?")]
    + [(QUESTION.format(text), "cp949") for text in ("날씨, 어때요?", "비가 옵니까?")]
    + [(QUESTION.format(text), "utf-8") for text in ("Is it below 0 °C?", "○×△")]
    + [
        (QUESTION.format("相手の車は車線を変更しましたか"), "cp932"),
        (QUESTION.format("Какая погода?"), "cp1251"),
    ]
    + [("clip,question,value\n006,weather,비\n023,weather,눈\n", "cp949")]
    + [("clip,gold_leaf\n006,차41-1\n", "cp949")],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_encoding_and_line_end_gives_the_same_text(tmp_path, text, encoding, newline):
    assert read_text(saved(tmp_path, "a.txt", text.replace("\n", newline).encode(encoding))) == text


def test_decomposed_hangul_is_composed(tmp_path):
    assert read_text(saved(tmp_path, "a.txt", unicodedata.normalize("NFD", KOREAN))) == KOREAN


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "a.json",
            '// note\n{"a": [1, 2,], /* b */ "url": "http://x,]",}',
            {"a": [1, 2], "url": "http://x,]"},
        ),
        ("a.json", "{“a”:\u00a0“b”}", {"a": "b"}),
        ("a.json", '```json\n{"a": 1}\n```\n', {"a": 1}),
        ("a.json", '{"a": "\\u110e\\u1161 \\ud800"}', {"a": "차 ?"}),
        ("a.JSONL", '{"a": 1}\n\n{"a": 2}', [{"a": 1}, {"a": 2}]),
        ("a.jsonl", '{"a": 1}\n', [{"a": 1}]),
        ("a.toml", "a = “b” # c", {"a": "b"}),
        ("no_suffix", '# c\n[t]\na = "b"', {"t": {"a": "b"}}),
        ("a.csv", "Title\n\na;b\n1,5; x \n;\n", [{"a": "1,5", "b": "x"}]),
        ("a.csv", 'a\tb\n="006"\t"x\ny"\n', [{"a": "006", "b": "x\ny"}]),
    ],
)
def test_documents(tmp_path, name, content, expected):
    assert read_document(saved(tmp_path, name, content)) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"a": 1}\n{"a": }\n', "line 2, column 7: this is not valid JSON"),
        ("a.json", '{"a": 1, "a": 2}', "'a' stands twice"),
        ("a.json", "[" * 200_000, f"limit of {MAX_DEPTH} levels"),
        ("a.json", "[" * 70 + "]" * 70, f"limit of {MAX_DEPTH} levels"),
        ("a.json", "9" * 10_000, "number too long"),
        ("a.toml", "a." * 200_000 + "a = 1", f"limit of {MAX_DEPTH} levels"),
        ("a.toml", "a = " + "[" * 200_000, f"limit of {MAX_DEPTH} levels"),
        ("a.toml", 'clips = "C:\\Users\\me"', "line 1.*single quotes"),
        ("a.csv", 'a,b\n1,"x\n2,y\n', "line 2: a quote is never closed"),
        ("a.csv", "a,b\n1," + "x" * 200_000, "line 2: field larger"),
        ("a.csv", b"PK\x03\x04rest", "workbook"),
        ("a.csv", (files("cliphive.runner") / "builtin/clips/s01.mp4").read_bytes(), "not text"),
        ("a.csv", "가나다라\n마바".encode()[:-1], "Save it as UTF-8"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(SetupError, match=f"{name}.*{message}"):
        read_document(saved(tmp_path, name, content))


def test_a_huge_file_is_refused_unread(tmp_path):
    path = saved(tmp_path, "a.json", "")
    os.truncate(path, MAX_BYTES + 1)
    with pytest.raises(SetupError, match="256 MiB"):
        read_text(path)


class Inner(Settings, frozen=True):
    mode: Literal["majority", "unanimous"] = "majority"
    limit: Annotated[float, Meta(gt=0)] | None = None


class Outer(Settings, frozen=True):
    base_url: str = ""
    n: int = 1
    on: bool = False
    names: tuple[str, ...] = ()
    inner: Inner = Inner()
    many: dict[str, tuple[Inner, ...]] = {}


def test_convert_takes_what_is_plainly_meant():
    typed = {
        "Base-URL": 7,
        "n": " 3 ",
        "on": "Yes",
        "names": "x",
        "inner": {"mode": "Unanimous", "limit": "0,5"},
    }
    assert convert(typed, Outer, "f") == Outer(
        base_url="7", n=3, on=True, names=("x",), inner=Inner(mode="unanimous", limit=0.5)
    )


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({"base_ulr": ""}, "f: 'base_ulr' is not a setting. Did you mean 'base_url'?"),
        ({"many": {"k": [{}, {"mdoe": 1}]}}, "f, `many.k[1]`: 'mdoe' is not a setting. Did you mean 'mode'?"),
        (
            {"inner": {"mode": "majorty"}},
            "f, `inner.mode`: 'majorty' is not allowed. Did you mean 'majority'?",
        ),
        ({"limit": 1}, "It belongs under [inner]."),
        ({"inner": {"limit": float("nan")}}, "nan is not a finite number"),
        ({"inner": {"limit": "1,000"}}, "'1,000' is not a number"),
        ({"inner": {"limit": -1}}, "f, `inner.limit`: expected a number > 0.0"),
        ({"n": 1.5}, "f, `n`: expected a whole number"),
        ({"n": 1, "N": 2}, "'n' is set twice"),
    ],
)
def test_convert_names_the_place_and_the_nearest_name(typed, message):
    with pytest.raises(SetupError) as caught:
        convert(typed, Outer, "f")
    assert message in str(caught.value)


@pytest.fixture
def clips(tmp_path):
    decomposed = unicodedata.normalize("NFD", "사고 영상.mov")
    names = ["006.mp4", "023.MP4", "day/a.b.Mkv", "day/1.webm", "night/1.avi", decomposed]
    for name in [*names, "._006.mp4", ".trash/x.mp4", "__MACOSX/y.mp4", "notes.txt"]:
        saved(tmp_path / "clips", name, "")
    (tmp_path / "clips/day/loop").symlink_to(tmp_path)
    (tmp_path / "clips/alias").symlink_to(tmp_path / "clips/night")
    os.mkfifo(tmp_path / "clips/pipe.mp4")
    return tmp_path / "clips"


def test_clips_are_found_at_any_depth(clips):
    assert list(find_clips(clips)) == ["006", "023", "day/1", "day/a.b", "night/1", "사고 영상"]
    assert find_clips(clips / "023.MP4") == {"023": clips / "023.MP4"}


def test_two_files_with_one_id_are_refused(clips):
    saved(clips, "006.avi", "")
    with pytest.raises(SetupError, match=r"006\.avi and .*006\.mp4 would share"):
        find_clips(clips)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (None, "6, 23.0,사고 영상,DAY\\a.b.mkv"),
        ("ids.txt", "# probe\n006 023\n\n사고 영상  # why\na.b\n".encode("cp949")),
        ("ids.csv", "Probe list\n\nNote;Video ID\nx;6\ny;23\n;사고 영상\n;clips/day/a.b\n".encode("utf-16")),
        ("ids.csv", "6\n23\n사고 영상\nday/a.b\n"),
        ("ids.json", '[6, "023", "사고 영상", "day/a.b"]'),
        ("ids.toml", 'ids = [6, "023", "사고 영상", "day/a.b"]'),
    ],
)
def test_ids_select_clips(clips, name, content):
    ids = content if name is None else str(saved(clips.parent, name, content))
    assert list(find_clips(clips, ids)) == ["006", "023", "day/a.b", "사고 영상"]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ("006,024", "no clip '024'. Did you mean '023'"),
        ("1", "any of 'day/1', 'night/1'"),
        ("x.txt", "not exist"),
    ],
)
def test_ids_that_match_no_one_clip_are_named(clips, ids, message):
    with pytest.raises(SetupError, match=message):
        find_clips(clips, ids)
