"""What a convolution op, or one of its two gradients, computes.

Shapes are read with `as_list`, as rules also run while TensorFlow behaves as version 1.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow.compat.v1 as tf

FORWARD = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
OF_INPUT = ("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
OF_FILTER = (
    "Conv2DBackpropFilter",
    "Conv3DBackpropFilterV2",
    "DepthwiseConv2dNativeBackpropFilter",
)
ALL = (*FORWARD, *OF_INPUT, *OF_FILTER)

Inputs = Sequence[tf.Tensor]
#: A number that is known as the graph is built, or else an int32 scalar tensor.
Size = Any


class Convolution:
    """The convolution that a channels-last `op` of one of the types in `ALL` belongs to.

    `image` is the static shape of the convolution's input, [B, *sides, C], and `kernel` that of
    its kernel, [*size, C / groups, out], with None for what is unknown. A depthwise kernel is
    [*size, C, multiplier]. `size`, `strides` and `rates` have one entry per spatial axis.
    """

    def __init__(self, op: tf.Operation) -> None:
        self.op, self.dtype = op, op.outputs[0].dtype
        self.strides: list[int] = op.get_attr("strides")[1:-1]
        self.rates: list[int] = op.get_attr("dilations")[1:-1]
        self.padding: str = op.get_attr("padding").decode()
        self.axes, self.is_depthwise = len(self.strides), op.type.startswith("Depthwise")
        image = op.outputs[0] if op.type in OF_INPUT else op.inputs[0]
        kernel = op.outputs[0] if op.type in OF_FILTER else op.inputs[1]
        self.image, self.kernel = (_static(each, self.axes + 2) for each in (image, kernel))
        self.batch, self.sides, self.size = self.image[0], self.image[1:-1], self.kernel[:-2]

    @property
    def is_dilated(self) -> bool:
        return max(self.rates) > 1

    @property
    def has_one_group(self) -> bool:
        """Whether each filter reads all channels. Unknown channels are taken to fit the kernel."""
        return not self.is_depthwise and self.image[-1] in (None, self.kernel[-2])

    @property
    def is_ordinary(self) -> bool:
        """Whether the kernel's shape is known and not empty, with one group and no dilation."""
        return all(self.kernel) and self.has_one_group and not self.is_dilated

    @property
    def is_plain(self) -> bool:
        """Whether the output lines up with the input: stride 1, SAME padding and odd sizes."""
        is_odd = all(size and size % 2 for size in self.size)
        return is_odd and self.padding == "SAME" and max(self.strides) == 1

    @property
    def weights(self) -> int:
        """The number of values in a kernel of known shape."""
        return math.prod(self.kernel)

    def borders(self, sides: Sequence[Size]) -> list[list[Size]]:
        """Return the zeros [before, after] that pad each spatial axis of an input with `sides`."""
        if self.padding == "EXPLICIT":
            given = self.op.get_attr("explicit_paddings")[2:-2]
            return [given[start : start + 2] for start in range(0, len(given), 2)]
        if self.padding == "VALID":
            return [[0, 0] for _ in sides]
        borders = []
        for side, size, stride, rate in zip(
            sides, self.size, self.strides, self.rates, strict=True
        ):
            total = (size - 1) * rate - (side - 1) % stride
            total = max(total, 0) if isinstance(total, int) else tf.maximum(total, 0)
            borders.append([total // 2, total - total // 2])
        return borders

    def padded(self, x: tf.Tensor) -> tf.Tensor:
        """Return the input `x` with its padding, so that a VALID convolution gives the same."""
        if self.padding == "VALID":
            return x
        result = tf.pad(x, [[0, 0], *self.borders(sizes_of(x)[1:-1]), [0, 0]])
        result.set_shape([self.batch, *[None] * self.axes, self.image[-1]])
        return result

    def undilated(
        self, x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int], padding: Any
    ) -> tf.Tensor:
        """Convolve other operands with this kind of op, with the given spatial `strides`."""
        if self.is_depthwise:
            return tf.nn.depthwise_conv2d_native(x, kernel, [1, *strides, 1], padding)
        op = tf.nn.conv2d if self.axes == 2 else tf.nn.conv3d
        return op(x, kernel, [1, *strides, 1], padding)

    def derived_from(
        self, form: Callable[["Convolution", tf.Tensor, tf.Tensor], tf.Tensor], inputs: Inputs
    ) -> tf.Tensor:
        """Return the op's result on `inputs`, if `form(self, x, kernel)` is the convolution."""
        x, kernel = inputs[:2]
        if self.op.type in FORWARD:
            return form(self, self.shaped(x, self.image), self.shaped(kernel, self.kernel))
        # A convolution is linear, so its gradient for one operand does not depend on that operand.
        dy = inputs[2]
        if self.op.type in OF_INPUT:
            x = wanted = self.shaped(tf.zeros(self.input_shape(x, dy), self.dtype), self.image)
        else:
            x, kernel = after(dy, x), tf.zeros(kernel, self.dtype)
            wanted = kernel
        y = form(self, self.shaped(x, self.image), self.shaped(kernel, self.kernel))
        return tf.convert_to_tensor(tf.gradients(y, wanted, self.shaped(dy, y.shape))[0])

    def input_shape(self, given: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
        """Return the whole shape of the input, of which a 2-D op may be `given` only the sides."""
        if given.shape.is_compatible_with([self.axes + 2]):
            return given
        return tf.concat([tf.shape(dy)[:1], given, [self.kernel[-2]]], 0)

    @staticmethod
    def shaped(x: tf.Tensor, shape: Any) -> tf.Tensor:
        x.set_shape(shape)
        return x


def _static(x: tf.Tensor, rank: int) -> list[Any]:
    """Return the static shape of x, or `rank` times None if it has another rank or none."""
    return x.shape.as_list() if x.shape.rank == rank else [None] * rank


def sizes_of(x: tf.Tensor) -> list[Size]:
    """Return the length of each axis of x, whose rank is known."""
    static = x.shape.as_list()
    if None not in static:
        return static
    dynamic = tf.unstack(tf.shape(x), len(static))
    return [late if size is None else size for size, late in zip(static, dynamic, strict=True)]


def after(dy: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """Return x, delayed until the gradient `dy` is computed.

    Copies of x would otherwise be made in the forward pass, and kept in memory.
    """
    with tf.control_dependencies([dy]):
        return tf.identity(x)
