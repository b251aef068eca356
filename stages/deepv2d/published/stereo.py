"""The depth network: features swept over depth planes, and 3-D hourglasses that choose one."""

from collections.abc import Callable
from functools import partial

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit import Context
from graphkit.layers import RenormLimits, add_bias, batch_renorm, convolve
from graphkit.stages.deepv2d.blocks import Blocks, fold, unfold
from graphkit.stages.deepv2d.geometry.camera import lift, pixel_grid, project
from graphkit.stages.deepv2d.geometry.sampling import sample, sample_in_place
from graphkit.stages.deepv2d.options import STRIDE
from graphkit.stages.deepv2d.published.matching import Difference
from graphkit.stages.deepv2d.published.motion import quarter_camera
from graphkit.stages.deepv2d.published.options import ModelOptions
from graphkit.stages.deepv2d.published.original import NORM_EPSILON
from graphkit.stages.deepv2d.published.views import Views, pick

#: From maps [B, E, h, w, C] to their volumes [B, E, h, w, D, C].
Sweep = Callable[[tf.Tensor], tf.Tensor]


class StereoNetwork:
    """The depth network, whose variables are under `stereo/`.

    Volumes are [n, row, column, plane, channel]. `limits` bound batch renorm's corrections.
    """

    def __init__(
        self, context: Context, model: ModelOptions, limits: RenormLimits | None = None
    ) -> None:
        self._context = context
        self._model = model
        self._options = options = model.stereo
        self._limits = limits
        self._planes = np.linspace(options.min_depth, options.max_depth, options.planes, dtype="f")

    def encode(self, images: tf.Tensor) -> tf.Tensor:
        """Encode images [B, N, H, W, 3], BGR in 0..255, as features [B, N, h, w, C]."""
        options = self._options
        with tf.variable_scope("stereo/encoder"):
            blocks = self._blocks()
            x = fold(images / 127.5 - 1.0)
            x = blocks.trunk(x, options.encoder_width, options.encoder_blocks)
            for _ in range(options.encoder_hourglasses):
                x = blocks.hourglass(x, options.hourglass_levels, 2 * options.encoder_width)
            return unfold(blocks.conv(x, options.encoder_width, 1), images.shape[0])

    def logits(
        self, features: tf.Tensor, relative: tf.Tensor, intrinsics: tf.Tensor, views: Views
    ) -> list[tf.Tensor]:
        """Return each head's logits [B x row, H, W, D] over the depth planes.

        `features` come from `encode`, `relative` [B, E, 4, 4] is the motion along the edges of
        `views`, and `intrinsics` [B, 4] are at full resolution.
        """
        anchors, targets = pick(features, views.anchors), pick(features, views.targets)
        return self._heads(anchors, targets, partial(self.sweep, relative, intrinsics))

    def motionless_logits(self, features: tf.Tensor) -> list[tf.Tensor]:
        """Return each head's logits for each frame of `features`, matched with its own copies.

        `features` is [B, N, h, w, C], and each result [B x N, H, W, D], over the D depth planes.
        """
        copies = 1 if self._options.mode == "avg" else self._model.frames - 1
        targets = pick(features, [i for i in range(features.shape[1]) for _ in range(copies)])
        return self._heads(features, targets, self.sweep_in_place)

    def depth(self, logits: tf.Tensor) -> tf.Tensor:
        """Return the expected depth [n, H, W] in model units, from `logits` [n, H, W, D]."""
        shares = tf.nn.softmax(tf.reshape(logits, [-1, len(self._planes)]))
        if self._context.on_gpu:  # where the product would round depth to three digits
            return tf.reshape(tf.reduce_sum(shares * self._planes, 1), logits.shape[:-1])
        return tf.reshape(shares @ self._planes[:, None], logits.shape[:-1])

    def sweep(self, relative: tf.Tensor, intrinsics: tf.Tensor, maps: tf.Tensor) -> tf.Tensor:
        """Sample `maps` [B, E, h, w, C] where each depth plane projects: [B, E, h, w, D, C].

        `relative` [B, E, 4, 4] leads from each edge's anchor to the camera of its map, in model
        units. `intrinsics` [B, 4] are fx, fy, cx, cy at full resolution.
        """
        batch, _, height, width, channels = maps.shape
        camera = quarter_camera(intrinsics)
        pixels = tf.repeat(pixel_grid(height, width), len(self._planes), 1)
        depth = tf.tile(self._planes.reshape(1, 1, 1, -1), [batch, 1, 1, height * width])
        projected = project(camera, relative, lift(camera, pixels, depth))
        swept = sample(maps, projected.pixels, on_gpu=self._context.on_gpu)
        return tf.reshape(swept, [*maps.shape[:4], -1, channels])

    def sweep_in_place(self, maps: tf.Tensor) -> tf.Tensor:
        """Return `sweep` for a camera that does not move, for which every plane is the same.

        `maps` is [B, E, h, w, C], and the result [B, E, h, w, D, C].
        """
        rows = tf.reshape(sample_in_place(maps), [-1, maps.shape[-1]])
        repeated = tf.concat([rows] * len(self._planes), 1)
        return tf.reshape(repeated, [*maps.shape[:4], -1, maps.shape[-1]])

    def _heads(self, anchors: tf.Tensor, targets: tf.Tensor, sweep: Sweep) -> list[tf.Tensor]:
        """Build the cost volume from both sets of features, and return each hourglass's logits.

        `anchors` is [B, row, h, w, C] and `targets` [B, E, h, w, C], which `sweep` turns into
        volumes. Each result is [B x row, H, W, D].
        """
        options = self._options
        merge = self._average if options.mode == "avg" else self._concatenate
        with tf.variable_scope("stereo"):
            volume = merge(anchors, targets, sweep)
        heads = []
        for number in range(options.hourglasses):
            with tf.variable_scope(f"stereo/hg1_{number}"):
                blocks = self._blocks()
                growth = options.volume_width * 3 // 2
                volume = blocks.hourglass(volume, options.hourglass_levels, growth)
                logits = blocks.recompute(partial(self._head, blocks), volume)
            heads.append(tf.image.resize_bilinear(logits, [STRIDE * n for n in logits.shape[1:3]]))
        return heads

    def _average(self, anchors: tf.Tensor, targets: tf.Tensor, sweep: Sweep) -> tf.Tensor:
        """Compare the anchor with each other frame, and take the mean over those pairs.

        The first layer is 1x1x1, so it can act on the maps before they are swept: on a fraction of
        the values, and without the joined volume ever being stored. `anchors` is [B, row, h, w, C],
        `targets` [B, E, h, w, C], and the result [B x row, h, w, D, channels].
        """
        blocks, batch, width = self._blocks(), anchors.shape[0], self._options.volume_width
        with tf.variable_scope(blocks.next_name("Conv")):
            kernel = tf.get_variable(
                "weights",
                [1, 1, 1, 2 * anchors.shape[-1], width],
                initializer=Difference() if self._model.matching_init else None,
            )
            anchor_kernel, target_kernel = tf.split(tf.squeeze(kernel, 0), 2, 2)
            own = self.sweep_in_place(unfold(self._mix(anchors, anchor_kernel), batch))
            other = sweep(unfold(self._mix(targets, target_kernel), batch))
            count, shape = batch * anchors.shape[1], other.shape[2:]
            pairs = tf.reshape(own, [count, 1, -1])
            pairs += tf.reshape(other, [count, -1, shape.num_elements()])
            pairs = add_bias(tf.reshape(pairs, [-1, *shape]))
        return self._mean_over_pairs(blocks.residual(pairs), count)

    def _mean_over_pairs(self, volumes: tf.Tensor, count: int) -> tf.Tensor:
        """Average `volumes` [count x pairs, ...] over the pairs, giving [count, ...]."""
        pairs, shape = volumes.shape[0] // count, volumes.shape[1:]
        if self._context.on_gpu:  # where a reshape would cost a change of layout
            each = tf.split(volumes, count * pairs)
            sums = [tf.add_n(each[row * pairs : (row + 1) * pairs]) for row in range(count)]
            return tf.concat(sums, 0) * (1 / pairs)
        rows = tf.reshape(volumes, [count, pairs, shape.num_elements()])
        return tf.reshape(tf.reduce_mean(rows, 1), [count, *shape])

    def _concatenate(self, anchors: tf.Tensor, targets: tf.Tensor, sweep: Sweep) -> tf.Tensor:
        """Join all frames' volumes on the channel axis, in frame order.

        `anchors` is [B, row, h, w, C], `targets` [B, E, h, w, C], and the result
        [B x row, h, w, D, channels].
        """
        blocks, own = self._blocks(), fold(self.sweep_in_place(anchors))
        others = tf.reshape(sweep(targets), [own.shape[0], -1, own.shape[1:].num_elements()])
        volumes = [own, *(tf.reshape(other, own.shape) for other in tf.unstack(others, axis=1))]
        width = self._options.volume_width * 3 // 2
        return blocks.residual(blocks.conv(tf.concat(volumes, -1), width, 3))

    def _mix(self, maps: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return convolve(self._context, fold(maps), kernel)

    def _head(self, blocks: Blocks, volume: tf.Tensor) -> tf.Tensor:
        """Reduce `volume` [n, h, w, D, C] to logits [n, h, w, D]."""
        x = blocks.activate(volume)
        for _ in range(2):
            x = tf.nn.relu(blocks.conv(x, self._options.volume_width, 3))
        return tf.squeeze(blocks.conv(x, 1, 1), -1)

    def _blocks(self) -> Blocks:
        decay = self._model.norm_decay
        normalise = partial(
            batch_renorm,
            self._context,
            limits=self._limits,
            decay=decay,
            renorm_decay=2 * decay - 1,  # twice as quick: 0.99 beside 0.995
            epsilon=NORM_EPSILON,
        )
        return Blocks(self._context, normalise)
