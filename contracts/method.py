"""How clips are questioned. With the profile, these settings make a run's condition."""

from typing import Annotated, Literal

from msgspec import Meta

from .base import Settings

MAX_SAMPLES = 128

Scalar = bool | int | float | str


class Method(Settings, frozen=True):
    """Each field is a flag of ``cliphive run``, and its description is the flag's help."""

    strategy: Annotated[
        str, Meta(description="staged, direct, chunked, or your own as file.py:function or module:function.")
    ] = "staged"
    parameters: Annotated[
        dict[str, Scalar], Meta(description="Keywords for your own strategy, as NAME=VALUE,NAME=VALUE.")
    ] = {}
    n: Annotated[int, Meta(ge=1, le=MAX_SAMPLES, description="Samples that vote on each answer.")] = 1
    vote: Annotated[Literal["unanimous", "majority"], Meta(description="When samples agree enough.")] = (
        "majority"
    )
    seed: Annotated[int, Meta(ge=0, le=10**7, description="Base of all seeds.")] = 0
    fps: (
        Annotated[
            float,
            Meta(
                gt=0, le=120, description="Frames a second under --video full. Default: 4, or less if long."
            ),
        ]
        | None
    ) = None
    frame_side: (
        Annotated[int, Meta(ge=32, le=8192, description="Longest side of a frame as sent, in pixels.")] | None
    ) = None
    camera: (
        Annotated[int, Meta(ge=1, description="Show only this camera of each file, from 1. Default: all.")]
        | None
    ) = None
    send_file: Annotated[
        bool, Meta(description="Under --video full, send the file itself for the server to sample.")
    ] = False
    language: Annotated[str, Meta(description="Language of the prompts and the sample rulebook.")] = "en"
    history: Annotated[
        Literal["A0", "A1", "A2"],
        Meta(description="Earlier answers shown: A0 none, A1 all, A2 with reasons."),
    ] = "A0"
    definitions: Annotated[Literal["C0", "C1"], Meta(description="C1 adds each question's note.")] = "C0"
    non_vision: Annotated[
        Literal["unknown", "not_applicable", "ask"],
        Meta(description="The answer, at no call, to a question that no video can settle; or ask anyway."),
    ] = "unknown"
    ask_ahead: Annotated[
        int, Meta(ge=0, description="Most guessed questions that may go unused in a clip; 0 asks in turn.")
    ] = 4
    max_turns: Annotated[int, Meta(ge=1, description="Most questions that the engine may ask of a clip.")] = (
        128
    )
    min_mass: Annotated[
        float, Meta(ge=0, le=1, description="Least probability on the options for a logprobs answer.")
    ] = 0.2
    forced_choice: Annotated[
        bool, Meta(description="Offer no abstention, so that the model must choose one of the options.")
    ] = False
    rotate: Annotated[
        bool, Meta(description="Average each answer's probabilities over cyclic orders of the options.")
    ] = False

    windows: Annotated[Literal["none", "auto"], Meta(description="Show each question its own window.")] = (
        "none"
    )
    contact: Annotated[
        Literal["model", "jolt"],
        Meta(description="Whose contact time windows use: the scene table's, or the camera's jolt."),
    ] = "model"
    window_seconds: Annotated[
        float, Meta(gt=0, le=3600, description="How long before contact the dense window begins.")
    ] = 2.0
    dense_questions: Annotated[
        str, Meta(description="Patterns of the question ids that get the dense window, with commas.")
    ] = "*direction*,*heading*,*lane*"
    sharp_questions: Annotated[
        str, Meta(description="Patterns of the question ids that get the sharp window, with commas.")
    ] = "*signal*,*light*,*lamp*"
    burn_in: Annotated[bool, Meta(description="Draw each frame's time on it.")] = False

    monitor_rate: Annotated[float, Meta(ge=0, le=1, description="Share of calls left unconstrained.")] = 0.0
    stage0_only: Annotated[bool, Meta(description="Stop after the scene table.")] = False
    rules: Annotated[str | None, Meta(description="Stage 2 rules file.")] = None
    order_check: (
        Annotated[
            float,
            Meta(
                ge=0,
                le=1,
                description="Share of answers asked again with the options reversed. Default: the profile's.",
            ),
        ]
        | None
    ) = None
    swap_check: Annotated[
        bool, Meta(description="Ask again with another vehicle named as the counterpart, and record changes.")
    ] = False

    chunk_seconds: Annotated[float, Meta(ge=1, le=86400, description="Seconds that one writer sees.")] = 30.0
    keep: Annotated[Literal["notes", "frames", "both"], Meta(description="What writers keep.")] = "both"
    keep_frames: Annotated[int, Meta(ge=1, le=1024, description="Most frames kept of one video.")] = 8
    keep_bytes: Annotated[int, Meta(ge=1, description="Most bytes of notes kept of one video.")] = 12_000

    @property
    def rate(self) -> float:
        """Frames a second under ``full``, unless the clip is long and ``fps`` is not given."""
        return self.fps or 4.0
