"""Mean-field inference in a dense CRF, unrolled as a trainable layer (Zheng et al. 2015)."""

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit import Context
from graphkit.stages.deeplab.lattice import Lattice
from graphkit.stages.deeplab.options import CrfOptions
from graphkit.stages.deeplab.resizing import size_of
from graphkit.stages.deeplab.resnet import centred_bgr
from graphkit.stages.deeplab.superpixel_terms import SuperpixelTerms

SCOPE = "crfrnn"


def crf_layer(
    context: Context,
    options: CrfOptions,
    unaries: tf.Tensor,
    images: tf.Tensor,
    superpixels: tf.Tensor | None = None,
) -> tf.Tensor:
    """Return the logits `unaries` [B, H, W, C] refined by mean-field iterations, in the same shape.

    `images` [B, H, W, 3] are float RGB in 0-255. If `options.kind` has superpixel terms, it needs
    `superpixels`: int32 ids [B, H, W]. Variables are created under `crfrnn`.
    """
    classes = unaries.shape[-1]
    with tf.variable_scope(SCOPE):
        compatibility = _matrix("compatibility_matrix_weights", classes, -1)
        matrices = [
            -tf.matmul(compatibility, _matrix(f"{kernel}_ker_weights", classes, 1))
            for kernel in ("spatial", "bilateral")
        ]
        with tf.name_scope("lattices"):
            lattices = [Lattice(context, f) for f in kernel_features(images, options)]
        terms = None
        if options.superpixel_terms:
            terms = SuperpixelTerms(context, superpixels, options.superpixel_terms, classes)

        evidence = logits = tf.reshape(unaries, [-1, classes])
        for _ in range(options.iterations):
            with tf.name_scope("iteration"):
                beliefs = tf.nn.softmax(logits)
                messages = [x.average(beliefs, m) for x, m in zip(lattices, matrices, strict=True)]
                logits = tf.add_n([evidence, *messages])
                if terms:
                    logits -= terms.energy(beliefs)
        refined = tf.reshape(logits, tf.shape(unaries))
        refined.set_shape(unaries.shape)
        return refined


def kernel_features(images: tf.Tensor, options: CrfOptions) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the spatial (x, y) and the bilateral (x, y, b, g, r) features of each pixel.

    `images` [B, H, W, 3] are float RGB in 0-255. The results are [B, H x W, 2] and [B, H x W, 5],
    divided by the kernel widths. The lattice's output depends on the order and the origin of the
    features, so both are exactly the original's.
    """
    height, width = size_of(images)
    colours = centred_bgr(images)
    blank = tf.zeros_like(colours[..., 0])
    x = blank + tf.cast(tf.range(width), tf.float32)
    y = blank + tf.cast(tf.range(height), tf.float32)[:, None]
    places = tf.reshape(tf.stack([x, y], 3), [-1, height * width, 2])
    colours = tf.reshape(colours, [-1, height * width, 3])
    bilateral = tf.concat([places / options.theta_alpha, colours / options.theta_beta], 2)
    return places / options.theta_gamma, bilateral


def _matrix(name: str, classes: int, diagonal: float) -> tf.Variable:
    """Get a variable [classes, classes] that is initialised to `diagonal` times the identity."""
    initializer = tf.constant_initializer(diagonal * np.eye(classes))
    return tf.get_variable(name, [classes, classes], initializer=initializer)
