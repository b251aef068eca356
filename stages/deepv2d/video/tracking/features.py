"""Detecting corners and edges in an image, and finding them in another. Pixels are (x, y)."""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from graphkit import InputError
from graphkit.stages.deepv2d.data.clips import size_like

#: Images are tracked with about this many pixels, and thresholds in pixels assume it.
_WORKING_PIXELS = 640 * 480
_CELL = 20  # pixels: at most one feature in each square of this side
_WINDOW = 15  # pixels: the side of the patch that is followed
_SHADING = 41  # pixels: brightness that varies more slowly than this is ignored
#: In squared grey levels per pixel: a gradient this faint is as much noise as signal.
_NOISE = 2.0
_MAX_RETURN_ERROR = 0.7  # pixels
_MIN_CORRELATION = 0.8
CORNER = 0.3  # a corner's whitening exceeds this in both directions


class Features(NamedTuple):
    """P corners and edge points of one image."""

    pixels: np.ndarray  # [P, 2]
    #: [P, 2, 2]: weights a position error by how well the patch fixes each direction. The weight
    #: along an edge is near zero.
    whitening: np.ndarray


def working_size(size: tuple[int, int]) -> tuple[int, int]:
    """Return the (H, W) at which frames of `size` are tracked. Small ones are at most doubled."""
    return size_like(size, min(_WORKING_PIXELS, 4 * size[0] * size[1]))


def tracking_size(size: tuple[int, int], source: Path | str) -> tuple[int, int]:
    """Return the (H, W) at which frames of `size` (H, W) are tracked.

    Raises `InputError`, naming `source`, if that is too small to track.
    """
    working = working_size(size)
    if min(working) < _CELL + _WINDOW:
        raise InputError(
            f"The frames of {source} are {size[1]}x{size[0]}, too small or too narrow to track. "
            "Give frames of at least 64x48."
        )
    return working


def blanked(image: np.ndarray, left_out: np.ndarray) -> np.ndarray:
    """Return uint8 `image` [H, W] or [H, W, 3] with the pixels `left_out` [H, W] painted over.

    They take a blur of the pixels around them, so that not even their outline can be matched.
    """
    height, width = left_out.shape
    small = (max(width // 8, 1), max(height // 8, 1))
    kept = np.atleast_3d(~left_out).astype("f")
    weighted = np.dstack([np.atleast_3d(image) * kept, kept])
    reduced = cv2.resize(weighted, small, interpolation=cv2.INTER_AREA)
    # Each wider blur counts only where the narrower ones reach nothing.
    sums = reduced + 1e-2 * cv2.GaussianBlur(reduced, (0, 0), 2) + 1e-4 * reduced.mean((0, 1))
    means = (sums[..., :-1] / (sums[..., -1:] + 1e-12)).astype(np.uint8)
    return cv2.copyTo(cv2.resize(means, (width, height)), left_out.astype(np.uint8), image.copy())


class TrackingImage:
    """A uint8 RGB frame, prepared for tracking: `grey`, and its high-pass version `detail`.

    No feature is detected or found at the pixels of the mask `left_out` [H, W], or next to them.
    """

    def __init__(self, colours: np.ndarray, left_out: np.ndarray | None = None) -> None:
        self.size = colours.shape[:2]
        self.grey = cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY)
        self.blocked: np.ndarray = np.zeros(self.size, np.uint8)
        if left_out is not None and left_out.any():
            self.blocked = cv2.dilate(left_out.astype(np.uint8), np.ones((_WINDOW,) * 2, np.uint8))
            self.grey = blanked(self.grey, left_out)
        # Without the broad shading, which changes with exposure and glare.
        self.detail = cv2.addWeighted(
            self.grey, 1, cv2.blur(self.grey, (_SHADING, _SHADING)), -1, 128
        )

    def shows(self, pixels: np.ndarray) -> np.ndarray:
        """Return whether each of `pixels` [P, 2] is inside the image, and not left out."""
        last = np.subtract(self.size[::-1], 1)
        x, y = np.nan_to_num(pixels).clip(0, last).astype(int).T
        return ((pixels > 2) & (pixels < last - 2)).all(1) & (self.blocked[y, x] == 0)

    def features(self, taken: np.ndarray | None = None) -> Features:
        """Detect the best corner, or else edge, in each grid cell free of `taken` pixels [P, 2].

        `taken` are (x, y). With None, every cell is free.
        """
        smooth = cv2.GaussianBlur(self.detail.astype(np.float32), (5, 5), 1)
        dx, dy = (cv2.Sobel(smooth, -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
        products = (dx * dx, dx * dy, dy * dy)
        xx, xy, yy = (cv2.GaussianBlur(product, (9, 9), 2) for product in products)
        middle, half = (xx + yy) / 2, cv2.magnitude((xx - yy) / 2, xy)
        score = np.where(self.blocked, -1, middle - 0.98 * half)
        border = _WINDOW // 2
        rows, columns = ((side - 2 * border) // _CELL for side in self.size)
        inner = score[border : border + rows * _CELL, border : border + columns * _CELL]
        cells = inner.reshape(rows, _CELL, columns, _CELL).swapaxes(1, 2).reshape(rows, columns, -1)
        down, across = np.divmod(cells.argmax(-1), _CELL)
        top, left = np.indices((rows, columns)) * _CELL + border
        y, x = top + down, left + across
        free = ((middle + half)[y, x] > 0.5 * _NOISE) & (self.blocked[y, x] == 0)
        if taken is not None:
            cell = ((taken - border) // _CELL).astype(int).clip(0, [columns - 1, rows - 1])
            free[cell[:, 1], cell[:, 0]] = False
        y, x = y[free], x[free]
        tensors = np.stack([xx[y, x], xy[y, x], xy[y, x], yy[y, x]], -1).reshape(-1, 2, 2)
        strengths, axes = np.linalg.eigh(tensors.astype(float))
        trust = strengths.clip(0) / (strengths + _NOISE + 0.15 * strengths[:, 1:])
        return Features(np.stack([x, y], -1).astype("f"), trust[..., None] * axes.swapaxes(1, 2))

    @cached_property
    def half(self) -> np.ndarray:
        """The grey image at half the size."""
        return cv2.resize(self.grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)

    @cached_property
    def keypoints(self) -> tuple[np.ndarray, np.ndarray]:
        """SIFT's positions [K, 2] and descriptors [K, 128].

        Positions are (x, y) in pixels.
        """
        sift = cv2.SIFT.create(1500, contrastThreshold=0.01)
        found, descriptors = sift.detectAndCompute(self.grey, 1 - self.blocked)
        pixels = np.array([point.pt for point in found], "f").reshape(-1, 2)
        return pixels, descriptors if found else np.zeros((0, 128), "f")


def follow(
    source: TrackingImage,
    target: TrackingImage,
    features: Features,
    guess: np.ndarray,
    levels: int = 3,
    warp: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Track `features` from `source` to `target` by Lucas-Kanade, starting at `guess` [P, 2].

    Returns their positions [P, 2], and a mask [P] of those found: the patch looks the same there,
    and tracking it back returns to its start. `levels` is the number of coarser pyramid levels.
    `warp` is a 3x3 map from source to target pixels that undoes most of the distortion. All
    positions are (x, y) in pixels, and `guess` is in `target`.
    """
    if not len(guess):
        return guess, np.zeros(0, bool)
    image = target.detail
    if warp is not None:
        flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
        image = cv2.warpPerspective(image, warp, source.size[::-1], flags=flags, borderValue=128)
        guess = _apply(np.linalg.inv(warp), guess)
    start = features.pixels
    there, arrived = _lucas_kanade(source.detail, image, start, guess, levels)
    back, returned = _lucas_kanade(image, source.detail, there, start + there - guess, levels)
    miss = np.linalg.norm(np.einsum("pij,pj->pi", features.whitening, back - start), axis=1)
    found = arrived & returned & (miss < _MAX_RETURN_ERROR)
    found &= _correlation(_patches(source.detail, start), _patches(image, there)) > _MIN_CORRELATION
    there = there if warp is None else _apply(warp, there)
    return there, found & target.shows(there)


def search(
    source: TrackingImage, target: TrackingImage, features: Features
) -> tuple[np.ndarray, np.ndarray]:
    """Find `features` in a `target` that may be far from `source`, without a starting guess.

    Returns positions [P, 2] and a mask [P] of those found, as `follow` does.
    """
    results = []
    for warp in (None, *_affine_warps(source, target)):
        guess = _flow(source, target, features.pixels, warp)
        results.append(follow(source, target, features, guess, 1, warp))
    results.sort(key=lambda result: -result[1].sum())
    there, found = results[0]
    for other, also in results[1:]:
        there = np.where((also & ~found)[:, None], other, there)
        found = found | also
    return there, found


def matching_pairs(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Return the indices [M, 2] of the descriptors [K, 128] that match by Lowe's ratio test."""
    if min(len(ours), len(theirs)) < 2:
        return np.zeros((0, 2), int)
    squares = np.square(theirs).sum(1) - 2 * ours @ theirs.T
    rows, nearest, own = np.arange(len(ours)), squares.argmin(1), np.square(ours).sum(1)
    best, squares[rows, nearest] = squares[rows, nearest] + own, np.inf
    is_distinct = best < 0.8**2 * (squares.min(1) + own)
    return np.column_stack([rows, nearest])[is_distinct]


def _affine_warps(source: TrackingImage, target: TrackingImage) -> list[np.ndarray]:
    """Return a list of the 3x3 affine map that most SIFT matches agree on, or [] if implausible."""
    (ours, described), (theirs, other) = source.keypoints, target.keypoints
    pairs = matching_pairs(described, other)
    if len(pairs) < 8:
        return []
    affine, agree = cv2.estimateAffine2D(
        ours[pairs[:, 0]], theirs[pairs[:, 1]], ransacReprojThreshold=12
    )
    if affine is None or agree.sum() < 8:
        return []
    stretches = np.linalg.svd(affine[:, :2], compute_uv=False)
    return [np.vstack([affine, [0, 0, 1]])] if 0.5 < stretches[1] <= stretches[0] < 2 else []


def _flow(
    source: TrackingImage, target: TrackingImage, pixels: np.ndarray, warp: np.ndarray | None
) -> np.ndarray:
    """Return where dense optical flow takes `pixels` [P, 2].

    `pixels` are (x, y) in `source`, and the result [P, 2] is in `target`. `warp` is None, or a 3x3
    map from source to target pixels that undoes most of the distortion.
    """
    image = target.half
    if warp is not None:
        small = np.diag([0.5, 0.5, 1]) @ warp @ np.diag([2, 2, 1])
        flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
        image = cv2.warpPerspective(
            image, small, image.shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE
        )
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flow = dis.calc(source.half, image, None)  # type: ignore[call-overload]
    moved = (
        pixels
        + 2
        * cv2.remap(
            flow, pixels[None] / 2, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )[0]
    )
    return moved if warp is None else _apply(warp, moved)


def _apply(homography: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    return cv2.perspectiveTransform(pixels[None], homography)[0]


def _lucas_kanade(
    source: np.ndarray, target: np.ndarray, pixels: np.ndarray, guess: np.ndarray, levels: int
) -> tuple[np.ndarray, np.ndarray]:
    """Track `pixels` [P, 2] from `guess`. Return their new positions, and a mask of success.

    `pixels` are in the grey image `source`, and `guess` [P, 2] in `target`. `levels` is the number
    of times that the pyramid halves the images.
    """
    there, status, _ = cv2.calcOpticalFlowPyrLK(
        source,
        target,
        pixels,
        guess.astype(np.float32),
        winSize=(_WINDOW, _WINDOW),
        maxLevel=levels,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        minEigThreshold=1e-6,
    )
    return there, status[:, 0] > 0


def _patches(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return 7x7 samples of `image`, two pixels apart, around each of `pixels`, as [P, 49]."""
    offsets = np.indices((7, 7), np.float32).reshape(2, -1).T * 2 - 6
    return cv2.remap(image, pixels[:, None] + offsets, None, cv2.INTER_LINEAR).astype(np.float32)


def _correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the normalised cross-correlation [P] of each pair of rows."""
    first, second = (rows - rows.mean(1, keepdims=True) for rows in (first, second))
    energy = np.square(first).sum(1) * np.square(second).sum(1)
    return (first * second).sum(1) / np.sqrt(energy + 1e-6)
