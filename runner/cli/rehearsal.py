"""Running a strategy with no model, up to the call that ``cliphive prompt`` is to show."""

import dataclasses
from collections.abc import Sequence

import anyio
from msgspec.structs import replace

from ...actors.method.clip import Clip, run_strategy
from ...actors.method.plan import Plan
from ...contracts.errors import SetupError
from ...contracts.media import ClipInfo, Jolt, MediaSpec
from ...contracts.model import Reply, Request
from ...contracts.questions import NO_TAGS, Item
from ...contracts.records import CallRecord, Record

STAND_IN = "(the model's reply)"


@dataclasses.dataclass
class Rehearsal:
    """``Calls`` that give a run's ``recorded`` replies, or else a stand-in."""

    recorded: Sequence[CallRecord]
    stood_in: bool = False
    _wanted: Item | None = None
    _found: tuple[Request, MediaSpec | None] | None = None
    _scope: anyio.CancelScope = dataclasses.field(default_factory=anyio.CancelScope)

    async def until(self, plan: Plan, clip: ClipInfo, item: Item | None) -> tuple[Request, MediaSpec | None]:
        """The first call about that item, or the very first. Raises ``SetupError``."""
        self._wanted = item
        # With no engine every question is asked, whatever the replies.
        plan = dataclasses.replace(plan, engine=None, shortlisting=None, tags=plan.tags if item else NO_TAGS)
        try:
            with self._scope:
                await run_strategy(Clip(plan, clip, self))
        except Exception as error:  # the user's code may fail in any way, as on a stand-in
            raise SetupError(
                f"The strategy {plan.strategy.label} failed before that call: {error!r}. If it needs real "
                "replies, give --out a run that has them."
            ) from error
        if self._found is None:
            raise SetupError(f"The strategy {plan.strategy.label} makes no such call for clip {clip.id}.")
        return self._found

    async def sample(
        self, request: Request, media: MediaSpec | None, samples: range = range(1)
    ) -> Sequence[CallRecord]:
        if self._found is None and self._wanted in (None, request.item):
            self._found = request, media
            self._scope.cancel()
        await anyio.lowlevel.checkpoint()
        key = media and media.key
        for call in self.recorded:
            if call.media == key and (call.sent[-1].parts[-1] or "").endswith(request.text):
                return [call] * len(samples)
        self.stood_in |= request.item is None
        blank = CallRecord(
            clip="",
            key="",
            purpose=request.purpose,
            seed=0,
            temperature=0,
            max_tokens=0,
            constrained=False,
            sent=(),
            reply=Reply(text=STAND_IN),
        )
        return [replace(blank, sample=index) for index in samples]

    async def jolt(self, clip: ClipInfo, camera: int) -> Jolt:
        assert clip.jolt is not None
        return clip.jolt

    def spare(self) -> int:
        return 0

    def release(self, media: MediaSpec) -> None:
        pass

    async def record(self, record: Record) -> None:
        pass
