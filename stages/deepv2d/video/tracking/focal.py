"""Estimating the focal length, for frames that come without intrinsics."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphkit import warn
from graphkit.data import spread
from graphkit.stages.deepv2d.video.tracking.bundle import Bundle, adjust
from graphkit.stages.deepv2d.video.tracking.initialisation import (
    solve_from_scratch,
    turn_difference,
)
from graphkit.stages.deepv2d.video.tracking.odometry import first_window
from graphkit.stages.deepv2d.video.tracking.tracks import LensTracks

_DEFAULT_FOCAL = 0.85  # times the longer side: a phone's main camera, or a webcam
#: Four coarse steps reach from 0.35 to 2.1 times the longer side: 110 to 27 degrees across.
_COARSE, _FINE, _STEPS = 1.25, 1.045, 4
#: For a long lens they start from this many times the usual length, and reach to 7 degrees across.
_LONG = 4.0
_RULED_OUT = 0.8  # the usual focal length is, if another one has this share of its cost
_RIVAL_GAIN = 0.05  # one that lowers the cost by this share puts it in doubt
_WINDOWS, _POINTS = 5, 400
#: A focal length that is wrong by a coarse step must raise the cost by this share, and this much.
_CLEAR_SHARE, _CLEAR_COST = 0.01, 10.0


def default_intrinsics(size: tuple[int, int]) -> np.ndarray:
    """Return fx, fy, cx, cy of a typical phone or webcam, for frames of `size` (H, W)."""
    height, width = size
    return np.array([_DEFAULT_FOCAL * max(size)] * 2 + [(width - 1) / 2, (height - 1) / 2])


def sample_windows(tracks: LensTracks) -> list[Bundle]:
    """Return a few solved bundles, each a window of keyframes, from all over a video."""
    starts = [
        (shot, first) for shot in tracks.raw.shots for first in range(0, max(len(shot) - 4, 1), 4)
    ]
    chosen = (starts[index] for index in spread(len(starts), _WINDOWS))
    windows = (first_window(tracks, shot[first:]) for shot, first in chosen)
    return [solve_from_scratch(window.thinned(_POINTS)) for window in windows]


def estimate_intrinsics(
    windows: Sequence[Bundle], default: np.ndarray, source: object
) -> np.ndarray:
    """Return `best_intrinsics`. If there are none, warn about `source` and return `default`.

    The `windows` must have been solved with the intrinsics `default`.
    """
    if (found := best_intrinsics(windows).intrinsics) is None:
        warn(unknown_focal_warning(source))
        return default
    return found


def unknown_focal_warning(source: object) -> str:
    return (
        f"The motion in {source} does not show the focal length, so a usual one is assumed, "
        "and shapes may be stretched. Give the intrinsics if you have them."
    )


class FocalEstimate(NamedTuple):
    #: fx, fy, cx, cy. None if no focal length fits clearly better than the others.
    intrinsics: np.ndarray | None
    #: If there is none: the radians by which the windows' rotations depend on the choice.
    turn_spread: float = 0.0


def best_intrinsics(windows: Sequence[Bundle]) -> FocalEstimate:
    """Find the focal length that best fits the solved bundles `windows`."""
    costs, solved = _cost_curve(windows, _COARSE)
    tried = list(zip(costs, solved, strict=True))
    usual = costs[_STEPS]
    if costs.argmin() > _STEPS + 1 or not _is_clear(costs):
        # Windows that were solved with far too short a focal length do not recover by small steps.
        longer = [replace(each, intrinsics=_zoomed(each.intrinsics, _LONG)) for each in windows]
        long_costs, long_solved = _cost_curve(list(map(solve_from_scratch, longer)), _COARSE)
        tried += zip(long_costs, long_solved, strict=True)
        if long_costs.min() < (1 - _CLEAR_SHARE) * costs.min() - _CLEAR_COST:
            costs, solved = long_costs, long_solved
    best = int(costs.argmin())
    if not _is_clear(costs) and costs[best] > _RULED_OUT * usual - _CLEAR_COST:
        rivals = [bundles for cost, bundles in tried if cost < (1 - _RIVAL_GAIN) * usual]
        pairs = (pair for bundles in rivals for pair in zip(windows, bundles, strict=True))
        return FocalEstimate(None, max((turn_difference(*pair) for pair in pairs), default=0.0))
    costs, solved = _cost_curve(solved[best], _FINE)
    best = int(costs[1:-1].argmin()) + 1
    lower, least, higher = costs[best - 1 : best + 2]
    between = np.clip((lower - higher) / (2 * max(lower + higher - 2 * least, 1e-9)), -1, 1)
    return FocalEstimate(_zoomed(solved[best][0].intrinsics, _FINE**between))


def _is_clear(costs: np.ndarray) -> bool:
    """Return whether a curve from `_cost_curve` rises clearly on both sides of its minimum."""
    best = int(costs.argmin())
    margin = _CLEAR_SHARE * costs[best] + _CLEAR_COST
    return 0 < best < 2 * _STEPS and costs[[best - 1, best + 1]].mean() >= costs[best] + margin


def _cost_curve(windows: Sequence[Bundle], step: float) -> tuple[np.ndarray, list[list[Bundle]]]:
    """Solve `windows` again with the focal length times `step` ** k, for k within ±`_STEPS`.

    Returns the total cost and the solved windows for each k, the shortest focal length first.
    """

    def stepped(bundle: Bundle, factor: float) -> Bundle:
        free = np.arange(1, len(bundle.poses))
        bundle = replace(bundle, intrinsics=_zoomed(bundle.intrinsics, factor))
        return adjust(adjust(bundle, free, tolerance=5, rounds=2), free, rounds=6)

    solved = [[stepped(window, 1) for window in windows]]
    for _ in range(_STEPS):
        shorter = [stepped(window, 1 / step) for window in solved[0]]
        solved = [shorter, *solved, [stepped(window, step) for window in solved[-1]]]
    return np.array([sum(map(Bundle.cost, each)) for each in solved]), solved


def _zoomed(intrinsics: np.ndarray, factor: float) -> np.ndarray:
    return intrinsics * [factor, factor, 1, 1]
