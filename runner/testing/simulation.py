"""The scripted server's bookkeeping: token counts, a prefix cache, vLLM's media cache, and metrics."""

import base64
import struct
from collections import Counter, OrderedDict, defaultdict

from .received import Part, Received
from .script import Script

_FILE_SECONDS = 10
"""A whole video file is not decoded, and counts as this long."""
_MEDIA_ITEMS = 4096
_SAMPLING = {"max_tokens", "max_completion_tokens", "temperature", "seed", "logprobs", "response_format"}


class Refusal(Exception):
    """Ends a request with an error in the OpenAI format."""

    def __init__(self, status: int, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.param = status, param


class Simulation:
    """Not thread-safe: the server holds its lock around every use."""

    def __init__(self, script: Script) -> None:
        self._script, self._kind = script, script.traits
        self._version = tuple(int(number) for number in script.version.split(".")[:2])
        self._prefixes: defaultdict[object, OrderedDict[int, int]] = defaultdict(OrderedDict)
        self._held: Counter[object] = Counter()
        self.media: dict[str, int] = {}
        """The tokens of each item that may be named by ``uuid`` alone."""
        self.prompt_tokens = self.cached_tokens = self.generated_tokens = 0

    def prefill(self, request: Received, token_scale: float) -> tuple[int, int]:
        """Returns prompt tokens and cached tokens, or refuses the request as that server would."""
        self._check(request)
        costs = [
            text_tokens(part.data) if part.kind == "text" else round(self._cost(part, request) * token_scale)
            for part in request.parts
        ]
        prompt, context = sum(costs), self._script.context
        limit = request.body.get("max_tokens") or request.body.get("max_completion_tokens") or 0
        if context and self._kind.drops_oldest:
            for index, part in enumerate(request.parts[:-1]):
                if prompt > context and part.role != "system":
                    prompt, costs[index] = prompt - costs[index], 0
        elif context and prompt + limit > context:
            raise Refusal(400, f"This model's maximum context length is {context} tokens; got {prompt}.")
        cached = min(self._look_up(request, costs), max(prompt - 1, 0)) if self._script.prefix_cache else 0
        self.prompt_tokens += prompt
        self.cached_tokens += cached
        return prompt, cached

    def metrics(self, running: int) -> str:
        if self._kind.engine == "llama":
            return (
                f"llamacpp:prompt_tokens_total {self.prompt_tokens - self.cached_tokens}\n"
                f"llamacpp:tokens_predicted_total {self.generated_tokens}\n"
                f"llamacpp:requests_processing {running}\nllamacpp:requests_deferred 0\n"
            )
        values = {
            "num_requests_running": running,
            "num_requests_waiting": 0,
            "kv_cache_usage_perc": 0,
            "num_preemptions_total": 0,
            "prompt_tokens_total": self.prompt_tokens,
            "prompt_tokens_cached_total": self.cached_tokens,
            "generation_tokens_total": self.generated_tokens,
        }
        config = f'block_size="16",kv_cache_size_tokens="{self._script.kv_tokens}"'
        lines = [f'vllm:{name}{{engine="0"}} {float(value)}' for name, value in values.items()]
        return "\n".join([*lines, f"vllm:cache_config_info{{{config}}} 1.0", ""])

    def _check(self, request: Received) -> None:
        script, body = self._script, request.body
        roles = [message["role"] for message in body["messages"]]
        if script.alternate_roles and roles != (["user", "assistant"] * len(roles))[: len(roles)]:
            raise Refusal(400, "Conversation roles must alternate user/assistant/user/assistant/...")
        for name in filter(body.__contains__, self._kind.refuses):
            raise Refusal(400, self._kind.refuses[name], name)
        unlisted = body.keys() & _SAMPLING - set(self._kind.parameters or _SAMPLING)
        if unlisted and body.get("provider", {}).get("require_parameters"):
            raise Refusal(404, "No endpoints found that can handle the requested parameters.")
        if not self._kind.takes_video and any(part.kind == "video_url" for part in request.parts):
            raise Refusal(400, "unsupported content[].type")
        if self._kind.engine != "vllm":
            return
        if body.get("model") != script.model:
            raise Refusal(404, f"The model `{body.get('model')}` does not exist.")
        if body.get("n", 1) > 1 and body.get("temperature") == 0:
            raise Refusal(400, "n must be 1 when using greedy sampling.")
        untrusted = self._version >= (0, 31) and not script.trust_request_kwargs
        if untrusted and body.keys() & {"media_io_kwargs", "mm_processor_kwargs"}:
            raise Refusal(400, "Per-request media_io_kwargs and mm_processor_kwargs are disabled by default.")

    def _cost(self, part: Part, request: Received) -> int:
        if not part.data and part.kind == "video_url" and self._version < (0, 30):
            raise Refusal(500, "Internal Server Error")
        if self._kind.engine == "vllm" and part.name in self.media:
            return self.media[part.name]
        if not part.data:
            raise Refusal(400, f"Cache miss for {part.kind[:5]} at index 0 but data is not provided.")
        self.media[part.name] = cost = self._process(part, request)
        if len(self.media) > _MEDIA_ITEMS:
            del self.media[next(iter(self.media))]
        return cost

    def _process(self, part: Part, request: Received) -> int:
        settings = request.body.get("media_io_kwargs", {}).get("video", {})
        width, height = _jpeg_size(part.data)
        if width > 200 * height:
            raise Refusal(400, "Failed to apply Qwen3VLProcessor")
        if part.kind == "image_url":
            frames = 1
        elif part.data.startswith("data:video/jpeg"):
            kept, sent = settings.get("num_frames", 32), part.data.count(",")
            frames = sent if kept < 0 else min(sent, kept)
        else:
            frames = round(_FILE_SECONDS * settings.get("fps", 2))
        if self._script.frame_tokens is not None:
            return frames * self._script.frame_tokens
        cells = round(width / 32) * round(height / 32)
        return cells + 2 if part.kind == "image_url" else (frames + 1) // 2 * (cells + 8) + 2

    def _look_up(self, request: Received, costs: list[int]) -> int:
        """Whole parts are cached, each under a hash of all that came before it."""
        slot = request.body.get("id_slot") if self._kind.engine == "llama" else None
        cache = self._prefixes[slot]
        chain = cached = 0
        keys: list[int] = []
        for part, cost in zip(request.parts, costs, strict=True):
            chain = hash((chain, part.role, part.name))
            keys.append(chain)
            if chain in cache:
                cached += cost
            else:
                cache[chain] = cost
                self._held[slot] += cost
        for key in reversed(keys):  # a prompt's tail is evicted before its head
            cache.move_to_end(key)
        room = sum(costs) if self._kind.engine == "llama" else self._script.kv_tokens
        while self._held[slot] > room:
            self._held[slot] -= cache.popitem(last=False)[1]
        return cached


def text_tokens(text: str) -> int:
    return len(text.encode(errors="replace")) // 4 + 1


def _jpeg_size(url: str) -> tuple[int, int]:
    """The size of the first JPEG in a data URL, or 640 x 352 for anything else."""
    try:
        head = base64.b64decode(url[:4096].split(",")[1][:2048])
        height, width = struct.unpack_from(">HH", head, head.index(b"\xff\xc0") + 5)
    except (ValueError, IndexError, struct.error):
        return 640, 352
    return width, height
