"""``vllm serve`` as a model's profile describes it."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from ...contracts.profile import Profile
from .process import PORT, ProcessHost

BOOT_TIMEOUT = 1800.0
"""A first start downloads the weights and compiles kernels."""

COMPACT_JSON = '--structured-outputs-config={"disable_any_whitespace":true,"backend":"xgrammar"}'
"""Otherwise a schema allows white space without end, and a model may fill its reply with it."""

# One machine's workers talk over loopback; otherwise they look for an outside address and listen on it.
_ENVIRONMENT = {"VLLM_HOST_IP": "127.0.0.1", "DO_NOT_TRACK": "1"}

# Only 0.x counts, since other vendors' images of vLLM have numberings of their own, such as 25.09.
_MINOR_VERSION = re.compile(r"vllm[a-z-]*[:_+-]v?0\.(\d+)", re.IGNORECASE)


def vllm_arguments(model: str, profile: Profile, build: str = "") -> list[str]:
    """The flags that follow ``vllm serve MODEL``, without host, port and key.

    ``build`` is the name of the image or package that holds vLLM, which may tell its version.
    """
    # A version refuses to start with a flag that it lacks, so one that is not known gets none of the newer.
    minor = int(version[1]) if (version := _MINOR_VERSION.search(Path(build).name)) else 0
    own = {re.split(r"[=.]", word)[0].replace("_", "-") for word in profile.vllm_args}
    is_open = "--config" not in own  # our defaults would outrank that file
    flags = {
        "--served-model-name": model,
        # Left out, it is the model's longest, which few GPUs hold.
        "--max-model-len": profile.context or ("auto" if minor >= 14 and is_open else None),
        "--max-num-seqs": profile.max_sequences,
        "--max-num-batched-tokens": profile.max_batched_tokens,
    }
    arguments = [str(w) for flag, value in flags.items() if value and flag not in own for w in (flag, value)]
    if minor >= 12 and is_open and "--structured-outputs-config" not in own:
        arguments.append(COMPACT_JSON)
    if minor >= 31:  # a frame list's timing needs it
        arguments.append("--trust-request-mm-kwargs")
    # Without this, usage says nothing of cached or video tokens.
    return [*arguments, "--enable-prompt-tokens-details", *profile.vllm_args]


def vllm_host(
    model: str,
    profile: Profile,
    *,
    log: Path | None = None,
    boot_timeout: float | None = None,
    hidden: Iterable[str] = (),
    env: Mapping[str, str] | None = None,
) -> ProcessHost:
    """Runs the ``vllm`` on ``PATH``, or else the one installed beside this Python."""
    path = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    program = shutil.which("vllm", path=path) or "vllm"
    arguments = vllm_arguments(model, profile, _package_of(program))
    return ProcessHost(
        [program, "serve", model, *arguments, "--host", "127.0.0.1", "--port", PORT],
        log=log,
        boot_timeout=BOOT_TIMEOUT if boot_timeout is None else boot_timeout,
        env={name: os.environ.get(name, value) for name, value in _ENVIRONMENT.items()} | dict(env or {}),
        model=model,
        hidden=hidden,
    )


def _package_of(program: str) -> str:
    """Its name with its version. ``vllm --version`` would tell too, but only after importing torch."""
    prefix = Path(program).resolve().parent.parent
    return next((path.name for path in prefix.glob("lib*/python*/*-packages/vllm-*.dist-info")), "")
