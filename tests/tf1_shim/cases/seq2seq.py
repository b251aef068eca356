"""`tf.contrib.seq2seq`: helpers, attention and losses."""

import zlib

import numpy as np
import tensorflow as tf
from tensorflow.contrib import seq2seq
from tensorflow.contrib.seq2seq.python.ops import attention_wrapper, decoder, helper
from tensorflow.python.layers.core import Dense

cells = tf.nn.rnn_cell
IN_ORDER = {"parallel_iterations": 1}  # or a seeded op may serve the steps in any order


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


def unknown(value, axes=1):
    """`value` as a tensor whose first axes have no static size."""
    value = np.asarray(value)
    return tf.placeholder_with_default(value, [None] * axes + list(value.shape[axes:]))


def shapes(tensors):
    return [each.shape.as_list() for each in tf.nest.flatten(tensors)]


def memory(name="memory"):
    return {"memory": unknown(numbers(name, 2, 4, 3), 2), "memory_sequence_length": [4, 2]}


def decode(cell, chooser, layer=None, **options):
    state = cell.zero_state(chooser.batch_size if layer else 2, tf.float32)
    return seq2seq.dynamic_decode(seq2seq.BasicDecoder(cell, chooser, state, layer), **options)


def teacher():
    return seq2seq.TrainingHelper(numbers("inputs", 2, 3, 2), [2, 3])


def attend(mechanism, **options):
    cell = seq2seq.AttentionWrapper(cells.GRUCell(2), mechanism, alignment_history=True, **options)
    outputs, state, _ = decode(cell, teacher(), **IN_ORDER)
    history = tf.nest.map_structure(lambda array: array.stack(), state.alignment_history)
    fetches = [outputs.rnn_output, history, state.time]
    return run(fetches, tf.reduce_sum(outputs.rnn_output)), shapes(fetches)


def case_teacher_forcing():
    results = []
    for impute in (False, True):
        steps = seq2seq.TrainingHelper(
            unknown(numbers("x", 3, 2, 2), 2), unknown(np.int32([1, 3])), True
        )
        options = {"impute_finished": impute, "output_time_major": impute}
        results.append(decode(cells.LSTMCell(2), steps, tf.layers.Dense(3), **options))
    loss = sum(tf.reduce_sum(outputs.rnn_output) for outputs, _, _ in results)
    return run(results, loss), shapes(results)


def case_inference_helpers():
    table = tf.get_variable("embedding", [5, 2])
    greedy = seq2seq.GreedyEmbeddingHelper(table, [0, 1, 2], 3)
    drawn = seq2seq.SampleEmbeddingHelper(lambda ids: tf.gather(table, ids), [0, 1], 3, 0.7, 5)
    regression = seq2seq.InferenceHelper(
        tf.tanh, [5], tf.float32, numbers("go", 2, 5), lambda x: x[:, 0] > 0.5, lambda x: 2 * x
    )
    results = [
        decode(cells.BasicRNNCell(3), chooser, Dense(5, name="logits"), maximum_iterations=4)
        for chooser in (greedy, drawn, regression)
    ]
    return run([(outputs.sample_id, state, lengths) for outputs, state, lengths in results])


def case_custom_helper():
    chooser = seq2seq.CustomHelper(
        lambda: (tf.constant([False, False]), tf.constant(numbers("go", 2, 2))),
        lambda time, outputs, state: tf.fill([2], time),
        lambda time, outputs, state, sample_ids: (sample_ids >= [0, 2], outputs, state / 2),
    )
    return run(decode(cells.GRUCell(2), chooser, scope="mine"))


def case_scheduled_sampling():
    inputs, lengths = tf.get_variable("inputs", [2, 5, 2]), [5, 4]
    table = tf.get_variable("embedding", [2, 2])
    choosers = [
        seq2seq.ScheduledEmbeddingTrainingHelper(inputs, lengths, table, 0.5, False, 1, 2),
        seq2seq.ScheduledOutputTrainingHelper(inputs, lengths, 0.5, seed=3),
        seq2seq.ScheduledOutputTrainingHelper(
            inputs, lengths, 0.5, False, 4, tf.square, numbers("auxiliary", 2, 5, 1)
        ),
    ]
    outputs = [decode(cells.BasicRNNCell(2), chooser, **IN_ORDER)[0] for chooser in choosers]
    return run(outputs, tf.reduce_sum([each.rnn_output for each in outputs]))


def case_luong():
    return attend(seq2seq.LuongAttention(2, scale=True, **memory()), attention_layer_size=3)


def case_bahdanau():
    return attend(
        seq2seq.BahdanauAttention(3, normalize=True, **memory()),
        output_attention=False,
        initial_cell_state=tf.constant(numbers("state", 2, 2)),
        cell_input_fn=lambda inputs, attention: inputs + attention[:, :2],
        name="reader",
    )


def case_several_mechanisms():
    mechanisms = [
        seq2seq.LuongAttention(2, probability_fn=tf.sigmoid, score_mask_value=-1.0, **memory()),
        seq2seq.BahdanauAttention(2, custom_key_value_fn=lambda k, v: (-k, k), **memory("other")),
        seq2seq.LuongAttention(2, numbers("third", 2, 2, 2)),
    ]
    return attend(mechanisms, attention_layer=[tf.layers.Dense(n, tf.tanh) for n in (1, 2, 1)])


def case_monotonic_mechanisms():
    noise = {"sigmoid_noise": 0.5, "sigmoid_noise_seed": 1}
    mechanisms = (
        seq2seq.BahdanauMonotonicAttention(2, normalize=True, **memory()),
        seq2seq.LuongMonotonicAttention(2, scale=True, mode="recursive", **noise, **memory()),
    )
    return attend(mechanisms, attention_layer_size=[1, 2])


def case_first_values():
    query, state = tf.ones([2, 4]), tf.zeros([2, 4])
    seq2seq.LuongAttention(4, scale=True, **memory())(query, state)
    seq2seq.BahdanauMonotonicAttention(4, normalize=True, score_bias_init=-2.0, **memory())(
        query, state
    )
    fixed = [v for v in tf.global_variables() if v.op.name.endswith(("_g", "_b", "_bias"))]
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        return session.run({variable.op.name: variable for variable in fixed})


def case_functions():
    chances, start = abs(numbers("p", 2, 4)), np.float32([[0, 1, 0, 0], [0.5, 0.2, 0.3, 0]])
    steps = helper._unstack_ta(decoder._transpose_batch_time(tf.constant(numbers("x", 2, 3))))
    return run(
        [
            [seq2seq.monotonic_attention(chances, start, way) for way in ("recursive", "parallel")],
            attention_wrapper._monotonic_probability_fn(chances - 0.5, start, 0, "hard"),
            seq2seq.safe_cumprod([[0.5, 0.0, 2.0]], axis=1, exclusive=True),
            seq2seq.hardmax(chances),
            helper.categorical_sample(numbers("logits", 2, 2, 5), sample_shape=3, seed=1),
            helper.bernoulli_sample(logits=[0.0, 1.0], sample_shape=[3], seed=1),
            steps.read(1),
        ]
    )


class Cumulative(seq2seq.BahdanauAttention):
    """Avoids what it has already read, and so has a state of its own."""

    def __call__(self, query, state):
        with tf.variable_scope(None, "cumulative", [query]):
            direction = tf.get_variable("v", [self._num_units])
            score = attention_wrapper._bahdanau_score(self.query_layer(query), self.keys, direction)
        alignments = self._probability_fn(score - state, state)
        return alignments, state + alignments


class Frames(seq2seq.Helper):
    """Feeds each output back, as a speech synthesiser does."""

    batch_size, sample_ids_shape, sample_ids_dtype = 2, tf.TensorShape([]), np.int32

    def initialize(self, name=None):
        return tf.tile([False], [2]), tf.zeros([2, 3])

    def sample(self, time, outputs, state, name=None):
        return tf.tile([0], [2])

    def next_inputs(self, time, outputs, state, sample_ids, name=None):
        return tf.tile([False], [2]), outputs, state


def case_subclasses():
    def doubled(*arguments):
        attention, alignments, state = attention_wrapper._compute_attention(*arguments)
        return 2 * attention, alignments, state

    first = seq2seq.AttentionWrapper(
        cells.GRUCell(2), Cumulative(2, **memory()), attention_fn=doubled
    )
    cell = cells.MultiRNNCell([first, cells.ResidualWrapper(cells.GRUCell(3))])
    (frames, _), (state, _), lengths = decode(cell, Frames(), maximum_iterations=3)
    return run([frames, state.attention_state, lengths], tf.reduce_sum(frames))


def case_sequence_loss():
    logits = tf.get_variable("logits", [3, 2, 4])
    given = logits, tf.constant([[1, 2], [3, 0], [0, 0]]), tf.constant([[1, 0.5], [2, 0], [0, 0]])
    ways = [(True, False), (False, True), (False, False)]
    losses = [
        seq2seq.sequence_loss(*given, mean_time, mean_batch, sum_time, sum_batch)
        for mean_time, sum_time in ways
        for mean_batch, sum_batch in ways
    ]

    def own(labels, logits):
        return logits[:, 0] * tf.to_float(labels)

    return run([losses, seq2seq.sequence_loss(*given, softmax_loss_function=own)], losses[0])


def search(cell, state, starts, **options):
    table = tf.get_variable("embedding", [5, 2])
    beams = seq2seq.BeamSearchDecoder(
        cell, table, starts, 3, state, 3, tf.layers.Dense(5), **options
    )
    return seq2seq.dynamic_decode(beams, maximum_iterations=5)


def search_with_attention(prepare, **options):
    source, lengths, start = seq2seq.tile_batch(
        [
            prepare(numbers("memory", 2, 3, 2)),
            prepare(np.int32([3, 2])),
            prepare(numbers("h", 2, 2)),
        ],
        3,
    )
    mechanism = seq2seq.LuongAttention(2, source, lengths)
    cell = seq2seq.AttentionWrapper(cells.GRUCell(2), mechanism, 2, alignment_history=True)
    state = cell.zero_state(mechanism.batch_size, tf.float32).clone(cell_state=start)
    outputs, state, steps = search(cell, state, prepare(np.int32([0, 1])), **options)
    history = state.cell_state.alignment_history
    is_array = isinstance(history, tf.TensorArray)
    history = history.stack() if is_array else history
    fetches = [outputs, steps, state[1:], state.cell_state.attention, history[..., 0]]
    return run(fetches), is_array, shapes(outputs)


def case_beam_search():
    cell = cells.MultiRNNCell([cells.LSTMCell(2), cells.GRUCell(3)])
    state = tf.nest.map_structure(lambda size: numbers("h", 2, size), cell.state_size)
    results = search(cell, seq2seq.tile_batch(state, 3), [0, 4])
    return run(results), shapes(results)


def case_beam_search_with_penalties():
    return search_with_attention(unknown, length_penalty_weight=1.5, coverage_penalty_weight=0.3)


def case_beam_search_of_a_known_batch():
    return search_with_attention(tf.constant, length_penalty_weight=0.6)


def case_beam_search_without_reordering():
    return search_with_attention(unknown, reorder_tensor_arrays=False)


def case_gather_tree():
    random = np.random.RandomState(0)
    ids, parents = random.randint(0, 7, (5, 6, 3), "i"), random.randint(0, 3, (5, 6, 3), "i")
    return run(seq2seq.gather_tree(ids, parents, [0, 1, 3, 5, 5, 9], 6))
