"""Pose algebra in float64 NumPy.

The body frame has x forward, y left and z up. A motion is (x, y, z, yaw, pitch, roll): the next
frame seen from this one, rotated by Rz(yaw) Ry(pitch) Rx(roll). A pose vector is
(x, y, z, qw, qx, qy, qz), body to world. Units are metres and radians.
"""

from itertools import accumulate

import numpy as np
from scipy.spatial.transform import Rotation

from graphkit.geometry import rigid

GRAVITY = 9.80665


def change_frame(poses: np.ndarray, old_to_new: np.ndarray) -> np.ndarray:
    """The poses [N, 4, 4] of another frame on the same vehicle."""
    return old_to_new @ poses @ np.linalg.inv(old_to_new)


def from_first(poses: np.ndarray) -> np.ndarray:
    """[N, 4, 4] relative to the first."""
    return np.linalg.inv(poses[0]) @ poses


def steps_between(poses: np.ndarray) -> np.ndarray:
    """[N, 4, 4] poses to the [N - 1, 4, 4] steps that lead from each to the next."""
    return np.linalg.inv(poses[:-1]) @ poses[1:]


def chain(steps: np.ndarray) -> np.ndarray:
    """[N, 4, 4] steps to [N + 1, 4, 4] poses, starting at the identity."""
    return np.array(list(accumulate(steps, np.matmul, initial=np.eye(4))))


def to_motions(steps: np.ndarray) -> np.ndarray:
    """[N, 4, 4] to [N, 6]."""
    yaw = np.arctan2(steps[:, 1, 0], steps[:, 0, 0])
    pitch = -np.arcsin(steps[:, 2, 0].clip(-1, 1))
    roll = np.arctan2(steps[:, 2, 1], steps[:, 2, 2])
    return np.column_stack([steps[:, :3, 3], yaw, pitch, roll])


def from_motions(motions: np.ndarray) -> np.ndarray:
    """[N, 6] to [N, 4, 4]."""
    motions = motions.astype(np.float64)
    return rigid(Rotation.from_euler("ZYX", motions[:, 3:]).as_matrix(), motions[:, :3])


def to_pose_vectors(poses: np.ndarray) -> np.ndarray:
    """[N, 4, 4] to [N, 7], with qw >= 0."""
    quaternions = Rotation.from_matrix(poses[:, :3, :3]).as_quat(canonical=True)
    return np.column_stack([poses[:, :3, 3], np.roll(quaternions, 1, axis=1)])
