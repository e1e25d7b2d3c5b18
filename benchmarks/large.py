"""Commands on a run of 100,000 calls: `python -m benchmarks.large [FOLDER]`. FOLDER keeps the runs.

A real run on a few clips, against the scripted server, is copied under new ids until it has that many calls,
with the records of 32 clips at a time interleaved. `cliphive run` then adds one more clip, so that the folder
is as a run leaves it. Each figure is of the whole command.
"""

import hashlib
import json
import os
import random
import re
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle, zip_longest
from pathlib import Path

import msgspec

from cliphive.contracts.base import digest
from cliphive.contracts.media import ClipInfo, MediaSpec
from cliphive.runner.experiment import BUILTIN
from cliphive.runner.testing import ScriptedServer
from cliphive.runner.testing.replies import default_reply
from cliphive.serve.video.sampling import sample_times

from . import clips, harness

CALLS = 100_000
SIDE_BY_SIDE = 32
SCORE_MIB, RESUME_SECONDS = 250, 4
SHAPES = {"engine": (96, 0), "20 questions": (48, 20), "124 questions": (12, 124)}
"""The clips that are really asked, and their questions. With none, the sample engine asks about five."""

_VALUES = ("ahead", "left", "right", "behind")
_WORDS = "the grey car in the next lane slows then drifts towards our lane while the light stays green"


def wordy_reply(request) -> str:
    if request.body.get("logprobs"):
        return default_reply(request)
    reply = json.loads(default_reply(request))
    if "status" in reply:
        words = random.Random(repr((request.question, request.media))).choices(_WORDS.split(), k=30)
        reply |= {"evidence": {"start": 0.5, "end": 1.5}, "reason": " ".join(words).capitalize() + "."}
    return json.dumps(reply, ensure_ascii=False)


def _run(folder: Path, url: str, questions: int, *more: object) -> harness.Sample:
    asked = ("--questions", "questions.json") if questions else ("--engine", "sample")
    flags = ("--clips", "clips", *asked, "--base-url", url, "--model", "scripted", "--out", "run", *more)
    return harness.measure([harness.CLIPHIVE, "run", *flags], folder)


def write_questions(path: Path, count: int) -> None:
    text = "Seen from the camera car, where is vehicle {} in the last second before the contact?"
    asked = [{"question_id": f"q{n}", "text": text.format(n), "values": _VALUES} for n in range(count)]
    path.write_text(json.dumps({"questions": asked}))


def _write_gold(folder: Path, names: list[str], questions: int) -> None:
    """For the engine, the samples' gold: a file a clip, with a scene and 13 labels. Else one file of rows."""
    folder.mkdir()
    chance = random.Random(0)
    if questions:
        rows = (f"{name},q{n},{chance.choice(_VALUES)}\n" for name in names for n in range(questions))
        (folder / "gold.csv").write_text("".join(["clip,question,value\n", *rows]))
        return
    samples = [json.loads(path.read_text()) for path in sorted((BUILTIN / "gold").glob("s*.json"))]
    for name, sample in zip(names, cycle(samples)):
        (folder / f"{name}.json").write_text(json.dumps(sample | {"video_id": name}, ensure_ascii=False))


def _media_key(info: dict) -> str:
    clip = msgspec.convert(info, ClipInfo)
    times = sample_times("frames-8", 0.0, clip.duration, 0)
    return MediaSpec(clip=clip, times=times, width=clip.width, height=clip.height).key


def _multiply(folder: Path) -> list[str]:
    """Copy the run's clips and their records under new ids, and give all the ids."""
    manifest = json.loads((folder / "run/manifest.json").read_text())
    (path,) = (folder / "run/records").iterdir()
    lines, of_clip = path.read_text().splitlines(keepends=True), defaultdict(list)
    for line in lines:
        if (record := json.loads(line)).get("clip") and not record.get("name", "").startswith("canary"):
            of_clip[record["clip"]].append(line)
    calls = sum(line.startswith('{"type":"call"') for line in lines)
    originals, copies = list(manifest["clips"].values()), []
    for info in cycle(originals):
        if calls >= CALLS:
            break
        calls += sum(line.startswith('{"type":"call"') for line in of_clip[info["id"]])
        name = f"copy{len(copies):05}"
        video = folder / "clips" / f"{name}.mp4"
        video.write_bytes(data := Path(info["path"]).read_bytes() + b"\0\0\0\x11free" + name.encode())
        own = {"id": name, "path": str(video), "sha256": hashlib.sha256(data).hexdigest(), "size": len(data)}
        manifest["clips"][name] = info | own
        copies.append((info["id"], name))

    def copied(old: str, new: str) -> list[str]:
        text = "".join(of_clip[old]).replace(f'"clip":"{old}"', f'"clip":"{new}"')
        before, after = (_media_key(manifest["clips"][name]) for name in (old, new))
        if before not in text:
            raise harness.BenchmarkError("The run's frames are not those that the copies would get.")
        keys = r'(?<="key":"|call":"|edia":")\w{32}'
        return re.sub(keys, lambda key: after if key[0] == before else digest(key[0], new), text).splitlines(
            True
        )

    with path.open("a") as file:
        for start in range(0, len(copies), SIDE_BY_SIDE):
            for turn in zip_longest(*(copied(*each) for each in copies[start : start + SIDE_BY_SIDE])):
                file.writelines(filter(None, turn))
    manifest["order"] = list(manifest["clips"])
    (folder / "run/manifest.json").write_text(json.dumps(manifest))
    return manifest["order"]


def _build(folder: Path, url: str, asked: int, questions: int) -> None:
    first, *_ = clips.noise(folder / "clips", asked, side=64, frames=8)
    write_questions(folder / "questions.json", questions)
    _run(folder, url, questions)
    _write_gold(folder / "gold", [*_multiply(folder), "last"], questions)
    os.link(first, folder / "clips/last.mp4")


def run_to_its_end(shape: str, folder: Path, url: str) -> harness.Sample:
    return _run(folder, url, SHAPES[shape][1], "--gold", "gold")


def _measure(shape: str, folder: Path, url: str) -> bool:
    def show(name: str, used: harness.Sample) -> harness.Sample:
        print(f"  {name:<28}{used['cpu']:6.1f} CPU s{used['peak_mib']:7.0f} MiB", flush=True)
        return used

    def command(*words: str) -> harness.Sample:
        return show(" ".join(words), harness.measure([harness.CLIPHIVE, words[0], "run", *words[1:]], folder))

    print(f"{shape}:")
    show("run, to its end", run_to_its_end(shape, folder, url))
    resumes = [show(f"{nth} resume", run_to_its_end(shape, folder, url)) for nth in ("first", "second")]
    command("status")
    command("export")
    scores = [command("score", "--json")]
    shutil.rmtree(folder / "cache/cliphive/derived")
    scores.append(
        show(
            "score, with nothing kept", harness.measure([harness.CLIPHIVE, "score", "run", "--json"], folder)
        )
    )
    found = json.loads((folder / "output.log").read_text())
    size = sum(path.stat().st_size for path in (folder / "run/records").iterdir())
    print(
        f"  {found['clips']['finished']:,} clips, {found['cost']['calls']:,} calls, "
        f"{found['items']['total']:,} answers scored, {size / 1e6:.0f} MB of records"
    )
    if found["cost"]["calls"] < CALLS or found["clips"]["unfinished"]:
        raise harness.BenchmarkError("The run is smaller than it should be.")
    return all(each["peak_mib"] < SCORE_MIB for each in scores) and all(
        each["cpu"] < RESUME_SECONDS for each in resumes
    )


def runs() -> Iterator[tuple[str, Path, str]]:
    """Each shape, the folder that has its run, and the scripted server's address."""
    with harness.scratch() as scratch, ScriptedServer(reply=wordy_reply, keep_requests=False) as server:
        for shape, (asked, questions) in SHAPES.items():
            folder = Path(sys.argv[1] if sys.argv[1:] else scratch).absolute() / shape.replace(" ", "-")
            if not (folder / "clips/last.mp4").exists():
                _build(folder, server.url, asked, questions)
            yield shape, folder, server.url


def main() -> int:
    met = [_measure(*each) for each in runs()]
    print(f"Targets: score under {SCORE_MIB} MiB, and a resume under {RESUME_SECONDS} CPU s.")
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
