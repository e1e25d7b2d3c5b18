"""Puts recorded answers through the engine again, to ask what other answers would have led to."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import anyio
import sniffio
from msgspec.structs import replace

from ...contracts.answers import ABSTENTIONS, Answer
from ...contracts.engine import Engine, EngineMapping, Submission, Verdict
from ...contracts.gold import Gold
from ...contracts.questions import Item, Ledger
from ..engines import open_engine
from ..inputs import convert
from ..stored import MANIFEST, RULEBOOK, StoredClip
from .clips import gold_chart, is_label, said, survives
from .sources import Source

T = TypeVar("T")


class _Step:
    """A verdict, and where each answer to its next question leads."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict
        self.after: dict[str, _Step] = {}


class Replayer:
    """Remembers every path that it has walked, since most replays begin alike."""

    def __init__(self, engine: Engine, ledger: Ledger, first: Verdict) -> None:
        self.ledger = ledger
        self.first = first
        self.options = {
            question.id: [option.code for option in question.options] for question in ledger.questions
        }
        self._engine = engine
        self._root = _Step(first)

    async def trace(self, answers: Mapping[Item, str]) -> list[tuple[Item, Verdict]]:
        """Each item that the engine asks, with the verdict after it.

        An item with no answer, or with one that this ledger lacks, gets ``unknown``.
        """
        step, unused = self._root, set(answers)
        given: dict[Item, Submission] = {}
        trace: list[tuple[Item, Verdict]] = []
        # Once the answers are used up only abstentions would follow, and they remove nothing.
        while unused and (item := step.verdict.next) and item not in given:
            unused.discard(item)
            value = answers.get(item, "unknown")
            if value not in ABSTENTIONS and value not in self.options.get(item.question, ()):
                value = "unknown"
            given[item] = Submission(question=item.question, party=item.party, value=value)
            if value not in step.after:
                step.after[value] = _Step(await self._engine.evaluate(list(given.values())))
            step = step.after[value]
            trace.append((item, step.verdict))
        return trace

    async def verdict(self, answers: Mapping[Item, str]) -> Verdict:
        trace = await self.trace(answers)
        return trace[-1][1] if trace else self.first


def submitted(answers: Iterable[Answer]) -> dict[Item, str]:
    return {answer.item: answer.submitted for answer in answers if answer.status != "provider_fail"}


def engine_for(source: Source, engine: str | None) -> str | None:
    """The one that was asked for, or else the run's own rulebook. A URL is never called unasked."""
    own = source.path / RULEBOOK
    return engine or (str(own) if source.run and own.is_file() else None)


def replaying(source: Source, engine: str, job: Callable[[Replayer], Awaitable[T]]) -> T:
    """Do the job on an event loop of its own, so that the caller may be inside another or in none."""
    stored = source.run.manifest.experiment.get("engine_mapping") if source.run else None
    mapping = convert(stored or {}, EngineMapping, MANIFEST)

    async def main() -> T:
        async with open_engine(engine, mapping, source.setting("language") or "en") as opened:
            return await job(Replayer(opened, await opened.ledger(), await opened.evaluate([])))

    try:
        sniffio.current_async_library()
    except sniffio.AsyncLibraryNotFoundError:
        pass
    else:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda: anyio.run(main, backend="trio")).result()
    return anyio.run(main, backend="trio")


async def exclude_mismatches(gold: Gold, clips: Iterable[str], replayer: Replayer) -> Gold:
    """Exclude unreviewed clips whose own labels rule out their gold chart: no model could match both."""
    changed = dict(gold.clips)
    for name in clips:
        labels = gold.clips.get(name)
        if labels and labels.answers and not labels.reviewed and (chart := gold_chart(labels)):
            verdict = await replayer.verdict({row.item: said(row) for row in labels.answers if is_label(row)})
            if not survives(verdict, chart):
                changed[name] = replace(labels, excluded="engine_mismatch")
    return replace(gold, clips=changed)


async def add_verdicts(clips: Iterable[StoredClip], replayer: Replayer) -> None:
    """Give the answers of a file the turns and verdicts that a run would have recorded."""
    for clip in clips:
        verdict = replayer.first
        trace = await replayer.trace(submitted(clip.answers))
        for turn, (item, after) in enumerate(trace, -len(trace)):  # ahead of the items never asked
            if record := clip.latest.get(item):
                clip.latest[item] = replace(record, turn=turn, before=verdict.candidates, after=after)
            verdict = after
        for turn, record in enumerate(clip.turns):
            clip.latest[record.answer.item] = replace(record, turn=turn)
        if clip.end:
            clip.end = replace(clip.end, verdict=verdict)


async def prepare(source: Source, gold: Gold, replayer: Replayer) -> Gold:
    """All that an engine adds to plain scoring: verdicts for a file, and the gold to hold them to."""
    if source.run is None:
        await add_verdicts(source.clips.values(), replayer)
    return await exclude_mismatches(gold, source.clips, replayer)


def prepared_gold(source: Source, gold: Gold, engine: str | None = None) -> Gold:
    """``prepare``, if there is an engine."""
    engine = engine_for(source, engine)
    return replaying(source, engine, lambda replayer: prepare(source, gold, replayer)) if engine else gold
