"""Shares out this machine's GPUs among the servers that ``--replicas`` starts."""

import math
import re
import subprocess
from collections.abc import Sequence

from ...contracts.errors import SetupError
from ...contracts.words import counted
from ..environment import sources

VARIABLE = "CUDA_VISIBLE_DEVICES"

_LISTING_SECONDS = 30.0
_PARALLEL = {"tensor": "tp", "pipeline": "pp", "data": "dp"}
_CHOOSES_GPUS = re.compile(rf"\b{VARIABLE}=|--gpus\b|nvidia\.com/gpu")
_TAKES_OUR_CHOICE = re.compile(rf"\$\{{?{VARIABLE}\b|(-e|--env)[ =]{VARIABLE}(?![\w=])")


def visible_gpus() -> list[str]:
    """As ``CUDA_VISIBLE_DEVICES`` names them. Blocking."""
    if (chosen := sources().merged().get(VARIABLE)) is not None:
        # CUDA reads the list up to the first entry that names no device, such as -1.
        return list(dict.fromkeys(re.findall(r"[^,\s]+", re.split(r"(?:^|,)\s*-|NoDevFiles", chosen)[0])))
    command = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    try:
        listing = subprocess.run(
            command, capture_output=True, text=True, timeout=_LISTING_SECONDS, check=False
        )
    except FileNotFoundError:
        return []
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SetupError(f"nvidia-smi did not list the GPUs ({error}). Name them in {VARIABLE}.") from error
    return [line for line in listing.stdout.split("\n") if line.isdecimal()]


def gpu_share(command: str, replica: int, replicas: int, *, needs_gpu: bool) -> dict[str, str]:
    """The variable that gives one replica its own GPUs. Blocking. Raises ``SetupError`` if too few are there.

    It gets as many as its command's parallel sizes multiply to, or else an equal part.
    """
    if replicas == 1 or not ((gpus := visible_gpus()) or needs_gpu):
        return {}
    if _CHOOSES_GPUS.search(command) and not _TAKES_OUR_CHOICE.search(command):
        raise SetupError(
            f"--serve-cmd chooses its own GPUs, so all replicas would take the same. Each gets its own in "
            f"{VARIABLE}: leave that alone, and give a container `-e {VARIABLE}`."
        )
    each = gpus_needed([command]) or max(1, len(gpus) // replicas)
    if each * replicas > len(gpus):
        raise SetupError(
            f"--replicas {replicas} needs {each * replicas} GPUs, {each} for each, and this machine shows "
            f"{counted(len(gpus), 'GPU')}. Lower --replicas, or name more in {VARIABLE}."
        )
    return {VARIABLE: ",".join(gpus[replica * each : (replica + 1) * each])}


def may_overlap(one: Sequence[str] | None, other: Sequence[str] | None) -> bool:
    """``None`` stands for all GPUs. A number and a UUID may name the same one."""
    if one is None or other is None:
        return True
    return any(a == b or a.isdecimal() != b.isdecimal() for a in one for b in other)


def gpus_needed(arguments: Sequence[str]) -> int | None:
    """By one server with these arguments; ``None`` if they set no parallel size."""
    sizes = [
        int(found[-1])
        for kind, short in _PARALLEL.items()
        if (
            found := re.findall(
                rf"(?:--{kind}[-_]parallel[-_]size|-{short})[\s='\"]+(\d+)", " ".join(arguments)
            )
        )
    ]
    return math.prod(sizes) if sizes else None
