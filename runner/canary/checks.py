"""The canary's judgements. Each takes what was observed and gives one line, with the fix if it failed."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from ...actors.method.parse_text import repetition
from ...contracts.answers import Reading
from ...contracts.base import Value
from ...contracts.model import Usage
from ...contracts.records import CallRecord, FailureRecord, SceneRecord

Result = Literal["ok", "warning", "failed", "not checked"]

TOKEN_TOLERANCE = 0.25
MOST_UNPARSEABLE = 0.2
"""A good set-up still garbles a reply now and then."""
LOOPING = 0.3


class Check(Value, frozen=True):
    name: str
    result: Result
    detail: str


def _check(name: str, result: Result, detail: str) -> Check:
    return Check(name=name, result=result, detail=detail)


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


def prompt_fits(
    calls: Sequence[CallRecord], failures: Sequence[FailureRecord], context: int | None, longer_by: int
) -> Check:
    """``longer_by`` is how many tokens the ledger's longest question has over the longest one asked."""
    name = "prompt plus max_tokens fits"
    for failure in failures:
        if failure.kind == "too_long":
            return _check(name, "failed", failure.causes[0])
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
            "Lower --max-tokens, show fewer frames with --video, or give the server a longer context.",
        )
    return _check(name, "ok", f"{sum_shown} of {context:,} tokens")


def video_tokens(measured: int | None, expected: int | None) -> Check:
    name = "video tokens are as expected"
    if expected is None:
        return _check(name, "not checked", "this model has no profile with a token formula")
    if measured is None:
        return _check(name, "not checked", "the server did not count them")
    if abs(measured - expected) > TOKEN_TOLERANCE * expected + 16:
        cause = "shrinks or drops frames" if measured < expected else "enlarges or tiles frames"
        return _check(
            name,
            "failed",
            f"{measured:,} were counted and the profile expects {expected:,}: the server {cause}. Check its "
            "pixel and frame limits (max_pixels is for the whole clip), or correct the profile.",
        )
    return _check(name, "ok", f"{measured:,} counted, {expected:,} expected")


def frame_rate(fewer: int | None, more: int | None, expected_rise: float | None) -> Check:
    """The prompt tokens of one clip at two rates. Time labels alone add a few, so those do not count."""
    name = "the frame rate has an effect"
    if fewer is None or more is None:
        return _check(name, "not checked", "that needs token counts, a token formula and enough frames")
    if expected_rise is not None and expected_rise <= 0:
        return _check(name, "not checked", "even a few frames fill the profile's pixel budget")
    if more - fewer <= (expected_rise or 0) / 2:
        return _check(
            name,
            "warning" if expected_rise is None else "failed",
            f"more frames gave {more:,} prompt tokens against {fewer:,}, so the server samples as it likes. "
            'Send it frames as images: --video frames-2fps, with a profile whose frames are "images".',
        )
    return _check(name, "ok", f"{fewer:,} prompt tokens with fewer frames, {more:,} with more")


def nothing_cut(
    calls: Sequence[CallRecord], readings: Sequence[Reading], scene: SceneRecord | None, flaw: Result
) -> Check:
    name = "nothing is truncated or looping"
    if not calls:
        return _check(name, "not checked", "no call got through")
    looping = sum(
        call.reply.finish_reason == "repetition"
        or repetition(f"{call.reply.reasoning}\n{call.reply.text}") >= LOOPING
        for call in calls
    )
    if looping:
        return _check(
            name,
            flaw,
            f"{looping} of {len(calls)} replies repeat themselves. Raise --temperature a little, or set a "
            "presence penalty in the profile.",
        )
    cut = sum(reading.parse == "truncated" for reading in readings) + (
        scene is not None and scene.parse == "truncated"
    )
    if cut:
        limit = max(call.max_tokens for call in calls)
        return _check(
            name, flaw, f"{cut} of {len(calls)} replies ran out of {limit} tokens. Raise --max-tokens."
        )
    return _check(name, "ok", f"{len(calls)} replies")


def format_holds(readings: Sequence[Reading], scene: SceneRecord | None, flaw: Result) -> Check:
    name = "the format holds"
    if not readings:
        return _check(name, "not checked", "no question was answered")
    counts = Counter(reading.parse for reading in readings)
    detail = ", ".join(f"{count} {parse.replace('_', ' ')}" for parse, count in counts.most_common())
    if counts["unparseable"] > MOST_UNPARSEABLE * len(readings):
        return _check(
            name, flaw, f"{detail}. Use --decoding schema, and check that the server enforces schemas."
        )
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


def cache_hits(repeat: Usage | None, block_tokens: int, *, known: bool, strict: bool) -> Check:
    """``strict`` is for a server whose cache the user can turn on, which a provider's is not."""
    name = "the prefix cache hits"
    if not known:
        return _check(name, "not checked", "this model has no profile with a token formula")
    if repeat is None or repeat.cached_tokens is None or not repeat.prompt_tokens:
        return _check(
            name, "not checked", "no cached tokens are reported (vLLM: --enable-prompt-tokens-details)"
        )
    detail = f"{repeat.cached_tokens:,} of {repeat.prompt_tokens:,} tokens on a repeat"
    if repeat.cached_tokens + block_tokens < repeat.prompt_tokens / 2:
        return _check(
            name,
            "failed" if strict else "warning",
            f"only {detail}, so each question pays for the video again. "
            "Turn prefix caching on, and use one replica.",
        )
    return _check(name, "ok", detail)
