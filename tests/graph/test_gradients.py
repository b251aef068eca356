"""Averaging and accumulating on their own, as a user's script would call them."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import graphkit


@pytest.mark.parametrize("seed", range(5))
def test_average_gradients_pairs_by_variable_and_takes_absent_and_sparse_ones(session, seed):
    rng = np.random.default_rng(seed)
    variables = [tf.get_variable(f"v{n}", [4, 2]) for n in range(8)]
    towers, sums, kinds = [], np.zeros((8, 4, 2)), rng.choice(["none", "dense", "sparse"], (3, 8))
    kinds[:, 0], kinds[:, 1] = "none", "sparse"
    for row in kinds:
        pairs = []
        for n in rng.permutation(8):
            values, indices = rng.normal(size=(4, 2)).astype(np.float32), rng.integers(0, 4, 4)
            gradient = None
            if row[n] == "dense":
                gradient = tf.constant(values)
                sums[n] += values
            elif row[n] == "sparse":
                gradient = tf.IndexedSlices(*map(tf.constant, (values, indices, [4, 2])))
                np.add.at(sums[n], indices, values)
            pairs.append((gradient, variables[n]))
        towers.append(pairs)
    means = {variable.op.name: mean for mean, variable in graphkit.average_gradients(towers)}
    assert means["v0"] is None and isinstance(means["v1"], tf.IndexedSlices)
    for n in range(8):
        if (mean := means[f"v{n}"]) is not None:
            np.testing.assert_allclose(
                session.run(tf.convert_to_tensor(mean)), sums[n] / 3, atol=1e-6
            )
        assert (mean is None) == (kinds[:, n] == "none").all()


def test_accumulation_ops_give_the_mean_and_can_be_cleared(session):
    variable, gradient = tf.get_variable("v", [2]), tf.placeholder(tf.float32, [2])
    ops = graphkit.accumulate_gradients([(gradient, variable)], 3)
    session.run(tf.local_variables_initializer())
    for scale in (1, 10):
        session.run(ops.zero)
        session.run(ops.accumulate, {gradient: [scale, 0]})
        session.run(ops.accumulate, {gradient: [2 * scale, 3]})
        assert session.run(ops.means[0][0], {gradient: [6 * scale, 3]}).tolist() == [3 * scale, 2]
