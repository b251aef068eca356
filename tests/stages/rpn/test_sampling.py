from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from graphkit.errors import InputError
from graphkit.stages.rpn.checks import box_fit
from graphkit.stages.rpn.sampling import CACHED_POOLS, POOL_SCANS, Regions
from graphkit.stages.rpn.synthetic import SyntheticScans
from support.rpn import GROUND, GivenScans, flat_ground, labels_of, rpn_config, street

YAW = 0.4


def draw(data, indices):
    examples = [data.example(i, np.random.default_rng(i)) for i in indices]
    return {name: np.stack([example[name] for example in examples]) for name in examples[0]}


def marked_scan(*settings, training):
    """One car, shown by a point at its centre and a higher one ahead of it, over sparse ground."""
    config = rpn_config("model.quantisation=0", *settings)
    labels = labels_of(("Car", 20, 2), yaw=YAW)
    marks = labels.centres[0] + [(0, 0, 0), (0.5 * np.cos(YAW), 0.5 * np.sin(YAW), 0.25)]
    points = np.concatenate([flat_ground(), marks]).astype(np.float32)
    return Regions(GivenScans(config, [(points, labels)]), config, training=training)


def marks_in(region):
    """The points of `marked_scan` that are above the ground, lowest first."""
    raised = np.unique(region[region[:, 2] > region[:, 2].min() + 0.1], axis=0)
    return raised[raised[:, 2].argsort()]


@pytest.mark.parametrize("rotation", [0, 180])
def test_targets_move_with_the_points_when_a_region_is_mirrored_or_turned(rotation):
    batch = draw(marked_scan(f"data.rotation_deg={rotation}", training=True), range(0, 128, 2))
    assert batch["objectness"].all()
    for region, offsets, yaw in zip(batch["points"], batch["offsets"], batch["yaw"], strict=True):
        centre, ahead = marks_in(region)
        np.testing.assert_allclose(offsets * (1.5, 1.5, 0.5), centre, atol=1e-4)
        np.testing.assert_allclose(2 * (ahead - centre)[:2], [np.cos(yaw), np.sin(yaw)], atol=1e-4)
    assert 20 < (batch["yaw"] < 0).sum() < 44
    assert np.allclose(np.abs(batch["yaw"]), YAW) == (rotation == 0)
    assert (batch["offsets"].min(axis=0) < -0.8).all() and (
        batch["offsets"].max(axis=0) > 0.8
    ).all()
    np.testing.assert_allclose(batch["size"], [[4, 1.6, 1.5]] * 64)


def test_validation_regions_are_half_positive_and_never_augmented():
    data = marked_scan("data.rotation_deg=90", "model.radius=6", "model.points=512", training=False)
    assert len(data) == 10_000
    batch = draw(data, data.sample(400))
    positive = batch["objectness"] > 0
    assert positive.sum() == 200
    np.testing.assert_allclose(batch["yaw"][positive], YAW)
    assert not batch["offsets"][~positive].any() and not batch["yaw"][~positive].any()
    assert (batch["size"][~positive] == 1).all()
    gaps = np.array([np.abs(marks_in(region)[0, :2]).max() for region in batch["points"][7::8]])
    assert gaps.min() > 1.875 and 3.5 < gaps.max() <= 3.75
    background = np.concatenate([batch["points"][start::8] for start in (1, 3, 5)])
    above_ground = -background[:, :, 2].min(axis=1)
    assert 0.28 <= above_ground.min() < 0.35 and 1.2 < above_ground.max() <= 1.28


def test_objects_are_drawn_uniformly_and_only_from_the_crop_box():
    config = rpn_config("model.points=8", "data.crop.x=[0, 31]")
    cars = [(10, 0), (18, 0), (26, 0), (32, 0)]
    many = (street(cars), labels_of(*[("Car", *car) for car in cars], yaw=1.0))
    one = (street(cars[:1]), labels_of(("Car", 10, 0)))
    data = Regions(GivenScans(config, [many, one]), config, training=False)
    assert draw(data, range(0, 2400, 2))["yaw"].mean() == pytest.approx(3 / 4, abs=0.03)


def test_an_epoch_loads_each_scan_once_and_memory_stays_bounded():
    config = rpn_config("model.points=8")
    count = (CACHED_POOLS + 1) * POOL_SCANS
    scans = GivenScans(config, [(flat_ground(1.5), labels_of(("Car", 20, 0)))] * count)
    data = Regions(scans, config, training=True)
    assert not scans.loads
    order = data.order(0, np.random.default_rng(0))
    assert sorted(order) == list(range(len(data))) != list(order)
    draw(data, order[::64])
    assert len(scans.loads) == len(set(scans.loads)) > CACHED_POOLS * POOL_SCANS
    loaded = len(scans.loads)
    draw(data, order[: len(order) // 4 : 64])
    assert len(scans.loads) > loaded  # the first pool had been dropped


def test_a_pool_without_usable_objects_borrows_from_the_next():
    config = rpn_config("model.points=8")
    bare, hidden = (flat_ground(), labels_of()), (flat_ground(), labels_of(("Car", 60, 0)))
    pairs = [bare, hidden, (flat_ground(), labels_of(("Car", 20, 0)))] + [bare] * 2 * POOL_SCANS
    data = Regions(GivenScans(config, pairs), config, training=True)
    assert draw(data, [0, len(data) // 2, len(data) - 2])["objectness"].all()


def test_examples_do_not_depend_on_threads_or_on_what_came_before():
    config = rpn_config("data.synthetic_scans=2")
    first, second = (
        Regions(SyntheticScans(config.data, training=True), config, training=True) for _ in range(2)
    )
    with ThreadPoolExecutor(4) as pool:
        backwards = list(pool.map(lambda i: draw(second, [i])["points"][0], range(39, -1, -1)))
    np.testing.assert_array_equal(draw(first, range(40))["points"], backwards[::-1])


def test_no_object_of_the_class_is_an_error_at_the_start():
    config = rpn_config("model.object_class=Cyclist")
    scans = GivenScans(config, [(flat_ground(), labels_of(("Car", 20, 0), ("Cyclist", 80, 0)))])
    with pytest.raises(InputError, match=r"No Cyclist .* in the given scans"):
        Regions(scans, config, training=True)


@pytest.mark.parametrize(("index", "kind"), [(0, "positive"), (1, "background")])
def test_empty_scans_stop_the_drawing_with_a_message(index, kind):
    config = rpn_config()
    scans = GivenScans(config, [(np.empty((0, 3), np.float32), labels_of(("Car", 20, 0)))])
    with pytest.raises(InputError, match=f"100 attempts in a row gave no {kind} region"):
        draw(Regions(scans, config, training=True), [index])


@pytest.mark.parametrize("name", ["Car", "Pedestrian", "Cyclist"])
def test_synthetic_streets_have_each_class_with_points_in_its_boxes(name):
    config = rpn_config(f"model.object_class={name}", "data.synthetic_scans=3")
    scans = SyntheticScans(config.data, training=True)
    boxes = [
        box_fit(scans.points(scan), scans.labels(scan), index)
        for scan in range(3)
        for index in np.flatnonzero(
            (scans.labels(scan).types == name) & scans.labels(scan).moderate
        )
    ]
    counts, fits, _ = np.array(boxes).T
    assert counts.min() >= 5 and np.median(fits) > 0.95
    batch = draw(Regions(scans, config, training=True), range(16))
    assert np.hypot(*batch["points"][..., :2].T).max() < config.object_class.radius + 0.04


def test_synthetic_validation_streets_are_not_the_training_streets():
    options = rpn_config("data.synthetic_scans=9").data
    train, val = (SyntheticScans(options, training=training) for training in (True, False))
    assert (len(train), len(val)) == (9, 2)
    trained = {tuple(centre) for scan in range(9) for centre in train.labels(scan).centres}
    assert trained.isdisjoint(tuple(c) for scan in range(2) for c in val.labels(scan).centres)
    near = train.points(0)[np.hypot(*train.points(0)[:, :2].T) < 3.9]
    np.testing.assert_allclose(near[:, 2], GROUND, atol=0.15)
