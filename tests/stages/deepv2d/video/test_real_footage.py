"""`predict` on real videos, against their ground truth."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from graphkit.geometry import homogeneous
from support import videos
from support.cli import graphkit, graphkit_json
from support.videos import column, depths, placed, report, worst_turn

pytestmark = [pytest.mark.slow, pytest.mark.grappler]


def predict(folder, output, *flags):
    graphkit("predict", "rooms", folder, "--sequence", "--output", output, *flags)
    return output


def true_cameras(folder):
    return homogeneous(np.loadtxt(folder / "poses.txt")[:, :12].reshape(-1, 3, 4))


def true_depths(folder):
    return [np.array(Image.open(file)) / 1000 for file in sorted(folder.glob("depth/*.png"))]


def test_a_gripper_in_the_picture_does_not_turn_the_shelf_inside_out(shared, tmp_path):
    folder = shared / "data/video/shelf"
    output = predict(folder, tmp_path / "out")
    assert placed(output).all() and worst_turn(output, true_cameras(folder)) < 5
    error, constant = videos.scaled_errors(depths(output), true_depths(folder))
    assert error < constant / 2 and np.mean(depths(output) > 0) > 0.7


@pytest.mark.parametrize("first", [0, 30])
def test_a_queue_of_traffic_does_not_bend_the_road(shared, tmp_path, first):
    folder = shared / "data/video/traffic"
    images = [np.array(Image.open(file)) for file in sorted(folder.glob("images/*"))[first:]]
    frames = videos.save_frames(tmp_path / "frames", images)
    output = predict(frames, tmp_path / "out", "--intrinsics", folder / "intrinsics.txt")
    straight = np.tile(np.eye(4), (len(images), 1, 1))
    assert worst_turn(output, straight) < 10 and not depths(output)[~placed(output)].any()


def test_a_drive_round_a_corner_needs_no_intrinsics(shared, tmp_path):
    folder = shared / "data/video/turn"
    frames = videos.save_frames(
        tmp_path / "frames", [np.array(Image.open(f)) for f in sorted(folder.glob("images/*"))]
    )
    output = predict(frames, tmp_path / "out")
    assert placed(output).all() and worst_turn(output, true_cameras(folder)) < 5
    assert report(output)["intrinsics"][0] == pytest.approx(718.856, rel=0.05)


def test_the_road_lies_below_the_car_and_the_sky_has_no_depth(shared, tmp_path):
    folder = shared / "data/video/turn"
    output = predict(folder, tmp_path / "out", "--poses", folder / "poses.txt")
    fx, fy, cx, cy = np.loadtxt(folder / "intrinsics.txt")
    found, heights = depths(output), []
    for depth in found:
        rows, columns = np.nonzero(depth[270:, 470:750])
        rows, columns = rows + 270, columns + 470
        rays = np.column_stack([(columns - cx) / fx, (rows - cy) / fy, np.ones(len(rows))])
        plane = np.linalg.lstsq(rays, 1 / depth[rows, columns])[0]
        # Below the camera, and across the road's own plane, which is banked in the corner.
        heights.append([np.median(rays[:, 1] * depth[rows, columns]), 1 / np.linalg.norm(plane)])
    assert np.median(heights, 0) == pytest.approx([1.65, 1.65], rel=0.15)
    tops = np.array([Image.open(f).convert("L") for f in sorted(folder.glob("images/*"))])[:, :80]
    assert np.mean(found[:, :80][tops > 250] > 0) < 0.1


@pytest.mark.parametrize("is_calibrated", [False, True])
def test_the_two_sides_of_a_jump_form_one_shot(shared, tmp_path, is_calibrated):
    folder = shared / "data/video/fox"
    file = folder / "transforms.json"
    output = predict(folder, tmp_path / "out", *["--intrinsics", file] * is_calibrated)
    listed = json.loads(file.read_text())["frames"]
    by_name = {Path(frame["file_path"]).stem: frame["transform_matrix"] for frame in listed}
    cameras = np.array([by_name[name] for name in column(output, "name")]) @ np.diag([1, -1, -1, 1])
    cameras[:, :3, :3] = Rotation.from_matrix(cameras[:, :3, :3]).as_matrix()
    assert placed(output).all() and column(output, "shot") == [0] * 50
    assert videos.evo_errors(output, np.arange(50), cameras)[1] <= 0.02
    assert worst_turn(output, cameras) < 5
    assert report(output)["distortion"][:2] == pytest.approx([0.058, -0.081], abs=0.015)


def test_the_kitchen_keeps_its_depth(shared):
    data = shared / "data/7scenes/redkitchen"
    figures = graphkit_json("evaluate", "rooms", "--data", data, "--sequence")["metrics"]
    assert figures["depth_share"] > 0.9 and figures["abs_rel_scaled"] <= 0.066
    assert figures["ate"] < 0.0085 and figures["lost_share"] == 0


def test_a_turn_with_a_small_step_is_not_taken_for_a_turn_on_the_spot(shared):
    data = shared / "data/tum_rgbd/rgbd_dataset_freiburg1_rpy"
    figures = graphkit_json("evaluate", "rooms", "--data", data, "--sequence", "--examples", 2)
    assert figures["metrics"]["orientation_error_max"] < 2.5
