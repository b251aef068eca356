"""`check-data` passes sound drives and finds what was planted in copies of them."""

import shutil

import numpy as np
import pytest
from PIL import Image

from graphkit.errors import InputError
from graphkit.formats.trajectories import read_poses
from graphkit.stages.odometry.checks import check_drives
from graphkit.stages.odometry.splits import open_drives
from support.cli import graphkit_json
from support.odometry import LIDAR_TO_CAMERA, odometry_config, row, write_pose_file, write_sequence

SEQUENCE = "sequences/00"
RAW_DAY = "2011_09_26"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("drive")
    write_sequence(root, frames=12, imu=True, size=(32, 256))
    return root


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def writable_copy(source, tmp_path):
    copy = shutil.copytree(source, tmp_path / "copy", copy_function=shutil.copyfile)
    for path in [copy, *copy.rglob("*")]:
        path.chmod(0o755)
    return copy


def findings(root, *overrides, quick=False):
    try:
        report = check_drives(open_drives(odometry_config(*overrides, data=root)), quick)
    except InputError as error:  # which the engine reports as a problem
        return str(error), ""
    return "\n".join(report.problems), "\n".join(report.warnings)


def invert_poses(root):
    (path,) = (root / "poses").iterdir()
    write_pose_file(path, np.linalg.inv(read_poses(path).poses))


def scale_poses(root):
    poses = read_poses(root / "poses/00.txt").poses
    poses[:, :3, 3] *= 100
    write_pose_file(root / "poses/00.txt", poses)


def invert_calibration(root):
    (root / SEQUENCE / "calib.txt").write_text(f"Tr: {row(np.linalg.inv(LIDAR_TO_CAMERA))}")


def scale_imu(columns, factor):
    def plant(root):
        for path in (root / SEQUENCE / "oxts/data").iterdir():
            record = np.loadtxt(path)
            record[columns] *= factor
            np.savetxt(path, record[None])

    return plant


def scale_scans(root):
    for path in (root / SEQUENCE / "velodyne").iterdir():
        (np.fromfile(path, "<f4").reshape(-1, 4) * np.float32([1000, 1000, 1000, 1])).tofile(path)


def replace_scan(content):
    return lambda root: (root / SEQUENCE / "velodyne/000005.bin").write_bytes(content)


@pytest.mark.parametrize("quick", [True, False])
def test_sound_drives_pass(original, quick):
    assert findings(original, quick=quick) == ("", "")


@pytest.mark.parametrize("sensor", ["lidar", "camera"])
def test_the_synthetic_drives_pass(sensor):
    assert findings(None, f"model.sensor={sensor}", quick=True) == ("", "")


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        (invert_poses, "00.txt: the poses seem inverted"),
        (scale_poses, "Poses must be in metres"),
        (invert_calibration, "calib.txt: this calibration turns the LiDAR 120 degrees"),
        (scale_imu(slice(17, 20), 57.3), "Check its unit (rad/s)"),
        (scale_imu(slice(11, 14), 1 / 9.8), "It must be in m/s^2"),
        (scale_scans, "Store x, y and z in metres"),
        (replace_scan(bytes(100)), "000005.bin has 100 bytes"),
        (replace_scan(b""), "000005.bin has no points"),
        (lambda root: (root / SEQUENCE / "velodyne/000005.bin").unlink(), "frame 5 is missing"),
    ],
)
def test_a_planted_fault_is_a_problem(root, plant, message):
    plant(root)
    assert message in findings(root)[0]


def test_a_copy_used_for_validation_is_noticed(original, root):
    assert "validates, but shares 11 steps" in findings(original, f"data.val_paths=[{root}]")[1]


@pytest.mark.parametrize("name", ["kitti_odometry", "kitti_raw"])
def test_real_data_passes_with_previews(shared, tmp_path, name):
    data = shared / "data" / name
    report = graphkit_json("check-data", "--stage", "odometry", data, "--output", tmp_path)
    assert report["problems"] == []
    assert len(list(tmp_path.glob("*.png"))) == 2


def test_faults_in_the_real_camera_clip(shared, tmp_path):
    root = writable_copy(shared / "data" / "kitti_odometry", tmp_path)
    for path in sorted((root / "sequences/06/image_0").iterdir())[10:]:
        path.unlink()
    invert_poses(root)
    Image.new("L", (60, 20)).save(root / "sequences/06/image_0/000009.png")
    problems, warnings = findings(root)
    assert "the poses seem inverted" in problems
    assert "000009.png is 20x60" in problems
    assert "41 more poses" in warnings

    damaged = root / "sequences/06/image_0/000004.png"
    damaged.write_bytes(damaged.read_bytes()[:50_000])
    assert "000004.png is damaged" in findings(root)[0]


@pytest.mark.parametrize(
    ("file", "rotation", "message"),
    [
        ("calib_velo_to_cam.txt", "1 0 0 0 1 0 0 0 1", "turns the LiDAR"),
        ("calib_imu_to_velo.txt", "0 -1 0 1 0 0 0 0 1", "the poses do not explain the frames"),
    ],
)
def test_a_wrong_calibration_of_the_real_raw_drive(shared, tmp_path, file, rotation, message):
    root = writable_copy(shared / "data" / "kitti_raw", tmp_path)
    (root / RAW_DAY / file).write_text(f"R: {rotation}\nT: 0 0 0\n")
    assert message in findings(root)[0]
