"""Seamless procedural textures, kept with their mipmaps in one atlas."""

import functools

import cv2
import numpy as np

TEXTURES = 96
SIDE = 256  # texels
_LEVELS = 7  # each half the size of the one before
_PER_ROW = 12
#: A cell holds a texture's levels side by side, each with a wrapped row and column to blend with.
_SIDES = SIDE >> np.arange(_LEVELS)
_STARTS = np.cumsum([0, *(_SIDES + 1)])
_CELL = (SIDE + 1, int(_STARTS[-1]))


def look_up(texture: np.ndarray, u: np.ndarray, v: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Sample the textures, and return colours [H, W, 3] with a standard deviation of about 1.

    Each argument is [H, W]. `texture` is the texture's index, and `u` and `v` are coordinates in
    which it repeats every 1. `step` is the texels between two pixels; finer detail is averaged
    away.
    """
    level = np.clip(np.log2(np.maximum(step, 1)), 0, _LEVELS - 1.001)
    finer = level.astype(np.int32)
    top, left = (texture // _PER_ROW * _CELL[0], texture % _PER_ROW * _CELL[1])
    colours = []
    for chosen in (finer, finer + 1):
        side = _SIDES.astype("f").take(chosen)
        x, y = (_fraction(along - 0.5 / side) * side for along in (u, v))
        x += (left + _STARTS.take(chosen)).astype("f")
        colours.append(cv2.remap(_atlas(), x, y + top.astype("f"), cv2.INTER_LINEAR))
    share = _fraction(level)
    return cv2.blendLinear(colours[0], colours[1], 1 - share, share)


def _fraction(x: np.ndarray) -> np.ndarray:
    return x - np.floor(x)


@functools.cache
def _atlas() -> np.ndarray:
    """Return one float32 image that holds every texture with its mipmaps."""
    rng = np.random.default_rng(0)
    kinds = (_clouds, _leaves, _grain, _tiles, _marks, _leaves)
    cells = np.zeros((TEXTURES, *_CELL, 3), np.float32)
    for number, cell in enumerate(cells):
        picture = kinds[number % len(kinds)](rng).astype(np.float32)
        picture -= picture.mean((0, 1))
        picture /= max(picture.std(), np.abs(picture).max() / 4)
        picture += rng.uniform(0, 0.25) * _noise(rng, 0.8)[..., None]
        for side, start in zip(_SIDES, _STARTS, strict=False):
            small = cv2.resize(picture, (side, side), interpolation=cv2.INTER_AREA)
            cell[: side + 1, start : start + side + 1] = np.pad(
                small, [(0, 1), (0, 1), (0, 0)], "wrap"
            )
    return np.vstack([np.hstack(list(row)) for row in cells.reshape(-1, _PER_ROW, *_CELL, 3)])


def _noise(rng: np.random.Generator, exponent: float, stretch: float = 1.0) -> np.ndarray:
    """Return noise [SIDE, SIDE] of unit variance, with amplitude 1 / frequency ** `exponent`.

    `stretch` lengthens its features vertically.
    """
    frequency = np.hypot(stretch * np.fft.fftfreq(SIDE)[:, None], np.fft.rfftfreq(SIDE))
    spectrum = np.fft.rfft2(rng.normal(size=(SIDE, SIDE))) / (frequency + 1 / SIDE) ** exponent
    field = np.fft.irfft2(spectrum)
    return ((field - field.mean()) / field.std()).astype(np.float32)


def _colours(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return random colours [count, 3] around 0, which differ more in brightness than in hue."""
    return rng.normal(size=(count, 1)) + rng.uniform(0, 0.8) * rng.normal(size=(count, 3))


def _clouds(rng: np.random.Generator) -> np.ndarray:
    """Return a texture [SIDE, SIDE, 3] of soft blotches."""
    fields = np.stack([_noise(rng, rng.uniform(0.5, 1.8)) for _ in range(2)], -1)
    return np.tanh(rng.uniform(0.3, 4) * fields) @ _colours(rng, 2)


def _grain(rng: np.random.Generator) -> np.ndarray:
    """Return a texture like wood or cloth, which can be matched in one direction only.

    It is [SIDE, SIDE, 3], with colours around 0.
    """
    return _noise(rng, rng.uniform(0.6, 1.5), rng.uniform(6, 60))[..., None] * _colours(rng, 1)


def _tiles(rng: np.random.Generator) -> np.ndarray:
    """Return a texture of tiles, planks or stripes, whose repeats invite false matches.

    It is [SIDE, SIDE, 3], with colours around 0.
    """
    rows, columns = 2 ** rng.integers(0, 5), 2 ** rng.integers(1, 5)
    y, x = np.indices((SIDE, SIDE))
    shades = rng.choice([0.05, 0.3, 1]) * _colours(rng, int(rows * columns))
    picture = shades[y * rows // SIDE * columns + x * columns // SIDE]
    joint = rng.integers(1, 4)
    picture[(y % (SIDE // rows) < joint) | (x % (SIDE // columns) < joint)] += _colours(rng, 1)
    return picture


def _leaves(rng: np.random.Generator) -> np.ndarray:
    """Return a dead-leaves texture: overlapping discs and rectangles, with edges like a photo's.

    It is [SIDE, SIDE, 3], with colours around 0.
    """
    count = int(rng.choice([30, 150, 600]))
    sizes = np.sort(rng.uniform(2, 8) / rng.uniform(0.004, 1, count) ** 0.55)[::-1]
    picture, squares = np.zeros((SIDE, SIDE, 3), np.float32), rng.choice([0, 0.6, 1])
    for size, colour in zip(sizes.clip(max=SIDE / 3), _colours(rng, count), strict=True):
        reach = np.maximum(size * rng.uniform(0.3, 1, 2), 1).astype(int)
        y, x = np.mgrid[-reach[0] : reach[0], -reach[1] : reach[1]]
        inside = (np.hypot(y / reach[0], x / reach[1]) < 1) | (rng.random() < squares)
        top, left = rng.integers(SIDE, size=2)
        picture[(y[inside] + top) % SIDE, (x[inside] + left) % SIDE] = colour
    return picture


def _marks(rng: np.random.Generator) -> np.ndarray:
    """Return a texture of a few scratches and specks on a blank surface.

    It is [SIDE, SIDE, 3], with colours around 0.
    """
    picture = np.zeros((SIDE, SIDE, 3), np.float32)
    length = rng.choice([2, 8, 30])
    for colour in _colours(rng, int(rng.choice([6, 25, 120]))):
        start = rng.integers(SIDE, size=2)
        end = start + rng.normal(0, length, 2).astype(int)
        cv2.line(picture, start.tolist(), end.tolist(), colour.tolist(), int(rng.integers(1, 4)))
    return picture
