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
"""After each look, that many times its length, so that a large run under way keeps most of the processor."""


class Follower:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._state = threading.Condition()
        self._asked = self._answered = 0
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
            asked, began = self._asked, time.thread_time()
            self._report.refresh()
            refreshed()
            with self._state:
                self._answered = asked
                self._state.notify_all()
                rest = 0 if asked == 0 else _REST * (time.thread_time() - began)
                self._state.wait_for(lambda: self._is_stopped, rest)
                self._state.wait_for(lambda: self._is_stopped or self._asked > self._answered)

    def stop(self) -> None:
        with self._state:
            self._is_stopped = True
            self._state.notify_all()

    def _update(self, request: Request) -> object:
        trim_heap()  # of what earlier requests used, each in a thread of its own
        since = request.args.get("since", 0, int)
        if not self._report.is_loading:
            with self._state:
                self._asked = ticket = self._asked + 1
                self._state.notify_all()
                self._state.wait_for(lambda: self._answered >= ticket, _PATIENCE)
        return self._report.update(since)
