"""Reading a server's log for the reason that it is down."""

import re
import signal

_LINES = 15
_LINE_LENGTH = 300
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")

OUT_OF_MEMORY = re.compile(
    r"oom[-_]kill|: Out Of Memory|Exceeded job memory limit|Failed core proc.*: -9\b|\(exit code: -9\)"
)
"""As Slurm tells of it, and as vLLM tells of a process of its own that was killed."""
KILLED = (
    "A kill like this usually means that memory ran out; use a machine with more, or on Slurm raise "
    "memory in [slurm]."
)
NO_IMAGE = r"manifest unknown|pull access denied"

# The first match wins, so causes come before their symptoms. A pattern's groups fill its sentence.
_CAUSES = (
    (
        r"max_model_len \((\d+)\) is greater than the derived max_model_len",
        "A context of {0} tokens is more than the model has; lower `context` in the profile, "
        "or --max-model-len.",
    ),
    (
        r"estimated maximum model length is (\d+)",
        "The KV cache cannot hold one request of the full context; lower `context` in the profile "
        "(--max-model-len) to {0} or less, or use a GPU with more memory.",
    ),
    (
        r"To serve at least one request with the model",
        "The KV cache cannot hold one request of the full context; lower `context` in the profile "
        "(--max-model-len), or use a GPU with more memory.",
    ),
    (
        r"No available memory for the cache blocks",
        "The weights leave no GPU memory for the KV cache; use a larger GPU or a smaller model.",
    ),
    (
        r"max_tokens_per_mm_item \((\d+)\) is larger than max_num_batched_tokens",
        "This model needs a whole video in one step; set --max-num-batched-tokens to {0} or more.",
    ),
    (
        r"less than desired GPU memory utilization",
        "Another process is using the GPU; find it with `nvidia-smi`, or lower --gpu-memory-utilization.",
    ),
    (
        r"CUDA out of memory|not enough GPU memory|cudaMalloc failed",
        "The GPU ran out of memory; lower the context or --max-num-seqs, or use a larger GPU.",
    ),
    (
        r"gated repo|GatedRepoError",
        "The model is gated; accept its licence on the model hub and set HF_TOKEN.",
    ),
    (
        r"Invalid repository ID or local directory|RepositoryNotFoundError",
        "No model has that name; check --model, and set HF_TOKEN if the model is private.",
    ),
    (
        r"are not supported for now|unknown model architecture|unknown projector type",
        "This version of the server does not know the model's architecture; upgrade the server, and "
        "remove any --hf-overrides.",
    ),
    (
        r"Please pass the argument `trust_remote_code=True`",
        "The model runs code of its own; if you trust it, add --trust-remote-code.",
    ),
    (
        r"LocalEntryNotFoundError|couldn't connect to 'http",
        "The weights are not on this machine and the model hub cannot be reached; download them first.",
    ),
    (
        r"driver on your system is too old|CUDA driver version is insufficient|condition: cuda ?>=",
        "The NVIDIA driver is older than this build's CUDA needs; use a build or image for an older CUDA, "
        "or a machine with a newer driver (on RunPod, set min_cuda in [runpod]).",
    ),
    (NO_IMAGE, "The container image cannot be pulled; check its name and tag, and that it is public."),
    (
        r"Failed to infer device type|No CUDA GPUs are available|Found no NVIDIA driver",
        "The server found no GPU; run it on a machine that has one, or use --host local.",
    ),
    (r"No space left on device", "The server's disk is full; free some space."),
    (
        r"Address already in use|couldn't bind HTTP server socket",
        "Another program has the server's port; run again for a new one, and check that the command "
        "takes its port from {{port}}.",
    ),
    (
        r"unrecognized arguments: ([^\n]{1,80})|error: invalid argument: (\S{1,80})",
        "The server does not know the option {0}; remove it, or use a version that has it.",
    ),
    (
        r"failed to load (?:multimodal )?model",
        "The model file cannot be loaded; check that it is a whole GGUF file and that the mmproj "
        "file belongs to it.",
    ),
    (
        r"(?m)(?<!\S)([^\s:]{1,200}): (?:command not found$|not found$|cannot be started)",
        "The program {0} cannot be started; install it, or give its full path.",
    ),
    (
        r"No module named '?([\w.]{1,80})",
        "The server's Python has no module {0}; install it there, or activate the right environment.",
    ),
    (OUT_OF_MEMORY.pattern, KILLED),
    (
        r"OSError: \[Errno 30\] Read-only file system",
        "The server cannot write its caches; make its home folder writable, or set XDG_CACHE_HOME, "
        "VLLM_CACHE_ROOT and TRITON_CACHE_DIR to folders that are.",
    ),
    (
        # Last, since a sound server logs this too, when it is sent the name of a clip that it has dropped.
        r"Failed to apply Qwen3VLProcessor",
        "If it took no video at all, its transformers may be too new for its vLLM; vLLM 0.28 works with "
        "transformers 5.15.1, and not with 5.27.1.",
    ),
)


def explain_log(text: str, status: int | None = None) -> str:
    """A known cause with its fix, if the log or the exit status shows one, then the log's last lines."""
    text = _CONTROL.sub("", text)
    lines = [line.rstrip()[:_LINE_LENGTH] for line in text.splitlines() if line.strip()]
    heading = "Its log ends:" if lines else "Its log is empty."
    tail = "\n".join([heading, *(f"  {line}" for line in lines[-_LINES:])])
    if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return f"{KILLED}\n{tail}"
    for pattern, sentence in _CAUSES:
        if match := re.search(pattern, text):
            return f"{sentence.format(*filter(None, match.groups()))}\n{tail}"
    return tail
