"""Whichever rule rewrites a convolution, it and its derivatives equal NumPy's sums."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit import processor
from graphkit.kernels import forms, gradients
from graphkit.kernels.convolution import ALL, FORWARD
from graphkit.kernels.rules import CPU_RULES
from support.convolutions import (
    Case,
    convolve,
    nodes_to_run,
    numpy_sums,
    quick_session,
    random_case,
    run_cases,
    with_derivatives,
)

BATCH, SIDES = (0,), (0, 1, 2)
#: For each rule of convolutions, cases that take it when large inputs are not required.
TAKING = {
    "channels_last": [
        Case((2, 5, 6, 3), (3, 2), stride=(2, 1), padding=((1, 0), (0, 1)), first=True),
        Case((2, 3, 4, 5, 2), (3, 3, 3), first=True, unknown=BATCH),
    ],
    "subsampled": [
        Case((2, 6, 7, 3), (1, 1), stride=2),
        Case((2, 6, 7, 3), (1, 1), stride=2, padding=((1, 0), (0, 2)), unknown=SIDES),
    ],
    "by_space_to_batch": [
        Case((2, 7, 9, 3), (3, 3), rate=2, unknown=SIDES),
        Case((1, 7, 9, 3), (2, 3), rate=3, stride=2, padding="VALID"),
        Case((2, 4, 5, 6, 2), (3, 3, 3), rate=2),
        Case((2, 7, 9, 8), (3, 3), 1, rate=2, groups=8, depthwise=True),
    ],
    "as_product": [Case((2, 6, 7, 3), (1, 1), unknown=SIDES), Case((1, 3, 4, 2, 3), (1, 1, 1))],
    "by_patches": [
        Case((2, 2, 3, 40), (3, 3), 40),
        Case((2, 4, 4, 40), (3, 3), 40, stride=2, unknown=BATCH),
        Case((1, 7, 6, 40), (4, 3), 40, stride=2, padding="VALID"),
    ],
    "cropped": [Case((2, 7, 3, 8), (2, 2), stride=4)],
    "as_volume": [
        Case((1, 6, 7, 3), (3, 3)),
        Case((2, 7, 6, 3), (4, 3), stride=2, padding=((1, 2), (0, 1)), unknown=BATCH),
    ],
    "by_depth": [
        Case((1, 1, 4, 5, 3), (5, 1, 3)),
        Case((2, 4, 5, 6, 3), (3, 3, 3)),
        Case((2, 5, 5, 6, 3), (2, 3, 3), stride=2, unknown=(0, 1, 2, 3)),
    ],
    "by_flipped_kernel": [Case((2, 4, 5, 6, 3), (3, 1, 5))],
    "group_by_group": [
        Case((2, 6, 7, 6), (3, 3), stride=2, groups=2),
        Case((2, 6, 7, 3), (3, 3), groups=3),
    ],
    "without_onednn": [
        Case((2, 6, 7, 3), (4, 4), stride=2, unknown=SIDES),
        Case((2, 6, 7, 3), (3, 3), 2, groups=3, depthwise=True),
    ],
    "padded_first": [Case((2, 2, 5, 8), (3, 3)), Case((2, 2, 3, 8), (5, 5), stride=2)],
    "as_one_product": [Case((2, 5, 4, 12), (3, 3), 13), Case((1, 4, 5, 12), (3, 3), 12)],
    "tap_by_tap": [Case((3, 4, 8, 6), (3, 3), 7), Case((2, 3, 9, 6), (3, 3), 6, unknown=BATCH)],
}


@pytest.fixture
def low_limits(monkeypatch, avx2):
    limits = {"_MIN_MULTIPLICATIONS": 0, "_NARROW": 6, "_WIDE": 12, "_LONG_ROW": 8}
    for name, value in (limits | {"_LARGE_VOLUME": 0}).items():
        monkeypatch.setattr(gradients, name, value)
    monkeypatch.setattr(forms, "_LARGE_KERNEL", 10_000)


@pytest.mark.usefixtures("low_limits")
@pytest.mark.parametrize("rule", [rule.name for rule in CPU_RULES if set(rule.types) & {*ALL}])
def test_a_rule_gives_numpys_values_and_first_and_second_derivatives(rule):
    for case in TAKING[rule]:
        graph = run_cases([case])
        assert any(f"/{rule}/" in node.name for node in nodes_to_run(*graph.get_operations())), case


@pytest.mark.usefixtures("low_limits")
@pytest.mark.parametrize("unknown", [BATCH, SIDES])
def test_no_gradient_repeats_the_forward_pass_to_learn_a_shape(unknown):
    usual = [c for own in TAKING.values() for c in own if 1 in (c.rate, c.stride) and c.groups == 1]
    for case in (replace(case, unknown=unknown) for case in usual):
        with tf.Graph().as_default():
            (_, *both), _, _ = with_derivatives(case, np.random.default_rng(0), second=False)
        nodes = nodes_to_run(*(gradient.op for gradient in both))
        sources = [name for node in nodes if node.op.startswith("Shape") for name in node.input]
        known = {node.name: node for node in nodes}
        while sources:
            if node := known.pop(sources.pop().partition(":")[0], None):
                assert node.op not in ("MatMul", *FORWARD), (case, node.name)
                sources += node.input


@pytest.mark.parametrize("instructions", [["avx2"], ["avx2", "avx512f"]], ids=str)
def test_random_convolutions_give_numpys_sums(monkeypatch, instructions):
    monkeypatch.setattr(processor, "instruction_sets", lambda: instructions)
    rng = np.random.default_rng(len(instructions))
    run_cases([random_case(rng) for _ in range(12)], second=False)


@pytest.mark.usefixtures("low_limits")
def test_a_batch_that_is_empty_at_run_time_gives_zero_gradients():
    cases = [case for own in TAKING.values() for case in own if case.unknown and not case.first]
    with tf.Graph().as_default(), quick_session() as session:
        for case in cases:
            (_, weights, dy), _ = numpy_sums(case, np.random.default_rng(0))
            x, kernel = tf.placeholder(tf.float32, (None, *case.shape[1:])), tf.constant(weights)
            slope = tf.placeholder(tf.float32, (None, *dy.shape[1:]))
            both = tf.gradients(convolve(case, x, kernel), [x, kernel], slope)
            empty = np.zeros((0, *case.shape[1:]))
            dx, d_kernel = session.run(both, {x: empty, slope: dy[:0]})
            assert dx.shape == empty.shape, case
            assert np.array_equal(d_kernel, np.zeros_like(weights)), case


@pytest.mark.usefixtures("avx2")
def test_operands_of_unknown_rank_avoid_the_slow_kernel_unless_they_may_be_grouped():
    case = Case((1, 4, 4, 2), (3, 3))
    (x, kernel, _), (expected, _, _) = numpy_sums(case, np.random.default_rng(3))
    with tf.Graph().as_default(), quick_session() as session:
        any_x, any_kernel = (tf.placeholder_with_default(value, None) for value in (x, kernel))
        pairs = (any_x, kernel), (x, any_kernel), (any_x, any_kernel)
        results = [tf.nn.conv2d(*pair, [1] * 4, "SAME") for pair in pairs]
        as_volumes = ["Conv3D" in [node.op for node in nodes_to_run(y.op)] for y in results]
        assert as_volumes == [True, True, False]
        for value in session.run(results):
            np.testing.assert_allclose(value, expected, atol=1e-4)


def test_channels_first_ops_and_two_derivatives_equal_the_same_on_transposed_input():
    image = np.random.default_rng(1).normal(size=(2, 4, 6, 6)).astype("f")
    weights = np.random.default_rng(2).normal(size=(3, 3, 4, 1)).astype("f")

    def derivatives(layout):
        x, kernel = tf.constant(image), tf.constant(weights)
        window = [1, 1, 2, 2] if layout == "NCHW" else [1, 2, 2, 1]
        y = x if layout == "NCHW" else tf.transpose(x, [0, 2, 3, 1])
        y = tf.nn.depthwise_conv2d(y, kernel, [1] * 4, "SAME", data_format=layout)
        y = tf.nn.bias_add(tf.tanh(y), [1.0, 2, 3, 4], layout)
        y = tf.nn.fused_batch_norm(y, [1.0, 2, 3, 4], [0.0] * 4, data_format=layout)[0]
        pools = [
            pool(y, window, window, "SAME", layout) for pool in (tf.nn.max_pool, tf.nn.avg_pool)
        ]
        pools.append(
            tf.raw_ops.MaxPoolV2(
                input=y, ksize=window, strides=window, padding="SAME", data_format=layout
            )
        )
        loss = tf.reduce_sum(tf.add_n(pools) ** 2)
        slope = tf.gradients(loss, x)[0]
        return [loss, slope, *tf.gradients(tf.reduce_sum(slope**2), [kernel])]

    with tf.Graph().as_default(), quick_session() as session:
        found = session.run(derivatives("NCHW"))
    with tf.Graph().as_default(), tf.Session() as session:
        expected = session.run(derivatives("NHWC"))
    for value, right in zip(found, expected, strict=True):
        np.testing.assert_allclose(value, right, rtol=1e-3, atol=1e-3 * np.abs(right).max())


def filter_gradient(shape):
    """The op that computes a plain convolution's filter gradient, and that op's `dy`."""
    kernel = tf.placeholder(tf.float32, (*[3] * (len(shape) - 2), shape[-1], shape[-1]))
    x, dy = tf.placeholder(tf.float32, shape), tf.placeholder(tf.float32, shape)
    return tf.gradients(tf.nn.convolution(x, kernel, "SAME"), kernel, dy)[0].op, dy


@pytest.mark.parametrize(
    ("instructions", "limit", "as_products"),
    [
        (["avx2"], "", True),
        (["avx2", "avx512f"], "", False),
        (["avx2", "avx512f"], "avx2", True),
        (["avx2", "avx512f"], "AVX512_CORE", False),
        (["asimd"], "AVX2", False),
    ],
)
def test_matrix_products_are_for_avx2_alone(monkeypatch, instructions, limit, as_products):
    monkeypatch.setattr(processor, "instruction_sets", lambda: instructions)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", limit)
    with tf.Graph().as_default():
        op, _ = filter_gradient((4, 96, 128, 32))
        assert ("MatMul" in {node.op for node in nodes_to_run(op)}) == as_products


@pytest.mark.usefixtures("avx2")
@pytest.mark.parametrize("shape", [(4, 96, 128, 32), (4, 21, 21, 256), (2, 4, 5, 6, 3)])
def test_a_gpus_ops_and_compiled_ones_stay_as_they_are(shape):
    with tf.Graph().as_default():
        plain, _ = filter_gradient(shape)
        with tf.device("/gpu:0"):
            on_gpu, _ = filter_gradient(shape)
        with tf.xla.experimental.jit_scope():
            compiled, _ = filter_gradient(shape)
        assert len(nodes_to_run(plain)) > 1
        assert nodes_to_run(on_gpu, compiled) == [on_gpu.node_def, compiled.node_def]


@pytest.mark.usefixtures("avx2")
@pytest.mark.parametrize("shape", [(4, 96, 128, 32), (4, 21, 21, 256), (2, 4, 5, 6, 3)])
def test_a_gradient_copies_no_input_before_the_backward_pass(shape):
    with tf.Graph().as_default() as graph:
        _, dy = filter_gradient(shape)
    definition = tf.GraphDef(node=nodes_to_run(*graph.get_operations()))
    copies = [node.name for node in definition.node if node.op == "Pad"]
    assert copies
    for name in copies:
        needed = tf.graph_util.extract_sub_graph(definition, [name]).node
        assert dy.op.name in [node.name for node in needed]
