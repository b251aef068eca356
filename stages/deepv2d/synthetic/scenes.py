"""Random cluttered scenes. Lengths are in metres, y points down, and the floor is at y = 0."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from scipy.spatial.transform import Rotation

from graphkit.geometry import rigid
from graphkit.stages.deepv2d.synthetic.textures import TEXTURES

_CLEARANCE = 0.35  # between the first camera and any solid


class Shape(IntEnum):
    BOX = 0
    CYLINDER = 1  # about its own y axis
    ELLIPSOID = 2


@dataclass(frozen=True)
class Solid:
    shape: Shape
    centre: np.ndarray
    half_size: np.ndarray
    rotation: np.ndarray  # solid to world

    def distance(self, point: np.ndarray) -> float:
        """Return the distance from `point` to the solid's bounding box, which is 0 inside it."""
        local = (point - self.centre) @ self.rotation
        return float(np.linalg.norm(np.maximum(np.abs(local) - self.half_size, 0)))


@dataclass(frozen=True)
class Surfaces:
    """The materials of F faces: three for each solid, one for each of its axes."""

    colour: np.ndarray  # [F, 3] in 0..1
    texture: np.ndarray  # [F]
    contrast: np.ndarray  # [F]
    mapping: np.ndarray  # [F, 4]: repeats per metre times an angle's cosine and sine; u, v offsets
    gloss: np.ndarray  # [F]: the brightness of the specular highlight
    sharpness: np.ndarray  # [F]: how narrow the highlight is


@dataclass(frozen=True)
class Scene:
    """A furnished interior, its lighting, and the camera that it was arranged for."""

    solids: list[Solid]  # the first forms the walls, floor and ceiling, seen from within
    surfaces: Surfaces
    camera: np.ndarray  # [4, 4] camera to world: the view that was furnished
    lamp: np.ndarray  # [3]
    ambient: float  # the share of the light that has no direction
    shadows: np.ndarray  # [K, 4]: plane waves of light and dark, as wave vector and phase


def log_uniform(rng: np.random.Generator, low: float, high: float, size: int = 1) -> np.ndarray:
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def random_scene(rng: np.random.Generator, reach: np.ndarray) -> Scene:
    """Return a random scene whose furniture lies in its camera's view.

    `reach` is half the view's width and height at a depth of 1.
    """
    half = np.array([rng.uniform(1.4, 4), rng.uniform(1.15, 1.7), rng.uniform(1.4, 4)])
    room = Solid(Shape.BOX, np.array([0, -half[1], 0]), half, np.eye(3))
    place = rng.uniform(-1, 1, 3) * (half - 0.6)
    place[1] = -rng.uniform(0.7, 1.8)
    heading = np.arctan2(-place[0], -place[2]) + rng.normal(0, 0.7)
    turns = [heading, -np.clip(rng.normal(0.35, 0.3), -0.4, 1.2), rng.normal(0, 0.08)]
    if rng.random() < 0.15:  # a camera held on its side, or any way up
        turns[2] = rng.uniform(-np.pi, np.pi)
    camera = rigid(Rotation.from_euler("YXZ", turns).as_matrix(), place)

    solids = [room]
    for _ in range(int(log_uniform(rng, 1.5, 30)[0])):
        ray = camera[:3, :3] @ np.append(rng.uniform(-1.1, 1.1, 2) * reach, 1)
        wall = ((np.sign(ray) * half + room.centre - place) / ray).min()
        make = (_cabinet, _table, _floating, _floating, _panel)[rng.integers(5)]
        depth = wall if make is _panel else wall * rng.uniform(0.3, 1)
        made = make(rng, place + depth * ray, depth)
        solids += [solid for solid in made if solid.distance(place) > _CLEARANCE + 0.08 * wall]
    waves = rng.normal(size=(3, 3)) * log_uniform(rng, 0.7, 6, 3)[:, None]
    return Scene(
        solids,
        _surfaces(rng, len(solids)),
        camera,
        lamp=room.centre + rng.uniform(-0.9, [0.9, 0.2, 0.9]) * half,
        ambient=rng.uniform(0.35, 0.95),
        shadows=np.column_stack([waves, rng.uniform(0, 2 * np.pi, 3)]),
    )


def _upright(rng: np.random.Generator) -> np.ndarray:
    """Return a random rotation about the vertical, which is the identity half of the time."""
    return Rotation.from_euler("y", rng.uniform(0, np.pi) * rng.integers(2)).as_matrix()


def _cabinet(rng: np.random.Generator, at: np.ndarray, depth: float) -> list[Solid]:
    """Return a box or cylinder on the floor below the point `at`, and things on top of it.

    `depth` is not used.
    """
    half = log_uniform(rng, 0.12, 0.6, 3) * [1, 1.5, 1]
    shape = Shape.CYLINDER if rng.random() < 0.15 else Shape.BOX
    body = Solid(shape, np.array([at[0], -half[1], at[2]]), half, _upright(rng))
    return [body, *_things_on(rng, body, int(rng.integers(3)))]


def _table(rng: np.random.Generator, at: np.ndarray, depth: float) -> list[Solid]:
    """Return the solids of a table or chair on the floor below `at`, and things on top of it.

    `depth` is not used.
    """
    height, turn, leg = rng.uniform(0.4, 0.95), _upright(rng), rng.uniform(0.012, 0.04)
    half = log_uniform(rng, 0.2, 0.9, 3) * [1, 0, 1] + [0, rng.uniform(0.01, 0.05), 0]
    top = Solid(Shape.BOX, np.array([at[0], -height, at[2]]), half, turn)
    below, leg_size = top.centre * [1, 0.5, 1], np.array([leg, height / 2, leg])
    parts = [
        Solid(Shape.BOX, below + turn @ ((half - leg) * [x, 0, z]), leg_size, turn)
        for x in (-1, 1)
        for z in (-1, 1)
    ]
    if rng.random() < 0.4:
        back = np.array([half[0], rng.uniform(0.1, 0.3), leg])
        parts.append(Solid(Shape.BOX, top.centre + turn @ [0, -back[1], half[2]], back, turn))
    return [top, *parts, *_things_on(rng, top, int(rng.integers(5)))]


def _things_on(rng: np.random.Generator, base: Solid, count: int) -> list[Solid]:
    """Return `count` small random solids that stand on `base`."""
    things = []
    for _ in range(count):
        half = log_uniform(rng, 0.02, 0.22, 3)
        spot = rng.uniform(-0.8, 0.8, 3) * base.half_size
        spot[1] = -base.half_size[1] - half[1]
        centre = base.centre + base.rotation @ spot
        things.append(Solid(Shape(int(rng.integers(3))), centre, half, _upright(rng)))
    return things


def _floating(rng: np.random.Generator, at: np.ndarray, depth: float) -> list[Solid]:
    """Return a few solids in mid-air around `at`, `depth` metres from the camera.

    Their size grows with `depth`, so their size in the image does not tell their distance.
    """
    size = depth * log_uniform(rng, 0.03, 0.2)[0]
    return [
        Solid(
            Shape(int(rng.integers(3))),
            at + rng.normal(0, 0.6 * size, 3),
            size * log_uniform(rng, 0.12, 1.6, 3),
            Rotation.from_quat(rng.normal(size=4)).as_matrix(),
        )
        for _ in range(rng.integers(1, 4))
    ]


def _panel(rng: np.random.Generator, at: np.ndarray, depth: float) -> list[Solid]:
    """Return a thin box at `at`, like a poster, rug or shelf. Its edge may be no depth edge."""
    half = log_uniform(rng, 0.1, 0.8, 3)
    half[rng.integers(3)] = log_uniform(rng, 0.005, 0.2)[0]
    return [Solid(Shape.BOX, at, half, np.eye(3))]


def _surfaces(rng: np.random.Generator, solids: int) -> Surfaces:
    """Return random materials for the faces of that many `solids`."""
    faces = 3 * solids
    # Most solids look alike on all sides, so that a crease may show by its shading alone.
    alike = np.repeat(rng.random(solids) < 0.7, 3)
    source = np.where(alike, np.arange(faces) // 3 * 3, np.arange(faces))
    source[:3] = [0, 1, rng.choice([0, 2])]
    tint = rng.uniform(0, 0.5) * rng.normal(size=(faces, 3)) * rng.random((faces, 1))
    colour = rng.uniform(0.1, 0.9, (faces, 1)) * np.exp(tint)
    blank = rng.random(faces) < rng.uniform(0, 0.9)
    faint, strong = log_uniform(rng, 0.002, 0.03, faces), log_uniform(rng, 0.04, 0.5, faces)
    turn = rng.uniform(0, np.pi, faces) * rng.integers(2, size=faces)
    density = log_uniform(rng, 0.15, 2.5, faces)
    mapping = np.column_stack(
        [density * np.cos(turn), density * np.sin(turn), rng.random((faces, 2))]
    )
    properties = (
        colour.clip(0, 1),
        rng.integers(TEXTURES, size=faces),
        np.where(blank, faint, strong),
        mapping,
        rng.uniform(0, 0.8, faces) * (rng.random(faces) < 0.3),
        log_uniform(rng, 10, 400, faces),
    )
    return Surfaces(*(values[source] for values in properties))
