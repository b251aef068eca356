"""The global adjustment, the pose graph and the test for mirror images, on made-up geometry."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from graphkit.geometry import rigid
from graphkit.stages.deepv2d.data.lens import Lens
from graphkit.stages.deepv2d.video.mapping.adjustment import LensBundle, Unknowns, adjust_globally
from graphkit.stages.deepv2d.video.mapping.groups import adjust_group
from graphkit.stages.deepv2d.video.mapping.links import Link
from graphkit.stages.deepv2d.video.mapping.pose_graph import close_loops
from graphkit.stages.deepv2d.video.tracking.bundle import Bundle, Observations
from graphkit.stages.deepv2d.video.tracking.initialisation import mirror_margin, solve_from_scratch
from support.camera_moves import orbit

SEEDS = pytest.mark.parametrize("seed", range(3))
CENTRE = np.array([319.5, 239.5])


def filmed(seed, cameras, focal, k1=0.0, noise=0.0, points=200):
    """A true bundle of points within 1 of the origin, each hosted by another frame."""
    rng, poses = np.random.default_rng(seed), np.linalg.inv(cameras)
    own = np.einsum("fij,pj->fpi", poses[:, :3, :3], rng.uniform(-1, 1, (points, 3)))
    own += poses[:, None, :3, 3]
    rays = own[..., :2] / own[..., 2:]
    pixels = focal * rays * (1 + k1 * np.square(rays).sum(-1, keepdims=True)) + CENTRE
    each = np.arange(points)
    host = each % (len(poses) - 1)
    frame, point = np.nonzero(np.arange(len(poses))[:, None] != host)
    seen = Observations(frame, point, pixels[frame, point] + rng.normal(0, noise, (len(frame), 2)))
    hosted = host, pixels[host, each], np.tile(np.eye(2), (points, 1, 1)), 1 / own[host, each, 2]
    return Bundle(np.array([focal, focal, *CENTRE]), poses, *hosted, seen)


def nudges(rng, count, size):
    turns = Rotation.from_rotvec(rng.normal(0, size, (count, 3))).as_matrix()
    return rigid(turns, rng.normal(0, size, (count, 3)))


def turn_errors(poses, truth):
    """Degrees between the rotations from the first frame to each."""
    ours, theirs = (Rotation.from_matrix(each[:, :3, :3]) for each in (poses, truth))
    return np.degrees(((ours * ours[0].inv()) * (theirs * theirs[0].inv()).inv()).magnitude())


def shaky_orbit(seed):
    return orbit(10, 90, 3) @ nudges(np.random.default_rng(seed), 10, 0.08)


@SEEDS
def test_poses_and_lens_are_found_from_a_rough_start(seed):
    truth = filmed(seed, shaky_orbit(seed), 500, k1=-0.15)
    rough = replace(truth, poses=nudges(np.random.default_rng(seed), 10, 0.004) @ truth.poses)
    start = LensBundle(rough, Lens(np.array([540, 540, *CENTRE])))
    bundle, lens = adjust_globally(start, Unknowns(True, True), tolerance=20, rounds=30)
    assert lens.intrinsics == pytest.approx(truth.intrinsics, abs=1)
    assert lens.distortion == pytest.approx([-0.15, 0, 0, 0], abs=0.005)
    assert turn_errors(bundle.poses, truth.poses).max() < 0.05
    assert (bundle.poses[0] == rough.poses[0]).all()


@SEEDS
def test_noise_alone_does_not_give_a_lens_distortion(seed):
    bundle = filmed(seed, shaky_orbit(seed), 500, noise=0.5)
    found = adjust_group(LensBundle(bundle, Lens(bundle.intrinsics)), Unknowns(distortion=True))
    assert not found.lens.distorts


@SEEDS
def test_an_orbit_through_a_long_lens_is_not_turned_inside_out(seed):
    truth = filmed(seed, orbit(6, 50, 14), 3000, noise=0.2)
    start = replace(truth, poses=np.tile(np.eye(4), (6, 1, 1)), inverse_depth=np.ones(200))
    found = solve_from_scratch(start)
    assert turn_errors(found.poses, truth.poses).max() < 1 and mirror_margin(found) > 2


@SEEDS
def test_without_perspective_the_mirror_image_fits_as_well(seed):
    bundle = filmed(seed, orbit(6, 30, 1400), 300_000, noise=0.5)
    assert mirror_margin(bundle) < 1.1


def link(cameras, first, second, unit=1.0, scale=1.0, share=0.3):
    """The true link between two `cameras`, if a length of 1 measures `unit` around the first."""
    motion = np.linalg.inv(cameras[second]) @ cameras[first]
    motion[:3, 3] *= unit
    return Link(first, second, motion, scale, np.arange(50), np.zeros((50, 2)), share)


def closed(cameras, piece, links):
    placement, used = close_loops(np.linalg.inv(cameras), piece, np.full(len(piece), 2.0), links)
    return placement.cameras, placement.group, used


@SEEDS
def test_a_loop_undoes_drift_in_heading_and_in_scale(seed):
    truth, rng = orbit(61, 360, 2), np.random.default_rng(seed)
    drifted = [truth[0]]
    for number, step in enumerate(np.linalg.inv(truth[:-1]) @ truth[1:]):
        bias = Rotation.from_rotvec([0, 0.002, 0]).as_matrix()
        step = rigid(bias @ step[:3, :3], step[:3, 3] * 1.005**number)
        drifted.append(drifted[-1] @ step @ nudges(rng, 1, 3e-4)[0])
    links = [link(truth, n, 58 + n, 1.005**n, 1.005**-58) for n in range(3)]
    cameras, _, used = closed(np.array(drifted), np.zeros(61, int), links)
    before, after = (np.abs(each - truth)[:, :3, 3].max() for each in (drifted, cameras))
    assert len(used) == 3 and before > 0.5 and after < 0.1


@SEEDS
def test_a_piece_is_joined_by_the_links_that_agree(seed):
    truth, piece = orbit(20, 60, 2), np.repeat([0, 1], 10)
    apart = truth.copy()
    apart[10:, :3, 3] *= 3
    apart[10:] = nudges(np.random.default_rng(seed), 1, 1.5) @ apart[10:]
    good = [link(truth, 2, 12, scale=1 / 3), link(truth, 8, 17, scale=1 / 3)]
    false = link(truth, 0, 19, scale=1 / 3)._replace(second=10)
    cameras, group, used = closed(apart, piece, [false, *good])
    np.testing.assert_allclose(cameras, truth, atol=1e-6)
    assert len(set(group)) == 1 and [each.first for each in used] == [2, 8]
    for links in (good[:1], [false, good[0]]):
        assert len(set(closed(apart, piece, links)[1])) == 2


def test_a_repeated_pattern_does_not_fold_a_straight_path():
    straight = rigid(np.tile(np.eye(3), (40, 1, 1)), np.outer(range(40), [0.2, 0, 0]))
    same_view = [link(straight, n, n, share=0.9)._replace(second=n + 20) for n in range(20)]
    cameras, _, used = closed(straight, np.zeros(40, int), same_view)
    assert not used
    np.testing.assert_allclose(cameras, straight)
