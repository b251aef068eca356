"""Every route that `convolve` takes on a CPU gives the plain op's values and gradients."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.layers import convolve
from graphkit.tower.context import Context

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
}


def values_and_gradients(shape, size, *convolutions):
    rng = np.random.default_rng(0)
    with tf.Graph().as_default(), tf.Session() as session:
        arrays = [rng.normal(size=s).astype("f") for s in (shape, (*size, shape[-1], 4))]
        x, kernel = (tf.placeholder_with_default(array, array.shape) for array in arrays)
        outputs = [convolution(x, kernel) for convolution in convolutions]
        dy = rng.normal(size=outputs[0].shape).astype("f")
        return session.run([[y, *tf.gradients(y, [x, kernel], dy)] for y in outputs])


@pytest.mark.parametrize(("shape", "size", "options"), CASES.values(), ids=CASES)
def test_workarounds_change_neither_values_nor_gradients(shape, size, options):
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
