"""Run many kinds of layer forward and backward, for a parent that reads oneDNN's log.

Usage: kernel_sweep.py quick|plain. A line that starts with "case" names what the lines after it
belong to. `plain` runs only two convolutions, and without graphkit's rules.
"""

import itertools
import sys
from dataclasses import replace

import numpy as np

from graphkit.runtime import load_tensorflow

load_tensorflow()

import tensorflow.compat.v1 as tf  # noqa: E402

from graphkit.tf1_shim.behaviour import tensorflow_1  # noqa: E402
from support.convolutions import (  # noqa: E402
    Case,
    assert_close,
    quick_session,
    random_case,
    with_derivatives,
)

LINE, MAP, VOLUME = (20,), (12, 14), (5, 6, 7)


def forms():
    """Yield each usual convolution at a batch of one. Its input gradient is the transposed one."""
    for sides, channels in itertools.product([LINE, MAP, VOLUME], [3, 16]):
        plain = Case((1, *sides, channels), (3,) * len(sides), outputs=16)
        yield from (plain, replace(plain, stride=2), replace(plain, rate=2))
        yield replace(plain, size=(1,) * len(sides), stride=2)
        yield replace(plain, size=(4,) * len(sides), stride=2, outputs=3)
        if sides != VOLUME:  # TensorFlow has no grouped or depthwise op in 3-D
            groups = replace(plain, shape=(1, *sides, 4 * channels), groups=4)
            yield from (groups, replace(groups, stride=2), replace(groups, rate=2))
        if sides == MAP:
            each = replace(plain, outputs=1, groups=channels, depthwise=True)
            yield from (each, *(replace(each, **{key: 2}) for key in ("stride", "rate", "outputs")))


def convolutions():
    for case in forms():
        yield case
        yield replace(case, first=True, unknown=(0,))
        yield replace(case, shape=(3, *case.shape[1:]))
    rng = np.random.default_rng(0)
    yield from (random_case(rng) for _ in range(40))


def other_layers(batch):
    """Yield (name, the input's shape, a function of the input)."""

    def ones(*shape):
        return tf.get_variable(
            f"w{len(tf.global_variables())}", shape, tf.float32, tf.ones_initializer()
        )

    for sides, first in itertools.product([LINE, MAP, VOLUME], [False, True]):
        shape = (batch, 16, *sides) if first else (batch, *sides, 16)
        letters = "DHW"[-len(sides) :]
        layout = f"NC{letters}" if first else f"N{letters}C"
        for kind, (size, stride) in itertools.product(["MAX", "AVG"], [(2, 2), (3, 2), (3, 1)]):
            window, steps = [size] * len(sides), [stride] * len(sides)
            yield (
                f"{kind} pool {window} by {stride} {layout}",
                shape,
                lambda x, own=(window, kind, "SAME", None, steps, None, layout): tf.nn.pool(
                    x, *own
                ),
            )
        if sides == MAP:
            for stride, rate in [(1, 1), (2, 1), (1, 2)]:
                steps = [1, 1, stride, stride] if first else [1, stride, stride, 1]
                yield (
                    f"separable by {stride} at {rate} {layout}",
                    shape,
                    lambda x, own=(steps, "SAME", [rate] * 2, None, layout): tf.nn.separable_conv2d(
                        x, ones(3, 3, 16, 1), ones(1, 1, 16, 8), *own
                    ),
                )
    for method in ("bilinear", "nearest_neighbor", "bicubic"):
        resize = getattr(tf.image, f"resize_{method}")
        yield method, (batch, *MAP, 16), lambda x, resize=resize: resize(x, [24, 21])
    for name in ("BasicRNNCell", "GRUCell", "LSTMCell"):
        yield name, (batch, 4, 512), lambda x, name=name: recurrent(name, x)


def recurrent(name, x):
    from tf_keras.src.layers.rnn import legacy_cells

    return tf.nn.dynamic_rnn(getattr(legacy_cells, name)(512), x, dtype=tf.float32)[0]


def announce(what):
    print("case", what, flush=True)  # noqa: T201


def run_convolution(case, open_session):
    announce(case)
    with tf.Graph().as_default(), open_session() as session:
        tensors, feeds, expected = with_derivatives(case, np.random.default_rng(0), second=False)
        assert_close(session.run(tensors, feeds), expected, case)


def run_layer(name, shape, layer):
    announce(f"{name} on {shape}")
    with tensorflow_1(), tf.Graph().as_default(), quick_session() as session:
        y = layer(x := tf.placeholder(tf.float32, shape))
        results = [y, *tf.gradients(y**2, [x, *tf.trainable_variables()])]
        session.run(tf.global_variables_initializer())
        session.run(results, {x: np.random.default_rng(0).normal(size=shape)})


if __name__ == "__main__":
    if sys.argv[1] == "plain":
        for case in (Case((1, *MAP, 16), (3, 3)), Case((2, 20, 20, 8), (16, 16), 16)):
            run_convolution(case, tf.Session)
    else:
        for case in convolutions():
            run_convolution(case, quick_session)
        for layer in (*other_layers(1), *other_layers(3)):
            run_layer(*layer)
