"""The events that steer a run, as types. Each is stored as an ``EventRecord`` with its name and fields.

Shards, ``status``, the spend cap and a resume all act on these. A strategy's own events, from
``Clip.log``, stay plain records.
"""

from typing import Annotated, Any, Literal

import msgspec

from .base import Value
from .media import ClipInfo, Jolt
from .model import Purpose
from .questions import Item
from .records import EventRecord, Record


class Event(Value, frozen=True, tag_field="name", omit_defaults=True):
    def record(self, clip: str | None = None) -> EventRecord:
        data: dict[str, Any] = msgspec.to_builtins(self)
        return EventRecord(name=data.pop("name"), clip=clip, data=data)


class ServerStarting(Event, frozen=True, tag="server_starting"):
    pass


class ServerReady(Event, frozen=True, tag="server_ready"):
    seconds: float
    replica: int = 0
    address: str = ""


class ServerStopped(Event, frozen=True, tag="server_stopped"):
    pass


class Opened(Event, frozen=True, tag="opened"):
    """A runner begins to work. The records that follow in its file were made under this condition."""

    condition: str
    server: str = ""
    profile: str = ""
    address: str = ""
    may_bill: bool | None = None


class Closed(Event, frozen=True, tag="closed"):
    peak_in_flight: int = 0
    waited: dict[str, float] = {}
    """Seconds that clips and calls waited in the limiter, by the limit that held them."""


class Stopped(Event, frozen=True, tag="stopped"):
    """Why a run ended early."""

    message: str


class Notice(Event, frozen=True, tag="notice"):
    """Something that the user should know, though the run goes on."""

    message: str


class Suspected(Event, frozen=True, tag="suspected"):
    """The server was lost while it worked on these clips."""

    clips: tuple[str, ...]


class Spent(Event, frozen=True, tag="spend"):
    """Dollars that no call's record holds."""

    usd: float
    estimated: bool
    call: bool = False
    """They are the price of one call."""
    by_sharer: bool = False
    """They are on a sharing runner's own record, and count here only toward the spend cap."""


class Unpriced(Event, frozen=True, tag="unpriced"):
    """A call that may be billed ended before any price was known. It counts at the run's highest price."""


class InFlight(Event, frozen=True, tag="in_flight"):
    """The most that the calls in flight have been worth. It counts as spent if no ``Closed`` follows."""

    usd: float


ShardEndReason = Literal["done", "server_lost", "cap_reached", "cost_unknown", "stopped"]


class ShardEnded(Event, frozen=True, tag="shard_ended"):
    """A shard process's last record."""

    reason: ShardEndReason = "done"
    message: str = ""
    replica: int | None = None
    """The server that it lost."""


class ClipStarted(Event, frozen=True, tag="clip_started"):
    pass


class ClipAdded(ClipInfo, Event, frozen=True, tag_field="name", tag="clip_added"):
    """A service's clips are not known when its manifest is written."""


class JoltFound(Event, frozen=True, tag="jolt_found"):
    """A resume takes it from here, since another machine's arithmetic might choose another frame."""

    jolt: Jolt
    sha256: str
    camera: int = 1


_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e7)]


class CallAbandoned(Event, frozen=True, tag="call_abandoned"):
    """A request was at the server when its clip or the run stopped waiting for it. It is no failure."""

    purpose: Purpose
    item: Item | None = None
    queue_seconds: _Seconds
    server_seconds: _Seconds


class CanaryEnded(Event, frozen=True):
    condition: str
    checks: tuple[Any, ...]


class CanaryPassed(CanaryEnded, frozen=True, tag="canary_passed"):
    pass


class CanaryNotPassed(CanaryEnded, frozen=True, tag="canary_failed"):
    pass


def _by_name(*kinds: type[Event]) -> dict[object, type[Event]]:
    return {kind.__struct_config__.tag: kind for kind in kinds}


_OF_A_RUN = _by_name(
    ServerStarting,
    ServerReady,
    ServerStopped,
    Opened,
    Closed,
    Stopped,
    Notice,
    Suspected,
    Spent,
    Unpriced,
    InFlight,
    ShardEnded,
)
_OF_A_CLIP = _by_name(ClipStarted, ClipAdded, JoltFound, CallAbandoned, CanaryPassed, CanaryNotPassed)


def typed(record: Record) -> Event | Record:
    """The event that a record holds; any other record as it is. Made for ``match``."""
    if not isinstance(record, EventRecord):
        return record
    # A strategy's events belong to a clip, so one that it calls "stopped" is not taken for the run's.
    kind = (_OF_A_RUN if record.clip is None else _OF_A_CLIP).get(record.name)
    try:
        return record if kind is None else msgspec.convert(record.data, kind)
    except msgspec.ValidationError:
        return record
