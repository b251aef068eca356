"""Values driven by the step. Each takes an int64 step and returns a float32 scalar."""

from collections.abc import Mapping

import tensorflow.compat.v1 as tf

from graphkit.config import OptimizerOptions

__all__ = ["exponential", "piecewise", "polynomial"]


def exponential(
    step: tf.Tensor, start: float, factor: float, every: int, staircase: bool = True
) -> tf.Tensor:
    """Return start x factor^(step / every). With `staircase`, the exponent is rounded down."""
    periods = tf.cast(step // every if staircase else step / every, tf.float32)
    return start * tf.pow(float(factor), periods)


def polynomial(
    step: tf.Tensor, start: float, end: float, steps: int, power: float = 1.0
) -> tf.Tensor:
    """Return a value that goes from `start` at step 0 to `end` at `steps`, and stays there.

    It is end + (start - end) x (1 - step / steps)^power, so power 1 is a straight ramp.
    """
    remaining = tf.cast(tf.maximum(steps - step, 0) / steps, tf.float32)
    return end + (start - end) * tf.pow(remaining, float(power))


def piecewise(step: tf.Tensor, values: Mapping[int, float]) -> tf.Tensor:
    """Return the entry of `values` with the largest key not above `step`. Key 0 is required."""
    value = tf.constant(values[0], tf.float32)
    for start in sorted(values)[1:]:
        value = tf.where_v2(step >= start, tf.constant(values[start], tf.float32), value)
    return value


def learning_rate(options: OptimizerOptions, step: tf.Tensor, period: int) -> tf.Tensor:
    """Return the learning rate that `options` gives at `step`, warm-up included.

    `period` is the steps between exponential decays, or the length of a polynomial decay. It is
    usually `Config.schedule_period`. `step` is an integer scalar, the number of updates done so
    far, and the rate is a float32 scalar.
    """
    start, schedule = options.learning_rate, options.schedule
    if schedule.kind == "exponential":
        rate = exponential(step, start, schedule.factor, period)
    elif schedule.kind == "polynomial":
        rate = polynomial(step, start, schedule.end_rate, period, schedule.power)
    elif schedule.kind == "piecewise":
        rate = piecewise(step, {0: start, **schedule.rates})
    else:
        rate = tf.constant(start, tf.float32)
    if schedule.warmup_steps:
        rate *= polynomial(step + 1, 0.0, 1.0, schedule.warmup_steps)
    return rate
