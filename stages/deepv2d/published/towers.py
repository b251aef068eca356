"""What one tower computes in each stage."""

import tensorflow.compat.v1 as tf

from graphkit import Context, Tensors, TowerOutput, schedules
from graphkit.geometry.products import matmul
from graphkit.layers import RenormLimits
from graphkit.stages.deepv2d.evaluation.summaries import coloured, depth_metrics
from graphkit.stages.deepv2d.geometry import se3
from graphkit.stages.deepv2d.published.losses import depth_losses, motion_losses
from graphkit.stages.deepv2d.published.motion import Iterate, MotionNetwork, subsample
from graphkit.stages.deepv2d.published.options import PublishedConfig, input_period
from graphkit.stages.deepv2d.published.stereo import StereoNetwork
from graphkit.stages.deepv2d.published.views import Views

#: The state field that holds a clip's latest predicted depth, at quarter resolution.
CACHED_DEPTH = "cached_depth"


def motion_tower(config: PublishedConfig, batch: Tensors, context: Context) -> TowerOutput:
    """Build stage1's tower, which estimates poses from the images and the true depth.

    `batch` has `images`, `poses`, `filled` and `intrinsics`: a `Clip`'s arrays with a batch axis.
    """
    network = MotionNetwork(context, config.model, frozen_norm=False)
    return estimate_motion(config, batch, context, network, subsample(batch["filled"]))[0]


def joint_tower(config: PublishedConfig, batch: Tensors, context: Context) -> TowerOutput:
    """Build stage2's tower: poses from the true or the cached depth, then depth from the poses.

    `batch` has `images`, `poses`, `depth`, `filled` and `intrinsics`: a `Clip`'s arrays with a
    batch axis.
    """
    recipe = config.recipe
    given, scheduled = subsample(batch["filled"]), {}
    if context.training:
        scheduled["input_prob"] = probability = input_probability(context.step, config.train.steps)
        cached = context.state_found & (context.uniform([], "input") >= probability)
        given = tf.where_v2(cached[:, None, None], context.state[CACHED_DEPTH], given)
    motion, last = estimate_motion(
        config, batch, context, MotionNetwork(context, config.model), given
    )

    limits = None
    if context.training and recipe.renorm_steps:
        limits = renorm_limits(context.step, recipe.renorm_steps)
        scheduled |= {"renorm_rmax": limits.scale, "renorm_dmax": limits.shift}

    def gated(x: tf.Tensor) -> tf.Tensor:
        return tf.where_v2(context.step < recipe.stop_gradient_steps, tf.stop_gradient(x), x)

    stereo = StereoNetwork(context, config.model, limits)
    features = stereo.encode(batch["images"])
    intrinsics = batch["intrinsics"] if config.model.motion.calibrated else gated(last.intrinsics)
    views = Views.keyframe(config.model.frames)
    logits = stereo.logits(features, gated(last.relative), intrinsics, views)
    heads = [stereo.depth(head) for head in logits]
    depth, truth = heads[-1], batch["depth"]
    planes = config.model.stereo
    shown = coloured(tf.concat([truth[:1], depth[:1]], 2), planes.min_depth, planes.max_depth)
    return TowerOutput(
        losses={**depth_losses(config.loss, heads, truth, context.over_towers), **motion.losses},
        metrics={**depth_metrics(depth, truth), **motion.metrics, **scheduled},
        images={**motion.images, "truth_and_prediction": shown},
        state={CACHED_DEPTH: subsample(depth)},
        outputs={**motion.outputs, "depth": depth, "depth_features": features},
        failures=motion.failures,
    )


def input_probability(step: tf.Tensor, steps: int) -> tf.Tensor:
    """Return the probability that motion gets the true depth rather than the cached prediction.

    `step` is the current step of a run of `steps`.
    """
    period = input_period(steps)
    return tf.minimum(schedules.exponential(step, 2.0, 0.02, period, staircase=False), 1.0)


def renorm_limits(step: tf.Tensor, pace: int) -> RenormLimits:
    """Return batch renorm's limits at `step`, which start as plain batch norm.

    The scale limit rises to 5 in 4 x `pace` steps, and the shift limit to 8 in 5 x `pace`.
    """
    return RenormLimits(
        schedules.polynomial(step, 1.0, 5.0, 4 * pace),
        schedules.polynomial(step, 0.0, 8.0, 5 * pace),
    )


def estimate_motion(
    config: PublishedConfig,
    batch: Tensors,
    context: Context,
    network: MotionNetwork,
    depth: tf.Tensor,
) -> tuple[TowerOutput, Iterate]:
    """Build the motion network's part of a tower, given the keyframe's `depth` [B, h, w].

    Returns its losses, metrics and outputs, and its last iteration's result. `batch` has `images`,
    `poses`, `filled` and `intrinsics`: a `Clip`'s arrays with a batch axis.
    """
    images, intrinsics = batch["images"], batch["intrinsics"]
    views = Views.keyframe(config.model.frames)
    start = guess = network.regress(images)
    if context.training:
        noise = context.normal([config.model.frames, 6], "pose_noise") * config.recipe.pose_noise
        start = matmul(se3.exp(noise), guess)
    features = network.encode(images)
    iterates = network.refine(features, depth[:, None], start, intrinsics, views)
    last, truth = iterates[-1], views.relative(batch["poses"])
    filled = subsample(batch["filled"])[:, None]
    miss = (last.relative - truth)[:, :, :3, 3] * config.model.unit
    confidence = tf.reshape(tf.sigmoid(last.logits[0, 0, 0]), [1, *depth.shape[1:], 1])
    output = TowerOutput(
        losses=motion_losses(config.loss, guess[:, 1:], iterates, truth, filled, intrinsics),
        metrics={"translation_m": tf.reduce_mean(tf.norm(miss, axis=-1))},
        images={
            "keyframe": tf.cast(tf.reverse(images[:1, 0], [-1]), tf.uint8),
            "confidence": tf.cast(255 * confidence, tf.uint8),
        },
        outputs={
            "poses": tf.stack([guess, *(iterate.poses for iterate in iterates)]),
            "flow": tf.stack([iterate.flow for iterate in iterates]),
            "weight_logits": tf.stack([iterate.logits for iterate in iterates]),
            "intrinsics": tf.stack([iterate.intrinsics for iterate in iterates]),
            "motion_features": features,
        },
        failures={"failed_solves": last.failed},
    )
    return output, last
