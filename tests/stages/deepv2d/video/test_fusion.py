"""Carrying depth between cameras, choosing neighbours, and fusing points."""

import numpy as np
import pytest

from graphkit.geometry import rigid
from graphkit.stages.deepv2d.video.cloud import Cloud
from graphkit.stages.deepv2d.video.depth.maps import DepthMap
from graphkit.stages.deepv2d.video.depth.neighbours import choose_neighbours, view_distances
from graphkit.stages.deepv2d.video.depth.warping import carry
from graphkit.stages.deepv2d.video.mapping.trajectory import Trajectory
from graphkit.stages.deepv2d.video.tracking.distances import Distances
from support.videos import walk


def test_carried_depth_is_what_the_other_camera_sees():
    room, _, cameras = walk()
    depth, motion = room.depth(cameras[0]), np.linalg.inv(cameras[3]) @ cameras[0]
    carried, _ = carry(depth, depth, motion, room.intrinsics)
    errors = np.abs(carried / room.depth(cameras[3]) - 1)[carried > 0]
    assert 0.5 < np.mean(carried > 0) < 1 and np.percentile(errors, 90) < 0.015


def test_a_near_thing_hides_what_it_moves_in_front_of_and_keeps_its_confidence():
    depth = np.float32([[4] * 3 + [1] * 3 + [4] * 8])
    motion = rigid(np.eye(3), np.array([0.4, 0, 0]))
    moved, confidence = carry(depth, 1 / depth, motion, np.array([10, 10, 0, 0]))
    assert moved[0, 1:].tolist() == [4, 4, 4, 0, 0, 0, 1, 1, 1, 4, 4, 4, 4]
    assert confidence[0, 4:11].tolist() == [0, 0, 0, 1, 1, 1, 0.25]


def test_a_board_that_comes_closer_has_no_cracks():
    depth = np.full((60, 60), 50, np.float32)
    depth[15:45, 15:45] = 4
    forward = rigid(np.eye(3), np.array([0, 0, -1.0]))
    moved, confidence = carry(depth, depth / 50, forward, np.array([60, 60, 29.5, 29.5]))
    np.testing.assert_allclose(moved[12:48, 12:48], 3, rtol=1e-5)
    assert confidence[12:48, 12:48].all()


def test_enlarging_invents_no_depth_across_a_step_or_a_hole():
    values = np.float32([[1, 1, 3, 3, 0, 0]] * 2)
    nearest = values[0, (np.arange(23) * 2 + 1) * 3 // 23]
    np.testing.assert_allclose(
        DepthMap(values, values, "carried").at((7, 23))[3], nearest, rtol=0.03
    )


def slide(step, count=61):
    poses = rigid(np.tile(np.eye(3), (count, 1, 1)), np.outer(np.arange(count), [step, 0, 0]))
    zeros = np.zeros(count, int)
    return Trajectory(poses, zeros.astype(bool), zeros, zeros == 0, {30: Distances(1, 2)})


def test_neighbours_lie_12_and_6_per_cent_of_the_near_depth_to_either_side():
    reach, trajectory = np.array([0.6, 0.45]), slide(0.01)
    assert choose_neighbours(trajectory, 30, reach, 4) == [42, 18, 36, 24]
    trajectory.lost[42], trajectory.shot[:25] = True, 7
    assert not {42, *range(25)} & set(choose_neighbours(trajectory, 30, reach, 4))
    assert choose_neighbours(slide(0.0002), 30, reach, 4) == []


def test_the_near_depth_is_less_only_when_the_camera_moves_along_its_axis():
    sideways, forward = slide(0.01), slide(0.01)
    forward.poses[:, :3, 3] = forward.poses[:, 2::-1, 3]
    assert view_distances(sideways, 30) == (1, 2)
    assert view_distances(forward, 30) == pytest.approx((0.4, 2))


@pytest.mark.parametrize("seed", range(3))
def test_the_cloud_holds_the_mean_of_each_cell_in_any_order(seed):
    rng, centre = np.random.default_rng(seed), np.array([5e5, -4e6, 0])
    points, colours = rng.uniform(-1, 1, (600, 3)), rng.integers(256, size=(600, 3))
    cloud = Cloud(0.5, centre)
    for part in np.array_split(rng.permutation(600), 5):
        cloud.add(points[part] + centre, colours[part])
    found, tints = cloud.points()
    assert len(found) == 64
    for point, tint in zip(found - centre, tints, strict=True):
        inside = (points // 0.5 == point // 0.5).all(1)
        np.testing.assert_allclose(point, points[inside].mean(0), atol=1e-5)
        np.testing.assert_allclose(tint, colours[inside].mean(0), atol=0.51)


def test_a_full_cloud_grows_coarser_and_forgets_no_place():
    cloud = Cloud(0.01, np.zeros(3), most=200)
    for start in range(10):
        cloud.add(np.outer(start + np.arange(100) / 100, [1, 0, 0]), np.zeros((100, 3)))
    along = np.sort(cloud.points()[0][:, 0])
    assert 100 < len(along) <= 200 and np.diff([0, *along, 10]).max() < 0.2
