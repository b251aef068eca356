"""What a CPU's session is kept from holding."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.kernels import memory
from graphkit.kernels.sessions import open_session
from graphkit.tf_private import v1_control_flow
from support.convolutions import quick_session

pytestmark = pytest.mark.grappler


def run_with_nodes(session, fetches):
    metadata = tf.RunMetadata()
    values = session.run(fetches, None, tf.RunOptions(output_partition_graphs=True), metadata)
    return values, [node for graph in metadata.partition_graphs for node in graph.node]


@pytest.mark.parametrize(("size", "is_folded"), [(2000, True), (2**18, False)])
def test_a_large_slots_initial_value_does_not_become_a_constant(size, is_folded):
    with tf.Graph().as_default(), quick_session() as session:
        slot = tf.get_variable("slot", [size], initializer=tf.ones_initializer())
        _, nodes = run_with_nodes(session, slot.initializer)
        assert ("Fill" not in [node.op for node in nodes]) == is_folded
        assert np.array_equal(session.run(slot), np.ones(size))


@pytest.mark.parametrize(("gpus", "backward"), [(0, 3), (1, 32)])
def test_only_a_cpus_backward_loops_run_fewer_iterations_at_once(monkeypatch, gpus, backward):
    monkeypatch.setattr(memory, "core_count", lambda: 2)
    config = tf.ConfigProto(device_count={"GPU": gpus})
    with tf.Graph().as_default() as graph, v1_control_flow(), open_session(graph, config) as own:
        x = tf.constant(2.0)
        _, power = tf.while_loop(
            lambda n, _: n < 5, lambda n, y: (n + 1, y * x), [0, 1.0], parallel_iterations=32
        )
        values, nodes = run_with_nodes(own, tf.gradients(power, x))
    assert values == [5 * 2**4]
    entries = [node.attr for node in nodes if node.op == "Enter"]
    limits = {b"gradients" in a["frame_name"].s: a["parallel_iterations"].i for a in entries}
    assert limits == {False: 32, True: backward}
