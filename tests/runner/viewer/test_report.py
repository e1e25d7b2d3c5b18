"""The viewer: what it reads, its file and its server."""

import io
import signal
import subprocess
import sys

import av
import httpx
import msgspec
import pytest

from cliphive.contracts.errors import SetupError
from cliphive.runner import score
from cliphive.runner.viewer import write_page
from cliphive.runner.viewer.payloads import Timeline

from tests.support.runs import Clip, Turn, write_run
from tests.support.viewing import KOREAN, ODD, as_seen, build_report, serving, two_runs, viewed


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return two_runs(tmp_path_factory.mktemp("viewer"))


@pytest.fixture(scope="module")
def report(folder):
    return build_report([folder / "a", folder / "b"])


def test_media_is_embedded_while_it_fits(report, tmp_path):
    assert write_page(report, tmp_path / "all.html") is None
    assert [path.name for path in tmp_path.iterdir()] == ["all.html"]
    assert {p.suffix for p in write_page(report, tmp_path / "some.html", embed_mb=0.01).iterdir()} == {".mp4"}
    assert len(list(write_page(report, tmp_path / "none.html", embed_mb=0).iterdir())) == 4


def test_only_an_html_file_is_overwritten(report, folder):
    with pytest.raises(SetupError, match="not an HTML file"):
        write_page(report, folder / "gold.csv")


def test_ids_labels_and_grids(folder):
    index = viewed([f"{folder / 'a'}:control"], ids="23")
    assert ([run["label"] for run in index["runs"]], [c["id"] for c in index["clips"]]) == (
        ["control"],
        ["023"],
    )
    assert [run["axes"] for run in viewed([folder])["runs"]] == [{"strategy": s} for s in "ab"]


def test_a_run_opens_without_its_own_gold_but_not_without_the_gold_asked_for(tmp_path):
    run = write_run(
        tmp_path / "run", {"1": Clip([Turn("q", "x")])}, experiment={"gold": str(tmp_path / "gone")}
    )
    assert "Shown without gold" in next(iter(build_report([run]).notes))
    with pytest.raises(SetupError, match="gone does not exist"):
        build_report([run], gold=tmp_path / "gone")


def test_a_file_of_answers_alone_is_scored_with_the_clips_that_it_lacks(tmp_path):
    (answers := tmp_path / "api.csv").write_text("clip,question,value\n밤 1,q,x\n", "utf-8")
    (gold := tmp_path / "gold.csv").write_text("clip,question,value\n밤 1,q,x\nother,q,x\n", "utf-8")
    shown, scored = viewed([answers], gold=gold), score(answers, gold)
    figures = shown["runs"][0]["figures"]
    assert [clip["id"] for clip in shown["clips"]] == ["밤 1"]
    assert (figures["accuracy"]["count"], figures["missing"], scored.items.missing) == (1, 1, 1)
    assert figures["warnings"] == list(scored.warnings)


def test_the_timeline_joins_samples_and_cuts_idle_time(report):
    timeline = msgspec.json.decode(report.timeline(0), type=Timeline)
    assert [(bar.start, bar.length) for bar in timeline.bars if bar.label == "lane"] == [(1, 2)]
    assert (timeline.seconds, timeline.cuts) == (3, [(3, 9 * 3600 - 3)])


def test_the_server_sends_ranges_of_its_own_files_alone(report, folder, capfd, caplog):
    whole = (folder / "a/media/a.jpg").read_bytes()
    frame = "media/" + as_seen(report.clip("006"))["runs"][0]["media"][0]["files"][0]
    with serving(report) as url, httpx.Client(base_url=url, trust_env=False) as client:
        for wanted, part in (
            ("2-5", whole[2:6]),
            ("600-", whole[600:]),
            ("-3", whole[-3:]),
            ("0-99999", whole),
        ):
            response = client.get(frame, headers={"Range": f"bytes={wanted}"})
            assert (response.status_code, response.content) == (206, part)
        assert client.get(frame, headers={"Range": "bytes=99999-"}).status_code == 416
        assert client.get("media/..%2Fmanifest.json").status_code == 404
        route = f"media/{as_seen(report.clip(ODD))['runs'][0]['video']['file']}"
        copy = client.get(route).content
        assert client.get(route, headers={"Range": "bytes=700-899"}).content == copy[700:900]
        assert client.head(route).headers["Content-Length"] == str(len(copy))
    assert capfd.readouterr() == ("", "")
    assert not [record for record in caplog.records if record.name == "werkzeug"]
    with av.open(io.BytesIO(copy)) as video:
        assert video.streams.video[0].codec.name == "h264"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_command_serves_until_it_is_stopped(folder, stop):
    command = [sys.executable, "-m", "cliphive.runner", "view", folder / "a"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(
                word for word in process.stdout.readline().split() if word.startswith("http://127.0.0.1:")
            )
            assert KOREAN in httpx.get(f"{url}clip?id=006", trust_env=False, timeout=60).text
        finally:
            process.send_signal(stop)
    assert process.returncode == 128 + stop
