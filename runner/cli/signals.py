"""Runs a command on trio, and turns signals into an orderly stop."""

import signal
from collections.abc import Awaitable, Callable

import anyio

from ...actors.groups import open_nursery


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
                received.append(number)
                scope.cancel()
                on_signal(len(received))

        with anyio.open_signal_receiver(*numbers) as signals:
            async with open_nursery() as nursery:
                nursery.start_soon(listen)
                with scope:
                    status = await work()
                nursery.cancel_scope.cancel()
        return 128 + received[0] if received else status

    return anyio.run(main, backend="trio")
