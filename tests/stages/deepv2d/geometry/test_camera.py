import numpy as np
import tensorflow as tf
from scipy.spatial.transform import Rotation

from graphkit.stages.deepv2d.geometry.camera import Camera, lift, pixel_grid, project

MATRIX = np.array([[50.0, 0, 3.5], [0, 40, 2.25], [0, 0, 1]])


def warp(depth, pose):
    camera = Camera.from_intrinsics(tf.constant([[50, 40, 3.5, 2.25]]))
    points = lift(
        camera, pixel_grid(*depth.shape), tf.constant(depth.reshape(1, 1, 1, -1), "float32")
    )
    return project(camera, tf.constant(pose[None, None], "float32"), points)


def test_warp_matches_the_camera_matrix_pixel_by_pixel():
    rng = np.random.default_rng(0)
    depth, pose = rng.uniform(1, 5, (4, 6)), np.eye(4)
    pose[:3] = np.c_[Rotation.from_rotvec([0.1, -0.2, 0.3]).as_matrix(), [0.3, -0.1, 0.2]]
    pixels = warp(depth, pose).pixels.numpy().reshape(2, 4, 6)
    for row, column in np.ndindex(4, 6):
        point = np.linalg.solve(MATRIX, [column, row, 1]) * depth[row, column]
        x, y, z = MATRIX @ (pose[:3] @ [*point, 1])
        np.testing.assert_allclose(pixels[:, row, column], [x / z, y / z], atol=1e-4)


def test_a_point_behind_the_camera_is_projected_from_the_near_limit():
    pose = np.eye(4)
    pose[2, 3] = -3
    seen = warp(np.ones((1, 1)), pose)
    np.testing.assert_allclose(seen.depth.numpy().ravel(), [-2])
    np.testing.assert_allclose(seen.pixels.numpy().ravel(), [-35 + 3.5, -22.5 + 2.25], rtol=1e-6)
