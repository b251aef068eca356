"""cuDNN's recurrent layers in plain ops, so that they run on any device."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow.compat.v1 as tf
from tf_keras.src.legacy_tf_layers.base import Layer

from graphkit.tf1_shim.contrib.cudnn_rnn import parameters
from graphkit.tf1_shim.contrib.cudnn_rnn.parameters import Layout, Weights
from graphkit.tf1_shim.contrib.rnn.base import Cell, blend, input_size
from graphkit.tf1_shim.contrib.rnn.wrappers import Step

State = tuple[tf.Tensor, ...]  # (h, c) for an LSTM, and otherwise (h,)


class _Recurrence(Cell):
    """The part of a layer that goes step by step. Its inputs have been through the input matrix."""

    def __init__(self, advance: Callable[..., State], weights: Weights, sizes: tuple[int, ...]):
        super().__init__(sizes[0])
        self._advance, self._cudnn_weights, self._state_size = advance, weights, sizes

    def __call__(self, inputs: tf.Tensor, state: State, scope: Any = None) -> Step:
        weights = self._cudnn_weights
        recurrent = tf.nn.xw_plus_b(state[0], weights.recurrent_kernel, weights.recurrent_bias)
        state = self._advance(inputs, recurrent, state)
        return state[0], state


class _CudnnRNN(Layer):
    """A stack of recurrent layers, with all parameters in the one variable `opaque_kernel`.

    `dropout` is the share of values that is dropped between layers in training.
    """

    _saveable_class: type[parameters.Saveable]
    _state_parts = 1
    built: bool

    def __init__(
        self,
        num_layers: int,
        num_units: int,
        input_mode: str = "linear_input",
        direction: str = "unidirectional",
        dropout: float = 0.0,
        seed: int | None = None,
        dtype: Any = tf.float32,
        kernel_initializer: Any = None,
        bias_initializer: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype, name=name)
        self.num_layers, self.num_units, self.input_mode = num_layers, num_units, input_mode
        self.direction, self.num_dirs = direction, parameters.count_directions(direction)
        self.rnn_mode = self._saveable_class._rnn_mode
        self.saveable: parameters.Saveable | None = None
        self._dropout, self._seed = dropout, seed
        self._kernel_initializer = kernel_initializer or tf.glorot_uniform_initializer(seed)
        self._bias_initializer = bias_initializer or tf.zeros_initializer()

    def _advance(self, given: tf.Tensor, recurrent: tf.Tensor, state: State) -> State:
        """Return the next state, from the input's and the state's parts of the gates."""
        raise NotImplementedError

    def state_shape(self, batch_size: Any) -> tuple[list[Any], ...]:
        return ([self.num_layers * self.num_dirs, batch_size, self.num_units],) * self._state_parts

    def build(self, input_shape: Any) -> None:
        if self.built:
            return
        self.input_size = input_size(tf.TensorShape(input_shape).with_rank(3))
        parameters.require_linear_input(self.input_mode, self.input_size, self.num_units)
        sizes = (self.num_layers, self.num_units, self.input_size)
        self._layout = Layout(self.rnn_mode, *sizes, self.num_dirs)
        matrices = self.canonical_weight_shapes = self._layout.matrix_shapes()
        biases = self.canonical_bias_shapes = self._layout.bias_shapes()

        def initializer(shape: Any, dtype: tf.DType, partition_info: Any = None) -> tf.Tensor:
            return parameters.flat(
                [self._kernel_initializer(each, dtype=dtype) for each in matrices]
                + [self._bias_initializer(each, dtype=dtype) for each in biases]
            )

        self._set_scope(None)
        with tf.variable_scope(self._scope, auxiliary_name_scope=False) as scope:
            scope.set_partitioner(None)
            count = sum(map(math.prod, [*matrices, *biases]))
            self.kernel = tf.get_variable("opaque_kernel", [count], self.dtype, initializer)
        self._trainable_weights.append(self.kernel)
        saveables = tf.get_collection_ref(tf.GraphKeys.SAVEABLE_OBJECTS)
        if not any(getattr(each, "_variables", None) is self.kernel for each in saveables):
            # As in 1.15, this is the caller's scope if the program calls `build` itself.
            options = (self.input_mode, self.direction, tf.get_variable_scope())
            with tf.init_scope():
                name = f"{self.kernel.op.name}_saveable"
                self.saveable = self._saveable_class(self.kernel, *sizes, *options, name)
            saveables.append(self.saveable)
        self.built = True

    def call(
        self,
        inputs: tf.Tensor,
        initial_state: State | None = None,
        sequence_lengths: Any = None,
        time_major: bool = True,
        training: bool = True,
    ) -> tuple[tf.Tensor, State]:
        """Return the outputs [T, B, directions * units] for `inputs` [T, B, size], and the state.

        Each part of a state is [layers * directions, B, units]. Without `time_major`, the first two
        axes of all of these are swapped. Outputs beyond `sequence_lengths` [B] are zero.
        """

        def reordered(tensor: Any) -> tf.Tensor:
            tensor = tf.convert_to_tensor(tensor, self.dtype)
            return tensor if time_major else tf.transpose(tensor, [1, 0, 2])

        values, count = reordered(inputs), self.num_layers * self.num_dirs
        starts: list[Any] = [None] * count
        if initial_state is not None:
            if not isinstance(initial_state, tuple) or len(initial_state) != self._state_parts:
                wanted = "(h, c)" if self._state_parts == 2 else "(h,)"
                raise TypeError(f"initial_state must be a tuple {wanted}, not {initial_state!r}.")
            parts = [tf.unstack(reordered(part), count) for part in initial_state]
            starts = list(zip(*parts, strict=True))
        all_weights, ends = self._layout.unpack(self.kernel), []
        for layer in range(self.num_layers):
            if layer and self._dropout and training:
                seed = None if self._seed is None else self._seed + layer
                values = tf.nn.dropout(values, rate=self._dropout, seed=seed)
            outputs = []
            for direction in range(self.num_dirs):
                index = layer * self.num_dirs + direction
                output, end = self._sweep(
                    values, all_weights[index], starts[index], sequence_lengths, direction == 1
                )
                outputs.append(output)
                ends.append(end)
            values = tf.concat(outputs, 2)
        state = tuple(reordered(tf.stack(part)) for part in zip(*ends, strict=True))
        return reordered(values), state

    def _sweep(
        self, inputs: tf.Tensor, weights: Weights, start: Any, lengths: Any, backwards: bool
    ) -> Step:
        """Run one direction of one layer over `inputs` [T, B, size]."""

        def in_order(steps: tf.Tensor) -> tf.Tensor:
            if not backwards:
                return steps
            if lengths is None:
                return tf.reverse(steps, [0])
            return tf.reverse_sequence(steps, lengths, seq_axis=0, batch_axis=1)

        given = tf.tensordot(in_order(inputs), weights.input_kernel, 1) + weights.input_bias
        cell = _Recurrence(self._advance, weights, (self.num_units,) * self._state_parts)
        outputs, end = tf.nn.dynamic_rnn(cell, given, lengths, start, given.dtype, time_major=True)
        return in_order(outputs), end


class CudnnLSTM(_CudnnRNN):
    """LSTM layers. Their state is (h, c), the reverse of a cell's."""

    _saveable_class = parameters.CudnnLSTMSaveable
    _state_parts = 2

    def _advance(self, given: tf.Tensor, recurrent: tf.Tensor, state: State) -> State:
        write, keep, candidate, read = tf.split(given + recurrent, 4, 1)
        memory = tf.sigmoid(keep) * state[1] + tf.sigmoid(write) * tf.tanh(candidate)
        return tf.sigmoid(read) * tf.tanh(memory), memory


class CudnnGRU(_CudnnRNN):
    """GRU layers."""

    _saveable_class = parameters.CudnnGRUSaveable

    def _advance(self, given: tf.Tensor, recurrent: tf.Tensor, state: State) -> State:
        new, old = tf.split(given, 3, 1), tf.split(recurrent, 3, 1)
        reset, keep = tf.sigmoid(new[0] + old[0]), tf.sigmoid(new[1] + old[1])
        return (blend(keep, state[0], tf.tanh(new[2] + reset * old[2])),)


class CudnnRNNTanh(_CudnnRNN):
    """Plain recurrent layers with tanh."""

    _saveable_class = parameters.CudnnRNNTanhSaveable

    def _advance(self, given: tf.Tensor, recurrent: tf.Tensor, state: State) -> State:
        return (tf.tanh(given + recurrent),)


class CudnnRNNRelu(_CudnnRNN):
    """Plain recurrent layers with ReLU."""

    _saveable_class = parameters.CudnnRNNReluSaveable

    def _advance(self, given: tf.Tensor, recurrent: tf.Tensor, state: State) -> State:
        return (tf.nn.relu(given + recurrent),)
