"""What the limiter is given, and what it reports."""

import os
from typing import Literal

from ...contracts.base import Value

Bottleneck = Literal["sequences", "kv_tokens", "prefill", "media_bytes", "slots", "decoding"]

Standing = Literal["up", "testing", "failing", "silent", "down"]
"""A server that is ``testing`` a suspect clip admits no other. A ``failing`` one gives its clips to one that
is up, and one that is ``down`` to any that answers. A ``silent`` one may be back, so its clips wait."""


class Budget(Value, frozen=True):
    """What is known of the server's capacity; ``None`` where nothing is."""

    sequences: int | None = None
    """vLLM's ``max_num_seqs``, or the user's own limit. It is never exceeded, but by one call alone."""
    kv_tokens: int | None = None
    block_tokens: int | None = None
    """The KV cache is handed out in blocks, so each sequence wastes about one."""
    batched_tokens: int | None = None
    """vLLM's ``max_num_batched_tokens``: compute for each step, of which a multiple may be outstanding."""
    media_bytes: int = 512 * 2**20
    slots: int | None = None
    """llama-server's slots, each with a prefix cache of its own."""
    share: float = 1.0
    """This shard's part of all the above."""
    decode_ahead: int = min(max(4, os.cpu_count() or 1), 16)
    """Clips that may decode, or wait decoded, before they are admitted."""
    fixed: bool = False
    """The user chose ``sequences``, so only a refusal lowers it, and the server's metrics do not."""

    def __post_init__(self) -> None:
        if not 0 < self.share <= 1:
            raise ValueError(f"share must be above 0 and at most 1, not {self.share}")
        for name in ("sequences", "kv_tokens", "batched_tokens", "media_bytes", "slots", "decode_ahead"):
            if (size := getattr(self, name)) is not None and not size >= 1:
                raise ValueError(f"{name} must be at least 1, not {size}")

    def part(self, whole: float) -> int:
        """This shard's part of a capacity, and never nothing."""
        return max(1, int(whole * self.share + 1e-9))


class LimiterStatistics(Value, frozen=True):
    """A snapshot, summed over the servers. Limits are as feedback has left them; ``None`` is no limit."""

    in_flight: int
    """Sequences: ``n`` for each call."""
    peak_in_flight: int
    waiting_calls: int
    waiting_clips: int
    """Not yet allowed to decode."""
    decoding_clips: int
    """Allowed to decode, and not yet admitted."""
    admitted_clips: int
    kv_tokens: int
    cold_tokens: int
    media_bytes: int
    sequence_limit: int
    kv_limit: int | None
    prefill_limit: int | None
    media_limit: int
    preemptions: int
    waited: dict[Bottleneck, float]
    """Seconds for which each budget held back the work that was next in line."""
