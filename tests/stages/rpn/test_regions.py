import numpy as np
import pytest

from graphkit.stages.rpn.regions import Labeller, NonPositive, RegionExtractor
from graphkit.stages.rpn.scans import Cloud, ground_height
from support.rpn import CAMERA, labels_of, rpn_config

CENTRE = np.array([20.0, 1.0, -1.0])


def cut(points, *settings, centre=CENTRE, frame=None):
    config = rpn_config(*settings)
    cloud = Cloud(np.array(points, np.float32), config.data, None)
    cylinder = cloud.cylinder(centre[0], centre[1], config.object_class.radius)
    return RegionExtractor(config).cut(cylinder, centre, np.random.default_rng(0), frame)


def as_set(points):
    return {tuple(point) for point in np.round(np.array(points, float), 3).tolist()}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("step", [0, 0.05, 0.4])
def test_a_region_holds_exactly_the_points_of_its_cylinder(seed, step):
    rng = np.random.default_rng(seed)
    centre = (CENTRE + rng.uniform(-0.3, 0.3, 3)).astype(np.float32)
    points = (CENTRE + rng.uniform(-1, 1, (400, 3)) * (4, 4, 1.9)).astype(np.float32)
    local = points - centre
    local = local[(np.hypot(local[:, 0], local[:, 1]) <= 3) & (np.abs(local[:, 2]) <= 1.5)]
    region = cut(points, f"model.quantisation={step}", centre=centre)
    assert (region.shape, region.dtype) == ((256, 3), np.float32)
    assert as_set(region) == as_set(np.round(local / step) * step if step else local)


def test_a_full_region_repeats_no_cell():
    points = CENTRE + np.random.default_rng(0).uniform(-0.2, 0.2, (5000, 3))
    assert len(as_set(cut(points))) == 256


def test_a_region_is_empty_with_four_points_or_four_cells():
    apart = CENTRE + np.arange(5)[:, None] * (0.1, 0, 0)
    crowded = np.concatenate([apart[:4], apart[:4] + 0.001])
    assert cut(apart) is not None
    assert cut(apart[:4]) is None
    assert cut(crowded) is None
    assert cut(crowded, "model.quantisation=0") is not None


def test_a_cloud_keeps_what_is_in_the_crop_box_and_in_view():
    kept = [(10, 8.8, 0), (10, -8.8, -2.9), (70, 0, 1)]
    beside, outside = [(10, 9, 0), (10, -9, 0)], [(-5, 0, 0), (71, 0, 0), (10, 0, 1.1), (60, 41, 0)]
    points = np.array(kept + beside + outside, np.float32)
    assert as_set(Cloud(points, rpn_config().data, CAMERA).xyz.T) == as_set(kept)
    everywhere = rpn_config("data.camera_view=false").data
    assert as_set(Cloud(points, everywhere, CAMERA).xyz.T) == as_set(kept + beside)
    assert not CAMERA.sees(np.array([[-10.0, 0, 0]]))[0]


def test_sites_thin_a_scan_to_one_point_per_square_metre():
    points = np.array([(5.1, -0.2, 0), (5.9, -0.9, 0), (5.5, 0.2, 0), (6.2, -0.5, 0)], np.float32)
    occupied_positions = Cloud(points, rpn_config().data, None).occupied_positions
    assert sorted(np.floor(occupied_positions).tolist()) == [[5, -1], [5, 0], [6, -1]]


@pytest.mark.parametrize("count", [1, 2, 20, 21, 22, 777])
def test_the_ground_is_the_fifth_percentile(count):
    heights = np.random.default_rng(count).normal(size=count)
    assert ground_height(heights) == pytest.approx(np.percentile(heights, 5))


@pytest.mark.parametrize(
    ("x", "y", "verdict"),
    [
        (18.5, -1.5, 0),  # the gap is a square's, not a circle's
        (20, 1.2, 0),
        (20, 1.4, 1),  # both cars are in reach
        (18.4, 0, NonPositive.DISCARDED),
        (18.125, 0, NonPositive.DISCARDED),
        (18.1, 0, NonPositive.NEGATIVE),
        (30, 0, NonPositive.DISCARDED),  # on a van
        (40, 0, NonPositive.NEGATIVE),  # on a truck
        (10, 5, NonPositive.DISCARDED),  # at pixel (271, 250)
        (10, 6, NonPositive.NEGATIVE),
        (-10, -5, NonPositive.NEGATIVE),  # behind the camera
    ],
)
def test_labelling(x, y, verdict):
    objects = [("Car", 20, 0), ("Car", 20, 2.6), ("Van", 30, 0), ("Truck", 40, 0)]
    labeller = Labeller(labels_of(*objects, dont_care=[250, 100, 300, 260]), rpn_config())
    assert labeller.label(np.array([x, y, -1.0]), np.eye(3)) == verdict
