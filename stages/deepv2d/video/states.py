"""Each frame's tracking state, for `frames.json` and for the warnings."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from graphkit.errors import name_some
from graphkit.stages.deepv2d.video.mapping.trajectory import Trajectory
from graphkit.stages.deepv2d.video.tracking.tracks import Tracks

_STILL_FRAMES = 11  # a camera that does not move within this many frames is still
_FEW_CORNERS = 25


def frame_states(
    tracks: Tracks, trajectory: Trajectory, matched: Sequence[int], made: Sequence[str]
) -> list[dict[str, Any]]:
    """Return each frame's entry for `frames.json`, without its name and time.

    `matched` lists the keyframes with parallax, and `made` has each frame's `DepthMap.made`. An
    entry has `state` ("keyframe", "tracked" or "lost"), `motion` ("still", "moving", "rotation", or
    None if lost), the flags `parallax` and `cut` (the shot changes here), the count `corners`, the
    index `shot`, and `depth`, which is the frame's `made`.
    """
    keyframes, frames = np.array(sorted(trajectory.keyframes), int), np.arange(len(tracks))
    # A frame has the parallax of the keyframes on either side of it.
    had = np.append(np.isin(keyframes, matched), False)
    parallax = (
        had[np.searchsorted(keyframes, frames, "right") - 1]
        | had[np.searchsorted(keyframes, frames)]
    )
    parallax &= trajectory.moves & ~trajectory.lost
    still = ~ndimage.maximum_filter1d(
        tracks.moved | (~tracks.followed & trajectory.moves), _STILL_FRAMES
    )
    cuts = set(np.flatnonzero(np.diff(trajectory.shot)) + 1)

    def state(frame: int) -> str:
        if trajectory.lost[frame]:
            return "lost"
        return "keyframe" if frame in trajectory.keyframes else "tracked"

    def motion(frame: int) -> str | None:
        if trajectory.lost[frame]:
            return None
        if still[frame] and tracks.followed[frame]:
            return "still"
        return "moving" if parallax[frame] or not tracks.followed[frame] else "rotation"

    return [
        {
            "state": state(f),
            "motion": motion(f),
            "parallax": bool(parallax[f]),
            "corners": tracks.corners[f],
            "cut": f in cuts,
            "shot": int(trajectory.shot[f]),
            "depth": made[f],
        }
        for f in frames.tolist()
    ]


def tracking_warnings(
    source: object,
    states: Sequence[dict[str, Any]],
    trajectory: Trajectory,
) -> Iterator[str]:
    """Yield a warning for each kind of trouble in the `frame_states` of the video `source`.

    `states` has one entry for each frame, in order.
    """

    def having(**wanted: object) -> str:
        """Describe the frames whose state has the `wanted` values. Return "" if there are none."""
        flags = [all(state[key] == value for key, value in wanted.items()) for state in states]
        spans = [span for (span,) in ndimage.find_objects(ndimage.label(flags)[0])]
        named = [f"{s.start}-{s.stop - 1}" if s.stop > s.start + 1 else f"{s.start}" for s in spans]
        return f"{sum(flags)} of {len(flags)} frames ({name_some(named, 5)})" if spans else ""

    if frames := having(motion="rotation"):
        yield (
            f"{source} has too little parallax in {frames}: the camera mostly turns on the spot, "
            "which shows no depth. Step sideways while you film."
        )
    if frames := having(motion="still", parallax=False):
        yield (
            f"The camera is still in {frames} of {source}, which gives no parallax. "
            "Step sideways while you film."
        )
    if frames := having(state="lost"):
        yield (
            f"Tracking is lost in {frames} of {source}; their poses are only interpolated. They "
            "match no other frame, or no single motion explains them. Film more slowly and in more "
            "light, with something textured in view, and leave out what moves with --mask."
        )
    bare = sum(0 < state["corners"] < _FEW_CORNERS for state in states)
    if bare > len(states) / 5 and not trajectory.is_given:
        yield (
            f"{bare} of {len(states)} frames of {source} show hardly any corners, so the path and "
            "the depth are uncertain. Keep something textured in view."
        )
    if trajectory.shot.any():
        yield (
            f"{source} has a cut, a lost track or a turn on the spot before {having(cut=True)}, "
            "and no view that joins the two sides. Nothing relates the place or the scale of one "
            "shot to another's, so the cloud holds only the longest."
        )
    if frames := having(depth="none"):
        yield f"There is no depth for {frames} of {source}. Their depth files hold zeros."
