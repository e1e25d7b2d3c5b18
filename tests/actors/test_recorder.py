"""The record file and its index: group commit, torn lines, a full disk."""

import errno
import io
import os
from contextlib import closing, contextmanager

import anyio
import pytest
from msgspec.structs import asdict

from cliphive.actors.journal import ReplyIndex, Tail
from cliphive.actors.recorder import FileRecorder
from cliphive.actors.tasks import open_nursery
from cliphive.contracts.errors import RunStopped, SetupError, StorageError
from cliphive.contracts.events import ClipAdded, ServerStopped
from cliphive.contracts.model import Reply
from cliphive.contracts.records import CallRecord, FailureRecord

from tests.support.method import CLIP
from tests.support.rig import no_threads, records_in

__all__ = ["no_threads"]


def call(key, text="é차", clip="a"):
    settings = {"seed": 0, "temperature": 0.0, "max_tokens": 8, "constrained": True}
    return CallRecord(clip=clip, key=key, purpose="predicate", sent=(), reply=Reply(text=text), **settings)


def journal(run):
    return run / "records" / "0-of-1.jsonl"


@contextmanager
def recording(run):
    with closing(ReplyIndex()) as index:
        index.load(run)
        with closing(FileRecorder(journal(run), run / "media", index, None)) as recorder:
            yield recorder


async def test_writers_share_syncs_and_each_waits_for_its_own(tmp_path, monkeypatch, autojump_clock):
    on_disk = []

    async def slow_sync(function, number, **options):
        covered = {record.key for record in records_in(tmp_path)}
        await anyio.sleep(1)
        on_disk.append(covered)

    async def write(number):
        await anyio.sleep(number / 100)
        recorder.append(call(str(number)))
        with anyio.move_on_after(0.5 if number == 0 else 60):  # the first to sync gives up half-way
            await recorder.flush()
            assert str(number) in on_disk[-1]

    monkeypatch.setattr(anyio.to_thread, "run_sync", slow_sync)
    with recording(tmp_path) as recorder:
        async with open_nursery() as nursery:
            for number in range(64):
                nursery.start_soon(write, number)
    assert (len(on_disk), len(on_disk[-1])) == (2, 64)


async def test_a_flush_syncs_only_when_something_is_new(tmp_path, no_threads, autojump_clock):
    with recording(tmp_path) as recorder:
        no_threads.clear()
        recorder.append(call("k"))
        await recorder.flush()
        await recorder.flush()
    assert len(no_threads) == 1


def test_a_line_torn_at_any_byte_costs_that_record_alone(tmp_path, no_threads):
    with recording(tmp_path) as recorder:
        recorder.append(call("kept"))
        start = journal(tmp_path).stat().st_size
        recorder.append(call("torn"))
    whole = journal(tmp_path).read_bytes()
    assert "é차".encode() in whole
    for end in range(start, len(whole)):
        journal(tmp_path).write_bytes(whole[:end])
        with recording(tmp_path) as recorder:
            assert recorder.recall("a", "torn") is None
            recorder.append(call("next"))
            assert recorder.recall("a", "next").key == "next"
        assert [record.key for record in records_in(tmp_path)] == ["kept", "next"]


def test_damage_in_the_middle_names_file_and_line(tmp_path):
    with recording(tmp_path) as recorder:
        for key in ("one", "two", "three"):
            recorder.append(call(key))
    journal(tmp_path).write_bytes(journal(tmp_path).read_bytes().replace(b'"two"', b'"two'))
    with pytest.raises(SetupError, match=r"0-of-1\.jsonl, line 2 is damaged"), recording(tmp_path):
        pass


def test_a_full_disk_leaves_no_part_of_a_record(tmp_path):
    class Filling(io.FileIO):
        room = 20

        def write(self, data):
            if not self.room:
                self.room = 10**6
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self.room -= (written := super().write(data[: self.room]))
            return written

    with recording(tmp_path) as recorder:
        recorder.close()
        recorder._file = Filling(journal(tmp_path), "ab")
        with pytest.raises(StorageError, match="No space left"):
            recorder.append(call("lost"))
        recorder.append(call("later"))
        assert (recorder.recall("a", "lost"), recorder.recall("a", "later").key) == (None, "later")
    assert [record.key for record in records_in(tmp_path)] == ["later"]


def test_two_copies_of_a_video_each_replay_their_own_reply(tmp_path):
    with recording(tmp_path) as recorder:
        recorder.append(call("k", "rain", clip="a"))
        recorder.append(call("k", "snow", clip="b"))
    with recording(tmp_path) as recorder:
        assert [recorder.recall(clip, "k").reply.text for clip in "ab"] == ["rain", "snow"]
        assert recorder.recall("c", "k") is None


def test_a_name_stays_with_its_first_content(tmp_path):
    with recording(tmp_path) as recorder:
        recorder.append(ClipAdded(**asdict(CLIP) | {"id": "a", "sha256": "1" * 64}).record("a"))
    with recording(tmp_path) as recorder:
        assert [recorder.claim("a", digit * 64) for digit in "21"] == ["a-22222222", "a"]


def test_a_file_name_that_is_not_utf8_can_be_quoted(tmp_path):
    with recording(tmp_path) as recorder:
        recorder.append(FailureRecord(phase="decode", kind="unreadable", causes=("차\udcff.mp4 is empty",)))
    assert records_in(tmp_path)[0].causes == ("차?.mp4 is empty",)


def test_a_journal_that_vanishes_stops_the_run(tmp_path):
    with recording(tmp_path) as recorder:
        recorder.append(call("k"))
        journal(tmp_path).unlink()
        with pytest.raises(StorageError, match="moved or changed"):
            recorder.recall("a", "k")


def test_a_closed_recorder_refuses_work_but_not_a_note(tmp_path):
    with recording(tmp_path) as recorder:
        pass
    recorder.event(ServerStopped())
    with pytest.raises(RunStopped, match="closed"):
        recorder.append(call("k"))


def test_a_tail_gives_each_new_record_once(tmp_path):
    with recording(tmp_path) as recorder:
        recorder.append(call("old"))
        tail = Tail(journal(tmp_path))
        recorder.append(call("new"))
        assert ([record.key for record in tail.read()], list(tail.read())) == (["new"], [])
