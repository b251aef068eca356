"""In a whole program, a number before a tensor in `maximum` or `minimum` replaces its NaNs."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.old_tensorflow import tensorflow_modules


@pytest.mark.parametrize(
    ("name", "expected", "gradient"),
    [("maximum", [1, 3, 1], [0, 1]), ("minimum", [-2, 1, 1], [1, 0])],
)
def test_a_bound_that_comes_first_replaces_nan(name, expected, gradient):
    old = tensorflow_modules(2, whole_program=True)["tensorflow"]
    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder(tf.float32, [3])
        first, second = getattr(old, name)(1.0, x), getattr(old.math, name)(x, 1.0)
        got = session.run([first, second, *tf.gradients(first, x)], {x: [-2, 3, np.nan]})
    assert first.op.name == name.title()
    assert got[0].tolist() == expected
    np.testing.assert_equal(got[1], [*expected[:2], np.nan])  # as on 1.15
    assert got[2][:2].tolist() == gradient
