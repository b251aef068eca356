"""Synthetic scenes: patterned shapes on a shaded background, in colours unrelated to the class."""

from dataclasses import dataclass

import numpy as np

from graphkit.stages.deeplab.scenes import Scene

CLASS_NAMES = ("background", "plain disc", "striped box", "dotted triangle")
SCENE_COUNTS = {"train": 4096, "val": 64}

_PERIOD = 7.0  # of the patterns, in pixels
_LEAST_CONTRAST = 90.0  # between a shape's colour and those already used


@dataclass(frozen=True, slots=True)
class SyntheticScene(Scene):
    """A generated scene of `size` (height, width), for the split "train" or "val".

    Its fields alone determine it, whatever the run's seed.
    """

    split: str
    number: int
    size: tuple[int, int]
    classes: int

    @property
    def name(self) -> str:
        return f"synthetic {self.split} scene {self.number}"

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([list(SCENE_COUNTS).index(self.split), self.number])
        y, x = np.indices(self.size, np.float32)
        side = min(self.size)
        colours = [rng.uniform(40, 215, 3)]
        shade = 15 * np.sin((rng.normal() * x + rng.normal() * y) * 3 / side + rng.uniform(0, 6))
        image = (colours[0] + shade[..., None]).astype(np.float32)
        labels = np.zeros(self.size, np.int32)
        for _ in range(rng.integers(2, 5)):
            label = int(rng.integers(1, min(self.classes, len(CLASS_NAMES))))
            row, column = rng.uniform(0.1, 0.9, 2) * self.size
            angle = rng.uniform(0, 2 * np.pi)
            cos, sin = np.float32(np.cos(angle)), np.float32(np.sin(angle))
            dx, dy = x - np.float32(column), y - np.float32(row)
            u, v = cos * dx + sin * dy, cos * dy - sin * dx
            inside = _outline(label, u, v) < rng.uniform(0.12, 0.24) * side
            colours.append(_distinct_colour(rng, colours))
            image[inside] = colours[-1] + _pattern(label, u[inside], v[inside])[:, None]
            labels[inside] = label
        image += 4 * rng.standard_normal(image.shape, np.float32)
        return image.clip(0, 255).astype(np.uint8), labels


def _outline(label: int, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Return for each point (u, v) the smallest size at which class `label`'s shape covers it.

    u and v are pixels from the shape's centre, along its own axes. Class 1 is a disc, 2 a rectangle
    and any other a triangle. The result has the shape of u, and is in pixels. A size is the disc's
    radius; the other shapes of that size reach about as far from their centre.
    """
    if label == 1:
        return np.hypot(u, v)
    if label == 2:
        return np.maximum(0.9 * np.abs(u), 1.3 * np.abs(v))
    return 1.3 * np.maximum(-v, 0.5 * v + 0.87 * np.abs(u))


def _pattern(label: int, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Return the brightness offset of class `label`'s texture at (u, v), in pixels on its axes.

    The offset has the shape of u, and is in levels of 0-255. Class 1 is plain, 2 is striped and any
    other is chequered.
    """
    along, across = np.sin(2 * np.pi / _PERIOD * np.stack([u, v]))
    if label == 1:
        return np.zeros_like(u)
    return 22 * along if label == 2 else 35 * along * across


def _distinct_colour(rng: np.random.Generator, used: list[np.ndarray]) -> np.ndarray:
    """Return a random RGB colour far from those `used`, or the furthest of 16 tries.

    Colours are floats [3] in 0-255. `used` must not be empty.
    """
    candidates = rng.uniform(40, 215, (16, 3))
    contrast = np.linalg.norm(candidates[:, None] - np.array(used), axis=2).min(1)
    return candidates[np.argmax(np.minimum(contrast, _LEAST_CONTRAST))]
