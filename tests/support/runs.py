"""Synthetic run folders, written straight to disk with no model and no video.

::

    run = write_run(tmp_path / "run", {"006": Clip([Turn("q1", "rain")], verdict=confirmed("차43-3"))})
    gold = make_gold({"006": labels({"q1": "snow"}, chart="차43-3")})
    run, gold = random_run(tmp_path / "big", clips=1000, questions=20)
"""

import json
import random
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import get_args

import msgspec

from cliphive.contracts.answers import Answer, Reading, Span, Status
from cliphive.contracts.base import digest
from cliphive.contracts.engine import Verdict
from cliphive.contracts.gold import ClipGold, Gold, Row
from cliphive.contracts.media import ClipInfo
from cliphive.contracts.model import Message, Reply, ServerInfo, Usage
from cliphive.contracts.questions import Ledger, Option, Question
from cliphive.contracts.records import (
    FORMAT_VERSION,
    AnswerRecord,
    CallRecord,
    ClipRecord,
    EventRecord,
    FailureRecord,
    Manifest,
    SceneRecord,
)
from cliphive.contracts.scene import SceneTable

START = datetime(2026, 1, 1, tzinfo=UTC)
CHARTS = ("차41-1", "차43-2", "차43-3", "차45-3", "차48-1")
_FAILED_PARSE = {"format_error": "unparseable", "truncated": "truncated"}


@dataclass
class Turn:
    question: str
    said: str
    """A value, or any other status."""
    party: str | None = None
    after: Verdict | None = None
    votes: tuple[str, ...] = ()
    """What each sample said; by default there is one, which agrees."""
    reason: str = ""
    reasoning: str = ""
    raw: str | None = None
    parse: str = "clean"
    evidence: tuple[float, float] | None = None
    probabilities: dict[str, float] | None = None
    findings: tuple = ()
    constrained: bool = True
    seconds: float = 1.0
    usage: Usage = field(
        default_factory=lambda: Usage(prompt_tokens=1000, cached_tokens=900, completion_tokens=30)
    )


@dataclass
class Clip:
    turns: list[Turn] = field(default_factory=list)
    verdict: Verdict | None = None
    """By default, what the last turn left."""
    outcome: str | None = "finished"
    """``None`` for a clip that never ended."""
    failure: str | None = None
    """The kind of a failure to record, such as ``timeout``."""
    scene: SceneTable | None = None
    seconds: float = 10.0
    path: str | None = None
    """A real video file, for tests that play it."""
    records: tuple = ()
    """Anything else to write."""


def confirmed(chart, share=None):
    ratio = None if share is None else (share, 100 - share)
    return Verdict(state="confirmed", chart=chart, ratio=ratio, candidates=(chart,))


def undecided(*charts):
    return Verdict(state="open" if charts else "none", candidates=charts)


def _outcome(said):
    return {"status": said} if said in get_args(Status) else {"status": "observed", "value": said}


def labels(answers=(), *, group="", **fields):
    """One clip's gold from ``{question or (question, party): value or abstention}``."""
    rows = []
    for key, said in dict(answers).items():
        question, party = key if isinstance(key, tuple) else (key, None)
        rows.append(Row(clip="", question=question, party=party, group=group, **_outcome(said)))
    return ClipGold(answers=tuple(rows), **fields)


def make_gold(clips):
    replace = msgspec.structs.replace
    named = {
        clip: replace(gold, answers=tuple(replace(row, clip=clip) for row in gold.answers))
        for clip, gold in clips.items()
    }
    return Gold(clips=named, version=digest(named))


def _clip_records(name, clip, now, charts):
    if clip.scene is not None:
        yield SceneRecord(at=now, clip=name, table=clip.scene, parse="clean")
    before = charts if any(turn.after for turn in clip.turns) else ()
    for number, turn in enumerate(clip.turns):
        now += timedelta(seconds=turn.seconds)
        evidence = turn.evidence and Span(start=turn.evidence[0], end=turn.evidence[1])
        common = {"evidence": evidence, "reason": turn.reason}
        answer = Answer(question=turn.question, party=turn.party, **_outcome(turn.said), **common)
        votes = []
        for sample, said in enumerate(() if turn.said == "provider_fail" else turn.votes or (turn.said,)):
            key = f"{name}/{number}/{sample}"
            parse = _FAILED_PARSE.get(said, turn.parse)
            votes.append(Reading(parse=parse, call=key, **_outcome(said), **common))
            text = turn.raw or json.dumps({**_outcome(said), "reason": turn.reason}, ensure_ascii=False)
            yield CallRecord(
                at=now,
                clip=name,
                key=key,
                purpose="predicate",
                item=answer.item,
                sample=sample,
                seed=sample,
                temperature=0.0,
                max_tokens=256,
                constrained=turn.constrained,
                sent=(
                    Message(role="system", parts=("Report what you see.",)),
                    Message(role="user", parts=(None, f"What of {turn.question}?")),
                ),
                reply=Reply(text=text, reasoning=turn.reasoning),
                usage=None if sample else turn.usage,
                server_seconds=turn.seconds,
            )
        answer = msgspec.structs.replace(
            answer, votes=tuple(votes), probabilities=turn.probabilities, findings=turn.findings
        )
        yield AnswerRecord(at=now, clip=name, turn=number, answer=answer, before=before, after=turn.after)
        before = turn.after.candidates if turn.after else before
    yield from clip.records
    if clip.failure:
        yield FailureRecord(at=now, clip=name, phase="call", kind=clip.failure, causes=(clip.failure,))
    if clip.outcome:
        verdict = clip.verdict or (clip.turns[-1].after if clip.turns else None)
        yield ClipRecord(
            at=now,
            clip=name,
            outcome=clip.outcome,
            verdict=verdict if clip.outcome == "finished" else None,
            error=clip.failure or "",
            seconds=clip.seconds,
        )


def _ledger(clips, version):
    values, parties = {}, set()
    for turn in (turn for clip in clips.values() for turn in clip.turns):
        values.setdefault(turn.question, set()).update({turn.said, *turn.votes} - set(get_args(Status)))
        parties.update([turn.question] if turn.party else [])
    return ledger_of(values, parties, version)


def ledger_of(values, parties=(), version="v1"):
    """From ``{question: its values}``, and the questions that are asked of each party."""
    questions = (
        Question(
            id=name,
            text=f"What of {name}?",
            options=tuple(Option(code=code) for code in sorted(codes)),
            subject="party" if name in parties else "scene",
        )
        for name, codes in values.items()
    )
    return Ledger(questions=tuple(questions), version=version)


def write_run(
    path,
    clips,
    *,
    ledger="v1",
    experiment=None,
    gates=(),
    unreadable=(),
    shards=1,
    wall=None,
    charts=CHARTS,
    **condition,
):
    """Write ``{id: Clip}`` as a run folder. ``ledger`` is a version or a Ledger; other keywords are axes."""
    path = Path(path)
    (path / "records").mkdir(parents=True)
    condition = {"model": "model-a", "strategy": "staged", "seed": 0, "n": 1, "temperature": 0, **condition}
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        created=START,
        condition_id=f"{condition['model']}_{condition['strategy']}_{digest(condition)[:6]}",
        condition=condition,
        experiment={"gates": msgspec.to_builtins(tuple(gates)), **(experiment or {})},
        clips={
            name: ClipInfo(
                id=name,
                path=clip.path or f"{name}.mp4",
                sha256=digest(name),
                size=1000,
                start=0.0,
                duration=10.0,
                frames=150,
                width=640,
                height=360,
            )
            for name, clip in clips.items()
        },
        unreadable=dict.fromkeys(unreadable, "The file is empty."),
        ledger=ledger if isinstance(ledger, Ledger) else _ledger(clips, ledger),
        gates_hash=digest(tuple(gates)),
        server=ServerInfo(),
        packages={},
    )
    (path / "manifest.json").write_bytes(msgspec.json.encode(manifest))
    for shard in range(shards):
        records = [EventRecord(at=START, name="opened", data={"condition": manifest.condition_id})]
        for name, clip in list(clips.items())[shard::shards]:
            records += _clip_records(name, clip, START, charts)
        end = START + timedelta(seconds=wall) if wall else max(record.at for record in records)
        records.append(EventRecord(at=end, name="closed"))
        (path / "records" / f"{shard}.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(records))
    return path


def random_run(path, *, clips=100, questions=20, seed=0, votes=1, **options):
    """A run with errors clustered by clip, and its gold, which is the same for every seed."""
    truth, chance = random.Random("gold"), random.Random(seed)
    values = ("left", "right", "ahead")
    run, gold = {}, {}
    for name in (f"{number:04}" for number in range(clips)):
        chart = truth.choice(CHARTS)
        answers = {f"q{number}": truth.choice(values) for number in range(questions)}
        gold[name] = labels(answers, chart=chart, reviewed=True)
        skill, alive, turns = chance.betavariate(5, 1.5), list(CHARTS), []
        for question, value in answers.items():
            other = (*values, "unknown", "occluded")
            samples = tuple(value if chance.random() < skill else chance.choice(other) for _ in range(votes))
            said = max(samples, key=samples.count)
            doomed = [c for c in alive if (c != chart) == (said == value)] if said in values else []
            if doomed and len(alive) > 1 and chance.random() < 5 / questions:
                alive.remove(chance.choice(doomed))
            after = confirmed(alive[0]) if len(alive) == 1 else undecided(*alive)
            reason = f"The other car is {said} at 2.0 s."
            turns.append(Turn(question, said, after=after, votes=samples, reason=reason, evidence=(1.5, 2.5)))
        run[name] = Clip(turns)
    return write_run(path, run, seed=seed, **options), make_gold(gold)
