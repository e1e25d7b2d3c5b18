"""The camera's jolt, in files of each awkward kind."""

import json
import weakref

import numpy as np
import pytest

from cliphive.contracts.errors import UnreadableClip
from cliphive.runner.experiment import BUILTIN
from cliphive.serve.video import find_jolt, probe
from cliphive.serve.video.jolt import strongest

from tests.support.clips import make_cameras, make_clip, shaken


def jolt_of(path, camera=None):
    return find_jolt(probe(path, "a"), camera)


@pytest.mark.parametrize("name", ["s01", "s03", "s12"])
def test_it_is_the_contact_of_a_sample(name):
    gold = json.loads((BUILTIN / "gold" / f"{name}.json").read_bytes())
    jolt = jolt_of(BUILTIN / "clips" / f"{name}.mp4")
    assert (jolt.time, jolt.weak) == (pytest.approx(gold["scene"]["contact_t"], abs=0.25), False)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("a.mp4", {}),
        ("a.mp4", {"fps": 60}),
        ("a.mp4", {"size": (90, 160)}),
        ("a.mp4", {"prepare": lambda stream: stream.set_display_rotation(90)}),
        ("a.ts", {"start": 500}),
        ("a.avi", {"options": {"bf": "2"}}),
        ("a.mkv", {"times": [0, 0.1, 0.3, 0.4, 0.9, 1.0, 1.1, 1.2, 1.3, 1.5, 1.9]}),
    ],
)
def test_its_time_and_strength_do_not_depend_on_the_file(tmp_path, name, form):
    jolt = jolt_of(make_clip(tmp_path / name, paint=shaken(1.2), **{"size": (160, 90)} | form))
    assert 1.2 <= jolt.time <= 1.3
    assert (jolt.strength, jolt.weak) == (pytest.approx(8, abs=0.5), False)


def test_a_join_with_a_restarted_clock_is_no_jolt(tmp_path):
    first = make_clip(tmp_path / "1.ts", seed=1, paint=shaken(9))
    second = make_clip(tmp_path / "2.ts", seed=2, paint=shaken(1))
    first.write_bytes(first.read_bytes() + second.read_bytes())
    assert 3 <= jolt_of(first).time <= 3.1


def test_each_camera_has_its_own(tmp_path):
    paints = [shaken(0.5), shaken(1.5)]
    path = make_cameras(tmp_path / "a.mkv", [(160, 96)] * 2, paints=paints)
    assert [jolt_of(path, camera).time for camera in (None, 2)] == pytest.approx([0.55, 1.55], abs=0.06)


@pytest.mark.parametrize(
    ("seconds", "paint"),
    [(2, shaken(1, pixels=2)), (0.1, shaken(0)), (2, lambda *_: np.zeros((96, 160, 3), np.uint8))],
)
def test_a_tremor_a_single_frame_and_darkness_are_weak(tmp_path, seconds, paint):
    jolt = jolt_of(make_clip(tmp_path / "a.mp4", seconds, paint=paint))
    assert jolt.weak
    assert 0 <= jolt.time <= seconds


def test_a_replaced_file_is_refused(tmp_path):
    clip = probe(make_clip(tmp_path / "a.mp4"), "a")
    make_clip(tmp_path / "a.mp4", seed=1)
    with pytest.raises(UnreadableClip, match="changed"):
        find_jolt(clip)


def test_frames_are_not_kept():
    alive, counts = weakref.WeakValueDictionary(), []

    def frames():
        for number in range(50):
            alive[number] = grey = shaken(3)(number / 10, 0, (160, 90))[..., 0].copy()
            counts.append(len(alive))
            yield number / 10, grey

    assert 3 <= strongest(frames(), 0).time <= 3.1
    assert max(counts) <= 3
