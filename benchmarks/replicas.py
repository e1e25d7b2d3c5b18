"""Four servers against one, through the real command: ``python -m benchmarks.replicas``.

The servers are scripted and sleep, so this measures how full the pool keeps them, and no model. Each time is
the whole command's, start-up included.
"""

import sys
import threading
import time
from contextlib import ExitStack

from cliphive.runner.testing import Received, ScriptedServer

from . import clips, harness
from .harness import BenchmarkError, Work

CLIPS, QUESTIONS = 120, 8
CAPACITY, SECONDS = 4, 0.5
"""Each server works on so many calls at once, for so long each. The others wait there."""
TARGET = 3.6


def fixed_capacity() -> ScriptedServer:
    working = threading.Semaphore(CAPACITY)

    def reply(request: Received) -> None:
        with working:
            time.sleep(SECONDS)

    return ScriptedServer(model="tiny", reply=reply)


def seconds_on(count: int) -> float:
    videos = clips.noise(harness.CACHE / "clips" / "replicas", CLIPS, side=64, frames=8)
    with ExitStack() as stack:
        servers = [stack.enter_context(fixed_capacity()) for _ in range(count)]
        address = ",".join(server.url for server in servers).removesuffix("/v1")
        work = Work(address=address, clips=videos, questions=QUESTIONS, profile={"video": "frames-8"})
        wall = harness.run_cliphive(work, stack.enter_context(harness.scratch()))["wall"]
    asked = [
        [request.headers["x-session-id"] for request in server.requests if "lane" in request.question]
        for server in servers
    ]
    shares = [len(set(each)) for each in asked]
    if (calls := sum(map(len, asked))) != work.calls or sum(shares) != CLIPS:
        raise BenchmarkError(f"The servers got {calls} calls, of {shares} clips, and not each just once.")
    floor = calls * SECONDS / CAPACITY / count
    print(f"On {count}: {wall:.1f} s, against a floor of {floor:.1f} s. Clips on each: {shares}")
    return wall


def main() -> int:
    ratio = seconds_on(1) / seconds_on(4)
    print(f"Four replicas are {ratio:.2f} times as fast as one (scripted servers); the target is {TARGET}.")
    return 0 if ratio >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
