"""How clips are questioned. With the profile, these settings make a run's condition."""

from typing import Annotated, Literal

from msgspec import Meta

from .base import Settings


class Method(Settings, frozen=True):
    """Each field is a flag of ``cliphive run``, and its description is the flag's help."""

    strategy: Annotated[str, Meta(description="staged, direct, chunked, or your own as module:function.")] = (
        "staged"
    )
    n: Annotated[int, Meta(ge=1, le=128, description="Samples that vote on each answer.")] = 1
    vote: Annotated[Literal["unanimous", "majority"], Meta(description="When samples agree enough.")] = (
        "majority"
    )
    seed: Annotated[int, Meta(ge=0, description="Base of all seeds.")] = 0
    fps: Annotated[float, Meta(gt=0, le=120, description="Frames a second under --video full.")] = 4.0
    language: Annotated[str, Meta(description="Language of the prompts and the sample rulebook.")] = "en"
    history: Annotated[Literal["A0", "A1", "A2"], Meta(description="Earlier answers shown; A0 is none.")] = (
        "A0"
    )
    definitions: Annotated[Literal["C0", "C1"], Meta(description="C1 adds each question's note.")] = "C0"
    windows: Annotated[Literal["none", "auto"], Meta(description="Show each question its own window.")] = (
        "none"
    )
    burn_in: Annotated[bool, Meta(description="Draw each frame's time on it.")] = False
    monitor_rate: Annotated[float, Meta(ge=0, le=1, description="Share of calls left unconstrained.")] = 0.0
    stage0_only: Annotated[bool, Meta(description="Stop after the scene table.")] = False
    rules: Annotated[str | None, Meta(description="Stage 2 rules file.")] = None
