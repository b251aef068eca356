"""The generator that exports hold gives independent numbers of the right distributions."""

from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from scipy import stats

from graphkit.graphdef.portable_noise import PORTABLE_RANDOM_OPS

FLOATS = SimpleNamespace(attribute=lambda name: tf.AttrValue(type=tf.float32.as_datatype_enum))


def drawn(op, key=5, position=0, *more):
    position, shape = tf.constant(position, tf.int64), tf.constant([200, 100])
    return (
        PORTABLE_RANDOM_OPS[op](FLOATS, key, position, shape, *map(tf.constant, more))
        .numpy()
        .ravel()
    )


@pytest.mark.parametrize(
    ("op", "law"),
    [
        ("RandomUniform", stats.uniform()),
        ("RandomStandardNormal", stats.norm()),
        ("TruncatedNormal", stats.truncnorm(-2, 2)),
    ],
)
def test_distributions(op, law):
    assert stats.kstest(drawn(op), law.cdf).pvalue > 0.001


def test_integers_are_even():
    values, counts = np.unique(drawn("RandomUniformInt", 5, 0, -3, 4), return_counts=True)
    assert values.tolist() == list(range(-3, 4)) and stats.chisquare(counts).pvalue > 0.001


def test_neighbours_in_index_key_and_position_are_unrelated():
    first = drawn("RandomUniform")
    others = [np.roll(first, 1), np.roll(first, 100), drawn("RandomUniform", 6)]
    others += [drawn("RandomUniform", 5, position) for position in (1, -1, 2**40)]
    others += [np.roll(others[3], shift) for shift in (1, -1)]
    for other in others:
        cells = np.histogram2d(first, other, 10, [[0, 1], [0, 1]])[0]
        assert stats.chisquare(cells.ravel()).pvalue > 0.001
    assert np.array_equal(first, drawn("RandomUniform"))
