"""What a result says of itself: why the verdict fell as it did, and where it came from."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import PurePath

from msgspec.structs import replace

from ..contracts.engine import Engine, Explanation, Submission, Verdict
from ..contracts.media import ClipInfo, MediaSpec
from ..contracts.model import Request, Usage
from ..contracts.records import AnswerRecord, CallRecord, ClipRecord
from ..contracts.result import ClipResult
from ..contracts.result_dict import ProvenanceDict, UsageDict
from ..serve.engine import EmbeddedEngine
from .calls import ClipCalls
from .method.plan import Plan

Usages = Mapping[str, Usage | None]
"""By call key. Of the samples of one request, only the first has any."""


class CountedCalls(ClipCalls):
    """Notes each reply that the clip uses. A listener hears of no replayed one."""

    @cached_property
    def used(self) -> dict[str, Usage | None]:
        return {}

    async def sample(
        self, request: Request, media: MediaSpec | None, samples: range = range(1)
    ) -> Sequence[CallRecord]:
        records = await super().sample(request, media, samples)
        self.used.update((record.key, record.usage) for record in records)
        return records


def explained(result: ClipResult, plan: Plan, turns: Sequence[AnswerRecord]) -> ClipResult:
    """With the wordings and titles that it mentions, and no others. ``turns`` are the engine's, in order."""
    verdict, ranked = result.verdict, result.shortlist.charts if result.shortlist else ()
    why = _explain(plan.engine, turns, verdict) if verdict else Explanation()
    charts = {*(verdict.candidates if verdict else ()), *why.ruled_out, *(each.chart for each in ranked)}
    asked = {answer.question for answer in (*result.answers, *result.tags)}
    asked.update(
        said.question for each in ranked for said in (*each.rests_on, *each.overrules, *each.assumes)
    )
    return replace(
        result,
        questions=tuple(each for each in plan.questions(result.clip).values() if each.id in asked),
        explanation=replace(
            why, titles={chart: title for chart, title in why.titles.items() if chart in charts}
        ),
    )


def _explain(engine: Engine | None, turns: Sequence[AnswerRecord], verdict: Verdict) -> Explanation:
    if isinstance(engine, EmbeddedEngine):
        answers = (turn.answer for turn in turns)
        found = engine.explain([Submission.of(a.item, a.submitted) for a in answers])
    else:
        found = _from_turns(turns, verdict)
    if verdict.state == "confirmed":
        return replace(found, missing=())
    if verdict.state == "none" and (last := _turn_that_led_to(verdict, turns)):
        return replace(found, ruled_out=last.before, ended_by=last.answer.item)
    return found


def _from_turns(turns: Sequence[AnswerRecord], verdict: Verdict) -> Explanation:
    """Another's rules are not known, so any answer that they asked for may have counted."""
    last = _turn_that_led_to(verdict, turns)
    if verdict.state == "out_of_scope":
        decided = [last] if last else []
    else:
        decided = [turn for turn in turns if turn.answer.value is not None]
    is_undecided = verdict.state in ("open", "leading")
    return Explanation(
        decided_by=tuple(turn.answer.item for turn in decided),
        missing=tuple(turn.answer.item for turn in turns if is_undecided and turn.answer.value is None),
        titles={verdict.chart: verdict.title} if verdict.chart else {},
    )


def _turn_that_led_to(verdict: Verdict, turns: Sequence[AnswerRecord]) -> AnswerRecord | None:
    return next((turn for turn in turns if turn.after and turn.after.state == verdict.state), None)


def provenance(
    plan: Plan, condition: str, clip: ClipInfo, end: ClipRecord, bought: Usages, used: Usages
) -> ProvenanceDict:
    model = plan.served_model
    is_path = model and model.startswith(("/", "~", "."))  # a server may name its model by its file
    return {
        "model": PurePath(model).name if model and is_path else model,
        "condition": condition,
        "rules_version": plan.ledger.version,
        "clip_sha256": clip.sha256,
        "finished_at": end.at.isoformat(),
        "seconds": end.seconds,
        "bought": _sum(bought.values()),
        "replayed": _sum([usage for key, usage in used.items() if key not in bought]),
    }


def _sum(replies: Collection[Usage | None]) -> UsageDict:
    usages = [usage for usage in replies if usage is not None]

    def tokens(counts: list[int | None]) -> int | None:
        return None if None in counts else sum(filter(None, counts))

    costs = [usage.cost for usage in usages]
    return {
        "calls": len(replies),
        "prompt_tokens": tokens([usage.prompt_tokens for usage in usages]),
        "cached_tokens": tokens([usage.cached_tokens for usage in usages]),
        "completion_tokens": tokens([usage.completion_tokens for usage in usages]),
        "usd": None if None in costs else math.fsum(filter(None, costs)),
    }
