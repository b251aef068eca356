"""No convolution writes outside its memory. Each runs in a child with glibc's heap checks on."""

import os
from pathlib import Path

import pytest
import tensorflow.compat.v1 as tf

from graphkit import Settings, build_towers
from graphkit.graph.build import build_graph
from graphkit.stage.settings import make_stage
from support.heap import run_with_heap_checks
from support.stages import OVERRIDES

TESTS = Path(__file__).parents[1]


@pytest.mark.parametrize("part", ["raw", "layers"])
@pytest.mark.slow
def test_convolutions_of_1_to_17_channels_give_numpys_sums_and_leave_the_heap_whole(
    part, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(TESTS), prepend=os.pathsep)
    assert run_with_heap_checks("-m", "support.convolution_sweep", part).stdout.endswith(
        "all agree\n"
    )


def strided_pointwise_gradients(graph):
    return [
        op
        for op in graph.get_operations()
        if "BackpropFilter" in op.type
        and op.outputs[0].shape[:2] == (1, 1)
        and max(op.get_attr("strides")) > 1
        and op.outputs[0].consumers()
    ]


@pytest.mark.parametrize("xla", [False, True])
def test_the_faulty_kernel_is_absent_whatever_this_cpus_vector_width(xla):
    settings = Settings(overrides=OVERRIDES["stage1"], values={"devices.xla": xla})
    graph = build_graph(make_stage(settings.resolve("stage1"))).graph
    assert strided_pointwise_gradients(graph) == []


def test_a_gpu_keeps_the_strided_op_and_graphs_built_later_are_left_alone():
    def tower(index):
        kernel = tf.get_variable("kernel", [1, 1, 3, 2])
        return tf.gradients(tf.nn.conv2d(tf.ones([2, 4, 4, 3]), kernel, 2, "SAME"), kernel)[0] + 1

    with tf.Graph().as_default() as graph:
        build_towers(tower, ["/cpu:0", "/gpu:0"])
        assert [op.device for op in strided_pointwise_gradients(graph)] == ["/device:GPU:0"]
    with tf.Graph().as_default() as graph:
        tower(0)
        assert len(strided_pointwise_gradients(graph)) == 1


def test_other_ops_in_a_tower_give_what_they_give_outside_one():
    def halves(index):
        return tf.split(tf.ones([4]), 2)

    with tf.Graph().as_default():
        assert type(build_towers(halves, ["/cpu:0"])[0]) is type(halves(0)) is list
        assert len(build_towers(lambda _: build_towers(halves, ["/cpu:0"]), ["/cpu:0"])) == 1
