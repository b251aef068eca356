"""The memory estimate of graphs small enough to count by hand."""

import pytest
import tensorflow.compat.v1 as tf

from graphkit.graphdef.nodes import GraphView
from graphkit.inspection.memory import estimate_memory

CPU, GPU = "/device:CPU:0", "/device:GPU:0"
MAPS, RESULT = 4 * 2 * 8 * 8 * 3, 4 * 2 * 8 * 8 * 5  # bytes


def activations(device, build):
    with tf.Graph().as_default() as graph, tf.device(device):
        tf.size(tf.identity(build()))
    view = GraphView(graph.as_graph_def(add_shapes=True))
    return estimate_memory(view, [(set(view.nodes), 1)], [], {})[device].activations


@pytest.mark.parametrize(("device", "size", "copies"), [(CPU, 3, 2), (CPU, 1, 1), (GPU, 3, 1)])
def test_a_cpus_convolution_has_its_tensors_twice_unless_it_is_pointwise(device, size, copies):
    def build():
        x, kernel = (tf.placeholder("float32", s) for s in [(2, 8, 8, 3), (size, size, 3, 5)])
        return tf.nn.conv2d(x, kernel, 1, "SAME")

    assert activations(device, build) == copies * (MAPS + 4 * size**2 * 15 + RESULT)


def test_unique_has_a_table_of_twice_its_keys_and_numbers():
    found = activations(CPU, lambda: tf.unique(tf.placeholder("int64", [100]), tf.int32).idx)
    assert found == 3 * 100 * (8 + 4)
