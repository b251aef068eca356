"""Scoring any program's trajectory file against true poses. TensorFlow is not needed."""

from pathlib import Path

from graphkit import Evaluation, InputError
from graphkit.stages.odometry.metrics import Track, score, segment_drift
from graphkit.stages.odometry.plots import plot_trajectory
from graphkit.stages.odometry.pose_files import read_poses

_ALIGNMENTS = {
    "none": "no alignment",
    "se3": "the best-fitting rotation and shift",
    "sim3": "the best-fitting rotation, shift and scale",
}


def evaluate_trajectory(estimate: Path, truth: Path, align: str) -> Evaluation:
    """Compare two KITTI pose files. The estimate may number its frames and leave some out."""
    if align not in _ALIGNMENTS:
        raise InputError(f"Unknown alignment '{align}'. Choose one of {', '.join(_ALIGNMENTS)}.")
    frames, poses = read_poses(estimate)
    true_frames, true_poses = read_poses(truth)
    if true_frames[-1] != len(true_frames) - 1:
        raise InputError(f"{truth} leaves frames out. The truth needs every frame from 0 on.")
    if frames[-1] >= len(true_poses):
        raise InputError(
            f"{estimate} goes on to frame {frames[-1]}, but {truth} ends with frame "
            f"{true_frames[-1]}. Give the true poses of the same sequence."
        )
    if len(frames) < 2:
        raise InputError(f"{estimate} has one pose. A trajectory takes at least two.")
    track = Track.from_common_start(true_poses, poses, frames)
    baseline = track.mean_motion_baseline()
    if align != "none":
        track = track.aligned(with_scale=align == "sim3")
        moves = bool(baseline.estimate[:, :3, 3].any())
        baseline = baseline.aligned(with_scale=align == "sim3" and moves)
    protocol = (
        f"{len(frames)} of {len(true_poses)} frames, relative to the first estimated one, with "
        f"{_ALIGNMENTS[align]}. t_rel (%) and r_rel (degrees per 100 m) are KITTI's drift over "
        f"{len(segment_drift(track))} segments. The baseline repeats the mean true motion."
    )
    picture = plot_trajectory(estimate.name, track.estimate, track.truth)
    return Evaluation(score([track]), score([baseline]), protocol, [{"trajectory": picture}])
