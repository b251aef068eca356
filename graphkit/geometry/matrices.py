"""Rotations and rigid motions as NumPy matrices, for readers and metrics."""

import numpy as np

#: [3, 3, 3]: the matrices of the cross product with x, y and z.
CROSS = np.cross(np.eye(3)[:, None], np.eye(3)).transpose(0, 2, 1).astype(np.float32)
#: From x forward, y left, z up (a vehicle, a LiDAR) to a camera's x right, y down, z forward.
BODY_TO_CAMERA = np.array([[0.0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])


def homogeneous(matrix: np.ndarray) -> np.ndarray:
    """Pad [..., 3, 3] or [..., 3, 4] to [..., 4, 4] with the entries of the identity."""
    padded = np.broadcast_to(np.eye(4), (*matrix.shape[:-2], 4, 4)).copy()
    padded[..., :3, : matrix.shape[-1]] = matrix
    return padded


def rigid(rotations: np.ndarray, translations: np.ndarray) -> np.ndarray:
    """Return the transforms [..., 4, 4] of `rotations` [..., 3, 3] and `translations` [..., 3]."""
    return homogeneous(np.concatenate([rotations, translations[..., None]], axis=-1))


def fit_similarity(
    source: np.ndarray, target: np.ndarray, with_scale: bool = True
) -> tuple[float, np.ndarray]:
    """Fit the similarity that maps points `source` [N, 3] onto `target` [N, 3] in least squares.

    Returns the scale, which is applied first, and the rigid transform [4, 4], by Umeyama's method
    (1991). The scale is 1 without `with_scale`, and otherwise 0 if the points all coincide.
    """
    centred = source - source.mean(axis=0)
    left, singular_values, right = np.linalg.svd((target - target.mean(axis=0)).T @ centred)
    signs = np.array([1, 1, np.sign(np.linalg.det(left @ right))])
    rotation = left * signs @ right
    scale = (
        float(singular_values @ signs / (np.square(centred).sum() or 1.0)) if with_scale else 1.0
    )
    return scale, rigid(rotation, target.mean(axis=0) - scale * rotation @ source.mean(axis=0))


def is_rotation(matrices: np.ndarray) -> np.ndarray:
    """Return whether each of [..., 3, 3] is a rotation, allowing for rounding to a few digits."""
    with np.errstate(over="ignore", invalid="ignore"):
        error = np.abs(matrices @ matrices.swapaxes(-1, -2) - np.eye(3)).max(axis=(-1, -2))
        return (error < 0.03) & (np.linalg.det(matrices) > 0)
