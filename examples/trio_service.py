"""A service on trio: send it the path of a clip on each line, and get a line of JSON as each one ends.

ls clips/*.mp4 | python examples/trio_service.py probe12
"""

import os
import sys

import msgspec
import trio
from dotenv import load_dotenv

from cliphive.runner import CliphiveError, Experiment, Runner, open_runner


async def answer(runner: Runner, path: str, room: trio.Semaphore) -> None:
    try:
        result = await runner.analyze(path)
        reply = {"outcome": result.outcome, "answers": result.answers, "verdict": result.verdict}
    except CliphiveError as error:  # an unreadable file or an outage need not end the service
        reply = {"error": str(error)}
    finally:
        room.release()
    print(msgspec.json.encode({"path": path} | reply).decode(), flush=True)


async def serve(experiment: Experiment) -> None:
    room = trio.Semaphore(experiment.queue)  # so that a long input is read no faster than it is served
    async with open_runner(experiment) as runner, trio.open_nursery() as nursery:
        # A file of its own, as Python cannot exit while an abandoned thread reads sys.stdin.
        requests = os.fdopen(os.dup(0), "rb", buffering=0)
        while line := await trio.to_thread.run_sync(requests.readline, abandon_on_cancel=True):
            if path := line.decode(errors="replace").strip():
                await room.acquire()
                nursery.start_soon(answer, runner, path, room)


if __name__ == "__main__":
    load_dotenv(".env")
    trio.run(serve, Experiment.load(sys.argv[1] if len(sys.argv) > 1 else "probe12"))
