"""Stacks of bidirectional RNN layers."""

from collections.abc import Sequence
from typing import Any

import tensorflow.compat.v1 as tf


def stack_bidirectional_dynamic_rnn(
    cells_fw: Sequence[Any],
    cells_bw: Sequence[Any],
    inputs: tf.Tensor,
    initial_states_fw: Sequence[Any] | None = None,
    initial_states_bw: Sequence[Any] | None = None,
    scope: Any = None,
    **options: Any,
) -> tuple[tf.Tensor, tuple[Any, ...], tuple[Any, ...]]:
    """Run a stack of bidirectional RNN layers, each on both directions of the one below.

    Return the top layer's outputs [B, T, forward + backward size], each layer's final forward
    state, and each layer's final backward state. `options` go to `tf.nn.bidirectional_dynamic_rnn`.

    `inputs` is [B, T, size]. `cells_fw` and `cells_bw` hold each layer's forward and backward cell,
    lowest first, and `initial_states_fw` and `initial_states_bw` their first states (default
    zeros). `scope` is the variable scope.
    """
    states = []
    with tf.variable_scope(scope or "stack_bidirectional_rnn"):
        for layer, cells in enumerate(zip(cells_fw, cells_bw, strict=True)):
            with tf.variable_scope(f"cell_{layer}"):
                both, state = tf.nn.bidirectional_dynamic_rnn(
                    *cells,
                    inputs,
                    initial_state_fw=initial_states_fw[layer] if initial_states_fw else None,
                    initial_state_bw=initial_states_bw[layer] if initial_states_bw else None,
                    **options,
                )
                inputs = tf.concat(both, 2)
            states.append(state)
    forward, backward = zip(*states, strict=True)
    return inputs, forward, backward
