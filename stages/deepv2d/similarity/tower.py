"""Training the similarity network, on true poses that are made as imperfect as estimated ones."""

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit import Context, Tensors, TowerOutput
from graphkit.geometry.products import matmul
from graphkit.stages.deepv2d.evaluation.summaries import coloured, depth_metrics
from graphkit.stages.deepv2d.geometry import se3
from graphkit.stages.deepv2d.options import STRIDE
from graphkit.stages.deepv2d.similarity.network import Estimate, SimilarityNetwork
from graphkit.stages.deepv2d.similarity.options import SimilarityConfig

_NEAR_STDDEV = 0.2  # of the noise on log `near`, which tracked points give only roughly
_GRADIENT_STEPS = (1, 4, 16)  # pixels


def similarity_tower(config: SimilarityConfig, batch: Tensors, context: Context) -> TowerOutput:
    """Build one tower's depth estimate, losses and metrics. Training adds noise to the poses.

    `batch` has `images` [B, N, H, W, 3], `poses` [B, N, 4, 4] from the keyframe's camera to each,
    `depth` [B, H, W], `intrinsics` [B, 4], and `near` [B], the depth that the network takes as 1.
    """
    near, relative = batch["near"], batch["poses"][:, 1:]
    if context.training:
        near *= tf.exp(_NEAR_STDDEV * context.normal([], "near"))
    relative = se3.scaled(relative, 1 / near[:, None])
    if context.training:
        noise = (
            context.normal([config.model.frames - 1, 6], "pose_noise") * config.recipe.pose_noise
        )
        # The noise is scaled per example, because most tracked poses are far better than the worst.
        relative = matmul(se3.exp(noise * tf.square(context.uniform([1, 1], "doubt"))), relative)
    network = SimilarityNetwork(context, config.model.stereo)
    estimate = network(batch["images"], relative, batch["intrinsics"])
    truth = batch["depth"] / near[:, None, None]
    shown = coloured(tf.concat([truth[:1], estimate.depth[:1]], 2), 0.5, 5.0)
    return TowerOutput(
        losses=similarity_losses(config, estimate, truth, network.planes, context),
        metrics=depth_metrics(estimate.depth, truth),
        images={"truth_and_prediction": shown},
        outputs={"depth": estimate.depth * near[:, None, None]},
    )


def similarity_losses(
    config: SimilarityConfig,
    estimate: Estimate,
    truth: tf.Tensor,
    planes: np.ndarray,
    context: Context,
) -> dict[str, tf.Tensor]:
    """Return the weighted losses `depth` (L1 on log depth), `slope` and `matching`.

    `slope` is L1 on the error's spatial gradient, and `matching` is cross-entropy over the
    `planes`, which are inverse depths. `truth` [B, H, W] is in multiples of `near`, 0 where
    unknown.
    """
    known = tf.cast(truth > 0, tf.float32)
    share = context.over_towers(tf.reduce_mean(known)) + 1e-8
    inverse = 1 / tf.clip_by_value(truth, 1 / planes[-1], 1 / planes[0])
    error = tf.log(estimate.depth * inverse)
    gradients = 0.0
    for step in _GRADIENT_STEPS:
        e, k = error[:, ::step, ::step], known[:, ::step, ::step]
        gradients += tf.reduce_mean(k[:, 1:] * k[:, :-1] * tf.abs(e[:, 1:] - e[:, :-1]))
        gradients += tf.reduce_mean(k[:, :, 1:] * k[:, :, :-1] * tf.abs(e[:, :, 1:] - e[:, :, :-1]))

    middle = np.s_[:, STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE, None]
    wanted = known[middle] * tf.nn.relu(
        1 - tf.abs(inverse[middle] - planes) / (planes[1] - planes[0])
    )

    def cross_entropy(logits: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        return -tf.reduce_mean(tf.reduce_sum(weights * tf.nn.log_softmax(logits), -1))

    matching = cross_entropy(estimate.logits, wanted) + cross_entropy(
        estimate.matching, wanted * estimate.coverage
    )
    options = config.loss
    return {
        "depth": options.depth_weight * tf.reduce_mean(known * tf.abs(error)) / share,
        "slope": options.slope_weight * gradients / share,
        "matching": options.matching_weight * matching / share,
    }
