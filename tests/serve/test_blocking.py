"""Work in threads, when its caller is cancelled."""

import threading
from contextlib import contextmanager

import anyio

from cliphive.serve import blocking

from tests.support.library import on_both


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
