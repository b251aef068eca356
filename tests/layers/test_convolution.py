"""Every route that `convolve` takes on a CPU gives the plain op's values and gradients."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit import build_towers, processor
from graphkit.layers import convolve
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


def in_a_tower(context, **options):
    """`convolve`, as a script calls it that trains in a session of its own."""
    return lambda *operands: build_towers(
        lambda _: convolve(context, *operands, **options), ["/cpu:0"]
    )[0]


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(("shape", "size", "options"), CASES.values(), ids=CASES)
def test_workarounds_change_neither_values_nor_gradients(
    monkeypatch, training, shape, size, options
):
    monkeypatch.setattr(processor, "instruction_sets", lambda: ["avx2"])
    ours, plain = values_and_gradients(
        shape,
        size,
        in_a_tower(Context(training=training), **options),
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


def test_a_scripts_towers_get_quick_layers_and_gradients_and_keep_their_own_ops(monkeypatch):
    monkeypatch.setattr(processor, "instruction_sets", lambda: ["avx2"])

    def tower(_):
        x, kernel = tf.placeholder(tf.float32, [1, 48, 48, 8]), tf.ones([3, 3, 8, 8])
        volume, taps = tf.placeholder(tf.float32, [2, 4, 4, 4, 8]), tf.ones([3, 3, 3, 8, 8])
        (gradient,) = tf.gradients(tf.nn.conv3d(volume, taps, [1] * 5, "SAME"), taps)
        return (
            convolve(Context(training=True), x, kernel),
            gradient,
            tf.nn.conv2d(x, kernel, 1, "SAME"),
        )

    with tf.Graph().as_default():
        ((layer, gradient, own),) = build_towers(tower, ["/cpu:0"])
    assert {op.type for op in ancestors(layer) if "Conv" in op.type} == {"Conv3D"}
    assert {op.type for op in ancestors(gradient) if "Filter" in op.type} == {
        "Conv2DBackpropFilter"
    }
    assert own.name == "tower_0/Conv2D:0"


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
