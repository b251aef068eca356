"""Cells that are no variant of the usual LSTM. Inputs are [B, size], and outputs [B, num_units]."""

from typing import Any

import tensorflow.compat.v1 as tf
from tf_keras.src.layers.rnn.legacy_cells import LSTMStateTuple

from graphkit.tf1_shim.contrib.rnn.base import Cell, LayerCell, blend, input_size, lstm_step
from graphkit.tf1_shim.contrib.rnn.wrappers import Activation, Step, _linear, width


class NASCell(LayerCell):
    """The cell that Zoph and Le (2017) found by architecture search. Its state is (c, h)."""

    def __init__(
        self,
        num_units: int,
        num_proj: int | None = None,
        use_bias: bool = False,
        reuse: Any = None,
        **layer_options: Any,
    ) -> None:
        super().__init__(num_units, reuse, **layer_options)
        self._use_lstm_state(num_proj)
        self._num_proj, self._use_bias = num_proj, use_bias

    def build(self, inputs_shape: Any) -> None:
        units = self._num_units
        self.recurrent_kernel = self.add_weight("recurrent_kernel", [self._output_size, 8 * units])
        self.kernel = self.add_weight("kernel", [input_size(inputs_shape), 8 * units])
        if self._use_bias:
            self.bias = self.add_weight("bias", [8 * units], None, tf.zeros_initializer())
        if self._num_proj:
            self.projection_weights = self.add_weight("projection_weights", [units, self._num_proj])
        self.built = True

    def call(self, inputs: tf.Tensor, state: Any) -> Step:
        memory, output = state
        recurrent = tf.matmul(output, self.recurrent_kernel)
        old = tf.split(recurrent + self.bias if self._use_bias else recurrent, 8, 1)
        new = tf.split(tf.matmul(inputs, self.kernel), 8, 1)

        def leaf(index: int, activation: Activation) -> tf.Tensor:
            return activation(new[index] + old[index])

        # The cell is a binary tree with eight leaves. Its left half gives the memory.
        written = tf.tanh(leaf(0, tf.sigmoid) * leaf(1, tf.nn.relu))
        gate = tf.tanh(leaf(2, tf.sigmoid) + tf.nn.relu(new[3] * old[3]))
        memory = tf.tanh(written + memory) * gate
        right = tf.tanh(leaf(4, tf.tanh) * leaf(5, tf.sigmoid))
        right += tf.sigmoid(leaf(6, tf.tanh) + leaf(7, tf.sigmoid))
        output = tf.tanh(memory * tf.tanh(right))
        if self._num_proj:
            output = tf.matmul(output, self.projection_weights)
        return output, LSTMStateTuple(memory, output)


class UGRNNCell(Cell):
    """A plain RNN with an update gate (Collins et al., 2017)."""

    def __init__(
        self,
        num_units: int,
        initializer: Any = None,
        forget_bias: float = 1.0,
        activation: Activation = tf.tanh,
        reuse: Any = None,
    ) -> None:
        super().__init__(num_units, reuse)
        self._initializer, self._forget_bias = initializer, forget_bias
        self._activation = activation

    def call(self, inputs: tf.Tensor, state: tf.Tensor) -> Step:
        both = _linear([inputs, state], 2 * self._num_units, True, None, self._initializer)
        keep, candidate = tf.split(both, 2, 1)
        state = blend(tf.sigmoid(keep + self._forget_bias), state, self._activation(candidate))
        return state, state


class IntersectionRNNCell(Cell):
    """A cell with one gate through time and one through depth (Collins et al., 2017).

    Inputs that do not have `num_units` values are projected to that, if `num_in_proj` is set.
    """

    def __init__(
        self,
        num_units: int,
        num_in_proj: int | None = None,
        initializer: Any = None,
        forget_bias: float = 1.0,
        y_activation: Activation = tf.nn.relu,
        reuse: Any = None,
    ) -> None:
        super().__init__(num_units, reuse)
        self._may_project, self._initializer = bool(num_in_proj), initializer
        self._forget_bias, self._y_activation = forget_bias, y_activation

    def call(self, inputs: tf.Tensor, state: tf.Tensor) -> Step:
        units = self._num_units
        if width(inputs) != units:
            if not self._may_project:
                raise ValueError(f"The input's size is {width(inputs)}: set num_in_proj={units}.")
            with tf.variable_scope("in_projection"):
                inputs = _linear(inputs, units, True, None, self._initializer)
        parts = _linear([inputs, state], 4 * units, True, None, self._initializer)
        keep_state, new_state, keep_input, new_output = tf.split(parts, 4, 1)
        return (
            blend(
                tf.sigmoid(keep_input + self._forget_bias), inputs, self._y_activation(new_output)
            ),
            blend(tf.sigmoid(keep_state + self._forget_bias), state, tf.tanh(new_state)),
        )


class SRUCell(LayerCell):
    """The simple recurrent unit (Lei et al., 2017), whose gates see only the input."""

    def __init__(
        self,
        num_units: int,
        activation: Activation | None = None,
        reuse: Any = None,
        name: str | None = None,
        **layer_options: Any,
    ) -> None:
        super().__init__(num_units, reuse, name=name, **layer_options)
        self._activation = activation or tf.tanh

    def build(self, inputs_shape: Any) -> None:
        self._kernel = self.add_weight("kernel", [input_size(inputs_shape), 4 * self._num_units])
        self._bias = self.add_weight("bias", [2 * self._num_units], None, tf.zeros_initializer())
        self.built = True

    def call(self, inputs: tf.Tensor, state: tf.Tensor) -> Step:
        sizes = [self._num_units, 2 * self._num_units, self._num_units]
        candidate, gates, shortcut = tf.split(tf.matmul(inputs, self._kernel), sizes, 1)
        keep, read = tf.split(tf.sigmoid(gates + self._bias), 2, 1)
        state = blend(keep, state, candidate)
        return blend(read, self._activation(state), shortcut), state


class _Independent(LayerCell):
    """A cell in which each unit sees only its own last state (Li et al., 2018)."""

    def __init__(
        self,
        num_units: int,
        activation: Activation | None = None,
        reuse: Any = None,
        kernel_initializer: Any = None,
        bias_initializer: Any = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_units, reuse, name=name, dtype=dtype)
        self._activation = activation or tf.tanh
        self._kernel_initializer, self._bias_initializer = kernel_initializer, bias_initializer

    def _add_gates(
        self, shape: Any, count: int, prefix: str = "", kernel: str = "kernel_w", bias: float = 0.0
    ) -> list[tf.Variable]:
        """Make the input kernel, recurrent weights and bias of `count` gates."""
        size = count * self._num_units
        bias_initializer = self._bias_initializer or tf.constant_initializer(bias)
        return [
            self.add_weight(prefix + name, dimensions, None, initializer)
            for name, dimensions, initializer in [
                (kernel, [input_size(shape), size], self._kernel_initializer),
                ("kernel_u", [1, size], tf.random_uniform_initializer(-1, 1)),
                ("bias", [size], bias_initializer),
            ]
        ]

    def _apply_gates(self, weights: Any, inputs: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        kernel, recurrent, bias = weights
        repeated = tf.tile(state, [1, width(recurrent) // self._num_units])
        return tf.matmul(inputs, kernel) + repeated * recurrent + bias


class IndRNNCell(_Independent):
    """A plain RNN with independent units."""

    def __init__(
        self,
        num_units: int,
        activation: Activation | None = None,
        reuse: Any = None,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_units, activation, reuse, name=name, dtype=dtype)

    def build(self, inputs_shape: Any) -> None:
        self._gates = self._add_gates(inputs_shape, 1)
        self.built = True

    def call(self, inputs: tf.Tensor, state: tf.Tensor) -> Step:
        state = self._activation(self._apply_gates(self._gates, inputs, state))
        return state, state


class IndyGRUCell(_Independent):
    """A GRU with independent units."""

    def build(self, inputs_shape: Any) -> None:
        self._gates = self._add_gates(inputs_shape, 2, "gates/", bias=1.0)
        self._candidate = self._add_gates(inputs_shape, 1, "candidate/", "kernel")
        self.built = True

    def call(self, inputs: tf.Tensor, state: tf.Tensor) -> Step:
        reset, keep = tf.split(tf.sigmoid(self._apply_gates(self._gates, inputs, state)), 2, 1)
        candidate = self._apply_gates(self._candidate, inputs, reset * state)
        state = blend(keep, state, self._activation(candidate))
        return state, state


class IndyLSTMCell(_Independent):
    """An LSTM with independent units. The arguments after `forget_bias` are `IndyGRUCell`'s."""

    def __init__(self, num_units: int, forget_bias: float = 1.0, *rest: Any, **named: Any) -> None:
        super().__init__(num_units, *rest, **named)
        self._use_lstm_state()
        self._forget_bias = forget_bias

    def build(self, inputs_shape: Any) -> None:
        self._gates = self._add_gates(inputs_shape, 4)
        self.built = True

    def call(self, inputs: tf.Tensor, state: Any) -> Step:
        memory, output = state
        gates = self._apply_gates(self._gates, inputs, output)
        state = lstm_step(gates, memory, self._forget_bias, self._activation)
        return state.h, state
