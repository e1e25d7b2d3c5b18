"""``cliphive replay``."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec
import trio

from ...contracts.engine import Verdict
from ...contracts.words import ratio_text
from ...serve.names import some
from ..experiment import Experiment
from ..replay import Replay, replay_run


def replay(run: Path, *, engine: str, mapping: str | None = None, json: bool = False) -> None:
    """Put a run's stored answers through another engine, with no model. The run is left as it is.

    Parameters
    ----------
    run
        A run folder.
    engine
        A rulebook file, `sample` or a URL.
    mapping
        An experiment whose engine_mapping fits that URL; by default the run's own.
    json
        Print every clip's result as JSON.
    """
    result = trio.run(replay_run, run, engine, Experiment.load(mapping).engine_mapping if mapping else None)
    print(msgspec.json.format(msgspec.json.encode(result)).decode() if json else "\n".join(_lines(result)))


def _lines(result: Replay) -> Iterator[str]:
    changed = [clip for clip in result.clips if clip.changed]
    yield (
        f"data_version {result.version_before} -> {result.version_after}: "
        f"{len(changed)} of {len(result.clips)} verdicts changed."
    )
    for clip in changed:
        yield f"  {clip.clip}: {_verdict(clip.before)} -> {_verdict(clip.after)}"
    unmapped: defaultdict[str, list[str]] = defaultdict(list)
    unanswered: defaultdict[str, list[str]] = defaultdict(list)
    for clip in result.clips:
        for lost in clip.unmapped:
            unmapped[f"{_item(lost.question, lost.party)} = {lost.value}, {lost.reason}"].append(clip.clip)
        for item in clip.unanswered:
            unanswered[_item(item.question, item.party)].append(clip.clip)
    for heading, groups in (
        ("Answers that no longer map:", unmapped),
        ("Asked now with no stored answer, so sent as unknown:", unanswered),
    ):
        if groups:
            yield heading
            yield from (f"  {name}: {some(clips)}" for name, clips in groups.items())
    if result.reworded:
        yield f"Answered under another wording or other options: {', '.join(result.reworded)}"
    if result.unfinished:
        yield f"Unfinished, so left out: {some(result.unfinished)}"


def _verdict(verdict: Verdict | None) -> str:
    if verdict is None:
        return "no verdict"
    return " ".join(filter(None, (verdict.state, verdict.chart, ratio_text(verdict.ratio))))


def _item(question: str, party: str | None) -> str:
    return f"{question}({party})" if party else question
