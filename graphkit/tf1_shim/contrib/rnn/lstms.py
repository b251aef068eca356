"""Variants of the LSTM. Each has the state (c, h), and its output is h."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf
from tf_keras.src.layers.rnn.legacy_cells import LSTMStateTuple

from graphkit.tf1_shim.contrib.rnn.base import Cell, blend, input_size, lstm_step
from graphkit.tf1_shim.contrib.rnn.wrappers import Activation, Step, _linear, width


def _layer_norm(gain: float, shift: float, values: tf.Tensor, scope: str) -> tf.Tensor:
    """Normalise each row of `values` [B, N]. `gain` and `shift` start its learnt scale and mean."""
    shape, dtype = [width(values)], values.dtype
    with tf.variable_scope(scope):
        gamma = tf.get_variable("gamma", shape, dtype, tf.constant_initializer(gain))
        beta = tf.get_variable("beta", shape, dtype, tf.constant_initializer(shift))
    mean, variance = tf.nn.moments(values, [1], keep_dims=True)
    epsilon = 1e-3 if dtype == tf.float16 else 1e-12
    return tf.nn.batch_normalization(values, mean, variance, beta, gamma, epsilon)


def _unchanged(values: tf.Tensor, scope: str) -> tf.Tensor:
    return values


class LayerNormBasicLSTMCell(Cell):
    """An LSTM with layer normalisation (Ba et al., 2016), and dropout on its candidate.

    `input_size` never had an effect.
    """

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        input_size: int | None = None,
        activation: Activation = tf.tanh,
        layer_norm: bool = True,
        norm_gain: float = 1.0,
        norm_shift: float = 0.0,
        dropout_keep_prob: Any = 1.0,
        dropout_prob_seed: int | None = None,
        reuse: Any = None,
    ) -> None:
        super().__init__(num_units, reuse)
        self._use_lstm_state()
        self._forget_bias, self._activation, self._layer_norm = forget_bias, activation, layer_norm
        self._norm = partial(_layer_norm, norm_gain, norm_shift) if layer_norm else _unchanged
        self._keep_prob, self._seed = dropout_keep_prob, dropout_prob_seed

    def call(self, inputs: tf.Tensor, state: Any) -> Step:
        memory, output = state
        gates = _linear([inputs, output], 4 * self._num_units, False)
        if not self._layer_norm:  # this bias starts as the kernel does, not at zero
            gates += tf.get_variable("bias", [4 * self._num_units], gates.dtype)
        scopes = ("input", "transform", "forget", "output")
        write, candidate, keep, read = map(self._norm, tf.split(gates, 4, 1), scopes)
        candidate = self._activation(candidate)
        if not isinstance(self._keep_prob, float) or self._keep_prob < 1:
            candidate = tf.nn.dropout(candidate, rate=1.0 - self._keep_prob, seed=self._seed)
        memory = tf.sigmoid(keep + self._forget_bias) * memory + tf.sigmoid(write) * candidate
        memory = self._norm(memory, "state")
        output = tf.sigmoid(read) * self._activation(memory)
        return output, LSTMStateTuple(memory, output)


def _sharded(name: str, rows: int, columns: int, dtype: tf.DType, count: int) -> tf.Tensor:
    """Return a matrix whose rows are spread over the variables NAME_0 to NAME_{count - 1}."""
    shards = [
        tf.get_variable(f"{name}_{index}", [len(part), columns], dtype)
        for index, part in enumerate(np.array_split(np.arange(rows), count))
    ]
    return tf.concat(shards, 0)


class CoupledInputForgetGateLSTMCell(Cell):
    """An LSTM that writes as much as it forgets (Greff et al., 2015).

    `initializer` has no effect, as in 1.15: the variable scope's is used.
    """

    def __init__(
        self,
        num_units: int,
        use_peepholes: bool = False,
        initializer: Any = None,
        num_proj: int | None = None,
        proj_clip: float | None = None,
        num_unit_shards: int = 1,
        num_proj_shards: int = 1,
        forget_bias: float = 1.0,
        state_is_tuple: bool = True,
        activation: Activation = tf.tanh,
        reuse: Any = None,
        layer_norm: bool = False,
        norm_gain: float = 1.0,
        norm_shift: float = 0.0,
    ) -> None:
        super().__init__(num_units, reuse)
        self._use_lstm_state(num_proj)
        if not state_is_tuple:
            self._state_size = sum(self._state_size)
        self._use_peepholes, self._num_proj, self._proj_clip = use_peepholes, num_proj, proj_clip
        self._num_unit_shards, self._num_proj_shards = num_unit_shards, num_proj_shards
        self._forget_bias, self._activation = forget_bias, activation
        self._state_is_tuple, self._layer_norm = state_is_tuple, layer_norm
        self._norm = partial(_layer_norm, norm_gain, norm_shift) if layer_norm else _unchanged

    def call(self, inputs: tf.Tensor, state: Any) -> Step:
        units, dtype = self._num_units, inputs.dtype
        if not self._state_is_tuple:
            state = tf.split(state, [units, self._output_size], 1)
        memory, output = state
        rows = width(inputs) + self._output_size
        kernel = _sharded("W", rows, 3 * units, dtype, self._num_unit_shards)
        bias = tf.get_variable("B", [3 * units], dtype, tf.zeros_initializer())
        gates = tf.matmul(tf.concat([inputs, output], 1), kernel)
        parts = tf.split(gates if self._layer_norm else gates + bias, 3, 1)
        candidate, keep, read = map(self._norm, parts, ("transform", "forget", "output"))
        if self._use_peepholes:
            keep += memory * tf.get_variable("W_F_diag", [units], dtype)
            read_peephole = tf.get_variable("W_O_diag", [units], dtype)
        memory = blend(tf.sigmoid(keep + self._forget_bias), memory, self._activation(candidate))
        memory = self._norm(memory, "state")
        if self._use_peepholes:
            read += memory * read_peephole
        output = tf.sigmoid(read) * self._activation(memory)
        if self._num_proj:
            projection = _sharded("W_P", units, self._num_proj, dtype, self._num_proj_shards)
            output = tf.matmul(output, projection)
            if self._proj_clip is not None:
                output = tf.clip_by_value(output, -self._proj_clip, self._proj_clip)
        state = LSTMStateTuple(memory, output)
        return output, state if self._state_is_tuple else tf.concat(state, 1)


class GLSTMCell(Cell):
    """An LSTM in groups, each of which sees a part of the input (Kuchaiev and Ginsburg, 2017)."""

    def __init__(
        self,
        num_units: int,
        initializer: Any = None,
        num_proj: int | None = None,
        number_of_groups: int = 1,
        forget_bias: float = 1.0,
        activation: Activation = tf.tanh,
        reuse: Any = None,
    ) -> None:
        super().__init__(num_units, reuse)
        self._use_lstm_state(num_proj)
        if num_units % number_of_groups or self._output_size % number_of_groups:
            raise ValueError(
                f"number_of_groups={number_of_groups} must divide num_units={num_units} and "
                f"num_proj={num_proj}."
            )
        self._initializer, self._num_proj, self._groups = initializer, num_proj, number_of_groups
        self._forget_bias, self._activation = forget_bias, activation

    def call(self, inputs: tf.Tensor, state: Any) -> Step:
        memory, output = state
        units, groups = self._num_units, self._groups
        shares = zip(tf.split(inputs, groups, 1), tf.split(output, groups, 1), strict=True)
        by_group = []
        for index, share in enumerate(shares):
            with tf.variable_scope(f"group{index}"):
                gates = _linear(share, 4 * units // groups, False, None, self._initializer)
            by_group.append(tf.split(gates, 4, 1))
        write, candidate, keep, read = (
            tf.concat(parts, 1)
            + tf.get_variable(f"bias_{letter}", [units], inputs.dtype, tf.zeros_initializer())
            for letter, *parts in zip("ijfo", *by_group, strict=True)
        )
        kept = tf.sigmoid(keep + self._forget_bias) * memory
        memory = kept + tf.sigmoid(write) * tf.tanh(candidate)
        output = tf.sigmoid(read) * self._activation(memory)
        if self._num_proj:
            with tf.variable_scope("projection"):
                output = _linear(output, self._num_proj, False)
        return output, LSTMStateTuple(memory, output)


class ConvLSTMCell(Cell):
    """An LSTM whose gates are convolutions (Shi et al., 2015), on inputs [B, *input_shape].

    Channels come last. `skip_connection` appends the input's to the output's. `initializers` has no
    effect, as in 1.15.
    """

    def __init__(
        self,
        conv_ndims: int,
        input_shape: Sequence[int],
        output_channels: int,
        kernel_shape: Sequence[int],
        use_bias: bool = True,
        skip_connection: bool = False,
        forget_bias: float = 1.0,
        initializers: Any = None,
        name: str = "conv_lstm_cell",
    ) -> None:
        super().__init__(output_channels, name=name)
        *extent, channels = input_shape
        if len(extent) != conv_ndims:
            raise ValueError(
                f"input_shape={input_shape} needs {conv_ndims} sizes and the channels."
            )
        skipped = channels if skip_connection else 0
        self._state_size = LSTMStateTuple(*[tf.TensorShape([*extent, output_channels])] * 2)
        self._output_size = tf.TensorShape([*extent, output_channels + skipped])
        self._kernel_shape, self._use_bias = kernel_shape, use_bias
        self._skip_connection, self._forget_bias = skip_connection, forget_bias

    def call(self, inputs: tf.Tensor, state: Any, scope: Any = None) -> Step:
        memory, output = state
        both, size = tf.concat([inputs, output], -1), 4 * self._num_units
        shape = [*self._kernel_shape, input_size(both.shape), size]
        gates = tf.nn.convolution(both, tf.get_variable("kernel", shape, both.dtype), "SAME")
        if self._use_bias:
            gates += tf.get_variable("biases", [size], both.dtype, tf.zeros_initializer())
        memory, output = lstm_step(gates, memory, self._forget_bias)
        if self._skip_connection:
            output = tf.concat([output, inputs], -1)
        return output, LSTMStateTuple(memory, output)


class Conv1DLSTMCell(ConvLSTMCell):
    """A `ConvLSTMCell` on inputs [B, W, C]."""

    def __init__(self, name: str = "conv_1d_lstm_cell", **options: Any) -> None:
        super().__init__(1, name=name, **options)


class Conv2DLSTMCell(ConvLSTMCell):
    """A `ConvLSTMCell` on inputs [B, H, W, C]."""

    def __init__(self, name: str = "conv_2d_lstm_cell", **options: Any) -> None:
        super().__init__(2, name=name, **options)


class Conv3DLSTMCell(ConvLSTMCell):
    """A `ConvLSTMCell` on inputs [B, D, H, W, C]."""

    def __init__(self, name: str = "conv_3d_lstm_cell", **options: Any) -> None:
        super().__init__(3, name=name, **options)
