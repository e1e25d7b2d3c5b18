"""The canary's judgements of a server's token counts. A count that shows nothing fails nothing."""

from ...contracts.base import Value
from ...contracts.model import Usage
from .checks import Check, Result

TOKEN_TOLERANCE = 0.25
_JITTER = 3
"""Tokens by which two frames' time labels may differ."""
_ARRIVES = "the whole prompt arrives"
_LONGER_CONTEXT = (
    "Give the server a longer context (Ollama: OLLAMA_CONTEXT_LENGTH, or the model's num_ctx) and lift "
    "any limit on images or pixels, or send less with --video, --keep-frames or --keep-bytes."
)


class Video(Value, frozen=True):
    """The tokens of one request's frames."""

    counted: int
    expected: int
    labels: int
    """The most that their time labels can cost, which is a token for each byte."""

    @property
    def is_free(self) -> bool:
        return self.counted <= self.labels


class TokensByFrameCount(Value, frozen=True):
    """One request's prompt tokens with few of its frames, with all but the last, and with all."""

    frames: tuple[int, int, int]
    tokens: tuple[int, int, int]
    bare: int
    """With no frame."""
    labels: int
    """As in ``Video``."""


def uncounted(why: str = "the server's token counts show nothing of it") -> Check:
    return Check(name=_ARRIVES, result="not checked", detail=why)


def frames_arrive(measured: TokensByFrameCount, *, sure: bool) -> Check:
    """Frames of one size cost the same at any rate, so the last must add as much as those before it."""
    (few, most, frames), (of_few, of_most, total) = measured.frames, measured.tokens
    added = total - of_most
    usual = (of_most - of_few) / (most - few) * (frames - most) if most > few else 0
    seen = f"{total:,} prompt tokens with {frames} frames and {of_most:,} with {most}"
    label, of_frames = measured.labels / frames, total - measured.bare
    # A count that goes by the bytes sent differs from frame to frame, and then only a free frame tells.
    is_even = abs((of_few - measured.bare) / few * (frames - most) - usual) <= _JITTER
    result: Result = "ok"
    if label < of_frames <= measured.labels or (added > 0 and of_frames <= label):
        return uncounted("the server counts no tokens for frames")
    if added <= 0 or added < 0.9 * usual - _JITTER or total - of_few <= label * (frames - few):
        result = "failed" if sure and (is_even or added <= label * (frames - most)) else "warning"
        drops = "drops" if result == "failed" else "may drop"
        seen += f", so the server {drops} frames or tokens without saying so. {_LONGER_CONTEXT}"
    return Check(name=_ARRIVES, result=result, detail=seen)


def text_is_cut(total: int) -> Check:
    return Check(
        name=_ARRIVES,
        result="failed",
        detail=f"{total:,} prompt tokens with all the notes and no fewer with a tenth left out, so the "
        f"server drops tokens without saying so. {_LONGER_CONTEXT}",
    )


def frame_rate(fewer: int | None, more: int | None, rise: int, video: Video | None) -> Check:
    """The prompt tokens of one file at two rates. ``rise`` is what the profile expects between them."""
    name = "the frame rate has an effect"
    if fewer is None or more is None:
        return Check(name=name, result="not checked", detail="that needs token counts and enough frames")
    if video and rise <= 0:
        detail = "even a few frames fill the profile's pixel budget"
        return Check(name=name, result="not checked", detail=detail)
    # Frames that are merely too small are another check's finding.
    least = rise * min(max(video.counted / video.expected, 0.01), 1.0) / 2 if video else 0
    if more - fewer <= least:
        return Check(
            name=name,
            result="failed" if video and not video.is_free else "warning",
            detail=f"more frames gave {more:,} prompt tokens against {fewer:,}, so the server samples as it "
            'likes. Send it frames as images: --video frames-2fps, with a profile whose frames are "images".',
        )
    return Check(
        name=name, result="ok", detail=f"{fewer:,} prompt tokens with fewer frames, {more:,} with more"
    )


def video_tokens(video: Video | None, flaw: Result, *, known: bool, strict: bool) -> Check:
    """``strict`` is for a server that is known to count frames. Too many tokens lose nothing: a ``flaw``."""
    name = "video tokens are as expected"
    if video is None:
        why = "the server did not count them" if known else "this model has no profile with a token formula"
        return Check(name=name, result="not checked", detail=why)
    counted, expected = video.counted, video.expected
    if abs(counted - expected) <= TOKEN_TOLERANCE * expected + 16:
        return Check(name=name, result="ok", detail=f"{counted:,} counted, {expected:,} expected")
    result: Result
    if counted > expected:
        result, cause = flaw, "enlarges or tiles frames"
    elif video.is_free and not strict:
        result, cause = "warning", "drops all frames, or leaves them out of its count"
    else:
        result, cause = "failed", "shrinks or drops frames"
    return Check(
        name=name,
        result=result,
        detail=f"{counted:,} were counted and the profile expects {expected:,}: the server {cause}. Check "
        "its context and its pixel and frame limits (max_pixels is for the whole clip), or the profile.",
    )


def missed_cache(usage: Usage | None, block_tokens: int) -> bool:
    if usage is None or usage.cached_tokens is None:
        return False
    return usage.cached_tokens + block_tokens < (usage.prompt_tokens or 0) / 2


def cache_hits(repeat: Usage | None, block_tokens: int, *, known: bool, strict: bool) -> Check:
    """``strict`` is for a server whose cache the user can turn on, which a provider's is not."""
    name = "the prefix cache hits"
    if not known:
        return Check(name=name, result="not checked", detail="this model has no profile with a token formula")
    if repeat is None or repeat.cached_tokens is None or not repeat.prompt_tokens:
        detail = "no cached tokens are reported (vLLM: --enable-prompt-tokens-details)"
        return Check(name=name, result="not checked", detail=detail)
    detail = f"{repeat.cached_tokens:,} of {repeat.prompt_tokens:,} tokens on a repeat"
    if missed_cache(repeat, block_tokens):
        return Check(
            name=name,
            result="failed" if strict else "warning",
            detail=f"only {detail}, so each question pays for the video again. "
            "Turn prefix caching on, and use one replica.",
        )
    return Check(name=name, result="ok", detail=detail)
