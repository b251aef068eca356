"""Scoring a model on whole drives: trajectory metrics, and the training losses."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from graphkit import Arrays, Breakdown, Context, Evaluation, Model, Signature, Tensors
from graphkit.errors import name_some
from graphkit.stages.odometry.drive import Drive, DriveSegment
from graphkit.stages.odometry.ekf import Belief
from graphkit.stages.odometry.inference import (
    LostTrackError,
    camera_trajectory,
    run_drive,
    uses_filter,
)
from graphkit.stages.odometry.lanes import Lanes
from graphkit.stages.odometry.losses import window_losses
from graphkit.stages.odometry.metrics import METRICS, Track, score
from graphkit.stages.odometry.options import LossOptions, OdometryConfig
from graphkit.stages.odometry.plots import plot_trajectory
from graphkit.stages.odometry.poses import change_frame, steps_between, to_motions, to_pose_vectors
from graphkit.stages.odometry.units import UNITS

_MAX_PLOTS = 3
_PROTOCOL = (
    "Each drive is run from a cold start to its end, without alignment. t_rel (%) and r_rel "
    "(degrees per 100 m) are KITTI's drift, which needs over 100 m; translation_m and rotation_deg "
    "are errors per frame. The baseline repeats each drive's mean true motion."
)


def evaluate(model: Model, config: OdometryConfig, data: Lanes, most: int | None) -> Evaluation:
    """Score the model and the baseline on the drives of `data`, each from its start.

    `most` limits the total number of windows, and None scores all. If the model gives a motion that
    is not finite, every metric is None and the protocol says why.
    """
    tracks, windows, drives = [], [], Breakdown("drive", "ate")
    plots: dict[str, np.ndarray] = {}
    for drive, length in _frames_to_score(data, most):
        part = drive if length == drive.length else DriveSegment(drive, 0, length)
        read_frame = partial(data.frame, drive)
        try:
            motions, covariances = run_drive(model, part, config.data.window, read_frame)
        except LostTrackError as error:  # no reason to end a training run
            return Evaluation(dict.fromkeys([*METRICS, "se3_loss"]), protocol=str(error))
        truth = change_frame(part.poses, part.to_camera)
        track = Track.from_common_start(truth, camera_trajectory(part, motions))
        tracks.append(track)
        windows.append(_cut_windows(part, motions, covariances, data.layout.window))
        drives.add(
            part.name,
            {"frames": length, **score([track])},
            partial(_trajectory_plot, part.name, track),
        )
        if len(plots) < _MAX_PLOTS:
            plots[part.name] = plot_trajectory(part.name, track.estimate, track.truth)
    protocol = _PROTOCOL
    if config.model.filter and (unfiltered := [d.name for d in data.drives if not uses_filter(d)]):
        protocol += f" Run without the filter, as they have no IMU files: {name_some(unfiltered)}."
    trivial_losses = _losses(model, list(map(_with_mean_motion, windows)), config.loss)
    baseline = score([track.mean_motion_baseline() for track in tracks])
    return Evaluation(
        score(tracks) | _losses(model, windows, config.loss),
        baseline | {"se3_loss": trivial_losses["se3_loss"]},
        protocol,
        [plots],
        drives,
        units=UNITS,
    )


def _trajectory_plot(name: str, track: Track) -> Arrays:
    """Return a plot of the estimated and the true trajectory, under the key `trajectory`."""
    return {"trajectory": plot_trajectory(name, track.estimate, track.truth)}


def _with_mean_motion(windows: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return a result of `_cut_windows` with every estimate replaced by the mean true motion.

    `windows` has the truth under `motions` and the estimates under `mean`, both [window, B, 6].
    """
    truth = windows["motions"]
    mean = truth.mean(axis=(0, 1)) if truth.size else truth
    return windows | {"mean": np.broadcast_to(mean, truth.shape)}


def _frames_to_score(data: Lanes, most: int | None) -> list[tuple[Drive, int]]:
    """Return the drives to score, each with the number of its first frames to use.

    If `most` is fewer than all windows, the longest drives share that many windows equally.
    """
    if most is None or most >= len(data):
        return [(drive, drive.length) for drive in data.drives]
    drives = sorted(data.drives, key=lambda drive: -drive.length)[:most]
    frames = most // len(drives) * data.layout.window + 1
    return [(drive, min(frames, drive.length)) for drive in drives]


def _cut_windows(
    drive: Drive, motions: np.ndarray, covariances: np.ndarray, window: int
) -> dict[str, np.ndarray]:
    """Cut a drive's estimates and labels into a time-major batch [window, B, ...].

    `motions` [N - 1, 6] and `covariances` [N - 1, 6, 6] become `mean` and `covariance`. The labels
    are `motions` [window, B, 6], `poses` [window, B, 7] after each step, and `start_pose`
    [1, B, 7]. B counts the windows, of `window` steps each. An incomplete last window is dropped.
    """
    steps = np.arange(len(motions) // window * window).reshape(-1, window).T
    poses = to_pose_vectors(drive.poses)
    return {
        "mean": motions[steps],
        "covariance": covariances[steps],
        "motions": to_motions(steps_between(drive.poses))[steps],
        "poses": poses[steps + 1],
        "start_pose": poses[steps[:1]],
    }


def _losses(
    model: Model, windows: Sequence[dict[str, np.ndarray]], options: LossOptions
) -> dict[str, float]:
    """Return the training losses by name, over the results of `_cut_windows` for all drives.

    The keys are `se3_loss`, `fc_loss`, their parts from `window_losses`, and `total_loss`, which
    weighs the two by the first epoch's `options.mix`.
    """

    def build(tensors: Tensors, context: Context) -> Tensors:
        labels = {**tensors, "start_pose": tensors["start_pose"][0]}
        losses = window_losses(Belief(tensors["mean"], tensors["covariance"]), labels, options)
        # Always use the first epoch's mix, so that the value is comparable throughout a run.
        mix = options.mix[0]
        return losses | {"total_loss": (1 - mix) * losses["se3_loss"] + mix * losses["fc_loss"]}

    batch = {name: np.concatenate([w[name] for w in windows], axis=1) for name in windows[0]}
    inputs = {name: (value.shape, "float32") for name, value in batch.items()}
    signature = Signature(f"losses of {batch['mean'].shape}", inputs, build)
    return {name: float(value) for name, value in model.run(signature, batch).items()}
