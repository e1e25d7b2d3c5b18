"""Running sums over records: how far a run is, and where its time goes."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field

from ...contracts.events import Closed, ServerReady, typed
from ...contracts.records import CallRecord, ClipRecord, FailureRecord, MediaRecord, Record
from ...serve.model.tokens import text_tokens
from .workload import Work, Workload


@dataclass
class Totals:
    clips_finished: int = 0
    clips_failed: int = 0
    calls: int = 0
    failed_attempts: int = 0
    restarts: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0

    def add(self, record: Record) -> None:
        if isinstance(record, CallRecord) and record.reused_from is None:
            self.calls += 1
            if record.usage is not None:
                self.prompt_tokens += record.usage.prompt_tokens or 0
                self.cached_tokens += record.usage.cached_tokens or 0
                self.completion_tokens += record.usage.completion_tokens or 0
        elif isinstance(record, ClipRecord):
            self.clips_finished += record.outcome == "finished"
            self.clips_failed += record.outcome != "finished"
        elif isinstance(record, FailureRecord):
            self.failed_attempts += record.phase == "call"
            self.restarts += record.phase == "server" and record.kind == "restart"


@dataclass
class Timing:
    """Seconds are summed over calls and clips, which overlap; so they show shares, not the wall time."""

    totals: Totals = field(default_factory=Totals)
    start_up: float = 0.0
    decoding: float = 0.0
    queue: float = 0.0
    server: float = 0.0
    backing_off: float = 0.0
    requests: int = 0
    reused: int = 0
    unused: int = 0
    truncated: int = 0
    first_votes: int = 0
    votes: int = 0
    """The samples of answers: each one's first, and all the others."""
    thinks: bool = False
    workload: Workload = field(default_factory=Workload)
    reports_cache: bool = False
    unavoidable_tokens: int = 0
    """An estimate of the prompt tokens that no cache could have spared."""
    waited: Counter[str] = field(default_factory=Counter[str])
    _last_text: dict[str, dict[str | None, str]] = field(default_factory=dict[str, dict[str | None, str]])

    def add(self, stored: Record) -> None:
        self.totals.add(stored)
        match record := typed(stored):
            case CallRecord(reused_from=str()):
                self.reused += 1
            case CallRecord():
                self._add_call(record)
            case MediaRecord():
                self.decoding += record.seconds
            case FailureRecord():
                self.backing_off += (record.retry_in or 0.0) + record.seconds
            case ClipRecord():
                self.unused += record.unused_calls
                self._last_text.pop(record.clip, None)
            case ServerReady() if not self.start_up:
                self.start_up = record.seconds
            case Closed():
                self.waited.update(record.waited)
            case _:
                pass

    def _add_call(self, call: CallRecord) -> None:
        self.truncated += call.reply.finish_reason == "length" and call.max_tokens > 1
        self.thinks |= bool(call.reply.reasoning) or "</think>" in call.reply.text
        if call.item and call.purpose != "probe":
            self.first_votes += call.sample == 0
            self.votes += call.sample > 0
        if call.usage is None:
            return
        self.requests += 1
        self.queue += call.queue_seconds
        self.server += call.server_seconds
        self.reports_cache |= call.usage.cached_tokens is not None
        text = "".join(part or "" for message in call.sent for part in message.parts)
        seen, prompt = self._last_text.setdefault(call.clip, {}), call.usage.prompt_tokens or 0
        system = text_tokens((call.sent[0].parts[0] or "") if call.sent and call.sent[0].parts else "")
        if call.media in seen:
            last = seen[call.media]
            shared = bisect_left(
                range(1, len(text) + 1), True, key=lambda end: not last.startswith(text[:end])
            )
            new = text_tokens(text[shared:])
        else:  # only the system text can be in the cache already
            new = max(prompt - (system if self.requests > 1 else 0), 0)
        self.unavoidable_tokens += new
        seen[call.media] = text
        new = new if call.usage.cached_tokens is None else max(prompt - call.usage.cached_tokens, 0)
        frames = max(prompt - text_tokens(text), 0) if call.media else 0
        frames = min(frames, new) if prompt - new < system + frames / 2 else 0
        work = Work(1, frames, new - frames, call.usage.completion_tokens or 0)
        end = call.at.timestamp()
        self.workload.add(call.purpose, work, end - call.server_seconds, end)

    @property
    def hit_ratio(self) -> float | None:
        totals = self.totals
        return (
            totals.cached_tokens / totals.prompt_tokens
            if self.reports_cache and totals.prompt_tokens
            else None
        )

    @property
    def ceiling(self) -> float:
        """The best hit ratio that these calls allow. An estimate, never put below the real one."""
        return max(1 - self.unavoidable_tokens / max(self.totals.prompt_tokens, 1), self.hit_ratio or 0.0)

    def trouble(self) -> str | None:
        """The setting that mends what went wrong or to waste, if much did."""
        totals, busy = self.totals, self.server + self.backing_off
        held_by = max(self.waited, key=self.waited.__getitem__, default=None)
        if self.truncated > 0.02 * totals.calls:
            return f"--max-tokens: {self.truncated} replies ran out of tokens."
        if self.backing_off > 0.25 * busy:
            return "--concurrency: failed attempts took much of the time, so send the server less at once."
        if self.hit_ratio is not None and self.hit_ratio < self.ceiling - 0.15:
            return (
                "the server's prefix cache: turn it on, or give it more memory; frames were computed again."
            )
        if self.unused > 0.25 * totals.calls:
            return f"--ask-ahead 0, if calls cost money: {self.unused} went unused."
        if held_by == "media_bytes":
            return "--media-mb: clips waited for memory for their frames."
        return None
