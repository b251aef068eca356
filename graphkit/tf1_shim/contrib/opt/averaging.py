"""An optimiser that also keeps moving averages of the variables."""

from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.training.saving.saveable_object_util import op_list_to_dict


class MovingAverageOptimizer(tf.train.Optimizer):
    """Runs `opt`, and averages what it updates. `sequential_update` averages after the step."""

    def __init__(
        self,
        opt: tf.train.Optimizer,
        average_decay: Any = 0.9999,
        num_updates: Any = None,
        sequential_update: bool = True,
    ) -> None:
        super().__init__(use_locking=False, name="MovingAverage")
        self._optimizer, self._sequential_update = opt, sequential_update
        self._ema = tf.train.ExponentialMovingAverage(average_decay, num_updates)
        self._partners: dict[str, tf.Variable] = {}  # a variable's average, and the reverse

    def compute_gradients(self, *arguments: Any, **options: Any) -> Any:
        return self._optimizer.compute_gradients(*arguments, **options)

    def apply_gradients(
        self, grads_and_vars: Any, global_step: Any = None, name: str | None = None
    ) -> tf.Operation:
        pairs = list(grads_and_vars)
        step = self._optimizer.apply_gradients(pairs, global_step=global_step, name=name)
        updated = [var for grad, var in pairs if grad is not None]
        with tf.control_dependencies([step] if self._sequential_update else []):
            averaging = self._ema.apply(updated)
        self._partners = {var.name: self._ema.average(var) for var in updated}
        self._partners |= {self._ema.average(var).name: var for var in updated}
        return tf.group(step, averaging, name="train_with_avg")

    def swapping_saver(
        self, var_list: Any = None, name: str = "swapping_saver", **options: Any
    ) -> tf.train.Saver:
        """Return a saver that stores each average under its variable's name, and the reverse."""
        if not self._partners:
            raise RuntimeError("Call minimize or apply_gradients before swapping_saver.")
        named = tf.global_variables() if var_list is None else var_list
        if not isinstance(named, dict):
            named = op_list_to_dict(named, convert_variable_to_tensor=False)
        listed = {var.name for var in tf.nest.flatten(named)}

        def swapped(var: tf.Variable) -> tf.Variable:
            partner = self._partners.get(var.name, var)
            if partner.name not in listed:
                raise ValueError(f"var_list has {var.name}, so it needs {partner.name} too.")
            return partner

        return tf.train.Saver(tf.nest.map_structure(swapped, named), name=name, **options)
