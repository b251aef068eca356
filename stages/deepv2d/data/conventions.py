"""The usual ways in which poses differ from camera to world with x right, y down and z forward."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from graphkit.geometry import BODY_TO_CAMERA, rigid

#: A camera-to-world pose times this goes from OpenGL's axes (y up, z back) to graphkit's, or back.
OPENGL_FLIP = np.diag([1.0, -1, -1, 1])
_MIRROR = np.diag([1.0, -1, 1, 1])


class Convention(NamedTuple):
    """A way to write poses. `description` completes "The poses seem"."""

    #: Returns camera-to-world poses [N, 4, 4] from what was written in their place.
    convert: Callable[[np.ndarray], np.ndarray]
    description: str
    remedy: str


def _with_w_last(cameras: np.ndarray) -> np.ndarray:
    """Correct poses [N, 4, 4] whose quaternions were written w first but read as w last."""
    misread = Rotation.from_matrix(cameras[:, :3, :3]).as_quat()
    return rigid(Rotation.from_quat(misread, scalar_first=True).as_matrix(), cameras[:, :3, 3])


CONVENTIONS = (
    Convention(
        np.linalg.pinv, "inverted", "Pose files are camera-to-world, and records world-to-camera"
    ),
    Convention(
        lambda cameras: cameras @ OPENGL_FLIP,
        "to have OpenGL's axes, y up and z back",
        "Negate each matrix's second and third column",
    ),
    Convention(
        lambda cameras: np.linalg.pinv(cameras) @ OPENGL_FLIP,
        "inverted, with OpenGL's axes",
        "Invert each, then negate its second and third column",
    ),
    Convention(
        lambda cameras: cameras @ BODY_TO_CAMERA.T,
        "to have a robot's axes, x forward and z up",
        "Give the optical frame's, with z forward",
    ),
    Convention(
        lambda cameras: _MIRROR @ cameras @ _MIRROR,
        "left-handed, with y up as in Unity",
        "Negate each matrix's second row and second column",
    ),
    Convention(
        lambda cameras: rigid(cameras[:, :3, :3].swapaxes(1, 2), cameras[:, :3, 3]),
        "to have their rotations transposed",
        "Write each matrix row by row",
    ),
    Convention(_with_w_last, "to have quaternions with w first", "Write qx qy qz qw"),
)
