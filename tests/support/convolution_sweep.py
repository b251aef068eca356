"""Run many convolutions and their gradients, and compare each with NumPy's sums.

Usage: convolution_sweep.py layers|raw. Each form is printed before it runs, so the last
line names the one that crashed.
"""

import itertools
import sys
from functools import partial

import numpy as np

from graphkit.runtime import load_tensorflow

load_tensorflow()

import tensorflow.compat.v1 as tf  # noqa: E402

from graphkit import Context, build_towers, layers  # noqa: E402
from support.convolutions import Case, assert_close, numpy_sums, quick_session  # noqa: E402

CHANNELS = range(1, 18)
MAPS, VOLUMES = (24, 32), (4, 6, 8)  # smaller ones fit the workspace that oneDNN overruns


def check(name, build, batch, size, stride, dilation=1, channels=CHANNELS, in_tower=False):
    """`build(x, kernel, dy)` gives the output and the gradients of x and the kernel.

    It runs in a session such as graphkit's, or else `in_tower` and in a plain session.
    """
    print(name, batch, size, stride, dilation, in_tower, flush=True)
    rng, extent = np.random.default_rng(0), MAPS if len(size) == 2 else VOLUMES
    feeds, fetches, expected = {}, [], []
    with tf.Graph().as_default(), tf.Session() if in_tower else quick_session() as session:
        for count in channels:
            case = Case((batch, *extent, count), size, count % 5 * 4 + 1, stride, dilation)
            arrays, sums = numpy_sums(case, rng)
            tensors = [tf.placeholder(tf.float32, array.shape) for array in arrays]
            feeds |= dict(zip(tensors, arrays, strict=True))
            if in_tower:
                fetches += build_towers(lambda _, tensors=tensors: build(*tensors), ["/cpu:0"])
            else:
                fetches.append(build(*tensors))
            expected.append((sums, case))
        for found, (sums, case) in zip(session.run(fetches, feeds), expected, strict=True):
            assert_close(found, sums, case)


def differentiated(convolution):
    def build(x, kernel, dy):
        y = convolution(x, kernel)
        return y, *tf.gradients(y, [x, kernel], dy)

    return build


def transposed(transposition, stride):
    """A transposed convolution is a convolution's input gradient, and has its other two sums."""

    def build(x, kernel, dy):
        dx = transposition(dy, kernel, x.shape, stride)
        y, d_kernel = tf.gradients(dx, [dy, kernel], x)
        return y, dx, d_kernel

    return build


def layer_transposition(dy, kernel, shape, stride):
    def given(getter, name, shape, **others):
        return kernel if name.endswith("weights") else tf.zeros(shape)

    with tf.variable_scope("", custom_getter=given):
        context = Context(training=True)
        return layers.conv_transpose(context, dy, shape[-1], kernel.shape[0], "up", stride=stride)


def sweep_layers(forms, transposed_forms, batches):
    for batch, (size, stride, dilation) in itertools.product(batches, forms):
        layer = partial(layers.convolve, Context(training=True), stride=stride, dilation=dilation)
        check("convolve", differentiated(layer), batch, size, stride, dilation)
    for batch, (size, stride) in itertools.product(batches, transposed_forms):
        check("conv_transpose", transposed(layer_transposition, stride), batch, (size,) * 2, stride)


def sweep_raw_ops(in_tower):
    """The ways in which a plug-in's tower can ask for the faulty gradient without our layers."""

    def plain(x, kernel):
        return tf.nn.conv2d(x, kernel, 2, "SAME")

    def channels_first(x, kernel):
        y = tf.nn.conv2d(tf.transpose(x, [0, 3, 1, 2]), kernel, 2, "VALID", data_format="NCHW")
        return tf.transpose(y, [0, 2, 3, 1])

    def in_cond(x, kernel):
        return tf.cond(x[0, 0, 0, 0] < 99, lambda: plain(x, kernel), lambda: 2 * plain(x, kernel))

    def in_loop(x, kernel):  # in which the batch also has no static size
        x = tf.placeholder_with_default(x, [None, *x.shape[1:]])
        return tf.map_fn(lambda whole: plain(whole, kernel), x[None])[0]

    def any_kernel(x, kernel):
        return plain(x, tf.placeholder_with_default(kernel, [None] * 4))

    def raw_transposition(dy, kernel, shape, stride):
        return tf.nn.conv2d_transpose(dy, kernel, shape, stride)

    def depthwise(x, kernel):
        return tf.nn.depthwise_conv2d(x, kernel, [1, 2, 2, 1], "SAME")

    strided = partial(check, batch=4, size=(1, 1), stride=2, channels=(3, 12), in_tower=in_tower)
    for convolution in (plain, channels_first, in_cond, in_loop, any_kernel):
        strided(convolution.__name__, differentiated(convolution))
    strided("any_kernel", differentiated(any_kernel), size=(3, 3))
    strided("conv2d_transpose", transposed(raw_transposition, 2))
    strided("depthwise", differentiated(depthwise), channels=(1,))


if __name__ == "__main__":
    if sys.argv[1] == "raw":
        sweep_raw_ops(in_tower=True)
        sweep_raw_ops(in_tower=False)
    else:
        flat = [(1, 1), (2, 2), (3, 3), (5, 5), (7, 7), (1, 7), (5, 1), (3, 5)]
        forms = [(size, stride, 1) for size in flat for stride in (1, 2, (1, 2), 4)]
        forms += [(size, 1, dilation) for size in ((1, 1), (2, 2), (3, 3)) for dilation in (2, 4)]
        solid = [(1, 1, 1), (3, 3, 3), (1, 3, 3)]
        forms += [
            (size, *how) for size in solid for how in ((1, 1), (2, 1), ((1, 2, 2), 1), (1, 2))
        ]
        sweep_layers(forms, [*itertools.product((1, 2, 3, 4), (1, 2))], [1, 4])
    print("all agree")
