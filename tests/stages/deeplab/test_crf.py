"""Properties of the lattice and the CRF that need no recording."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.stages.deeplab.crf import crf_layer
from graphkit.stages.deeplab.lattice import Lattice
from graphkit.stages.deeplab.options import CrfOptions
from graphkit.stages.deeplab.segments import Segments
from graphkit.stages.deeplab.superpixel_terms import SuperpixelTerms
from graphkit.tower.context import Context
from support.deeplab import compute, error


@pytest.mark.parametrize("dimensions", [2, 5])
def test_the_filter_is_near_a_gaussian_and_its_gradient_is_its_transpose(dimensions):
    rng = np.random.default_rng(dimensions)
    features = rng.uniform(0, 3, (1, 1001, dimensions)).astype(np.float32)
    values, upstream = np.sin(features[0, :, :2]), rng.normal(size=(1001, 2)).astype(np.float32)

    def build():
        x = tf.constant(values)
        y = Lattice(Context(training=True), tf.constant(features)).average(x, tf.eye(2))
        return y, tf.gradients(y, x, upstream)[0]

    smoothed, gradient = compute(build)
    kernel = np.exp(-0.5 * np.square(features[0, :, None] - features[0]).sum(2))
    assert np.abs(smoothed - kernel @ values / kernel.sum(1, keepdims=True)).mean() < 0.02
    assert np.sum(gradient * values) == pytest.approx(np.sum(upstream * smoothed), rel=1e-4)


def test_distant_points_stay_apart_at_the_largest_coordinates_allowed():
    rng = np.random.default_rng(0)
    features = rng.uniform([0, 0, -123, -123, -123], [8000, 8000, 151, 151, 151], (2, 400, 5))
    values = rng.normal(size=(800, 1)).astype(np.float32)
    smoothed = compute(
        lambda: Lattice(Context(), tf.constant(features, "float32")).average(values, tf.eye(1))
    )
    assert error(smoothed, values) < 1e-5


def test_each_image_of_a_batch_is_refined_as_if_alone_at_any_size_and_in_an_export():
    rng = np.random.default_rng(1)
    unaries = rng.normal(0, 3, (2, 7, 9, 3)).astype(np.float32)
    images = rng.uniform(0, 255, (2, 7, 9, 3)).astype(np.float32)
    ids = rng.integers(0, 30, (2, 7, 9), np.int32)
    options = CrfOptions(kind="crfALL", iterations=2)
    feeds = {}

    def build():
        second = [
            tf.placeholder(a.dtype, [None] * 3 + [*a.shape[3:]]) for a in (unaries, images, ids)
        ]
        feeds.update(zip(second, (unaries[1:], images[1:], ids[1:]), strict=True))
        both = map(tf.constant, (unaries, images, ids))
        return crf_layer(Context(), options, *both), crf_layer(
            Context(portable=True), options, *second
        )

    batched, alone = compute(build, {"crfrnn/complex_rel_high_weight": [2, 3, 4]}, feeds)
    assert error(alone[0], batched[1]) < 1e-5


@pytest.mark.parametrize("count", [1, 3, 4, 5, 900, 200_000])
def test_an_exports_sums_stay_precise_for_any_number_of_rows(count):
    rng = np.random.default_rng(count)
    groups = 4 + count // 5  # some stay empty
    ids, sources = rng.integers(0, groups, count), rng.integers(0, 50, count)
    values, weights = rng.uniform(0, 1, (50, 3)).astype("f"), rng.uniform(0, 1, count).astype("f")
    rows, expected = values[sources] * weights[:, None], np.zeros((groups, 3))
    np.add.at(expected, ids, rows)

    def build():
        segments = Segments(Context(portable=True), tf.constant(ids), tf.constant(groups, "int64"))
        weighted = segments.weighted_sum(tf.constant(sources), tf.constant(weights))
        return segments.sum(tf.constant(rows)), weighted(tf.constant(values))

    for found in compute(build):
        np.testing.assert_allclose(found, expected, atol=3e-6)


@pytest.mark.parametrize("names", [(0, 1, 2), (65535, 300, -1)])
def test_superpixel_terms_by_hand_for_any_ids(names):
    a, b, c = names
    ids = np.array([[[a, a, b, b, b], [a, c, c, c, b]]], np.int32)
    beliefs = np.random.default_rng(0).dirichlet([1, 1], 10).astype(np.float32)

    def product(factors, name, without=None):
        members = [j for j in np.flatnonzero(ids == name) if j != without]
        return np.prod(factors[members] + 1e-5, axis=0)

    lifted = np.where(beliefs < 0.5, 1.0, beliefs)  # with two classes, the smaller plus the larger
    low = np.array([[0.5, 0.25], [2, 3], [100, 200]])
    expected = []
    for pixel, name in enumerate(ids.flat):
        own = product(beliefs, name, pixel)
        around = np.mean([product(beliefs, other) for other in names if other != name], axis=0)
        terms = np.array([own, product(lifted, name, pixel), own * around])
        expected.append(np.sum(low * terms + (1 - terms), axis=0))

    def build():
        kinds = CrfOptions(kind="crfALL").superpixel_terms
        return SuperpixelTerms(Context(), tf.constant(ids), kinds, 2).energy(tf.constant(beliefs))

    assert error(compute(build, {"complex_rel_low_weights": low}), np.array(expected)) < 1e-5
