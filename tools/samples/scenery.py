"""All that stands still: sky, road, markings and the roadside. Seeded by the scene's id."""

import random
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from .camera import FOCAL, HORIZON, WIDTH, Colour, Face, Light, Model
from .script import LANE, Road
from .shapes import PAINTS, block, darker, solid, vehicle_model

START, END = -140, 330
_UP = np.array([0.0, 0.0, 1.0])
_ASPHALT, _WHITE, _YELLOW = (88, 90, 96), (236, 236, 230), (244, 196, 44)
_WALLS = ((214, 200, 178), (178, 112, 88), (226, 224, 218), (150, 164, 180), (196, 168, 132), (132, 140, 146))

Placed = tuple[Model, np.ndarray, float]


def sky(light: Light, road: Road, rng: random.Random) -> Image.Image:
    """A panorama, three frames wide, down to the horizon."""
    width = 3 * WIDTH
    height = np.linspace(1, 0, HORIZON)[:, None, None] ** 0.75
    column = np.array(light.zenith) * height + np.array(light.haze) * (1 - height)
    image = Image.fromarray(column.astype(np.uint8)).resize((width, HORIZON))
    clouds = Image.new("L", image.size)
    draw = ImageDraw.Draw(clouds)
    for _ in range(26):
        x, y = rng.uniform(0, width), rng.uniform(20, 230)
        size = (300 - y) * rng.uniform(0.2, 0.4)
        for _ in range(9):
            left, puff = x + rng.uniform(-1.3, 1.3) * size, size * rng.uniform(0.3, 0.6)
            draw.ellipse((left - puff * 1.4, y - puff * 0.75, left + puff * 1.4, y + puff * 0.2), fill=205)
    image.paste(tuple(map(int, light.cloud)), mask=clouds.filter(ImageFilter.GaussianBlur(6)))
    draw = ImageDraw.Draw(image)
    x = np.arange(0, width + 8, 8)
    for peak, depth in ((0.13, 0.2), (0.07, 0.34)):
        waves = sum(np.sin(x / span + rng.uniform(0, 7)) * span / 420 for span in (230, 120, 53, 23))
        ridge = HORIZON - FOCAL * peak * (0.6 + 0.45 * waves) * (0.6 if road.setting == "city" else 1)
        colour = np.array(light.haze) * (1 - depth) + np.array((56, 100, 120)) * light.ambient * depth
        outline = [(0, HORIZON), *zip(x.tolist(), ridge.tolist(), strict=True), (width, HORIZON)]
        draw.polygon(outline, fill=tuple(colour.astype(int)))
    return image


def _margins(road: Road) -> tuple[float, float]:
    """Where the asphalt ends on the left and on the right."""
    verge = {"city": 2.2 if road.lanes == 1 else 0.5, "motorway": 2.4, "country": 0.6}[road.setting]
    return -road.edge - verge, road.edge + verge


def ground(road: Road, rng: random.Random) -> Model:
    faces: list[Face] = []

    def polygon(corners, colour: Colour) -> None:
        faces.append(Face(np.array([(x, y, 0.0) for x, y in corners]), colour, _UP))

    def strip(x0: float, x1: float, colour: Colour, y0: float = START, y1: float = 3000) -> None:
        polygon([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], colour)

    def line(x: float, colour: Colour, *, dashed: bool = False, until: float = END) -> None:
        for y in np.arange(START, until, 9) if dashed else [START]:
            strip(x - 0.08, x + 0.08, colour, y, y + 4 if dashed else until)

    left, right = _margins(road)
    strip(-3000, 3000, (150, 148, 142) if road.setting == "city" else (104, 146, 72))
    if road.setting == "city":
        for y in range(START, END, 3):
            strip(left - 4, right + 4, (184, 176, 166) if y % 2 else (174, 166, 158), y, y + 3)
        strip(left - 0.25, right + 0.25, (212, 210, 204))
    else:
        for y in range(START, END, 35):
            for x0, x1 in ((right + 6, 200), (-200, left - 6)):
                strip(x0, x1, rng.choice(((124, 160, 70), (176, 172, 88), (90, 134, 66))), y, y + 33)
        strip(left - 0.7, right + 0.7, (158, 148, 120))
    strip(left, right, _ASPHALT)
    for number in range(-road.lanes, road.lanes):
        for wheel in (0.95, 2.55):
            strip(number * LANE + wheel - 0.3, number * LANE + wheel + 0.3, darker(_ASPHALT, 0.95))
    for x in (-0.16, 0.16) if road.centre == "solid_yellow" else (0,):
        line(x * (4 if road.setting == "motorway" else 1), _YELLOW, dashed=road.centre == "dashed_yellow")
    for side in (-1, 1):
        line(side * road.edge, _WHITE)
        for number in range(1, road.lanes):
            line(side * number * LANE, _WHITE, dashed=True)
    if (end := road.lane_ends) is not None:
        inner = road.edge - LANE
        polygon([(road.edge, end - 50), (road.edge, END), (inner, END), (inner, end)], _WHITE)
        polygon([(road.edge, end - 47), (road.edge, END), (inner + 0.2, END), (inner + 0.2, end)], _ASPHALT)
        for y in np.arange(end - 42, END, 4):
            x = max(inner, road.edge - LANE * (y - end + 50) / 50)
            polygon([(x, y), (road.edge, y - 2), (road.edge, y - 1), (x, y + 1)], _WHITE)
        arrow = (
            (0.5, 0),
            (0.8, 0),
            (0.8, 3),
            (-0.2, 5),
            (0.3, 5.6),
            (-1, 7),
            (-1, 4),
            (-0.5, 4.6),
            (0.5, 2.8),
        )
        for y in np.arange(end - 140, end - 50, 22):
            polygon([(road.edge - LANE / 2 + dx, y + dy) for dx, dy in arrow], _WHITE)
    if (y := road.driveway) is not None:
        strip(right, right + 5, darker(_ASPHALT, 1.3), y - 4.5, y + 5.5)
        strip(right + 4, right + 30, darker(_ASPHALT, 1.3), y - 34, y + 16)
    if (y := road.side_road) is not None:
        strip(-300, -road.edge + 0.1, _ASPHALT, y - 4.5, y + 4.5)
    return Model(faces)


def _tree(rng: random.Random, size: float) -> Model:
    faces = block(0.09 * size, -0.04 * size, 0.04 * size, 0, size, (96, 72, 52))
    green = rng.choice(((72, 132, 62), (92, 148, 60), (56, 114, 66), (116, 152, 58)))
    angles = np.linspace(0, 2 * np.pi, 8)[:-1] + rng.random()
    rings = [
        [(radius * size * np.cos(a + z), radius * size * np.sin(a + z), z * size) for a in angles]
        for z, radius in ((0.85, 0.25), (1.15, 0.6), (1.55, 0.62), (1.9, 0.36), (2.05, 0.02))
    ]
    facets = []
    for low, high in pairwise(rings):
        for i in range(7):
            facets += [[low[i - 1], low[i], high[i - 1]], [low[i], high[i], high[i - 1]]]
    crown = solid([*facets, rings[0]], green)
    for face in crown:
        face.colour = darker(green, 1 + 0.2 * face.normal[2])
    return Model(faces + crown)


def _building(rng: random.Random, length: float, floors: int, lamps: bool) -> Model:
    wall = rng.choice(_WALLS)
    faces = block(12, -length / 2, length / 2, 0, 3.3 * floors + 0.8, wall)
    storey = 3.3 / (3.3 * floors + 0.8)
    sign = rng.choice([PAINTS[name] for name in ("red", "blue", "green", "yellow", "orange")])
    for face, bays in ((faces[0], 3), (faces[1], int(length / 3.6)), (faces[3], int(length / 3.6))):
        face.patch(0, 1, 1 - 0.12 * storey, 1, darker(wall, 0.75))
        face.patch(0.04, 0.96, 0.8 * storey, 1.02 * storey, darker(sign, 0.85), luminous=lamps)
        for floor in range(floors):
            for bay in range(bays):
                lit = lamps and rng.random() < (0.35 if floor else 0.8)
                inset, sill = (0.2, 0.3) if floor else (0.08, 0.08)
                span = (bay + inset) / bays, (bay + 1 - inset) / bays
                colour = (226, 190, 122) if lit else (74, 98, 122)
                face.patch(*span, (floor + sill) * storey, (floor + 0.76) * storey, colour, luminous=lit)
    return Model(faces)


def _street_lamp(side: int, lamps: bool) -> Model:
    grey = (132, 138, 146)
    faces = block(0.16, -0.08, 0.08, 0, 8, grey) + block(2.2, -0.06, 0.06, 7.9, 8.02, grey, x=-side * 1.1)
    faces += block(0.8, -0.15, 0.15, 7.78, 7.95, (236, 236, 226), x=-side * 2.1)
    return Model(faces, [((-side * 2.1, 0, 7.8), 1.7, (255, 228, 168))] if lamps else [])


def _car_park_sign() -> Model:
    board = block(1.5, -0.05, 0.05, 2.6, 4.2, PAINTS["blue"])
    for stroke in (
        (0.28, 0.42, 0.15, 0.85),
        (0.28, 0.72, 0.73, 0.85),
        (0.28, 0.72, 0.43, 0.55),
        (0.6, 0.74, 0.47, 0.81),
    ):
        board[0].patch(*stroke, _WHITE)
    return Model(block(0.12, -0.04, 0.04, 0, 2.6, (132, 138, 146)) + board)


def roadside(road: Road, light: Light, rng: random.Random) -> list[Placed]:
    things: list[Placed] = []
    left, right = _margins(road)
    trees = [_tree(rng, size) for size in (2.4, 2.7, 3.0, 3.3, 3.7)]

    def put(model: Model, x: float, y: float, heading: float = 0.0) -> None:
        in_car_park = road.driveway is not None and x > 0 and -42 < y - road.driveway < 22
        in_side_road = road.side_road is not None and x < 0 and abs(y - road.side_road) < 9
        if not in_car_park and not in_side_road:
            things.append((model, np.array([x, y, 0.0]), heading))

    for side, margin in ((-1, left), (1, right)):
        if road.setting != "country":
            lamp = _street_lamp(side, light.lamps)
            for y in range(START, END, 36):
                put(lamp, margin + side * 0.7, y + 9 * side)
        if road.setting == "city":
            y = START
            while y < END:
                length = rng.uniform(12, 20)
                put(
                    _building(rng, length, rng.randint(2, 6), light.lamps), margin + side * 11, y + length / 2
                )
                y += length + rng.uniform(0.5, 3)
            for y in range(START, END, 18):
                put(rng.choice(trees[:2]), margin + side * 1.6, y)
            continue
        for y in range(START, END, 9):
            put(rng.choice(trees), margin + side * (4 + 40 * rng.random() ** 2.5), y + rng.uniform(0, 6))
        post = block(0.12, -0.06, 0.06, 0, 0.75, (222, 224, 226))
        if road.setting == "motorway":
            post += block(0.08, -3, 3, 0.48, 0.78, (188, 194, 200), x=-side * 0.1)[1::2]
        for y in range(START, END, 6 if road.setting == "motorway" else 18):
            put(Model(post), margin + side * 0.3, y)
    if road.setting == "motorway":
        barrier = Model(block(0.6, -3, 2.95, 0, 0.85, (190, 188, 182), taper=(0.18, 0, 0)))
        for y in range(START, END, 6):
            put(barrier, 0, y)
    if (end := road.lane_ends) is not None:
        cone = Model(block(0.4, -0.2, 0.2, 0, 0.75, PAINTS["orange"], taper=(0.17, 0.17, 0.17)))
        for step in range(24):
            put(cone, road.edge + 0.4 - LANE * min(step / 10, 1), end - 50 + 5 * step)
    if (y := road.driveway) is not None:
        for back in range(-60, 61, 20):
            things.append((_building(rng, 18, 3, light.lamps), np.array([right + 38, y + back, 0]), 0.0))
        things.append((_car_park_sign(), np.array([right + 2, y + 7, 0]), 0.0))
        for bay, colour in enumerate(("white", "red", "black", "silver")):
            parked = vehicle_model("car", colour, False, False, False, False)
            things.append((parked, np.array([right + 7 + 2.8 * bay, y + 12, 0]), 0.0))
    return things
