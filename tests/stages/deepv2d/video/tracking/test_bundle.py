"""Bundle adjustment on made-up observations, whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from graphkit.geometry import fit_similarity, rigid
from graphkit.stages.deepv2d.video.tracking.bundle import Bundle, Observations, adjust
from graphkit.stages.deepv2d.video.tracking.distances import Distances
from graphkit.stages.deepv2d.video.tracking.focal import default_intrinsics, estimate_intrinsics
from graphkit.stages.deepv2d.video.tracking.initialisation import solve_from_scratch, triangulate
from graphkit.stages.deepv2d.video.tracking.parallax import fit_rotation
from support.notices import warned

SEEDS = pytest.mark.parametrize("seed", range(4))


def scene(seed, step=0.15, turn=0.08, focal=500.0, hosts=1, noise=0.0, frames=4, points=150):
    """A true bundle, projected here with a plain camera matrix."""
    rng = np.random.default_rng(seed)
    turns = Rotation.from_rotvec(rng.normal(0, turn, (frames, 3))).as_matrix()
    poses = rigid(turns, rng.normal(0, step, (frames, 3)))
    poses[0] = np.eye(4)
    camera = np.array([[focal, 0, 319.5, 0], [0, focal, 239.5, 0], [0, 0, 1, 0]])
    world = np.column_stack([rng.uniform([-1, -1, 1.5], [1, 1, 4], (points, 3)), np.ones(points)])
    seen = np.einsum("fij,pj->fpi", camera @ poses, world)
    pixels, host, each = seen[..., :2] / seen[..., 2:], np.arange(points) % hosts, np.arange(points)
    frame, point = np.nonzero(np.arange(frames)[:, None] != host)
    measured = pixels[frame, point] + rng.normal(0, noise, (len(frame), 2))
    return Bundle(
        np.array([focal, focal, 319.5, 239.5]),
        poses,
        host,
        pixels[host, each],
        np.tile(np.eye(2), (points, 1, 1)),
        1 / seen[host, each, 2],
        Observations(frame, point, measured),
    )


def forgotten(bundle):
    poses = np.tile(np.eye(4), (len(bundle.poses), 1, 1))
    return replace(bundle, poses=poses, inverse_depth=np.ones(len(bundle.host)))


@SEEDS
def test_a_few_steps_undo_a_disturbance_whichever_frame_hosts_a_point(seed):
    """Only exact derivatives converge this fast."""
    truth, rng = scene(seed, hosts=4), np.random.default_rng(seed)
    assert truth.errors().max() < 1e-9
    nudges = rigid(
        Rotation.from_rotvec(rng.normal(0, 0.01, (4, 3))).as_matrix(), rng.normal(0, 0.02, (4, 3))
    )
    nudges[:2] = np.eye(4)
    start = replace(truth, poses=nudges @ truth.poses)
    found = adjust(start, np.array([2, 3]), tolerance=100, rounds=4)
    np.testing.assert_allclose(found.poses, truth.poses, atol=1e-5)


@SEEDS
def test_poses_and_depths_are_found_from_nothing_despite_false_matches(seed):
    truth = scene(seed, noise=0.3)
    false = np.arange(len(truth.observations.frame)) % 7 == 0
    pixels = truth.observations.pixels + false[:, None] * np.random.default_rng(0).normal(
        0, 30, (len(false), 2)
    )
    found = solve_from_scratch(
        forgotten(replace(truth, observations=truth.observations._replace(pixels=pixels)))
    )
    found = found.scaled(np.median(found.inverse_depth / truth.inverse_depth))
    np.testing.assert_allclose(found.poses, truth.poses, atol=0.012)
    assert found.has_enough_inliers()[1:].all()


def test_a_frame_of_false_matches_has_too_few_inliers():
    truth = scene(0)
    shuffled = np.where(
        truth.observations.frame[:, None] == 2,
        truth.observations.pixels[::-1],
        truth.observations.pixels,
    )
    found = solve_from_scratch(
        forgotten(replace(truth, observations=truth.observations._replace(pixels=shuffled)))
    )
    assert found.has_enough_inliers()[1:].tolist() == [True, False, True]


@pytest.mark.parametrize("unit", [0.01, 1, 1000])
def test_known_poses_give_depth_in_their_unit(unit):
    truth = scene(1).scaled(unit)
    found = triangulate(replace(truth, inverse_depth=np.ones(len(truth.host))))
    np.testing.assert_allclose(found.inverse_depth, truth.inverse_depth, rtol=2e-3)
    expected = np.percentile(1 / truth.inverse_depth, [5, 50])
    np.testing.assert_allclose(Distances.of(found), expected, rtol=2e-3)


@SEEDS
def test_a_turn_has_no_parallax_and_a_step_has(seed):
    turning = scene(seed, step=0, turn=0.15, noise=0.5)
    turn = fit_rotation(forgotten(turning), 2)
    np.testing.assert_allclose(turn.pose, turning.poses[2], atol=2e-3)
    assert not turn.has_parallax and Distances.of(turning) is None
    assert fit_rotation(forgotten(scene(seed, step=0.3, turn=0.02)), 2).has_parallax


@pytest.mark.parametrize(("focal", "step"), [(330, 0.15), (480, 0), (610, 0.15), (900, 0.15)])
def test_the_focal_length_is_found(focal, step):
    usual = default_intrinsics((480, 640))
    start = replace(forgotten(scene(0, step, 0.12, focal, noise=0.3)), intrinsics=usual)
    found, warnings = warned(estimate_intrinsics, [solve_from_scratch(start)], usual, "clip")
    assert found == pytest.approx([focal, focal, 319.5, 239.5], rel=0.02) and not warnings


def test_a_camera_that_never_turns_does_not_show_its_focal_length():
    usual = default_intrinsics((480, 640))
    start = replace(forgotten(scene(0, turn=0, focal=400, noise=0.3)), intrinsics=usual)
    found, (warning,) = warned(estimate_intrinsics, [solve_from_scratch(start)], usual, "clip")
    assert found is usual and "does not show the focal length" in warning


@SEEDS
def test_a_similarity_is_recovered_and_is_never_a_mirror(seed):
    rng = np.random.default_rng(seed)
    points, turn, shift = (
        rng.normal(size=(9, 3)),
        Rotation.from_quat(rng.normal(size=4)),
        rng.normal(size=3),
    )
    scale, motion = fit_similarity(points, 2.5 * turn.apply(points) + shift)
    assert scale == pytest.approx(2.5)
    np.testing.assert_allclose(motion, rigid(turn.as_matrix(), shift), atol=1e-9)
    assert np.linalg.det(fit_similarity(points, -points)[1]) == pytest.approx(1)
