"""How `cliphive score` grows with the number of clips: `python -m benchmarks.scoring`.

The runs are synthetic, with 20 questions a clip. Each figure is the least CPU time of several tries at
reading the run and its gold, scoring, and writing JSON. Start-up is left out, as it would flatter the ratio.
"""

import io
import json
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

from cliphive.runner.cli.score import score

from tests.support.runs import random_run

SIZES = (100, 1000)
TRIES = 3
TARGET = 11


def build(folder: Path, clips: int) -> tuple[Path, Path]:
    run, gold = random_run(folder / f"run-{clips}", clips=clips, questions=20)
    rows = (
        {"clip": name, "question": row.question, "value": row.value, "chart": labels.chart}
        for name, labels in gold.clips.items()
        for row in labels.answers
    )
    path = folder / f"gold-{clips}.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    return run, path


def cpu_seconds(run: Path, gold: Path, clips: int) -> float:
    began = time.process_time()
    with redirect_stdout(io.StringIO()) as output:
        score(run, gold=gold, json=True)
    seconds = time.process_time() - began
    assert json.loads(output.getvalue())["items"]["total"] == clips * 20
    return seconds


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        inputs = {clips: build(Path(folder), clips) for clips in SIZES}
        tries = [[cpu_seconds(*inputs[clips], clips) for clips in SIZES] for _ in range(TRIES)]
    small, large = map(min, zip(*tries, strict=True))
    print(f"{SIZES[0]:,} clips: {small:.2f} s; {SIZES[1]:,} clips: {large:.2f} s")
    print(f"ratio {large / small:.1f}, target at most {TARGET}")
    return large / small > TARGET


if __name__ == "__main__":
    sys.exit(main())
