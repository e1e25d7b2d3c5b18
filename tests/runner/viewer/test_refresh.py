"""A report that has caught up with its files is the report that a new command would make."""

import json
import os
import random
import shutil
from pathlib import Path

import httpx
import pytest

from cliphive.actors.journal import record_files
from cliphive.contracts.errors import SetupError
from cliphive.contracts.events import Stopped
from cliphive.runner.folder.read import read_manifest
from cliphive.runner.viewer import Report
from cliphive.runner.viewer import report as report_module

from tests.support.runs import Clip, Turn, random_run, write_run
from tests.support.viewing import as_seen, build_report, serving, viewed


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
