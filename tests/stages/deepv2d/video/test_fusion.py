"""Carrying depth between cameras, choosing neighbours, and fusing points."""

import numpy as np
import pytest

from graphkit.geometry import rigid
from graphkit.stages.deepv2d.video.cloud import Cloud
from graphkit.stages.deepv2d.video.depth.maps import DepthMap, carry
from graphkit.stages.deepv2d.video.depth.neighbours import choose_neighbours
from graphkit.stages.deepv2d.video.mapping.trajectory import Trajectory
from graphkit.stages.deepv2d.video.tracking.distances import Distances
from support.videos import walk


def test_carried_depth_is_what_the_other_camera_sees():
    room, _, cameras = walk()
    carried = carry(room.depth(cameras[0]), np.linalg.inv(cameras[3]) @ cameras[0], room.intrinsics)
    errors = np.abs(carried / room.depth(cameras[3]) - 1)[carried > 0]
    assert 0.5 < np.mean(carried > 0) < 1 and np.percentile(errors, 90) < 0.01


def test_a_near_thing_hides_what_it_moves_in_front_of():
    depth = np.float32([[4, 4, 1, 4, 4, 4, 4, 4]])
    moved = carry(depth, rigid(np.eye(3), np.array([0.4, 0, 0])), np.array([10, 10, 0, 0]))
    assert moved.tolist() == [[0, 4, 4, 0, 4, 4, 1, 4]]


def test_enlarging_invents_no_depth_across_a_step_or_a_hole():
    values = np.float32([[1, 1, 3, 3, 0, 0]] * 2)
    nearest = values[0, (np.arange(23) * 2 + 1) * 3 // 23]
    np.testing.assert_allclose(DepthMap(values, "carried").at((7, 23))[3], nearest, rtol=0.03)


def slide(step, count=61):
    poses = rigid(np.tile(np.eye(3), (count, 1, 1)), np.outer(np.arange(count), [step, 0, 0]))
    zeros = np.zeros(count, int)
    return Trajectory(poses, zeros.astype(bool), zeros, zeros == 0, {30: Distances(1, 2)})


def test_neighbours_lie_a_tenth_and_a_twentieth_of_the_depth_to_either_side():
    reach, trajectory = np.array([0.6, 0.45]), slide(0.01)
    assert choose_neighbours(trajectory, 30, reach, 4) == [50, 10, 40, 20]
    trajectory.lost[50], trajectory.shot[:25] = True, 7
    assert not {50, *range(25)} & set(choose_neighbours(trajectory, 30, reach, 4))
    assert choose_neighbours(slide(0.0002), 30, reach, 4) == []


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
