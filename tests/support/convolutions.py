"""Convolutions of every kind, as TensorFlow ops and as NumPy's sums."""

from dataclasses import dataclass

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.devices.placement import Placement
from graphkit.kernels.rules import Rewriters, is_gpu
from graphkit.kernels.sessions import open_session


@dataclass(frozen=True)
class Case:
    """`shape` is channels-last. `padding` is a word, or [before, after] for each spatial axis."""

    shape: tuple
    size: tuple
    outputs: int = 3  # of each group
    stride: int | tuple = 1
    rate: int = 1
    padding: str | tuple = "SAME"
    groups: int = 1
    depthwise: bool = False  # then `groups` is the number of channels
    first: bool = False  # whether the op has its channels first
    unknown: tuple = ()  # the axes of `shape` that are known only at run time

    @property
    def strides(self):
        return np.broadcast_to(self.stride, len(self.size)).tolist()

    @property
    def borders(self):
        if not isinstance(self.padding, str):
            return self.padding
        sides, spans = np.array(self.shape[1:-1]), (np.array(self.size) - 1) * self.rate + 1
        totals = np.maximum((-(-sides // self.strides) - 1) * self.strides + spans - sides, 0)
        return [(t // 2, t - t // 2) for t in totals * (self.padding == "SAME")]


def numpy_sums(case, rng):
    """Random (x, kernel, dy), and (y, dx, d_kernel) for them, tap by tap in float64."""
    x = rng.normal(size=case.shape).astype("f")
    shape = (*case.size, case.shape[-1] // case.groups, case.groups, case.outputs)
    kernel = rng.normal(size=shape).astype("f")
    padded = np.pad(np.float64(x), [(0, 0), *case.borders, (0, 0)])
    spans = (np.array(case.size) - 1) * case.rate + 1
    counts = (padded.shape[1:-1] - spans) // case.strides + 1
    dy = rng.normal(size=(len(x), *counts, case.groups * case.outputs)).astype("f")

    def by_group(maps):
        return maps.reshape(-1, case.groups, maps.shape[-1] // case.groups).swapaxes(0, 1)

    y, dx, d_kernel = np.zeros(dy.shape), np.zeros_like(padded), np.zeros(shape)
    for tap in np.ndindex(case.size):
        starts = np.array(tap) * case.rate
        stops = starts + (counts - 1) * case.strides + 1
        read, weights = (slice(None), *map(slice, starts, stops, case.strides)), kernel[tap]
        inputs, weights = by_group(padded[read]), np.float64(weights.swapaxes(0, 1))
        y += (inputs @ weights).swapaxes(0, 1).reshape(y.shape)
        dx[read] += (by_group(dy) @ weights.swapaxes(1, 2)).swapaxes(0, 1).reshape(dx[read].shape)
        d_kernel[tap] = (inputs.swapaxes(1, 2) @ by_group(dy)).swapaxes(0, 1)
    sides = zip(case.borders, case.shape[1:], strict=False)
    dx = dx[(slice(None), *(slice(before, before + side) for (before, _), side in sides))]
    final = (*case.size, *shape[-2:]) if case.depthwise else (*shape[:-2], -1)
    return (x, kernel.reshape(final), dy), (y, dx, d_kernel.reshape(final))


def convolve(case, x, kernel):
    """The case's raw op. One dimension goes through `conv1d`."""
    rank = len(case.shape)

    def per_axis(values, other):
        return [other, other, *values] if case.first else [other, *values, other]

    strides, rates = per_axis(case.strides, 1), per_axis([case.rate] * (rank - 2), 1)
    layout = "".join(per_axis("DHW"[5 - rank :], "C")).replace("C", "N", 1)
    padding = case.padding if isinstance(case.padding, str) else per_axis(case.padding, (0, 0))
    op = (tf.nn.conv1d, tf.nn.conv2d, tf.nn.conv3d)[rank - 3]
    op = tf.nn.depthwise_conv2d_native if case.depthwise else op
    return op(x, kernel, strides, padding, data_format=layout, dilations=rates)


def with_derivatives(case, rng, second=True):
    """([y, dx, d_kernel, ...], feeds, what NumPy gives for each).

    Each of the three is linear in the other two operands, so second derivatives give the same
    three again. Those of dx are a transposed convolution's gradients.
    """
    (x, kernel, dy), (y, dx, d_kernel) = numpy_sums(case, rng)
    rank = len(case.shape)
    order = [0, rank - 1, *range(1, rank - 1)] if case.first else list(range(rank))
    x, dy, y, dx = (maps.transpose(order) for maps in (x, dy, y, dx))
    image, slope = (
        tf.placeholder(
            tf.float32,
            [None if a in case.unknown else n for a, n in zip(order, m.shape, strict=True)],
        )
        for m in (x, dy)
    )
    taps = tf.placeholder(tf.float32, kernel.shape)
    tensors = [convolve(case, image, taps)]
    tensors += tf.gradients(tensors[0], [image, taps], slope)
    expected = [y, dx, d_kernel]
    if second:
        tensors += tf.gradients(tensors[1], [slope, taps], image)
        tensors += tf.gradients(tensors[2], [slope, image], taps)
        expected += [y, d_kernel, y, dx]
    return tensors, {image: x, taps: kernel, slope: dy}, expected


def assert_close(found, expected, case):
    for number, (value, right) in enumerate(zip(found, expected, strict=True)):
        tolerance = 1e-5 * np.abs(right).max(initial=1)
        np.testing.assert_allclose(value, right, 0, tolerance, err_msg=f"{number} of {case}")
        assert value.shape == right.shape


def random_case(rng):
    def choice(*values):
        return values[rng.integers(len(values))]

    axes, kind = choice(1, 2, 2, 2, 3), choice("plain", "plain", "grouped", "depthwise")
    kind = "plain" if axes == 3 or (axes, kind) == (1, "depthwise") else kind
    sizes = (1, 2, 3, 3, 4, 5) if axes == 3 else (1, 1, 2, 3, 3, 3, 4, 5, 7, 9, 16)
    size = choice((choice(*sizes),) * axes, tuple(choice(*sizes) for _ in range(axes)))
    stride, rate = choice(1, 1, 1, 2, 2, 3, 4), choice(1, 1, 1, 1, 2, 3)
    if kind != "depthwise" and rng.random() < 0.2:
        stride = tuple(choice(1, 2) for _ in range(axes))
    padding = choice("SAME", "SAME", "SAME", "VALID", "VALID", "numbers" if axes == 2 else "SAME")
    least = [1 if padding == "SAME" else (k - 1) * rate + 1 for k in size]
    sides = [n + choice(0, 1, 2, 4, 7, 7 if axes == 3 else 19) for n in least]
    if padding == "numbers":
        padding = tuple((choice(0, 1, k // 2), choice(0, 1, k // 2)) for k in size)
    inputs, outputs, groups = choice(1, 2, 3, 5, 8, 16, 20), choice(1, 3, 8, 16, 20), 1
    if kind == "grouped":
        groups = choice(2, 3, 8)
    elif kind == "depthwise":
        inputs, outputs, groups = 1, choice(1, 1, 1, 2, 8), choice(1, 3, 8, 20)
    shape = (choice(1, 1, 2, 3), *sides, inputs * groups)
    unknown = choice((), (), (0,), (0,), tuple(range(axes + 1)))
    is_depthwise, first = kind == "depthwise", rng.random() < 0.25
    return Case(shape, size, outputs, stride, rate, padding, groups, is_depthwise, first, unknown)


def quick_session(graph=None):
    """A session on the CPU such as graphkit opens, by default on the default graph."""
    return open_session(graph or tf.get_default_graph(), Placement.on_cpus(1).session_config())


def nodes_to_run(*ops):
    """The nodes that such a session runs in place of `ops`."""
    rewriters = Rewriters(is_gpu)
    return [node for op in ops for node in rewriters.of(op.device).nodes_of(op)]


def run_cases(cases, second=True):
    """Check each case's values in one quick session, and return that session's graph."""
    rng = np.random.default_rng(0)
    with tf.Graph().as_default() as graph, quick_session() as session:
        built = [with_derivatives(case, rng, second) for case in cases]
        feeds = {tensor: value for _, own, _ in built for tensor, value in own.items()}
        found = session.run([tensors for tensors, _, _ in built], feeds)
    for case, values, (_, _, expected) in zip(cases, found, built, strict=True):
        assert_close(values, expected, case)
    return graph
