"""Checking that depth, poses and intrinsics align the frames, and naming the likely mistake."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from graphkit import DataReport
from graphkit.geometry import resize_intrinsics
from graphkit.stages.deepv2d.data.clips import Clip
from graphkit.stages.deepv2d.data.conventions import CONVENTIONS
from graphkit.stages.deepv2d.data.reprojection import differences

#: A mistake counts as found if undoing it leaves at most this share of the warp error.
_SURE = 0.6
_MIN_OVERLAP = 0.25
#: Warping that raises the error by this factor cannot be put down to light or to moving things.
_HARMFUL = 1.3


class _Mistake(NamedTuple):
    """A common mistake in data: a function that undoes it in a clip, and a message for the user."""

    undo: Callable[[Clip], Clip]
    message: str


def warp_error(clips: Sequence[Clip]) -> float:
    """Return the mean grey-level difference (0..255) between keyframes and their warped frames.

    The result is infinite if the frames barely overlap.
    """
    maps = np.concatenate([differences(clip, clip.relative_poses()) for clip in clips])
    possible = sum((len(clip.images) - 1) * np.count_nonzero(clip.depth) for clip in clips)
    seen = maps[np.isfinite(maps)]
    return float(seen.mean()) if len(seen) > _MIN_OVERLAP * possible else np.inf


def check_alignment(
    report: DataReport, name: str, clips: Sequence[Clip], stored_size: tuple[int, int]
) -> tuple[float, float]:
    """Add a problem or warning to `report` if depth and poses do not align the clips' frames.

    `name` is the recording's name in messages, and `stored_size` its frames' (H, W) on disk.
    Returns the `warp_error` with the given poses, and the same error without any warp.
    """
    aligned = warp_error(clips)
    unaligned = warp_error([replace(c, poses=c.poses[[0] * len(c.poses)]) for c in clips])
    mistakes = list(_common_mistakes(clips[0], stored_size))
    errors = [warp_error([mistake.undo(clip) for clip in clips]) for mistake in mistakes]
    best, stored = int(np.argmin(errors)), _stored_intrinsics(clips[0], stored_size)
    figures = f"grey-level error {aligned:.1f} as given, {unaligned:.1f} without any warp"
    sides = np.array(stored_size[::-1])
    is_outside = not ((stored[2:] > 0) & (stored[2:] < sides)).all()
    if errors[best] < (0.9 if is_outside else _SURE) * aligned and errors[best] < 0.8 * unaligned:
        report.problems.append(
            f"{name}: {mistakes[best].message} ({figures}, {errors[best]:.1f} corrected)."
        )
    elif is_outside:
        report.problems.append(
            f"{name}: the intrinsics' centre {stored[2]:.0f}, {stored[3]:.0f} is outside the "
            f"{sides[0]}x{sides[1]} frames. Give 'fx fy cx cy' for the frames as stored."
        )
    elif aligned == np.inf:
        report.warnings.append(
            f"{name}: by their poses, the frames of a clip hardly overlap, "
            "so they show little depth."
        )
    elif aligned > 0.9 * unaligned > 3:
        findings = report.problems if aligned > _HARMFUL * unaligned else report.warnings
        findings.append(
            f"{name}: depth and poses do not bring the frames into line ({figures}), and no usual "
            "convention, unit or image size does better. "
            "See that each pose goes with its own frame."
        )
    return aligned, unaligned


def _common_mistakes(first: Clip, stored_size: tuple[int, int]) -> Iterator[_Mistake]:
    """Yield the mistakes to try: pose conventions, depth units and wrong intrinsics.

    The messages quote the intrinsics of the clip `first`, at the on-disk size `stored_size`.
    """

    def reposed(change: Callable[[np.ndarray], np.ndarray], clip: Clip) -> Clip:
        return replace(clip, poses=np.linalg.pinv(change(np.linalg.pinv(clip.poses.astype(float)))))

    def rescaled(factor: float, clip: Clip) -> Clip:
        return replace(clip, depth=clip.depth * factor)

    def recalibrated(change: np.ndarray, clip: Clip) -> Clip:
        stored = change @ _stored_intrinsics(clip, stored_size)
        return replace(clip, intrinsics=resize_intrinsics(stored, stored_size, clip.depth.shape))

    for change, description, remedy in CONVENTIONS:
        yield _Mistake(partial(reposed, change), f"the poses seem {description}. {remedy}")
    for factor in (5, 1 / 5, 10, 1 / 10, 100, 1 / 100, 1000, 1 / 1000):
        yield _Mistake(
            partial(rescaled, factor),
            f"depth seems to be in the wrong unit: it fits the poses when multiplied by {factor:g}."
            " Set data.depth_divisor to the stored value of one metre, and give poses in metres",
        )
    stored = _stored_intrinsics(first, stored_size)
    across, down = (np.array(stored_size[::-1]) - 1) / 2 / np.maximum(stored[2:], 1e-3)
    changes = {
        f"are for frames of about {2 * stored[2] + 1:.0f}x{2 * stored[3] + 1:.0f}": np.diag(
            [across, down] * 2
        ),
        "have x and y swapped": np.eye(4)[[1, 0, 3, 2]],
        "are in the order fx cx fy cy": np.eye(4)[[0, 2, 1, 3]],
        **{
            f"have {words} the focal length": np.diag([f, f, 1, 1])
            for words, f in (("half", 2), ("twice", 0.5))
        },
    }
    for what, matrix in changes.items():
        fitting = " ".join(f"{value:.5g}" for value in matrix @ stored)
        yield _Mistake(
            partial(recalibrated, matrix),
            f"the intrinsics seem wrong: they {what}. The frames as stored fit '{fitting}'",
        )


def _stored_intrinsics(clip: Clip, stored_size: tuple[int, int]) -> np.ndarray:
    """Return the clip's fx, fy, cx, cy for frames of `stored_size` (H, W)."""
    return resize_intrinsics(clip.intrinsics, clip.depth.shape, stored_size)
