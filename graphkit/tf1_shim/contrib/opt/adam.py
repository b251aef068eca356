"""Variants of Adam. They take its arguments, and name their slots as it does."""

from typing import Any

import tensorflow.compat.v1 as tf


class _Variant(tf.train.AdamOptimizer):
    """An Adam whose sparse update is one method, for both kinds of variable."""

    def _update_rows(self, grad: tf.Tensor, var: tf.Variable, rows: tf.Tensor) -> tf.Operation:
        """Apply the gradient `grad` of the `rows` of `var`. No row is named twice."""
        raise NotImplementedError

    def _apply_sparse(self, grad: tf.IndexedSlices, var: tf.Variable) -> tf.Operation:
        return self._update_rows(grad.values, var, grad.indices)

    def _resource_apply_sparse(self, grad: Any, var: tf.Variable, indices: Any) -> tf.Operation:
        return self._update_rows(grad, var, indices)

    def _averages(self, var: tf.Variable) -> dict[str, tf.Variable]:
        return {name: self.get_slot(var, name) for name in ("m", "v")}

    def _powers(self) -> dict[str, tf.Variable]:
        return dict(zip(("beta1_power", "beta2_power"), self._get_beta_accumulators(), strict=True))

    def _scalars(self, var: tf.Variable) -> dict[str, tf.Tensor]:
        """Return the settings in `var`'s type, under the names that TensorFlow's kernels use."""
        scalars = {"lr": self._lr_t, "beta1": self._beta1_t, "beta2": self._beta2_t}
        scalars |= {"epsilon": self._epsilon_t, **self._powers()}
        return {name: tf.cast(value, var.dtype.base_dtype) for name, value in scalars.items()}

    def _run_kernel(self, name: str, grad: tf.Tensor, var: tf.Variable, **options: Any) -> Any:
        state = {"var": var, **self._averages(var)}
        if name.startswith("Resource"):
            state = {key: variable.handle for key, variable in state.items()}
        kernel = getattr(tf.raw_ops, name)
        options["use_locking"] = self._use_locking
        return tf.group(kernel(grad=grad, **state, **self._scalars(var), **options))


def _step(scalars: dict[str, tf.Tensor], mean: tf.Tensor, square: tf.Tensor) -> tf.Tensor:
    """Return what Adam subtracts, given the averages of the gradient and of its square."""
    rate = scalars["lr"] * tf.sqrt(1 - scalars["beta2_power"]) / (1 - scalars["beta1_power"])
    return rate * mean / (tf.sqrt(square) + scalars["epsilon"])


class LazyAdamOptimizer(_Variant):
    """Adam that leaves alone the rows that a sparse gradient lacks, and their averages too."""

    def _update_rows(self, grad: tf.Tensor, var: tf.Variable, rows: tf.Tensor) -> tf.Operation:
        scalars, (means, squares) = self._scalars(var), self._averages(var).values()
        mean = scalars["beta1"] * tf.gather(means, rows) + (1 - scalars["beta1"]) * grad
        square = scalars["beta2"] * tf.gather(squares, rows) + (1 - scalars["beta2"]) * grad**2
        return tf.group(
            tf.scatter_update(means, rows, mean, self._use_locking),
            tf.scatter_update(squares, rows, square, self._use_locking),
            tf.scatter_sub(var, rows, _step(scalars, mean, square), self._use_locking),
        )


class NadamOptimizer(_Variant):
    """Adam with Nesterov's momentum. A sparse gradient decays all averages, but moves its rows."""

    def _apply_dense(self, grad: tf.Tensor, var: tf.Variable) -> tf.Operation:
        return self._run_kernel("ApplyAdam", grad, var, use_nesterov=True)

    def _resource_apply_dense(self, grad: tf.Tensor, var: tf.Variable) -> tf.Operation:
        return self._run_kernel("ResourceApplyAdam", grad, var, use_nesterov=True)

    def _update_rows(self, grad: tf.Tensor, var: tf.Variable, rows: tf.Tensor) -> tf.Operation:
        scalars, (means, squares) = self._scalars(var), self._averages(var).values()

        def averaged(slot: tf.Variable, decay: tf.Tensor, news: tf.Tensor) -> tf.Tensor:
            whole = tf.tensor_scatter_nd_add(decay * slot, rows[:, None], (1 - decay) * news)
            with tf.control_dependencies([tf.assign(slot, whole, use_locking=self._use_locking)]):
                return tf.gather(whole, rows)

        beta1 = scalars["beta1"]
        ahead = beta1 * averaged(means, beta1, grad) + (1 - beta1) * grad
        square = averaged(squares, scalars["beta2"], grad**2)
        return tf.group(tf.scatter_sub(var, rows, _step(scalars, ahead, square), self._use_locking))


class AdaMaxOptimizer(_Variant):
    """Adam that divides by a decaying maximum of the gradient's size. It has no `beta2_power`."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "AdaMax",
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, use_locking, name)

    def _create_slots(self, var_list: list[tf.Variable]) -> None:
        first = min(var_list, key=lambda var: var.name)
        self._create_non_slot_variable(self._beta1, "beta1_power", colocate_with=first)
        for var in var_list:
            for slot in ("m", "v"):
                self._zeros_slot(var, slot, self._name)

    def _powers(self) -> dict[str, tf.Variable]:
        return {"beta1_power": self._get_non_slot_variable("beta1_power", tf.get_default_graph())}

    def _apply_dense(self, grad: tf.Tensor, var: tf.Variable) -> tf.Operation:
        return self._run_kernel("ApplyAdaMax", grad, var)

    def _resource_apply_dense(self, grad: tf.Tensor, var: tf.Variable) -> tf.Operation:
        return self._run_kernel("ResourceApplyAdaMax", grad, var)

    def _update_rows(self, grad: tf.Tensor, var: tf.Variable, rows: tf.Tensor) -> tf.Operation:
        scalars, (means, peaks) = self._scalars(var), self._averages(var).values()
        mean = scalars["beta1"] * tf.gather(means, rows) + (1 - scalars["beta1"]) * grad
        peak = tf.maximum(scalars["beta2"] * tf.gather(peaks, rows), tf.abs(grad))
        step = scalars["lr"] / (1 - scalars["beta1_power"]) * mean / (peak + scalars["epsilon"])
        return tf.group(
            tf.scatter_update(means, rows, mean, self._use_locking),
            tf.scatter_update(peaks, rows, peak, self._use_locking),
            tf.scatter_sub(var, rows, step, self._use_locking),
        )

    def _finish(self, update_ops: list[tf.Operation], name_scope: str) -> tf.Operation:
        power = self._powers()["beta1_power"]
        with tf.control_dependencies(update_ops), tf.colocate_with(power):
            advance = tf.assign(power, power * self._beta1_t, use_locking=self._use_locking)
        return tf.group(advance, name=name_scope)
