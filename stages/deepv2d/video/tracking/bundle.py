"""Bundle adjustment: the poses and depths that best explain where features were seen.

A point lies on the ray through its pixel in its host frame, at an inverse depth. That stays
well-behaved without parallax, when the depth is unknown. Poses are world to camera.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.spatial.transform import Rotation

from graphkit.geometry import rigid

#: In pixels: an error of this size has half the weight of a small one.
_TOLERANCE = 1.0
#: Pixels of error that a change by the median inverse depth is worth.
_DEPTH_PRIOR = 0.3
_AGREES = 2.0  # pixels: a sighting with a greater error is a false match
#: A pose that fewer sightings agree with, in number or as a share, is not believed.
_FEWEST_AGREEING, _LEAST_SHARE = 12, 0.3
_FURTHEST = 0.02  # of the median inverse depth
_BEHIND = 100.0  # pixels: the error of a point behind a camera


class Sightings(NamedTuple):
    """S times that a point was seen in a frame other than its host."""

    frame: np.ndarray  # [S]
    point: np.ndarray  # [S]
    pixels: np.ndarray  # [S, 2]


@dataclass(frozen=True)
class Bundle:
    intrinsics: np.ndarray  # fx, fy, cx, cy
    poses: np.ndarray  # [F, 4, 4]
    host: np.ndarray  # [P]
    pixels: np.ndarray  # [P, 2], in the host
    whitening: np.ndarray  # [P, 2, 2]
    inverse_depth: np.ndarray  # [P], in the host
    seen: Sightings

    def rays(self) -> np.ndarray:
        """[P, 3], with a depth of 1."""
        sideways = (self.pixels - self.intrinsics[2:]) / self.intrinsics[:2]
        return np.column_stack([sideways, np.ones(len(sideways))])

    def motions(self) -> np.ndarray:
        """[S, 4, 4] from each sighting's host to its frame."""
        pairs = self.poses[:, None] @ np.linalg.inv(self.poses)
        return pairs[self.seen.frame, self.host[self.seen.point]]

    def errors(self) -> np.ndarray:
        """[S] in pixels."""
        return np.linalg.norm(_Fit(self).residuals, axis=1)

    def support(self) -> np.ndarray:
        """[P]: how many sightings agree with each point."""
        return np.bincount(self.seen.point, self.errors() < _AGREES, len(self.host))

    def is_believed(self) -> np.ndarray:
        """[F]: whether enough of each frame's sightings agree with its pose."""
        frames, count = self.seen.frame, len(self.poses)
        agreeing, seen = (np.bincount(frames, w, count) for w in (self.errors() < _AGREES, None))
        return agreeing >= np.maximum(_FEWEST_AGREEING, _LEAST_SHARE * seen)

    def shifts(self) -> np.ndarray:
        """[P]: the most pixels that a point's sightings would move, were it twice as far."""
        fit = _Fit(self)
        slopes = np.linalg.norm(fit.derivatives()[2], axis=1) * fit.inverse_depth / 2
        most = np.zeros(len(self.host))
        np.maximum.at(most, self.seen.point, slopes)
        return most

    def with_sightings(self, kept: np.ndarray | slice) -> Self:
        return replace(self, seen=Sightings(*(part[kept] for part in self.seen)))

    def cost(self) -> float:
        return _Fit(self).cost

    def scaled(self, factor: float) -> Self:
        """The same scene, `factor` times as large."""
        poses = rigid(self.poses[:, :3, :3], self.poses[:, :3, 3] * factor)
        return replace(self, poses=poses, inverse_depth=self.inverse_depth / factor)


class _Fit:
    """A bundle's residuals, and what their derivatives are made from."""

    def __init__(self, bundle: Bundle, tolerance: float = _TOLERANCE) -> None:
        self.bundle, point = bundle, bundle.seen.point
        self.motions, self.rays = bundle.motions(), bundle.rays()[point]
        self.inverse_depth = bundle.inverse_depth[point]
        # The point in the frame that saw it, times its inverse depth in the host.
        moved = np.einsum("sij,sj->si", self.motions[:, :3, :3], self.rays)
        self.moved = moved + self.motions[:, :3, 3] * self.inverse_depth[:, None]
        self.ahead = self.moved[:, 2] > 0.1
        self.moved[~self.ahead, 2] = 1
        offsets = self.moved[:, :2] / self.moved[:, 2:] * bundle.intrinsics[:2]
        miss = offsets + bundle.intrinsics[2:] - bundle.seen.pixels
        self.residuals = np.einsum("sij,sj->si", bundle.whitening[point], miss)
        self.residuals[~self.ahead] = _BEHIND
        squares = np.square(self.residuals / tolerance).sum(1)
        self.weights = self.ahead / (1 + squares)  # Cauchy's
        self.cost = tolerance**2 * float(np.log1p(squares).sum())

    def derivatives(self) -> tuple[np.ndarray, ...]:
        """Of the residuals [S, 2]: by the frame's twist, the host's and the inverse depth."""
        bundle, moved, scale = self.bundle, self.moved, self.inverse_depth[:, None, None]
        whitening = bundle.whitening[bundle.seen.point]
        sideways = whitening * (bundle.intrinsics[:2] / moved[:, 2:])[:, None]
        forward = -np.einsum("sij,sj->si", sideways, moved[:, :2] / moved[:, 2:])
        by_moved = np.concatenate([sideways, forward[..., None]], -1)
        by_ray = by_moved @ self.motions[:, :3, :3]
        by_frame = np.concatenate([by_moved * scale, np.cross(moved[:, None], by_moved)], -1)
        by_host = -np.concatenate([by_ray * scale, np.cross(self.rays[:, None], by_ray)], -1)
        by_depth = np.einsum("sij,sj->si", by_moved, self.motions[:, :3, 3])
        return by_frame, by_host, by_depth


def adjust(
    bundle: Bundle,
    free: np.ndarray,
    *,
    depths: bool = True,
    translation: bool = True,
    rounds: int = 12,
    tolerance: float = _TOLERANCE,
) -> Bundle:
    """Levenberg-Marquardt on the poses of the `free` frames, and on what else is asked for.

    Depths are drawn faintly to where they start, which also holds the scale.
    """
    if not len(bundle.seen.point):
        return bundle
    start = bundle.inverse_depth
    stiffness = (_DEPTH_PRIOR / np.median(start)) ** 2
    unknown = np.zeros((len(bundle.poses), 6), bool)
    unknown[free, (0 if translation else 3) :] = True

    def cost(fit: _Fit) -> float:
        return fit.cost + stiffness * float(np.square(fit.bundle.inverse_depth - start).sum())

    fit, damping = _Fit(bundle, tolerance), 1e-4
    for _ in range(rounds):
        cameras, shared, own, camera_slope, point_slope = _normal_equations(fit, unknown)
        own += stiffness
        point_slope += stiffness * (fit.bundle.inverse_depth - start)
        for _ in range(6):
            inverse = depths / (own * (1 + damping))
            reduced = cameras + np.diag(damping * np.diag(cameras) + 1e-6)
            reduced -= (shared.T * inverse) @ shared
            twists = np.zeros(unknown.shape)
            twists[unknown] = np.linalg.solve(
                reduced, (point_slope * inverse) @ shared - camera_slope
            )
            steps = -inverse * (point_slope + shared @ twists[unknown])
            tried = _Fit(_stepped(fit.bundle, twists, steps), tolerance)
            if cost(tried) < cost(fit):
                break
            damping *= 10
        else:
            break
        gain, fit, damping = 1 - cost(tried) / cost(fit), tried, damping / 10
        if gain < 1e-3:
            break
    return fit.bundle


def _normal_equations(fit: _Fit, unknown: np.ndarray) -> tuple[np.ndarray, ...]:
    """Blocks [C, C], [P, C] and the diagonal [P], and slopes [C] and [P], for C camera unknowns."""
    bundle, root = fit.bundle, np.sqrt(fit.weights)[:, None]
    frame, point, _ = bundle.seen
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


def _stepped(bundle: Bundle, twists: np.ndarray, steps: np.ndarray) -> Bundle:
    poses = rigid(Rotation.from_rotvec(twists[:, 3:]).as_matrix(), twists[:, :3]) @ bundle.poses
    inverse = bundle.inverse_depth
    furthest = np.minimum(_FURTHEST * np.median(inverse), inverse)
    return replace(bundle, poses=poses, inverse_depth=np.maximum(inverse + steps, furthest))
