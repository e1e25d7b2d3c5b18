"""The benchmark's arithmetic and plumbing. Its timings are no business of tests."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from benchmarks import floor, harness, jolt, real, report, shortlist
from cliphive.contracts.media import MediaSpec
from cliphive.serve.video import decode, probe
from tools import vllm_cpu

from tests.support.clips import make_clip, shaken

PAGE = harness.HERE.parent / "docs" / "explanation" / "performance.md"
MACHINE = {"date": "2030-01-01", "cores": 2, "processor": "X", "system": "Linux", "python": "3", "load": 0.1}


def runs(walls, concurrency=None, computed=1000):
    counters = {"prompt_tokens": 5000, "cached_tokens": 5000 - computed, "preemptions": 0}
    return [{"wall": wall, "cpu": 1, "concurrency": concurrency} | counters for wall in walls]


def results(part="cold", **changes):
    shape = {"clips": 2, "questions": 3, "prefix_tokens": 9, "tail_tokens": 1, "least_computed": 1000}
    samples = {
        "workload": [shape | {"clip_mb": 12, "frames": 40, "size": [288, 160]}],
        "cliphive": runs([9, 10, 30]),
        "lmms-eval": runs([20], 8) + runs([12, 14], 32),
        "Inspect AI": runs([40], 8),
    }
    return {part: {"machine": MACHINE, "samples": samples | changes}}


def outcomes(part, **changes):
    rows = report.blocks(results(part, **changes))[part].split("\n\n")[0].splitlines()[2:]
    return [row.split("|")[4].strip() for row in rows]


def test_a_cold_run_stands_against_the_better_peers_median_and_the_floor():
    least = [each | {"cpu": 10, "cores": 2, "server_wall": 7.5, "jpeg_cpu": 1} for each in runs([8])]
    assert outcomes("cold", floor=least) == ["1.30 times as fast", "+25%", "-20%", "+0.0%, 0 preemptions"]
    slow = runs([26], computed=1060)
    assert outcomes("cold", cliphive=slow) == ["0.50 times as fast", "+6.0%, 0 preemptions"]


def test_a_study_stands_against_the_peers_with_and_without_kept_frames():
    afresh = {f"lmms-eval{report.AFRESH}": runs([50], 32), f"Inspect AI{report.AFRESH}": runs([45], 8)}
    assert outcomes("study", **afresh)[:2] == ["1.30 times as fast", "4.50 times as fast"]


def test_the_sweep_picks_each_peers_concurrency_and_claims_no_ratio_to_them():
    more = {"sweep": runs([9], 8), "best fixed": runs([9, 9.5, 10], 8), "plain script": runs([60], 4)}
    assert outcomes("sweep", **more)[:2] == ["6.00 times as fast", "+0.5 s; its runs spread by 1.0 s"]
    assert report.better_concurrency(results()["cold"]["samples"]) == {"lmms-eval": 32, "Inspect AI": 8}
    with pytest.raises(harness.BenchmarkError, match="stopped before lmms-eval"):
        report.better_concurrency(more)


def test_the_floors_bare_loop_makes_cliphives_frames_to_the_byte(tmp_path):
    clip = probe(path := make_clip(tmp_path / "a.mp4", 3), "a")
    media = decode(MediaSpec(clip=clip, times=(0.3, 0.55, 2.2, 2.9), width=96, height=64))
    _, frames = floor.decode([path], {"times": [clip.start + t for t in media.times], "size": (96, 64)})
    assert frames == [list(media.jpegs)]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_servers_cpu_counts_a_living_grandchild():
    spin = "import sys, time\nwhile time.process_time() < 0.3: pass\nprint(flush=True)\nsys.stdin.read()"
    command, before = ["sh", "-c", '"$0" -IS -c "$1"; true', sys.executable, spin], harness.server_cpu()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        assert harness.server_cpu() - before > 0.25


def test_the_pages_tables_are_those_of_its_samples():
    made = report.blocks(json.loads(PAGE.with_suffix(".json").read_text()))
    assert made.keys() >= {"sweep", "instant", "simulated", "check"}
    assert [name for name, text in made.items() if text not in PAGE.read_text(encoding="utf-8")] == []


def test_tables_replace_their_places_in_the_page_and_nothing_else():
    page = PAGE.read_text(encoding="utf-8")
    places = ("cold", "study", "sweep", "instant", "simulated", "check")
    once = report.fill(page, dict.fromkeys(places, "| old \\1 |"))
    assert report.fill(once, dict.fromkeys(places, "| new |")) == once.replace("| old \\1 |", "| new |")
    with pytest.raises(ValueError, match="no place"):
        report.fill("text", {"real": "table"})


def test_the_plot_has_a_dot_for_each_run_of_a_best_setting():
    picture = ElementTree.fromstring(report.plot(results()["cold"]["samples"]))
    assert len(picture.findall("{*}circle")) == 3 + 2 + 1


def test_the_least_possible_shares_the_system_text_among_clips_and_the_video_within_one():
    system, video = [1, 2, 3, 4, 5], [0] * 8
    shape = real.prompt_shape([[*system, *video, 6, 7], [*system, *video, 8, 9]], clips=2, block=4)
    assert (shape["prefix_tokens"], shape["tail_tokens"]) == (13, 2)
    assert shape["least_computed"] == (15 + 3) + (11 + 3)


def test_memory_is_the_commands_own_and_a_failure_shows_its_output(tmp_path):
    small = harness.measure([sys.executable, "-IS", "-c", "pass"], tmp_path)
    large = harness.measure([sys.executable, "-IS", "-c", "held = b'x' * (64 << 20)"], tmp_path)
    assert 48 < large["peak_mib"] - small["peak_mib"] < 80
    with pytest.raises(harness.BenchmarkError, match=r"(?s)status 1.*the cause"):
        harness.measure([sys.executable, "-c", "raise SystemExit('the cause')"], tmp_path)


def test_vllms_requirements_leave_out_torch_and_extras():
    fields = [
        "torch==2.13",
        "numpy>=1",
        'pandas; extra == "bench"',
        "intel-openmp",
        'x; python_version < "3.12"',
    ]
    metadata = "".join(f"Requires-Dist: {field}\n" for field in fields) + "\nRequires-Dist: prose"
    assert vllm_cpu.requirements(metadata) == ["numpy>=1", 'x; python_version < "3.12"']


def test_serving_with_no_install_says_how_to_get_one(tmp_path):
    command = [sys.executable, vllm_cpu.__file__, "serve", "--port", "1"]
    environment = os.environ | {"CLIPHIVE_VLLM_DIR": str(tmp_path)}
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert ended.returncode == 1
    assert f"no vLLM in {tmp_path}" in ended.stderr


def test_the_jolt_study_tells_a_right_label_from_a_wrong_one(tmp_path):
    for name, at in (("right", 1), ("wrong", 1), ("quiet", 9)):
        make_clip(tmp_path / f"{name}.mp4", 3, paint=shaken(at))
    (labels := tmp_path / "labels.csv").write_text("clip,contact\nright,1\nwrong,2.5\nquiet,\n")
    lines = jolt.study(tmp_path, jolt.read_labels(labels))
    assert "| Whole | 2 | 1 | 1 | 0 | 1 |" in lines
    assert "| Nothing collides | 1 | 1 | 0.00, 0.00, 0.00 |" in lines


def test_the_shortlists_simulated_clips_confirm_their_charts_and_repeat():
    with shortlist.open_tree("sample") as tree:
        world = shortlist.World(tree)
        facts, again = (world.simulate(shortlist.MODELS[0], 0) for _ in range(2))
        for clip in facts.clips.values():
            verdict = tree.walk({row.item: row.value for row in clip.gold.answers}).verdict
            assert (verdict.state, verdict.chart) == ("confirmed", clip.gold.chart)
    assert [each.answer for each in facts.answers] == [each.answer for each in again.answers]
    assert 0.55 < sum(each.correct for each in facts.scored) / len(facts.scored) < 0.67
