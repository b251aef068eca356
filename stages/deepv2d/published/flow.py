"""The flow network, which predicts the residual flow from each projected pixel to its match."""

from typing import Any

import tensorflow.compat.v1 as tf

from graphkit import Context
from graphkit.layers import add_bias, conv, conv_transpose, convolve
from graphkit.stages.deepv2d.blocks import crop, fold, unfold
from graphkit.stages.deepv2d.geometry.sampling import sample
from graphkit.stages.deepv2d.published.matching import Difference, PassThrough
from graphkit.stages.deepv2d.published.options import ModelOptions
from graphkit.stages.deepv2d.published.views import Views, pick

_KERNELS = (7, 5, 3, 3, 3)  # at each level


class FlowNetwork:
    """A U-Net from a source frame's features and a target's warped ones to flow and confidence.

    The first layer is split by input. The source's half is the same for every edge and iteration,
    so it is computed once.
    """

    def __init__(
        self, context: Context, model: ModelOptions, features: tf.Tensor, views: Views
    ) -> None:
        self._context = context
        self._width, self._levels = model.motion.flow_width, model.motion.flow_levels
        self._initializers = _matching_initializers() if model.matching_init else {}
        self._targets = pick(features, views.targets)
        size = _KERNELS[0]
        with tf.variable_scope("motion/flow_net/cnv1"):
            kernel = tf.get_variable(
                "weights",
                [size, size, 2 * features.shape[-1], self._width],
                initializer=self._initializers.get("cnv1"),
            )
            source_kernel, self._target_kernel = tf.split(kernel, 2, 2)
            # An export repeats the work for each edge: oneDNN is very slow on a single image.
            sources = fold(pick(features, views.sources if context.portable else views.anchors))
            sources = add_bias(convolve(context, sources, source_kernel, stride=2))
        sources = unfold(sources, features.shape[0])
        self._sources = sources if context.portable else views.per_edge(sources)

    def __call__(self, pixels: tf.Tensor, mask: tf.Tensor) -> list[tf.Tensor]:
        """Return the residual flow and the logits of its confidence, each [B, E, 2, P].

        `pixels` [B, E, 2, P] is where the source's pixels project to in each target. Warped
        features are multiplied by `mask` [B, E, 1, P].
        """
        batch, edges = self._targets.shape[:2]
        warped = sample(self._targets, pixels, mask, self._context.on_gpu)
        warped = tf.reshape(warped, [-1, *self._targets.shape[2:]])
        first = unfold(convolve(self._context, warped, self._target_kernel, stride=2), batch)
        with tf.variable_scope("motion/flow_net", reuse=tf.AUTO_REUSE):  # by every iteration
            heads = self._context.recompute(self._rest, fold(first + self._sources))
        columns = tf.transpose(tf.reshape(heads, [batch, edges, -1, 4]), [0, 1, 3, 2])
        return tf.split(columns, 2, 2)

    def _rest(self, first: tf.Tensor) -> tf.Tensor:
        """Run the U-Net from its first layer's output, to 2 channels of flow and 2 of logits.

        `first` is [B x E, h / 2, w / 2, C], before its ReLU, and the result is [B x E, h, w, 4].
        """

        def linear(x: tf.Tensor, channels: int, size: int, name: str, **how: Any) -> tf.Tensor:
            op = conv_transpose if name.startswith("up") else conv
            initializer = self._initializers.get(name)
            return op(self._context, x, channels, size, name, initializer=initializer, **how)

        def layer(x: tf.Tensor, channels: int, size: int, name: str, **how: Any) -> tf.Tensor:
            return tf.nn.relu(linear(x, channels, size, name, **how))

        x, skips = tf.nn.relu(first), []
        for level, size in enumerate(_KERNELS[: self._levels], 1):
            channels = self._width * 2 ** (level - 1)
            if level > 1:
                skips.append(x)
                x = layer(x, channels, size, f"cnv{level}", stride=2)
            x = layer(x, channels, size, f"cnv{level}b")
        for level in range(self._levels, 0, -1):
            channels = self._width * 2 ** max(level - 2, 0)
            x = layer(x, channels, 3, f"upcnv{level}")
            if skips:
                skip = skips.pop()
                x = tf.concat([crop(x, skip.shape), skip], -1)
            x = layer(x, channels, 3, f"icnv{level}")
        return tf.concat([linear(x, 2, 3, "flow"), linear(x, 2, 3, "w")], -1)


def _matching_initializers() -> dict[str, Any]:
    """Return the initializers of `model.matching_init`, by layer name.

    The first layer's feature differences reach the heads unchanged, and the heads start near zero.
    """
    return {
        "cnv1": Difference(),
        **dict.fromkeys(["cnv1b", "icnv2", "icnv1"], PassThrough()),
        "upcnv1": PassThrough([0.5, 1.0, 0.5]),
        **dict.fromkeys(["flow", "w"], PassThrough([0.0])),
    }
