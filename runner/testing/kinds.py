"""The servers that the scripted one can speak as: only how each differs from a plain one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Kind:
    owner: str | None = "scripted"
    """``owned_by`` in its list of models."""
    id_prefix: str = ""
    """Stands before each id in that list, and not in requests."""
    routes: tuple[str, ...] = ()
    """Besides ``/v1/models`` and ``/v1/chat/completions``."""
    engine: Literal["vllm", "llama"] | None = None
    """Whose caches, metrics and checks of a request to simulate."""
    needs_agent: bool = False
    """A request without a ``User-Agent`` gets 403."""

    refuses: Mapping[str, str] = field(default_factory=dict[str, str])
    """Its words for each field of a request that gets 400."""
    errors: Literal["object", "param", "list"] = "object"
    """``param`` also names the refused field, and ``list`` puts the error in a list."""
    parameters: tuple[str, ...] = ()
    """Listed with the model. Under ``require_parameters``, any other sampling field gets 404."""
    takes_video: bool = True
    drops_oldest: bool = False
    """A prompt beyond ``context`` loses its first parts without a word, and is not refused."""

    takes_n: bool = True
    logprobs: Literal["top", "chosen", "none"] = "top"
    """``chosen`` leaves ``top_logprobs`` empty."""
    reply_field: Literal["content", "reasoning"] = "content"
    tells_cached: bool = True


_VLLM = Kind(owner="vllm", engine="vllm", routes=("/health", "/metrics", "/version", "/tokenize"))
_OPENAI = Kind(owner="system", errors="param", takes_video=False)
_DESKTOP = Kind(takes_video=False, takes_n=False, tells_cached=False)
_NOT_GEMINI = ("seed", "reasoning", "provider", "top_k", "chat_template_kwargs")

KindName = Literal[
    "plain",
    "vllm",
    "vllm-reasoning",
    "runpod",
    "llama",
    "sglang",
    "ollama",
    "lmstudio",
    "mlx-vlm",
    "openai",
    "openai-reasoning",
    "gemini",
    "openrouter",
]
KINDS: dict[KindName, Kind] = {
    "plain": Kind(),
    "vllm": _VLLM,
    "vllm-reasoning": replace(_VLLM, reply_field="reasoning"),
    "runpod": replace(_VLLM, needs_agent=True),
    "llama": Kind(
        owner="llamacpp", engine="llama", routes=("/health", "/metrics", "/props"), takes_video=False
    ),
    "sglang": Kind(owner="sglang", routes=("/health",), tells_cached=False),
    "ollama": replace(_DESKTOP, owner="library", drops_oldest=True),
    "lmstudio": replace(_DESKTOP, owner="organization_owner", logprobs="none"),
    "mlx-vlm": replace(_DESKTOP, owner=None, routes=("/health",), logprobs="chosen"),
    "openai": _OPENAI,
    "openai-reasoning": replace(
        _OPENAI,
        refuses={
            "max_tokens": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
            "temperature": "Unsupported value: 'temperature' can only be the default (1) with this model.",
            "logprobs": "Unsupported parameter: 'logprobs'.",
        },
    ),
    "gemini": Kind(
        owner="google",
        id_prefix="models/",
        errors="list",
        refuses={name: f'Unknown name "{name}": Cannot find field.' for name in _NOT_GEMINI},
        takes_video=False,
        tells_cached=False,
    ),
    "openrouter": Kind(
        owner=None, parameters=("max_tokens", "response_format", "structured_outputs"), takes_n=False
    ),
}
