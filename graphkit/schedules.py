"""Values driven by the step. Each takes an int64 step and returns a float32 scalar."""

from collections.abc import Mapping

import tensorflow.compat.v1 as tf

from graphkit.config import OptimizerOptions

__all__ = ["exponential", "piecewise", "polynomial"]


def exponential(
    step: tf.Tensor, start: float, factor: float, every: int, staircase: bool = True
) -> tf.Tensor:
    """start x factor^(step / every); with `staircase`, whole periods only."""
    periods = tf.cast(step // every if staircase else step / every, tf.float32)
    return start * tf.pow(float(factor), periods)


def polynomial(
    step: tf.Tensor, start: float, end: float, steps: int, power: float = 1.0
) -> tf.Tensor:
    """From `start` at step 0 to `end` at `steps`, where it stays. Power 1 is a straight ramp."""
    remaining = tf.cast(tf.maximum(steps - step, 0) / steps, tf.float32)
    return end + (start - end) * tf.pow(remaining, float(power))


def piecewise(step: tf.Tensor, values: Mapping[int, float]) -> tf.Tensor:
    """The value with the largest key not above `step`. Key 0 is required."""
    value = tf.constant(values[0], tf.float32)
    for start in sorted(values)[1:]:
        value = tf.where_v2(step >= start, tf.constant(values[start], tf.float32), value)
    return value


def learning_rate(options: OptimizerOptions, step: tf.Tensor, period: int) -> tf.Tensor:
    """The configured rate. `period` is in steps: `Config.schedule_period`."""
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
