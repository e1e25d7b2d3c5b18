"""The media cache saves decoding, stays within its size, and can never make a run fail."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from cliphive.contracts.media import MediaSpec
from cliphive.serve.video import MediaCache, cache, decode, probe

from tests.support.clips import make_clip
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def specs(tmp_path_factory):
    clip = probe(make_clip(tmp_path_factory.mktemp("clips") / "a.mp4"), "a")
    return [MediaSpec(clip=clip, times=(1.0 + n / 1000,), width=160, height=96) for n in range(12)]


@pytest.fixture
def misses(monkeypatch):
    seen = []
    monkeypatch.setattr(cache, "decode", lambda spec: seen.append(spec) or decode(spec))
    return seen


def used(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_a_later_run_decodes_nothing_even_for_a_renamed_clip(tmp_path, specs, misses):
    first = MediaCache(tmp_path / "new", 10**6).get(specs[0])
    renamed = replace(specs[0], clip=replace(specs[0].clip, id="b", path="elsewhere"))
    assert MediaCache(tmp_path / "new", 10**6).get(renamed) == replace(first, spec=renamed)
    assert misses == [specs[0]]


def test_the_least_recently_used_goes_first_and_only_our_files(tmp_path, specs, misses):
    MediaCache(tmp_path, 10**6).get(specs[0])
    limit = used(tmp_path) * 4
    (tmp_path / "notes.txt").touch()
    (tmp_path / f".{'0' * 32}.frames.12345678").write_bytes(b"left by a killed writer")
    store = MediaCache(tmp_path, limit)
    for spec in specs[1:]:
        for path in tmp_path.iterdir():  # the file system's clock may be coarse
            os.utime(path, (0, path.stat().st_mtime - 10))
        store.get(specs[0])
        store.get(spec)
        assert used(tmp_path) <= limit
    assert misses == specs
    assert {path.suffix for path in tmp_path.iterdir()} == {".frames", ".txt"}


@pytest.mark.parametrize("damage", [lambda d: b"", lambda d: d[:-1], lambda d: d[:-9] + bytes(9)])
def test_a_damaged_entry_is_a_miss_and_is_mended(tmp_path, specs, misses, damage):
    store = MediaCache(tmp_path, 10**6)
    media = store.get(specs[0])
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [store.get(specs[0]), store.get(specs[0])] == [media, media]
    assert len(misses) == 2


def test_without_room_or_a_usable_folder_it_only_decodes(tmp_path, specs):
    (tmp_path / "file").touch()
    for store in (MediaCache(None, 10**6), MediaCache(tmp_path, 10), MediaCache(tmp_path / "file", 10**6)):
        assert store.get(specs[0]) == decode(specs[0])
    assert used(tmp_path) == 0


def test_caches_that_evict_each_others_entries_still_give_the_right_frames(tmp_path, specs):
    stores = [MediaCache(tmp_path, 8000) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda store: [store.get(spec) for spec in specs * 2], stores))
    assert results == [[decode(spec) for spec in specs] * 2] * 4


def test_a_frame_being_prefetched_is_waited_for_once_and_then_tried_afresh(tmp_path, specs, monkeypatch):
    began, go_on, decoded = threading.Event(), threading.Event(), []

    def stuck_at_first(spec):
        decoded.append(spec)
        if len(decoded) == 1:
            began.set()
            assert go_on.wait(60)
        return decode(spec)

    monkeypatch.setattr(cache, "decode", stuck_at_first)
    with ThreadPoolExecutor(2) as threads:
        early = threads.submit(MediaCache(tmp_path, 10**6).prefetch, specs[0])
        assert began.wait(60)
        needed = threads.submit(MediaCache(tmp_path, 10**6).get, specs[0])
        wait_for(lambda: not cache._prefetching)
        second_try = MediaCache(None, 0).get(specs[0])
        assert not needed.done()
        go_on.set()
    assert early.result() == needed.result() == second_try
    assert len(decoded) == 2
