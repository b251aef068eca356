"""Pose files and plots for the user's drives."""

from collections.abc import Sequence
from pathlib import Path

from graphkit import Model, Outputs, warn
from graphkit.formats.kitti import pose_text
from graphkit.stages.odometry.inference import camera_trajectory, run_drive, uses_filter
from graphkit.stages.odometry.kitti import find_drives, open_all
from graphkit.stages.odometry.options import OdometryConfig
from graphkit.stages.odometry.plots import plot_trajectory
from graphkit.stages.odometry.poses import change_frame, from_first


def predict(
    model: Model, config: OdometryConfig, inputs: Sequence[Path], output: Path
) -> list[Path]:
    """Write `<drive>.txt` and `<drive>.png` for each drive under `inputs`, and return the paths.

    The first has the estimated poses in KITTI's format, and the second plots them.
    """
    folders = dict.fromkeys(folder for path in inputs for folder in find_drives(path))
    drives = open_all(list(folders), config.model, config.data.raw_root)
    outputs = Outputs(truth=[drive.pose_source for drive in drives if drive.pose_source])
    results = [
        [outputs.plan(output / f"{drive.name}.{kind}", drive.folder) for kind in ("txt", "png")]
        for drive in drives
    ]
    for drive, (table, plot) in zip(drives, results, strict=True):
        if config.model.filter and not drive.has_imu:
            warn(f"{drive.folder} has no IMU files, so it is run without the filter.")
        poses = camera_trajectory(drive, run_drive(model, drive, config.data.window)[0])
        truth = from_first(change_frame(drive.poses, drive.to_camera)) if drive.has_poses else None
        title = f"{drive.name}, {'with' if uses_filter(drive) else 'without'} the IMU filter"
        outputs.write(table, pose_text(poses))
        outputs.write_png(plot, plot_trajectory(title, poses, truth))
    return outputs.written
