"""What `check-data` looks at in drives: frames, poses, calibration, the IMU, and overlap."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from graphkit import DataReport, InputError
from graphkit.data import spread
from graphkit.formats.images import image_size
from graphkit.formats.pictures import colourise
from graphkit.geometry import BODY_TO_CAMERA
from graphkit.stages.odometry.drive import Drive
from graphkit.stages.odometry.kitti import FrameFolder, OdometrySequence
from graphkit.stages.odometry.plots import plot_trajectory
from graphkit.stages.odometry.poses import GRAVITY, change_frame, from_first, steps_between
from graphkit.stages.odometry.reprojection import pose_mismatch
from graphkit.stages.odometry.splits import Drives

_QUICK_DRIVES, _QUICK_FRAMES = 2, 3
_MAX_BAD_FRAMES = 5  # per drive, before giving up on it
_CLEARLY_WORSE = 1.3  # the ratio at which one mismatch is clearly larger than another
_PREVIEW_WIDTH = 768
_MAX_PREVIEWS = 24  # two for each drive


def check_drives(drives: Drives, quick: bool) -> DataReport:
    """Check the training and validation drives, and return the findings.

    With `quick`, read only a few frames of a few drives, make no previews, and report likely faults
    as warnings rather than problems.
    """
    report = DataReport()
    train, val = drives.train, drives.val
    if quick or not isinstance(train[0], FrameFolder):
        train, val = train[:_QUICK_DRIVES], val[:1]
    readable = [drive for drive in train + val if _DriveCheck(drive, report, quick).run()]
    _check_overlap([d for d in train if d in readable], [d for d in val if d in readable], report)
    return report


class _DriveCheck:
    """The checks of one drive, which add their findings to `report`."""

    def __init__(self, drive: Drive, report: DataReport, quick: bool) -> None:
        self.drive, self.report, self.quick = drive, report, quick
        self.place = drive.folder or drive.name
        self.pose_place = drive.pose_source or drive.name
        self.facts: dict[str, Any] = {"frames": drive.length}
        #: Likely faults are only warnings in the quick check, so as not to stop a training run.
        self.likely_faults = report.warnings if quick else report.problems

    def run(self) -> bool:
        """Run all checks, and return whether the drive could be read."""
        try:
            if not self._check_frames():
                return False
            self._check_poses()
            if self.drive.has_imu:
                self._check_imu()
            if not self.quick and len(self.report.previews) < _MAX_PREVIEWS:
                self._preview()
        except InputError as error:
            self.report.problems.append(str(error))
            return False
        finally:
            summary = ", ".join(f"{name} {value}" for name, value in self.facts.items())
            self.report.facts[f"drive {self.drive.name}"] = summary
        return True

    def _check_frames(self) -> bool:
        """Check image sizes or scan ranges, and return whether all frames tried were readable."""
        drive = self.drive
        everything = isinstance(drive, FrameFolder) and not self.quick
        problems, ranges = [], []
        sizes: dict[Path, tuple[int, int]] = {}
        for index in spread(drive.length, None if everything else _QUICK_FRAMES):
            path = drive.files.paths[index] if isinstance(drive, FrameFolder) else None
            try:
                if drive.options.is_camera:
                    drive.image(index, (2, 2))
                    if path:
                        sizes[path] = image_size(path)
                else:
                    ranges.append(np.median(np.linalg.norm(drive.scan(index)[::16, :3], axis=1)))
            except InputError as error:
                problems.append(str(error))
            if len(problems) == _MAX_BAD_FRAMES:
                break
        if sizes:
            usual = Counter(sizes.values()).most_common(1)[0][0]
            self.facts["size"] = f"{usual[0]}x{usual[1]}"
            self.likely_faults += [
                f"{path} is {size[0]}x{size[1]}, but the drive's other images are "
                f"{self.facts['size']}. Replace it."
                for path, size in sizes.items()
                if size != usual
            ][:_MAX_BAD_FRAMES]
        if ranges:
            self.facts["median range"] = f"{np.median(ranges):.1f} m"
            if not 0.5 < np.median(ranges) < 150:
                self.likely_faults.append(
                    f"{self.place}: the scans' median range is {np.median(ranges):.3g}. "
                    "Store x, y and z in metres."
                )
        self.report.problems += problems
        return not problems

    def _check_poses(self) -> None:
        """Check the poses' unit and count, their agreement with the frames, and the calibration."""
        drive = self.drive
        lengths = np.linalg.norm(steps_between(drive.poses)[:, :3, 3], axis=1)
        self.facts["distance"] = f"{lengths.sum():.1f} m"
        if np.median(lengths) > 10:
            self.likely_faults.append(
                f"{self.pose_place}: a typical frame is {np.median(lengths):.3g} from the next. "
                "Poses must be in metres, and take the camera to the world."
            )
        if isinstance(drive, FrameFolder) and drive.spare_poses:
            self.report.warnings.append(
                f"{self.pose_place} has {drive.spare_poses} more poses than there are frames. "
                "Frames are matched to its lines by number; check that none is missing."
            )
        self._check_mounting(confirmed=self._check_reprojection())

    def _check_reprojection(self) -> bool:
        """Report poses that seem inverted or wrong. Return whether they clearly fit the frames."""
        drive = self.drive
        mismatch = pose_mismatch(drive, 3 if self.quick else 12)
        if mismatch is None:
            return False
        unit = "grey levels" if drive.options.is_camera else "m"
        figures = (
            f"{mismatch.as_given:.3g} {unit} ({mismatch.inverted:.3g} with the poses inverted, "
            f"{mismatch.no_motion:.3g} with no motion)"
        )
        self.facts["mismatch between frames"] = figures
        if (
            mismatch.as_given > _CLEARLY_WORSE * mismatch.inverted
            and mismatch.inverted < mismatch.no_motion
        ):
            # The image check assumes a level road and a camera height, which may be wrong.
            findings = self.likely_faults if drive.options.is_camera else self.report.problems
            findings.append(
                f"{self.pose_place}: the poses seem inverted, as neighbouring frames differ by "
                f"{figures}. Each pose must take the camera to the world.{self._calibration_hint()}"
            )
        elif mismatch.as_given > _CLEARLY_WORSE * mismatch.no_motion:
            findings = self.report.warnings if drive.options.is_camera else self.likely_faults
            findings.append(
                f"{self.pose_place}: the poses do not explain the frames, which differ by "
                f"{figures}. Check their unit and that they belong to this drive."
                f"{self._calibration_hint()}"
            )
        return _CLEARLY_WORSE * mismatch.as_given < mismatch.no_motion

    def _calibration_hint(self) -> str:
        """Return a sentence that points to the LiDAR's calibration file, or "" if none applies."""
        drive = self.drive
        if isinstance(drive, FrameFolder) and drive.mounting_source and not drive.options.is_camera:
            return f" A wrong LiDAR calibration in {drive.mounting_source} has the same effect."
        return ""

    def _check_mounting(self, confirmed: bool) -> None:
        """Report a calibration that puts the LiDAR at an implausible angle or distance.

        `confirmed` says that the poses fit the frames. An odometry sequence is then not checked,
        because its poses were converted with this calibration and so vouch for it.
        """
        drive = self.drive
        if not isinstance(drive, FrameFolder) or (
            confirmed and isinstance(drive, OdometrySequence)
        ):
            return
        turn = Rotation.from_matrix((BODY_TO_CAMERA.T @ drive.to_camera)[:3, :3])
        degrees, metres = np.degrees(turn.magnitude()), np.linalg.norm(drive.to_camera[:3, 3])
        if degrees > 20 or metres > 10:
            self.likely_faults.append(
                f"{drive.mounting_source}: this calibration turns the LiDAR {degrees:.0f} degrees "
                f"from the camera's heading and sets it {metres:.3g} m away. It must take LiDAR "
                "points (x forward, z up) to the camera (z forward, y down), in metres."
            )

    def _check_imu(self) -> None:
        """Check gravity in the accelerometer, gaps in time, and the gyroscope against the poses."""
        rates, accelerations, seconds = np.split(self.drive.imu, [3, 6], axis=1)
        force = np.median(accelerations, axis=0)
        self.facts["interval"] = f"{np.median(seconds):.3f} s"
        if np.linalg.norm(force - [0, 0, GRAVITY]) > GRAVITY / 2:
            self.likely_faults.append(
                f"{self.place}: the accelerometer typically reads {force.round(2).tolist()} "
                "(forward, left, up), not about [0, 0, 9.8]. It must be in m/s^2 with gravity "
                "included; check its calibration too, or --set model.filter=false."
            )
        if seconds.max() > 5 * np.median(seconds):
            self.report.warnings.append(
                f"{self.place}: {seconds.max():.3g} s pass after frame {seconds.argmax()}, "
                "where the filter will be poor. Split the drive there."
            )
        turns = Rotation.from_matrix(steps_between(self.drive.poses)[:, :3, :3]).as_rotvec()
        size, error = (
            np.sqrt(np.square(values).sum(axis=1).mean())
            for values in (turns / seconds, turns / seconds - rates)
        )
        self.facts["gyro error"] = f"{error:.3g} of {size:.3g} rad/s"
        if error > max(0.05, 0.7 * size):
            self.likely_faults.append(
                f"{self.place}: the gyroscope is {error:.3g} rad/s from the poses' rate of turn, "
                f"which itself is {size:.3g}. Check its unit (rad/s), its calibration, and that "
                "its records belong to these frames."
            )

    def _preview(self) -> None:
        """Add an image of four frames and a plot of the route to the report."""
        drive = self.drive
        stem = drive.name.replace(" ", "_")
        frames = np.concatenate([drive.frame(index) for index in spread(drive.length, 4)])
        if drive.options.is_camera:
            image = np.broadcast_to(frames, (*frames.shape[:2], 3))
        else:
            image = colourise(np.where(frames[..., 0] > 0, frames[..., 0], np.nan), 0, 40)
        zoom = max(1, _PREVIEW_WIDTH // image.shape[1])
        truth = from_first(change_frame(drive.poses, drive.to_camera))
        self.report.previews[f"{stem}_frames"] = image.repeat(zoom, 0).repeat(zoom, 1)
        self.report.previews[f"{stem}_route"] = plot_trajectory(drive.name, None, truth)


def _check_overlap(train: Sequence[Drive], val: Sequence[Drive], report: DataReport) -> None:
    """Warn of each validation drive that shares many identical steps with a training drive."""
    trained = [(drive, _step_fingerprints(drive)) for drive in train]
    for drive in val:
        steps = _step_fingerprints(drive)
        report.warnings += [
            f"{drive.folder} validates, but shares {shared} steps with {other.folder}, which "
            "trains. Its scores will be too good; validate on another drive."
            for other, other_steps in trained
            if (shared := len(steps & other_steps)) > min(len(steps), len(other_steps)) // 10
        ]


def _step_fingerprints(drive: Drive) -> set[tuple[float, ...]]:
    """Return the rounded translations of a drive's steps over 5 cm, which a copy would share."""
    steps = steps_between(drive.poses)[:, :3, 3]
    return set(map(tuple, steps[np.linalg.norm(steps, axis=1) > 0.05].round(5).tolist()))
