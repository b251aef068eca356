import numpy as np
import tensorflow as tf
from scipy.ndimage import map_coordinates

from graphkit.stages.deepv2d.geometry.camera import pixel_grid
from graphkit.stages.deepv2d.geometry.sampling import sample, sample_in_place, sample_products

MAPS = np.random.default_rng(0).normal(size=(2, 5, 7, 3))


def test_values_are_bilinear_inside_and_zero_outside():
    pixels = np.random.default_rng(1).uniform(-1, 7, (2, 2, 200))
    found = sample(tf.constant(MAPS), tf.constant(pixels)).numpy()
    for image, (x, y), values in zip(MAPS, pixels, found, strict=True):
        inside = (x >= 0) & (x < 6) & (y >= 0) & (y < 4)
        expected = np.stack([map_coordinates(c, [y, x], order=1) for c in image.transpose(2, 0, 1)])
        np.testing.assert_allclose(values, (expected * inside).T, atol=1e-12)


def test_products_are_those_of_the_bilinear_values():
    rng = np.random.default_rng(3)
    pixels, vectors = rng.uniform(-1, 7, (2, 2, 60)), rng.normal(size=(2, 12, 3))
    given = MAPS, pixels, vectors.reshape(24, 1, 3)
    found = sample_products(*map(tf.constant, given)).numpy().reshape(2, 60)
    for image, (x, y), own, products in zip(MAPS, pixels, vectors, found, strict=True):
        inside = (x >= 0) & (x < 6) & (y >= 0) & (y < 4)
        values = np.stack([map_coordinates(c, [y, x], order=1) for c in image.transpose(2, 0, 1)])
        np.testing.assert_allclose(
            products, inside * (values.T * own.repeat(5, 0)).sum(1), atol=1e-12
        )


def test_gradients_match_finite_differences():
    pixels = np.random.default_rng(2).uniform(0.1, 0.9, (2, 2, 4)) + np.arange(4)
    inputs = [tf.constant(MAPS), tf.constant(pixels)]
    for derived, measured in zip(*tf.test.compute_gradient(sample, inputs), strict=True):
        np.testing.assert_allclose(derived, measured, atol=1e-8)


def test_sampling_in_place_is_sampling_at_the_grid():
    maps = tf.constant(MAPS, "float32")
    sampled = (
        sample(maps, tf.constant(np.stack([pixel_grid(5, 7)] * 2))).numpy().reshape(MAPS.shape)
    )
    np.testing.assert_array_equal(sample_in_place(maps), sampled)
    assert not sampled[:, -1].any() and not sampled[:, :, -1].any() and sampled[:, :-1, :-1].all()


def test_wild_positions_do_not_index_out_of_range():
    pixels = tf.constant([[[1e30, -1e30, np.nan], [1, 1, 1]]] * 2, "float64")
    assert not sample(tf.constant(MAPS), pixels).numpy()[:, :2].any()
