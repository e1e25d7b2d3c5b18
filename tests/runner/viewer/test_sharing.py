"""What a page and its folder give away, what they replace, and whom the server answers."""

import hashlib
import io
import json
import os
import shutil
from pathlib import Path

import av
import httpx
import pytest
from PIL import Image

from cliphive.contracts.base import digest
from cliphive.contracts.errors import SetupError
from cliphive.contracts.records import FailureRecord
from cliphive.runner.testing import ScriptedServer
from cliphive.runner.viewer import write_page
from cliphive.runner.viewer.paths import PathHider
from cliphive.serve import video

from tests.support.clips import make_clip
from tests.support.runs import START, Clip, Turn, write_run
from tests.support.viewing import PLACE, build_report, embedded, make_telltale, serving, with_videos


def run_over(folder, **videos):
    return with_videos(write_run(folder, {name: Clip([Turn("q", "x")]) for name in videos}), videos)


def with_media(run):
    """A report that has named all its media."""
    report = build_report([run])
    for id in report.ids:
        report.clip(id)
    return report


def listing(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def ask(command):
    """Runs the clips in the working folder, and returns the run folder."""

    def run(out="run", *more):
        with ScriptedServer() as server:
            flags = f"--clips clips --questions questions.json --strategy direct --base-url {server.url}"
            command("run", *flags.split(), "--video", "frames-2", "--no-canary", "--out", out, *more)
        assert Path(out, "media").is_dir() or more
        return Path(out)

    return run


@pytest.mark.parametrize("way", ["embedded", "beside", "served"])
def test_no_way_of_showing_a_video_has_its_sound_or_tags(tmp_path, way):
    report = build_report([run_over(tmp_path / "run", a=make_telltale(tmp_path / "a.mp4"))])
    report.clip("a")
    (name,) = report.media.videos
    if way == "served":
        with serving(report) as url:
            content = httpx.get(f"{url}media/{name}", trust_env=False).content
    else:
        folder = write_page(report, tmp_path / "page.html", embed_mb=0 if way == "beside" else 50)
        content = (listing(folder) if folder else embedded(tmp_path / "page.html"))[name]
    assert PLACE not in content
    with av.open(io.BytesIO(content)) as container:
        assert [stream.type for stream in container.streams] == ["video"]


def test_another_video_of_the_same_name_and_size_is_not_shown(tmp_path):
    path = make_clip(tmp_path / "a.mp4")
    run = run_over(tmp_path / "run", a=path)
    path.write_bytes(path.read_bytes().replace(b"seed 0", b"seed 1"))
    write_page(build_report([run]), tmp_path / "page.html")
    assert embedded(tmp_path / "page.html") == {}


def test_a_video_is_converted_once_even_if_the_cache_is_over_its_bound(tmp_path, monkeypatch):
    converted, convert = [], video.convert
    monkeypatch.setattr(video, "convert", lambda clip, file: (converted.append(clip.id), convert(clip, file)))
    monkeypatch.setattr("cliphive.runner.viewer.videos._KEPT_BYTES", 0)
    run = run_over(
        tmp_path / "run", a=make_clip(tmp_path / "a.avi", codec="mpeg4"), b=make_clip(tmp_path / "b.mov")
    )
    cache = Path(os.environ["XDG_CACHE_HOME"], "cliphive/videos")
    cache.mkdir(parents=True)
    for name in (f"{'0' * 32}.mp4", "mine.mp4"):
        (cache / name).write_text("long unused")
        os.utime(cache / name, (0, 0))
    for name in ("first.html", "second.html"):
        write_page(build_report([run]), tmp_path / name)
    with serving(report := with_media(run)) as url:
        served = {n: httpx.get(f"{url}media/{n}", trust_env=False).content for n in report.media.videos}
    assert converted == ["a"]
    assert embedded(tmp_path / "first.html") == embedded(tmp_path / "second.html") == served
    assert len(served) == len(listing(cache)) == 2
    assert "mine.mp4" in listing(cache)


def test_a_cache_that_cannot_be_written_costs_no_video(tmp_path, monkeypatch):
    path = make_clip(tmp_path / "a.avi", codec="mpeg4")
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))
    write_page(build_report([run_over(tmp_path / "run", a=path)]), tmp_path / "page.html")
    assert len(embedded(tmp_path / "page.html")) == 1


def test_a_real_runs_page_has_no_path(command, ask, tmp_path):
    Path("clips/broken.mp4").write_text("no video")
    Path("gold.csv").write_text("clip,question,value\nclip00,weather,rain\n")
    first = ask(tmp_path / "Acme v. Kim's/run", "--gold", "gold.csv").absolute()
    second = ask(tmp_path / "second-client/run", "--reuse", first).absolute()
    Path("gold.csv").unlink()
    viewed = command("view", first, second, "--out", "page.html")
    text = Path("page.html").read_text("utf-8")
    assert str(tmp_path / "gold.csv") in viewed.err
    for shown in ('"run (1)"', '"run (2)"', '"broken.mp4 is damaged', '"reused":"run"', "without gold"):
        assert shown in text
    for hidden in (tmp_path.name, tmp_path.parent.name, "Acme", "second-client"):
        assert hidden not in text


def test_paths_leave_errors_and_settings(tmp_path):
    causes = ('File "/home/kim/code/mine.py", line 3', "[Errno 2] No such file: '/lab-disk/kim/a b/x.bin'")
    failure = FailureRecord(at=START, clip="a", phase="strategy", kind="error", causes=causes)
    runs = [
        write_run(
            tmp_path / name,
            {"a": Clip([Turn("q", "x")], records=(failure,))},
            experiment={"clips": "/lab-disk/kim/clips"},
            model=f"{name}.gguf",
            weights=f"/lab-disk/kim/models/{name}.gguf",
        )
        for name in ("small", "large")
    ]
    write_page(build_report(runs), tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text("utf-8")
    assert "kim" not in text
    assert "lab-disk" not in text
    assert '"weights":"small.gguf"' in text
    assert "No such file: 'x.bin'" in text


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("see\n/home/kim/a.mp4.", "see\na.mp4."),
        ("/srv2/Kim's claims, 2026 (old)/night/a.mp4 is empty", "a.mp4 is empty"),
        ("/Users/kim/My Own Videos/a.mp4 or /tmp/b.mp4", "a.mp4 or b.mp4"),
        ("cannot load file:///home/kim/My%20Videos/a.mp4", "cannot load a.mp4"),
        ("--model=~/models/a.gguf, ../../kim/b.gguf", "--model=a.gguf, b.gguf"),
        ("/home/kim is full", "~ is full"),
        ("PATH=/home/kim/bin:/home/kim/other", "PATH=other"),
        ("/홈/김/영상.mp4", "영상.mp4"),
        ('File "/gpfs7/kim/code/mine.py", line 3', 'File "mine.py", line 3'),
        ("no weights in\n/nfs-b/My Models/a.gguf", "no weights in\na.gguf"),
        ("cannot open C:\\Users\\kim\\My Videos\\a.mp4", "cannot open a.mp4"),
        ("No such file: 'D:\\\\kim\\\\a.mp4'", "No such file: 'a.mp4'"),
        ("E:\\night\\kim\\a.mp4", "a.mp4"),
        ("</gpfs7/kim/a.mp4> failed:\\n/gpfs7/kim/b.py", "<a.mp4> failed:\\nb.py"),
        ("D:/kim/a.mp4 and \\\\nas\\claims\\b.mp4", "a.mp4 and b.mp4"),
        *(
            (same, same)
            for same in (
                "30 km/h, left/right and/or /think",
                "POST /v1/chat/completions failed, yes / no / maybe, 50%/30%/20%, </think>/no_think",
                '{"reason": "A:\\nstops\\nthen turns"}',
                "https://media/tmp/a and http://127.0.0.1:8000/v1/models",
                "Qwen/Qwen3-VL-8B, night/data/a, </think> a.../b",
            )
        ),
    ],
)
def test_a_path_is_cut_to_its_last_part_and_other_text_is_kept(text, left, monkeypatch):
    monkeypatch.setenv("HOME", "/home/kim")
    hider = PathHider({"clips": "/srv2/Kim's claims, 2026 (old)", "gold": ["/홈/김/gold.csv"]})
    assert json.loads(hider.encode({"causes": [text]})) == {"causes": [left]}


def test_clips_that_a_file_names_by_their_paths_stay_apart(tmp_path):
    rows = "".join(f"/lab-disk/kim/{name},q,x\n" for name in ("day/a.mp4", "night/a.mp4", "b.mp4"))
    (tmp_path / "answers.csv").write_text(f"clip,question,prediction\n{rows}")
    report = build_report([tmp_path / "answers.csv"])
    write_page(report, tmp_path / "page.html")
    assert report.ids == ["b.mp4", "a.mp4 (1)", "a.mp4 (2)"]
    assert "kim" not in (tmp_path / "page.html").read_text("utf-8")


def test_a_narrowed_page_names_no_other_clip(command, ask):
    Path("gold.csv").write_text("clip,question,value\nclip00,weather,rain\nclip01,weather,hail\n")
    Path("columns.toml").write_text('off_ledger = "skip"')
    flags = ["--gold", "gold.csv", "--columns", "columns.toml", "--ids", "clip00"]
    viewed = command("view", ask(), *flags, "--out", "page.html")
    text = Path("page.html").read_text("utf-8")
    assert "hail" in viewed.err
    assert "printed 1 note" in text
    assert "hail" not in text
    assert "clip01" not in text


def test_a_narrower_page_takes_the_earlier_media_away_and_leaves_the_users(command, ask):
    run, folder = ask(), Path("page_files")
    command("view", run, "--ids", "clip00", "--embed-mb", 0, "--out", "fresh.html")
    command("view", run, "--embed-mb", 0, "--out", "page.html")
    needed = listing(Path("fresh_files"))
    assert listing(folder).items() > needed.items()
    mine = dict.fromkeys(("cliphive-notes.txt", "clip01.mp4", f"{'a' * 32}.jpg", f"{'a' * 32}.mp4"), b"mine")
    for name, content in mine.items():
        (folder / name).write_bytes(content)
    viewed = command("view", run, "--ids", "clip00", "--embed-mb", 0, "--out", "page.html")
    assert listing(folder) == needed | mine
    assert "clip01.mp4" in viewed.err
    command("view", run, "--out", "page.html")
    command("view", run, "--out", "fresh.html")
    assert listing(folder) == mine
    assert not Path("fresh_files").exists()


def test_media_that_the_first_release_put_beside_a_page_goes_too(command, ask):
    run = ask()
    shutil.copytree(run / "media", "page_files")
    hashes = [clip["sha256"] for clip in json.loads((run / "manifest.json").read_bytes())["clips"].values()]
    for each in hashes:
        Path("page_files", f"{digest(each)}.mp4").write_text("converted")
    Path("page_files", f"{digest(hashlib.sha256(b'of another run').hexdigest())}.mp4").write_text(
        "of another run"
    )
    assert command("view", run, "--ids", "clip00", "--out", "page.html").status == 0
    assert not Path("page_files").exists()


@pytest.mark.parametrize("mine", ["page.html", "page_files"])
def test_a_file_of_the_users_is_never_replaced(tmp_path, mine):
    report = build_report([run_over(tmp_path / "run", a=make_clip(tmp_path / "a.mp4"))])
    (tmp_path / mine).write_text("<!doctype html><title>On cliphive</title>")
    before = set(tmp_path.iterdir())
    with pytest.raises(SetupError, match=f"{mine}.* another name"):
        write_page(report, tmp_path / "page.html", embed_mb=0)
    assert "On cliphive" in (tmp_path / mine).read_text()
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("linked", ["frames", "folder"])
def test_no_frame_is_taken_from_outside_the_run(ask, linked):
    run = ask()
    earlier = with_media(run)
    outside = (run / "media").rename("outside").absolute()
    if linked == "folder":
        (run / "media").symlink_to(outside)
    else:
        (run / "media").mkdir()
        for frame in outside.iterdir():
            (run / "media" / frame.name).symlink_to(frame)
    write_page(build_report([run]), Path("page.html"))
    assert {Path(name).suffix for name in embedded(Path("page.html"))} == {".mp4"}
    with serving(earlier) as url:
        answers = [httpx.get(f"{url}media/{name}", trust_env=False) for name in earlier.media.frames]
    assert {answer.status_code for answer in answers} == {404}


@pytest.mark.parametrize("name", ["manifest.json", "records", "records/0.jsonl", "rulebook.toml"])
def test_no_record_is_read_from_outside_the_run(tmp_path, name):
    run = write_run(tmp_path / "run", {"a": Clip([Turn("q", "x")])})
    (run / name).exists() or (run / name).touch()
    (run / name).symlink_to((run / name).rename(tmp_path / "outside"))
    with pytest.raises(SetupError, match=f"{name}.* link out of its run folder"):
        build_report([run])


def test_a_link_to_the_run_itself_is_the_users_choice(ask):
    Path("latest").symlink_to(ask())
    write_page(build_report(["latest"]), Path("page.html"))
    frames = [content for name, content in embedded(Path("page.html")).items() if name.endswith(".jpg")]
    assert [Image.open(io.BytesIO(frame)).format for frame in frames] == ["JPEG"] * 4


def test_the_server_gives_nothing_without_its_own_token(ask):
    report = with_media(ask())
    routes = [
        "",
        "update",
        "clip?id=clip00",
        "timeline",
        "find?text=a",
        *(f"media/{name}" for name in (*report.media.frames, *report.media.videos)),
    ]
    with serving(report) as url, serving(report) as other, httpx.Client(trust_env=False) as client:
        origin, token, _ = url.rsplit("/", 2)
        assert {client.get(url + route).status_code for route in routes} == {200}
        for wrong in ("", "/", f"{token[:-1]}/", f"{token}0/", f"{other.rsplit('/', 2)[1]}/", "é/"):
            for answer in (client.get(f"{origin}/{wrong}{route}") for route in routes):
                assert answer.status_code == 403
                assert token not in answer.text + str(answer.headers)


def test_a_linked_file_in_a_grids_folder_is_not_read_into_the_page(tmp_path):
    write_run(tmp_path / "grid/a", {"c": Clip([Turn("q", "rain")])})
    (tmp_path / "private.csv").write_text("clip,question,value\nc,q,rain\n")
    (tmp_path / "grid/api.csv").symlink_to(tmp_path / "private.csv")
    with pytest.raises(SetupError, match=r"api\.csv is reached by a link"):
        build_report([tmp_path / "grid"])
