"""What frames and text cost a model in tokens, and the size at which to send frames.

Every count is an estimate, which the server's ``usage`` corrects.
"""

import math

from ...contracts.media import MediaSpec
from ...contracts.profile import Profile

_CELL = 32
"""Qwen3-VL makes one token of each square of this side: patches of 16, merged two by two."""
_MARKERS = 2
_LABEL_TOKENS = 7
"""The time written before a frame that goes as an image."""
_LEAST_VIDEO_PIXELS = 4096
_GUESSED_PIXELS_PER_TOKEN = 28 * 28


def has_formula(profile: Profile) -> bool:
    """Whether ``media_tokens`` is close enough to check a server's count against."""
    return profile.formula != "unknown"


def frame_size(profile: Profile, frames: int, width: int, height: int) -> tuple[int, int]:
    """The size to send ``frames`` frames at, so that no pixel travels only to be scaled away."""
    scale = min(1.0, (profile.frame_side or math.inf) / max(width, height))
    if scale < 1:
        width, height = max(2, round(width * scale / 2) * 2), max(2, round(height * scale / 2) * 2)
    if profile.formula != "qwen3-vl":
        return width, height
    # Images have no common budget at the server, so they are kept to a video's here.
    if not goes_as_list(profile, frames) and frames * width * height > profile.video_pixels and frames > 1:
        width, height = _qwen_size(profile, frames, width, height, as_video=True)
    return _qwen_size(profile, frames, width, height, as_video=goes_as_list(profile, frames))


def exact_size(profile: Profile, side: int, width: int, height: int) -> tuple[int, int]:
    """The size with this longest side, or the source's if that is less, whatever the number of frames."""
    step = _CELL if profile.formula == "qwen3-vl" else 2
    longest = max(width, height)
    if longest <= side and step == 2:
        return width, height
    scale = max(min(side, longest) // step, 1) * step / longest
    return max(round(width * scale / step), 1) * step, max(round(height * scale / step), 1) * step


def shrinks(profile: Profile, frames: int, width: int, height: int) -> bool:
    """Whether the model's own pixel budget would scale so many frames of this size down."""
    as_video = goes_as_list(profile, frames)
    return profile.formula == "qwen3-vl" and (
        max(_qwen_size(profile, frames, width, height, as_video=as_video)) < max(width, height)
    )


def goes_as_list(profile: Profile, frames: int) -> bool:
    """A lone frame is no video, and Qwen3-VL refuses it as one."""
    return profile.frames == "list" and frames > 1


def media_tokens(profile: Profile, spec: MediaSpec) -> int:
    frames = len(spec.times)
    as_video = spec.file_fps is not None or goes_as_list(profile, frames)
    if profile.formula == "qwen3-vl":
        width, height = _qwen_size(profile, frames, spec.width, spec.height, as_video=as_video)
        each = (width // _CELL) * (height // _CELL) + _MARKERS
        if as_video:
            # Frames go in pairs, each stamped with its mean time; every further digit is a token.
            pairs = (spec.times[start : start + 2] for start in range(0, frames, 2))
            stamps = (f"{sum(pair) / len(pair):.1f}" for pair in pairs)
            return _MARKERS + sum(each + profile.stamp_tokens + len(stamp) - len("0.0") for stamp in stamps)
    elif profile.formula == "per-frame":
        each = profile.frame_tokens
    else:
        each = math.ceil(spec.width * spec.height / _GUESSED_PIXELS_PER_TOKEN) + _MARKERS
    return frames * (each if as_video else each + _LABEL_TOKENS)


def text_tokens(text: str) -> int:
    """Counted in bytes, so that a Korean syllable comes to about one token, as in Qwen's vocabulary."""
    return math.ceil(len(text.encode(errors="replace")) / 3.5)


def _qwen_size(profile: Profile, frames: int, width: int, height: int, *, as_video: bool) -> tuple[int, int]:
    """What Qwen3-VL's processor resizes to. A video has one pixel budget for all its frames."""
    count = max(2, frames + frames % 2) if as_video else 1
    least, most = (_LEAST_VIDEO_PIXELS, profile.video_pixels) if as_video else profile.image_pixels
    columns, rows = max(1, round(width / _CELL)), max(1, round(height / _CELL))
    pixels = count * columns * rows * _CELL**2
    if pixels > most:
        cell = _CELL * math.sqrt(count * width * height / most)
        columns, rows = max(1, math.floor(width / cell)), max(1, math.floor(height / cell))
    elif pixels < least:
        cell = _CELL * math.sqrt(count * width * height / least)
        columns, rows = math.ceil(width / cell), math.ceil(height / cell)
    return columns * _CELL, rows * _CELL
