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

_NEAR_SPREAD = 0.2  # of the logarithm of `near`, which tracked points give only roughly
_SLOPE_STEPS = (1, 4, 16)  # pixels


def similarity_tower(config: SimilarityConfig, batch: Tensors, context: Context) -> TowerOutput:
    near, relative = batch["near"], batch["poses"][:, 1:]
    if context.training:
        near *= tf.exp(_NEAR_SPREAD * context.normal([], "near"))
    relative = se3.scaled(relative, 1 / near[:, None])
    if context.training:
        noise = (
            context.normal([config.model.frames - 1, 6], "pose_noise") * config.recipe.pose_noise
        )
        # Most estimates are far better than the worst.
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
    """`truth` [B, H, W] is 0 where unknown, and `planes` are inverse depths."""
    known = tf.cast(truth > 0, tf.float32)
    share = context.over_towers(tf.reduce_mean(known)) + 1e-8
    inverse = 1 / tf.clip_by_value(truth, 1 / planes[-1], 1 / planes[0])
    error = tf.log(estimate.depth * inverse)
    slopes = 0.0
    for step in _SLOPE_STEPS:
        e, k = error[:, ::step, ::step], known[:, ::step, ::step]
        slopes += tf.reduce_mean(k[:, 1:] * k[:, :-1] * tf.abs(e[:, 1:] - e[:, :-1]))
        slopes += tf.reduce_mean(k[:, :, 1:] * k[:, :, :-1] * tf.abs(e[:, :, 1:] - e[:, :, :-1]))

    middle = np.s_[:, STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE, None]
    wanted = known[middle] * tf.nn.relu(
        1 - tf.abs(inverse[middle] - planes) / (planes[1] - planes[0])
    )

    def surprise(logits: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        return -tf.reduce_mean(tf.reduce_sum(weights * tf.nn.log_softmax(logits), -1))

    matching = surprise(estimate.logits, wanted) + surprise(
        estimate.matching, wanted * estimate.coverage
    )
    options = config.loss
    return {
        "depth": options.depth_weight * tf.reduce_mean(known * tf.abs(error)) / share,
        "slope": options.slope_weight * slopes / share,
        "matching": options.matching_weight * matching / share,
    }
