"""A dilated residual encoder."""

from functools import partial

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit import Context
from graphkit.layers import batch_norm, convolve, fold_batch_norm
from graphkit.stages.deeplab.encoders import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    MEAN_COLOUR,
    Encoder,
    Scopes,
)

_STATISTICS_DECAY = 0.9
_EXPANSION = 4  # a bottleneck's output width over its inner width


def centred_bgr(images: tf.Tensor) -> tf.Tensor:
    """Convert RGB [B, H, W, 3] in 0-255 to BGR minus the mean colour.

    The original programs feed this to both their network and their CRF.
    """
    return tf.reverse(images - MEAN_COLOUR, [3])


class ResNet:
    """One tower's encoder. Calling it on several inputs shares the weights among them.

    `output_stride` is the input's size over the last block's. `frozen` fixes batch norm's
    statistics and parameters.
    """

    def __init__(
        self, context: Context, encoder: Encoder, output_stride: int = 8, frozen: bool = True
    ) -> None:
        self._context = context
        self._encoder = encoder
        self._output_stride = output_stride
        self._frozen = frozen
        self._folded: dict[str, tuple[tf.Tensor, tf.Tensor]] = {}
        #: Every kernel used so far, by scope.
        self.kernels: dict[str, tf.Variable] = {}

    def preprocess(self, images: tf.Tensor) -> tf.Tensor:
        """Normalise `images` [B, H, W, 3], float RGB in 0-255, as this encoder expects."""
        if self._encoder.origin != "timm":
            return centred_bgr(images)
        mean, std = 255 * np.array([IMAGENET_MEAN, IMAGENET_STD], np.float32)
        return (images - mean) / std

    def __call__(self, inputs: tf.Tensor) -> list[tf.Tensor]:
        """Return the feature maps of the stem and of the four blocks for preprocessed `inputs`.

        `inputs` is [B, H, W, 3]. The five maps are [B, h, w, C], at strides of 4, 4, 8, 16 and 32,
        or at the output stride where that is less.
        """
        outputs = [self._stem(inputs)]
        total_stride, dilation = 4, 1
        for block, units in enumerate(self._encoder.units):
            # Past the output stride, dilation takes the place of each stride left out.
            stride, entry_dilation = (2 if block else 1), dilation
            if total_stride * stride > self._output_stride:
                stride, dilation = 1, 2 * dilation
            total_stride *= stride
            x = outputs[-1]
            for unit in range(units):
                entry = (1, dilation) if unit else (stride, entry_dilation)
                x = self._context.recompute(partial(self._unit, block, unit, *entry, dilation), x)
            outputs.append(x)
        return outputs

    def _stem(self, x: tf.Tensor) -> tf.Tensor:
        """Apply the 7x7 convolution and the max pooling, which together have a stride of 4.

        `x` is the preprocessed images [B, H, W, 3], and the result is [B, h, w, C].
        """
        encoder = self._encoder
        x = tf.nn.relu(self._layer(x, encoder.stem_scopes(), encoder.widths[0], 7, stride=2))
        if encoder.origin == "timm":  # after ReLU, a border of zeros never wins the maximum
            return tf.nn.max_pool2d(_pad(x, 1), 3, 2, "VALID")
        return tf.nn.max_pool2d(x, 3, 2, "SAME")

    def _unit(
        self, block: int, unit: int, stride: int, entry_dilation: int, dilation: int, x: tf.Tensor
    ) -> tf.Tensor:
        """Apply a residual unit to x [B, H, W, C]. `block` and `unit` count from 0.

        `entry_dilation` applies up to and including the convolution that has the `stride`, and
        `dilation` after it.
        """
        encoder = self._encoder
        scopes = partial(encoder.unit_scopes, block, unit)
        width = encoder.widths[block]
        if not encoder.bottleneck:
            y = tf.nn.relu(self._layer(x, scopes(1), width, 3, stride, entry_dilation))
            y = self._layer(y, scopes(2), width, 3, 1, dilation)
        else:
            first, second = (1, stride) if encoder.origin == "timm" else (stride, 1)
            rate = entry_dilation if encoder.origin == "timm" else dilation
            y = tf.nn.relu(self._layer(x, scopes(1), width, 1, first))
            y = tf.nn.relu(self._layer(y, scopes(2), width, 3, second, rate))
            y = self._layer(y, scopes(3), _EXPANSION * width, 1)
        if unit == 0 and (block > 0 or encoder.bottleneck):
            x = self._layer(x, scopes(None), y.shape[-1], 1, stride)
        return tf.nn.relu(x + y)

    def _layer(
        self,
        x: tf.Tensor,
        scopes: Scopes,
        channels: int,
        size: int,
        stride: int = 1,
        dilation: int = 1,
    ) -> tf.Tensor:
        """Apply a `size` x `size` convolution and its batch norm to x, without an activation.

        Batch norm is folded into the kernel unless it is being trained. `x` is [B, H, W, C], and
        the result has `channels` channels. `scopes` are the variable scopes of the convolution and
        of the norm.
        """
        context, (conv_scope, norm_scope) = self._context, scopes
        with tf.variable_scope(conv_scope, auxiliary_name_scope=False):
            kernel = tf.get_variable("weights", [size, size, x.shape[-1], channels])
        self.kernels.setdefault(conv_scope, kernel)
        with tf.name_scope(conv_scope):
            padding = "SAME"
            if self._encoder.origin == "timm" and stride > 1 and size > 1:
                x, padding = _pad(x, size // 2), "VALID"
            apply = partial(convolve, context, x, stride=stride, dilation=dilation, padding=padding)
            epsilon = self._encoder.epsilon
            if context.training and not self._frozen:
                return batch_norm(
                    context, apply(kernel), norm_scope, decay=_STATISTICS_DECAY, epsilon=epsilon
                )
            # A recomputed block has to ask for its variables itself, each time.
            if conv_scope not in self._folded or context.save_memory:
                self._folded[conv_scope] = fold_batch_norm(
                    context, x, kernel, norm_scope, epsilon=epsilon, frozen=self._frozen
                )
            scaled, shift = self._folded[conv_scope]
            return tf.nn.bias_add(apply(scaled), shift)


def _pad(x: tf.Tensor, cells: int) -> tf.Tensor:
    """Pad x [B, H, W, C] with `cells` pixels of zeros on all four sides."""
    return tf.pad(x, [[0, 0], [cells, cells], [cells, cells], [0, 0]])
