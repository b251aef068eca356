"""How far each pixel of a keyframe's depth can be trusted, from 0 (unknown) to 1."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from graphkit.stages.deepv2d.video.depth.warping import projected

#: A depth that differs from another keyframe's by this share has half the confidence. If it differs
#: from all that see it by the second share, it is unknown.
_HALF_ERROR, _CONTRADICTION = 0.04, 0.15
_UNCHECKED = 0.25  # the agreement of a pixel that no other keyframe sees
_PATCH = (7, 7)
_NOISE = 9.0  # squared grey levels: a patch with this variance counts as half textured
#: The pixels that doubling the depth would move a point by, for half the confidence, and for any.
_HALF_SHIFT, _LEAST_SHIFT = 1.5, 0.4


class Other(NamedTuple):
    """Another frame's depth or grey levels [h, w], and the motion [4, 4] that leads to it."""

    values: np.ndarray
    motion: np.ndarray


def agreement(depth: np.ndarray, others: Sequence[Other], intrinsics: np.ndarray) -> np.ndarray:
    """Return how well `depth` [h, w] agrees with the depths of `others`: 0 if all contradict it."""
    scores, counts = np.zeros((2, *depth.shape), np.float32)
    least = np.full(depth.shape, np.inf, np.float32)
    for other in others:
        x, y, z = projected(depth, other.motion, intrinsics)
        there = cv2.remap(other.values, x, y, cv2.INTER_NEAREST)
        is_seen = there > 0
        errors = np.where(is_seen, np.abs(z - there) / np.maximum(there, 1e-30), np.inf)
        scores += 1 / (1 + np.square(errors.clip(0, 10) / _HALF_ERROR))
        counts += is_seen
        least = np.minimum(least, errors)
    result = np.where(counts > 0, scores / np.maximum(counts, 1), _UNCHECKED)
    return np.where((counts > 0) & (least > _CONTRADICTION), 0, result)


def evidence(
    depth: np.ndarray, grey: np.ndarray, others: Sequence[Other], intrinsics: np.ndarray
) -> np.ndarray:
    """Return how well the pictures support `depth` [h, w], which is that of the picture `grey`.

    It is 1 where a textured patch matches in one of `others`, with good parallax, and about a half
    where there is no texture. It is 0 where texture matches nowhere, as on things that move, and
    where there is no parallax, as straight ahead of a car.
    """
    own = grey - cv2.blur(grey, _PATCH)
    variance = cv2.blur(own * own, _PATCH)
    best, shift = np.full(depth.shape, -1, np.float32), np.zeros(depth.shape, np.float32)
    is_seen = np.zeros(depth.shape, bool)
    for other in others:
        x, y, _ = projected(depth, other.motion, intrinsics)
        inside = (x >= 0) & (y >= 0) & (x <= depth.shape[1] - 1) & (y <= len(depth) - 1)
        theirs = cv2.remap(other.values, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        theirs = cv2.subtract(theirs, cv2.blur(theirs, _PATCH))
        energy = (variance + _NOISE) * (cv2.blur(theirs * theirs, _PATCH) + _NOISE)
        best = np.maximum(
            best, np.where(inside, cv2.blur(own * theirs, _PATCH) / np.sqrt(energy), -1)
        )
        far_x, far_y, _ = projected(2 * depth, other.motion, intrinsics)
        shift = np.maximum(shift, cv2.magnitude(far_x - x, far_y - y))
        is_seen |= inside
    texture = variance / (variance + _NOISE)
    # A flat patch cannot correlate, so only the correlation that its texture allows is expected.
    support = np.where(is_seen, 0.5 + best - 0.5 * texture, 0.2).clip(0.05, 1)
    is_mismatch = cv2.blur((is_seen & (best < texture - 0.6)).astype("f"), _PATCH) > 0.5
    parallax = shift**2 / (shift**2 + _HALF_SHIFT**2)
    return np.where(is_mismatch | (shift < _LEAST_SHIFT), 0, support * parallax)
