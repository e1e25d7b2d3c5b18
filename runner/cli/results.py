"""What is printed when a canary or a run has ended."""

import hashlib
import math
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ...contracts.gold import Gold
from ...contracts.questions import Item
from ...contracts.shortlist import Shortlist
from ...contracts.words import (
    amount,
    basis,
    counted,
    dollars_spent,
    duration,
    item_name,
    plain,
    ratio_text,
    short_path,
)
from ...serve.derived import Derived, stamp
from ...serve.names import some
from ..batch.runs import Batch, Run
from ..canary.checks import Check
from ..canary.run import CanaryReport
from ..folder.read import is_run, read_manifest, runs_in, version_of
from ..folder.status import lost_in_flight
from ..folder.stored import StoredClip
from ..scoring import layout
from .advice import Measured, has_spare_gpus

MOST_ROWS = 100
_MOST_TAGS = 4
_MOST_SAVINGS = 5
_PLACES = ("first", "second", "third")
_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red", "not checked": "dim"}


def check_line(check: Check) -> Text:
    return Text.assemble(
        (f"  {check.result:<12}", _STYLES[check.result]), plain(f"{check.name}: {check.detail}")
    )


def projection(report: CanaryReport, run: Run, usd_per_hour: float, turns: int) -> str:
    """Each server takes ``turns`` clips."""
    clips = len(run.clips.readable)
    seconds = report.seconds * turns
    cost = report.usd * clips + usd_per_hour * seconds / 3600
    price = f"about {amount(cost)} (an estimate)" if cost else "$0 in rent or calls"
    return (
        f"Projected for {counted(clips, 'clip')}: about {duration(seconds)} at this clip's pace, "
        f"less where the server batches; "
        f"cost {'unknown, since the server reports none' if math.isnan(cost) else price}."
    )


def faster(measured: Measured, *, spare_gpu: bool = False) -> Iterator[str]:
    """Where the projected time goes, and the settings that would cut it most."""
    if measured.experiment.is_quick_look or not (savings := measured.savings(spare_gpu=spare_gpu)):
        return
    parts = (f"{name} {duration(seconds)}" for name, seconds in measured.parts().items() if seconds >= 0.05)
    yield f"With start-up, by estimate: {', '.join(parts)}."
    yield "What would be faster, each an estimate for that change alone:"
    yield from (f"  {saving.of(measured.seconds)}" for saving in savings[:_MOST_SAVINGS])


def verdicts(run: Run) -> Iterator[RenderableType]:
    """A row for each clip of this slice, then a line for each cause that left some unfinished."""
    if not is_run(run.folder):
        return
    mine = run.clips.readable.keys() | run.clips.unreadable.keys()
    stored = run.reader.read()
    clips = [clip for clip in stored.clips.values() if clip.id in mine]
    has_rows = any((clip.end and clip.end.verdict) or clip.tags or clip.jolt for clip in clips)
    if has_rows and not (run.experiment.grid and run.experiment.gold):  # a study ends with its own table
        yield Text()
        yield _table(clips[:MOST_ROWS])
        if len(clips) > MOST_ROWS:
            states = Counter(_state(clip) for clip in clips)
            yield Text("In all: " + ", ".join(f"{count} {state}" for state, count in states.most_common()))
    if ranked := {clip.id: clip.shortlist for clip in clips if clip.shortlist}:
        yield from _shortlists(ranked)
    finished = sum(clip.finished for clip in clips)
    yield Text(f"{finished} of {counted(len(clips), 'clip')} finished.", style="bold")
    causes: dict[str, list[str]] = {}
    for clip in clips:
        if not clip.finished:
            cause = clip.end.error if clip.end else run.clips.unreadable.get(clip.id, "Not done yet.")
            outcome = clip.end.outcome.replace("_", " ") if clip.end else "unfinished"
            causes.setdefault(f"{outcome}: {cause}", []).append(clip.id)
        elif clip.end and clip.end.withheld:
            causes.setdefault(f"finished with answers missing. {clip.end.withheld}", []).append(clip.id)
        elif clip.scene and (cause := clip.scene.refusal):
            causes.setdefault(f"finished with no scene table, as its call was refused. {cause}", []).append(
                clip.id
            )
    for cause, ids in list(causes.items())[:MOST_ROWS]:
        yield Text(plain(f"{some(ids, 20)} {cause}"), style="yellow")
    if any(clip.id in run.clips.readable for clip in clips if not clip.finished):
        yield Text("The same command resumes, and asks only what is missing.")
    if others := len(set(stored.unfinished) - mine):
        yield Text(f"{counted(others, 'other clip')} of this run, outside this slice, are not finished yet.")
    money = stored.money
    if spent := dollars_spent(
        money.billed if money.is_known else None, money.estimated + lost_in_flight(stored)
    ):
        yield Text(f"Spent: {spent}.")


def _state(clip: StoredClip) -> str:
    if clip.end is None:
        return "unfinished"
    return clip.end.verdict.state if clip.end.verdict else clip.end.outcome.replace("_", " ")


def _table(clips: list[StoredClip]) -> Table:
    """A column that is empty for every clip is left out."""
    tags = list(dict.fromkeys(tag.item for clip in clips for tag in clip.tags))[:_MOST_TAGS]
    contact = f"contact ({'jolt' if any(clip.jolt for clip in clips) else 'model'})"
    state = "verdict" if any(clip.end and clip.end.verdict for clip in clips) else "state"
    headings = "clip", contact, *(item_name(tag.question, tag.party) for tag in tags), state, "chart"
    rows = [_row(clip, tags) for clip in clips]
    shown = [number for number, cells in enumerate(zip(*rows, strict=True)) if any(cells)]
    table = Table(box=None, pad_edge=False)
    for number in shown:
        table.add_column(Text(plain((*headings, "ratio (camera car : other)")[number])), overflow="fold")
    for row in rows:
        cells = (row[number] or "-" for number in shown)
        table.add_row(*(Text(plain(cell), "green" if cell == "confirmed" else "") for cell in cells))
    return table


def _row(clip: StoredClip, tags: list[Item]) -> list[str]:
    verdict = clip.end.verdict if clip.end else None
    said = {tag.item: tag.said for tag in clip.tags}
    contact = "" if clip.contact is None else f"{clip.contact:.1f} s"
    return [
        clip.id,
        contact + (" (weak)" if clip.jolt and clip.jolt.weak else ""),
        *(said.get(tag, "") for tag in tags),
        _state(clip),
        (verdict and verdict.chart) or "",
        ratio_text(verdict.ratio) if verdict else "",
    ]


def _shortlists(ranked: dict[str, Shortlist]) -> Iterator[RenderableType]:
    """A table of their own, so that none is taken for a verdict."""
    table = Table("clip", *_PLACES, "out of scope", box=None, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for clip, shortlist in list(ranked.items())[:MOST_ROWS]:
        charts = [
            f"{each.probability:4.0%} {each.chart}" + (f" {ratio_text(each.ratio)}" if each.ratio else "")
            for each in shortlist.charts
        ]
        cells = [clip, *[*charts, *"-" * len(_PLACES)][: len(_PLACES)], f"{shortlist.out_of_scope:4.0%}"]
        table.add_row(*(Text(plain(cell)) for cell in cells))
    sources = dict.fromkeys(basis(each) for each in ranked.values() if each.source)
    yield Text()
    yield Text("Shortlist: the likeliest charts, for a person to check. These are not verdicts.")
    yield table
    yield Text(f"Ranked from {'; '.join(sources)}." if sources else "No answer favoured any value.")
    if refused := [clip for clip, each in ranked.items() if each.refused]:
        text = (
            f"The engine refused some combinations of answers for {some(refused)}; they count for no chart."
        )
        yield Text(plain(text), style="yellow")
    yield Text("A chart's share assumes that some chart holds. Ratios are camera car : other.")
    yield Text()


def time_spent(measured: Measured) -> Iterator[str]:
    timing, seconds = measured.timing, measured.seconds
    if not timing.requests:
        return
    extras = [f"{timing.unused:,} asked ahead and unused"] if timing.unused else []
    extras += [f"{timing.reused:,} more reused"] if timing.reused else []
    calls = counted(timing.totals.calls, "call") + (f" ({'; '.join(extras)})" if extras else "")
    yield f"{calls} in {duration(seconds)}, of which {duration(timing.start_up)} was start-up."
    if measured.experiment.is_quick_look:  # there is nothing to tune
        return
    parts = {"decoding": timing.decoding, "our queue": timing.queue, "the server": timing.server}
    parts |= {"retries": timing.backing_off} if timing.backing_off else {}
    yield (
        "Summed over calls: " + ", ".join(f"{name} {duration(spent)}" for name, spent in parts.items()) + "."
    )
    ceiling = f"these calls allow about {timing.ceiling:.0%}."
    if timing.hit_ratio is None:
        yield f"The server reports no cache hits; {ceiling}"
    else:
        yield f"Cache hits: {timing.hit_ratio:.0%} of prompt tokens; {ceiling}"
    spare_gpu = has_spare_gpus(measured.experiment, measured.plan)
    yield f"Most worth changing: {measured.most_worth_changing(spare_gpu=spare_gpu)}"


def _score(folder: Path, gold: Gold, *, gates: bool) -> RenderableType:
    """Kept, so that a resume with nothing to do does not judge every answer again."""
    runs = runs_in(folder)
    settings = (read_manifest(run).experiment for run in runs)
    if any(each.get("control") or each.get("rerun_lost") for each in settings):  # these lie elsewhere
        return layout.to_terminal(_score_blocks(folder, gold, gates=gates))
    labels = hashlib.sha256(msgspec.msgpack.encode(gold)).hexdigest()
    beside = [(ascii(file.name), stamp(file.stat())) for file in sorted(folder.glob("*")) if file.is_file()]
    kind = list[tuple[layout.Note | None, layout.Table | None]]
    files = [*map(version_of, runs)], [] if folder in runs else beside
    kept = Derived("score", folder, kind, files, labels, gates, ascii(short_path(folder)))
    if (pairs := kept.get()) is None:
        blocks = _score_blocks(folder, gold, gates=gates)
        kept.put(pairs := [(it, None) if isinstance(it, layout.Note) else (None, it) for it in blocks])
    return layout.to_terminal(block for pair in pairs for block in pair if block)


def _score_blocks(folder: Path, gold: Gold, *, gates: bool) -> Iterable[layout.Block]:
    from ..scoring import judge, scores, sources, study, study_report, summary

    if sources.grid_folders(folder):
        cells = sources.find_sources([folder])
        with judge.Judge(cells, gold) as grid:
            return study_report.study_blocks(study.score_study(cells, grid))
    return summary.summary_blocks(scores.score(folder, gold, explain=False), gates=gates)


def conclusion(batch: Batch) -> Iterator[RenderableType]:
    """The score, if there is gold, what the model cannot see, and where to go next."""
    experiment = batch.experiment
    if batch.gold is not None and experiment.slice == (0, 1):
        yield Text()
        # A quick look is not the method that the gates were set for.
        yield _score(batch.folder, batch.gold, gates=not experiment.is_quick_look)
    yield Text()
    for caveat in dict.fromkeys(run.plan.profile.caveat for run in batch.runs if run.plan.profile.caveat):
        yield Text(plain(caveat), style="yellow")
    if experiment.is_quick_look:
        yield Text(
            plain(f"Charts need more. To see those that right answers give: cliphive gold {experiment.name}")
        )
    if is_run(batch.folder):
        yield Text(plain(f"Next: cliphive view {shlex.quote(short_path(batch.folder))}"), style="bold")
