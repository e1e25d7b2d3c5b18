"""The canary's own journal. Its replies stay out of the run's until it has passed."""

from collections.abc import Generator
from contextlib import closing, contextmanager

from msgspec.structs import replace

from ...actors.journal import read_records
from ...actors.recorder import FileRecorder, Listener, Recorder
from ...contracts.events import CanaryEnded, Opened, typed
from ...contracts.records import CallRecord, EventRecord, Record


class _Journal(FileRecorder):
    """Replays jolts, withheld replies, and once each those of an interrupted canary. All else is sent."""

    def __init__(self, main: FileRecorder, condition: str, listener: Listener) -> None:
        path = main.path.parents[1] / "logs" / f"canary-{main.path.name}"
        super().__init__(path, None, listener, main.patience)
        self._main = main
        self._unjudged: dict[str, CallRecord] = {}
        is_ours = False
        for _, _, record in read_records(self.path):
            match typed(record):
                case Opened() | CanaryEnded() as event:
                    is_ours = isinstance(event, Opened) and event.condition == condition
                    self._unjudged = self._unjudged if is_ours else {}
                case CallRecord() as call if is_ours and call.purpose != "probe":
                    self._unjudged.setdefault(call.key, call)
                case _:
                    pass

    async def recall(self, clip: str, key: str) -> Record | None:
        if isinstance(kept := await self._main.recall(clip, key), EventRecord):
            return kept
        is_withheld = isinstance(kept, CallRecord) and kept.reply.withheld
        call = kept if is_withheld else self._unjudged.pop(key, None)
        return call and replace(call, clip="", reused_from=self.path.name)


@contextmanager
def canary_journal(main: Recorder, condition: str, listener: Listener) -> Generator[Recorder]:
    """Blocking. Begin its records with ``Opened``."""
    if isinstance(main, FileRecorder):
        with closing(_Journal(main, condition, listener)) as journal:
            yield journal
    else:
        yield Recorder(listener)
