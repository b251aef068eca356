"""Minimising a graph's loss with SciPy."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf


class ScipyOptimizerInterface:
    """Hands `loss` to `scipy.optimize.minimize`, with the variables as one float64 vector.

    `equalities` are scalars to keep at zero, and `inequalities` scalars to keep at or above it.
    `var_to_bounds` maps a variable to (lowest, highest). `optimizer_kwargs` go to SciPy, and the
    default `method` is L-BFGS-B.
    """

    def __init__(
        self,
        loss: tf.Tensor,
        var_list: Sequence[tf.Variable] | None = None,
        equalities: Sequence[tf.Tensor] | None = None,
        inequalities: Sequence[tf.Tensor] | None = None,
        var_to_bounds: Mapping[tf.Variable, Any] | None = None,
        **optimizer_kwargs: Any,
    ) -> None:
        if taken := {"jac", "callback", "constraints", "bounds"} & optimizer_kwargs.keys():
            raise ValueError(
                f"SciPy's `{min(taken)}` is set for you. Use var_to_bounds, equalities, "
                "inequalities or minimize's step_callback."
            )
        self.optimizer_kwargs = optimizer_kwargs
        self._vars = tf.trainable_variables() if var_list is None else list(var_list)
        self._shapes = [var.shape.as_list() for var in self._vars]
        self._loss, self._loss_gradient = loss, self._gradient(loss)
        self._constraints = [
            (kind, value, self._gradient(value))
            for kind, values in [("eq", equalities), ("ineq", inequalities)]
            for value in values or ()
        ]
        self._bounds = None if var_to_bounds is None else self._flat_bounds(var_to_bounds)
        self._new_values = [tf.placeholder(var.dtype.base_dtype, var.shape) for var in self._vars]
        self._updates = list(map(tf.assign, self._vars, self._new_values))

    def _gradient(self, value: tf.Tensor) -> tf.Tensor:
        parts = [
            tf.zeros_like(var) if part is None else part
            for var, part in zip(self._vars, tf.gradients(value, self._vars), strict=True)
        ]
        return tf.concat([tf.reshape(part, [-1]) for part in parts], 0)

    def _flat_bounds(self, var_to_bounds: Mapping[tf.Variable, Any]) -> list[tuple[Any, ...]]:
        pairs: list[tuple[Any, ...]] = []
        for var, shape in zip(self._vars, self._shapes, strict=True):
            ends = var_to_bounds.get(var, (-np.inf, np.inf))
            pairs += zip(*(np.broadcast_to(end, shape).flat for end in ends), strict=True)
        return pairs

    def _feed(self, targets: Sequence[Any], vector: np.ndarray) -> dict[Any, np.ndarray]:
        """Cut `vector` into the variables' shapes, and give each of `targets` its piece."""
        pieces = np.split(vector, np.cumsum([int(np.prod(s)) for s in self._shapes])[:-1])
        return dict(zip(targets, map(np.reshape, pieces, self._shapes), strict=True))

    def minimize(
        self,
        session: tf.Session | None = None,
        feed_dict: Mapping[Any, Any] | None = None,
        fetches: Sequence[Any] | None = None,
        step_callback: Callable[[np.ndarray], Any] | None = None,
        loss_callback: Callable[..., Any] | None = None,
        **run_kwargs: Any,
    ) -> None:
        """Run SciPy to its end, and leave the result in the variables.

        `loss_callback` gets the values of `fetches` at each evaluation of the loss.
        `step_callback` gets the vector after each step.
        """
        import scipy.optimize

        run = (session or tf.get_default_session()).run
        # Feeding a resource variable does not reach the ops that read it.
        can_feed = all(var.op.type != "VarHandleOp" for var in self._vars)

        def evaluate(tensors: Any, vector: np.ndarray) -> Any:
            if not can_feed:
                run(self._updates, self._feed(self._new_values, vector))
            trial = self._feed(self._vars, vector) if can_feed else {}
            return run([tensors, list(fetches or ())], {**trial, **(feed_dict or {})})

        def objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
            (loss, gradient), fetched = evaluate([self._loss, self._loss_gradient], vector)
            if loss_callback:
                loss_callback(*fetched)
            return loss.item(), gradient.astype(np.float64)

        def function(tensor: tf.Tensor) -> Callable[[np.ndarray], np.ndarray]:
            return lambda vector: np.ravel(evaluate(tensor, vector)[0]).astype(np.float64)

        result = scipy.optimize.minimize(
            objective,
            np.concatenate([np.ravel(value) for value in run(self._vars)]).astype(np.float64),
            jac=True,
            bounds=self._bounds,
            constraints=[
                {"type": kind, "fun": function(value), "jac": function(gradient)}
                for kind, value, gradient in self._constraints
            ],
            callback=step_callback,
            **{"method": "L-BFGS-B", **self.optimizer_kwargs},
        )
        tf.logging.info("SciPy stopped at a loss of %g: %s", result.fun, result.message)
        run(self._updates, self._feed(self._new_values, result.x), **run_kwargs)
