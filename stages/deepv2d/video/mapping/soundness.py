"""Checking a solved path against the tracks that it was solved from."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from graphkit.stages.deepv2d.video.tracking.initialisation import (
    MIRROR_POINTS,
    mirror_margin,
    triangulate,
)
from graphkit.stages.deepv2d.video.tracking.keyframes import KeyframePath, KeyframeView, Step
from graphkit.stages.deepv2d.video.tracking.tracks import LensTracks

#: An observation fits if it is off by at most this many pixels, plus this share of how far it has
#: moved, which allows for a rolling shutter.
_NOISE, _SKEW = 0.7, 0.015
#: The share of observations that must fit at each step, and at most of the steps around it. Where
#: fewer do, the view holds several motions, or the solution is wrong. Before the lens and the loops
#: are solved, less is asked.
ROUGH_SHARES, FINAL_SHARES = (0.3, 0.3), (0.5, 0.7)
_AROUND = 5  # steps
_FEWEST_INLIERS = 15
#: This many points must be seen both before and after a keyframe, to carry the scale across it.
_FEWEST_CARRYING = 8
#: The mirror image of a window of this many steps must fit this many times worse.
_MIRROR_STEPS, _LEAST_MARGIN = 10, 1.2


def sound_steps(
    path: KeyframePath, views: Sequence[KeyframeView], least: tuple[float, float]
) -> np.ndarray:
    """Return whether each step [K - 1] of `path` can be trusted, given its keyframes' `views`.

    `least` is `ROUGH_SHARES` or `FINAL_SHARES`.
    """
    sound, moves = path.steps != Step.CUT, np.flatnonzero(path.steps == Step.MOVE)
    shares = np.array([_fitting_shares(views[place], place) for place in moves.tolist()])
    for run in np.unique(path.runs[moves]):
        own = path.runs[moves] == run
        usual = ndimage.median_filter(shares[own, 1], min(_AROUND, own.sum()))
        sound[moves[own]] = (shares[own].min(1) >= least[0]) & (usual >= least[1])
    return sound


def _fitting_shares(view: KeyframeView, place: int) -> tuple[float, float]:
    """Return the shares of a keyframe's observations that fit: in the next one, and in those near.

    `place` is its index. Both are 0 if too few points tie the next keyframe to this one, in its
    pose or in its scale.
    """
    points, seen = view.points, view.points.observations
    travel = np.linalg.norm(seen.pixels - points.pixels[seen.point], axis=1)
    fits = points.errors() < _NOISE + _SKEW * travel
    offsets = np.append(0, view.others - place)[seen.frame]
    carrying = np.intersect1d(*(seen.point[fits & side] for side in (offsets < 0, offsets > 0)))
    loses_scale = view.others.min() < place and len(carrying) < _FEWEST_CARRYING
    if loses_scale or fits[offsets == 1].sum() < _FEWEST_INLIERS:
        return 0.0, 0.0
    return fits[offsets == 1].mean(), fits[np.abs(offsets) <= 2].mean()


def unambiguous_steps(tracks: LensTracks, path: KeyframePath) -> np.ndarray:
    """Return whether each step [K - 1] lies in a window whose mirror image fits clearly worse."""
    clear = path.steps != Step.MOVE
    for run in np.flatnonzero(np.bincount(path.runs) > 1):
        places = np.flatnonzero(path.runs == run)
        count = -(-(len(places) - 1) // _MIRROR_STEPS)
        for first in np.linspace(0, max(len(places) - 1 - _MIRROR_STEPS, 0), count).astype(int):
            window = places[first : first + _MIRROR_STEPS + 1]
            bundle = tracks.window_bundle(path.frames[window].tolist())[0].thinned(MIRROR_POINTS)
            bundle = triangulate(replace(bundle, poses=path.poses[window]))
            margin = mirror_margin(bundle)
            clear[window[:-1]] |= margin > _LEAST_MARGIN
    return clear


def pieces(path: KeyframePath, views: Sequence[KeyframeView], sound: np.ndarray) -> np.ndarray:
    """Number the keyframes [K] by the stretch of `sound` steps [K - 1] that they belong to.

    No scale is carried through a turn on the spot, so a stretch ends where depth comes back.
    """
    starts, had_depth = ~sound, False
    has_depth = [view.distances is not None for view in views]
    for place, step in enumerate(path.steps):
        had_depth = sound[place] and (had_depth or has_depth[place])
        if had_depth and has_depth[place + 1] and (step == Step.TURN or not has_depth[place]):
            starts[place], had_depth = True, False
    return np.append(0, starts.cumsum())
