"""A run is read clip by clip, from where the last read ended. What is kept never outlives its source."""

import json
import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest
from msgspec.structs import replace

from cliphive.actors.journal import read_records, record_files
from cliphive.contracts.errors import SetupError
from cliphive.contracts.events import InFlight, Opened, Spent, Unpriced
from cliphive.contracts.gold import Columns
from cliphive.contracts.model import Usage
from cliphive.contracts.records import CallRecord, MediaRecord
from cliphive.runner import Experiment, score
from cliphive.runner.batch.measured import MeasuredClips
from cliphive.runner.folder import outline
from cliphive.runner.folder.read import RunReader, read_manifest, read_run, runs_in
from cliphive.runner.folder.status import read_status
from cliphive.runner.folder.stored import StoredClip, StoredRun
from cliphive.runner.inputs import Known, kept_gold, load_gold
from cliphive.runner.scoring import layout, scores
from cliphive.runner.testing import ScriptedServer
from cliphive.serve import derived, video

from tests.support.clips import make_clips
from tests.support.runs import Clip, Turn, labels, ledger_of, make_gold, random_run, write_run

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture(autouse=True)
def _everything_is_large(monkeypatch):
    monkeypatch.setattr(outline, "WORTH_KEEPING", 1)
    monkeypatch.setattr(kept_gold, "WORTH_KEEPING", 1)


def counting(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given, **more: calls.append(given) or real(*given, **more))
    return calls


def kept_files():
    return list(Path(os.environ["XDG_CACHE_HOME"]).glob("cliphive/derived/*"))


def in_one_pass(run):
    """The clips, from every record in turn, with nothing skipped or shared."""
    manifest = read_manifest(run)
    stored = StoredRun(run, manifest, {clip: StoredClip(clip) for clip in manifest.clip_ids})
    for record in (record for path in record_files(run) for _, _, record in read_records(path)):
        stored.add(record)
        if isinstance(record, CallRecord | MediaRecord):
            clip = stored.clips[record.clip]
            (clip.calls if isinstance(record, CallRecord) else clip.media).setdefault(record.key, record)
    for clip in stored.clips.values():
        clip.settle(manifest.tags, manifest.shortlist_key)
    return stored.clips


@pytest.mark.parametrize("run", [DATA / "run-v1", *runs_in(DATA / "released-v1")], ids=lambda run: run.name)
def test_a_released_run_reads_the_same_from_its_kept_outline_and_gains_no_file(run):
    files = sorted(run.rglob("*"))
    first, again = read_run(run), read_run(run)
    assert kept_files()
    assert first == again
    assert first.clips == in_one_pass(run)
    assert sorted(run.rglob("*")) == files


def test_shards_that_grow_are_read_from_where_the_last_read_ended(tmp_path, monkeypatch):
    run, _ = random_run(tmp_path / "run", clips=6, questions=3, votes=2, shards=2)
    whole = {path: path.read_bytes() for path in record_files(run)}
    for path in whole:
        path.write_bytes(b"")
    reader, seen = RunReader(run), counting(monkeypatch, outline.Outline, "add")
    for step in range(1, 8):
        for path, data in whole.items():  # most cuts tear a line
            with path.open("ab") as file:
                file.write(data[file.tell() : len(data) * step // 7])
        for each in (reader, RunReader(run)):  # the second is another command's
            stored = each.read()
            assert {name: each.load(stored, name) for name in stored.clips} == in_one_pass(run)
    assert len(seen) == sum(data.count(b"\n") for data in whole.values())


def test_a_clip_is_loaded_without_the_others_and_its_calls_only_when_asked(tmp_path, monkeypatch):
    reader = RunReader(random_run(tmp_path / "run", clips=5, questions=3)[0])
    stored = reader.read()
    lines = counting(monkeypatch, outline, "read_line")
    clip = reader.load(stored, "0002")
    assert len(lines) == len(clip.answers) == 3
    assert {call.clip for call in clip.calls.values()} == {"0002"}
    assert len(lines) == 6


def edited_in_place(path):
    times = path.stat()
    path.write_bytes(path.read_bytes().replace(b'"outcome":"finished"', b'"outcome":  "failed"', 1))
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


def edited_and_grown(path):
    edited_in_place(path)
    path.write_bytes(path.read_bytes() + b"\n")


def reworded(path):
    path.write_bytes(path.read_bytes().replace(b"Report what", b"Report WHAT"))


def truncated(path):
    os.truncate(path, path.stat().st_size // 2)


def replaced(path):
    other, _ = random_run(path.parents[2] / "other", clips=4, questions=5)
    (other / "records" / path.name).replace(path)


@pytest.mark.parametrize(
    "change", [edited_in_place, edited_and_grown, reworded, truncated, replaced, Path.unlink]
)
@pytest.mark.parametrize("same_reader", [False, True])
def test_records_that_changed_are_read_afresh(tmp_path, change, same_reader):
    run, _ = random_run(tmp_path / "run", clips=2, questions=3)
    reader, before = RunReader(run), in_one_pass(run)
    assert all(reader.load(reader.read(), name).calls for name in before)
    change(*record_files(run))
    reader = reader if same_reader else RunReader(run)
    stored = reader.read()
    assert {name: reader.load(stored, name) for name in stored.clips} == in_one_pass(run) != before


@pytest.mark.parametrize("line", [3, 24])
def test_damage_is_named_by_its_line_before_and_after_what_was_read(tmp_path, line):
    run, _ = random_run(tmp_path / "run", clips=4, questions=3)
    (path,) = record_files(run)
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[:10]))
    read_status(run)
    lines[line - 1] = b"x" + lines[line - 1][1:]
    path.write_bytes(b"".join(lines))
    with pytest.raises(SetupError, match=rf"0\.jsonl, line {line} is damaged"):
        read_status(run)


def test_records_that_move_under_a_reader_are_never_taken_for_others(tmp_path):
    run, _ = random_run(tmp_path / "run", clips=4, questions=3)
    reader = RunReader(run)
    clip = reader.load(reader.read(), "0001")
    replaced(*record_files(run))
    with pytest.raises(SetupError, match="changed while it was being read"):
        dict(clip.calls)


def test_what_is_kept_may_be_damaged_or_unwritable(tmp_path):
    run, gold = random_run(tmp_path / "run", clips=4, questions=3)
    expected = score(run, gold)
    (kept,) = kept_files()
    kept.write_bytes(kept.read_bytes().replace(b'"finished"', b'"failed"'))
    assert score(run, gold) == expected
    shutil.rmtree(kept.parent)
    kept.parent.write_text("in the way")
    assert score(run, gold) == expected


def test_what_other_code_kept_is_a_miss_and_the_oldest_entries_go(tmp_path, monkeypatch):
    monkeypatch.setattr(derived, "MAX_BYTES", 300)
    entries = [derived.Derived("text", tmp_path / str(number), str) for number in range(3)]
    for entry in entries:
        for path in kept_files():
            os.utime(path, (0, path.stat().st_mtime - 10))
        entry.put("x" * 100)
    assert [bool(entry.get()) for entry in entries] == [False, True, True]
    monkeypatch.setattr(derived, "_code", lambda: "a later release")
    assert entries[-1].get() is None


def test_kept_gold_is_the_same_gold_until_a_file_or_the_questions_change(tmp_path, monkeypatch):
    (folder := tmp_path / "gold").mkdir()

    def label(clip, value):
        answers = [{"question_id": "sky", "value": value, "evidence_start": 1}]
        (folder / f"{clip}.json").write_text(json.dumps({"video_id": clip, "answers": answers}))

    known, loads = (
        Known("abc", ledger_of({"sky": ["rain", "snow"]}).questions),
        counting(monkeypatch, kept_gold, "read_gold"),
    )
    changes = [
        lambda: label("a", "rain"),
        lambda: label("b", "rain"),
        lambda: label("a", "snow"),
        (folder / "b.json").unlink,
    ]
    for count, change in enumerate(changes, 1):
        change()
        assert kept_gold.kept_gold(folder, None, known) == load_gold(folder, None, known)
        assert kept_gold.kept_gold(folder, None, known) == load_gold(folder, None, known)
        assert len(loads) == count
    with pytest.raises(SetupError, match="'snow' is not a value"):
        kept_gold.kept_gold(folder, None, Known("abc", ledger_of({"sky": ["rain", "fog"]}).questions))


def test_kept_gold_follows_the_order_of_group_patterns(tmp_path):
    (path := tmp_path / "gold.csv").write_text("clip,question,value,group\na,sky,rain,C1")
    for groups in ({"C*": "first", "*1": "other"}, {"*1": "other", "C*": "first"}):
        [row] = kept_gold.kept_gold(path, Columns(groups=groups), Known()).clips["a"].answers
        assert row.group == next(iter(groups.values()))


def test_a_fresh_file_has_no_lasting_stamp_where_times_are_whole_seconds():
    def status(age):
        second = int(time.time()) - age
        return SimpleNamespace(
            st_ino=1, st_size=9, st_mtime_ns=0, st_ctime=second, st_ctime_ns=second * 10**9
        )

    fresh, old = status(-60), status(60)  # the first by a file server's clock, which is ahead
    assert derived.stamp(fresh) != derived.stamp(fresh)
    assert derived.stamp(old) == derived.stamp(old)


def test_a_camera_that_could_not_be_read_is_tried_again(tmp_path):
    [path] = make_clips(tmp_path / "clips", 1, seconds=1.0)
    experiment, info = Experiment(clips=str(path.parent)), video.probe(path, "a")
    faulty = replace(info, cameras=(replace(info.shown()[0], fault="Too many open files"),))
    for each, known in ((faulty, {}), (info, {"a": info})):
        MeasuredClips(experiment, {"a": path}).keep({"a": each})
        assert MeasuredClips(experiment, {"a": path}).known == known


def test_a_resume_with_nothing_to_do_reads_no_record_clip_or_gold_again(place, monkeypatch):
    place.furnish(clips=2, questions=2)
    rows = [f"clip0{clip},q{question},rain" for clip in range(2) for question in range(2)]
    (gold := place.folder / "gold.csv").write_text("\n".join(["clip,question,value", *rows]))
    with ScriptedServer(reply=lambda _: {"status": "observed", "value": "rain"}) as server:
        flags = f"--base-url={server.url}", "--gold=gold.csv", "--no-canary"
        assert "4 of 4, 100" in place.run(*flags)
        watched = [(outline, "read_line"), (video, "probe"), (kept_gold, "read_gold"), (scores, "score")]
        work = [counting(monkeypatch, *each) for each in watched]
        assert "4 of 4, 100" in place.run(*flags)
        assert not any(work)
        gold.write_text(gold.read_text().replace("q0,rain", "q0,snow"))
        assert "2 of 4, 50" in place.run(*flags)
        first, second = sorted((place.folder / "clips").iterdir())
        shutil.copy2(first, second)
        assert "the file of clip clip01 has changed" in place.run(*flags, status=2)


def test_a_closing_score_follows_a_control_that_is_a_file(place):
    place.furnish(clips=1, questions=1)
    Path("gold.csv").write_text("clip,question,value\nclip00,q0,rain")
    gate = 'measure = "accuracy"\nat_least = 0.5\nagainst_control = true'
    Path("gated.toml").write_text(f'gold = "gold.csv"\ncontrol = "control.csv"\n[[gates]]\n{gate}')
    with ScriptedServer(reply=lambda _: {"status": "observed", "value": "rain"}) as server:
        for value in ("snow", "rain"):
            Path("control.csv").write_text(f"clip,question,value\nclip00,q0,{value}")
            assert ("no-go" in place.run("gated.toml", f"--base-url={server.url}")) == (value == "rain")


def test_score_and_status_count_the_same_dollars(tmp_path):
    run = write_run(tmp_path / "run", {"a": Clip([Turn("sky", "rain", usage=Usage(cost=0.25))])})
    killed = [Opened(condition="any"), Unpriced(), Spent(usd=1.0, estimated=True), InFlight(usd=2.0)]
    (run / "records/1.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(e.record() for e in killed))
    status, cost = read_status(run), score(run, make_gold({"a": labels({"sky": "rain"})})).cost
    assert (status.usd_billed, status.usd_estimated) == (0.25, 3.25)
    assert (cost.usd, cost.usd_is_estimate) == (3.5, True)


def test_json_that_is_printed_in_pieces_is_the_same(tmp_path, monkeypatch):
    value = [score(*random_run(tmp_path / "run", clips=4, questions=3)), {'차 "1"\n': ["a\nb" * 9, [], {}]}]
    monkeypatch.setattr(layout, "_JSON_PIECE", 10)
    pieces = list(layout.to_json(value))
    assert "".join(pieces) == msgspec.json.format(msgspec.json.encode(value)).decode() + "\n"
    assert max(map(len, pieces)) < 200
