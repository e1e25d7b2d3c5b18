"""Turns records into log events: a fixed name, with fields.

They go to the standard logger ``cliphive``, and only if the host has given it, or the root, a handler.
Neither ``logging`` nor ``structlog`` is configured here.
"""

import logging
from typing import Any

import structlog
from structlog.typing import EventDict

from ..contracts.records import ClipRecord, EventRecord, FailureRecord, Record
from .recorder import Listener

_LIFE_CYCLE = ("server_starting", "opened", "server_ready", "closed", "server_stopped")
_LINE = structlog.processors.LogfmtRenderer(key_order=["event"], bool_as_flag=False)


def _for_logging(logger: logging.Logger, method: str, fields: EventDict) -> tuple[tuple[str], dict[str, Any]]:
    """Any handler can show the line, and one that wants the fields finds them in ``record.fields``."""
    if not (logger.hasHandlers() and logger.isEnabledFor(getattr(logging, method.upper()))):
        raise structlog.DropEvent  # with no handler, logging would print warnings itself
    error = fields.pop("exc_info", None)
    fields = {name: value for name, value in fields.items() if value is not None}
    return (_LINE(logger, method, dict(fields)),), {"exc_info": error, "extra": {"fields": fields}}


def logged(run: str | None, listener: Listener | None) -> Listener:
    """A listener that logs each record and passes it on. It raises nothing."""
    log = _Log(run)

    def listen(record: Record) -> None:
        try:
            log.record(record)
            if listener is not None:
                listener(record)
        except Exception as error:  # a listener's error may cost neither a reply nor the clean-up
            log.listener_failed(error)

    return listen


class _Log:
    def __init__(self, run: str | None) -> None:
        self._log = structlog.stdlib.BoundLogger(
            logging.getLogger("cliphive"),
            [structlog.contextvars.merge_contextvars, _for_logging],
            {"run": run},
        )

    def record(self, record: Record) -> None:
        log = self._log
        match record:
            case FailureRecord(phase="server" | "shard"):
                log.warning(f"{record.phase}_{record.kind}", cause=record.causes[0])
            case FailureRecord():
                log.warning(
                    f"{record.phase}_failed" if record.retry_in is None else "call_retry",
                    clip=record.clip,
                    question=record.item.question if record.item else None,
                    kind=record.kind,
                    attempt=record.attempt,
                    retry_in=record.retry_in,
                    cause=record.causes[0],
                )
            case ClipRecord():
                log.info("clip_ended", clip=record.clip, outcome=record.outcome, seconds=record.seconds)
            case EventRecord(clip=None, name="notice"):
                log.warning(record.name, **record.data)
            case EventRecord(clip=None) if record.name in _LIFE_CYCLE:
                log.info(record.name, **record.data)
            case _:
                pass

    def listener_failed(self, error: Exception) -> None:
        self._log.error("listener_failed", cause=repr(error), exc_info=error)
