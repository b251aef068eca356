"""DeepLab-v2: an encoder, atrous spatial pyramid pooling (ASPP), and fusion over scales."""

import functools
import itertools

import tensorflow.compat.v1 as tf

from graphkit import Context, shared_on_purpose
from graphkit.layers import convolve
from graphkit.stages.deeplab.encoders import ENCODERS
from graphkit.stages.deeplab.options import ModelOptions
from graphkit.stages.deeplab.resizing import resize, scaled, size_of
from graphkit.stages.deeplab.resnet import ResNet

OUTPUT_STRIDE = 8


class Network:
    """One tower's network. Images are [B, H, W, 3] float RGB in 0-255."""

    def __init__(self, context: Context, options: ModelOptions, classes: int) -> None:
        stride = options.training_stride if context.training else OUTPUT_STRIDE
        self._context = context
        self._encoder = ENCODERS[options.encoder]
        self._resnet = ResNet(context, self._encoder, stride, not options.train_batch_norm)
        self._rates = [rate * OUTPUT_STRIDE // stride for rate in options.aspp_rates]
        self._scales = options.extra_scales
        self._classes = classes
        self._head_kernels: list[tf.Variable] = []

    @property
    def kernels(self) -> list[tf.Variable]:
        """The convolution kernels, for weight decay. Empty until the network has been built."""
        return [*self._resnet.kernels.values(), *self._head_kernels]

    def logits(self, images: tf.Tensor) -> tf.Tensor:
        """Return the logits [B, ceil(H / s), ceil(W / s), classes] of `images` at one scale.

        `images` is [B, H, W, 3], float RGB in 0-255. The stride s is 8, or `training_stride` in
        training.
        """
        return self._logits(self._resnet.preprocess(images))

    def pyramid(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        """Return the logits of `images` at each scale (`scale_100`, `scale_075` ...) and `fused`.

        `fused` is their element-wise maximum, at the size of `scale_100`. `images` is [B, H, W, 3],
        float RGB in 0-255. Each result is [B, h, w, classes], smaller than its scaled image by the
        output stride.
        """
        inputs = self._resnet.preprocess(images)
        maps = {}
        for scale in (1, *self._scales):
            name = f"scale_{round(100 * scale):03}"
            with tf.name_scope(name), shared_on_purpose():
                resized = inputs if scale == 1 else resize(inputs, scaled(size_of(inputs), scale))
                maps[name] = self._logits(resized)
        full, *smaller = maps.values()
        enlarged = [resize(logits, size_of(full)) for logits in smaller]
        return {"fused": functools.reduce(tf.maximum, enlarged, full), **maps}

    def _logits(self, inputs: tf.Tensor) -> tf.Tensor:
        """Return the logits that the encoder and the ASPP head give for preprocessed `inputs`.

        `inputs` is [B, H, W, 3], and the result [B, h, w, classes], at the output stride.
        """
        features = self._resnet(inputs)[-1]
        shape = [3, 3, features.shape[-1], self._classes]
        kernels, biases = [], []
        for branch in range(len(self._rates)):
            with tf.variable_scope(self._encoder.head_scope(branch), auxiliary_name_scope=False):
                kernels.append(tf.get_variable("weights", shape))
                biases.append(tf.get_variable("biases", [self._classes]))
        self._head_kernels = kernels
        with tf.name_scope("aspp"):
            summed = atrous_sum(self._context, features, kernels, self._rates)
            return tf.nn.bias_add(summed, tf.add_n(biases))


def atrous_sum(
    context: Context, x: tf.Tensor, kernels: list[tf.Tensor], rates: list[int]
) -> tf.Tensor:
    """Return the sum of dilated convolutions of x [B, H, W, D] with SAME padding, [B, H, W, C].

    Each of the `kernels` [3, 3, D, C] has its dilation in `rates`. At such rates a convolution
    would spend most of its time on padding. So one 1x1 convolution applies every tap, and only its
    narrow results are shifted into place.
    """
    _, _, depth, classes = kernels[0].shape
    taps = tf.reshape(tf.concat(kernels, 0), [-1, depth, classes])
    wide = tf.reshape(tf.transpose(taps, [1, 0, 2]), [1, 1, depth, -1])
    responses = tf.split(convolve(context, x, wide), 9 * len(rates), axis=3)
    offsets = [o for rate in rates for o in itertools.product((-rate, 0, rate), repeat=2)]
    return tf.add_n([_shift(y, *offset) for y, offset in zip(responses, offsets, strict=True)])


def _shift(x: tf.Tensor, down: int, right: int) -> tf.Tensor:
    """Shift x [B, H, W, C] so that result[i, j] is x[i + down, j + right], or 0 outside x."""
    if not (down or right):
        return x
    margins = [[max(-offset, 0), max(offset, 0)] for offset in (down, right)]
    rows, columns = (slice(after, -before or None) for before, after in margins)
    return tf.pad(x, [[0, 0], *margins, [0, 0]])[:, rows, columns]
