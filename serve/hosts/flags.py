"""Which of a server's launch flags change what its model computes. Those enter a run's condition."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from ...contracts.base import digest
from ...contracts.errors import SetupError
from ..secrets import hide_words
from .command_words import split_command
from .vllm import COMPACT_JSON

_KNOWN_SERVER = re.compile(r"(.*/)?(vllm|llama-server)|vllm\.entrypoints\..*|.*vllm-openai(:.*)?")
_SHELL_OPERATOR = re.compile(r"[;&|<>()]+")

_ONLY_SERVES = re.compile(
    r"""(host|port|uds|api-key.*|ssl-.*|allowed-.*|middleware|root-path|served-model-name|alias|a)
    |(max-model-len|max-num-.*|ctx-size|c|parallel|np|(u?batch-size|u?b)|threads.*|t|tb|cache-(ram|reuse))
    |(gpu-memory-.*|kv-cache-memory.*|swap-space|cpu-offload.*|block-size|(n-)?gpu-layers|ngl|limit-mm-.*)
    |(.*-parallel-.*|tp|pp|dp|mm-encoder-tp-mode|mm-processor-cache-.*|distributed-.*|api-server-count)
    |(.*schedul.*|.*prefix-caching.*|.*chunked-prefill|enforce-eager|compilation-config|skip-mm-profiling)
    |(.*mmap|mlock|numa|device|dev|main-gpu|mg|split-mode|sm|tensor-split|ts|.*fastapi-docs|timeout|slots)
    |(.*log-.*|.*-log|metrics|verbose|v|.*webui|offline|download-dir|hf-token|trust-.*|.*-tokens-details)""",
    re.VERBOSE,
)
"""For vLLM and llama-server, whose every other flag is taken to matter."""

_COMPUTES = re.compile(
    r"quant|dtype|revision|template|processor|generation-config|override|lora|reasoning|tokenizer|mmproj"
    r"|checkpoint|weights|^model(-path)?$"
)
"""For any other program, such as a script that passes its flags on."""

_LARGEST_HASHED = 2**20


def deciding_flags(command: Sequence[str]) -> str:
    """The flags that matter with their values, in a fixed order and with no secret. Blocking."""
    # A Slurm job's command holds the flags that we add, and those are in no condition.
    words = [each for word in command for each in _opened(word) if each != COMPACT_JSON]
    return " ".join(sorted(_deciding(words, hide_words(words))))


def _opened(word: str) -> list[str]:
    """A command in quotes, as after ``sh -c``, as its own words."""
    if re.match(r"\s*[^\s{\[-][^\n]*\s--?\w", word):
        with suppress(SetupError):
            return [
                each
                for inner in split_command(word)
                for each in (_opened(inner) if inner != word else [inner])
            ]
    return [word]


def _deciding(words: Sequence[str], shown: Sequence[str]) -> Iterator[str]:
    is_known, loaded = False, None
    for index, (word, following) in enumerate(pairwise([*words, ""])):
        is_known = bool(_KNOWN_SERVER.fullmatch(word)) or (is_known and not _SHELL_OPERATOR.fullmatch(word))
        has_value = following and not (
            re.match(r"--?[A-Za-z]", following) or _SHELL_OPERATOR.match(following)
        )
        if is_known and word == "serve" and has_value:
            loaded = index + 1
        if not (flag := re.fullmatch(r"(--?)([A-Za-z][\w.-]*)(?:=(.*))?", word, re.DOTALL)):
            continue
        name, value, place = flag[2].replace("_", "-"), flag[3], index
        if value is None and has_value:
            value, place = following, index + 1
        if name == "served-model-name" and loaded and words[loaded] != value:  # the name hides the model
            yield f"--model {_identity(words[loaded], words[loaded] == shown[loaded])}"
        elif not _ONLY_SERVES.fullmatch(name) and (is_known or _COMPUTES.search(name)):
            yield flag[1] + name + (f" {_identity(value, words[place] == shown[place])}" if value else "")


def _identity(value: str, may_be_shown: bool) -> str:
    """A file stands by its content, or if it is large by its name and size, so that it may move."""
    with suppress(OSError, ValueError, RuntimeError):
        if (path := Path(value).expanduser()).is_file():
            size = path.stat().st_size
            return "@" + digest(path.read_bytes() if size <= _LARGEST_HASHED else (path.name, size))[:12]
    return shlex.quote(value) if may_be_shown else "@" + digest(value)[:12]
