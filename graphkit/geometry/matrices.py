"""Rotations and rigid motions as NumPy matrices, for readers and metrics."""

import numpy as np

#: [3, 3, 3]: the matrices of the cross product with x, y and z.
CROSS = np.cross(np.eye(3)[:, None], np.eye(3)).transpose(0, 2, 1).astype(np.float32)
#: From x forward, y left, z up (a vehicle, a LiDAR) to a camera's x right, y down, z forward.
BODY_TO_CAMERA = np.array([[0.0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])


def homogeneous(matrix: np.ndarray) -> np.ndarray:
    """Pad [..., 3, 3] or [..., 3, 4] to [..., 4, 4]."""
    padded = np.broadcast_to(np.eye(4), (*matrix.shape[:-2], 4, 4)).copy()
    padded[..., :3, : matrix.shape[-1]] = matrix
    return padded


def rigid(rotations: np.ndarray, translations: np.ndarray) -> np.ndarray:
    """[..., 3, 3] and [..., 3] to [..., 4, 4]."""
    return homogeneous(np.concatenate([rotations, translations[..., None]], axis=-1))


def fit_similarity(
    source: np.ndarray, target: np.ndarray, with_scale: bool = True
) -> tuple[float, np.ndarray]:
    """The scale and then the motion [4, 4] that bring points [N, 3] nearest to others.

    By Umeyama's method (1991). Points that all coincide get a scale of 0.
    """
    spread = source - source.mean(axis=0)
    left, strengths, right = np.linalg.svd((target - target.mean(axis=0)).T @ spread)
    signs = np.array([1, 1, np.sign(np.linalg.det(left @ right))])
    rotation = left * signs @ right
    scale = float(strengths @ signs / (np.square(spread).sum() or 1.0)) if with_scale else 1.0
    return scale, rigid(rotation, target.mean(axis=0) - scale * rotation @ source.mean(axis=0))


def is_rotation(matrices: np.ndarray) -> np.ndarray:
    """Whether each [..., 3, 3] is a rotation, allowing for having been printed to few digits."""
    with np.errstate(over="ignore", invalid="ignore"):
        error = np.abs(matrices @ matrices.swapaxes(-1, -2) - np.eye(3)).max(axis=(-1, -2))
        return (error < 0.03) & (np.linalg.det(matrices) > 0)
