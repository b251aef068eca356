"""Cells that compute what cuDNN does, and so can load its layers' checkpoints."""

from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.contrib.rnn.base import LayerCell, blend, input_size
from graphkit.tf1_shim.contrib.rnn.blocks import LSTMBlockCell
from graphkit.tf1_shim.contrib.rnn.wrappers import Step


class CudnnCompatibleLSTMCell(LSTMBlockCell):
    """An LSTM that adds nothing to its forget gate."""

    def __init__(self, num_units: int, reuse: Any = None) -> None:
        super().__init__(num_units, 0.0, reuse=reuse, name="cudnn_compatible_lstm_cell")


class CudnnCompatibleGRUCell(LayerCell):
    """A GRU whose reset gate comes after the recurrent matrix, and not before it."""

    def __init__(self, num_units: int, reuse: Any = None, kernel_initializer: Any = None) -> None:
        super().__init__(num_units, reuse)
        self._kernel_initializer = kernel_initializer

    def build(self, inputs_shape: Any) -> None:
        size, units = input_size(inputs_shape), self._num_units

        def kernel(scope: str, *shape: int) -> tf.Variable:
            return self.add_weight(f"{scope}/kernel", shape, None, self._kernel_initializer)

        def bias(scope: str, count: int, start: float) -> tf.Variable:
            return self.add_weight(f"{scope}/bias", [count], None, tf.constant_initializer(start))

        self._gates = kernel("gates", size + units, 2 * units), bias("gates", 2 * units, 1.0)
        scopes = "candidate/input_projection", "candidate/hidden_projection"
        kernels = kernel(scopes[0], size, units), kernel(scopes[1], units, units)
        self._from_input = kernels[0], bias(scopes[0], units, 0.0)
        self._from_state = kernels[1], bias(scopes[1], units, 0.0)
        self.built = True

    def call(self, inputs: tf.Tensor, state: tf.Tensor) -> Step:
        gates = tf.nn.xw_plus_b(tf.concat([inputs, state], 1), *self._gates)
        reset, keep = tf.split(tf.sigmoid(gates), 2, 1)
        recurrent = reset * tf.nn.xw_plus_b(state, *self._from_state)
        state = blend(keep, state, tf.tanh(tf.nn.xw_plus_b(inputs, *self._from_input) + recurrent))
        return state, state
