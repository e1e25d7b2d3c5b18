"""What cliphive knows about a model. Profiles are data files; these defaults fit an unknown model."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from .base import Settings

Decoding = Literal["schema", "free", "logprobs"]
Count = Annotated[int, Meta(ge=1)]


class Profile(Settings, frozen=True):
    name: str = "generic"
    matches: tuple[str, ...] = ()
    """Patterns of the model ids that this profile is for."""
    caveat: str = ""
    """What the model cannot see, in a sentence. A run ends with it."""
    context: Count | None = None
    """Tokens of prompt and reply together."""
    video: str = "frames-8"
    fixed_frames: bool = False
    """``video`` stands however long the clip: the user gave it, or the model can take no more."""
    prompts: str = "g3"
    decoding: Decoding = "schema"
    max_tokens: Count = 1024
    temperature: float = 0.0
    vote_temperature: float = 0.7
    """Used in place of ``temperature`` when there are several samples and the user set none."""
    order_check: Annotated[float, Meta(ge=0, le=1)] = 0.0
    one_at_a_time: bool = False
    """Ask a clip's questions in turn, so that each finds the same text in the cache on every run."""
    brief: bool = False
    """Ask a small model for ``status`` and ``value`` alone, and for a shorter scene table."""
    lenient_canary: bool = False
    """The canary's format checks warn instead of failing."""
    extra_body: dict[str, Any] = {}
    """Sent with every request."""
    extra_body_for: dict[Literal["vllm", "llama", "openrouter", "nvidia"], dict[str, Any]] = {}
    """Sent to that kind of server only, since the others may refuse it."""
    fold_system: bool = False
    """The chat template has no system role, so the system text opens the user's turn."""

    frames: Literal["images", "list"] = "images"
    """``list`` sends frames as one video with their timing. A server that cannot take it gets images."""
    upload_once: bool = False
    """Once vLLM has a clip, name it by ``uuid`` instead of sending it again."""
    formula: Literal["unknown", "qwen3-vl", "per-frame"] = "unknown"
    """How the model turns frames into tokens."""
    frame_side: Count | None = 768
    """The longest side of a frame as sent, in pixels, unless the formula makes it smaller still."""
    frame_tokens: Count = 64
    """``per-frame``: the tokens of one frame, whatever its size."""
    video_pixels: Count = 25_165_824
    """``qwen3-vl``: the budget for all of a video's frames together."""
    image_pixels: tuple[Count, Count] = (65_536, 16_777_216)
    """``qwen3-vl``: the least and most for one image."""
    stamp_tokens: Count = 6
    """``qwen3-vl``: the tokens of a time stamp under 10 s."""

    vllm_args: tuple[str, ...] = ()
    """More flags for ``vllm serve``."""
    max_sequences: Count | None = None
    max_batched_tokens: Count | None = None
    context_limit: Count | None = None
    """The longest context that the model allows."""
    largest_item_tokens: Count | None = None
    """Set for a model that must prefill a video in one step: the most that one video can cost."""

    def deciding(self) -> dict[str, object]:
        """The fields that decide a reply, given its request and media spec. These enter call keys.

        The others either shape the request and the spec, which are in the key already, or say how to
        serve the model.
        """
        return {
            "extra_body": self.extra_body,
            "extra_body_for": self.extra_body_for,
            "fold_system": self.fold_system,
            "frames": self.frames,
        }
