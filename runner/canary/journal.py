"""The canary's own journal. Its replies stay out of the run's until it has passed."""

from collections.abc import Generator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec.structs import replace

from ...actors.journal import read_records
from ...actors.recorder import FileRecorder, Listener, Recorder
from ...contracts.events import CanaryEnded, Opened, typed
from ...contracts.media import Jolt
from ...contracts.records import CallRecord


class _Journal(FileRecorder):
    """Replays withheld replies, and once each those of an interrupted canary. All else is sent."""

    def __init__(self, main: Recorder, run_records: Path, condition: str, listener: Listener) -> None:
        run = run_records.parents[1]
        super().__init__(run / "logs" / f"canary-{run_records.name}", run / "media", None, listener)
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
        self.event(Opened(condition=condition))

    def recall(self, clip: str, key: str) -> CallRecord | None:
        kept = self._main.recall(clip, key)
        call = kept if kept and kept.reply.withheld else self._unjudged.pop(key, None)
        return call and replace(call, clip="", reused_from=self.path.name)

    def recall_jolt(self, sha256: str, camera: int) -> Jolt | None:
        return self._main.recall_jolt(sha256, camera)


@contextmanager
def canary_journal(main: Recorder, condition: str, listener: Listener) -> Generator[Recorder]:
    if main.path is None:
        yield Recorder(listener)
    else:
        with closing(_Journal(main, main.path, condition, listener)) as journal:
            yield journal
