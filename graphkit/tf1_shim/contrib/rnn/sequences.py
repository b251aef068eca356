"""Running cells over whole sequences: "fused" cells, and stacks of bidirectional layers."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.contrib.rnn.wrappers import Step

Stacked = tuple[Any, tuple[Any, ...], tuple[Any, ...]]


class FusedRNNCell:
    """A cell that takes all steps at once: a tensor [T, B, size], or a list of T [B, size]."""

    def __call__(
        self,
        inputs: Any,
        initial_state: Any = None,
        dtype: Any = None,
        sequence_length: Any = None,
        scope: Any = None,
    ) -> Step:
        """Return the outputs, in the form of `inputs`, and the last state."""
        options = {"initial_state": initial_state, "sequence_length": sequence_length}
        return self._run(inputs, dtype=dtype, scope=scope, **options)

    def _run(self, inputs: Any, **options: Any) -> Step:
        raise NotImplementedError(f"{type(self).__name__} must define __call__.")


class FusedRNNCellAdaptor(FusedRNNCell):
    """Makes a fused cell of an ordinary one."""

    def __init__(self, cell: Any, use_dynamic_rnn: bool = False) -> None:
        self._cell, self._use_dynamic_rnn = cell, use_dynamic_rnn

    def _run(self, inputs: Any, **options: Any) -> Step:
        is_list = isinstance(inputs, list)
        if self._use_dynamic_rnn:
            whole = tf.stack(inputs) if is_list else inputs
            outputs, state = tf.nn.dynamic_rnn(self._cell, whole, time_major=True, **options)
            return tf.unstack(outputs) if is_list else outputs, state
        steps = inputs if is_list else tf.unstack(inputs)
        outputs, state = tf.nn.static_rnn(self._cell, steps, **options)
        return outputs if is_list else tf.stack(outputs), state


class TimeReversedFusedRNN(FusedRNNCell):
    """Runs a fused cell backwards. As in 1.15, a list is reversed whole, padding included."""

    def __init__(self, cell: Any) -> None:
        self._cell = cell

    def _run(self, inputs: Any, **options: Any) -> Step:
        lengths = options["sequence_length"]

        def backwards(steps: Any) -> Any:
            if isinstance(steps, list) or lengths is None:
                return steps[::-1]
            return tf.reverse_sequence(steps, lengths, seq_axis=0, batch_axis=1)

        outputs, state = self._cell(backwards(inputs), **options)
        return backwards(outputs), state


def stack_bidirectional_rnn(
    cells_fw: Sequence[Any],
    cells_bw: Sequence[Any],
    inputs: Sequence[tf.Tensor],
    initial_states_fw: Sequence[Any] | None = None,
    initial_states_bw: Sequence[Any] | None = None,
    dtype: Any = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> Stacked:
    """Like `stack_bidirectional_dynamic_rnn`, but unrolled over a list of T inputs [B, size]."""

    def layer(forward: Any, backward: Any, below: Any, *states: Any) -> Any:
        return tf.nn.static_bidirectional_rnn(
            forward, backward, below, *states, dtype, sequence_length, tf.get_variable_scope()
        )

    return _stack(layer, cells_fw, cells_bw, inputs, initial_states_fw, initial_states_bw, scope)


def stack_bidirectional_dynamic_rnn(
    cells_fw: Sequence[Any],
    cells_bw: Sequence[Any],
    inputs: tf.Tensor,
    initial_states_fw: Sequence[Any] | None = None,
    initial_states_bw: Sequence[Any] | None = None,
    dtype: Any = None,
    sequence_length: Any = None,
    parallel_iterations: int | None = None,
    time_major: bool = False,
    scope: Any = None,
    swap_memory: bool = False,
) -> Stacked:
    """Run a stack of bidirectional RNN layers, each on both directions of the one below.

    Return the top layer's outputs [B, T, forward + backward size], each layer's final forward
    state, and each layer's final backward state.

    `inputs` is [B, T, size]. `cells_fw` and `cells_bw` hold each layer's forward and backward cell,
    lowest first, and `initial_states_fw` and `initial_states_bw` their first states (default
    zeros). The rest is as for `tf.nn.bidirectional_dynamic_rnn`.
    """

    def layer(forward: Any, backward: Any, below: Any, *states: Any) -> Any:
        both, last = tf.nn.bidirectional_dynamic_rnn(
            forward,
            backward,
            below,
            sequence_length,
            *states,
            dtype=dtype,
            parallel_iterations=parallel_iterations,
            swap_memory=swap_memory,
            time_major=time_major,
        )
        return tf.concat(both, 2), *last

    return _stack(layer, cells_fw, cells_bw, inputs, initial_states_fw, initial_states_bw, scope)


def _stack(
    layer: Callable[..., Any],
    cells_fw: Sequence[Any],
    cells_bw: Sequence[Any],
    values: Any,
    states_fw: Sequence[Any] | None,
    states_bw: Sequence[Any] | None,
    scope: Any,
) -> Stacked:
    """Chain `layer(two cells, inputs, two states)`, which returns outputs and two last states."""
    unset = [None] * len(cells_fw)
    columns = [cells_fw, cells_bw, states_fw or unset, states_bw or unset]
    counts = [len(column) for column in columns]
    if len(set(counts)) > 1 or not cells_fw:
        raise ValueError(
            f"Each layer needs two cells, and two initial states if any. Their counts are {counts}."
        )
    last_states = []
    with tf.variable_scope(scope or "stack_bidirectional_rnn"):
        for index, (forward, backward, *first) in enumerate(zip(*columns, strict=True)):
            with tf.variable_scope(f"cell_{index}"):
                values, *last = layer(forward, backward, values, *first)
            last_states.append(last)
    last_fw, last_bw = zip(*last_states, strict=True)
    return values, last_fw, last_bw
