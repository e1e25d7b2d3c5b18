"""A scene's frames, and the MP4 that holds them."""

import random
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

from .camera import EYE, FAR, FOCAL, HEIGHT, HORIZON, LIGHTS, WIDTH, Camera, Model, Painter, pose, rotation
from .scenery import ground, roadside, sky
from .script import DURATION, SIZES, Scene, Track, at
from .shapes import PAINTS, vehicle_model

FPS = 15
SIZE = (WIDTH // 2, HEIGHT // 2)


class Film:
    def __init__(self, scene: Scene) -> None:
        rng = random.Random(scene.id)
        self.scene, self.play, self.light = scene, scene.play, LIGHTS[scene.light]
        self.sky = sky(self.light, scene.road, rng)
        self.ground = ground(scene.road, rng)
        self.roadside = roadside(scene.road, self.light, rng)
        self.bonnet = self._bonnet()
        # On flat ground a row of pixels has one distance, so haze is a single gradient.
        distance = EYE * FOCAL / (np.arange(HEIGHT - HORIZON) + 0.5)
        haze = 255 * (1 - np.exp(-distance / self.light.visibility))
        self.haze = Image.fromarray(haze.astype(np.uint8)[:, None]).resize((WIDTH, HEIGHT - HORIZON))

    def frame(self, time: float) -> Image.Image:
        camera = Camera(self.play.ego, time)
        image = Image.new("RGB", (WIDTH, HEIGHT), self.light.haze)
        image.paste(self.sky, (round(-WIDTH - FOCAL * camera.heading), 0))
        painter = Painter(image, camera, self.light)
        painter.model(self.ground, np.zeros(3), haze=False)
        image.paste(self.light.haze, (0, HORIZON), self.haze)
        if self.light.headlamps:
            painter.glow(WIDTH / 2, HORIZON + 190, 620, 185, (214, 204, 176), 1.2 * self.light.headlamps)

        things = list(self.roadside)
        for track in (self.play.other, *self.play.rest):
            place, heading = pose(track, time)
            width, length, _ = SIZES[track.vehicle.kind]
            for spread in (0.0, 0.12, 0.26):
                corners = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])
                shadow = corners * (width / 2 + spread, length / 2 + spread, 0) @ rotation(heading)
                painter.polygon(shadow + place * (1, 1, 0), (8, 10, 18, 70))
            things.append((self._dressed(track, time), place, heading))
        seen = camera.view(np.array([place for _, place, _ in things]))
        distance = np.hypot(seen[:, 0], seen[:, 1])
        for index in np.argsort(-distance):
            if distance[index] < FAR and abs(seen[index, 0]) < 1.2 * seen[index, 1] + 22:
                painter.model(*things[index])
        self._debris(painter, time - self.play.contact)
        image.paste(self.bonnet, (0, HEIGHT - self.bonnet.height), self.bonnet)
        return _shaken(image, time - self.play.contact).reduce(2)

    def write(self, path: Path) -> None:
        with av.open(str(path), "w", options={"movflags": "+faststart"}) as container:
            options = {"crf": "31", "preset": "slow", "tune": "animation", "g": "75", "threads": "1"}
            stream = container.add_stream("libx264", rate=FPS, options=options)
            stream.width, stream.height, stream.pix_fmt = *SIZE, "yuv420p"
            for number in range(round(DURATION * FPS)):
                container.mux(stream.encode(av.VideoFrame.from_image(self.frame(number / FPS))))
            container.mux(stream.encode())

    def _dressed(self, track: Track, time: float) -> Model:
        """The vehicle with the lamps that are lit at this time."""
        vehicle = track.vehicle
        now, before = track.speed[at(time)], track.speed[at(time - 0.2)]
        parked = (
            vehicle.x > self.scene.road.edge
            and np.interp(time, *zip(*vehicle.speed.items(), strict=True)) == 0
        )
        braking = not parked and (now < before - 0.1 or now == 0)
        moves = [*vehicle.shifts, *([vehicle.turn] if vehicle.turn else [])]
        sides = {np.sign(move.by) for move in moves if move.start - 1.2 < time < move.end}
        if track is self.play.other and time > self.play.contact + 1.2:
            sides = {-1, 1}
        blink = time % 0.66 < 0.36
        lamps = self.light.lamps and not parked
        return vehicle_model(
            vehicle.kind, vehicle.colour, braking, blink and -1 in sides, blink and 1 in sides, lamps
        )

    def _debris(self, painter: Painter, since: float) -> None:
        """Splinters that fly up from the point of contact."""
        if not 0 <= since < 0.9:
            return
        rng = np.random.default_rng(0)
        ego, other = (pose(track, self.play.contact)[0] for track in (self.play.ego, self.play.other))
        start = np.array([np.clip((other[0] - ego[0]) / 2, -0.9, 0.9), 2.2, 0.65])
        place, heading = pose(self.play.ego, self.play.contact + since)
        paint = PAINTS["brown" if self.scene.other.sheds_load else self.scene.other.colour]
        for number in range(36):
            flight = start + rng.uniform((-2.2, -0.4, 1.2), (2.2, 2.5, 4.2)) * since - (0, 0, 4.9 * since**2)
            splinter = (flight + rng.uniform(-0.035, 0.035, (3, 3))) @ rotation(heading) + place
            painter.polygon(splinter, (paint, (240, 244, 250), (30, 30, 34))[number % 3])

    def _bonnet(self) -> Image.Image:
        height = 150
        x, y = np.meshgrid(np.linspace(-1, 1, WIDTH), np.arange(height))
        below = y - (12 + 55 * x**2 + 90 * x**6)
        crease = np.abs(x) - (0.3 + y / 520)
        shade = 0.95 - 0.3 * x**2 - y / 600 + 0.1 * np.exp(-((crease * 45) ** 2)) - 0.08 * (crease > 0)
        lit = np.array(self.light.ambient) + 0.7 * np.array(self.light.sun)
        paint = np.array(PAINTS[self.scene.ego.colour]) * lit * shade[..., None]
        mirror = (0.1 + 0.4 * np.exp(-np.maximum(below, 0) / 14))[..., None]
        colour = paint * (1 - mirror) + np.array(self.light.haze) * mirror
        dashboard = y > 112 + 22 * x**2
        colour[dashboard] = (20, 21, 25)
        alpha = 255 * np.maximum(np.clip(below, 0, 1), dashboard)
        image = Image.fromarray(np.dstack([np.clip(colour, 0, 255), alpha]).astype(np.uint8))
        draw = ImageDraw.Draw(image)
        for left in (250, 690):
            draw.line([(left, 126), (left + 90, 106), (left + 350, 100)], fill=(14, 14, 16), width=7)
        return image


def _shaken(image: Image.Image, since: float) -> Image.Image:
    if not 0 <= since < 1.2:
        return image
    force = np.exp(-3.6 * since)
    shift = (20 * force * np.sin(31 * since + 1), 30 * force * np.cos(24 * since))
    roll, zoom = np.radians(2.6) * force * np.cos(19 * since), 1 - 0.15 * force
    matrix = zoom * np.array([[np.cos(roll), -np.sin(roll)], [np.sin(roll), np.cos(roll)]])
    middle = np.array([WIDTH, HEIGHT]) / 2
    affine = np.column_stack([matrix, middle + shift - matrix @ middle])
    return image.transform(
        image.size, Image.Transform.AFFINE, affine.ravel().tolist(), Image.Resampling.BILINEAR
    )
