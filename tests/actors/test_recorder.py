"""The record file and its index: group commit, torn lines, a full disk."""

import errno
import io
import os
import shutil
import threading
from contextlib import closing, contextmanager

import anyio
import pytest
from msgspec.structs import asdict

from cliphive.actors.index import ReplyIndex
from cliphive.actors.journal import Tail
from cliphive.actors.recorder import FileRecorder
from cliphive.actors.tasks import open_nursery
from cliphive.contracts.errors import RunStopped, SetupError, StorageError
from cliphive.contracts.events import ClipAdded, ServerStopped
from cliphive.contracts.model import Reply
from cliphive.contracts.records import CallRecord, FailureRecord
from cliphive.serve.blocking import in_thread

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
        with closing(FileRecorder(journal(run), index)) as recorder:
            yield recorder


async def test_writers_share_syncs_and_each_waits_for_its_own(tmp_path, monkeypatch, autojump_clock):
    on_disk = []

    async def slow_sync(function, **options):
        function()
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
        await recorder.check()
    assert len(no_threads) == 1


async def test_a_line_torn_at_any_byte_costs_that_record_alone(tmp_path, no_threads, autojump_clock):
    with recording(tmp_path) as recorder:
        recorder.append(call("kept"))
        await recorder.flush()
        start = journal(tmp_path).stat().st_size
        recorder.append(call("torn"))
    whole = journal(tmp_path).read_bytes()
    assert "é차".encode() in whole
    for end in range(start, len(whole)):
        journal(tmp_path).write_bytes(whole[:end])
        with recording(tmp_path) as recorder:
            assert await recorder.recall("a", "torn") is None
            recorder.append(call("next"))
            assert (await recorder.recall("a", "next")).key == "next"
        assert [record.key for record in records_in(tmp_path)] == ["kept", "next"]


def test_damage_in_the_middle_names_file_and_line(tmp_path):
    with recording(tmp_path) as recorder:
        for key in ("one", "two", "three"):
            recorder.append(call(key))
    journal(tmp_path).write_bytes(journal(tmp_path).read_bytes().replace(b'"two"', b'"two'))
    with pytest.raises(SetupError, match=r"0-of-1\.jsonl, line 2 is damaged"), recording(tmp_path):
        pass


async def test_a_full_disk_leaves_no_part_of_a_record_and_keeps_the_reply_for_later(tmp_path):
    class Filling(io.FileIO):
        room = 20

        def write(self, data):
            if not self.room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self.room -= (written := super().write(data[: self.room]))
            return written

    with recording(tmp_path) as recorder:
        recorder._file.close()
        recorder._file = file = Filling(journal(tmp_path), "ab")
        recorder.append(call("held"))
        for step in (recorder.flush, recorder.check):
            with pytest.raises(StorageError, match="No space left"):
                await step()
        assert journal(tmp_path).read_bytes() == b""
        file.room = 10**6
        await recorder.check()
        recorder.append(call("later"))
        assert (await recorder.recall("a", "held")).key == "held"
    assert [record.key for record in records_in(tmp_path)] == ["held", "later"]


@pytest.mark.parametrize("how", ["deleted", "moved", "replaced", "emptied"])
async def test_a_record_file_that_a_resume_would_not_read_stops_the_buying(how, tmp_path):
    (run := tmp_path / "run").mkdir()
    with recording(run) as recorder:
        recorder.append(call("k"))
        await recorder.flush()
        if how == "emptied":
            journal(run).write_bytes(b"")
        else:
            run.rename(tmp_path / "old")
        if how == "replaced":
            shutil.copytree(tmp_path / "old", run)
        if how == "deleted":
            shutil.rmtree(tmp_path / "old")
        recorder.append(call("next"))
        for step in (recorder.flush, recorder.check, lambda: in_thread(lambda: recorder.store_frames([b""]))):
            with pytest.raises(StorageError, match="deleted, moved or replaced"):
                await step()
    assert not (run / "media").exists()


async def test_a_stuck_disk_gets_its_whole_patience_and_callers_who_give_up_leave_few_threads(tmp_path):
    with recording(tmp_path) as recorder, recorder._writing:
        recorder.patience, threads = 0.5, threading.active_count()
        recorder.append(call("k"))
        for _ in range(60):
            with anyio.move_on_after(0.005):
                await recorder.flush()
        assert threading.active_count() - threads <= 20
        began = anyio.current_time()
        with pytest.raises(StorageError, match=r"has not answered for 0\.5 s"):
            await recorder.flush()
        assert anyio.current_time() - began >= 0.5


async def test_a_new_call_is_not_looked_up_on_disk(tmp_path, monkeypatch):
    with recording(tmp_path) as recorder:
        for number in range(2000):
            recorder.append(call(f"old {number}"))
        monkeypatch.setattr(ReplyIndex, "find", None)
        assert not any([await recorder.recall("a", f"new {number}") for number in range(2000)])


async def test_two_copies_of_a_video_each_replay_their_own_reply(tmp_path):
    with recording(tmp_path) as recorder:
        recorder.append(call("k", "rain", clip="a"))
        recorder.append(call("k", "snow", clip="b"))
    with recording(tmp_path) as recorder:
        assert [(await recorder.recall(clip, "k")).reply.text for clip in "ab"] == ["rain", "snow"]
        assert await recorder.recall("c", "k") is None


async def test_a_name_stays_with_its_first_content(tmp_path):
    with recording(tmp_path) as recorder:
        recorder.append(ClipAdded(**asdict(CLIP) | {"id": "a", "sha256": "1" * 64}).record("a"))
    with recording(tmp_path) as recorder:
        assert [await recorder.claim("a", digit * 64) for digit in "21"] == ["a-22222222", "a"]


def test_a_line_past_the_limit_is_refused_by_name(tmp_path, monkeypatch):
    with recording(tmp_path) as recorder:
        recorder.append(call("k", "x" * 2000))
    monkeypatch.setattr("cliphive.actors.journal.MAX_BYTES", 1000)
    with pytest.raises(SetupError, match=r"line 1 .* past the limit"):
        records_in(tmp_path)


def test_a_file_name_that_is_not_utf8_can_be_quoted(tmp_path):
    with recording(tmp_path) as recorder:
        recorder.append(FailureRecord(phase="decode", kind="unreadable", causes=("차\udcff.mp4 is empty",)))
    assert records_in(tmp_path)[0].causes == ("차?.mp4 is empty",)


async def test_a_journal_that_vanishes_stops_the_run(tmp_path):
    with recording(tmp_path) as recorder:
        recorder.append(call("k"))
        journal(tmp_path).unlink()
        with pytest.raises(StorageError, match="moved or changed"):
            await recorder.recall("a", "k")


def test_a_closed_recorder_refuses_work_but_not_a_note(tmp_path):
    with recording(tmp_path) as recorder:
        pass
    recorder.event(ServerStopped())
    with pytest.raises(RunStopped, match="closed"):
        recorder.append(call("k"))


async def test_a_tail_gives_the_records_that_follow_its_offset(tmp_path):
    with recording(tmp_path) as recorder:
        recorder.append(call("old"))
        await recorder.flush()
        tail = Tail(journal(tmp_path))
        recorder.append(call("new"))
    new, tail.offset = tail.peek()
    assert ([record.key for record in new], tail.peek()[0]) == (["new"], [])
