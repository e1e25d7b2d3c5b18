"""The judged facts as flat rows, for ``cliphive export``."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

from ...contracts.condition import varied_axes
from ...contracts.model import Usage
from ...contracts.records import CallRecord, Manifest
from ...contracts.words import item_name
from .facts import Facts, JudgedAnswer, JudgedCall, JudgedClip, share_of

T = TypeVar("T")

TableName = Literal["answers", "verdicts", "calls"]
_SETTINGS = ("model", "strategy", "video", "decoding", "n", "temperature", "seed", "prompts", "ledger")
"""Always given. Any other is given when the runs differ in it."""


@dataclass(frozen=True)
class _Table(Generic[T]):
    things: Callable[[JudgedClip], Iterable[T]]
    """What a row stands for."""
    columns: dict[str, Callable[[JudgedClip, T], object]]
    gold_columns: dict[str, Callable[[JudgedClip, T], object]] = field(default_factory=dict)

    def rows(self, clip: JudgedClip) -> Iterator[dict[str, object]]:
        columns = self.columns | self.gold_columns
        return ({name: cell(clip, thing) for name, cell in columns.items()} for thing in self.things(clip))


def _total(calls: Iterable[CallRecord], name: str) -> float | None:
    """One count of the server's, summed; ``None`` where it gave none."""
    counts = [count for call in calls if (count := getattr(call.usage, name, None)) is not None]
    return sum(counts) if counts else None


def _usage(
    calls: Callable[[JudgedClip, T], Iterable[CallRecord]],
) -> dict[str, Callable[[JudgedClip, T], object]]:
    def column(name: str) -> Callable[[JudgedClip, T], object]:
        return lambda clip, thing: _total(calls(clip, thing), name)

    return {"usd" if name == "cost" else name: column(name) for name in Usage.__struct_fields__}


def _calls_of(clip: JudgedClip, each: JudgedAnswer) -> list[CallRecord]:
    keys = dict.fromkeys(vote.call for vote in clip.votes(each))
    return [clip.stored.calls[key] for key in keys if key in clip.stored.calls]


def _seconds(calls: Sequence[CallRecord]) -> float | None:
    return round(max(call.server_seconds for call in calls), 3) if calls else None


def _shortlist(clip: JudgedClip) -> list[dict[str, object]] | None:
    if clip.shortlist is None:
        return None
    return [
        {"chart": it.chart, "ratio": it.ratio, "probability": it.probability} for it in clip.shortlist.charts
    ]


_ANSWERS = _Table[JudgedAnswer](
    lambda clip: [*clip.answers, *clip.further, *clip.tags],
    {
        "question": lambda _, each: each.answer.question,
        "party": lambda _, each: each.answer.party,
        "status": lambda _, each: each.answer.status,
        "value": lambda _, each: each.answer.value,
        "evidence_start": lambda _, each: each.answer.evidence and each.answer.evidence.start,
        "evidence_end": lambda _, each: each.answer.evidence and each.answer.evidence.end,
        "reason": lambda _, each: each.answer.reason,
        "turn": lambda _, each: each.record.turn if each.answer.asked_by == "engine" else None,
        "verdict_state": lambda clip, _: clip.verdict and clip.verdict.state,
        "verdict_chart": lambda clip, _: clip.verdict and clip.verdict.chart,
        "verdict_ratio": lambda clip, _: clip.verdict and clip.verdict.ratio,
        "asked_by": lambda _, each: each.answer.asked_by,
        "group": lambda _, each: each.group or None,
        "probabilities": lambda _, each: each.answer.probabilities,
        "votes": lambda clip, each: Counter(v.said for v in clip.votes(each)) or None,
        "demoted_from": lambda _, each: each.answer.demoted_from,
        "findings": lambda _, each: each.answer.findings or None,
        **_usage(_calls_of),
        "server_seconds": lambda clip, each: _seconds(_calls_of(clip, each)),
    },
    {
        "gold": lambda _, each: each.label and each.label.said,
        "state": lambda _, each: each.state,
        "blind_right": lambda _, each: each.blind_right if each.scored else None,
        "fatal": lambda clip, each: each is clip.fatal,
    },
)

_VERDICTS = _Table[JudgedClip](
    lambda clip: [clip],
    {
        "end": lambda clip, _: clip.end,
        "state": lambda clip, _: clip.verdict and clip.verdict.state,
        "chart": lambda clip, _: clip.verdict and clip.verdict.chart,
        "ratio": lambda clip, _: clip.verdict and clip.verdict.ratio,
        "share": lambda clip, _: share_of(clip.verdict),
        "candidates": lambda clip, _: clip.verdict and clip.verdict.candidates,
        "shortlist": lambda clip, _: _shortlist(clip),
        "shortlist_source": lambda clip, _: clip.shortlist and clip.shortlist.source,
        "shortlist_calibrated": lambda clip, _: clip.shortlist and clip.shortlist.calibrated,
        "shortlist_out_of_scope": lambda clip, _: clip.shortlist and clip.shortlist.out_of_scope,
        "never_asked": lambda clip, _: [item_name(i.question, i.party) for i in clip.never_asked] or None,
        "answers": lambda clip, _: sum(not each.failed for each in clip.answers),
        "calls": lambda clip, _: len(clip.stored.calls),
        **_usage(lambda clip, _: clip.stored.calls.values()),
        "seconds": lambda clip, _: (
            round(end.seconds, 3) if (end := clip.stored.end) and end.seconds else None
        ),
        "error": lambda clip, _: (clip.stored.end and clip.stored.end.error) or None,
    },
    {
        "gold_chart": lambda clip, _: clip.gold.chart,
        "gold_share": lambda clip, _: clip.gold.fault_share if clip.excluded else clip.target.share,
        "excluded": lambda clip, _: clip.excluded,
        "outcome": lambda clip, _: clip.outcome,
        "exact_ratio": lambda clip, _: clip.exact_ratio,
        "reversed": lambda clip, _: clip.reversed,
        "ratio_error": lambda clip, _: clip.ratio_error,
        "blind_right": lambda clip, _: clip.blind_right if clip.outcome else None,
        "cause": lambda clip, _: clip.cause and clip.cause.kind,
        "fatal_question": lambda clip, _: clip.fatal and clip.fatal.answer.question,
        "fatal_party": lambda clip, _: clip.fatal and clip.fatal.answer.party,
        "items_correct": lambda clip, _: sum(each.correct for each in clip.answers),
        "items_scored": lambda clip, _: len(clip.scored),
        "items_missing": lambda clip, _: clip.missing,
    },
)

_CALLS = _Table[JudgedCall](
    lambda clip: clip.calls,
    {
        "purpose": lambda _, call: call.record.purpose,
        "question": lambda _, call: call.record.item and call.record.item.question,
        "party": lambda _, call: call.record.item and call.record.item.party,
        "sample": lambda _, call: call.record.sample,
        "status": lambda _, call: call.vote and call.vote.status,
        "value": lambda _, call: call.vote and call.vote.value,
        "parse": lambda _, call: call.vote and call.vote.parse,
        "reply": lambda _, call: call.record.reply.text,
        "reasoning": lambda _, call: call.record.reply.reasoning,
        "finish_reason": lambda _, call: call.record.reply.finish_reason,
        "constrained": lambda _, call: call.record.constrained,
        "ahead": lambda _, call: call.record.ahead,
        "sample_seed": lambda _, call: call.record.seed,
        **_usage(lambda _, call: [call.record]),
        "attempts": lambda _, call: call.record.attempts,
        "queue_seconds": lambda _, call: round(call.record.queue_seconds, 3),
        "server_seconds": lambda _, call: round(call.record.server_seconds, 3),
        "at": lambda _, call: call.record.at.isoformat(),
        "reused_from": lambda _, call: call.record.reused_from,
        "key": lambda _, call: call.record.key,
    },
    {
        "gold": lambda _, call: call.label and call.label.said,
        "state": lambda _, call: call.state,
    },
)

_TABLES = {"answers": _ANSWERS, "verdicts": _VERDICTS, "calls": _CALLS}


def header(name: TableName, manifests: Sequence[Manifest], *, gold: bool) -> list[str]:
    table, differing = _TABLES[name], varied_axes([manifest.condition for manifest in manifests])
    names = ["run", "clip", *table.columns, *(table.gold_columns if gold else ())]
    return list(dict.fromkeys([*names, "ledger_version", "condition", *_SETTINGS, *differing]))


def rows(name: TableName, run: str, facts: Facts) -> Iterator[dict[str, object]]:
    """With every column that ``header`` may name."""
    manifest = facts.manifest
    settings = {
        "run": run,
        "ledger_version": manifest and manifest.ledger.version,
        **({"condition": manifest.condition_id, **manifest.condition} if manifest else {}),
    }
    for clip in facts.clips.values():
        for row in _TABLES[name].rows(clip):
            yield {**settings, "clip": clip.id, **row}
