"""``cliphive export``."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from ..inputs import write_rows
from ..stored import StoredRun, read_run
from ..words import plain


def export(run: Path, /, *, format: Literal["jsonl", "csv"] = "jsonl") -> None:
    """Print a row for each item asked, with its latest outcome. It works on unfinished runs too.

    Parameters
    ----------
    run
        A run folder.
    format
        JSON lines, or CSV for a spreadsheet.
    """
    stored = read_run(run, calls=False)
    write_rows(answer_rows(stored), sys.stdout, format)
    if gaps := stored.unfinished:
        names = ", ".join(gaps[:10]) + (", ..." if len(gaps) > 10 else "")
        print(
            plain(f"cliphive: {len(gaps)} of {len(stored.clips)} clips are not finished: {names}"),
            file=sys.stderr,
        )


def answer_rows(stored: StoredRun) -> Iterator[dict[str, object]]:
    for clip in stored.clips.values():
        verdict = clip.end.verdict if clip.end else None
        for record in clip.turns:
            answer = record.answer
            yield {
                "clip": clip.id,
                "question": answer.question,
                "party": answer.party,
                "status": answer.status,
                "value": answer.value,
                "evidence_start": answer.evidence.start if answer.evidence else None,
                "evidence_end": answer.evidence.end if answer.evidence else None,
                "reason": answer.reason,
                "turn": record.turn,
                "verdict_state": verdict.state if verdict else None,
                "verdict_chart": verdict.chart if verdict else None,
            }
