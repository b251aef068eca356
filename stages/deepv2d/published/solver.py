"""Differentiable Gauss-Newton steps that move projected points towards their targets."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit import Context
from graphkit.geometry.elimination import eliminate
from graphkit.geometry.products import matmul
from graphkit.stages.deepv2d.geometry import se3
from graphkit.stages.deepv2d.geometry.camera import Camera, Projection, in_front
from graphkit.stages.deepv2d.published.options import MotionOptions
from graphkit.stages.deepv2d.published.views import Views

_MIN_JACOBIAN_DEPTH = 0.11
_MAX_ERROR = 250.0  # pixels
_MAX_GRADIENT = 1e-3
_FOCAL_DAMPING, _FOCAL_RELATIVE_DAMPING = 100.0, 1e-3


class Matches(NamedTuple):
    """Where each edge's points should land, and how much each coordinate counts: [B, E, 2, P]."""

    pixels: tf.Tensor
    weights: tf.Tensor


@tf.custom_gradient
def drop_large_gradients(x: tf.Tensor) -> Any:
    """Return `x` unchanged, and zero the elements of its gradient that are NaN or beyond ±1e-3."""
    return tf.identity(x), lambda dy: tf.where_v2(tf.abs(dy) <= _MAX_GRADIENT, dy, 0.0)


def edge_step(
    context: Context,
    options: MotionOptions,
    camera: Camera,
    projected: Projection,
    matches: Matches,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Take one Gauss-Newton step for each edge separately, moving `projected` towards `matches`.

    Returns the motion [B, E, 4, 4] to apply on the left, and the number of failed solves.
    """
    hessian, gradient = _normal_equations(camera, projected, matches, [])
    damped = _damp(hessian, [options.relative_damping] * 6, _twist_damping(options))
    step, failed = solve(context, damped, gradient)
    return se3.exp(step), failed


def joint_step(
    context: Context,
    options: MotionOptions,
    views: Views,
    poses: tf.Tensor,
    camera: Camera,
    points: tf.Tensor,
    projected: Projection,
    matches: Matches,
    hold_keyframe: bool,
) -> tuple[tf.Tensor, Camera, tf.Tensor]:
    """Take one Gauss-Newton step on all `poses` [B, N, 4, 4], moving `projected` to `matches`.

    `projected` is the projection of `points` [B, E or 1, 4, P]. The focal length is solved too if
    uncalibrated, and `hold_keyframe` fixes the first pose. Returns the new poses, the new camera
    and the number of failed solves.
    """
    batch, frames = poses.shape[:2]
    relative = views.relative(poses)
    focal_rows = [] if options.calibrated else _focal_jacobian(camera, relative, points, projected)
    squared_error = tf.reduce_sum(tf.square(matches.pixels - projected.pixels), 2, keepdims=True)
    near = tf.cast(squared_error < _MAX_ERROR**2, tf.float32)
    hessian, gradient = _normal_equations(
        camera, projected, Matches(matches.pixels, matches.weights * near), focal_rows
    )

    # Each edge's own twist (and focal step) is a linear function of all the unknowns.
    extra = 0 if options.calibrated else 1
    first = 6 if hold_keyframe else 0
    unknowns = np.eye(6 * frames + extra, dtype=np.float32)[:, first:]
    twists = unknowns[: 6 * frames].reshape(frames, 6, -1)
    direct = np.array([[*twists[frame], *unknowns[6 * frames :]] for frame in views.targets])
    through_source = matmul(se3.adjoint(relative), twists[views.sources])
    chain = direct - tf.pad(through_source, [[0, 0], [0, 0], [0, extra], [0, 0]])

    def sum_over_edges(per_edge: tf.Tensor) -> tf.Tensor:
        left = tf.reshape(chain, [batch, -1, chain.shape[-1]])
        right = tf.reshape(per_edge, [batch, -1, per_edge.shape[-1]])
        return matmul(left, right, transpose_a=True)

    free = 6 * frames - first
    damped = _damp(
        sum_over_edges(matmul(hessian, chain)),
        [options.relative_damping] * free + [_FOCAL_RELATIVE_DAMPING] * extra,
        _twist_damping(options) * (free // 6) + [_FOCAL_DAMPING] * extra,
    )
    step, failed = solve(context, damped, sum_over_edges(gradient))
    twist = tf.reshape(tf.pad(step[:, :free], [[0, 0], [first, 0]]), [batch, frames, 6])
    if extra:
        zoom = tf.exp(tf.reshape(step[:, free:], [batch, 1, 1, 1]))
        camera = Camera(camera.focal * zoom, camera.centre)
    return matmul(se3.exp(twist), poses), camera, failed


def solve(context: Context, matrix: tf.Tensor, vector: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Solve `matrix` [..., n, n] x = `vector` [..., n, 1], and clip each entry of x to ±1.

    Returns x [..., n] and the number of failed systems. One whose matrix is not positive definite,
    or not finite, fails and gives no step.
    """
    if context.portable:
        solution = eliminate(matrix, vector)
        finite = tf.abs(solution) < np.finfo(np.float32).max
        solution, finite = tf.where_v2(finite, solution, 0.0), tf.cast(finite, tf.float32)
    else:
        solution, finite = _cholesky_solve(matrix, vector)
    failed = tf.reduce_sum(1.0 - tf.reduce_min(tf.stop_gradient(finite), [-2, -1]))
    return tf.clip_by_value(tf.squeeze(solution, -1), -1.0, 1.0), failed


def _normal_equations(
    camera: Camera, projected: Projection, matches: Matches, extra_rows: list[tf.Tensor]
) -> list[tf.Tensor]:
    """Return JᵀQJ [B, E, n, n] and JᵀQe [B, E, n, 1], for a twist and any further unknowns.

    `extra_rows` has the Jacobian [B, E, 2, P] of each further unknown. Errors are taken in
    normalised coordinates and the focal length moves into the weights, which leaves the Jacobian a
    handful of products.
    """
    x, y = tf.split(projected.normalised, 2, 2)
    near = projected.inverse_depth
    zero, xy, away = tf.zeros_like(x), x * y, -near
    # fmt: off
    jacobian = [
        near,                zero,
        zero,                near,
        x * away,            y * away,
        -xy,                 -1.0 - tf.square(y),
        1.0 + tf.square(x),  xy,
        -y,                  x,
    ]
    # fmt: on
    error = (matches.pixels - projected.pixels) / camera.focal
    weights = matches.weights * (in_front(projected.depth, _MIN_JACOBIAN_DEPTH) * camera.focal**2)
    batch, edges, _, points = error.shape
    rows = tf.reshape(tf.concat([*jacobian, *extra_rows, error], 2), [batch, edges, -1, 2 * points])
    weighted = rows * tf.reshape(weights, [batch, edges, 1, 2 * points])
    products = matmul(weighted, rows, transpose_b=True)[:, :, :-1]
    return tf.split(products, [products.shape[2], 1], 3)


def _focal_jacobian(
    camera: Camera, relative: tf.Tensor, points: tf.Tensor, projected: Projection
) -> list[tf.Tensor]:
    """Return, in a list, the Jacobian [B, E, 2, P] of normalised positions by log focal length.

    It includes the focal length's effect on both back-projection and projection. `relative`
    [B, E, 4, 4] are the edges' motions. `points` are in the source cameras, before those motions,
    and `projected` is their projection after them.
    """
    moved = matmul(relative[:, :, :3, :2], -points[:, :, :2] / camera.focal)
    sideways, forwards = tf.split(moved, [2, 1], 2)
    lifting = projected.inverse_depth * (sideways - projected.normalised * forwards)
    mean_focal = tf.reduce_mean(camera.focal, 2, keepdims=True)
    return [mean_focal * (projected.normalised / camera.focal + lifting)]


def _twist_damping(options: MotionOptions) -> list[float]:
    return [options.damping] * 3 + [options.damping + options.rotation_damping] * 3


def _damp(matrix: tf.Tensor, relative: list[float], absolute: list[float]) -> tf.Tensor:
    """Multiply the diagonal of `matrix` by 1 + `relative`, and add `absolute` to it.

    `matrix` is [..., n, n], and each list has one value for each of the n diagonal entries.
    """
    gain, offset = (np.diag(values).astype(np.float32) for values in (relative, absolute))
    return matrix * (1.0 + gain) + offset


@tf.custom_gradient
def _cholesky_solve(matrix: tf.Tensor, vector: tf.Tensor) -> Any:
    """Solve `matrix` x = `vector` in float64. Return float32 x, and a mask of 1 where it is finite.

    `matrix` [..., n, n] is positive definite. `vector`, x and the mask are [..., n, 1]. Other
    entries of x are 0. The gradient reuses the Cholesky factor, where TensorFlow's would
    differentiate it.
    """
    factor = tf.linalg.cholesky(tf.cast(matrix, tf.float64))

    def divide(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        result = tf.cast(tf.linalg.cholesky_solve(factor, tf.cast(values, tf.float64)), tf.float32)
        finite = tf.is_finite(result)
        return tf.where_v2(finite, result, 0.0), finite

    solution, finite = divide(vector)

    def gradient(dy: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        d_vector = divide(dy)[0]
        return -d_vector * tf.linalg.matrix_transpose(solution), d_vector

    return (solution, tf.cast(finite, tf.float32)), gradient
