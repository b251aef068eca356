"""`predict` on synthetic footage that misleads a tracker. Results are right, or marked unknown."""

import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from graphkit.geometry import BODY_TO_CAMERA, rigid
from graphkit.stages.deepv2d.data.reprojection import back_project
from support import videos
from support.camera_moves import centred, orbit, photograph, table_top
from support.cli import contents, graphkit
from support.videos import QUICK, column, depths, placed, report, save_frames, walk, worst_turn

pytestmark = pytest.mark.slow
SIZE = (240, 320)


def predict(folder, images, intrinsics=None, *flags):
    """Return the folder of results, and what was said."""
    frames = save_frames(folder / "frames", images)
    if intrinsics is not None:
        np.savetxt(frames / "intrinsics.txt", [intrinsics])
    output = folder / "out"
    words = ["predict", "rooms", frames, "--sequence", "--output", output, *QUICK, *flags]
    return output, graphkit(*words).stderr


def film(scene, cameras, intrinsics, k1=0.0):
    shots = [photograph(scene, camera, intrinsics, SIZE, k1) for camera in cameras]
    return map(np.array, zip(*shots, strict=True))


@pytest.mark.parametrize("has_background", [False, True])
@pytest.mark.parametrize("is_calibrated", [False, True])
def test_an_orbit_through_a_long_lens_goes_the_right_way(tmp_path, has_background, is_calibrated):
    cameras, intrinsics = orbit(50, 140, 7), centred(SIZE, 4)
    images, _ = film(table_top(11, has_background), cameras, intrinsics)
    output, _ = predict(tmp_path, images, intrinsics if is_calibrated else None)
    assert placed(output).mean() >= 0.8 and worst_turn(output, cameras) < 5
    assert report(output)["intrinsics"][0] == pytest.approx(intrinsics[0], rel=0.1)


@pytest.mark.parametrize("given", [[], [-0.2]])
def test_a_wide_lens_gives_as_good_a_path_and_depth(tmp_path, given):
    cameras, intrinsics = orbit(24, 50, 1.8), centred(SIZE, 0.8)
    images, truth = film(table_top(12), cameras, intrinsics, k1=-0.2)
    output, _ = predict(tmp_path, images, [*intrinsics, *given])
    assert report(output)["distortion"] == pytest.approx([-0.2, 0, 0, 0], abs=0.03)
    assert worst_turn(output, cameras) < 1
    error, constant = videos.scaled_errors(depths(output), truth)
    assert error < 0.3 * constant


def test_a_thing_that_rides_with_the_camera_is_left_out(tmp_path):
    room, images, cameras = walk(size=SIZE)
    images, tiles = np.array(images), np.random.default_rng(0).integers(0, 255, (16, 18, 3))
    images[:, 160:, :90] = tiles.repeat(5, 0).repeat(5, 1)
    output, said = predict(tmp_path, images, room.intrinsics)
    assert placed(output).all() and worst_turn(output, cameras) < 1 and "stays in place" in said
    assert not depths(output)[:, 160:, :90].any()
    assert np.mean(depths(output)[:, :, 110:] > 0) > 0.85


def test_a_large_moving_thing_loses_the_track_unless_it_is_masked(tmp_path):
    room, images, cameras = walk(size=SIZE)
    images, masks = np.array(images), np.full((24, *SIZE), 255, np.uint8)
    tiles = np.random.default_rng(0).integers(0, 255, (26, 20, 3)).repeat(5, 0).repeat(5, 1)
    for frame in range(24):
        top, left = round(55 + 50 * np.sin(frame / 3)), round(110 + 100 * np.cos(frame / 5))
        images[frame, top : top + 130, left : left + 100] = tiles
        masks[frame, top : top + 130, left : left + 100] = 0
    output, _ = predict(tmp_path / "plain", images, room.intrinsics)
    assert worst_turn(output, cameras) < 5
    flags = "--mask", save_frames(tmp_path / "masks", masks)
    output, _ = predict(tmp_path / "masked", images, room.intrinsics, *flags)
    assert placed(output).all() and worst_turn(output, cameras) < 1.5
    assert not depths(output)[masks == 0].any()


def test_a_shot_that_returns_to_a_place_is_joined_to_it(tmp_path):
    room, images, cameras = walk(size=SIZE)
    _, elsewhere, other_cameras = walk(0, frames=8, size=SIZE)
    output, said = predict(tmp_path, [*images[:12], *elsewhere, *images[:11:-1]], room.intrinsics)
    assert column(output, "shot") == [0] * 12 + [1] * 8 + [0] * 12 and "has a cut" in said
    assert np.flatnonzero(column(output, "cut")).tolist() == [12, 20]
    truth = np.array([*cameras[:12], *other_cameras, *cameras[:11:-1]])
    assert worst_turn(output, truth) < 3
    # One scale holds on both sides of the other shot.
    found, own = videos.cameras_of(output), np.r_[:12, 20:32]
    ours, true = (np.linalg.norm(c[own, :3, 3] - c[0, :3, 3], axis=1) for c in (found, truth))
    assert ours * true.sum() / ours.sum() == pytest.approx(true, abs=0.025)


def test_a_slide_along_a_repeating_wall_is_neither_a_turn_nor_a_loop(tmp_path):
    tile = np.random.default_rng(0).integers(0, 255, (40, 60, 3), np.uint8)
    wall = np.tile(Image.fromarray(tile).resize((360, 240), Image.Resampling.BICUBIC), (1, 3, 1))
    images = [wall[:, 12 * frame :][:, :320] for frame in range(45)]
    output, _ = predict(tmp_path, images, centred(SIZE, 1))
    # The wall is 2 deep, so a frame's 12 of 320 pixels are 0.075.
    truth = rigid(np.tile(np.eye(3), (45, 1, 1)), np.outer(range(45), [0.075, 0, 0]))
    assert placed(output).all()
    np.testing.assert_allclose(videos.cameras_of(output), truth, atol=0.03)


def test_the_scale_after_a_long_turn_on_the_spot_starts_a_new_shot(tmp_path):
    cameras, intrinsics = [orbit(1, 0, 2)[0]], centred(SIZE, 0.9)
    for frame in range(80):
        turn = Rotation.from_rotvec(cameras[-1][:3, :3].T @ [0, 0.05, 0]).as_matrix()
        step = rigid(np.eye(3), np.array([0.05 if frame < 12 else 0.15, 0, 0]))
        cameras.append(cameras[-1] @ (rigid(turn, np.zeros(3)) if 12 <= frame < 65 else step))
    images, _ = film(table_top(4), cameras, intrinsics)
    output, said = predict(tmp_path, images, intrinsics)
    assert column(output, "shot")[12] == 0 and column(output, "shot")[66] > 0
    assert "turn on the spot before" in said and worst_turn(output, np.array(cameras)) < 1


FLIP = np.diag([1, -1, -1, 1])


@pytest.mark.parametrize(
    ("written", "name"),
    [
        (np.linalg.inv, "seem inverted, and were converted"),
        (lambda cameras: cameras @ FLIP, "seem to have OpenGL's axes"),
        (lambda cameras: cameras @ BODY_TO_CAMERA, "seem to have a robot's axes"),
    ],
)
def test_poses_in_another_convention_are_converted(tmp_path, written, name):
    room, images, cameras = walk(frames=12)
    np.savetxt(tmp_path / "poses.txt", written(cameras).reshape(-1, 16))
    output, said = predict(tmp_path, images, room.intrinsics, "--poses", tmp_path / "poses.txt")
    assert name in said and any(name in warning for warning in report(output)["warnings"])
    np.testing.assert_allclose(videos.cameras_of(output), cameras, atol=1e-5)
    depth = depths(output)[5]
    assert np.median((depth / room.depth(cameras[5]))[depth > 0]) == pytest.approx(1, abs=0.05)


def test_confident_depth_is_more_accurate(tmp_path):
    room, images, cameras = walk(size=SIZE)
    np.savetxt(tmp_path / "poses.txt", cameras.reshape(-1, 16))
    output, _ = predict(tmp_path, images, room.intrinsics, "--poses", tmp_path / "poses.txt")
    levels = np.array([Image.open(output / f"confidence/{frame}.png") for frame in range(24)])
    errors = np.abs(depths(output) / np.array([room.depth(camera) for camera in cameras]) - 1)
    assert ((levels > 0) == (depths(output) > 0)).all()
    assert errors[levels > 127].mean() < 0.4 * errors[(levels > 0) & (levels < 50)].mean()


def test_a_short_arc_through_an_unknown_long_lens_is_not_guessed(tmp_path):
    cameras = orbit(10, 18, 10)
    images, _ = film(table_top(2, has_background=False), cameras, centred(SIZE, 6))
    output, said = predict(tmp_path, images)
    assert worst_turn(output, cameras) < 5
    assert placed(output).all() or "Give --intrinsics" in said


def test_blank_frames_with_poses_are_not_matched_and_far_poses_keep_their_precision(tmp_path):
    room, images, cameras = walk(frames=12)
    far = cameras.round(4) + np.outer([5e5, 5e6, 0, 0], [0, 0, 0, 1])
    np.savetxt(tmp_path / "poses.txt", far.reshape(-1, 16))
    shown = [*images[:4], *[0 * images[0]] * 3, *images[7:]]
    output, _ = predict(tmp_path, shown, room.intrinsics, "--poses", tmp_path / "poses.txt")
    assert column(output, "depth")[4:7] == ["carried"] * 3
    for depth, camera in zip(depths(output), cameras, strict=True):
        assert np.median((depth / room.depth(camera))[depth > 0]) == pytest.approx(1, abs=0.05)
    points = trimesh.load(output / "points.ply").vertices - [5e5, 5e6, 0]
    true = [back_project(room.depth(c), room.intrinsics) @ c[:3, :3].T + c[:3, 3] for c in cameras]
    assert np.median(KDTree(np.reshape(true, (-1, 3))).query(points)[0]) < 0.05


def test_results_that_are_given_back_keep_their_files_and_their_lost_frames(tmp_path):
    room, images, _ = walk(frames=12)
    shown = [*images[:5], 0 * images[0], *images[6:]]
    output, _ = predict(tmp_path, shown, room.intrinsics, "--export", "nerfstudio")
    again, exported = ["predict", "rooms", tmp_path / "frames", *QUICK], contents(output / "images")
    graphkit(*again, "--poses", output / "trajectory.tum", "--output", tmp_path / "second")
    assert np.flatnonzero(~placed(tmp_path / "second")).tolist() == [5]
    graphkit(*again, "--poses", output / "transforms.json", "--output", output)
    assert len(exported) == 11 and contents(output / "images") == exported
