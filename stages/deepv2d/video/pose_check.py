"""Whether a user's poses agree with what the frames show, and in which convention they do."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphkit import InputError
from graphkit.data import spread
from graphkit.stages.deepv2d.data.conventions import CONVENTIONS
from graphkit.stages.deepv2d.video.tracking.keyframes import keyframe_view, path_with_poses
from graphkit.stages.deepv2d.video.tracking.tracks import LensTracks

_VIEWS = 6
#: Poses that miss the features by less, in pixels, are as good as the tracker can tell.
_EXACT = 0.3
#: Poses from another instrument may miss by the first figure. Beyond the second, depth is useless.
_GOOD, _USELESS = 3.0, 8.0
_CLEARLY = 2.5  # one convention fits clearly better than another if it misses this many times less


class _Trial(NamedTuple):
    """How well the poses fit in one convention."""

    cameras: np.ndarray  # [F, 4, 4] camera to world
    description: str
    error: float  # pixels: what 70 % of the observations stay below
    depth: float  # the median depth of the features


def checked_cameras(
    tracks: LensTracks, cameras: np.ndarray, file: Path
) -> tuple[np.ndarray, list[str]]:
    """Return the `cameras` [F, 4, 4] of `file` in the convention that fits, and notes for the user.

    They are camera to world, and NaN where a frame has none. Raises `InputError` if no convention
    fits the tracks, or if several do and mean different scales.
    """
    given = _trial(tracks, cameras, "")
    if np.isnan(given.error):
        return cameras, [f"The poses in {file} are unchecked, since no features could be tracked."]
    if given.error < _EXACT:
        return cameras, []
    known, trials = ~np.isnan(cameras).any((1, 2)), []
    for convert, description, _ in CONVENTIONS:
        converted = cameras.copy()
        converted[known] = convert(cameras[known])
        trials.append(_trial(tracks, converted, description))
    least = min(trial.error for trial in trials)
    misses = f"The poses in {file} miss the tracked features by {given.error:.1f} pixels"
    expected = "camera-to-world poses with the axes x right, y down and z forward"
    if least < min(given.error / _CLEARLY, _USELESS):
        # Where the motion does not tell some conventions apart, the more usual one comes first.
        best, *rivals = (trial for trial in trials if trial.error <= 1.2 * least)
        for rival in rivals:
            if abs(rival.depth / best.depth - 1) > 0.05:
                raise InputError(
                    f"{misses}. They seem either {best.description}, or {rival.description}, "
                    f"and the motion does not show which. Give {expected}."
                )
        return best.cameras, [
            f"The poses in {file} seem {best.description}, and were converted. That way they "
            f"miss the tracked features by {best.error:.1f} pixels, and as written by "
            f"{given.error:.1f}."
        ]
    advice = (
        f"Give {expected}, in step with the frames, and check the intrinsics. If much of the view "
        "moves, leave that out with --mask."
    )
    if given.error > _USELESS:
        raise InputError(f"{misses}, and no usual convention fits them. {advice}")
    return cameras, [f"{misses}, so the depth is uncertain. {advice}"] * (given.error > _GOOD)


def _trial(tracks: LensTracks, cameras: np.ndarray, description: str) -> _Trial:
    """Triangulate a few keyframes with the `cameras` [F, 4, 4], from the keyframes next to them."""
    path = path_with_poses(tracks, np.linalg.inv(cameras))
    places = spread(len(path.frames), _VIEWS)
    bundles = [keyframe_view(tracks, path, place, reaches=(1, 2)).points for place in places]
    errors = np.concatenate([[], *(bundle.errors() for bundle in bundles)])
    if not len(errors):
        return _Trial(cameras, description, np.nan, np.nan)
    depth = 1 / np.median(np.concatenate([bundle.inverse_depth for bundle in bundles]))
    return _Trial(cameras, description, float(np.percentile(errors, 70)), float(depth))
