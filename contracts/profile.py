"""What cliphive knows about a model. Profiles are data files; these defaults fit an unknown model."""

from typing import Any, Literal

from .base import Settings

Decoding = Literal["schema", "free", "logprobs"]


class Profile(Settings, frozen=True):
    name: str = "generic"
    matches: tuple[str, ...] = ()
    """Patterns of the model ids that this profile is for."""
    context: int | None = None
    """Tokens of prompt and reply together."""
    video: str = "frames-8"
    prompts: str = "g3"
    decoding: Decoding = "schema"
    max_tokens: int = 1024
    temperature: float = 0.0
    vote_temperature: float = 0.7
    """Used in place of ``temperature`` when there are several samples and the user set none."""
    brief: bool = False
    """Ask a small model for ``status`` and ``value`` alone, and for a shorter scene table."""
    lenient_canary: bool = False
    """The canary's format checks warn instead of failing."""
    extra_body: dict[str, Any] = {}
    """Sent with every request."""
