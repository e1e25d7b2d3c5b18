"""Vehicles as low-polygon models, facing along y with the origin on the ground under their middle."""

from functools import cache
from itertools import pairwise

import numpy as np

from .camera import Colour, Face, Model
from .script import SIZES, Kind

PAINTS: dict[str, Colour] = {
    "white": (238, 240, 242),
    "silver": (178, 184, 192),
    "grey": (104, 110, 120),
    "black": (44, 47, 55),
    "red": (200, 36, 40),
    "blue": (36, 92, 190),
    "green": (44, 140, 84),
    "yellow": (246, 200, 44),
    "orange": (238, 128, 34),
    "brown": (190, 142, 84),
}
_GLASS, _GLINT, _TRIM, _TYRE = (38, 54, 72), (70, 94, 118), (40, 42, 46), (22, 22, 24)
_AMBER = (255, 178, 30)


def darker(colour: Colour, factor: float) -> Colour:
    return (colour[0] * factor, colour[1] * factor, colour[2] * factor)


def solid(polygons, colour: Colour) -> list[Face]:
    """The faces of a convex solid, with normals that point out of it."""
    polygons = [np.array(points, dtype=float) for points in polygons]
    middle = np.concatenate(polygons).mean(0)
    faces = []
    for points in polygons:
        normal = np.cross(points, np.roll(points, -1, axis=0)).sum(0)
        normal *= np.sign(normal @ (points.mean(0) - middle)) / np.linalg.norm(normal)
        faces.append(Face(points, colour, normal))
    return faces


def block(width, back, front, low, high, colour: Colour, *, x=0.0, taper=(0, 0, 0)) -> list[Face]:
    """Back, right, front, left and top. ``taper`` draws the top in at the sides, the back and the front."""

    def ring(half: float, y0: float, y1: float, z: float):
        return [(x - half, y0, z), (x + half, y0, z), (x + half, y1, z), (x - half, y1, z)]

    a = ring(width / 2, back, front, low)
    b = ring(width / 2 - taper[0], back + taper[1], front - taper[2], high)
    return solid([*([a[i], a[(i + 1) % 4], b[(i + 1) % 4], b[i]] for i in range(4)), b], colour)


def _disc(x: float, y: float, z: float, radius: float):
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    return [(x, y + radius * np.cos(angle), z + radius * np.sin(angle)) for angle in angles]


def _window(face: Face, u0: float, u1: float, v0: float, v1: float) -> None:
    face.patch(u0, u1, v0, v1, _GLASS)
    face.patch(u0, u1, v0 + (v1 - v0) * 0.68, v1, _GLINT)


def _cabin(faces: list[Face], panes: int, low: float = 0.1, high: float = 0.88) -> list[Face]:
    for end in faces[0], faces[2]:
        _window(end, 0.07, 0.93, low, high)
    edges = np.linspace(0.05, 0.95, panes + 1)
    for side in faces[1], faces[3]:
        for start, end in pairwise(edges):
            _window(side, start + 0.03 / panes, end - 0.03 / panes, low, high)
    return faces


@cache
def vehicle_model(kind: Kind, colour: str, braking: bool, left: bool, right: bool, lamps: bool) -> Model:
    """``left`` and ``right`` say which indicators are lit."""
    width, length, height = SIZES[kind]
    paint, half = PAINTS[colour], length / 2
    if kind == "crate":
        crate = block(width, -half, half, 0, height, darker(paint, 0.72))
        for face in crate:
            for plank in range(4):
                face.patch(0.08, 0.92, 0.04 + plank * 0.24, 0.24 + plank * 0.24, paint)
        return Model(crate)

    radius = 0.48 if kind == "bus" else 0.34
    waist = {"car": 0.84, "taxi": 0.84, "bus": 1.25}.get(kind, 0.98)
    axles = (-half * 0.6, half * 0.62)
    faces = block(width - 0.3, -half + 0.3, half - 0.3, 0.17, 0.32, _TYRE)
    for y in axles:
        for side in (-1, 1):
            faces += block(0.25, y - 0.2, y + 0.2, 0, 0.35, _TYRE, x=side * (width / 2 - 0.14))
    body = block(width, -half, half, 0.28, waist, paint)
    back, front = body[0], body[2]
    for side, face in ((1, body[1]), (-1, body[3])):
        face.patch(0, 1, 0, 0.13, darker(paint, 0.45))
        face.patch(0, 1, 0.72, 0.76, darker(paint, 0.8))
        for seam in (0.3, 0.5, 0.71):
            face.patch(seam, seam + 0.004, 0.13, 1, darker(paint, 0.5))
        for y in axles:
            face.paint(_disc(side * width / 2, y, radius + 0.03, radius + 0.04), (12, 12, 14))
            for size, shade in ((1, _TYRE), (0.62, (186, 190, 196)), (0.2, _TRIM)):
                face.paint(_disc(side * width / 2, y, radius, radius * size), shade)
    for end in back, front:
        end.patch(0, 1, 0, 0.2, _TRIM)
        end.patch(0, 1, 0.44, 0.47, darker(paint, 0.6))
    front.patch(0.28, 0.72, 0.52, 0.88, _TRIM)
    front.patch(0.37, 0.63, 0.22, 0.42, (240, 240, 236))
    back.patch(0.36, 0.64, 0.54, 0.78, _TRIM)
    back.patch(0.37, 0.63, 0.56, 0.76, (240, 240, 236))
    for place in (0.4, 0.435, 0.49, 0.525, 0.56, 0.595):
        back.patch(place - 0.006, place + 0.014, 0.61, 0.71, (70, 72, 80))

    glows = []
    lamp_height = 0.28 + (waist - 0.28) * 0.8
    tail = (255, 52, 40) if braking else (196, 24, 24) if lamps else (136, 18, 22)
    for side, blinking in ((-1, left), (1, right)):

        def across(inner: float, outer: float, side: int = side) -> tuple[float, float]:
            return 0.5 + side * inner, 0.5 + side * outer

        signal = _AMBER if blinking else (150, 92, 40)
        back.patch(*across(0.22, 0.4), 0.68, 0.94, tail, luminous=braking or lamps)
        back.patch(*across(0.4, 0.495), 0.68, 0.94, signal, luminous=blinking)
        front.patch(*across(-0.25, -0.42), 0.62, 0.9, (255, 250, 226), luminous=lamps)
        front.patch(*across(-0.42, -0.495), 0.62, 0.9, signal, luminous=blinking)
        if braking or lamps:
            glows.append(
                ((side * width * 0.31, -half, lamp_height), 0.55 if braking else 0.32, (255, 50, 36))
            )
        if lamps:
            glows.append(((side * width * 0.33, half, lamp_height), 0.9, (255, 246, 214)))
        if blinking:
            glows += [((side * width * 0.45, y, lamp_height), 0.6, _AMBER) for y in (-half, half)]

    return Model([*faces, *body, *_upper_body(kind, paint, waist)], glows)


def _upper_body(kind: Kind, paint: Colour, waist: float) -> list[Face]:
    width, length, height = SIZES[kind]
    half = length / 2
    if kind == "bus":
        return _cabin(block(width, -half, half, waist, height, paint, taper=(0.06, 0.1, 0.2)), 7, 0.15, 0.7)
    if kind == "truck":
        # The bed is painted over the cab, which is right from behind and from the side.
        cab = _cabin(block(width, half - 1.8, half, waist, height, paint, taper=(0.1, 0, 0.4)), 1, 0.42)
        bed = block(width, -half, half - 1.9, waist, waist + 0.28, darker(paint, 0.85))[:4]
        for face in bed:
            face.patch(0, 1, 0.8, 1, darker(paint, 0.55))
        return [*cab, *bed]
    belt = waist + 0.13
    boot, slopes = {"SUV": (0.08, (0.4, 0.7)), "van": (0.06, (0.15, 0.75))}.get(kind, (0.62, (0.7, 0.8)))
    bonnet = 0.7 if kind == "van" else 1.15
    faces = block(width, -half, half, waist, belt, paint, taper=(0.06, 0.06, 0.5))
    for side in (-1, 1):
        mirror = half - bonnet - 0.4
        faces += block(0.2, mirror, mirror + 0.1, belt, belt + 0.13, darker(paint, 0.7), x=side * width / 2)
    cabin = block(width - 0.12, boot - half, half - bonnet, belt, height, paint, taper=(0.19, *slopes))
    faces += _cabin(cabin, 2 if kind in ("car", "taxi") else 3, 0.3 if kind == "van" else 0.1)
    if kind == "taxi":
        faces += block(0.45, -0.3, -0.1, height, height + 0.16, (250, 246, 220), taper=(0.05, 0.03, 0.03))
    return faces
