import numpy as np
import tensorflow.compat.v1 as tf
from scipy.special import expit

from graphkit.layers.recurrent import lstm
from graphkit.tower.context import Context
from graphkit.tower.variables import assign, model_scope

STEPS, BATCH, DEPTH, UNITS = 3, 2, 4, 5


def by_hand(x, hidden, cell, kernel, bias):
    states = []
    for step in x:
        i, g, f, o = np.split(np.hstack([step, hidden]) @ kernel + bias, 4, axis=1)
        cell = expit(f) * cell + expit(i) * np.tanh(g)
        hidden = expit(o) * np.tanh(cell)
        states.append((hidden, cell))
    return np.swapaxes(states, 0, 1)


def test_values_and_gradients_match_the_equations():
    rng = np.random.default_rng(0)
    shapes = [(STEPS, BATCH, DEPTH), (BATCH, UNITS), (BATCH, UNITS)]
    shapes += [(DEPTH + UNITS, 4 * UNITS), (4 * UNITS,)]
    values = [rng.normal(0, 0.7, shape) for shape in shapes]
    weights = rng.normal(size=(2, STEPS, BATCH, UNITS))
    with tf.Graph().as_default(), tf.Session() as session, model_scope(0):
        x, hidden, cell = (tf.constant(value, tf.float32) for value in values[:3])
        states = tf.stack(lstm(Context(), x, (hidden, cell), "rnn"))
        variables = {v.op.name: v for v in tf.global_variables()}
        assign(session, variables, {"rnn/kernel": values[3], "rnn/bias": values[4]})
        gradients = tf.gradients(states * weights, [x, hidden, cell, *variables.values()])
        states, gradients = session.run([states, gradients])

    np.testing.assert_allclose(states, by_hand(*values), atol=1e-5)
    for index, gradient in enumerate(gradients):
        nudge = 1e-6 * rng.normal(size=gradient.shape)
        moved = [value + nudge if i == index else value for i, value in enumerate(values)]
        change = ((by_hand(*moved) - by_hand(*values)) * weights).sum()
        np.testing.assert_allclose((gradient * nudge).sum(), change, rtol=1e-3)
