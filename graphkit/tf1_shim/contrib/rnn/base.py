"""What the cells of `tf.contrib.rnn` have in common.

A cell's class name is also its default variable scope, so these classes cannot be renamed. Cells
made from `Cell` get their variables while they are called. Those made from `LayerCell` get them in
`build`, and keep the scope of their first call.
"""

from typing import Any

import tensorflow.compat.v1 as tf
from tf_keras.src.layers.rnn.legacy_cells import LayerRNNCell, LSTMStateTuple, RNNCell

from graphkit.tf1_shim.contrib.rnn.wrappers import Activation


class Cell(RNNCell):
    """A cell whose output and state are both [B, num_units], unless a subclass says otherwise."""

    def __init__(self, num_units: int, reuse: Any = None, **layer_options: Any) -> None:
        super().__init__(_reuse=reuse, **layer_options)
        self._num_units = num_units
        self._state_size: Any = num_units
        self._output_size: Any = num_units

    @property
    def state_size(self) -> Any:
        return self._state_size

    @property
    def output_size(self) -> Any:
        return self._output_size

    def _use_lstm_state(self, num_proj: int | None = None) -> None:
        """Make the state a pair (c, h), where h and the output have `num_proj` values if given."""
        self._output_size = num_proj or self._num_units
        self._state_size = LSTMStateTuple(self._num_units, self._output_size)


class LayerCell(Cell, LayerRNNCell):
    """A `Cell` that makes its variables in `build`."""


def input_size(shape: Any) -> int:
    """Return the last size in an input's `shape`, which must be known."""
    size = tf.TensorShape(shape).as_list()[-1]
    if size is None:
        raise ValueError(f"A cell's input has shape {shape}. Fix its last size with set_shape.")
    return size


def lstm_step(
    gates: tf.Tensor, memory: tf.Tensor, forget_bias: float, activation: Activation = tf.tanh
) -> LSTMStateTuple:
    """Return an LSTM's next state from its last `memory` [..., N].

    `gates` [..., 4 N] holds the input gate, the candidate, the forget gate and the output gate,
    before their activations.
    """
    write, candidate, keep, read = tf.split(gates, 4, -1)
    memory = tf.sigmoid(keep + forget_bias) * memory + tf.sigmoid(write) * activation(candidate)
    return LSTMStateTuple(memory, tf.sigmoid(read) * activation(memory))


def blend(share: tf.Tensor, first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """Return `share` of `first`, and the rest of `second`."""
    return share * first + (1 - share) * second
