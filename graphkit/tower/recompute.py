"""Trading time for memory: a block's activations are computed again in the backward pass.

`tf.recompute_grad` saves nothing in a v1 graph, because nothing delays its second pass. Here the
second pass waits for the incoming gradient.
"""

from collections.abc import Callable
from typing import Any

import tensorflow.compat.v1 as tf


def recomputed(block: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> tf.Tensor:
    """Return `block(x)`, with gradients for `x` and for the variables that `block` asks for."""
    scope = tf.get_variable_scope()
    weights: dict[str, tf.Variable] = {}

    def record(getter: Callable[..., Any], name: str, **kwargs: Any) -> tf.Variable:
        variable = getter(name, **kwargs)
        if variable.trainable:
            weights[name] = variable
        return variable

    with tf.variable_scope(scope, custom_getter=record, auxiliary_name_scope=False):
        y = tf.stop_gradient(block(x))

    @tf.custom_gradient
    def attach(result: tf.Tensor, source: tf.Tensor, *values: tf.Tensor) -> Any:
        def gradient(dy: tf.Tensor) -> list[tf.Tensor | None]:
            with tf.control_dependencies([dy]):
                gated = tf.identity(source)
            by_name = dict(zip(weights, map(tf.identity, values), strict=True))

            def replay(getter: Callable[..., Any], name: str, **kwargs: Any) -> Any:
                return by_name[name] if name in by_name else getter(name, **kwargs)

            with tf.variable_scope(
                scope, reuse=True, custom_getter=replay, auxiliary_name_scope=False
            ):
                again = block(gated)
            return [None, *tf.gradients(again, [gated, *by_name.values()], dy)]

        return tf.identity(result), gradient

    return attach(y, x, *map(tf.convert_to_tensor, weights.values()))
