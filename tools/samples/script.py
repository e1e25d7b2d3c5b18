"""What a scene is made of, and how it plays out.

Metres and seconds. x runs right from the centre line, y along the road and z up. A heading is in
radians to the right of y. A script says how each vehicle is driven; the contact is not scripted but
found, as the first moment at which two outlines touch.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

LANE = 3.5
DURATION = 10.0
TIMES = np.linspace(0, DURATION, 1501)
STEP = TIMES[1]

Kind = Literal["car", "taxi", "SUV", "van", "truck", "bus", "crate"]
SIZES: dict[Kind, tuple[float, float, float]] = {
    "car": (1.8, 4.5, 1.42),
    "taxi": (1.8, 4.7, 1.42),
    "SUV": (1.9, 4.6, 1.7),
    "van": (1.9, 5.0, 2.0),
    "truck": (2.1, 6.0, 2.3),
    "bus": (2.5, 11.0, 3.1),
    "crate": (1.2, 1.1, 1.15),
}
"""Width, length and height."""


def lane(number: int) -> float:
    """The middle of a lane. Lane 1 is next to the centre line, and lane 0 the first oncoming one."""
    return (number - 0.5) * LANE


class Move(NamedTuple):
    """A smooth change between two times: metres to the right for a shift, degrees for a turn."""

    start: float
    end: float
    by: float


@dataclass(frozen=True)
class Vehicle:
    kind: Kind
    colour: str
    x: float
    """At the start."""
    y: float
    """At the scene's ``mark``, when the camera car is at 0."""
    speed: dict[float, float]
    """Metres a second, by time."""
    heading: float = 0.0
    """At the start, in degrees."""
    shifts: tuple[Move, ...] = ()
    turn: Move | None = None
    overtakes: bool = False
    sheds_load: float | None = None
    """When a crate slides off its back."""


@dataclass(frozen=True)
class Road:
    setting: Literal["city", "motorway", "country"]
    lanes: int
    centre: Literal["solid_yellow", "dashed_yellow"] = "solid_yellow"
    lane_ends: float | None = None
    """Where the rightmost lane has tapered away."""
    driveway: float | None = None
    """Where a car park opens on the right."""
    side_road: float | None = None
    """Where a road leaves to the left."""

    @property
    def edge(self) -> float:
        return self.lanes * LANE


@dataclass
class Track:
    """A vehicle's state at each of ``TIMES``."""

    vehicle: Vehicle
    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    heading: np.ndarray
    speed: np.ndarray

    def outline(self) -> np.ndarray:
        """The four corners at every time."""
        width, length, _ = SIZES[self.vehicle.kind]
        across, along = np.array([[-1, 1, 1, -1], [-1, -1, 1, 1]]) * [[width / 2], [length / 2]]
        sin, cos = np.sin(self.heading)[:, None], np.cos(self.heading)[:, None]
        x, y = self.x[:, None] + across * cos + along * sin, self.y[:, None] - across * sin + along * cos
        return np.stack([x, y], axis=-1)


@dataclass(frozen=True)
class Play:
    ego: Track
    other: Track
    rest: list[Track]
    contact: float


@dataclass(frozen=True)
class Scene:
    id: str
    remark: str
    chart: str
    fault_share: int
    """The camera car's. With ``chart``, it is stated here so that it can check the rulebook."""
    light: str
    road: Road
    mark: float
    """A time close to the contact, at which the vehicles' places are given."""
    ego: Vehicle
    other: Vehicle
    traffic: tuple[Vehicle, ...] = ()

    @cached_property
    def play(self) -> Play:
        ego, other, *rest = (_drive(each, self.mark) for each in (self.ego, self.other, *self.traffic))
        struck = other
        if self.other.sheds_load is not None:
            rest.append(struck := _shed(other, self.other.sheds_load))
        touching = np.flatnonzero(overlap(ego, struck))
        if not touching.size:
            raise ValueError(f"{self.id}: the vehicles never touch")
        _collide(ego, struck, touching[0])
        for track in rest:
            if track is not struck and (overlap(track, ego) | overlap(track, other)).any():
                raise ValueError(f"{self.id}: the {track.vehicle.colour} {track.vehicle.kind} is in the way")
        return Play(ego, other, rest, round(float(TIMES[touching[0]]), 2))


def at(time: float) -> int:
    """The index of a time in ``TIMES``."""
    return min(max(round(time / STEP), 0), len(TIMES) - 1)


def overlap(one: Track, another: Track) -> np.ndarray:
    """At each time, whether no side of either outline separates the two."""
    first, second = one.outline(), another.outline()
    touching = np.ones(len(TIMES), dtype=bool)
    for corners in (first, second):
        for side in (corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 1]):
            a, b = (np.einsum("tcd,td->tc", outline, side) for outline in (first, second))
            touching &= (a.max(1) >= b.min(1)) & (b.max(1) >= a.min(1))
    return touching


def _drive(vehicle: Vehicle, mark: float) -> Track:
    speed = np.interp(TIMES, list(vehicle.speed), list(vehicle.speed.values()))
    distance = np.cumsum(speed) * STEP
    heading = np.full_like(TIMES, np.radians(vehicle.heading))

    def progress(move: Move) -> tuple[np.ndarray, float]:
        # By distance rather than time, so that a vehicle at rest does not swivel.
        start, end = distance[at(move.start)], distance[at(move.end)]
        return np.clip((distance - start) / (end - start), 0, 1), end - start

    for shift in vehicle.shifts:
        done, length = progress(shift)
        heading += np.arcsin(shift.by * 6 * done * (1 - done) / length)
    if vehicle.turn:
        heading += np.radians(vehicle.turn.by) * progress(vehicle.turn)[0]
    x, y = (np.cumsum(speed * part(heading)) * STEP for part in (np.sin, np.cos))
    return Track(vehicle, vehicle.x + x, vehicle.y + y - y[at(mark)], np.zeros_like(x), heading, speed)


def _shed(truck: Track, time: float) -> Track:
    """A crate that rides on the truck's bed, slides off the back and skids to a halt."""
    since = np.maximum(TIMES - time, 0)
    slide = 0.7
    speed = np.maximum(truck.speed - 3 * since - 5 * np.maximum(since - slide - 0.4, 0), 0)
    y = truck.y[0] - 2.35 + (np.cumsum(speed) - speed[0]) * STEP
    falling = np.maximum(since - slide, 0)
    bounce = 0.3 * np.abs(np.sin(7 * (falling - 0.45))) * np.exp(-3 * (falling - 0.45))
    z = np.where(falling < 0.45, 1 - (falling / 0.45) ** 2, bounce)
    crate = Vehicle("crate", "brown", 0, 0, {})
    return Track(crate, truck.x.copy(), y, z, 0.5 * (1 - np.exp(-falling)), speed)


def _collide(ego: Track, struck: Track, index: int) -> None:
    """Share the momentum, push the two apart and brake both to a halt."""
    since = TIMES[index:] - TIMES[index]
    along = [track.speed[index] * np.cos(track.heading[index]) for track in (ego, struck)]
    offset = struck.x[index] - ego.x[index]
    if struck.vehicle.kind == "crate":
        speeds = (along[0] - 1, along[0] - 0.2)
    elif abs(offset) > 1.5 and along[1] > along[0]:
        speeds = (along[0] - 1, along[1] - 0.5)  # a glancing blow from a vehicle that is passing
    else:
        speeds = (0.9 * np.mean(along), 0.9 * np.mean(along) + 1.3)
    for track, speed, push in ((ego, speeds[0], -0.2), (struck, speeds[1], 0.3)):
        sideways = np.clip(offset, -1, 1) * push
        left = np.maximum(speed - max(5.0, min(speeds) / 2.6) * since, 0)
        track.speed[index:] = left
        track.y[index:] = track.y[index] + np.cumsum(left) * STEP
        track.x[index:] = track.x[index] + sideways * (1 - np.exp(-2 * since))
        track.heading[index:] = track.heading[index] * (0.6 + 0.4 * np.exp(-2 * since))
