"""Finding what is fixed to the camera, and nothing else."""

import cv2
import numpy as np
import pytest

from graphkit.stages.deepv2d.video.fixed_parts import fixed_parts
from graphkit.stages.deepv2d.video.tracked_video import StoredFrames, TrackedVideo
from graphkit.stages.deepv2d.video.tracking.features import TrackingImage, follow

SEEDS = pytest.mark.parametrize("seed", range(3))
ROWS, COLUMNS = np.indices((240, 320))


def pattern(seed, size=(400, 900)):
    noise = np.random.default_rng(seed).normal(size=(*size, 3))
    return (128 + 250 * cv2.GaussianBlur(noise, (0, 0), 2)).clip(0, 255).astype(np.uint8)


def pan(seed, step=20):
    scene = pattern(seed)
    return np.array([scene[n * step // 4 :, n * step :][:240, :320] for n in range(16)])


def assert_found(images, region):
    found = fixed_parts(images)
    near = cv2.dilate(region.astype(np.uint8), np.ones((51, 51))) > 0
    assert found[region].mean() > 0.97 and not found[~near].any()


@SEEDS
def test_a_moving_scene_and_a_still_one_have_no_fixed_part(seed):
    assert not fixed_parts(pan(seed)).any() and not fixed_parts(pan(seed, step=0)).any()


@SEEDS
def test_the_scene_behind_a_passer_by_is_not_fixed(seed):
    images = pan(seed, step=0)
    for number, image in enumerate(images):
        left = number * 90 % 240
        image[:, left : left + 80] = pattern(seed + 9)[number:][:240, :80]
    assert not fixed_parts(images).any()


@SEEDS
def test_a_patterned_thing_is_found_although_the_exposure_changes(seed):
    images, region = pan(seed), (ROWS < 90) & (COLUMNS > 220)
    images[:, region] = pattern(seed + 9, (240, 320))[region]
    gains = np.random.default_rng(seed).uniform(0.5, 1, (16, 1, 1, 1))
    assert_found((images * gains).astype(np.uint8), region)


@SEEDS
def test_a_smooth_bonnet_is_found(seed):
    images, region = pan(seed), 190 + np.square(COLUMNS - 160) / 900 < ROWS
    images[:, region] = (20, 30, 70)
    assert_found(images, region)


@pytest.mark.parametrize("step", [0, 20])
@pytest.mark.parametrize("level", [0, 16, 255])
def test_bars_are_found_whether_or_not_the_camera_moves(step, level):
    images, region = pan(0, step), (COLUMNS < 50) | (COLUMNS >= 270)
    images[:, region] = level
    assert_found(images, region)


def test_no_feature_starts_or_ends_in_what_is_left_out():
    left_out = COLUMNS > 200
    first, second = (TrackingImage(image, left_out) for image in pan(0, 8)[[1, 0]])
    features = first.features()
    there, found = follow(first, second, features, features.pixels)
    assert features.pixels[:, 0].max() < 195 and there[found, 0].max() < 195
    assert np.median((there - features.pixels)[found], 0) == pytest.approx([8, 2], abs=0.1)


def test_a_long_pause_does_not_hide_a_fixed_part():
    images, region = pan(0), (ROWS < 90) & (COLUMNS > 220)
    images[:, region] = pattern(9, (240, 320))[region]
    assert TrackedVideo(StoredFrames([*[images[0]] * 130, *images], None)).fixed[region].all()
