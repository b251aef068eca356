"""An LSTM in plain ops. The fused `BlockLSTMV2` has a wrong gradient and cannot be exported."""

import tensorflow.compat.v1 as tf

from graphkit.tower.context import Context


def lstm(
    context: Context, x: tf.Tensor, state: tuple[tf.Tensor, tf.Tensor], name: str
) -> tuple[tf.Tensor, tf.Tensor]:
    """Unroll one layer over x: [T, B, C], from `state`: hidden and cell, each [B, U].

    Returns the hidden and the cell values after every step, each [T, B, U]. T is static.

    Variables: `kernel` [C + U, 4 U] for the input followed by the hidden value, and `bias`. The
    gates come in the order input, candidate, forget, output, and the forget gate has no offset:
    the form in which cuDNN layers are saved.
    """
    hidden, cell = state
    steps, _, depth = x.shape
    units = hidden.shape[-1]
    with tf.variable_scope(name):
        kernel = tf.get_variable("kernel", [depth + units, 4 * units])
        bias = tf.get_variable("bias", [4 * units], initializer=tf.zeros_initializer())
        input_kernel, hidden_kernel = tf.split(kernel, [depth, units])
        # One product serves all steps: with wide inputs this is nearly all of the work.
        from_inputs = tf.nn.bias_add(tf.matmul(tf.reshape(x, [-1, depth]), input_kernel), bias)
        hiddens, cells = [], []
        for from_input in tf.split(from_inputs, steps):
            gates = from_input + tf.matmul(hidden, hidden_kernel)
            input_gate, candidate, forget, output = tf.split(gates, 4, axis=1)
            cell = tf.sigmoid(forget) * cell + tf.sigmoid(input_gate) * tf.tanh(candidate)
            hidden = tf.sigmoid(output) * tf.tanh(cell)
            hiddens.append(hidden)
            cells.append(cell)
        return tf.stack(hiddens), tf.stack(cells)
