"""Stored answers through another engine, with no model."""

from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from ..contracts.answers import Answer
from ..contracts.base import Value
from ..contracts.engine import Engine, EngineMapping, Submission, Verdict
from ..contracts.errors import EngineError
from ..contracts.questions import Item, Ledger, Party, Question
from .engines import open_engine
from .inputs import convert
from .stored import MANIFEST, read_run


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


async def replay_answers(engine: Engine, answers: Iterable[Answer]) -> Replayed:
    """Let the engine ask in its own order, and answer from one clip's stored answers."""
    questions = {question.id: question for question in (await engine.ledger()).questions}
    stored: dict[Item, str] = {}
    unmapped: list[Unmapped] = []
    for answer in answers:
        if answer.status == "provider_fail":
            continue
        if reason := _misfit(answer, questions.get(answer.question)):
            unmapped.append(
                Unmapped(question=answer.question, party=answer.party, value=answer.submitted, reason=reason)
            )
        else:
            stored[answer.item] = answer.submitted
    sent: dict[Item, Submission] = {}
    while (item := (verdict := await engine.evaluate(list(sent.values()))).next) is not None:
        if item in sent or item.question not in questions:
            raise EngineError(f"The engine asks {item.question} out of turn and would never end. Check it.")
        sent[item] = Submission(question=item.question, party=item.party, value=stored.get(item, "unknown"))
    unanswered = tuple(item for item in sent if item not in stored)
    return Replayed(verdict=verdict, unmapped=tuple(unmapped), unanswered=unanswered)


async def replay_run(run: Path, source: str, mapping: EngineMapping | None = None) -> Replay:
    """Replay each finished clip. The language, and by default the mapping, are the run's own."""
    stored = read_run(run, calls=False)
    settings, old = stored.manifest.experiment, stored.manifest.ledger
    mapping = mapping or convert(settings.get("engine_mapping") or {}, EngineMapping, str(run / MANIFEST))
    # These two describe the run's own version, and another version is the point here.
    mapping = replace(mapping, data_version=None, eager=())
    clips: list[ReplayedClip] = []
    async with open_engine(source, mapping, settings.get("language") or "en") as engine:
        new = await engine.ledger()
        for clip in stored.clips.values():
            if clip.end is None or not clip.finished:
                continue
            result, before = await replay_answers(engine, clip.answers), clip.end.verdict
            clips.append(
                ReplayedClip(
                    clip=clip.id,
                    before=before,
                    after=result.verdict,
                    changed=before is None or _outcome(before) != _outcome(result.verdict),
                    unmapped=result.unmapped,
                    unanswered=result.unanswered,
                )
            )
    answered = {item.question for clip in stored.clips.values() for item in clip.latest}
    return Replay(
        version_before=old.version,
        version_after=new.version,
        clips=tuple(clips),
        reworded=tuple(name for name in _reworded(old, new) if name in answered),
        unfinished=tuple(stored.unfinished),
    )


def _misfit(answer: Answer, question: Question | None) -> str | None:
    if question is None:
        return "the question is gone"
    if answer.item not in question.items:
        return "it is no longer asked for each party" if answer.party else "it is now asked for each party"
    if answer.value is not None and answer.value not in (option.code for option in question.options):
        return "the value is gone"
    return None


def _outcome(verdict: Verdict) -> tuple[object, ...]:
    return verdict.state, verdict.chart, verdict.ratio


def _reworded(old: Ledger, new: Ledger) -> list[str]:
    before, after = (
        {q.id: ([q.wording(item.party) for item in q.items], q.options) for q in ledger.questions}
        for ledger in (old, new)
    )
    return [name for name, wording in before.items() if after.get(name, wording) != wording]
