"""Every route that `convolve` takes on a CPU gives the plain op's values and gradients."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit import processor
from graphkit.layers import convolution, convolution_gradients, convolve
from graphkit.tower.context import Context
from graphkit.tower.rewiring import ancestors

CASES = {
    "batch": ((2, 6, 7, 3), (3, 3), {}),
    "one image": ((1, 6, 7, 3), (3, 3), {}),
    "one image, strided": ((1, 7, 6, 3), (4, 3), {"stride": 2}),
    "one image, valid": ((1, 6, 7, 3), (6, 7), {"padding": "VALID"}),
    "pointwise": ((2, 6, 7, 3), (1, 1), {}),
    "pointwise, strided": ((1, 6, 7, 3), (1, 1), {"stride": 2}),
    "smaller than the kernel": ((2, 2, 5, 3), (3, 3), {}),
    "smaller than the kernel, strided": ((2, 2, 3, 3), (5, 5), {"stride": 2}),
    "dilated": ((1, 7, 9, 3), (3, 3), {"dilation": 2}),
    "volume": ((2, 4, 5, 6, 3), (3, 3, 3), {}),
    "thin volume": ((1, 1, 4, 2, 3), (3, 3, 3), {}),
    "pointwise volume": ((1, 3, 4, 2, 3), (1, 1, 1), {}),
    "flat volume and kernel": ((2, 1, 4, 5, 3), (1, 3, 3), {}),
}


def values_and_gradients(shape, size, *convolutions):
    rng = np.random.default_rng(0)
    with tf.Graph().as_default(), tf.Session() as session:
        arrays = [rng.normal(size=s).astype("f") for s in (shape, (*size, shape[-1], 4))]
        x, kernel = (tf.placeholder_with_default(array, array.shape) for array in arrays)
        outputs = [convolution(x, kernel) for convolution in convolutions]
        dy = rng.normal(size=outputs[0].shape).astype("f")
        return session.run([[y, *tf.gradients(y, [x, kernel], dy)] for y in outputs])


@pytest.mark.parametrize("instructions", [["avx2"], ["avx2", "avx512f"]], ids=str)
@pytest.mark.parametrize(("shape", "size", "options"), CASES.values(), ids=CASES)
def test_workarounds_change_neither_values_nor_gradients(
    monkeypatch, instructions, shape, size, options
):
    monkeypatch.setattr(processor, "instruction_sets", lambda: instructions)
    ours, plain = values_and_gradients(
        shape,
        size,
        lambda x, kernel: convolve(Context(training=True), x, kernel, **options),
        lambda x, kernel: tf.nn.convolution(
            x,
            kernel,
            options.get("padding", "SAME"),
            [options.get("stride", 1)] * len(size),
            [options.get("dilation", 1)] * len(size),
        ),
    )
    for found, expected in zip(ours, plain, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("size", [(3, 3, 3), (5, 1, 3), (1, 1, 1)])
@pytest.mark.parametrize("shape", [(2, 4, 5, 6, 3), (1, 1, 4, 2, 3)])
def test_an_export_convolves_volumes_as_maps(shape, size):
    def exported(x, kernel):
        y = convolve(Context(portable=True), x, kernel)
        assert "Conv3D" not in {op.type for op in y.graph.get_operations()}
        return y

    ours, plain = values_and_gradients(
        shape, size, exported, lambda x, kernel: tf.nn.conv3d(x, kernel, [1] * 5, "SAME")
    )
    np.testing.assert_allclose(ours[0], plain[0], atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_patches_give_the_plain_values_and_gradients(monkeypatch, seed):
    monkeypatch.setattr(convolution, "_kernel_outweighs", lambda *_: True)
    rng, padding = np.random.default_rng(seed), ("SAME", "SAME", "VALID")[seed % 3]
    size, steps = rng.integers(2, 6, 2), rng.integers(1, 4, 2).tolist()
    sides = rng.integers(1, 7, 2)
    if padding == "VALID":
        sides += size - 1
    ours, plain = values_and_gradients(
        (1 + seed % 2, *sides, 3),
        size,
        lambda x, kernel: convolve(
            Context(training=True), x, kernel, stride=steps, padding=padding
        ),
        lambda x, kernel: tf.nn.conv2d(x, kernel, steps, padding),
    )
    for found, expected in zip(ours, plain, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def filter_gradient(x, dy, size):
    """From the definition: each tap is the sum of dy times the input that the tap reads."""
    padded = np.pad(np.float64(x), [(0, 0), *[(n // 2, n // 2) for n in size], (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, size, range(1, 1 + len(size)))
    axes = list(range(1 + len(size)))
    return np.moveaxis(np.tensordot(windows, np.float64(dy), (axes, axes)), 0, -2)


@pytest.fixture
def avx2(monkeypatch):
    monkeypatch.setattr(processor, "instruction_sets", lambda: ["avx2"])


@pytest.mark.usefixtures("avx2")
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    ("limits", "rank", "op", "count"),
    [
        ({"_MIN_MULTIPLICATIONS": 0, "_NARROW": 1, "_LONG_ROW": 1}, 2, "MatMul", 9),
        ({"_MIN_MULTIPLICATIONS": 0, "_WIDE": 1}, 2, "MatMul", 1),
        ({"_LARGE_VOLUME": 0}, 3, "StridedSlice", 0),
    ],
    ids=["tap by tap", "as one product", "one example at a time"],
)
def test_forms_for_large_maps_follow_the_definition(monkeypatch, limits, rank, op, count, seed):
    for name, value in limits.items():
        monkeypatch.setattr(convolution_gradients, name, value)
    rng, size = np.random.default_rng(seed), (3,) * rank
    places, (inputs, outputs) = (1 + seed % 3, *rng.integers(3, 9, rank)), rng.integers(1, 9, 2)
    x, dy = (rng.normal(size=(*places, channels)).astype("f") for channels in (inputs, outputs))
    with tf.Graph().as_default() as graph, tf.Session() as session:
        kernel = tf.zeros([*size, int(inputs), int(outputs)])
        y = convolve(Context(training=True), tf.placeholder_with_default(x, x.shape), kernel)
        (found,) = session.run(tf.gradients(y, kernel, dy))
    assert sum(made.type == op for made in graph.get_operations()) == count
    np.testing.assert_allclose(found, filter_gradient(x, dy, size), atol=2e-4)


@pytest.mark.usefixtures("avx2")
@pytest.mark.parametrize("shape", [(3, 4, 5, 2), (3, 4, 5, 6, 2)])
def test_the_gradient_of_chosen_examples_may_be_sparse(monkeypatch, shape):
    for name in ("_MIN_MULTIPLICATIONS", "_WIDE"):
        monkeypatch.setattr(convolution_gradients, name, 0)
    ours, plain = values_and_gradients(
        shape,
        (3,) * (len(shape) - 2),
        lambda x, kernel: tf.gather(convolve(Context(training=True), x, kernel), [2, 0]),
        lambda x, kernel: tf.gather(tf.nn.convolution(x, kernel, "SAME"), [2, 0]),
    )
    for found, expected in zip(ours, plain, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def filter_gradient_ops(shape, **context):
    with tf.Graph().as_default() as graph:
        kernel = tf.placeholder(tf.float32, (3, 3, shape[-1], shape[-1]))
        x = tf.placeholder(tf.float32, shape)
        tf.gradients(convolve(Context(training=True, **context), x, kernel), kernel)
    return {op.type for op in graph.get_operations()} & {"MatMul", "Conv2DBackpropFilter"}


@pytest.mark.parametrize(
    ("instructions", "limit", "op"),
    [
        (["avx2"], "", "MatMul"),
        (["avx2", "avx512f"], "", "Conv2DBackpropFilter"),
        (["avx2", "avx512f"], "avx2", "MatMul"),
        (["avx2", "avx512f"], "AVX512_CORE", "Conv2DBackpropFilter"),
        (["asimd"], "AVX2", "Conv2DBackpropFilter"),
    ],
)
def test_matrix_products_are_for_avx2_alone(monkeypatch, instructions, limit, op):
    monkeypatch.setattr(processor, "instruction_sets", lambda: instructions)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", limit)
    assert filter_gradient_ops((4, 96, 128, 32)) == {op}


@pytest.mark.usefixtures("avx2")
@pytest.mark.parametrize("context", [{"on_gpu": True}, {"compiled": True}, {}], ids=str)
@pytest.mark.parametrize("shape", [(4, 96, 128, 32), (4, 21, 21, 256), (3, 2, 2, 512)])
def test_only_a_cpu_takes_filter_gradients_as_matrix_products(shape, context):
    kinds = filter_gradient_ops(shape, **context)
    assert kinds == {"Conv2DBackpropFilter" if context else "MatMul"}


@pytest.mark.parametrize("shape", [(4, 96, 128, 32), (4, 21, 21, 256), (2, 4, 5, 6, 3)])
@pytest.mark.usefixtures("avx2")
def test_a_gradient_copies_no_input_before_the_backward_pass(shape):
    with tf.Graph().as_default() as graph:
        kernel = tf.placeholder(tf.float32, (*[3] * (len(shape) - 2), shape[-1], shape[-1]))
        x, dy = tf.placeholder(tf.float32, shape), tf.placeholder(tf.float32, shape)
        tf.gradients(convolve(Context(training=True), x, kernel), kernel, dy)
    copies = [op for op in graph.get_operations() if op.type in ("Pad", "StridedSlice")]
    assert copies and all(dy.op in ancestors(op.outputs[0], controls=True) for op in copies)


@pytest.mark.parametrize("case", ["batch", "one image", "pointwise", "dilated", "volume"])
def test_mixed_precision_rounds_the_products_and_returns_float32(case):
    shape, size, options = CASES[case]
    mixed, full = values_and_gradients(
        shape,
        size,
        *(
            lambda x, kernel, dtype=dtype: convolve(
                Context(training=True, compute_dtype=dtype), x, kernel, **options
            )
            for dtype in (tf.bfloat16, tf.float32)
        ),
    )
    for found, expected in zip(mixed, full, strict=True):
        assert found.dtype == np.float32
        assert 1e-4 < np.linalg.norm(found - expected) / np.linalg.norm(expected) < 3e-2
