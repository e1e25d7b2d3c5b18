"""A report that has caught up with its files is the report that a new command would make."""

import errno
import json
import os
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import Mock

import httpx
import pytest

from cliphive.actors.journal import record_files
from cliphive.contracts.errors import SetupError
from cliphive.contracts.events import Stopped
from cliphive.runner.folder.read import read_manifest
from cliphive.runner.inputs.kept_gold import kept_base
from cliphive.runner.viewer import Report, media, sources
from cliphive.runner.viewer import report as report_module
from cliphive.serve.locks import locking

from tests.support.runs import Clip, Turn, random_run, write_run
from tests.support.viewing import as_seen, build_report, serving, viewed
from tests.support.waiting import PATIENCE


class Page:
    """Applies updates as the page's script does."""

    def __init__(self, report):
        self.report, self.revision, self.rows = report, 0, {}
        self.catch_up()

    def catch_up(self):
        """Gives the ids of the rows that were sent."""
        self.report.refresh()
        return self.take()

    def take(self):
        update = as_seen(self.report.update(self.revision))
        self.rows = ({} if update["whole"] else self.rows) | {row["id"]: row for row in update["rows"]}
        self.revision, self.problem = update["revision"], update["problem"]
        self.overview = update["overview"] or self.overview
        return [row["id"] for row in update["rows"]]

    def agrees_with(self, fresh):
        rows = [row | {"revision": 0} for row in self.rows.values()]
        assert rows == [row | {"revision": 0} for row in fresh["clips"]]
        assert self.overview == fresh | {"clips": len(rows)}
        return True


def write_gold(path, rows):
    path.write_text("".join(f"{row}\n" for row in ["clip,question,value", *rows]))
    return path


def said(folder, **values):
    return write_run(folder, {name: Clip([Turn("q", value)]) for name, value in values.items()})


@pytest.mark.parametrize("seed", range(4))
def test_after_any_growth_or_edit(tmp_path, seed):
    chance = random.Random(seed)
    first, truth = random_run(tmp_path / "a", clips=6, questions=3, shards=2, seed=seed)
    runs = [first, shutil.copytree(first, tmp_path / "b")]
    codes = {
        (each.id, option.code) for each in read_manifest(first).ledger.questions for option in each.options
    }
    labels = [
        row for clip in truth.clips.values() for row in clip.answers if (row.question, row.value) in codes
    ]
    rows = [f"{row.clip},{row.question},{row.value or row.status}" for row in labels]
    whole = {path: path.read_bytes() for run in runs for path in record_files(run)}
    gold = write_gold(tmp_path / "gold.csv", rows)
    page = Page(Report(runs, gold=gold))
    for _ in range(8):
        if chance.random() < 0.3:
            write_gold(gold, chance.sample(rows, len(rows) // 2))
        else:
            path, content = chance.choice(list(whole.items()))
            path.write_bytes(content[: chance.randrange(len(content))])
        page.catch_up()
        assert page.agrees_with(viewed(runs, gold=gold))


def test_only_the_clips_that_changed_are_sent(tmp_path):
    run = said(tmp_path / "run", a="x", b="x", c="x")
    (path,) = record_files(run)
    lines = path.read_text().splitlines(keepends=True)
    of_b = [line for line in lines if json.loads(line).get("clip") == "b"]
    path.write_text("".join(line for line in lines if line not in of_b))
    gold = write_gold(tmp_path / "gold.csv", ["a,q,x", "b,q,x", "c,q,x"])
    page = Page(Report([run], gold=gold))
    assert (page.catch_up(), page.revision) == ([], 1)
    for line in of_b:
        with path.open("a") as file:
            file.write(line)
        assert page.catch_up() == ["b"]
    write_gold(gold, ["a,q,x", "b,q,x", "c,q,unknown"])
    assert page.catch_up() == ["c"]


def test_a_grid_gains_a_cell_with_an_earlier_clip_and_loses_it(tmp_path):
    said(tmp_path / "grid/one", b="x")
    page = Page(Report([tmp_path / "grid"]))
    said(tmp_path / "grid/two", a="x", b="y")
    page.catch_up()
    assert list(page.rows) == ["a", "b"]
    assert page.agrees_with(viewed([tmp_path / "grid"]))
    shutil.rmtree(tmp_path / "grid/two")
    page.catch_up()
    assert page.agrees_with(viewed([tmp_path / "grid"]))


@pytest.mark.parametrize("broken", ["gold.csv", "run/manifest.json", "run/records/0.jsonl", "api.csv"])
def test_a_file_that_breaks_is_named_until_it_is_mended(tmp_path, broken):
    runs = [said(tmp_path / "run", a="x"), write_gold(tmp_path / "api.csv", ["a,q,x"])]
    gold, path = write_gold(tmp_path / "gold.csv", ["a,q,x"]), tmp_path / broken
    page, content, before = Page(Report(runs, gold=gold)), path.read_bytes(), viewed(runs, gold=gold)
    path.write_text("{half\nsaved\n")
    for _ in range(2):
        page.catch_up()
        assert path.name in page.problem
        assert tmp_path.name not in page.problem
        assert page.agrees_with(before)
    with pytest.raises(SetupError, match=path.name):
        build_report(runs, gold=gold)
    path.write_bytes(content)
    page.catch_up()
    assert (page.problem, page.agrees_with(before)) == ("", True)


def test_a_clip_that_leaves_one_column_leaves_its_row(tmp_path):
    runs = [said(tmp_path / "run", a="x", b="x"), write_gold(tmp_path / "api.csv", ["a,q,x", "b,q,x"])]
    runs.append(said(tmp_path / "other", a="x", b="x"))
    page = Page(Report(runs))
    write_gold(runs[1], ["a,q,x"])
    page.catch_up()
    assert page.agrees_with(viewed(runs))
    shutil.rmtree(runs[2])
    said(runs[2], b="x")
    page.catch_up()
    assert page.agrees_with(viewed(runs))


def test_gold_that_comes_changes_what_runs_disagree_on_and_gold_that_goes_is_named(tmp_path):
    own = {"gold": str(tmp_path / "gold.csv")}
    runs = [
        write_run(tmp_path / value, {name: Clip([Turn("q", value)]) for name in "ab"}, experiment=own)
        for value in "xy"
    ]
    page = Page(Report(runs))
    write_gold(tmp_path / "gold.csv", ["a,q,unknown"])
    page.catch_up()
    assert page.agrees_with(viewed(runs))
    (tmp_path / "gold.csv").unlink()
    page.catch_up()
    assert "gold.csv does not exist" in page.problem


def test_a_file_of_ids_is_followed(tmp_path):
    (ids := tmp_path / "ids.txt").write_text("a\nb\n")
    page = Page(Report([said(tmp_path / "run", a="x", b="x")], ids=str(ids)))
    ids.write_text("b\n")
    page.catch_up()
    assert list(page.rows) == ["b"]


@pytest.mark.parametrize(
    "error", [OSError(errno.ESTALE, "Stale file handle"), SetupError("Stale file handle")]
)
def test_a_read_that_fails_once_is_tried_again(tmp_path, monkeypatch, error):
    run, gold = said(tmp_path / "run", a="x", b="x"), write_gold(tmp_path / "gold.csv", ["a,q,x"])
    page = Page(Report([run], gold=gold))
    write_gold(gold, ["a,q,unknown"])
    with monkeypatch.context() as patch:
        patch.setattr(report_module, "run_figures", Mock(side_effect=error))
        page.catch_up()
    assert "Stale file handle" in page.problem
    page.catch_up()
    assert (page.problem, page.agrees_with(viewed([run], gold=gold))) == ("", True)


def test_a_run_that_learns_its_model_while_it_is_opened_is_no_error(tmp_path, monkeypatch):
    run, find = write_run(tmp_path / "run", {"a": Clip(outcome=None)}, model="unknown"), sources.find_sources

    def find_and_go_on(*given):
        found = find(*given)
        monkeypatch.setattr(sources, "find_sources", find)
        shutil.copytree(said(tmp_path / "later", a="x"), run, dirs_exist_ok=True)
        return found

    monkeypatch.setattr(sources, "find_sources", find_and_go_on)
    assert viewed([run])["clips"][0]["runs"][0]["answers"] == 1


def test_a_deleted_run_is_said_with_no_path_and_followed_again(tmp_path):
    page = Page(report := Report([run := said(tmp_path / "run", a="x")]))
    shutil.rmtree(run)
    page.catch_up()
    assert page.problem.startswith("run does not exist")
    for ask in (lambda: report.clip("a"), lambda: report.timeline(0), lambda: report.find("x", 0)):
        with pytest.raises(SetupError, match=r"^0\.jsonl cannot be read"):
            ask()
    said(run, a="y")
    page.catch_up()
    assert (page.problem, page.agrees_with(viewed([run]))) == ("", True)


def test_a_run_that_ends_while_it_is_read_is_not_said_to_have_broken_off(tmp_path, monkeypatch):
    run = write_run(tmp_path / "run", {"a": Clip([Turn("q", "x")], outcome=None)})
    report, make = Report([run]), report_module.clip_row
    with ExitStack() as runner:
        runner.enter_context(locking(record_files(run)[0], 0))
        monkeypatch.setattr(report_module, "clip_row", lambda *given: runner.close() or make(*given))
        page = Page(report)
    assert page.overview["runs"][0]["state"] == "running"
    page.catch_up()
    assert page.overview["runs"][0]["state"] == "incomplete"


def test_a_slow_video_holds_up_no_update_and_no_search(tmp_path, monkeypatch):
    run, gold = said(tmp_path / "run", a="x"), write_gold(tmp_path / "gold.csv", ["a,q,x"])
    page, hashing, done = Page(Report([run], gold=gold)), threading.Event(), threading.Event()
    monkeypatch.setattr(media, "is_unchanged", lambda _: hashing.set() or not done.wait(PATIENCE))
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(page.report.clip, "a")
        assert hashing.wait(PATIENCE)
        write_gold(gold, ["a,q,unknown"])
        assert page.catch_up() == ["a"]
        assert as_seen(page.report.clip("a", videos=False))["runs"][0]["turns"][0]["state"] == "unfounded"
        assert not slow.done()
        done.set()


def test_gold_from_a_pipe_lasts(tmp_path):
    run, (out, into) = said(tmp_path / "run", a="x"), os.pipe()
    os.write(into, b"clip,question,value\na,q,x\n")
    os.close(into)
    page = Page(Report([run], gold=Path(f"/dev/fd/{out}")))
    shutil.rmtree(run)
    said(run, a="x", b="x")
    page.catch_up()
    os.close(out)
    assert (page.problem, [row["runs"][0]["correct"] for row in page.rows.values()]) == ("", [1, 0])


def test_rows_come_before_any_figure(tmp_path, monkeypatch):
    monkeypatch.setattr(report_module, "_FIRST_ROWS", 2)
    monkeypatch.setattr(report_module, "_SHOW_EVERY", 1e9)
    report, seen = Report([said(tmp_path / "run", a="x", b="x", c="x")]), []
    make = report_module.clip_row
    monkeypatch.setattr(
        report_module, "clip_row", lambda *given: seen.append(as_seen(report.update(0))) or make(*given)
    )
    report.refresh()
    early = seen[-1]
    assert ([row["id"] for row in early["rows"]], early["overview"]["clips"]) == (["a", "b"], 3)
    assert early["overview"]["runs"][0]["figures"] is None
    assert [row["id"] for row in as_seen(report.update(early["revision"]))["rows"]] == ["c"]


def test_the_first_rows_do_not_wait_for_large_gold(tmp_path, monkeypatch):
    run, gold = said(tmp_path / "run", a="x"), write_gold(tmp_path / "gold.csv", ["a,q,x"])
    fresh, report, seen = viewed([run], gold=gold), Report([run], gold=gold), []
    monkeypatch.setattr("cliphive.runner.viewer.sources._LARGE_GOLD_BYTES", 0)

    def read_gold(*given, **options):
        seen.append(as_seen(report.update(0)))
        with pytest.raises(SetupError, match="still being read"):
            _ = report.gold_base
        return kept_base(*given, **options)

    monkeypatch.setattr("cliphive.runner.scoring.cache.kept_base", read_gold)
    assert Page(report).agrees_with(fresh)
    (early,) = seen
    assert (early["overview"]["notes"], early["overview"]["runs"][0]["figures"]) == (
        ["The gold is still being read."],
        None,
    )
    assert [row["runs"][0]["total"] for row in early["rows"]] == [0]
    assert [row["runs"][0]["total"] for row in as_seen(report.update(early["revision"]))["rows"]] == [1]


def test_gold_that_is_saved_while_it_is_read_ends_up_the_same_for_every_run(tmp_path, monkeypatch):
    clips = {"a": Clip([Turn("q", "x", votes=("x", "y"))])}
    runs = [write_run(tmp_path / name, clips, experiment={"clips": f"/{name}"}) for name in ("one", "two")]
    gold, edits = write_gold(tmp_path / "gold.csv", ["a,q,y"]), [["a,q,x"]]

    def read_gold(*given, **options):
        read = kept_base(*given, **options)
        if edits:
            write_gold(gold, edits.pop())
        return read

    monkeypatch.setattr("cliphive.runner.scoring.cache.kept_base", read_gold)
    page = Page(Report(runs, gold=gold))
    assert [run["figures"]["accuracy"]["count"] for run in page.overview["runs"]] == [0, 0]
    page.catch_up()
    assert [run["figures"]["accuracy"]["count"] for run in page.overview["runs"]] == [1, 1]


def test_a_slip_in_a_runs_own_gold_is_named_and_takes_no_score_away(tmp_path):
    gold = write_gold(tmp_path / "gold.csv", ["a,q,x"])
    run = write_run(tmp_path / "run", {"a": Clip([Turn("q", "x")])}, experiment={"gold": str(gold)})
    page = Page(Report([run]))
    write_gold(gold, ["a,q,mistyped"])
    page.catch_up()
    assert ("gold.csv" in page.problem, page.overview["runs"][0]["figures"]["accuracy"]["count"]) == (True, 1)
    with serving(build_report([run])) as url:
        assert "gold cannot be read" in httpx.get(f"{url}labels?clip=a").json()["refusal"]


def test_a_stop_names_no_clip_that_was_left_out(tmp_path):
    stop = Stopped(message="The server died on kim-1 and lee-2.").record()
    run = write_run(
        tmp_path / "run", {name: Clip([Turn("q", "x")], records=(stop,)) for name in ("kim-1", "lee-2")}
    )
    assert viewed([run], ids="lee-2")["runs"][0]["stopped_by"] == "The server died on … and lee-2."


def test_only_the_pages_own_origin_may_post(tmp_path):
    posted = []
    with serving(build_report([said(tmp_path / "run", a="x")]), {"POST change": posted.append}) as url:
        own = url.rsplit("/", 2)[0]
        for origin, kind, status in [
            ("http://site.example", "application/json", 403),
            ("null", "application/json", 403),
            (None, "application/json", 403),
            (own, "text/plain", 403),
            (own, "application/json", 200),
        ]:
            headers = {"Content-Type": kind} | ({"Origin": origin} if origin else {})
            assert httpx.post(f"{url}change", headers=headers, trust_env=False).status_code == status
    assert len(posted) == 1
