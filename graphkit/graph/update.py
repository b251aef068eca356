"""One update, in order: accumulate, check, clip, apply, average the weights, clear, count."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import tensorflow.compat.v1 as tf

from graphkit.config import Config
from graphkit.graph.average import WeightAverage
from graphkit.graph.gradients import (
    GradientPairs,
    accumulate_gradients,
    running_mean,
    squared_norms,
    zero_op,
)
from graphkit.graph.groups import ModelVariables
from graphkit.graph.optimizers import apply_groups, clip_groups
from graphkit.tower.output import Tensors


@dataclass(frozen=True)
class Update:
    """For K micro-batches, run `accumulate` K - 1 times and then `train`."""

    zero: tf.Operation | None  # None without accumulation; `train` clears the sums itself
    accumulate: tf.Operation | None
    train: tf.Operation
    #: The rest are fetched with `train`. False if a non-finite value made it skip the update.
    applied: tf.Tensor
    scalars: tf.Tensor  # means over the micro-batches
    squared_norms: tf.Tensor  # of each variable's gradient, before clipping
    gradient_norm: tf.Tensor
    gradients: Tensors  # as the optimisers get them


def build_update(
    config: Config,
    *,
    gradients: Tensors,
    scalars: tf.Tensor,
    model: ModelVariables,
    statistics: Sequence[tuple[tf.Variable, tf.Tensor]],
    average: WeightAverage | None,
    rates: Sequence[tf.Tensor],
    step: tf.Variable,
    step_value: tf.Tensor,
    after: Sequence[tf.Tensor],
) -> Update:
    """Build the ops around one micro-batch's dense `gradients` and `scalars` (the loss first).

    `rates` has one for each of the groups. `statistics` pairs variables with their next values.
    No variable changes until the gradients and everything in `after` are computed, so none of
    those can see an updated value.
    """
    count = config.train.accumulate
    pairs: GradientPairs = [(gradient, model.weights[name]) for name, gradient in gradients.items()]
    accumulate, sums = None, []
    if count > 1:
        accumulation = accumulate_gradients(pairs, count)
        total, addition, scalars = running_mean(scalars, count, "scalars/Accumulator")
        pairs, sums = accumulation.means, [*accumulation.sums, total]
        gradients = {name: mean for name, (mean, _) in zip(gradients, pairs, strict=True)}
        accumulate = tf.group(accumulation.accumulate, addition, name="accumulate")

    squares = squared_norms(pairs)
    norm = tf.sqrt(tf.reduce_sum(squares))
    checked = [tf.stack([scalars[0], norm])] + [_flat(value) for _, value in statistics]
    with tf.control_dependencies([*after, step_value, *rates]):
        finite = tf.reduce_all(tf.is_finite(tf.concat(checked, 0)), name="finite")
    clipped = clip_groups(gradients, squares, model.groups)

    def apply() -> tf.Operation:
        done = [apply_groups(clipped, model.groups, rates)]
        done += [variable.assign(value, read_value=False) for variable, value in statistics]
        if average:
            with tf.control_dependencies(done[:1]):
                done.append(average.update(step_value + 1))
        return tf.group(done)

    settled = _only_if(finite, apply)
    with tf.control_dependencies([settled]):
        cleared = [zero_op(sums)] if sums else []
        with tf.control_dependencies(cleared):
            # A skipped step counts too, so that the step always fixes the place in the data.
            train = tf.group(step.assign_add(1, read_value=False), name="train")
    return Update(
        zero_op(sums) if sums else None, accumulate, train, finite, scalars, squares, norm, clipped
    )


def _flat(value: tf.Tensor) -> tf.Tensor:
    value = tf.cast(value, tf.float32)
    return value if value.shape.rank == 1 else tf.reshape(value, [-1])


def _only_if(condition: tf.Tensor, build: Callable[[], tf.Operation]) -> tf.Tensor:
    """Run the ops that `build` makes only when `condition` holds. Ready in either case.

    `tf.cond` would hide them in a function and route every variable through its own switch.
    """
    skipped, taken = tf.raw_ops.Switch(data=condition, pred=condition)
    with tf.control_dependencies([tf.identity(taken)]):
        op = build()
    with tf.control_dependencies([op]):
        finished = tf.identity(taken)
    return tf.raw_ops.Merge(inputs=[skipped, finished]).output
