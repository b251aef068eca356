"""The global step as a user's model sees it, which goes on from its own checkpoint's."""

from collections.abc import Mapping

import tensorflow.compat.v1 as tf

#: A slot with the model's step when the run began. The run's own step starts from 0.
FIRST_STEP = "graphkit/first_step"
#: A statistic with the model's step after the last update, for a model that reads it in inference.
STEPS_DONE = "graphkit/steps_done"


def training_step(step: tf.Tensor, variables: Mapping[str, tf.Variable], stride: int) -> tf.Tensor:
    """Return the model's int64 step, given the run's `step` and its `variables` by name.

    The model's grows by `stride` in each of the run's.
    """
    own = step if stride == 1 else step * stride
    return own + variables[FIRST_STEP] if FIRST_STEP in variables else own
