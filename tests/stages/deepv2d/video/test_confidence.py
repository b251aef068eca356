"""What makes a depth unknown, and the pinhole camera that stands in for a distorting lens."""

import numpy as np
import pytest

from graphkit.geometry import rigid
from graphkit.stages.deepv2d.data.lens import Lens
from graphkit.stages.deepv2d.video.depth.confidence import Other, agreement, evidence
from graphkit.stages.deepv2d.video.depth.pinhole import Pinhole
from graphkit.stages.deepv2d.video.depth.sky import sky
from support.camera_moves import centred, orbit, photograph, table_top

INTRINSICS = np.array([100, 100, 49.5, 39.5])
WALL = np.full((80, 100), 2, np.float32)
#: This step moves the wall by five pixels.
STEP = rigid(np.eye(3), np.array([0.1, 0, 0]))
GRAIN = np.random.default_rng(0).uniform(0, 255, WALL.shape).astype("f")


@pytest.mark.parametrize(("factor", "expected"), [(1, 1), (1.04, 0.5), (1.08, 0.2), (1.3, 0)])
def test_agreement_falls_with_the_difference_from_another_keyframe(factor, expected):
    found = agreement(WALL * factor, [Other(WALL, STEP)], INTRINSICS)
    assert found[:, :90] == pytest.approx(expected, abs=0.01)
    assert found[:, 97:] == pytest.approx(0.25, abs=0.01)


def test_only_a_depth_at_which_the_texture_matches_has_evidence():
    others = [Other(np.roll(GRAIN, 5, 1), STEP)]
    assert evidence(WALL, GRAIN, others, INTRINSICS)[10:70, 10:80].min() > 0.7
    assert np.mean(evidence(WALL / 2, GRAIN, others, INTRINSICS)[10:70, 10:80] == 0) > 0.99


def test_a_plain_wall_has_some_evidence_but_not_without_parallax():
    plain = 0 * GRAIN
    assert evidence(WALL, plain, [Other(plain, STEP)], INTRINSICS)[40, 40] == pytest.approx(
        0.5 * 2.5**2 / (2.5**2 + 1.5**2)
    )
    assert not evidence(WALL, GRAIN, [Other(GRAIN, np.eye(4))], INTRINSICS).any()


@pytest.mark.parametrize(
    ("colour", "skyline", "is_sky"),
    [
        ((110, 160, 230), 2, True),
        ((255, 255, 255), 2, True),
        ((200, 200, 205), 20, True),
        ((200, 200, 205), 2, False),  # a ceiling
        ((220, 190, 150), 20, False),  # a far wall
    ],
)
def test_the_sky_is_told_from_walls_and_ceilings(colour, skyline, is_sky):
    image = np.dstack([GRAIN * 0.6] * 3).astype(np.uint8)
    image[:30] = image[50:60, 20:60] = colour
    found = sky(image, WALL * skyline / 2, near=1)
    assert (found[:29] == is_sky).all() and not found[34:].any()


@pytest.mark.parametrize("k1", [-0.2, 0.1])
def test_a_distorted_frame_becomes_what_a_pinhole_camera_sees_and_back(k1):
    size, scene, camera = (96, 128), table_top(0), orbit(1, 0, 1.6)[0]
    intrinsics = centred(size, 0.8)
    frame, frame_depth = photograph(scene, camera, intrinsics, size, k1)
    pinhole = Pinhole(Lens(intrinsics, np.array([k1, 0, 0, 0])), size)
    ideal, depth = photograph(scene, camera, pinhole.intrinsics, size)
    assert np.abs(pinhole.image(frame) - ideal.astype(int))[~pinhole.outside].mean() < 4
    assert np.median(np.abs(pinhole.in_frame(depth) / frame_depth - 1)) < 0.01
    assert (
        0 < pinhole.outside.mean() < 0.2
        and not pinhole.in_frame(pinhole.outside * 1.0)[2:-2, 2:-2].any()
    )
