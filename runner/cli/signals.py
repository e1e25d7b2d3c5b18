"""Runs a command on trio, and turns signals into an orderly stop."""

import os
import select
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from types import FrameType

import anyio

from ...actors.tasks import open_nursery

DEAF_SECONDS = 8
"""How long a signal may go unheard, as when a user's strategy blocks the event loop."""


def run_until_signalled(work: Callable[[], Awaitable[int]], on_signal: Callable[[int], None]) -> int:
    """The work's exit status, or 128 plus the first signal's number once its clean-up is done.

    ``on_signal`` is told how many signals have come. The first cancels the work; none ends the process.
    """
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # under nohup, a hang-up must change nothing
        numbers.append(signal.SIGHUP)

    async def main() -> int:
        received: list[int] = []
        status, scope = 0, anyio.CancelScope()

        async def listen() -> None:
            async for number in signals:
                signal.alarm(0)
                received.append(number)
                scope.cancel()
                on_signal(len(received))

        with anyio.open_signal_receiver(*numbers) as signals:
            for number in numbers:
                _insist_on(number)
            async with open_nursery() as nursery:
                nursery.start_soon(listen)
                with scope:
                    status = await work()
                nursery.cancel_scope.cancel()
        return 128 + received[0] if received else status

    return anyio.run(main, backend="trio")


def _insist_on(number: int) -> None:
    """Exit if the event loop does not take this signal in time. The guardians then end what we started."""
    queue_for_loop = signal.getsignal(number)

    def give_up(_: int, frame: FrameType | None) -> None:
        where = f" in {frame.f_code.co_filename}, line {frame.f_lineno}" if frame else ""
        with suppress(OSError):
            if select.select([], [2], [], 0)[1]:
                os.write(2, os.fsencode(f"cliphive: The run was blocked{where}. The same command resumes.\n"))
        os._exit(128 + number)

    def handle(_: int, frame: FrameType | None) -> None:
        signal.signal(signal.SIGALRM, give_up)
        signal.alarm(signal.alarm(0) or DEAF_SECONDS)
        if callable(queue_for_loop):
            queue_for_loop(number, frame)

    signal.signal(number, handle)
