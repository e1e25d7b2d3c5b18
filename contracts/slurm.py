"""Settings of a Slurm job."""

from typing import Annotated, Literal

from msgspec import Meta

from .base import Settings


class SlurmSettings(Settings, frozen=True):
    """The ``[slurm]`` table."""

    tasks: Annotated[int, Meta(ge=1, le=1000)] = 1
    """Array tasks, each with its own server and its own slice of the clips."""
    parallel: Annotated[int, Meta(ge=1)] | None = None
    """How many of them may run at once."""
    partition: str | None = None
    account: str | None = None
    gpus: Annotated[int, Meta(ge=0)] | str | None = None
    """A task's GPUs, as ``2`` or ``"a100:2"``. Unset: 1 a replica for vLLM, and none for your own server."""
    cpus: Annotated[int, Meta(ge=1)] | None = None
    memory: str | None = None
    minutes: Annotated[int, Meta(ge=2)] = 240
    """The time limit of one attempt at a task."""
    warning_seconds: Annotated[int, Meta(ge=20, le=65535)] = 90
    """How long before the limit a task saves and requeues."""
    requeues: Annotated[int, Meta(ge=0)] = 3
    image: str | None = None
    """A container image that holds vLLM. The runner itself stays outside it."""
    container: Literal["apptainer", "pyxis"] | None = None
    """What runs ``image``. Unset: Apptainer for a ``.sif`` file, else pyxis."""
    mounts: tuple[str, ...] = ()
    """``SOURCE:TARGET`` folders that the container needs besides the model cache."""
    offline: bool = True
    """Tell the Hugging Face libraries that the node has no internet."""
    setup: tuple[str, ...] = ()
    """Shell lines that run first, such as ``module load cuda``."""
    options: tuple[str, ...] = ()
    """More ``sbatch`` options, such as ``--qos=long``."""
    in_job: bool = False
    """cliphive sets this for what a job runs, so that its run folder stays on Slurm wherever it moves."""
