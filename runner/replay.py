"""Stored answers through another engine, with no model."""

from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import anyio.from_thread
import anyio.to_thread
from msgspec.structs import replace

from ..contracts.answers import Answer, submitted
from ..contracts.base import Value
from ..contracts.engine import Engine, EngineMapping, Verdict
from ..contracts.questions import Item, Ledger, Party
from ..contracts.records import Manifest
from ..serve.engine import DecisionTree
from ..serve.settings import convert
from .folder.read import MANIFEST, read_run
from .inputs.engines import open_tree


class Unmapped(Value, frozen=True):
    """A stored answer that the engine's ledger has no place for."""

    question: str
    party: Party | None
    value: str
    reason: str


class Replayed(Value, frozen=True):
    verdict: Verdict
    unmapped: tuple[Unmapped, ...]
    unanswered: tuple[Item, ...]
    """Asked by this engine, with no stored answer that maps. It was told ``unknown``."""


class ReplayedClip(Value, frozen=True):
    clip: str
    before: Verdict | None
    after: Verdict
    changed: bool
    """In state, chart or ratio."""
    unmapped: tuple[Unmapped, ...]
    unanswered: tuple[Item, ...]


class Replay(Value, frozen=True):
    version_before: str
    version_after: str
    clips: tuple[ReplayedClip, ...]
    reworded: tuple[str, ...]
    """Questions whose stored answers were given to another wording or other options."""
    unfinished: tuple[str, ...]
    """Clips that were left out."""


def open_tree_for(
    manifest: Manifest | None, source: str, mapping: EngineMapping | None = None
) -> AbstractContextManager[DecisionTree]:
    """An engine to replay a run on. The language, and by default the mapping, are the run's own."""
    settings = manifest.experiment if manifest else {}
    mapping = mapping or convert(settings.get("engine_mapping") or {}, EngineMapping, MANIFEST)
    # These two describe the run's own version, and another version is the point here.
    return open_tree(source, replace(mapping, data_version=None, eager=()), settings.get("language") or "en")


async def replay_answers(engine: Engine, answers: Iterable[Answer]) -> Replayed:
    """Let the engine ask in its own order, and answer from one clip's stored answers."""
    ledger, evaluate = await engine.ledger(), partial(anyio.from_thread.run, engine.evaluate)
    return await anyio.to_thread.run_sync(lambda: _replayed(DecisionTree(ledger, evaluate), answers))


async def replay_run(run: Path, source: str, mapping: EngineMapping | None = None) -> Replay:
    """Replay each finished clip."""
    return await anyio.to_thread.run_sync(_replay_run, run, source, mapping, abandon_on_cancel=True)


def _replay_run(run: Path, source: str, mapping: EngineMapping | None) -> Replay:
    stored = read_run(run, calls=False)
    clips: list[ReplayedClip] = []
    with open_tree_for(stored.manifest, source, mapping) as tree:
        for clip in stored.clips.values():
            anyio.from_thread.check_cancelled()
            if clip.end is None or not clip.answered:
                continue
            result, before = _replayed(tree, clip.answers), clip.end.verdict
            clips.append(
                ReplayedClip(
                    clip=clip.id,
                    before=before,
                    after=result.verdict,
                    changed=before is None or outcome_of(before) != outcome_of(result.verdict),
                    unmapped=result.unmapped,
                    unanswered=result.unanswered,
                )
            )
    answered = {item.question for clip in stored.clips.values() for item in clip.latest}
    return Replay(
        version_before=stored.manifest.ledger.version,
        version_after=tree.ledger.version,
        clips=tuple(clips),
        reworded=tuple(reworded(stored.manifest.ledger, tree.ledger, answered)),
        unfinished=tuple(clip.id for clip in stored.clips.values() if not clip.answered),
    )


def _replayed(tree: DecisionTree, answers: Iterable[Answer]) -> Replayed:
    given = submitted(answers)
    unmapped = (
        Unmapped(question=item.question, party=item.party, value=value, reason=reason)
        for item, value in given.items()
        if (reason := tree.misfit(item, value))
    )
    walk = tree.walk(given)
    return Replayed(verdict=walk.verdict, unmapped=tuple(unmapped), unanswered=walk.unanswered)


def outcome_of(verdict: Verdict) -> tuple[object, ...]:
    return verdict.state, verdict.chart, verdict.ratio


def reworded(old: Ledger, new: Ledger, among: Collection[str]) -> list[str]:
    """The questions whose wording or options differ between the two."""
    before, after = (
        {q.id: ([q.wording(item.party) for item in q.items], q.options) for q in ledger.questions}
        for ledger in (old, new)
    )
    return [name for name, wording in before.items() if name in among and after.get(name, wording) != wording]
