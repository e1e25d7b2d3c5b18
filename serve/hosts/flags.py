"""Which of a server's launch flags change what its model computes. Those enter a run's condition."""

import re
import shlex
from collections.abc import Iterator, Sequence

from ..secrets import hide_words

_KNOWN_SERVER = re.compile(r"(.*/)?(vllm|llama-server)|vllm\.entrypoints\..*|.*vllm-openai(:.*)?")
_SHELL_OPERATOR = re.compile(r"[;&|<>()]+")

_ONLY_SERVES = re.compile(
    r"""(host|port|uds|api-key.*|ssl-.*|allowed-.*|middleware|root-path|served-model-name|alias|a)
    |(max-model-len|max-num-.*|ctx-size|c|parallel|np|(u?batch-size|u?b)|threads.*|t|tb|cache-(ram|reuse))
    |(gpu-memory-.*|kv-cache-memory.*|swap-space|cpu-offload.*|block-size|(n-)?gpu-layers|ngl|limit-mm-.*)
    |(.*-parallel-.*|tp|pp|dp|mm-encoder-tp-mode|mm-processor-cache-.*|distributed-.*|api-server-count)
    |(.*schedul.*|.*prefix-caching.*|.*chunked-prefill|enforce-eager|compilation-config|skip-mm-profiling)
    |(.*log-.*|.*-log|metrics|verbose|v|.*webui|offline|download-dir|hf-token|trust-.*|.*-tokens-details)""",
    re.VERBOSE,
)
"""For vLLM and llama-server, whose every other flag is taken to matter."""

_COMPUTES = re.compile(
    r"quant|dtype|revision|template|processor|generation-config|override|lora|reasoning|tokenizer|mmproj"
    r"|checkpoint|weights|^model(-path)?$"
)
"""For any other program, such as a script that passes its flags on."""


def deciding_flags(command: Sequence[str]) -> str:
    """Those flags with their values, in a fixed order and with no secret."""
    return " ".join(sorted(_deciding(hide_words(command))))


def _deciding(words: Sequence[str]) -> Iterator[str]:
    is_known = False
    for word, following in zip(words, [*words[1:], ""], strict=False):
        is_known = bool(_KNOWN_SERVER.fullmatch(word)) or (is_known and not _SHELL_OPERATOR.fullmatch(word))
        if flag := re.fullmatch(r"(--?)([A-Za-z][\w.-]*)(?:=(.*))?", word, re.DOTALL):
            dashes, name, value = flag[1], flag[2].replace("_", "-"), flag[3]
            if value is None and not (
                re.match(r"--?[A-Za-z]", following) or _SHELL_OPERATOR.match(following)
            ):
                value = following
            if not _ONLY_SERVES.fullmatch(name) and (is_known or _COMPUTES.search(name)):
                yield shlex.join([dashes + name, value] if value else [dashes + name])
