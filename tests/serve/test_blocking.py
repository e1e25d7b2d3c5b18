"""Work in threads: which thread does it, and what happens when its caller is cancelled."""

import multiprocessing
import threading
import weakref
from contextlib import contextmanager

import anyio
import pytest

from cliphive.actors.frames import Decoder
from cliphive.actors.lines import PriorityLimiter
from cliphive.contracts.errors import UnreadableClip
from cliphive.serve import blocking

from tests.support.library import on_both
from tests.support.waiting import until


@on_both
async def test_what_is_entered_after_its_caller_has_given_up_is_left_again(monkeypatch):
    monkeypatch.setattr(blocking, "GRACE", 0.01)
    begun, disk_is_back, left = (threading.Event() for _ in range(3))

    @contextmanager
    def lock():
        begun.set()
        disk_is_back.wait()
        yield
        left.set()

    async def enter():
        async with blocking.entering(lock()):
            raise AssertionError("it was cancelled")

    async with anyio.create_task_group() as nursery:
        nursery.start_soon(enter)
        await anyio.to_thread.run_sync(begun.wait)
        nursery.cancel_scope.cancel()
    disk_is_back.set()
    assert await anyio.to_thread.run_sync(left.wait, 60)


@on_both
async def test_decoding_stays_on_as_few_threads_as_may_run_at_once():
    decoder, threads = Decoder(None, PriorityLimiter(2), 60), set()

    async def decode():
        for _ in range(10):
            threads.add(await decoder.run("a.mp4", threading.current_thread))
            await blocking.in_thread(lambda: threading.Event().wait(0.002))

    async with anyio.create_task_group() as callers:
        for _ in range(16):
            callers.start_soon(decode)
    assert 1 <= len(threads) <= 2


@on_both
async def test_a_stuck_decoder_is_replaced_and_an_idle_one_keeps_no_frames():
    class Frames:
        pass

    threads, disk_is_back = PriorityLimiter(1), threading.Event()
    try:
        with pytest.raises(UnreadableClip, match="did not end"):
            await Decoder(None, threads, 0.1).run("a.mp4", disk_is_back.wait)
        frames = weakref.ref(await Decoder(None, threads, 60).run("b.mp4", Frames))
        await until(lambda: frames() is None)
    finally:
        disk_is_back.set()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_does_not_wait_for_its_parents_threads():
    blocking.on_kept_thread(int)
    child = multiprocessing.get_context("fork").Process(target=blocking.on_kept_thread, args=[int])
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
