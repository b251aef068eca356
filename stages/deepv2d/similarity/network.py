"""The depth network of `model.stereo.mode: similarity`, which is given the poses.

Its cost volume holds only the similarity of the frames' features, so it cannot learn depth from
appearance. Depths are multiples of `near`, the depth of the scene's nearer parts, so it works at
any scale. It also runs at any image size.
"""

from typing import NamedTuple

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit import Context
from graphkit.layers import conv
from graphkit.stages.deepv2d.blocks import enlarge, fold, halve, unfold
from graphkit.stages.deepv2d.geometry.camera import Camera, in_front, lift, pixel_grid, project
from graphkit.stages.deepv2d.geometry.sampling import sample_nearest, sample_products
from graphkit.stages.deepv2d.options import STRIDE
from graphkit.stages.deepv2d.similarity.options import NetworkOptions

_MATCHED_CHANNELS = 16
_NOISE_FLOOR = 2.0  # grey levels: fainter texture is not amplified further
_SHARPNESS = 12.0  # logits per unit of similarity
_VOLUME_WIDTHS = (16, 24, 32, 32)  # at each halving of the volume


class Estimate(NamedTuple):
    """The network's depth for the first frame, and what the losses need besides."""

    depth: tf.Tensor  # [B, H, W], in multiples of `near`
    logits: tf.Tensor  # [B, h, w, D], of the planes
    matching: tf.Tensor  # [B, h, w, D], logits from the similarities alone
    coverage: tf.Tensor  # [B, h, w, D], the share of the other frames that have the point in view


class SimilarityNetwork:
    """A plane-sweep depth network, whose variables are under `similarity/`."""

    def __init__(self, context: Context, options: NetworkOptions, bilinear: bool = False) -> None:
        """Set up the planes. `bilinear` interpolates features instead of rounding their position.

        That is slower, but rounding then cannot change which pixel is read, so exports use it.
        """
        self._bilinear = bilinear
        self._context = context
        self._options = options
        #: Inverse depths. Equal steps in them are equal steps in the other frames' pixels.
        self.planes = np.linspace(
            1 / options.max_depth, 1 / options.min_depth, options.planes, dtype="f"
        )

    def __call__(self, images: tf.Tensor, relative: tf.Tensor, intrinsics: tf.Tensor) -> Estimate:
        """Estimate the first frame's depth from `images` [B, N, H, W, 3], BGR in 0..255.

        `relative` [B, N - 1, 4, 4] leads from the first camera to each other one, with lengths in
        multiples of `near`. `intrinsics` [B, 4] are fx, fy, cx, cy.
        """
        with tf.variable_scope("similarity"):
            features, appearance = self._encode(images)
            guide = self._guide(images[:, 0], appearance)
            mean, best, coverage = self._compare(features, relative, intrinsics)
            matching = _SHARPNESS * mean
            shares = tf.nn.softmax(tf.stop_gradient(matching))
            volume = tf.stack([2 * mean, best, coverage, 4 * shares], -1)
            logits = 0.5 * matching + 4 * self._smooth(volume, guide)
            inverse = tf.reduce_sum(tf.nn.softmax(logits) * self.planes, -1, keepdims=True)
            return Estimate(1 / self._upsample(inverse, guide), logits, matching, coverage)

    def _conv(
        self, x: tf.Tensor, channels: int, size: int, name: str, gain: float, stride: int = 1
    ) -> tf.Tensor:
        """Apply a convolution whose weights start with a variance of `gain` over the fan-in."""
        start = tf.variance_scaling_initializer(gain)
        return conv(self._context, x, channels, size, name, stride=stride, initializer=start)

    def _unit(
        self, x: tf.Tensor, channels: int, name: str, size: int = 3, stride: int = 1
    ) -> tf.Tensor:
        """Apply a convolution with He initialisation, and then ReLU."""
        return tf.nn.relu(self._conv(x, channels, size, name, 2.0, stride))

    def _encode(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return all frames' unit-length features [B, N, h, w, C], and the keyframe's appearance.

        The appearance is the encoder's last hidden layer, [B, h, w, 2 x `encoder_width`]. `images`
        is [B, N, H, W, 3], BGR in 0..255, with the keyframe first.
        """
        x, width, batch = (
            _normalise_contrast(fold(images)),
            self._options.encoder_width,
            images.shape[0],
        )
        x = self._unit(x, width, "encoder/half", 4, 2)
        x = self._unit(x, 2 * width, "encoder/quarter", 4, 2)
        y = self._unit(x, 2 * width, "encoder/inner")
        x = tf.nn.relu(x + self._conv(y, 2 * width, 3, "encoder/outer", 0.5))
        features = self._conv(x, _MATCHED_CHANNELS, 3, "encoder/features", 1.0)
        return unfold(tf.nn.l2_normalize(features, -1, 1e-4), batch), unfold(x, batch)[:, 0]

    def _guide(self, image: tf.Tensor, appearance: tf.Tensor) -> tf.Tensor:
        """Return features [B, h, w, C] of the keyframe `image` that show where surfaces end.

        `image` is [B, H, W, 3] in 0..255, and `appearance` the encoder's hidden layer at size
        (h, w).
        """
        shades = tf.log(image + 16.0)
        shades = 2.0 * (shades - tf.reduce_mean(shades, [1, 2], keepdims=True))
        shades = self._unit(shades, 16, "guide/shades", STRIDE, STRIDE)
        return self._unit(tf.concat([shades, appearance], -1), 24, "guide/mix")

    def _compare(
        self, features: tf.Tensor, relative: tf.Tensor, intrinsics: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Sweep the planes, and return three volumes [B, h, w, D].

        They are the mean and the highest similarity of the keyframe to the other frames, and the
        share of those frames that have the point in view. `features` is [B, N, h, w, C]. `relative`
        [B, N - 1, 4, 4] leads from the keyframe's camera to each other one, and `intrinsics` [B, 4]
        are fx, fy, cx, cy at full resolution.
        """
        batch, frames, height, width, channels = features.shape
        count, centre = len(self.planes), [0, 0, 0.5, 0.5]
        camera = Camera.from_intrinsics((intrinsics + centre) / STRIDE - centre)
        pixels = tf.repeat(pixel_grid(height, width), count, 1)
        depth = tf.tile(1 / self.planes.reshape(1, 1, 1, -1), [batch, 1, 1, height * width])
        projected = project(camera, relative, lift(camera, pixels, depth))
        last = np.array([[width - 1], [height - 1]], "f")
        clipped = tf.clip_by_value(projected.pixels, 0.0, last - 1e-3)
        outside = tf.reduce_max(tf.abs(projected.pixels - clipped), 2, keepdims=True)
        shape = [batch, frames - 1, height, width, count]
        visible = tf.reshape(in_front(projected.depth) * tf.nn.relu(1.0 - outside), shape)

        others, on_gpu = features[:, 1:], self._context.on_gpu
        own = tf.reshape(tf.concat([features[:, :1]] * (frames - 1), 1), [-1, 1, channels])
        if self._bilinear:
            similarity = sample_products(others, clipped, own, on_gpu)
        else:
            swept = tf.reshape(sample_nearest(others, clipped, on_gpu), [-1, count, channels])
            # As small matrix products, this is eight times quicker than multiplying and summing.
            similarity = tf.matmul(own, swept, transpose_b=True)
        similarity, views = visible * tf.reshape(similarity, shape), tf.reduce_sum(visible, 1)
        mean = tf.reduce_sum(similarity, 1) / tf.maximum(views, 1.0)
        return mean, tf.reduce_max(similarity, 1), views / (frames - 1)

    def _smooth(self, volume: tf.Tensor, guide: tf.Tensor) -> tf.Tensor:
        """Filter `volume` [B, h, w, D, C] with a 3-D U-Net, giving logits [B, h, w, D].

        `guide` only gates the channels, equally on all planes.
        """

        def gated(x: tf.Tensor, guide: tf.Tensor, name: str) -> tf.Tensor:
            gate = 2 * tf.sigmoid(self._conv(guide, x.shape[-1], 1, f"{name}/gate", 0.1))
            return x * tf.expand_dims(gate, 3)

        x, skips = self._unit(volume, 8, "in", 1), []
        for level, width in enumerate(_VOLUME_WIDTHS):
            name = f"down{level}"
            skips.append((f"up{level}", x, guide))
            guide = self._unit(guide, 32, f"{name}/guide", 3, 2)
            x = self._unit(halve(x, self._context.on_gpu), width, f"{name}/first")
            x += self._unit(gated(x, guide, name), width, f"{name}/second")
        for name, skip, guide in reversed(skips):
            x = skip + enlarge(self._conv(x, skip.shape[-1], 1, f"{name}/in", 0.5), skip.shape)
            x = self._unit(gated(x, guide, name), skip.shape[-1], f"{name}/mix")
        return tf.squeeze(self._conv(x, 1, 1, "out", 0.01), -1)

    def _upsample(self, inverse: tf.Tensor, guide: tf.Tensor) -> tf.Tensor:
        """Upsample inverse depth [B, h, w, 1] to [B, H, W], by learnt mixes of 3x3 cells.

        `guide` [B, h, w, C] are the keyframe's features, which help to choose each mix.
        """
        batch, height, width, _ = inverse.shape
        padded = tf.pad(inverse, [[0, 0], [1, 1], [1, 1], [0, 0]], "SYMMETRIC")
        shifted = [padded[:, y : y + height, x : x + width] for y in range(3) for x in range(3)]
        around = tf.concat(shifted, -1)
        steps = tf.tanh(4.0 * tf.stop_gradient(around / inverse - 1.0))
        hidden = self._unit(tf.concat([guide, steps], -1), 32, "upsample/hidden", 1)
        logits = self._conv(hidden, 9 * STRIDE**2, 1, "upsample/weights", 0.1)
        offsets = (np.arange(STRIDE, dtype="f") + 0.5) / STRIDE - 0.5
        nearness = -2 * np.square(np.arange(-1, 2, dtype="f")[:, None] - offsets)
        prior = (nearness[:, None, :, None] + nearness[None, :, None, :]).reshape(-1)
        weights = tf.reshape(tf.exp(4 * tf.tanh(logits / 4) + prior), [-1, 9, STRIDE**2])
        mixed = tf.reduce_sum(weights * tf.reshape(around, [-1, 9, 1]), 1)
        cells = tf.reshape(mixed / tf.reduce_sum(weights, 1), [batch, height, width, -1])
        return tf.squeeze(tf.depth_to_space(cells, STRIDE), -1)


def _normalise_contrast(images: tf.Tensor) -> tf.Tensor:
    """Subtract the local mean from `images` [n, H, W, 3], and divide by the local contrast.

    Exposure then hardly matters.
    """

    def local_mean(x: tf.Tensor) -> tf.Tensor:
        small = tf.nn.avg_pool(tf.nn.avg_pool(x, STRIDE, STRIDE, "VALID"), 3, 1, "SAME")
        return tf.image.resize_bilinear(small, x.shape[1:3], half_pixel_centers=True)

    detail = images - local_mean(images)
    return detail / (local_mean(tf.reduce_mean(tf.abs(detail), -1, keepdims=True)) + _NOISE_FLOOR)
