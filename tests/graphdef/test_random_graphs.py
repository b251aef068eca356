"""Random small graphs through the rewriter, against `Session.run` on the graph as it was built."""

from typing import NamedTuple

import numpy as np
import tensorflow.compat.v1 as tf
from hypothesis import given, settings, strategies as st

from graphkit.graphdef.copying import copy_program
from graphkit.graphdef.model_graph import ModelGraph
from graphkit.graphdef.nodes import Port
from graphkit.graphdef.program import rewrite
from graphkit.tf1_shim.behaviour import tensorflow_1
from graphkit.tower.control_flow import control_flow_of

SIZE = 3


class Controls(NamedTuple):
    """The placeholders that the rewriter is given as constants."""

    switch: tf.Tensor
    keep: tf.Tensor


def loop(a, b, _):
    body = lambda i, value: (i + 1, tf.sin(value) * b)  # noqa: E731
    return tf.while_loop(lambda i, _: i < 2, body, (0, a))[1]


def after(a, b, _):
    with tf.control_dependencies([b]):
        return tf.identity(a)


def old_dropout(a, _, controls):
    return a / controls.keep * tf.floor(controls.keep + tf.random_uniform([SIZE]))


#: Each makes a tensor of shape [SIZE] from two earlier ones.
OPS = {
    "add": lambda a, b, _: a + b,
    "multiply": lambda a, b, _: tf.tanh(a * b),
    "stop gradient": lambda a, b, _: tf.stop_gradient(a) - b,
    "second output": lambda a, b, _: tf.split(tf.concat([a, b], 0), [1, SIZE, SIZE - 1])[1],
    "gather": lambda a, b, _: tf.gather(a, [2, 0, 0]) + b,
    "control edge": after,
    "select": lambda a, b, controls: tf.where(controls.switch, a, b),
    "switched branch": lambda a, b, controls: tf.cond(controls.switch, lambda: -a, lambda: a + b),
    "negated branch": lambda a, b, controls: tf.cond(~controls.switch, lambda: 2 * b, lambda: a),
    "branch on data": lambda a, b, _: tf.cond(a[0] > 0.123, lambda: tf.cos(a), lambda: a - b),
    "loop": loop,
    "dropout that keeps all": old_dropout,
}

#: An op and its two inputs, each counted back from the newest tensor.
steps = st.tuples(st.sampled_from(sorted(OPS)), st.integers(0, 4), st.integers(0, 4))
vectors = st.lists(st.integers(-8, 8), min_size=SIZE, max_size=SIZE).map(
    lambda numbers: np.float32(numbers) / 4
)


def build(plan, values):
    """The tensors of a plan, starting with the input and two variables of either kind."""
    x = tf.placeholder(tf.float32, [SIZE], "x")
    weights = [tf.Variable(values[i], use_resource=bool(i), name=f"w{i}") for i in range(2)]
    controls = Controls(tf.placeholder(tf.bool, [], "switch"), tf.placeholder("float", [], "keep"))
    tensors = [*map(tf.convert_to_tensor, weights), x]
    for name, *back in plan:
        a, b = (tensors[-1 - steps_back % len(tensors)] for steps_back in back)
        tensors.append(OPS[name](a, b, controls))
    return x, weights, tensors


def copy_of(model, results, fed, values, switch, updates=None):
    """The results, the variables' next values, and the gradients of the first result's sum."""
    ports = {name: Port.parse(tensor.name) for name, tensor in results.items()}
    inputs = {f"input{i}": Port.parse(tensor.name) for i, tensor in enumerate(fed)}
    constants = {Port("switch"): switch, Port("keep"): 1.0}
    program = rewrite(model, ports, inputs, constants, updates=updates)
    with tf.Graph().as_default() as graph, tf.Session() as session:
        tensors = {
            name: tf.constant(value) for name, value in zip(inputs, fed.values(), strict=True)
        }
        variables = {name: tf.constant(value) for name, value in values.items()}
        copy = copy_program(program, tensors, variables)
        with control_flow_of(graph):
            sources = [tensors["input0"], variables["w0"], variables["w1"]]
            gradients = tf.gradients(copy.results["y"], sources, unconnected_gradients="zero")
        return session.run([copy.results, copy.updates, [*map(tf.convert_to_tensor, gradients)]])


@settings(max_examples=25)
@given(st.lists(steps, min_size=1, max_size=7), st.tuples(vectors, vectors, vectors), st.booleans())
def test_values_and_gradients_are_the_original_graphs(plan, values, switch):
    with tensorflow_1(), tf.Graph().as_default(), tf.Session() as session:
        x, weights, tensors = build(plan, values)
        gradients = tf.gradients(tensors[-1], [x, *weights], unconnected_gradients="zero")
        model = ModelGraph(tf.train.export_meta_graph(), "the graph")
        session.run(tf.global_variables_initializer())
        feeds = {x: values[2], "switch:0": switch, "keep:0": 1.0}
        expected = session.run([tensors[-1], [*map(tf.convert_to_tensor, gradients)]], feeds)
    variables = {"w0": values[0], "w1": values[1]}
    found, _, gradients = copy_of(model, {"y": tensors[-1]}, {x: values[2]}, variables, switch)
    np.testing.assert_allclose(found["y"], expected[0], rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(gradients, expected[1], rtol=1e-4, atol=1e-5)


@settings(max_examples=25)
@given(
    st.lists(steps, min_size=2, max_size=6),
    st.tuples(vectors, vectors, vectors, vectors),
    st.booleans(),
    st.integers(0, 5),
    st.booleans(),
)
def test_a_fed_inner_tensor_and_a_write_act_as_in_the_original(plan, values, switch, cut, resource):
    with tensorflow_1(), tf.Graph().as_default(), tf.Session() as session:
        x, _, tensors = build(plan, values)
        inner = tensors[3 + cut % len(plan)]
        moving = tf.Variable(np.ones(SIZE, "f"), False, use_resource=resource, name="moving")
        update = tf.assign_sub(moving, 0.25 * (moving - tensors[-1]))
        y = tensors[-1] + tensors[-2]
        model = ModelGraph(tf.train.export_meta_graph(), "the graph")
        session.run(tf.global_variables_initializer())
        fed = {x: values[2], inner: values[3]}
        expected, _ = session.run([y, update.op], {**fed, "switch:0": switch, "keep:0": 1.0})
        moved = session.run(moving)
    variables = {"w0": values[0], "w1": values[1], "moving": np.ones(SIZE, "f")}
    found, updates, _ = copy_of(model, {"y": y}, fed, variables, switch, [update.op.name])
    np.testing.assert_allclose(found["y"], expected, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(updates["moving"], moved, rtol=1e-5, atol=1e-6)
