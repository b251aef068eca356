"""The exponential moving average of the weights."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow.compat.v1 as tf

from graphkit.graph.groups import ParameterGroup
from graphkit.weights.record import AVERAGE_SUFFIX


class Shadow(NamedTuple):
    """One weight, the variable that holds its moving average, and that average's decay."""

    average: tf.Variable
    weight: tf.Variable
    decay: float


@dataclass(frozen=True)
class WeightAverage:
    """The moving averages of all the weights that have one."""

    #: Keyed by the names that `tf.train.ExponentialMovingAverage` would give them.
    shadows: Mapping[str, Shadow]
    #: Sets the averages to the weights. Run it once the weights have their starting values.
    reset: tf.Operation

    def update(self, steps_done: tf.Tensor, names: Collection[str]) -> tf.Operation:
        """Return an op that moves the average of each weight in `names` towards that weight.

        `steps_done` counts this update too. The decay is capped at (1 + steps) / (10 + steps), so
        the averages move faster early in a run.
        """
        done = tf.cast(steps_done, tf.float32)
        decays = sorted({shadow.decay for shadow in self.shadows.values()})
        shares = {decay: 1 - tf.minimum(decay, (1 + done) / (10 + done)) for decay in decays}
        moves = []
        for name, (average, weight, decay) in self.shadows.items():
            if name.removesuffix(AVERAGE_SUFFIX) not in names:
                continue
            with tf.device(weight.device):
                gap = average.read_value() - weight.read_value()
                move = gap * tf.cast(shares[decay], gap.dtype)
                moves.append(average.assign_sub(move, read_value=False))
        return tf.group(moves, name="update_average")


def build_average(
    groups: Sequence[ParameterGroup], trained: Collection[str]
) -> WeightAverage | None:
    """Create a moving average for each weight whose group has an `average_decay`.

    Only the weights named in `trained` get one. Returns None if no weight does.
    """
    shadows, resets = {}, []
    for entry in groups:
        if (decay := entry.options.average_decay) is None:
            continue
        for name in (name for name in entry.variables if name in trained):
            weight, zeros = entry.variables[name], tf.zeros_initializer()
            with tf.device(weight.device):
                average = tf.get_variable(
                    name + AVERAGE_SUFFIX, weight.shape, weight.dtype, zeros, trainable=False
                )
                resets.append(average.assign(weight, read_value=False))
            shadows[name + AVERAGE_SUFFIX] = Shadow(average, weight, decay)
    return WeightAverage(shadows, tf.group(resets, name="reset_average")) if shadows else None
