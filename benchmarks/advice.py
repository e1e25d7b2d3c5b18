"""How well the canary foresees what a setting saves: `python -m benchmarks.advice [--record FILE]`.

Simulated: a scripted server takes one request at a time, at known rates. Each piece of the canary's advice
is then applied to a whole run. `--record` keeps the canary's calls and the runs' times, for the tests.
"""

import json
import re
import sys
import threading
import time
from pathlib import Path

from cliphive.contracts.records import CallRecord
from cliphive.runner.folder.read import all_records
from cliphive.runner.folder.workload import Work
from cliphive.runner.testing import ScriptedServer

from . import harness
from .large import wordy_reply, write_questions

RATES = Work(requests=0.01, frames=3e-4, text=3e-4, output=3e-3)
SETTINGS = {"model": "Qwen3-VL", "ids": "s01,s02,s03,s04", "n": 3, "order_check": 0.5}


class RatedServer(ScriptedServer):
    _engine = threading.Lock()

    def complete(self, request, fault):
        with self._engine:
            completion = super().complete(request, fault)
            usage = completion["usage"]
            usage["completion_tokens"] = min(usage["completion_tokens"], request.body["max_tokens"])
            new = usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
            time.sleep(Work(1, 0, new, usage["completion_tokens"]).seconds(RATES))
        return completion


def _command(folder: Path, verb: str, *more: str) -> list:
    """On a new server, whose cache is empty. Gives the records."""
    write_questions(folder / "questions.json", 3)
    settings = SETTINGS | {"questions": "questions.json", "out": "run"}
    settings |= {flag[2:].replace("-", "_"): value for flag, value in zip(more[::2], more[1::2], strict=True)}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    with RatedServer(kind="vllm", model="Qwen3-VL", frame_tokens=None, reply=wordy_reply) as server:
        flags += [f"--base-url={server.url}", *(["--no-canary"] if verb == "run" else [])]
        harness.measure([harness.CLIPHIVE, verb, "probe12", *flags], folder)
    return list(all_records(folder / "run"))


def _seconds(*flags: str) -> float:
    """From a run's first call to its last reply."""
    with harness.scratch() as folder:
        calls = [each for each in _command(folder, "run", *flags) if isinstance(each, CallRecord)]
    sent = min(call.at.timestamp() - call.server_seconds for call in calls)
    return round(max(call.at.timestamp() for call in calls) - sent, 2)


def main() -> None:
    with harness.scratch() as folder:
        _command(folder, "canary")
        output = (folder / "output.log").read_text()
        (journal,) = folder.glob("run/logs/canary-*.jsonl")
        calls = [line for line in map(json.loads, journal.read_text().splitlines()) if line["type"] == "call"]
    print(output[output.index("Projected") :])
    before, saved = _seconds(), {}
    print(f"The run took {before:.1f} s.")
    for flags, estimate in re.findall(r"^  (--.*) \(.*\) saves about ([\d.]+) s", output, re.MULTILINE):
        saved[flags] = round(before - _seconds(*flags.split()), 2)
        print(f"{flags:<28} estimated {float(estimate):5.1f} s, saved {saved[flags]:5.1f} s", flush=True)
    if sys.argv[1:2] == ["--record"]:
        recorded = {"settings": SETTINGS, "rates": RATES, "seconds": before, "saved": saved, "calls": calls}
        Path(sys.argv[2]).write_text(json.dumps(recorded, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
