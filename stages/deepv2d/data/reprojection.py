"""Warping a clip's frames onto its keyframe in NumPy, to test depth, poses and intrinsics."""

import numpy as np
from scipy import ndimage

from graphkit.formats.pictures import colourise
from graphkit.stages.deepv2d.data.clips import Clip


def back_project(depth: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """Turn `depth` [H, W] into points [H, W, 3] in the camera's frame, given fx, fy, cx, cy."""
    fx, fy, cx, cy = intrinsics
    rows, columns = np.indices(depth.shape)
    return np.stack([depth * (columns - cx) / fx, depth * (rows - cy) / fy, depth], -1)


def differences(clip: Clip, motions: np.ndarray) -> np.ndarray:
    """Return absolute grey-level differences [N - 1, H, W] of the keyframe and each warped frame.

    `motions` [N, 4, 4] lead from the keyframe's camera to each camera. The result is NaN where
    depth is unknown or the pixel leaves the view.
    """
    grey = clip.images.mean(axis=-1, dtype=np.float32)
    known = clip.depth > 0
    points = back_project(clip.depth, clip.intrinsics)[known]
    result = np.full((len(grey) - 1, *known.shape), np.nan, np.float32)
    for frame, motion, difference in zip(grey[1:], motions[1:], result, strict=True):
        moved = points @ motion[:3, :3].T + motion[:3, 3]
        ahead = moved[:, 2] > 0
        pixels = moved[:, :2] / np.where(ahead, moved[:, 2], 1)[:, None]
        pixels = pixels * clip.intrinsics[:2] + clip.intrinsics[2:]
        seen = ndimage.map_coordinates(frame, pixels.T[::-1], order=1, cval=np.nan)
        difference[known] = np.where(ahead, np.abs(seen - grey[0][known]), np.nan)
    return result


def difference_picture(clip: Clip, motions: np.ndarray) -> np.ndarray:
    """Return the second frame's `differences` as an RGB image, dark where the frames agree.

    `motions` [N, 4, 4] lead from the keyframe's camera to each camera, in the model's units. The
    result is [H, W, 3].
    """
    return colourise(differences(clip, motions)[0], 0, 64, "magma")
