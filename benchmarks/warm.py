"""Seconds from a command's start to its first call on a warm server: `python -m benchmarks.warm`.

`cliphive canary probe12 --keep-warm` boots the embedded model. Then `cliphive run probe12` starts three
times, each in a new folder, and is interrupted once it has a reply. A call's record tells when it was sent.
Arguments go to both commands, as in `--host vllm --model ID`.
"""

import os
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

from cliphive.contracts.records import CallRecord
from cliphive.runner.folder.read import all_records

from .harness import CLIPHIVE, LONGEST_RUN, BenchmarkError, scratch

RUNS = 3
TARGET = 3.0
PAUSE = 5.0
"""Seconds for the server to drop the calls of the run before."""


def sending_times(run: Path) -> list[float]:
    calls = (record for record in all_records(run) if isinstance(record, CallRecord))
    return [call.at.timestamp() - call.server_seconds for call in calls]


def first_call(command: list[object], run: Path) -> float:
    time.sleep(PAUSE)
    log, began = run.with_suffix(".log"), time.time()
    with (
        log.open("w") as output,
        subprocess.Popen([*command, "--out", run], stdout=output, stderr=output) as process,
    ):
        while process.poll() is None and time.time() < began + LONGEST_RUN and not sending_times(run):
            time.sleep(0.5)
        process.send_signal(signal.SIGINT)
    if "Using the warm" not in (said := log.read_text()) or not (times := sending_times(run)):
        raise BenchmarkError(f"No call went to a warm server:\n{said}")
    return min(times) - began


def main() -> int:
    flags = ["probe12", "--keep-warm", "600", *sys.argv[1:]]
    with scratch() as folder:
        os.environ["XDG_STATE_HOME"] = str(folder / "state")  # so that your own warm servers are left alone
        try:
            subprocess.run(
                [CLIPHIVE, "canary", *flags, "--out", folder / "canary"], stdout=sys.stderr, check=True
            )
            seconds = [first_call([CLIPHIVE, "run", *flags], folder / f"run-{each}") for each in range(RUNS)]
        finally:
            subprocess.run([CLIPHIVE, "cancel", "--warm"], stdout=sys.stderr, check=True)
    median = statistics.median(seconds)
    print(f"first call after {', '.join(f'{each:.2f}' for each in seconds)} s")
    print(f"median {median:.2f} s, target at most {TARGET:g} s")
    return median > TARGET


if __name__ == "__main__":
    sys.exit(main())
