"""Run a command and write what it used, as JSON: ``meter.py RESULT COMMAND...``.

Linux starts a child's peak memory at its parent's, so the parent has to be this small a process.
"""

import json
import os
import sys
import time

if __name__ == "__main__":
    result, *command = sys.argv[1:]
    started, clock = time.time(), time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    used = {
        "started": started,
        "wall": time.perf_counter() - clock,
        "cpu": usage.ru_utime + usage.ru_stime,
        "peak_mib": usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
    }
    with open(result, "w") as file:  # noqa: PTH123 (pathlib would make this process larger)
        json.dump(used, file)
    sys.exit(os.waitstatus_to_exitcode(status))
