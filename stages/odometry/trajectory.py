"""Scoring any program's trajectory file against true poses. TensorFlow is not needed."""

from pathlib import Path

from graphkit import Evaluation, InputError
from graphkit.stages.odometry.metrics import score, segment_drift
from graphkit.stages.odometry.pairing import pair_trajectories
from graphkit.stages.odometry.plots import plot_trajectory
from graphkit.stages.odometry.units import UNITS

_ALIGNMENTS = {
    "none": "no alignment",
    "se3": "the best-fitting rotation and shift",
    "sim3": "the best-fitting rotation, shift and scale",
}


def evaluate_trajectory(estimate: Path, truth: Path, align: str) -> Evaluation:
    """Score an estimated pose file against a true one, each in KITTI's or TUM's format.

    `align` is "none", "se3" (fit a rigid transform first) or "sim3" (also fit a scale).
    """
    if align not in _ALIGNMENTS:
        raise InputError(f"Unknown alignment '{align}'. Choose one of {', '.join(_ALIGNMENTS)}.")
    track, count = pair_trajectories(estimate, truth)
    baseline = track.mean_motion_baseline()
    if align != "none":
        track = track.aligned(with_scale=align == "sim3")
        moves = bool(baseline.estimate[:, :3, 3].any())
        baseline = baseline.aligned(with_scale=align == "sim3" and moves)
    protocol = (
        f"{len(track.frames)} of {count} frames, relative to the first estimated one, with "
        f"{_ALIGNMENTS[align]}. t_rel (%) and r_rel (degrees per 100 m) are KITTI's drift over "
        f"{len(segment_drift(track))} segments. The baseline repeats the mean true motion."
    )
    picture = plot_trajectory(estimate.name, track.estimate, track.truth)
    return Evaluation(
        score([track]), score([baseline]), protocol, [{"trajectory": picture}], units=UNITS
    )
