"""Bundle adjustment of any number of frames, together with the lens, on sparse matrices.

The model is that of `tracking.bundle`, whose own solver is dense and suits only windows. COLMAP's
adjuster is not used. It weights all observations alike, which is wrong for edge points. And as it
stores points by x, y and z, those with little parallax slip behind a camera and stall it, which
happens in every drive and pan.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from graphkit.stages.deepv2d.data.lens import Lens
from graphkit.stages.deepv2d.video.tracking.bundle import Bundle, Fit, stepped

#: The lens's parameters are log f, cx, cy, k1 and k2. A sixth pads them to the size of a pose.
#: These changes cost as much as one pixel of error, which holds whatever the motion does not show.
_LENS_PRIOR = np.array([1.0, 2, 2, 0.2, 0.1, 1])
_NUDGE = 1e-4  # the share of those by which derivatives are measured
#: A step that changes an inverse depth by the median costs this many pixels of error.
_DEPTH_DAMPING = 0.3


class Unknowns(NamedTuple):
    """Which parts of the lens may change."""

    intrinsics: bool = False
    distortion: bool = False


class LensBundle(NamedTuple):
    """A bundle whose pixels are as the `lens` shows them, with its distortion."""

    distorted: Bundle
    lens: Lens

    @classmethod
    def of(cls, bundle: Bundle, lens: Lens) -> Self:
        """Wrap a `bundle` whose pixels were undistorted by `lens`."""
        seen = bundle.observations._replace(pixels=lens.distort(bundle.observations.pixels))
        return cls(replace(bundle, pixels=lens.distort(bundle.pixels), observations=seen), lens)

    def pinhole(self) -> Bundle:
        """Return the bundle with its pixels undistorted."""
        bundle, lens = self
        seen = bundle.observations._replace(pixels=lens.undistort(bundle.observations.pixels))
        pixels = lens.undistort(bundle.pixels.astype(float))
        # Errors count in the picture's pixels, or a lens could lower them just by shrinking it.
        k1, k2 = lens.distortion[:2] if lens.distorts else (0, 0)
        radii = np.square((pixels - lens.intrinsics[2:]) / lens.intrinsics[:2]).sum(1)
        whitening = bundle.whitening * (1 + 2 * k1 * radii + 3 * k2 * radii**2)[:, None, None]
        return Bundle(
            lens.intrinsics,
            bundle.poses,
            bundle.host,
            pixels,
            whitening,
            bundle.inverse_depth,
            seen,
        )


def adjust_globally(
    start: LensBundle, unknowns: Unknowns, tolerance: float = 1.0, rounds: int = 20
) -> LensBundle:
    """Refine all depths, all poses but the first, and the `unknowns` of the lens.

    `tolerance` is the scale of the Cauchy loss in pixels, and `rounds` the most steps of
    Levenberg-Marquardt.
    """
    if not len(start.distorted.observations.point):
        return start
    is_free = np.repeat([*unknowns, False], [3, 2, 1])

    def fitted(bundle: Bundle, change: np.ndarray) -> Fit:
        """Fit the poses and depths of `bundle`, with the lens's parameters changed by `change`."""
        if not change.any():
            return Fit(
                replace(pinhole, poses=bundle.poses, inverse_depth=bundle.inverse_depth), tolerance
            )
        return Fit(_updated(start, bundle, change, unknowns).pinhole(), tolerance)

    pinhole, change, damping = start.pinhole(), np.zeros(6), 1e-6
    fit = fitted(pinhole, change)
    cost = fit.cost
    for _ in range(rounds):
        by_lens = np.zeros((*fit.residuals.shape, 6))
        for place in np.flatnonzero(is_free):
            nudged = fitted(fit.bundle, change + _NUDGE * np.eye(6)[place])
            by_lens[..., place] = (
                (nudged.residuals - fit.residuals) / _NUDGE * nudged.ahead[:, None]
            )
        system = _System(fit, by_lens, change)
        for _ in range(5):
            twists, lens_step, depth_steps = system.step(damping)
            tried = fitted(stepped(fit.bundle, twists, depth_steps), change + lens_step)
            if (tried_cost := tried.cost + np.square(change + lens_step).sum()) < cost:
                break
            damping *= 30
        else:
            break
        gain, damping = 1 - tried_cost / cost, max(damping / 10, 1e-9)
        fit, change, cost = tried, change + lens_step, tried_cost
        if gain < 2e-4:
            break
    return _updated(start, fit.bundle, change, unknowns)


def _updated(
    start: LensBundle, bundle: Bundle, change: np.ndarray, unknowns: Unknowns
) -> LensBundle:
    """Return `start` with the poses and depths of `bundle`, and its lens changed by `change` [6].

    `change` is in multiples of `_LENS_PRIOR`.
    """
    zoom, across, down, k1, k2, _ = change * _LENS_PRIOR
    intrinsics = start.lens.intrinsics * np.exp([zoom, zoom, 0, 0]) + [0, 0, across, down]
    distortion = start.lens.distortion
    if unknowns.distortion:
        distortion = np.array([k1, k2, 0, 0]) + (distortion if len(distortion) else 0)
    distorted = replace(start.distorted, poses=bundle.poses, inverse_depth=bundle.inverse_depth)
    return LensBundle(distorted, Lens(intrinsics, distortion))


class _System:
    """The normal equations of `fit`, with the depths eliminated by the Schur complement.

    The unknowns are blocks of six: a twist for each frame, and then the lens. `by_lens` [S, 2, 6]
    is the residuals' Jacobian by the lens, whose parameters have changed by `change` [6] so far.
    """

    def __init__(self, fit: Fit, by_lens: np.ndarray, change: np.ndarray) -> None:
        bundle, root = fit.bundle, np.sqrt(fit.weights)[:, None]
        frame, point, _ = bundle.observations
        by_frame, by_host, by_depth = fit.derivatives()
        count, blocks = len(point), len(bundle.poses) + 1
        parts = [(by_host, bundle.host[point]), (by_frame, frame)]
        if by_lens.any():
            parts.append((by_lens, np.full(count, blocks - 1)))
        values, columns = (np.stack(each, 1) for each in zip(*parts, strict=True))
        values *= root[..., None, None]
        starts = len(parts) * np.arange(count + 1)
        by_camera = sparse.bsr_array(
            (values.reshape(-1, 2, 6), columns.ravel(), starts), (2 * count, 6 * blocks)
        )
        by_depth, residuals = by_depth * root, (fit.residuals * root).ravel()
        by_point = sparse.bsr_array(
            (by_depth[..., None], point, np.arange(count + 1)), (2 * count, len(bundle.host))
        ).T
        own = np.bincount(point, np.square(by_depth).sum(1), len(bundle.host))
        self._own = own + (_DEPTH_DAMPING / np.median(bundle.inverse_depth)) ** 2
        self._cameras, self._shared = by_camera.T @ by_camera, by_point @ by_camera
        self._point_gradient = by_point @ residuals
        self._camera_gradient = residuals @ by_camera
        self._camera_gradient[-6:] += change

    def step(self, damping: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the damped step: twists [F, 6], the lens's change [6], and inverse depths' [P]."""
        shared, inverse = self._shared, 1 / (self._own * (1 + damping))
        scaled = shared.copy()
        scaled.data *= inverse.repeat(np.diff(shared.indptr))[:, None, None]
        extra = damping * self._cameras.diagonal() + 1e-6
        extra[-6:] += 1  # the lens's prior
        reduced = (self._cameras - shared.T @ scaled).tocsc() + sparse.diags_array(extra)
        gradient = self._point_gradient @ scaled - self._camera_gradient
        # The matrix is symmetric and positive definite, so it needs no pivoting. Frame 0 is fixed.
        factors = splu(reduced.tocsc()[6:, 6:], "MMD_AT_PLUS_A", diag_pivot_thresh=0)
        steps = np.append(np.zeros(6), factors.solve(gradient[6:]))
        depth_steps = -inverse * (self._point_gradient + shared @ steps)
        return steps[:-6].reshape(-1, 6), steps[-6:], depth_steps
