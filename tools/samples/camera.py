"""The dashcam: a pinhole behind the windscreen, and a painter that draws far things first."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from .script import Track, at

WIDTH, HEIGHT = 1280, 720
"""Twice the clip's size, to smooth edges."""
FOCAL = 600
HORIZON = 320
EYE = 1.4
NEAR = 0.25
FAR = 210

Colour = tuple[float, float, float]


@dataclass(frozen=True)
class Light:
    zenith: Colour
    haze: Colour
    ambient: Colour
    sun: Colour
    sun_direction: tuple[float, float, float]
    cloud: Colour
    visibility: float
    headlamps: float = 0.0
    """How much the camera car's own lights brighten what is near."""

    @property
    def lamps(self) -> bool:
        return self.headlamps > 0


LIGHTS = {
    "noon": Light(
        zenith=(58, 126, 214),
        haze=(198, 222, 240),
        ambient=(0.66, 0.69, 0.76),
        sun=(0.46, 0.43, 0.36),
        sun_direction=(0.4, -0.45, 0.8),
        cloud=(255, 255, 255),
        visibility=330,
    ),
    "morning": Light(
        zenith=(84, 144, 212),
        haze=(246, 228, 204),
        ambient=(0.62, 0.64, 0.72),
        sun=(0.58, 0.48, 0.33),
        sun_direction=(-0.6, -0.55, 0.58),
        cloud=(255, 246, 232),
        visibility=280,
    ),
    "overcast": Light(
        zenith=(132, 144, 160),
        haze=(200, 205, 211),
        ambient=(0.74, 0.76, 0.79),
        sun=(0.18, 0.18, 0.18),
        sun_direction=(0.2, -0.3, 0.93),
        cloud=(214, 218, 224),
        visibility=170,
    ),
    "dusk": Light(
        zenith=(52, 62, 128),
        haze=(250, 170, 116),
        ambient=(0.55, 0.5, 0.6),
        sun=(0.5, 0.3, 0.12),
        sun_direction=(-0.75, -0.35, 0.4),
        cloud=(246, 158, 144),
        visibility=300,
        headlamps=0.18,
    ),
    "night": Light(
        zenith=(6, 10, 28),
        haze=(36, 44, 74),
        ambient=(0.3, 0.32, 0.43),
        sun=(0.24, 0.21, 0.12),
        sun_direction=(0, -0.8, 0.6),
        cloud=(40, 47, 72),
        visibility=200,
        headlamps=0.5,
    ),
}


@dataclass
class Face:
    """A flat polygon, seen from the side that its normal points to, with details painted on it."""

    points: np.ndarray
    colour: Colour
    normal: np.ndarray
    luminous: bool = False
    details: list["Face"] = field(default_factory=list)

    def paint(self, points, colour: Colour, *, luminous: bool = False) -> None:
        self.details.append(Face(np.array(points, dtype=float), colour, self.normal, luminous))

    def patch(self, u0: float, u1: float, v0: float, v1: float, colour: Colour, **options) -> None:
        """Paint part of a four-cornered face, given in fractions of its first side (u) and its last (v)."""
        a, b, c, d = self.points
        corners = ((u0, v0), (u1, v0), (u1, v1), (u0, v1))
        self.paint(
            [(a + (b - a) * u) * (1 - v) + (d + (c - d) * u) * v for u, v in corners], colour, **options
        )


@dataclass
class Model:
    """Convex solids that can be painted in order, and lamps that glow."""

    faces: list[Face]
    glows: list[tuple[tuple[float, float, float], float, Colour]] = field(default_factory=list)
    """Place, radius and colour."""

    def __post_init__(self) -> None:
        self.polygons = [polygon for face in self.faces for polygon in (face, *face.details)]
        owners = [face for face in self.faces for _ in range(1 + len(face.details))]
        self.points = np.concatenate([polygon.points for polygon in self.polygons])
        self.ends = np.cumsum([len(polygon.points) for polygon in self.polygons])
        self.starts = np.concatenate([[0], self.ends[:-1]])
        self.normals = np.array([face.normal for face in owners])
        self.offsets = np.array([face.normal @ face.points[0] for face in owners])
        self.colours = np.array([polygon.colour for polygon in self.polygons], dtype=float)
        self.luminous = np.array([[polygon.luminous] for polygon in self.polygons])


def rotation(heading: float) -> np.ndarray:
    """Turns row vectors from a vehicle's frame to the world's."""
    sin, cos = np.sin(heading), np.cos(heading)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def pose(track: Track, time: float) -> tuple[np.ndarray, float]:
    index = at(time)
    return np.array([track.x[index], track.y[index], track.z[index]]), track.heading[index]


class Camera:
    def __init__(self, ego: Track, time: float) -> None:
        place, self.heading = pose(ego, time)
        self.turn = rotation(self.heading)
        self.eye = place + np.array([0, 0.1, EYE]) @ self.turn

    def view(self, points: np.ndarray) -> np.ndarray:
        """World points as right, depth and up."""
        return (points - self.eye) @ self.turn.T


def project(seen: np.ndarray) -> np.ndarray:
    depth = np.maximum(seen[..., 1], NEAR)
    return np.stack([WIDTH / 2 + FOCAL * seen[..., 0] / depth, HORIZON - FOCAL * seen[..., 2] / depth], -1)


def clip_near(seen: np.ndarray) -> np.ndarray:
    """The part of a polygon that is in front of the camera."""
    kept = []
    for a, b in zip(seen, np.roll(seen, -1, axis=0), strict=True):
        if a[1] >= NEAR:
            kept.append(a)
        if (a[1] >= NEAR) != (b[1] >= NEAR):
            kept.append(a + (b - a) * (NEAR - a[1]) / (b[1] - a[1]))
    return np.array(kept).reshape(-1, 3)


@cache
def _glow_mask(width: int, height: int, strength: float) -> Image.Image:
    x, y = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
    return Image.fromarray((255 * strength * np.maximum(1 - np.hypot(x, y), 0) ** 2).astype(np.uint8))


class Painter:
    def __init__(self, image: Image.Image, camera: Camera, light: Light) -> None:
        self.image, self.camera, self.light = image, camera, light
        self.draw = ImageDraw.Draw(image, "RGBA")

    def polygon(self, points: np.ndarray, colour: tuple[int, ...]) -> None:
        if len(visible := clip_near(self.camera.view(points))) > 2:
            self.draw.polygon(project(visible).ravel().tolist(), fill=colour)

    def glow(self, x: float, y: float, width: float, height: float, colour: Colour, strength: float) -> None:
        mask = _glow_mask(2 * max(int(width), 2), 2 * max(int(height), 2), strength)
        self.image.paste(tuple(map(int, colour)), (int(x - mask.width / 2), int(y - mask.height / 2)), mask)

    def model(self, model: Model, place: np.ndarray, heading: float = 0.0, *, haze: bool = True) -> None:
        turn, light = rotation(heading), self.light
        seen = self.camera.view(model.points @ turn + place)
        facing = model.normals @ ((self.camera.eye - place) @ turn.T) > model.offsets
        sunlit = np.maximum(model.normals @ turn @ light.sun_direction, 0)[:, None]
        distance = np.linalg.norm(place - self.camera.eye)
        headlamps = light.headlamps * np.exp(-distance / 20) if haze else 0
        lit = light.ambient + sunlit * light.sun + headlamps
        colours = model.colours * np.where(model.luminous, 1, lit)
        if haze:
            clear = np.exp(-distance / light.visibility) * np.clip((FAR - distance) / 70, 0, 1)
            colours = colours * clear + np.array(light.haze) * (1 - clear)
        fills = np.clip(colours, 0, 255).astype(int).tolist()
        flat = project(seen).ravel().tolist()
        nearest, farthest = (each.reduceat(seen[:, 1], model.starts) for each in (np.minimum, np.maximum))
        for index in np.flatnonzero(facing & (farthest > NEAR) & (nearest < FAR * 3)):
            start, end = model.starts[index], model.ends[index]
            if nearest[index] >= NEAR:
                corners = flat[2 * start : 2 * end]
            else:
                corners = project(clip_near(seen[start:end])).ravel().tolist()
            self.draw.polygon(corners, fill=tuple(fills[index]))
        for point, radius, colour in model.glows:
            lamp = self.camera.view(np.array(point) @ turn + place)
            outward = np.array([0, np.sign(point[1]), 0]) @ turn
            if lamp[1] > 1 and outward @ (self.camera.eye - place) >= 0:
                size = min(FOCAL * radius / lamp[1], 110)
                self.glow(*project(lamp), size, size, colour, 0.9 if light.lamps else 0.55)
