"""A served report. Its files are looked at again whenever a page asks, and never while none is open."""

import threading
import time
from collections.abc import Callable

from werkzeug import Request

from ...serve.heap import trim_heap
from .report import Report
from .server import Routes

_PATIENCE = 0.7
"""Seconds that a page's request waits for the look that it set off. A slower one is in its next answer."""
_REST = 2
"""A look is followed by a rest of that many times its length, to leave a run under way the processor."""
_FRESH = 3.0
"""Seconds after which the files, as last looked at, no longer pass for the present."""


class Follower:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._state = threading.Condition()
        self._asked = self._answered = 0
        self._looked_at = time.monotonic()
        """When the last finished look began."""
        self._is_stopped = False
        self.routes: Routes = {
            "GET update": self._update,
            "GET clip": lambda request: report.clip(request.args.get("id", "")),
            "GET answers": lambda request: report.clip(request.args.get("id", ""), videos=False),
            "GET timeline": lambda request: report.timeline(request.args.get("run", 0, int)),
            "GET find": lambda request: report.find(
                request.args.get("text", ""), request.args.get("from", 0, int)
            ),
        }

    def follow(self, refreshed: Callable[[], object] = lambda: None) -> None:
        """Until ``stop``. Raises ``SetupError`` if the runs cannot be read the first time."""
        while not self._is_stopped:
            asked, looked_at, began = self._asked, time.monotonic(), time.thread_time()
            self._report.refresh()
            refreshed()
            with self._state:
                self._answered, self._looked_at = asked, looked_at
                self._state.notify_all()
                rest = _REST * (time.thread_time() - began) if asked and self._report.is_running else 0
                self._state.wait_for(lambda: self._is_stopped, rest)
                self._state.wait_for(lambda: self._is_stopped or self._asked > self._answered)

    def stop(self) -> None:
        with self._state:
            self._is_stopped = True
            self._state.notify_all()

    def _update(self, request: Request) -> object:
        trim_heap()  # of what earlier requests used, each in a thread of its own
        since = request.args.get("since", 0, int)
        if self._report.is_loading:
            return self._report.update(since)
        with self._state:
            self._asked = asked = self._asked + 1
            self._state.notify_all()
            self._state.wait_for(lambda: self._answered >= asked, _PATIENCE)
            is_behind = time.monotonic() - self._looked_at > _FRESH
        return self._report.update(since) | {"is_behind": is_behind}
