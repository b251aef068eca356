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
    """Convert poses [N, 4, 4] to another frame on the vehicle, given `old_to_new` [4, 4].

    The world's axes are converted too, so that the identity pose stays the identity.
    """
    return old_to_new @ poses @ np.linalg.inv(old_to_new)


def from_first(poses: np.ndarray) -> np.ndarray:
    """Return poses [N, 4, 4] relative to the first, which becomes the identity."""
    return np.linalg.inv(poses[0]) @ poses


def steps_between(poses: np.ndarray) -> np.ndarray:
    """Return the relative transforms [N - 1, 4, 4] from each of `poses` [N, 4, 4] to the next."""
    return np.linalg.inv(poses[:-1]) @ poses[1:]


def chain(steps: np.ndarray) -> np.ndarray:
    """Compose steps [N, 4, 4] into poses [N + 1, 4, 4], starting at the identity."""
    return np.array(list(accumulate(steps, np.matmul, initial=np.eye(4))))


def to_motions(steps: np.ndarray) -> np.ndarray:
    """Convert transforms [N, 4, 4] to motions [N, 6]: x, y, z, yaw, pitch, roll.

    Units are metres and radians, and the rotation is Rz(yaw) Ry(pitch) Rx(roll).
    """
    yaw = np.arctan2(steps[:, 1, 0], steps[:, 0, 0])
    pitch = -np.arcsin(steps[:, 2, 0].clip(-1, 1))
    roll = np.arctan2(steps[:, 2, 1], steps[:, 2, 2])
    return np.column_stack([steps[:, :3, 3], yaw, pitch, roll])


def from_motions(motions: np.ndarray) -> np.ndarray:
    """Convert motions [N, 6] (x, y, z, yaw, pitch, roll) to transforms [N, 4, 4].

    Units are metres and radians, and the rotation is Rz(yaw) Ry(pitch) Rx(roll).
    """
    motions = motions.astype(np.float64)
    return rigid(Rotation.from_euler("ZYX", motions[:, 3:]).as_matrix(), motions[:, :3])


def to_pose_vectors(poses: np.ndarray) -> np.ndarray:
    """Convert poses [N, 4, 4] to vectors [N, 7]: x, y, z, qw, qx, qy, qz, with qw >= 0."""
    quaternions = Rotation.from_matrix(poses[:, :3, :3]).as_quat(canonical=True)
    return np.column_stack([poses[:, :3, 3], np.roll(quaternions, 1, axis=1)])
