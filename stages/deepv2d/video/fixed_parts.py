"""Finding what is fixed to the camera: a gripper, a bonnet, a finger, a logo, black bars.

Such a thing stays in place while the rest of the picture changes. To a tracker it looks like a part
of the scene that shows no motion, which bends or inverts the path.
"""

from collections.abc import Iterable

import cv2
import numpy as np
from scipy import ndimage

_FEWEST_VIEWS = 5
#: Two pictures whose fine detail correlates more than this show the same view.
_SAME_VIEW = 0.7
_NOISE = 2.0  # grey levels per pixel: a gradient this faint counts half
#: A pattern persists if averaging all views leaves this share of its gradients' energy.
_PERSISTENT = 0.5
_LEAST_PATTERN = 0.04  # that energy across a pattern's weaker direction, of at most 0.5
#: A greater share of the picture is not fixed to the camera, but is the scene before a still one.
_MOST_FIXED = 0.4
#: So it is if the rest of the picture also keeps this much energy, in this share of its texture.
_LINGERING, _MOST_LINGERING = 0.25, 0.2
#: The far scene ahead of a car also persists, but less exactly. A fixed thing keeps this share of
#: the energy, in this share of its pixels.
_EXACT, _LEAST_EXACT_SHARE = 0.76, 0.5
#: A smooth thing changes at most this much, compared with the livelier parts of the picture. It
#: covers a share of the picture within these limits, and this share of its rim is an outline.
_QUIET, _SMOOTH_SIZES, _LEAST_OUTLINE = 0.35, (0.005, 0.4), 0.7
_OUTLINE_REACH = 24  # half-size pixels
_FLAT = 6  # grey levels by which a bar may vary, through compression
_MARGIN = 9  # half-size pixels; about the patch that the tracker follows


def fixed_parts(images: Iterable[np.ndarray]) -> np.ndarray:
    """Return a mask [H, W] of what is fixed to the camera.

    `images` are a few dozen uint8 RGB frames [H, W, 3] from all over a video, in order.
    """
    greys = np.array([cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images])
    bars = _bars(greys)
    halves, directions = _distinct_views(greys)
    if len(halves) < _FEWEST_VIEWS:
        return bars
    inside = ~_resized(ndimage.binary_dilation(bars, iterations=6), halves.shape[1:])
    directions *= inside[..., None]
    mean = directions.mean(0)
    lasting, usual = _products(mean), np.mean([_products(each) for each in directions], 0)
    # Only the weaker direction counts, since a straight edge also persists if the camera moves
    # along it.
    pattern, texture = _weaker(lasting), _weaker(usual)
    patterned = pattern > np.maximum(_LEAST_PATTERN, _PERSISTENT * texture)
    fixed = _parts_with(patterned, pattern > _EXACT * texture, _LEAST_EXACT_SHARE)
    outlines = np.square(mean).sum(-1) > _PERSISTENT
    fixed |= _smooth_parts(halves, outlines | fixed, inside)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_MARGIN, _MARGIN))
    fixed = ndimage.binary_fill_holes(cv2.dilate(fixed.astype(np.uint8), disc))
    # Before a still camera, the scene persists too, and partly so wherever things pass it.
    rest = (texture > _LEAST_PATTERN) & ~fixed
    lingering = np.sum(rest & (pattern > _LINGERING * texture)) / max(rest.sum(), 1)
    if fixed.sum() > _MOST_FIXED * inside.sum() or lingering > _MOST_LINGERING:
        return bars
    return bars | _resized(fixed, bars.shape)


def _bars(greys: np.ndarray) -> np.ndarray:
    """Return a mask [H, W] of the rows and columns at the sides that are blank in all `greys`."""
    darkest, brightest = greys.min(0), greys.max(0)
    blank = []
    for axis in (1, 0):
        low, high = np.percentile(darkest, 2, axis), np.percentile(brightest, 98, axis)
        flat = (high - low <= _FLAT) | (high < 3 * _FLAT)
        blank.append(np.minimum.accumulate(flat) | np.minimum.accumulate(flat[::-1])[::-1])
    bars = blank[0][:, None] | blank[1]
    return ndimage.binary_dilation(bars, iterations=2) if not bars.all() else ~bars


def _distinct_views(greys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Drop the pictures that are blank or repeat the view before them, and halve the rest.

    Returns them as float32 [N, h, w], and their `_directions` [N, h, w, 2].
    """
    halves: list[np.ndarray] = []
    directions: list[np.ndarray] = []
    for grey in greys:
        half = cv2.GaussianBlur(cv2.pyrDown(grey).astype("f"), (3, 3), 0.7)
        slopes = _directions(half)
        if np.ptp(half) <= _FLAT:
            continue
        if directions:
            energy = np.sqrt(np.square(slopes).sum() * np.square(directions[-1]).sum())
            if (slopes * directions[-1]).sum() >= _SAME_VIEW * energy:
                continue
        halves.append(half)
        directions.append(slopes)
    return np.array(halves), np.array(directions)


def _directions(image: np.ndarray) -> np.ndarray:
    """Return the gradients [h, w, 2] of a float32 `image`, shortened to a length below 1."""
    slopes = np.dstack([cv2.Sobel(image, -1, *by, scale=1 / 8) for by in ((1, 0), (0, 1))])
    return slopes / np.sqrt(np.square(slopes).sum(-1, keepdims=True) + _NOISE**2)


def _products(slopes: np.ndarray) -> np.ndarray:
    """Return the local means of xx, xy and yy [h, w, 3], for gradients [h, w, 2]."""
    return cv2.GaussianBlur(slopes[..., [0, 0, 1]] * slopes[..., [0, 1, 1]], (0, 0), 3)


def _weaker(products: np.ndarray) -> np.ndarray:
    """Return the smaller eigenvalue [h, w] of the structure tensors from `_products`."""
    xx, xy, yy = np.moveaxis(products, -1, 0)
    return (xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)


def _parts_with(mask: np.ndarray, wanted: np.ndarray, share: float) -> np.ndarray:
    """Return the connected parts of `mask` [h, w] of whose pixels that `share` is `wanted`."""
    labels, count = ndimage.label(mask)
    shares = ndimage.mean(wanted, labels, np.arange(1, count + 1))
    return np.append(False, shares >= share)[labels]


def _smooth_parts(halves: np.ndarray, outlines: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Return a mask [h, w] of fixed things that have no pattern, such as a bonnet.

    They reach in from the border, hardly change in the pictures `halves` [N, h, w], and end at
    `outlines` that persist. `inside` is the picture without its bars.
    """
    changes = halves.std(0)
    quiet = inside & (changes < _QUIET * np.percentile(changes[inside], 75))
    labels, _ = ndimage.label(
        cv2.morphologyEx(quiet.astype(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    )
    border = ~ndimage.binary_erosion(inside, iterations=2)
    near_outline = ndimage.binary_dilation(outlines, iterations=4)
    found = np.zeros_like(inside)
    for number in np.unique(labels[border & (labels > 0)]):
        part = ndimage.binary_fill_holes(labels == number)
        rim = ndimage.binary_dilation(part) & ~part & ~border
        is_sized = _SMOOTH_SIZES[0] < part.mean() < _SMOOTH_SIZES[1]
        if is_sized and rim.any() and near_outline[rim].mean() > _LEAST_OUTLINE:
            found |= part
    # Its outline belongs to it, also where it is too thin to have an inside.
    return ndimage.binary_dilation(found, iterations=_OUTLINE_REACH, mask=near_outline)


def _resized(mask: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(mask.astype(np.uint8), size[::-1], interpolation=cv2.INTER_NEAREST) > 0
