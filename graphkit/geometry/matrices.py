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


def is_rotation(matrices: np.ndarray) -> np.ndarray:
    """Whether each [..., 3, 3] is a rotation, allowing for having been printed to few digits."""
    with np.errstate(over="ignore", invalid="ignore"):
        error = np.abs(matrices @ matrices.swapaxes(-1, -2) - np.eye(3)).max(axis=(-1, -2))
        return (error < 0.03) & (np.linalg.det(matrices) > 0)
