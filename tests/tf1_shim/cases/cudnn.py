"""`tf.contrib.cudnn_rnn`.

1.15 builds these layers without a GPU, but cannot run them. So there, the vector of parameters is
cut into cuDNN's matrices and biases, and 1.15's own converter turns those into the weights of its
compatible cells. The layers here must give those cells' results, gradients and checkpoints.
"""

import sys
import tempfile

import numpy as np
import tensorflow as tf
from tensorflow.contrib import cudnn_rnn, rnn

ON_1_15 = sys.version_info < (3, 8)
UNITS, LAYERS = 2, 2
CELLS = {
    "LSTM": cudnn_rnn.CudnnCompatibleLSTMCell,
    "GRU": cudnn_rnn.CudnnCompatibleGRUCell,
    "RNNTanh": rnn.BasicRNNCell,
    "RNNRelu": lambda units: rnn.BasicRNNCell(units, tf.nn.relu),
}


def noise(*shape):
    return np.random.RandomState(sum(shape)).uniform(-1, 1, shape).astype("float32")


def digest(tensor):
    weights = tf.cos(tf.cast(tf.range(tf.size(tensor)), tf.float32))
    return tf.reduce_sum(tf.reshape(tensor, [-1]) * weights)


def total(results):
    return tf.add_n([digest(each) for each in tf.nest.flatten(results)])


def session():
    config = tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.place_pruned_graph = True  # lets 1.15 pass over its ops for GPUs
    return tf.Session(config=config)


def shapes_of(layer):
    return layer.canonical_weight_shapes + layer.canonical_bias_shapes


def converted(layer, vector):
    """What 1.15 stores for `vector`, by name."""
    shapes, count = shapes_of(layer), len(layer.canonical_weight_shapes)
    pieces = list(map(tf.reshape, tf.split(vector, [np.prod(s) for s in shapes]), shapes))
    converter = layer.saveable.format_converter
    kernels, biases = converter._cu_canonical_to_tf_canonical(pieces[:count], pieces[count:])
    return {spec.name: value for spec, value in zip(layer.saveable.specs, kernels + biases)}


def with_cells(kind, layer, inputs, start, lengths):
    """The outputs and the last state of `layer`, from compatible cells."""
    states = [tf.unstack(part) for part in start]
    states = list(map(rnn.LSTMStateTuple, *states[::-1])) if kind == "LSTM" else states[0]
    cells = [CELLS[kind](UNITS) for _ in states]
    if layer.num_dirs == 1:
        stack = rnn.MultiRNNCell(cells)
        outputs, ends = tf.nn.dynamic_rnn(stack, inputs, lengths, tuple(states), time_major=True)
    else:
        outputs, forward, backward = rnn.stack_bidirectional_dynamic_rnn(
            cells[::2], cells[1::2], inputs, states[::2], states[1::2], None, lengths, None, True
        )
        ends = [end for pair in zip(forward, backward) for end in pair]
    parts = list(zip(*ends))[::-1] if kind == "LSTM" else [ends]
    return outputs, tuple(map(tf.stack, parts))


def compared(kind, direction, lengths):
    inputs = tf.constant(noise(3, 2, 3))
    layer = getattr(cudnn_rnn, "Cudnn" + kind)(LAYERS, UNITS, direction=direction, dropout=0.5)
    start = tuple(noise(*shape) / (i + 1) for i, shape in enumerate(layer.state_shape(2)))
    with tf.variable_scope("model"):
        results = layer(inputs, start, lengths, training=False)
    found = {"variables": [v.op.name for v in tf.global_variables() + layer.trainable_variables]}
    values = noise(sum(np.prod(shape) for shape in shapes_of(layer)))
    with session() as run, tempfile.TemporaryDirectory() as folder:
        if ON_1_15:
            vector = tf.constant(values)
            named = converted(layer, vector)
            stored = {**run.run(named), layer.kernel.op.name: values}
            with tf.variable_scope(layer.scope_name):
                results = with_cells(kind, layer, inputs, start, lengths)
            weights = tf.global_variables()[1:]
            for weight in weights:
                weight.load(stored[weight.op.name], run)
            slopes = tf.gradients(total(results), weights)
            (gradient,) = tf.gradients([named[w.op.name] for w in weights], vector, slopes)
        else:
            vector = layer.kernel
            vector.load(values, run)
            path = tf.train.Saver().save(run, folder + "/model")
            stored = {n: tf.train.load_variable(path, n) for n, _ in tf.train.list_variables(path)}
            # What follows runs on weights restored from the cells' names alone.
            vector.load(0 * values, run)
            tf.train.Saver([layer.saveable]).restore(run, path)
            with tf.Graph().as_default():
                tf.train.import_meta_graph(path + ".meta")
            (gradient,) = tf.gradients(total(results), vector)
        biases = UNITS * len(layer.canonical_bias_shapes)
        found["results"] = run.run([results, digest(gradient), gradient[-biases:]])
        found["stored"] = {
            n: [v.shape, np.cos(np.arange(v.size)) @ v.ravel()] for n, v in stored.items()
        }
    return found


def case_bidirectional_lstm():
    return compared("LSTM", "bidirectional", [3, 2])


def case_gru():
    return compared("GRU", "unidirectional", [1, 3])


def case_bidirectional_tanh():
    return compared("RNNTanh", "bidirectional", None)


def case_relu():
    return compared("RNNRelu", "unidirectional", None)


def case_cells_start_as_in_1_15():
    for kind in ("LSTM", "GRU"):
        tf.nn.static_rnn(CELLS[kind](UNITS), [tf.ones([1, 3])], dtype=tf.float32)
    with session() as run:
        run.run(tf.global_variables_initializer())
        return [
            [v.op.name, run.run(v) if "bias" in v.name else v.shape.as_list()]
            for v in tf.global_variables()
        ]


def case_reuse_and_building_by_hand():
    for reuse in (None, True):
        with tf.variable_scope("shared", reuse=reuse):
            outputs, _ = cudnn_rnn.CudnnLSTM(1, UNITS)(tf.placeholder(tf.float32, [None, None, 3]))
    with tf.variable_scope("by_hand"):
        cudnn_rnn.CudnnRNNTanh(1, UNITS, name="named").build([None, None, 3])
    saveables = tf.get_collection(tf.GraphKeys.SAVEABLE_OBJECTS)
    return (
        outputs.shape.as_list(),
        [v.op.name for v in tf.global_variables()],
        [[each.name, sorted(spec.name for spec in each.specs)] for each in saveables],
    )
