"""Pre-activation blocks and reshaping helpers, for 2-D feature maps and 3-D volumes alike."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit import Context
from graphkit.layers import conv

#: Normalises a tensor, with variables in the scope of the given name.
Normalise = Callable[[tf.Tensor, str], tf.Tensor]


class Blocks:
    """Builds the layers of one variable scope, named as slim does: Conv, Conv_1, BatchNorm, ..."""

    def __init__(self, context: Context, normalise: Normalise) -> None:
        self._context = context
        self._normalise = normalise
        self._counts: Counter[str] = Counter()

    def next_name(self, kind: str) -> str:
        """Return the next unused scope name for a layer of this `kind`, such as "Conv_1"."""
        number = self._counts[kind]
        self._counts[kind] += 1
        return f"{kind}_{number}" if number else kind

    def conv(self, x: tf.Tensor, channels: int, size: Any, **options: Any) -> tf.Tensor:
        """Apply a convolution with kernel `size`. `options` go to `graphkit.layers.conv`.

        `size` is one number, or one for each spatial axis of `x`, whose channels come last. The
        options are `stride`, `dilation`, `padding`, `bias` and `initializer`. No activation
        follows.
        """
        return conv(self._context, x, channels, size, self.next_name("Conv"), **options)

    def activate(self, x: tf.Tensor) -> tf.Tensor:
        """Apply normalisation and then ReLU."""
        return tf.nn.relu(self._normalise(x, self.next_name("BatchNorm")))

    def unit(self, x: tf.Tensor, channels: int, stride: int = 1) -> tf.Tensor:
        """Apply normalisation, ReLU and a convolution of size 3 with `channels` outputs."""
        return self.conv(self.activate(x), channels, 3, stride=stride)

    def residual(self, x: tf.Tensor) -> tf.Tensor:
        """Return `x` plus two `unit`s of it, in the same shape."""
        channels = x.shape[-1]
        return x + self.recompute(lambda y: self.unit(self.unit(y, channels), channels), x)

    def trunk(self, images: tf.Tensor, width: int, blocks: int) -> tf.Tensor:
        """Encode images [n, H, W, 3] as features [n, H / 4, W / 4, 2 x width].

        `blocks` is the number of residual blocks at each of the two resolutions.
        """
        x = self.conv(images, width, 7, stride=2)
        for _ in range(blocks):
            x = self.residual(x)
        branch = self.recompute(lambda y: self.unit(self.unit(y, 2 * width), 2 * width, 2), x)
        x = branch + self.conv(x, 2 * width, 1, stride=2)
        for _ in range(blocks):
            x = self.residual(x)
        return x

    def hourglass(self, x: tf.Tensor, levels: int, growth: int) -> tf.Tensor:
        """Halve `levels` times, gaining `growth` channels each time, and return to x's shape."""
        channels = x.shape[-1]
        skip = self.residual(x)
        inner = self.unit(halve(skip, self._context.on_gpu), channels + growth)
        if levels > 1:
            inner = self.hourglass(inner, levels - 1, growth)
        elif x.shape.rank == 4:
            inner = self.unit(inner, channels + growth)
        else:
            inner = self.residual(inner)
        return skip + enlarge(self.unit(inner, channels), skip.shape)

    def recompute(self, block: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> tf.Tensor:
        """Return `block(x)` by `Context.recompute`, with the same layer names in both passes."""
        start = self._counts.copy()

        def renumbered(y: tf.Tensor) -> tf.Tensor:
            self._counts = start.copy()
            return block(y)

        return self._context.recompute(renumbered, x)


def halve(x: tf.Tensor, on_gpu: bool) -> tf.Tensor:
    """Max-pool every spatial axis by 2, rounding sizes up.

    `x` is [B, H, W, C] or [B, H, W, D, C]. `on_gpu` chooses the ops, and does not change the
    result.
    """
    if x.shape.rank == 4:
        return tf.nn.max_pool(x, 2, 2, "SAME")
    if on_gpu:  # where each reshape would cost a change of layout
        return tf.nn.max_pool3d(x, 2, 2, "SAME")
    # As two 2-D pools, which every export format has.
    batch, height, width, planes, channels = x.shape
    pooled = tf.nn.max_pool(tf.reshape(x, [batch, height, width, -1]), 2, 2, "SAME")
    rows = tf.reshape(pooled, [batch, -1, planes, channels])
    rows = tf.nn.max_pool(rows, [1, 1, 2, 1], [1, 1, 2, 1], "SAME")
    return tf.reshape(rows, [*pooled.shape[:3], -1, channels])


def enlarge(x: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    """Repeat every element twice along each spatial axis, and drop what exceeds `shape`.

    `x` is [B, H, W, C] or [B, H, W, D, C], and `shape` has the same axes.
    """
    doubled = x.shape.as_list()
    for axis in range(len(doubled) - 2, 0, -1):
        rows = tf.reshape(x, [-1, math.prod(doubled[axis + 1 :])])
        x = tf.concat([rows, rows], 1)
        doubled[axis] *= 2
    return crop(tf.reshape(x, doubled), shape)


def crop(x: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    """Cut the ends of x's spatial axes to those of `shape`."""
    size = [x.shape[0], *shape[1:-1], x.shape[-1]]
    return x if x.shape == size else tf.slice(x, [0] * len(size), size)


def fold(x: tf.Tensor) -> tf.Tensor:
    """Merge the first two axes: [B, N, ...] becomes [B x N, ...]."""
    return tf.reshape(x, [-1, *x.shape[2:]])


def unfold(x: tf.Tensor, batch: int) -> tf.Tensor:
    """Split the first axis: [B x N, ...] becomes [B, N, ...], where B is `batch`."""
    return tf.reshape(x, [batch, -1, *x.shape[1:]])
