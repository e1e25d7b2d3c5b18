"""The keywords of ``Experiment.load``, for a type checker. A test holds them to the struct's fields."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from ..contracts.engine import EngineMapping
from ..contracts.gates import Gate
from ..contracts.gold import Columns
from ..contracts.method import Scalar
from ..contracts.model import Delivery
from ..contracts.pods import PodSettings
from ..contracts.profile import Decoding
from ..contracts.questions import Question
from ..contracts.slurm import SlurmSettings

HostName = Literal["local", "vllm", "slurm", "runpod"]
FilePath = str | os.PathLike[str]
Table = Mapping[str, object]
InlineQuestions = Sequence[Question | Table] | Table
"""A list of questions, or all that a questions file or a rulebook holds."""


class Keywords(TypedDict, total=False):
    """``Experiment`` describes each. One that is ``None`` is left out."""

    strategy: str | None
    parameters: str | Mapping[str, Scalar] | None
    n: int | None
    vote: Literal["unanimous", "majority"] | None
    seed: int | None
    fps: float | None
    frame_side: int | None
    camera: int | None
    send_file: bool | None
    language: str | None
    history: Literal["A0", "A1", "A2"] | None
    definitions: Literal["C0", "C1"] | None
    non_vision: Literal["unknown", "not_applicable", "ask"] | None
    ask_ahead: int | None
    max_turns: int | None
    min_mass: float | None
    forced_choice: bool | None
    rotate: bool | None
    windows: Literal["none", "auto"] | None
    contact: Literal["model", "jolt"] | None
    window_seconds: float | None
    dense_questions: str | None
    sharp_questions: str | None
    burn_in: bool | None
    monitor_rate: float | None
    stage0_only: bool | None
    rules: FilePath | None
    order_check: float | None
    swap_check: bool | None
    chunk_seconds: float | None
    keep: Literal["notes", "frames", "both"] | None
    keep_frames: int | None
    keep_bytes: int | None
    name: str | None
    description: str | None
    clips: FilePath | None
    ids: FilePath | Sequence[str] | None
    questions: FilePath | InlineQuestions | None
    engine: FilePath | None
    tags: FilePath | InlineQuestions | None
    gold: FilePath | None
    columns: FilePath | Columns | Table | None
    out: FilePath | None
    reuse: FilePath | None
    rerun_lost: FilePath | None
    stage0_from: FilePath | None
    control: FilePath | None
    model: FilePath | None
    profile: FilePath | None
    base_url: str | Sequence[str] | None
    serve_cmd: str | None
    host: HostName | None
    replicas: int | None
    keep_warm: float | None
    video: str | None
    prompts: FilePath | None
    decoding: Decoding | None
    temperature: float | None
    max_tokens: int | None
    shortlist: bool | None
    calibration: FilePath | None
    shards: int | None
    shard: str | None
    rounds: int | None
    deadline: float | None
    clip_deadline: float | None
    stall: float | None
    restarts: int | None
    boot_timeout: float | None
    call_timeout: float | None
    spend_cap: float | None
    no_canary: bool | None
    concurrency: int | None
    media_mb: int | None
    cache_mb: int | None
    queue: int | None
    restart_window: float | None
    quick_look: bool | None
    engine_mapping: EngineMapping | Table | None
    delivery: Delivery | Table | None
    runpod: PodSettings | Table | None
    slurm: SlurmSettings | Table | None
    grid: Table | None
    gates: Sequence[Gate | Table] | None
