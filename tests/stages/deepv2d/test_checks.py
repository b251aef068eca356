import shutil

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from graphkit.geometry import rigid
from graphkit.stages.deepv2d.data.checks import check_data
from support import deepv2d
from support.cli import graphkit
from support.videos import walk


def check(path, quick=False, *overrides, **options):
    return check_data(deepv2d.config(*overrides, data=[path], **options), quick)


def assert_found(report, *words):
    assert any(all(word in problem for word in words) for problem in report.problems), (
        report.problems
    )


@pytest.mark.parametrize("layout", deepv2d.WRITERS)
def test_sound_data_passes(tmp_path, room, layout):
    report = check(deepv2d.WRITERS[layout](tmp_path, *room))
    assert (report.problems, report.warnings) == ([], [])
    median = report.facts["depth in metres (1%, median, 99%)"][1]
    assert median == pytest.approx(np.median(room[1]), rel=0.1)
    assert report.previews["clip-1"].dtype == np.uint8


def test_the_synthetic_data_passes():
    report = check_data(deepv2d.config(), quick=False)
    assert (report.problems, report.warnings) == ([], [])


@pytest.mark.parametrize("quick", [True, False])
@pytest.mark.parametrize("layout", ["TUM RGB-D", "TFRecords"])
def test_inverted_poses(tmp_path, room, layout, quick):
    images, depths, cameras = room
    deepv2d.WRITERS[layout](tmp_path, images, depths, np.linalg.inv(cameras))
    assert_found(check(tmp_path, quick), str(tmp_path), "inverted")


@pytest.mark.parametrize(("factor", "advice"), [(5, "by 0.2"), (0.2, "by 5"), (0.001, "by 1000")])
def test_depth_in_the_wrong_unit(tmp_path, room, factor, advice):
    images, depths, cameras = room
    deepv2d.write_records(tmp_path, images, [depth * factor for depth in depths], cameras)
    assert_found(check(tmp_path, quick=True), "wrong unit", advice)


@pytest.mark.parametrize(
    ("layout", "file", "words"),
    [
        ("TUM RGB-D", "rgb/1000.40.png", ["1000.40.png", "missing"]),
        ("7-Scenes", "seq-01/frame-000004.color.png", ["image of frame-4", "missing"]),
        ("ScanNet", "pose/4.txt", ["pose of 4", "missing"]),
        ("plain folder", "images/4.png", ["12 poses for 11 images"]),
    ],
)
def test_a_missing_frame(tmp_path, room, layout, file, words):
    (deepv2d.WRITERS[layout](tmp_path, *room) / file).unlink()
    assert_found(check(tmp_path, quick=True), *words)


def test_a_gap_in_the_numbering_is_a_warning(tmp_path, room):
    for file in deepv2d.write_seven_scenes(tmp_path, *room).glob("*/frame-000004.*"):
        file.unlink()
    assert "missing after frame-3" in check(tmp_path).warnings[0]


@pytest.mark.parametrize(
    ("layout", "file"),
    [("ScanNet", "color/7.png"), ("ScanNet", "depth/7.png"), ("TFRecords", "clips.tfrecords")],
)
def test_a_truncated_file(tmp_path, room, layout, file):
    path = deepv2d.WRITERS[layout](tmp_path, *room) / file
    path.write_bytes(path.read_bytes()[:-2000])
    assert_found(check(tmp_path), str(path))


def test_sizes_that_do_not_match(tmp_path, room):
    images, depths, cameras = room
    deepv2d.write_plain(
        tmp_path, [*images[:-1], images[-1][:50]], [depths[0].T, *depths[1:]], cameras
    )
    report = check(tmp_path)
    assert_found(report, "11.png is 128x50")
    assert_found(report, "0.png is 96x128")


def test_overlap_between_training_and_validation(tmp_path, room):
    deepv2d.write_plain(tmp_path, *room)
    assert "overlap" in check(tmp_path, val=[tmp_path]).warnings[0]


@pytest.mark.parametrize(
    "path",
    [
        "tum_rgbd/rgbd_dataset_freiburg1_rpy",
        "tum_rgbd/rgbd_dataset_freiburg3_cabinet_keyframes",
        "7scenes/redkitchen",
        "kitti_raw",
    ],
)
@pytest.mark.parametrize("quick", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_real_recordings_pass(shared, path, quick):
    assert check(shared / "data" / path, quick).problems == []


def test_faults_planted_in_a_real_recording(shared, tmp_path):
    kitchen = shutil.copytree(
        shared / "data/7scenes/redkitchen", tmp_path / "kitchen", copy_function=shutil.copyfile
    )
    assert_found(check(kitchen, True, "data.depth_divisor=5000"), "wrong unit")
    for file in kitchen.glob("*/*.pose.txt"):
        np.savetxt(file, np.linalg.inv(np.loadtxt(file)))
    assert_found(check(kitchen, quick=True), "inverted")


def test_a_wrong_lidar_calibration(shared, tmp_path):
    drive = shutil.copytree(
        shared / "data/kitti_raw", tmp_path / "kitti", copy_function=shutil.copyfile
    )
    (drive / "2011_09_26/calib_velo_to_cam.txt").write_text("R: 1 0 0 0 1 0 0 0 1\nT: 0 0 0\n")
    assert_found(check(drive, quick=True), "calib_velo_to_cam.txt")


def wandering():
    """A camera that turns about every axis, far from the world's: each convention then differs."""
    room, images, cameras = walk(frames=12, stride=6, size=deepv2d.SIZE)
    return room, (images, [*map(room.depth, cameras)], cameras)


def w_first(cameras):
    rolled = np.roll(Rotation.from_matrix(cameras[:, :3, :3]).as_quat(), 1, 1)
    return rigid(Rotation.from_quat(rolled).as_matrix(), cameras[:, :3, 3])


FLIP_Y = np.diag([1, -1, 1, 1])
CONVENTIONS = {
    "OpenGL's axes, y up": lambda c: c * [1, -1, -1, 1],
    "inverted, with OpenGL": lambda c: np.linalg.inv(c * [1, -1, -1, 1]),
    "x forward": lambda c: c[..., [2, 0, 1, 3]] * [1, -1, -1, 1],
    "left-handed": lambda c: FLIP_Y @ c @ FLIP_Y,
    "transposed": lambda c: rigid(c[:, :3, :3].swapaxes(1, 2), c[:, :3, 3]),
    "w first": w_first,
}


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_the_convention_that_fits_is_named(tmp_path, convention):
    room, (images, depths, cameras) = wandering()
    deepv2d.write_plain(tmp_path, images, depths, CONVENTIONS[convention](cameras))
    np.savetxt(tmp_path / "intrinsics.txt", [room.intrinsics])
    assert_found(check(tmp_path, True, "data.spacing=0.15"), convention)


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ([576, 576, 319.5, 239.5], "about 640x480"),
        ([115.2, 63.5, 115.2, 47.5], "fx cx fy cy"),
        ([57.6, 57.6, 63.5, 47.5], "half the focal"),
    ],
)
def test_the_intrinsics_that_fit_are_given_and_evaluate_stops_too(tmp_path, written, said):
    deepv2d.write_plain(tmp_path, *wandering()[1])
    np.savetxt(tmp_path / "intrinsics.txt", [written])
    (problem,) = check(tmp_path, True, "data.spacing=0.15").problems
    assert said in problem
    assert np.loadtxt([problem.split("'")[-2]]) == pytest.approx(
        [115.2, 115.2, 63.5, 47.5], rel=0.01
    )
    assert said in graphkit("evaluate", "rooms", "--data", tmp_path, status=2).stderr
