"""Optimisers with weight decay built in."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import tensorflow.compat.v1 as tf


class DecoupledWeightDecayExtension:
    """Shrinks each variable by the share `weight_decay` before its update, whatever the rate.

    List it before an optimiser among a class's bases. With a sparse gradient, only its rows shrink.
    """

    def __init__(self, weight_decay: Any, **options: Any) -> None:
        self._weight_decay = weight_decay
        self._decayed: set[str] = set()  # the variables' names, or none to mean all
        super().__init__(**options)

    @property
    def _base(self) -> Any:
        return super()

    def minimize(self, *arguments: Any, decay_var_list: Any = None, **options: Any) -> Any:
        """Minimise as the optimiser does.

        All variables decay, as in 1.15, where `decay_var_list` worked only in `apply_gradients`.
        """
        return self._base.minimize(*arguments, **options)

    def apply_gradients(
        self,
        grads_and_vars: Any,
        global_step: Any = None,
        name: str | None = None,
        decay_var_list: Iterable[tf.Variable] | None = None,
    ) -> tf.Operation:
        self._decayed = {var.name for var in decay_var_list or ()}
        return self._base.apply_gradients(grads_and_vars, global_step=global_step, name=name)

    def _after_decay(self, grad: Any, var: Any, rows: Any = None) -> AbstractContextManager[Any]:
        if self._decayed and var.name not in self._decayed:
            return nullcontext()
        share = self._weight_decay() if callable(self._weight_decay) else self._weight_decay
        # Waiting for the gradient keeps the decay from racing with the forward pass.
        with tf.control_dependencies([grad]):
            if rows is None:
                decay = tf.assign_sub(var, share * var)
            else:
                decay = tf.scatter_sub(var, rows, share * tf.gather(var, rows))
        return tf.control_dependencies([decay])

    def _apply_dense(self, grad: tf.Tensor, var: tf.Variable) -> Any:
        with self._after_decay(grad, var):
            return self._base._apply_dense(grad, var)

    def _resource_apply_dense(self, grad: tf.Tensor, var: tf.Variable) -> Any:
        with self._after_decay(grad, var):
            return self._base._resource_apply_dense(grad, var)

    def _apply_sparse(self, grad: tf.IndexedSlices, var: tf.Variable) -> Any:
        with self._after_decay(grad.values, var, grad.indices):
            return self._base._apply_sparse(grad, var)

    def _resource_apply_sparse(self, grad: tf.Tensor, var: tf.Variable, indices: Any) -> Any:
        with self._after_decay(grad, var, indices):
            return self._base._resource_apply_sparse(grad, var, indices)


def extend_with_decoupled_weight_decay(base_optimizer: type) -> type:
    """Return a subclass of `base_optimizer` whose first argument is `weight_decay`."""
    bases = (DecoupledWeightDecayExtension, base_optimizer)
    return type("OptimizerWithDecoupledWeightDecay", bases, {})


class AdamWOptimizer(DecoupledWeightDecayExtension, tf.train.AdamOptimizer):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019)."""

    def __init__(
        self,
        weight_decay: Any,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "AdamW",
    ) -> None:
        adam = {"learning_rate": learning_rate, "beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        super().__init__(weight_decay, use_locking=use_locking, name=name, **adam)


class MomentumWOptimizer(DecoupledWeightDecayExtension, tf.train.MomentumOptimizer):
    """Momentum with decoupled weight decay."""

    def __init__(
        self,
        weight_decay: Any,
        learning_rate: Any,
        momentum: Any,
        use_locking: bool = False,
        name: str = "MomentumW",
        use_nesterov: bool = False,
    ) -> None:
        rule = {"learning_rate": learning_rate, "momentum": momentum, "use_nesterov": use_nesterov}
        super().__init__(weight_decay, use_locking=use_locking, name=name, **rule)


class LARSOptimizer(tf.train.MomentumOptimizer):
    """Momentum whose step is scaled to each variable's norm (You et al., 2017).

    Variables with a sparse gradient, or with a text of `skip_list` in their name, get neither that
    scale nor weight decay. For dense gradients, the momentum slot includes the learning rate.
    """

    def __init__(
        self,
        learning_rate: Any,
        momentum: float = 0.9,
        weight_decay: float = 0.0001,
        eeta: float = 0.001,
        epsilon: float = 0.0,
        name: str = "LARSOptimizer",
        skip_list: Sequence[str] | None = None,
        use_nesterov: bool = False,
    ) -> None:
        if momentum < 0 or weight_decay < 0:
            raise ValueError(f"momentum={momentum} and weight_decay={weight_decay} must be >= 0.")
        super().__init__(learning_rate, momentum, name=name, use_nesterov=use_nesterov)
        self._weight_decay, self._eeta, self._epsilon = weight_decay, eeta, epsilon
        self._skip_list = skip_list or ()

    def compute_lr(self, grad: tf.Tensor, var: tf.Variable) -> tuple[tf.Tensor, tf.Tensor]:
        """Return `var`'s own learning rate, and its gradient with the weight decay added."""
        rate = tf.cast(self._learning_rate_tensor, grad.dtype.base_dtype)
        if any(text in var.name for text in self._skip_list):
            return rate, grad
        size, slope = tf.norm(var), tf.norm(grad)
        trust = self._eeta * size / (slope + self._weight_decay * size + self._epsilon)
        trust = tf.where((size > 0) & (slope > 0), trust, tf.ones_like(trust))
        return rate * trust, grad + self._weight_decay * var

    def _kernel_arguments(self, grad: tf.Tensor, var: tf.Variable) -> dict[str, Any]:
        rate, grad = self.compute_lr(grad, var)
        rule = {"momentum": self._momentum, "use_nesterov": self._use_nesterov}
        return {"lr": tf.ones_like(rate), "grad": rate * grad, **rule}

    def _apply_dense(self, grad: tf.Tensor, var: tf.Variable) -> Any:
        slot, rest = self.get_slot(var, "momentum"), self._kernel_arguments(grad, var)
        return tf.raw_ops.ApplyMomentum(var=var, accum=slot, **rest).op

    def _resource_apply_dense(self, grad: tf.Tensor, var: tf.Variable) -> Any:
        slot, rest = self.get_slot(var, "momentum"), self._kernel_arguments(grad, var)
        return tf.raw_ops.ResourceApplyMomentum(var=var.handle, accum=slot.handle, **rest)
