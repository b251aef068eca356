"""The "block" cells, which were single kernels in 1.15 and compute the usual LSTM and GRU.

Today's TensorFlow has no gradients for the kernels of one step, so those cells use plain ops.
"""

from typing import Any

import tensorflow.compat.v1 as tf
from tf_keras.src.layers.rnn.legacy_cells import LSTMStateTuple
from tf_keras.src.legacy_tf_layers.base import Layer

from graphkit.tf1_shim.contrib.rnn.base import LayerCell, blend, input_size
from graphkit.tf1_shim.contrib.rnn.wrappers import Step


def _add_lstm_weights(layer: Any, input_shape: Any) -> None:
    """Give `layer` its `_kernel`, its `_bias`, and its `_peepholes` (input, forget, output)."""
    units = layer._num_units
    layer._kernel = layer.add_weight("kernel", [input_size(input_shape) + units, 4 * units])
    layer._bias = layer.add_weight("bias", [4 * units], initializer=tf.zeros_initializer())
    gates = "ifo" if layer._use_peephole else ""
    layer._peepholes = [layer.add_weight(f"w_{gate}_diag", [units]) for gate in gates]
    layer.built = True


class LSTMBlockCell(LayerCell):
    """An LSTM with the variables of `LSTMCell`. Its `cell_clip` does not stop gradients."""

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        cell_clip: float | None = None,
        use_peephole: bool = False,
        dtype: Any = None,
        reuse: Any = None,
        name: str = "lstm_cell",
    ) -> None:
        super().__init__(num_units, reuse, dtype=dtype, name=name)
        self._use_lstm_state()
        self._forget_bias, self._use_peephole = forget_bias, use_peephole
        self._cell_clip = cell_clip or -1

    def build(self, inputs_shape: Any) -> None:
        _add_lstm_weights(self, inputs_shape)

    def call(self, inputs: tf.Tensor, state: Any) -> Step:
        memory, output = state
        gates = tf.nn.bias_add(tf.matmul(tf.concat([inputs, output], 1), self._kernel), self._bias)
        write, candidate, keep, read = tf.split(gates, 4, 1)
        if self._use_peephole:
            write += memory * self._peepholes[0]
            keep += memory * self._peepholes[1]
        kept = tf.sigmoid(keep + self._forget_bias) * memory
        memory = kept + tf.sigmoid(write) * tf.tanh(candidate)
        if self._cell_clip > 0:
            clipped = tf.clip_by_value(memory, -self._cell_clip, self._cell_clip)
            memory += tf.stop_gradient(clipped - memory)
        if self._use_peephole:
            read += memory * self._peepholes[2]
        output = tf.sigmoid(read) * tf.tanh(memory)
        return output, LSTMStateTuple(memory, output)


class LSTMBlockFusedCell(Layer):
    """An LSTM over a whole sequence, as one kernel."""

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        cell_clip: float | None = None,
        use_peephole: bool = False,
        reuse: Any = None,
        dtype: Any = None,
        name: str = "lstm_fused_cell",
    ) -> None:
        super().__init__(_reuse=reuse, dtype=dtype, name=name)
        self._num_units, self._forget_bias = num_units, forget_bias
        self._cell_clip, self._use_peephole = cell_clip or -1, use_peephole

    @property
    def num_units(self) -> int:
        return self._num_units

    def build(self, input_shape: Any) -> None:
        _add_lstm_weights(self, input_shape)

    def call(
        self,
        inputs: tf.Tensor,
        initial_state: Any = None,
        dtype: Any = None,
        sequence_length: Any = None,
    ) -> Step:
        """Return the outputs [T, B, num_units] for `inputs` [T, B, size], and the last state.

        Beyond an example's `sequence_length` [B], its outputs are zero and its state stands still.
        """
        steps, batch, _ = tf.unstack(tf.shape(inputs), 3)
        if initial_state is None:
            initial_state = [tf.zeros([batch, self._num_units], dtype or inputs.dtype)] * 2
        first_memory, first_output = initial_state
        peepholes = self._peepholes or [tf.zeros([self._num_units], inputs.dtype)] * 3
        longest = steps if sequence_length is None else tf.reduce_max(sequence_length)
        # Not BlockLSTMV2: TensorFlow gives it this op's gradient, though its gates are reordered.
        block = tf.raw_ops.BlockLSTM(
            seq_len_max=tf.cast(longest, tf.int64),
            x=inputs,
            cs_prev=first_memory,
            h_prev=first_output,
            w=self._kernel,
            b=self._bias,
            wci=peepholes[0],
            wcf=peepholes[1],
            wco=peepholes[2],
            forget_bias=self._forget_bias,
            cell_clip=self._cell_clip,
            use_peephole=self._use_peephole,
        )
        if sequence_length is None:
            return block.h, LSTMStateTuple(block.cs[-1], block.h[-1])
        lengths = tf.cast(sequence_length, tf.int32)
        ends = tf.stack([lengths, tf.range(batch)], 1)

        def at_end(first: Any, later: tf.Tensor) -> tf.Tensor:
            return tf.gather_nd(tf.concat([tf.expand_dims(first, 0), later], 0), ends)

        is_inside = tf.cast(tf.range(steps)[:, None] < lengths, inputs.dtype)
        outputs = block.h * is_inside[:, :, None]
        outputs.set_shape(block.h.shape)
        return outputs, LSTMStateTuple(
            at_end(first_memory, block.cs), at_end(first_output, outputs)
        )


class GRUBlockCell(LayerCell):
    """A GRU with variable names of its own. `cell_size` is an older name for `num_units`."""

    _NAMES = ("w_ru", "b_ru", "w_c", "b_c")

    def __init__(
        self,
        num_units: int | None = None,
        cell_size: int | None = None,
        reuse: Any = None,
        name: str = "gru_cell",
    ) -> None:
        sizes = [size for size in (num_units, cell_size) if size is not None]
        if len(sizes) != 1:
            raise ValueError(f"Give either num_units or cell_size, not {num_units}, {cell_size}.")
        super().__init__(sizes[0], reuse, name=name)

    def build(self, input_shape: Any) -> None:
        units, names = self._num_units, self._NAMES
        rows = input_size(input_shape) + units
        self._gate_kernel = self.add_weight(names[0], [rows, 2 * units])
        self._gate_bias = self.add_weight(names[1], [2 * units], None, tf.ones_initializer())
        self._candidate_kernel = self.add_weight(names[2], [rows, units])
        self._candidate_bias = self.add_weight(names[3], [units], None, tf.zeros_initializer())
        self.built = True

    def call(self, inputs: tf.Tensor, state: tf.Tensor) -> Step:
        gates = tf.matmul(tf.concat([inputs, state], 1), self._gate_kernel) + self._gate_bias
        reset, keep = tf.split(tf.sigmoid(gates), 2, 1)
        candidate = tf.matmul(tf.concat([inputs, reset * state], 1), self._candidate_kernel)
        state = blend(keep, state, tf.tanh(candidate + self._candidate_bias))
        return state, state


class GRUBlockCellV2(GRUBlockCell):
    """A GRU with the variable names of `GRUCell`."""

    _NAMES = ("gates/kernel", "gates/bias", "candidate/kernel", "candidate/bias")
