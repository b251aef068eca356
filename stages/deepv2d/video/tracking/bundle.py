"""Bundle adjustment: the poses and depths that best explain where features were observed.

Each point is stored as a pixel and an inverse depth in one frame, its host. That stays well-behaved
without parallax, when the depth is unknown. Poses are world to camera.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.spatial.transform import Rotation

from graphkit.geometry import rigid

#: In pixels: an error of this size has half the weight of a small one.
_TOLERANCE = 1.0
#: The depth prior's strength: a change by the median inverse depth costs this many pixels of error.
_DEPTH_PRIOR = 0.3
_INLIER_ERROR = 2.0  # pixels: an observation with a greater error is an outlier
#: A pose is trusted if its frame has this many inliers, and this share of its observations are.
_MIN_INLIERS, _MIN_INLIER_SHARE = 12, 0.3
_FURTHEST = 0.02  # the least inverse depth that a step may reach, as a share of the median
_BEHIND = 100.0  # pixels: the error of a point behind a camera


class Observations(NamedTuple):
    """S observations, each of one point in a frame other than its host."""

    frame: np.ndarray  # [S], indices into the bundle's poses
    point: np.ndarray  # [S], indices into its points
    pixels: np.ndarray  # [S, 2]


@dataclass(frozen=True)
class Bundle:
    """A bundle adjustment problem and its current estimate: F frames, P points, S observations."""

    intrinsics: np.ndarray  # fx, fy, cx, cy
    poses: np.ndarray  # [F, 4, 4]
    host: np.ndarray  # [P], the index of each point's host frame
    pixels: np.ndarray  # [P, 2], in the host
    whitening: np.ndarray  # [P, 2, 2], as in `Features`
    inverse_depth: np.ndarray  # [P], in the host
    observations: Observations

    def rays(self) -> np.ndarray:
        """Return each point's ray [P, 3] in its host's camera, scaled to a depth of 1."""
        sideways = (self.pixels - self.intrinsics[2:]) / self.intrinsics[:2]
        return np.column_stack([sideways, np.ones(len(sideways))])

    def motions(self) -> np.ndarray:
        """Return the transforms [S, 4, 4] from each observation's host to its frame."""
        frame, host = self.observations.frame, self.host[self.observations.point]
        inverses = np.linalg.inv(self.poses)
        if len(self.poses) ** 2 > len(frame):
            return self.poses[frame] @ inverses[host]
        pairs = (self.poses[:, None] @ inverses).reshape(-1, 4, 4)
        return pairs.take(frame * len(self.poses) + host, 0)

    def world(self) -> np.ndarray:
        """Return the points [P, 3] in world coordinates."""
        poses, own = self.poses[self.host], self.rays() / self.inverse_depth[:, None]
        return np.einsum("pji,pj->pi", poses[:, :3, :3], own - poses[:, :3, 3])

    def inliers(self) -> np.ndarray:
        """Return whether each observation [S] is an inlier."""
        return self.errors() < _INLIER_ERROR

    def errors(self) -> np.ndarray:
        """Return each observation's whitened reprojection error [S], in pixels."""
        return np.linalg.norm(Fit(self).residuals, axis=1)

    def inlier_counts(self) -> np.ndarray:
        """Return the number of inliers [P] among each point's observations."""
        return np.bincount(self.observations.point, self.inliers(), len(self.host))

    def has_enough_inliers(self) -> np.ndarray:
        """Return whether each frame [F] has enough inliers for its pose to be trusted."""
        frames, count = self.observations.frame, len(self.poses)
        inliers, total = (np.bincount(frames, w, count) for w in (self.inliers(), None))
        return inliers >= np.maximum(_MIN_INLIERS, _MIN_INLIER_SHARE * total)

    def depth_sensitivity(self) -> np.ndarray:
        """Return the most pixels [P] that each point's observations move if its depth doubles."""
        fit = Fit(self)
        shifts = np.linalg.norm(fit.by_depth(), axis=1) * fit.inverse_depth / 2
        most = np.zeros(len(self.host))
        np.maximum.at(most, self.observations.point, shifts)
        return most

    def with_observations(self, kept: np.ndarray | slice) -> Self:
        """Return a copy with only the observations that the mask or slice `kept` selects."""
        return replace(self, observations=Observations(*(part[kept] for part in self.observations)))

    def some_points(self, most: int) -> np.ndarray:
        """Return the indices of at `most` that many observed points, evenly spread."""
        observed = np.unique(self.observations.point)
        return observed[:: -(-len(observed) // most) or 1]

    def with_points(self, kept: np.ndarray) -> Self:
        """Return a copy with only the points whose rising indices are `kept`."""
        seen = self.with_observations(np.isin(self.observations.point, kept)).observations
        return replace(
            self,
            host=self.host[kept],
            pixels=self.pixels[kept],
            whitening=self.whitening[kept],
            inverse_depth=self.inverse_depth[kept],
            observations=seen._replace(point=np.searchsorted(kept, seen.point)),
        )

    def thinned(self, most: int) -> Self:
        """Return a copy with at `most` that many points."""
        return self.with_points(self.some_points(most))

    def cost(self) -> float:
        """Return the total Cauchy loss of the reprojection errors."""
        return Fit(self).cost

    def scaled(self, factor: float) -> Self:
        """Return the same scene with all lengths multiplied by `factor`."""
        poses = rigid(self.poses[:, :3, :3], self.poses[:, :3, 3] * factor)
        return replace(self, poses=poses, inverse_depth=self.inverse_depth / factor)


class Fit:
    """A bundle's residuals, robust weights and cost. `tolerance` is the Cauchy scale in pixels."""

    def __init__(self, bundle: Bundle, tolerance: float = _TOLERANCE) -> None:
        self.bundle, point = bundle, bundle.observations.point
        self.motions, self.rays = bundle.motions(), bundle.rays().take(point, 0)
        self.inverse_depth = bundle.inverse_depth[point]
        self._whitening = bundle.whitening.take(point, 0)
        # The point in the frame that saw it, times its inverse depth in the host.
        moved = np.einsum("sij,sj->si", self.motions[:, :3, :3], self.rays)
        self.moved = moved + self.motions[:, :3, 3] * self.inverse_depth[:, None]
        self.ahead = self.moved[:, 2] > 0.1
        self.moved[~self.ahead, 2] = 1
        offsets = self.moved[:, :2] / self.moved[:, 2:] * bundle.intrinsics[:2]
        miss = offsets + bundle.intrinsics[2:] - bundle.observations.pixels
        self.residuals = np.einsum("sij,sj->si", self._whitening, miss)
        self.residuals[~self.ahead] = _BEHIND
        squares = np.square(self.residuals / tolerance).sum(1)
        self.weights = self.ahead / (1 + squares)  # those of the Cauchy loss
        self.cost = tolerance**2 * float(np.log1p(squares).sum())

    def derivatives(self) -> tuple[np.ndarray, ...]:
        """Return the Jacobians of the residuals [S, 2].

        They are by the observing frame's twist [S, 2, 6], by the host's twist [S, 2, 6], and by the
        point's inverse depth [S, 2]. A twist has its translation first, and then its rotation.
        """
        moved, scale, by_moved = self.moved, self.inverse_depth[:, None, None], self._by_moved
        by_ray = by_moved @ self.motions[:, :3, :3]
        by_frame = np.concatenate([by_moved * scale, np.cross(moved[:, None], by_moved)], -1)
        by_host = -np.concatenate([by_ray * scale, np.cross(self.rays[:, None], by_ray)], -1)
        return by_frame, by_host, self.by_depth()

    def by_depth(self) -> np.ndarray:
        """Return only the last of the `derivatives`, which is much quicker."""
        return np.einsum("sij,sj->si", self._by_moved, self.motions[:, :3, 3])

    @cached_property
    def _by_moved(self) -> np.ndarray:
        """The Jacobian [S, 2, 3] of the residuals by `moved`."""
        bundle, moved = self.bundle, self.moved
        sideways = self._whitening * (bundle.intrinsics[:2] / moved[:, 2:])[:, None]
        forward = -np.einsum("sij,sj->si", sideways, moved[:, :2] / moved[:, 2:])
        return np.concatenate([sideways, forward[..., None]], -1)


def adjust(
    bundle: Bundle,
    free: np.ndarray,
    *,
    depths: bool = True,
    translation: bool = True,
    rounds: int = 12,
    tolerance: float = _TOLERANCE,
) -> Bundle:
    """Return `bundle` refined by at most `rounds` steps of Levenberg-Marquardt.

    `free` has the indices of the frames whose poses may change; without `translation` they only
    rotate. `depths` frees the points too, with a weak prior on their starting depths, which also
    fixes the scale. `tolerance` is the scale of the Cauchy loss, in pixels.
    """
    if not len(bundle.observations.point):
        return bundle
    start = bundle.inverse_depth
    stiffness = (_DEPTH_PRIOR / np.median(start)) ** 2
    unknown = np.zeros((len(bundle.poses), 6), bool)
    unknown[free, (0 if translation else 3) :] = True

    def cost(fit: Fit) -> float:
        return fit.cost + stiffness * float(np.square(fit.bundle.inverse_depth - start).sum())

    fit, damping = Fit(bundle, tolerance), 1e-4
    for _ in range(rounds):
        cameras, shared, own, camera_gradient, point_gradient = _normal_equations(fit, unknown)
        own += stiffness
        point_gradient += stiffness * (fit.bundle.inverse_depth - start)
        for _ in range(6):
            inverse = depths / (own * (1 + damping))
            reduced = cameras + np.diag(damping * np.diag(cameras) + 1e-6)
            reduced -= (shared.T * inverse) @ shared
            twists = np.zeros(unknown.shape)
            twists[unknown] = np.linalg.solve(
                reduced, (point_gradient * inverse) @ shared - camera_gradient
            )
            steps = -inverse * (point_gradient + shared @ twists[unknown])
            tried = Fit(stepped(fit.bundle, twists, steps), tolerance)
            if cost(tried) < cost(fit):
                break
            damping *= 10
        else:
            break
        gain, fit, damping = 1 - cost(tried) / cost(fit), tried, damping / 10
        if gain < 1e-3:
            break
    return fit.bundle


def _normal_equations(fit: Fit, unknown: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the normal equations for the C twist entries that the mask `unknown` [F, 6] frees.

    The parts are the camera block [C, C], the point-camera block [P, C], the point block's diagonal
    [P], the camera gradient [C] and the point gradient [P].
    """
    bundle, root = fit.bundle, np.sqrt(fit.weights)[:, None]
    frame, point, _ = bundle.observations
    if not unknown.any():
        by_depth, points = fit.by_depth() * root, len(bundle.host)
        own, gradient = (
            np.bincount(point, np.einsum("si,si->s", by_depth, other), points)
            for other in (by_depth, fit.residuals * root)
        )
        return np.zeros((0, 0)), np.zeros((points, 0)), own, np.zeros(0), gradient
    by_frame, by_host, by_depth = fit.derivatives()
    count, each = len(point), np.arange(len(point))
    # Fixed frames all write to one spare block, so the width follows the free frames alone.
    moves = unknown.any(1)
    block = np.where(moves, np.cumsum(moves) - 1, moves.sum())
    by_pose = np.zeros((count, 2, moves.sum() + 1, 6))
    by_pose[each, :, block[frame]] = by_frame * root[..., None]
    by_pose[each, :, block[bundle.host[point]]] = by_host * root[..., None]
    by_camera = by_pose.reshape(2 * count, -1).take(np.flatnonzero(unknown[moves]), 1)
    by_depth, residuals = (by_depth * root).ravel(), (fit.residuals * root).ravel()
    places = point.repeat(2), np.arange(2 * count)
    by_point = sparse.csr_array((by_depth, places), (len(bundle.host), 2 * count))
    return (
        by_camera.T @ by_camera,
        by_point @ by_camera,
        by_point @ by_depth,
        residuals @ by_camera,
        by_point @ residuals,
    )


def stepped(bundle: Bundle, twists: np.ndarray, steps: np.ndarray) -> Bundle:
    """Return `bundle` with `twists` [F, 6] applied to poses and `steps` [P] to inverse depths.

    A twist is a translation and then a rotation vector in radians, and multiplies its pose on the
    left. The steps are added.
    """
    poses = rigid(Rotation.from_rotvec(twists[:, 3:]).as_matrix(), twists[:, :3]) @ bundle.poses
    inverse = bundle.inverse_depth
    furthest = np.minimum(_FURTHEST * np.median(inverse), inverse)
    return replace(bundle, poses=poses, inverse_depth=np.maximum(inverse + steps, furthest))
