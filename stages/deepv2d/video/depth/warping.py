"""Moving a depth map into another camera. Both have the same intrinsics fx, fy, cx, cy."""

import cv2
import numpy as np

#: Depths within this share of each other belong to one surface.
SAME_SURFACE = 0.03
_CRACK = np.ones((3, 3), np.uint8)


def projected(
    depth: np.ndarray, motion: np.ndarray, intrinsics: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return x, y and z [h, w] of each pixel of `depth` in the camera that `motion` leads to.

    `motion` is [4, 4]. A pixel without depth, or behind that camera, gets x = y = -1.
    """
    (fx, fy, cx, cy), (height, width) = intrinsics, depth.shape
    camera = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    turn = (camera @ motion[:3, :3] @ np.linalg.inv(camera)).astype("f")
    rows, columns = np.arange(height, dtype="f")[:, None], np.arange(width, dtype="f")
    x, y, z = (
        depth * (along[0] * columns + (along[1] * rows + along[2])) + shift
        for along, shift in zip(turn, (camera @ motion[:3, 3]).astype("f"), strict=True)
    )
    ahead = (z > 0.05 * depth) & (depth > 0)
    x, y = (np.divide(along, z, out=np.full_like(z, -1), where=ahead) for along in (x, y))
    return x, y, z


def carry(
    depth: np.ndarray, confidence: np.ndarray, motion: np.ndarray, intrinsics: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Warp `depth` and its `confidence` [h, w] into the camera that `motion` [4, 4] leads to.

    The nearest point wins each pixel, and gaps are 0.
    """
    (height, width), (x, y, z) = depth.shape, projected(depth, motion, intrinsics)
    x, y = np.rint(x), np.rint(y)
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    places, inverse = (y * width + x)[inside].astype(int), 1 / z[inside]
    nearest, trust = np.zeros((2, depth.size), np.float32)
    np.maximum.at(nearest, places, inverse)
    wins = inverse == nearest[places]
    trust[places[wins]] = confidence[inside][wins]
    nearest, trust = nearest.reshape(depth.shape), trust.reshape(depth.shape)
    # A surface that comes closer spreads its pixels apart, and what lies behind shows through.
    closed = cv2.morphologyEx(nearest, cv2.MORPH_CLOSE, _CRACK)
    is_crack = closed > (1 + SAME_SURFACE) * nearest
    nearest = np.where(is_crack, closed, nearest)
    trust = np.where(is_crack, cv2.morphologyEx(trust, cv2.MORPH_CLOSE, _CRACK), trust)
    return np.divide(1, nearest, out=np.zeros_like(nearest), where=nearest > 0), trust
