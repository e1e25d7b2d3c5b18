"""The canary's judgements of calls and replies. Each gives one line, with the fix if it failed."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from ...actors.method.parse_text import ended_well, repetition
from ...contracts.answers import Reading
from ...contracts.base import Value
from ...contracts.records import CallRecord, FailureRecord, SceneRecord

Result = Literal["ok", "warning", "failed", "not checked"]

FITS = "prompt plus max_tokens fits"
MOST_UNPARSEABLE = 0.2
"""A good set-up still garbles a reply now and then."""
LOOPING = 0.3


class Check(Value, frozen=True):
    name: str
    result: Result
    detail: str


def _check(name: str, result: Result, detail: str) -> Check:
    return Check(name=name, result=result, detail=detail)


def is_usable(reading: Reading | None) -> bool:
    return reading is not None and reading.is_usable


def model_answers(calls: Sequence[CallRecord], error: str, failures: Sequence[FailureRecord]) -> Check:
    name = "the model answers"
    if error and not any(failure.kind in ("roles", "too_long") for failure in failures):
        return _check(name, "failed", error)
    if not calls:
        return _check(name, "not checked", "no call got through" if error else "this clip needs no call")
    seconds = sorted(call.server_seconds for call in calls)
    return _check(name, "ok", f"{len(calls)} replies, the median in {seconds[len(seconds) // 2]:.1f} s")


def roles_accepted(calls: Sequence[CallRecord], failures: Sequence[FailureRecord]) -> Check:
    name = "roles are accepted"
    for failure in failures:
        if failure.kind == "roles":
            return _check(name, "failed", failure.causes[0])
    if not calls:
        return _check(name, "not checked", "no call got through")
    return _check(name, "ok", ", ".join(message.role for message in calls[-1].sent))


def prompt_fits(calls: Sequence[CallRecord], refusal: str, context: int | None, longer_by: int) -> Check:
    """``longer_by`` is how many tokens the ledger's longest question has over the longest one asked."""
    name = FITS
    if refusal:
        return _check(name, "failed", refusal)
    sizes = [
        (call.usage.prompt_tokens, call.max_tokens)
        for call in calls
        if call.usage and call.usage.prompt_tokens
    ]
    if context is None or not sizes:
        return _check(name, "not checked", "the server does not tell its context length or token counts")
    prompt, reply = max(sizes, key=sum)
    sum_shown = f"{prompt + longer_by:,} + {reply:,}"
    if prompt + longer_by + reply > context:
        return _check(
            name,
            "failed",
            f"{sum_shown} tokens exceed the context of {context:,}, so replies could be cut short. "
            "Lower --max-tokens or --keep-bytes, show fewer frames with --video, "
            "or give the server a longer context.",
        )
    return _check(name, "ok", f"{sum_shown} of {context:,} tokens")


def nothing_cut(
    calls: Sequence[CallRecord], readings: Sequence[Reading], scene: SceneRecord | None, flaw: Result
) -> Check:
    name = "nothing is truncated or looping"
    if not calls:
        return _check(name, "not checked", "no call got through")
    looping = [
        call.reply
        for call in calls
        if call.reply.finish_reason == "repetition"
        or repetition(f"{call.reply.reasoning}\n{call.reply.text}") >= LOOPING
    ]
    advice = (
        f"{len(looping)} of {len(calls)} replies repeat themselves. Raise --temperature a little, or set a "
        "presence penalty in the profile."
    )
    if not all(map(ended_well, looping)):
        return _check(name, flaw, advice)
    cut = sum(reading.parse == "truncated" for reading in readings) + (
        scene is not None and scene.parse == "truncated"
    )
    if cut:
        limit = max(call.max_tokens for call in calls)
        return _check(
            name, flaw, f"{cut} of {len(calls)} replies ran out of {limit} tokens. Raise --max-tokens."
        )
    return _check(name, "warning", advice) if looping else _check(name, "ok", f"{len(calls)} replies")


def none_usable(readings: Sequence[Reading], scene: SceneRecord | None) -> bool:
    """The table counts only where it is all that was asked for."""
    return not any(map(is_usable, readings)) if readings else scene is not None and scene.table is None


def format_holds(
    calls: Sequence[CallRecord], readings: Sequence[Reading], scene: SceneRecord | None, flaw: Result
) -> Check:
    name = "the format holds"
    counts = Counter(reading.parse for reading in readings)
    detail = ", ".join(f"{count} {parse.replace('_', ' ')}" for parse, count in counts.most_common())
    replies = (call.reply for call in calls if call.reply.finish_reason == "stop")
    misplaced = sum(bool(reply.reasoning) and not reply.text.strip() for reply in replies)
    advice = (
        f"{misplaced} of {len(calls)} replies have their text in `reasoning` alone, where no schema is "
        "enforced. Start the server without --reasoning-parser."
        if misplaced
        else "Use --decoding schema, and check that the server enforces schemas."
    )
    if none_usable(readings, scene):
        advice = next((call.reply.withheld for call in calls if call.reply.withheld), advice)
        return _check(name, "failed", f"no reply can be used ({detail or 'one scene table'}). {advice}")
    if not readings:
        return _check(name, "not checked", "no question was answered")
    if counts["unparseable"] > MOST_UNPARSEABLE * len(readings):
        return _check(name, flaw, f"{detail}. {advice}")
    if misplaced:
        return _check(name, "warning", f"{detail}. {advice}")
    if scene is not None and scene.table is None:
        return _check(
            name, "warning", f"{detail}; the scene table was unusable, so the clip went on without one"
        )
    if counts["out_of_vocabulary"]:
        return _check(name, "warning", f"{detail}; a wrong word is the model's mistake, and is scored as one")
    return _check(name, "warning" if counts["unparseable"] else "ok", detail)


def format_repeats(again: Reading | None, flaw: Result) -> Check:
    name = "the format holds on a repeat"
    if again is None:
        return _check(name, "not checked", "there was no readable answer to repeat")
    if again.parse in ("unparseable", "truncated"):
        return _check(
            name,
            flaw,
            f"one request was readable once, then {again.parse}. Set --temperature 0 or --decoding schema.",
        )
    return _check(name, "ok", again.parse.replace("_", " "))
