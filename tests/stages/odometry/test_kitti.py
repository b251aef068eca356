"""Reading drives from disk, and dividing them into training and validation."""

import os
import shutil

import numpy as np
import pytest

from graphkit.errors import InputError
from graphkit.stages.odometry.kitti import find_drives, open_drive
from graphkit.stages.odometry.options import ModelOptions
from graphkit.stages.odometry.poses import GRAVITY, from_first, steps_between, to_motions
from graphkit.stages.odometry.splits import evaluation_lane, open_drives
from graphkit.stages.odometry.stage import Odometry
from support.notices import warned
from support.odometry import IMU_CALIBRATION, TINY, odometry_config, write_oxts, write_sequence

LIDAR = ModelOptions(sensor="lidar", height=8, width=64)
CAMERA = ModelOptions(sensor="camera", height=8, width=64)


def opened(path, options=LIDAR):
    (folder,) = find_drives(path)
    return open_drive(folder, options, None)


def edit_lines(path, change):
    path.write_text("\n".join(change(path.read_text().splitlines())))


@pytest.mark.parametrize("options", [LIDAR, CAMERA])
def test_a_sequence_is_read_into_the_body_frame(tmp_path, options):
    written = write_sequence(tmp_path, imu=True, images=options.is_camera)
    drive = opened(tmp_path, options)
    np.testing.assert_allclose(drive.poses, from_first(written.poses), atol=1e-7)
    np.testing.assert_allclose(drive.imu[:, 6], written.imu[:, 6], atol=2e-6)
    means = (written.imu[:-1, :6] + written.imu[1:, :6]) / 2
    np.testing.assert_allclose(drive.imu[:-1, :6], means, atol=0.01)  # a camera has a lever arm
    expected = written.image(3, (8, 64)) if options.is_camera else written.frame(3)
    np.testing.assert_allclose(drive.frame(3), expected, atol=1e-4)


def test_the_colour_camera_is_beside_camera_0(tmp_path):
    write_sequence(tmp_path, images=True)
    (tmp_path / "sequences/00/calib.txt").write_text("P2: 700 0 600 42 0 700 180 0 0 0 1 0")
    np.testing.assert_allclose(opened(tmp_path, CAMERA).to_camera[:3, 3], [-0.06, 0, 0])


def test_sequence_08_finds_its_place_in_the_raw_drive(tmp_path):
    write_sequence(tmp_path, "08", frames=3)
    day = tmp_path / "raw" / "2011_09_30"
    numbers = np.arange(1098, 1105)
    values = np.outer(numbers, [0, 0, 1])
    write_oxts(day / "2011_09_30_drive_0028_sync/oxts", 0 * values, values, numbers / 10, 1098)
    (day / "calib_imu_to_velo.txt").write_text(IMU_CALIBRATION)
    np.testing.assert_allclose(opened(tmp_path).imu[:, 5:], [[1100.5, 0.1], [1101.5, 0.1]])


def test_files_as_people_save_them_read_the_same(tmp_path):
    write_sequence(tmp_path / "clean", frames=12, imu=True)
    root = shutil.copytree(tmp_path / "clean", tmp_path / "my data [1]")
    for path in root.rglob("*.txt"):
        text = path.read_text().replace(" ", "\t").replace("\n", " \r\n")
        path.write_text(f"\ufeff# saved on Windows\r\n{text}\r\n")
    scans = root / "sequences/00/velodyne"
    for path in list(scans.iterdir()):
        path.rename(scans / f"{int(path.stem)}.BIN")
    for stray in (".DS_Store", "._3.BIN", "Thumbs.db", "3 (copy 2).BIN"):
        (scans / stray).write_text("stray")
    clean, saved = opened(tmp_path / "clean"), opened(root)
    np.testing.assert_array_equal(saved.poses, clean.poses)
    np.testing.assert_array_equal(saved.imu, clean.imu)
    np.testing.assert_array_equal(saved.frame(10), clean.frame(10))


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("poses/00.txt", lambda lines: lines[:-1], r"00.txt has 7 poses, but .* has 8 frames"),
        ("sequences/00/calib.txt", lambda lines: lines[:2], "calib.txt has no line 'Tr:'"),
        ("sequences/00/calib.txt", lambda _: ["Tr:" + " 1" * 12], "'Tr' holds no rotation"),
        ("sequences/00/times.txt", reversed, "times.txt, line 2: time runs backwards"),
        ("sequences/00/oxts/timestamps.txt", reversed, "timestamps.txt, line 2: time runs back"),
        ("sequences/00/oxts/timestamps.txt", lambda _: ["noon"], "line 1: 'noon' is not a time"),
        ("sequences/00/oxts/data/0000000002.txt", lambda _: ["1 2"], "2.txt has 2 numbers"),
    ],
)
def test_a_bad_file_is_named(tmp_path, file, change, message):
    write_sequence(tmp_path, imu=True)
    edit_lines(tmp_path / file, change)
    with pytest.raises(InputError, match=message):
        _ = opened(tmp_path).imu


def test_the_wrong_sensor_and_the_wrong_folder_are_explained(tmp_path):
    with pytest.raises(InputError, match="holds no drive"):
        find_drives(tmp_path)
    write_sequence(tmp_path)
    with pytest.raises(InputError, match=r"has no camera images.*model.sensor=lidar"):
        opened(tmp_path, CAMERA)
    shutil.rmtree(tmp_path / "poses")
    with pytest.raises(InputError, match=r"has no true poses.*poses/00.txt"):
        Odometry(odometry_config(data=tmp_path)).training_data()


@pytest.mark.parametrize("options", [LIDAR, CAMERA])
def test_a_real_raw_drive_moves_as_its_own_speedometer_says(shared, options):
    drive = opened(shared / "data" / "kitti_raw", options)
    velocities = to_motions(steps_between(drive.poses))[:, :3] / drive.imu[:, 6:]
    np.testing.assert_allclose(velocities.mean(axis=0), [13.1, 0, 0], atol=0.5)
    np.testing.assert_allclose(drive.imu[:, 3:6].mean(axis=0), [0, 0, GRAVITY], atol=0.7)


def names(lanes):
    return [drive.name for drive in lanes.drives]


def test_sequences_are_chosen_by_name(tmp_path):
    for number, name in enumerate(["00", "03", "05", "08", "09"]):
        write_sequence(tmp_path, name, 2 if name == "05" else 4, imu=name != "03", number=number)
    config = odometry_config(*TINY, "data.sequences=[0, 1, 3, 5]", data=tmp_path)
    splits, warnings = warned(Odometry(config).training_data)
    assert (names(splits.train), names(splits.val)) == (["00"], ["08"])
    assert "names 01" in warnings[0]
    assert "IMU files: 03" in warnings[1]
    assert "fewer than 3 frames: 05" in warnings[2]
    assert names(evaluation_lane(config)) == ["08"]
    assert names(evaluation_lane(odometry_config(data=tmp_path / "sequences/09"))) == ["09"]


def test_a_held_out_tail_shares_no_frame(tmp_path):
    written = write_sequence(tmp_path, frames=20)
    splits = Odometry(odometry_config(*TINY, data=tmp_path)).training_data()
    (train,), (val,) = splits.train.drives, splits.val.drives
    assert (train.length, val.length) == (16, 4)
    np.testing.assert_allclose(val.scan(0), written.scan(16), atol=1e-5)
    np.testing.assert_allclose(val.poses, from_first(written.poses)[16:], atol=1e-6)


def test_the_data_decides_the_sensor_the_filter_and_the_epoch(tmp_path):
    write_sequence(tmp_path, images=True)
    stage = Odometry(odometry_config(*TINY, "train.epochs=5", data=tmp_path))
    assert stage.settings_from_data() == {
        "model.sensor": "camera",
        "model.filter": False,
        "model.frame_aspects": (8.0,),
        "train.steps_per_epoch": 3,
        "train.steps": 15,
    }
    assert "no IMU files" in warned(stage.training_data)[1][0]


@pytest.fixture
def day(shared, tmp_path):
    """Three raw drives of five frames: one whole, one without scan 2, and one without any."""
    shutil.copytree(shared / "data/kitti_raw", tmp_path / "raw", copy_function=os.symlink)
    (whole,) = tmp_path.glob("raw/*/*_sync")
    for name, left_out in (("gap", "0000000002.bin"), ("none", "velodyne_points")):
        shutil.copytree(whole, whole.with_name(name), True, shutil.ignore_patterns(left_out))
    return whole.parent


def test_a_raw_drive_is_cut_at_missing_scans_and_one_without_any_is_skipped(day):
    drives, said = warned(open_drives, odometry_config("model.sensor=auto", data=day))
    whole, before, after = drives.train
    assert whole.options.sensor == "lidar" and (before.name, after.name) == ("gap", "gap_from_3")
    assert "Skipped 1 of 3 drives, which have no scans" in said[0] and "Skipped 1 frames" in said[1]
    np.testing.assert_array_equal(after.scan(0), whole.scan(3))
    np.testing.assert_allclose(after.poses, from_first(whole.poses[3:]), atol=1e-4)
    np.testing.assert_allclose(after.imu, whole.imu[3:])


def test_a_run_that_chose_the_camera_keeps_it():
    stored = odometry_config("model.sensor=camera")
    assert odometry_config("model.sensor=auto").kept_on_resume(stored) == {"model.sensor": "camera"}
    assert odometry_config("model.sensor=lidar").kept_on_resume(stored) == {}
