"""Which drives train, which validate, and what the data says about the model's settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphkit import InputError, Splits, warn
from graphkit.data import among, divided, hold_out
from graphkit.errors import name_some
from graphkit.stages.odometry.drive import Drive, DriveSegment
from graphkit.stages.odometry.kitti import (
    FrameFolder,
    find_drives,
    has_frames,
    has_truth,
    open_all,
    pose_file,
)
from graphkit.stages.odometry.lanes import Lanes, Layout
from graphkit.stages.odometry.options import ModelOptions, OdometryConfig
from graphkit.stages.odometry.synthetic import SyntheticDrive

_SYNTHETIC_VALIDATION_DRIVES = 3


@dataclass
class Drives:
    """A run's training and validation drives. Their `options` have `sensor=auto` resolved."""

    train: list[Drive]
    val: list[Drive]


def training_layout(config: OdometryConfig) -> Layout:
    """Return the layout of training batches, with one lane for each example of an update."""
    data = config.data
    return Layout(data.window, data.advance, config.examples_per_update, data.two_way)


def open_drives(config: OdometryConfig) -> Drives:
    """Open the drives that `config.data` names, or make synthetic ones."""
    data = config.data
    train, val = _choose_folders(config)
    if data.val_paths:
        val = [folder for path in data.val_paths for folder in _drives_with_truth(path)]
    model = _with_sensor(config.model, train + val)
    drives = Drives(_open(train, model, config), _open(val, model, config))
    if not data.paths:
        length = max(data.synthetic_frames, training_layout(config).fewest_frames)
        drives.train = [
            SyntheticDrive(model, length, number, False) for number in range(data.synthetic_drives)
        ]
        drives.val = drives.val or [
            SyntheticDrive(model, data.synthetic_frames, number, True)
            for number in range(min(data.synthetic_drives, _SYNTHETIC_VALIDATION_DRIVES))
        ]
    return drives


def training_splits(config: OdometryConfig, drives: Drives) -> Splits[Lanes]:
    """Return the training and validation data sets for `drives`.

    Drives that are too short, or lack the IMU that others have, are left out with a warning.
    Without validation drives, the last fifth of each training drive is held out where possible. If
    all drives are too short, the training set is empty and its description says why.
    """
    layout = training_layout(config)
    train, val = drives.train, drives.val
    without_imu = [drive.name for drive in train if not drive.has_imu]
    if all(isinstance(drive, FrameFolder) and drive.lacks_imu_files for drive in train):
        warn(
            "The data has no IMU files, so the model has no filter. KITTI odometry's are in the "
            "raw drives: name their folder with --set data.raw_root=FOLDER."
        )
    elif 0 < len(without_imu) < len(train):
        train = [drive for drive in train if drive.has_imu]
        warn(
            f"Left out the drives that lack IMU files: {name_some(without_imu)}. "
            "To train on all drives, --set model.filter=false."
        )
    short = [drive for drive in train if not layout.batches(drive.length)]
    if len(short) == len(train):
        # The files are valid, so `check-data` must pass. `train` refuses the empty data set.
        reason = _too_short(max(train, key=lambda drive: drive.length), layout)
        warn(f"Cannot train on {reason}.")
        return Splits(Lanes(train, layout, reason))
    if short:
        train = [drive for drive in train if drive not in short]
        names = name_some(drive.name for drive in short)
        warn(f"Left out the drives with fewer than {layout.fewest_frames} frames: {names}.")
    if not val:
        train, val = _hold_out_tails(train, layout)
    if not val:
        warn("There are too few frames to hold any out, so nothing is validated.")
    lanes = Lanes(train, layout, describe(train))
    return Splits(lanes, _single_lane(val, config) if val else None)


def evaluation_lane(config: OdometryConfig) -> Lanes:
    """Return the data set for `evaluate`, with one lane.

    It has the `data.val_sequences` below `data.paths`, or all drives there if none of those is
    found. Without `data.paths`, it has the run's validation drives.
    """
    if not config.data.paths:
        return _single_lane(open_drives(config).val, config)
    folders = [folder for path in config.data.paths for folder in _drives_with_truth(path)]
    folders = [folder for folder in folders if folder.name in config.data.val_sequences] or folders
    return _single_lane(_open(folders, _with_sensor(config.model, folders), config), config)


def without_trained(
    data: Lanes, trained: Lanes, config: OdometryConfig
) -> tuple[Lanes | None, list[str]]:
    """Return `data` without the drives that share frames with `trained`, and those drives' names.

    The first result is None if nothing is left.
    """
    frames = [file for drive in trained.drives for file in drive.frame_files()]
    seen = np.array([among(drive.frame_files(), frames).any() for drive in data.drives])
    if not seen.any():
        return data, []
    rest, dropped = divided(data.drives, seen)
    return _single_lane(rest, config) if rest else None, [drive.name for drive in dropped]


def describe(drives: Sequence[Drive]) -> str:
    """Return one line on the drives' source, sensors and size, for messages."""
    first = drives[0].whole if isinstance(drives[0], DriveSegment) else drives[0]
    sensor = "camera" if first.options.is_camera else "LiDAR"
    imu = " and IMU" if any(drive.has_imu for drive in drives) else ""
    frames = sum(drive.length for drive in drives)
    noun = "drives" if len(drives) > 1 else "drive"
    amount = f"{sensor}{imu}, {frames:,} frames in {len(drives)} {noun}"
    if not isinstance(first, FrameFolder):
        return f"synthetic {amount}"
    return f"{first.layout}, {amount} ({name_some((drive.name for drive in drives), 8)})"


def _single_lane(drives: Sequence[Drive], config: OdometryConfig) -> Lanes:
    """Return a data set of the drives' consecutive windows in one forward lane, for evaluation."""
    window = min(config.data.window, max(drive.length for drive in drives) - 1)
    return Lanes(drives, Layout(window, window), describe(drives))


def _choose_folders(config: OdometryConfig) -> tuple[list[Path], list[Path]]:
    """Return the training and the validation folders below `data.paths`.

    `data.sequences` and `data.val_sequences` choose where a path holds several drives. A path with
    a single drive is always used for training.
    """
    data = config.data
    train: list[Path] = []
    val: list[Path] = []
    for path in data.paths:
        folders = _drives_with_truth(path)
        if len(folders) > 1:
            names = [folder.name for folder in folders]
            val += [folder for folder in folders if folder.name in data.val_sequences]
            folders = [f for f in folders if f not in val and f.name in (data.sequences or names)]
            if not folders:
                raise InputError(
                    f"{path} has {name_some(names)}, of which data.sequences and "
                    "data.val_sequences leave none to train on. --set data.sequences=[] takes all."
                )
        train += folders
    found = {folder.name for folder in train + val}
    if data.paths and (absent := [name for name in data.sequences if name not in found]):
        warn(f"data.sequences names {name_some(absent)}, which the data lacks.")
    return list(dict.fromkeys(train)), val


def _drives_with_truth(path: Path) -> list[Path]:
    """Return the folders of the drives below `path` that have true poses, warning of the rest.

    Raises InputError if none has any.
    """
    folders = find_drives(path)
    if usable := [folder for folder in folders if has_truth(folder)]:
        if bare := [folder.name for folder in folders if folder not in usable]:
            warn(
                f"Skipped {len(bare)} of {len(folders)} drives, which have no true poses: "
                f"{name_some(bare)}."
            )
        return usable
    raise InputError(
        f"{path} has no true poses, which training and evaluation need. Expected "
        f"{pose_file(folders[0])} for an odometry sequence, or an oxts folder in a raw drive."
    )


def _with_sensor(model: ModelOptions, folders: Sequence[Path]) -> ModelOptions:
    """Return `model` with `sensor=auto` resolved: LiDAR if at least half the folders have scans."""
    if model.sensor != "auto":
        return model
    with_scans = sum(has_frames(folder, of_camera=False) for folder in folders)
    sensor = "lidar" if 2 * with_scans >= len(folders) else "camera"
    if sensor == "camera" and with_scans:
        warn(
            f"Only {with_scans} of {len(folders)} drives have scans, so the camera is used. "
            "model.sensor chooses the sensor."
        )
    return model.model_copy(update={"sensor": sensor})


def _open(folders: Sequence[Path], model: ModelOptions, config: OdometryConfig) -> list[Drive]:
    return list(open_all(folders, model, config.data.raw_root))


def _too_short(drive: Drive, layout: Layout) -> str:
    """Return the end of a message that says why `drive` cannot fill a batch, and what would fit."""
    window = min(layout.window, drive.length - 1)
    windows = Layout(window, min(window, layout.stride)).batches(drive.length)
    lanes = min(layout.lanes, windows * (2 if layout.two_way else 1))
    return (
        f"{drive.folder}, which has {drive.length} frames where {layout.lanes} lanes with windows "
        f"of {layout.window} steps need {layout.fewest_frames}. "
        f"Try --batch-size {lanes} --set data.window={window}"
    )


def _hold_out_tails(drives: list[Drive], layout: Layout) -> tuple[list[Drive], list[Drive]]:
    """Split off each drive's last fifth, and return the training and the validation parts.

    A drive that is too short to split is used whole for training.
    """
    train: list[Drive] = []
    val: list[Drive] = []
    for drive in drives:
        head, tail = hold_out(
            range(drive.length), fewest_kept=layout.fewest_frames, fewest_held=layout.window + 1
        )
        if tail:
            train.append(DriveSegment(drive, head.start, head.stop))
            val.append(DriveSegment(drive, tail.start, tail.stop))
        else:
            train.append(drive)
    return train, val
