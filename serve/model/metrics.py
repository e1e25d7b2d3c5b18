"""Reads vLLM's and llama-server's ``/metrics``."""

import re
from collections import Counter
from itertools import islice

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from ...contracts.model import Load
from .usage import LARGEST_FIGURE

_MOST_LINES = 1024
_MOST_CHARACTERS = 2**17
"""The parser is slow, and holds the event loop. vLLM has six such lines for each engine."""

_FIGURE = re.compile("[0-9]{1,15}")
_FIELDS = {
    "vllm:num_requests_running": "running",
    "vllm:num_requests_waiting": "waiting",
    "vllm:num_preemptions_total": "preemptions",
    "vllm:prompt_tokens_total": "prompt_tokens",
    "vllm:prompt_tokens_cached_total": "cached_tokens",
    "vllm:generation_tokens_total": "generated_tokens",
    "llamacpp:requests_processing": "running",
    "llamacpp:requests_deferred": "waiting",
    "llamacpp:prompt_tokens_total": "prompt_tokens",  # only those computed; it counts no cached ones
    "llamacpp:tokens_predicted_total": "generated_tokens",
}


def read_load(page: str) -> Load | None:
    """``None`` for a page that has none of the metrics. Several engines count as one."""
    totals = Counter[str]()
    for sample in _samples(page, *_FIELDS):
        totals[_FIELDS[sample.name]] += int(sample.value)
    return Load(**totals) if totals else None


def read_cache_size(page: str) -> tuple[int | None, int | None]:
    """vLLM's KV cache and one block of it, in tokens."""
    total = block = 0
    for sample in _samples(page, "vllm:cache_config_info"):
        numbers = {name: int(value) for name, value in sample.labels.items() if _FIGURE.fullmatch(value)}
        block = numbers.get("block_size", 0)
        total += numbers.get("kv_cache_size_tokens") or block * numbers.get("num_gpu_blocks", 0)
    return total or None, block or None


def _samples(page: str, *names: str) -> list[Sample]:
    """Nearly all of a page is histograms, so only the lines wanted go to the parser."""
    found = re.finditer(rf"\n((?:{'|'.join(names)})[ {{].*)", "\n" + page)
    lines = "\n".join(line[1] for line in islice(found, _MOST_LINES))
    if len(lines) > _MOST_CHARACTERS:
        return []
    try:
        families = list(text_string_to_metric_families(lines))
    except (ValueError, IndexError, OverflowError):
        return []
    samples = (sample for family in families for sample in family.samples)
    return [sample for sample in samples if sample.name in names and 0 <= sample.value <= LARGEST_FIGURE]
