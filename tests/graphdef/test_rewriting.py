"""The rewriter, against TensorFlow running the very graph that it was given."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.errors import InputError
from graphkit.graphdef.copying import copy_program
from graphkit.graphdef.model_graph import ModelGraph
from graphkit.graphdef.nodes import Port
from graphkit.graphdef.program import rewrite
from graphkit.tf1_shim.behaviour import tensorflow_1
from graphkit.tower.control_flow import control_flow_of

X = np.float32([0.3, -0.7, 1.1])


def port(tensor):
    return Port.parse(tensor.name)


def original(build):
    """The graph that `build(x)` makes in TensorFlow 1's way, with its result and its values."""
    with tensorflow_1(), tf.Graph().as_default() as graph, tf.Session() as session:
        result = build(tf.placeholder(tf.float32, [3], "x"))
        session.run(tf.global_variables_initializer())
        values = session.run({v.op.name: v for v in tf.global_variables()})
        return graph, ModelGraph(tf.train.export_meta_graph(), "the graph"), result, values


def copied(model, result, values, constants=None, updates=(), position=0):
    """The result, the next values and the gradients of two copies that run together."""
    program = rewrite(model, {"y": port(result)}, {"x": Port("x")}, constants, updates=updates)
    with tf.Graph().as_default() as graph, tf.Session() as session:
        x, variables = tf.constant(X), {name: tf.constant(value) for name, value in values.items()}
        copies = []
        for scope in ("first", "second"):
            with tf.name_scope(scope):
                copy = copy_program(program, {"x": x}, variables, 7, position)
            with control_flow_of(graph):
                sources = [x, *variables.values()]
                gradients = tf.gradients(copy.results["y"], sources, unconnected_gradients="zero")
            copies.append(
                [copy.results["y"], copy.updates, [*map(tf.convert_to_tensor, gradients)]]
            )
        first, second = session.run(copies)
    np.testing.assert_allclose(first[2], second[2], rtol=1e-5, atol=1e-6)
    return first


def random_block(rng, x, weights, switch, depth):
    """Arithmetic, branches and loops, nested at random."""
    kind = rng.integers(6 if depth else 2)
    weight, seeds = weights[rng.integers(len(weights))], rng.integers(2**31, size=2)

    def inner(which, value):
        return random_block(np.random.default_rng(seeds[which]), value, weights, switch, depth - 1)

    if kind < 2:
        return tf.tanh(x * weight) if kind else tf.sin(x) + weight
    if kind < 4:
        predicate = switch if kind == 2 else tf.reduce_sum(x) > rng.normal()
        return tf.cond(predicate, lambda: inner(0, x), lambda: inner(1, x))
    if kind == 4:
        steps = int(rng.integers(4))
        loop = lambda i, value, spare: (i + 1, inner(0, value) + x, spare * 2)  # noqa: E731
        return inner(1, tf.while_loop(lambda i, *_: i < steps, loop, (0, x, x))[1])
    return tf.reduce_mean(tf.scan(lambda state, row: inner(0, state + row), tf.stack([x, -x])), 0)


@pytest.mark.parametrize("seed", range(12))
def test_nested_branches_and_loops_keep_their_values_and_gradients(seed):
    rng = np.random.default_rng(seed)
    mode = bool(seed % 2)

    def build(x):
        weights = [
            tf.Variable(np.float32(rng.normal(size=3)), use_resource=r) for r in (False, True)
        ]
        switch = tf.placeholder(tf.bool, [], "switch")
        y = random_block(rng, random_block(rng, x, weights, switch, 3), weights, switch, 2)
        return y, tf.gradients(y, [x, *weights], unconnected_gradients="zero")

    graph, model, (y, gradients), values = original(build)
    with graph.as_default(), tf.Session() as session:
        session.run(tf.global_variables_initializer())
        expected = session.run([y, gradients], {"x:0": X, "switch:0": mode})
    found, _, slopes = copied(model, y, values, {Port("switch"): mode})
    np.testing.assert_allclose(found, expected[0], rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(slopes, expected[1], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_chain_of_writes_and_reads_equals_plain_arithmetic(seed, resource):
    kinds = np.random.default_rng(seed).integers(4, size=6)
    value, total = np.ones(3), np.zeros(3)
    for kind in kinds:
        value = [value * X, value + X, value - total, np.add(value, [0, 2, 0])][kind]
        total = total + value

    def build(x):
        variable, total = (
            tf.Variable(np.ones(3, np.float32), name="v", use_resource=resource),
            0 * x,
        )
        for kind in kinds:
            with tf.control_dependencies([total]):
                write = [
                    lambda: tf.assign(variable, variable * x),
                    lambda: tf.assign_add(variable, x),
                    lambda: tf.assign_sub(variable, total),  # noqa: B023
                    lambda: tf.scatter_add(variable, [1], [2.0]),
                ][kind]()
            with tf.control_dependencies([write]):
                total = total + variable
        return total

    _, model, result, values = original(build)
    found, updates, _ = copied(model, result, values)
    np.testing.assert_allclose(found, total, rtol=1e-5)
    np.testing.assert_allclose(updates["v"], value, rtol=1e-5)


def test_unordered_moving_averages_apply_in_turn_and_other_reads_see_the_old_value():
    def build(x):
        mean = tf.Variable(np.zeros(3, np.float32), name="mean")
        for index in (1, 2):
            tf.assign_sub(mean, 0.5 * (mean - index * x), name=f"update{index}")
        return x - mean

    _, model, result, values = original(build)
    found, updates, _ = copied(model, result, values, updates=["update1", "update2"])
    np.testing.assert_array_equal(found, X)
    np.testing.assert_allclose(updates["mean"], 0.5 * (0.5 * X) + 0.5 * (2 * X))


def test_a_loop_draws_other_numbers_in_each_iteration_and_at_each_position():
    _, model, result, values = original(
        lambda x: tf.map_fn(lambda row: row + tf.random_uniform([50]), tf.zeros([4, 50]) * x[0])
    )
    first, again, later = (copied(model, result, values, position=p)[0] for p in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert len(np.unique([first, later])) > 395
    assert abs(first.mean() - 0.5) < 0.08


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (lambda: tf.random_normal([4000], 1, 2), 1, 2),
        (lambda: tf.truncated_normal([4000]), 0, 0.88),
        (lambda: tf.random_uniform([4000], 0, 4, tf.int32), 1.5, 1.25**0.5),
        (lambda: tf.multinomial(np.log([[0.25, 0.75]]), 4000), 0.75, 0.75**0.5 / 2),
        (lambda: tf.random_gamma([4000], 4.0), 4, 2),
        (lambda: tf.random_poisson(4.0, [4000]), 4, 2),
        (lambda: tf.random_shuffle(tf.range(8000) // 4000)[:4000], 0.5, 0.5),
    ],
)
def test_each_random_op_keeps_its_distribution(draw, mean, deviation):
    _, model, result, values = original(
        lambda x: tf.stop_gradient(tf.cast(draw(), tf.float32)) + 0 * x[0]
    )
    found = copied(model, result, values)[0]
    assert (found.mean(), found.std()) == pytest.approx((mean, deviation), abs=0.06 * deviation)


def test_a_loop_without_back_propagation_stays_so():
    def build(x):
        loop = tf.while_loop(
            lambda i, _: i < 2, lambda i, v: (i + 1, v * 3), (0, x), back_prop=False
        )
        return loop[1] + x

    _, model, result, values = original(build)
    found, _, (slope,) = copied(model, result, values)
    np.testing.assert_allclose(found, 10 * X, rtol=1e-6)
    np.testing.assert_array_equal(slope, np.ones(3))


def test_a_write_under_a_condition_on_the_data_is_refused():
    def build(x):
        count = tf.Variable(0.0, name="count")
        return tf.cond(x[0] > 0, lambda: tf.assign_add(count, 1.0, name="raise"), lambda: x[0])

    _, model, result, values = original(build)
    with pytest.raises(InputError, match=r"cond/raise.*under a condition that is not constant"):
        copied(model, result, values)


def test_an_op_that_only_old_graphs_may_have_is_built():
    def build(x):
        image, moments = (
            tf.reshape(x, [1, 1, 1, 3]),
            [tf.fill([3], v) for v in (1.0, 4.0, 0.0, 1.0)],
        )
        return tf.stop_gradient(tf.identity_n([image, *moments], "norm")[0])

    _, model, result, values = original(build)
    model.meta.graph_def.versions.producer = 8
    (node,) = (node for node in model.meta.graph_def.node if node.name == "norm")
    node.op, node.attr["T"].type = "BatchNormWithGlobalNormalization", tf.float32.as_datatype_enum
    node.attr["variance_epsilon"].f, node.attr["scale_after_normalization"].b = 0.0, True
    np.testing.assert_allclose(copied(model, result, values)[0].ravel(), (X - 1) / 2, rtol=1e-6)
