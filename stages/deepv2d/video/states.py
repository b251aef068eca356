"""What became of each frame, for `frames.json` and for the warnings."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from graphkit.errors import name_some
from graphkit.stages.deepv2d.video.tracking.tracks import Tracks
from graphkit.stages.deepv2d.video.tracking.trajectory import Course

_STILL_FRAMES = 11  # a camera that does not move within this many frames is still
_FEW_CORNERS = 25


def frame_states(
    tracks: Tracks, course: Course, matched: Sequence[int], made: Sequence[str]
) -> list[dict[str, Any]]:
    """`matched` are the keyframes with parallax, and `made` says how each frame got its depth."""
    keyframes, frames = np.array(sorted(course.keyframes), int), np.arange(len(tracks))
    # A frame has the parallax of the keyframes on either side of it.
    had = np.append(np.isin(keyframes, matched), False)
    parallax = (
        had[np.searchsorted(keyframes, frames, "right") - 1]
        | had[np.searchsorted(keyframes, frames)]
    )
    parallax &= (course.leg >= 0) & ~course.lost
    still = ~ndimage.maximum_filter1d(tracks.moved | ~tracks.followed, _STILL_FRAMES)
    cuts = {shot[0] for shot in tracks.shots[1:]}
    return [
        {
            "state": "lost"
            if course.lost[f]
            else "keyframe"
            if f in course.keyframes
            else "tracked",
            "motion": None
            if course.lost[f]
            else "still"
            if still[f]
            else "moving"
            if parallax[f]
            else "rotation",
            "parallax": bool(parallax[f]),
            "corners": tracks.corners[f],
            "cut": f in cuts,
            "shot": int(course.shot[f]),
            "depth": made[f],
        }
        for f in frames.tolist()
    ]


def findings(
    source: object, states: Sequence[dict[str, Any]], course: Course, has_poses: bool = False
) -> Iterator[str]:
    """A sentence or two for each kind of trouble."""

    def having(**wanted: object) -> str:
        flags = [all(state[key] == value for key, value in wanted.items()) for state in states]
        spans = [span for (span,) in ndimage.find_objects(ndimage.label(flags)[0])]
        named = [f"{s.start}" + f"-{s.stop - 1}" * (s.stop > s.start + 1) for s in spans]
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
            f"Tracking is lost in {frames} of {source}; their poses are only interpolated. Film "
            "more slowly and in more light, with something textured in view."
        )
    bare = sum(0 < state["corners"] < _FEW_CORNERS for state in states)
    if bare > len(states) / 5 and not has_poses:
        yield (
            f"{bare} of {len(states)} frames of {source} show hardly any corners, so the path and "
            "the depth are uncertain. Keep something textured in view."
        )
    if course.shot.any():
        yield (
            f"{source} has a cut, or a lost track that was not found again, before "
            f"{having(cut=True)}. Nothing relates the place or the scale of one shot to another's, "
            "so the cloud holds only the longest."
        )
    moving = course.leg >= 0
    if len(set(course.leg[moving])) > len(set(course.shot[moving])):
        yield (
            f"In {source}, the scale after a turn on the spot is a new guess, "
            "and may not match the one before."
        )
    if frames := having(depth="none"):
        yield f"There is no depth for {frames} of {source}. Their depth files hold zeros."
