"""`tf.contrib.legacy_seq2seq`."""

import zlib

import numpy as np
import tensorflow as tf
from tensorflow.contrib import legacy_seq2seq as legacy

cells = tf.nn.rnn_cell


def numbers(name, *shape):
    return np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape).astype("f")


def run(fetches, loss=None, feed=None):
    """The values, with the variables' names and shapes and a summary of each gradient."""
    variables = tf.global_variables()
    summaries = []
    if loss is not None:
        gradients = map(tf.convert_to_tensor, tf.gradients(loss, variables))
        summaries = [tf.reduce_sum(tf.sin(gradient)) for gradient in gradients]
    with tf.Session() as session:
        starts = {
            v.initializer.inputs[1]: numbers(v.op.name, *v.shape.as_list()) for v in variables
        }
        session.run(tf.global_variables_initializer(), starts)
        values = session.run([fetches, summaries], feed)
    return values, [f"{v.op.name} {v.shape.as_list()}" for v in variables]


def ids():
    """The source and the target, as lists of steps."""
    return tf.unstack([[0, 1], [2, 3], [1, 1]]), tf.unstack([[0, 0], [3, 1], [2, 0]])


def vectors(name, steps):
    return tf.unstack(numbers(name, steps, 2, 2))


def projection():
    return tf.get_variable("w", [2, 4]), tf.get_variable("b", [4])


def switched(model):
    """The results of `model(feed_previous)` under both values of a tensor."""
    feeds = tf.placeholder(tf.bool, [])
    outputs, state = model(feeds)
    loss = tf.reduce_sum(tf.nest.flatten(outputs))
    return run([outputs, state], loss, {feeds: True}), run(outputs, None, {feeds: False})[0]


def case_basic_and_tied():
    given = vectors("source", 2), vectors("target", 2)
    basic = legacy.basic_rnn_seq2seq(*given, cells.LSTMCell(2))
    tied = legacy.tied_rnn_seq2seq(*given, cells.GRUCell(2), lambda output, step: output + step)
    return run([basic, tied], tf.reduce_sum(basic[0] + tied[0]))


def case_embedding():
    cell = cells.MultiRNNCell([cells.BasicRNNCell(2), cells.BasicRNNCell(2)])
    return switched(lambda feeds: legacy.embedding_rnn_seq2seq(*ids(), cell, 5, 4, 3, None, feeds))


def case_embedding_with_projection():
    outputs, state = legacy.embedding_rnn_seq2seq(
        *ids(), cells.GRUCell(2), 5, 4, 3, projection(), True
    )
    return run([outputs, state])


def case_embedding_tied():
    cell = cells.BasicRNNCell(2)
    return switched(
        lambda feeds: legacy.embedding_tied_rnn_seq2seq(*ids(), cell, 5, 2, 3, None, feeds)
    )


def case_attention_decoder():
    outputs, state = legacy.attention_decoder(
        vectors("target", 2),
        tf.constant(numbers("state", 2, 2)),
        tf.placeholder_with_default(numbers("memory", 2, 3, 4), [None, None, 4]),
        cells.GRUCell(2),
        output_size=3,
        num_heads=2,
        initial_state_attention=True,
    )
    return run([outputs, state], tf.reduce_sum(outputs))


def case_embedding_attention():
    cell = cells.DropoutWrapper(cells.BasicLSTMCell(2), tf.placeholder_with_default(1.0, []))
    return switched(
        lambda feeds: legacy.embedding_attention_seq2seq(*ids(), cell, 5, 4, 3, feed_previous=feeds)
    )


def case_one_to_many():
    source, target = ids()
    decoders = {"a": cells.BasicRNNCell(2), "b": cells.GRUCell(2)}
    given = source, {"a": target, "b": target[:1]}, cells.BasicRNNCell(2), decoders
    return run(legacy.one2many_rnn_seq2seq(*given, 5, {"a": 4, "b": 2}, 2, feed_previous=True))


def bucketed(make_cell, **options):
    (source, target), (w, b) = ids(), projection()

    def model(source, target):
        return legacy.embedding_attention_seq2seq(source, target, make_cell(), 5, 4, 2, 1, (w, b))

    def loss(labels, logits):
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits @ w + b)

    weights = tf.unstack([[1.0, 1.0], [1.0, 0.5], [1.0, 0.0]])
    outputs, losses = legacy.model_with_buckets(
        source, target, source, weights, [(1, 2), (3, 3)], model, loss, **options
    )
    return run([outputs, losses], tf.reduce_sum(losses))


def case_buckets_with_a_cell_each():
    return bucketed(lambda: cells.BasicRNNCell(2), per_example_loss=True)


def case_buckets_with_a_cell_that_is_its_own_copy():
    class Shared(cells.GRUCell):
        def __deepcopy__(self, memo):
            return self

    cell = Shared(2)
    return bucketed(lambda: cell)
