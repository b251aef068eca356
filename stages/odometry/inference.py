"""Running a trained model along a whole drive, one window after another."""

from collections.abc import Callable
from functools import partial

import numpy as np

from graphkit import Arrays, Context, Model, RunError, Signature, Tensors
from graphkit.stages.odometry import network
from graphkit.stages.odometry.drive import Drive
from graphkit.stages.odometry.frame_shape import require_trained_shape
from graphkit.stages.odometry.options import ModelOptions
from graphkit.stages.odometry.poses import chain, change_frame, from_motions
from graphkit.stages.odometry.synthetic import SyntheticDrive

FrameReader = Callable[[int], np.ndarray]


class LostTrackError(RunError):
    """The model gave a motion that is not finite."""


def window_signature(options: ModelOptions, window: int) -> Signature:
    """Return the inference signature for one window of `window` steps, with a batch size of 1.

    The inputs are `frames`, `restart` [1], the state `lstm_state` and, with a filter, `imu`, `dt`
    and the states `filter_state` and `filter_covariance`. The outputs are `motions` [window, 1, 6],
    `covariances` [window, 1, 6, 6] and each `next_<state>`, which is to be fed as `<state>` for the
    next window.
    """
    states = network.state_fields(options)
    fields = network.input_fields(options, window) | states
    inputs = {name: (field.batched(1), field.dtype) for name, field in fields.items()}

    def build(tensors: Tensors, context: Context) -> Tensors:
        found = network.estimate(context, options, tensors, tensors, tensors["restart"], window)
        return {
            "motions": found.motion.mean,
            "covariances": found.motion.covariance,
            **{f"next_{name}": value for name, value in found.carried.items()},
        }

    return Signature(
        "fused odometry" if options.filter else "odometry",
        {**inputs, "restart": ((1,), "bool")},
        build,
        partial(_sample, options, window),
    )


def run_drive(
    model: Model, drive: Drive, window: int, read_frame: FrameReader | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Run the model along a drive, and return its motions [N - 1, 6] and covariances [N - 1, 6, 6].

    A motion is x, y, z in metres, then yaw, pitch, roll in radians, in the body frame. `window` is
    the number of motions that one run of the graph estimates, from `window` + 1 frames.
    `read_frame` takes a frame's index and returns the frame [H, W, C] in place of `drive.frame`,
    for example from a cache.

    A drive without an IMU runs without the filter. Raises LostTrackError if a motion is not finite.
    """
    require_trained_shape(model.stage.config, drive)
    options = drive.options.model_copy(update={"filter": uses_filter(drive)})
    signature = window_signature(options, window)
    read_frame = read_frame or drive.frame
    state = _zero_state(options)
    motions, covariances = [], []
    for start in range(0, drive.length - 1, window):
        outputs = model.run(signature, _window(drive, start, window, read_frame) | state)
        state = {name: outputs[f"next_{name}"] for name in state}
        motions.append(outputs["motions"][:, 0])
        covariances.append(outputs["covariances"][:, 0])
        if not np.isfinite(motions[-1]).all():
            raise LostTrackError(
                f"{drive.name}: the motion after frame {start} is not finite. The weights have "
                "diverged, or the data is at fault; try graphkit check-data."
            )
    steps = drive.length - 1
    return np.concatenate(motions)[:steps], np.concatenate(covariances)[:steps]


def uses_filter(drive: Drive) -> bool:
    """Return whether the model has a filter and the drive has the IMU data that it needs."""
    return drive.options.filter and drive.has_imu


def camera_trajectory(drive: Drive, motions: np.ndarray) -> np.ndarray:
    """Chain body motions [N - 1, 6] into camera 0's poses [N, 4, 4], starting at the identity.

    A motion is x, y, z in metres, then yaw, pitch, roll in radians.
    """
    return change_frame(chain(from_motions(motions)), drive.to_camera)


def _window(
    drive: Drive, start: int, window: int, read_frame: FrameReader
) -> dict[str, np.ndarray]:
    """Return the signature's inputs, except the states, for the window from frame `start`.

    A window that runs past the drive's end repeats the last frame. They are `frames`
    [window + 1, 1, ...], `restart` [1] and, for the filter, `imu` [window, 1, 6] and `dt`
    [window, 1].
    """
    numbers = np.arange(start, start + window + 1).clip(max=drive.length - 1)
    inputs = {
        "frames": np.stack([read_frame(int(n)) for n in numbers])[:, None],
        "restart": np.array([start == 0]),
    }
    if uses_filter(drive):
        imu = drive.imu[numbers[1:] - 1, None].astype(np.float32)
        inputs |= {"imu": imu[..., :6], "dt": imu[..., 6]}
    return inputs


def _zero_state(options: ModelOptions) -> dict[str, np.ndarray]:
    """Return zeros for each state input, with a batch size of 1.

    The keys are `lstm_state` and, with a filter, `filter_state` and `filter_covariance`.
    """
    fields = network.state_fields(options)
    return {
        name: np.zeros([size or 0 for size in field.batched(1)], field.dtype)
        for name, field in fields.items()
    }


def _sample(options: ModelOptions, window: int, rng: np.random.Generator) -> Arrays:
    """Return example inputs for `window_signature`, from a random synthetic drive."""
    drive = SyntheticDrive(options, window + 1, int(rng.integers(1000)), held_out=True)
    return _window(drive, 0, window, drive.frame) | _zero_state(options)
