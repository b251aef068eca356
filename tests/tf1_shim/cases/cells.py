"""The cells of `tf.contrib.rnn` and `tf.nn.rnn_cell`."""

import copy
import zlib

import numpy as np
import tensorflow as tf
from tensorflow.contrib import rnn
from tensorflow.contrib.rnn.python.ops import core_rnn_cell

LENGTHS = [3, 2]


def noise(name, shape):
    return np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape).astype("float32")


def sequence(*shape):
    return tf.constant(noise("inputs", shape or (2, 3, 4)))


def wave(shape):
    return np.cos(np.arange(np.prod(shape), dtype="float32")).reshape(shape)


def digest(array):
    """One number that changes with each element of `array`."""
    return np.sum(array * wave(array.shape))


def session():
    config = tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True  # it takes most of the time
    return tf.Session(config=config)


def measured(results):
    """Each result's shape and digest, and each variable's name, shape, start and gradient."""
    results, variables = tf.nest.flatten(results), tf.global_variables()
    gradients = tf.gradients(results, variables, [wave(r.shape.as_list()) for r in results])
    gradients = [tf.convert_to_tensor(0.0 if each is None else each) for each in gradients]
    with session() as run:
        run.run(tf.global_variables_initializer())
        starts = [each.flat[0] if np.ptp(each) == 0 else "random" for each in run.run(variables)]
        values = {v.initializer.inputs[1]: noise(v.op.name, v.shape.as_list()) for v in variables}
        run.run([v.initializer for v in variables], values)
        results, gradients = run.run([results, gradients])
    return {
        "results": [[result.shape, digest(result)] for result in results],
        "variables": [
            [v.op.name, v.shape.as_list(), start, digest(gradient)]
            for v, start, gradient in zip(variables, starts, gradients)
        ],
    }


def two_steps(*cells, inputs=None):
    inputs = tf.unstack(sequence(2, 2, 4) if inputs is None else inputs)
    return [
        tf.nn.static_rnn(cell, inputs, dtype=tf.float32, scope=f"s{index}")
        for index, cell in enumerate(cells)
    ]


def case_basic_cells():
    lstm = rnn.LSTMCell(3, use_peepholes=True, cell_clip=0.4, num_proj=2, proj_clip=0.2)
    stack = rnn.MultiRNNCell([rnn.ResidualWrapper(rnn.GRUCell(4)), rnn.BasicRNNCell(2)])
    return measured(two_steps(lstm, stack, rnn.BasicLSTMCell(2, state_is_tuple=False)))


def case_wrappers():
    projected = rnn.OutputProjectionWrapper(
        rnn.InputProjectionWrapper(rnn.GRUCell(2), 3), 5, tf.tanh
    )
    highways = [rnn.HighwayWrapper(rnn.BasicRNNCell(4), coupled, 2.0) for coupled in (True, False)]
    embedded = rnn.EmbeddingWrapper(rnn.BasicLSTMCell(2), 5, 3)
    words = tf.constant([[[1], [4]], [[0], [1]]])
    results = tf.nn.dynamic_rnn(embedded, words, dtype=tf.float32)
    linear = core_rnn_cell._linear([sequence(2, 3), sequence(2, 1)], 2, True, tf.ones_initializer())
    return measured([two_steps(projected, *highways), results, linear])


def case_attention():
    flat = rnn.AttentionCellWrapper(rnn.BasicRNNCell(2), 2, 3, 4, 5, state_is_tuple=False)
    nested = rnn.AttentionCellWrapper(rnn.BasicLSTMCell(2), 2)
    return measured([two_steps(flat), tf.nn.dynamic_rnn(nested, sequence(), dtype=tf.float32)])


def case_block_cells():
    clipped = rnn.LSTMBlockCell(3, 0.5, cell_clip=0.3, use_peephole=True)
    grus = rnn.GRUBlockCell(2), rnn.GRUBlockCellV2(cell_size=2)
    return measured(two_steps(rnn.LSTMBlockCell(2), clipped, *grus))


def case_fused_cells():
    inputs, start = sequence(4, 2, 3), (sequence(2, 2), -sequence(2, 2))
    plain, options = rnn.LSTMBlockFusedCell(2), {"dtype": tf.float32, "sequence_length": LENGTHS}
    peeping = rnn.LSTMBlockFusedCell(2, 0.0, 0.5, True)
    results = [
        plain(inputs, dtype=tf.float32),
        peeping(inputs, initial_state=start, sequence_length=[3, 0]),
        rnn.TimeReversedFusedRNN(plain)(inputs, **options),
        rnn.FusedRNNCellAdaptor(rnn.BasicRNNCell(2))(inputs, scope="static", **options),
        rnn.FusedRNNCellAdaptor(rnn.BasicRNNCell(2), True)(tf.unstack(inputs), **options),
    ]
    return measured(results)


def case_stacks():
    def cells():
        return [rnn.BasicRNNCell(2), rnn.BasicRNNCell(3)]

    starts = [sequence(2, 2), sequence(2, 3)]
    dynamic = rnn.stack_bidirectional_dynamic_rnn(
        cells(), cells(), sequence(), starts, None, tf.float32, LENGTHS
    )
    static = rnn.stack_bidirectional_rnn(
        cells(), cells(), tf.unstack(sequence(2, 2, 4)), None, starts, tf.float32, scope="static"
    )
    return measured([dynamic, static])


def case_layer_norm():
    normalised = rnn.LayerNormBasicLSTMCell(4, norm_gain=0.5, norm_shift=0.25)
    return measured(two_steps(normalised, rnn.LayerNormBasicLSTMCell(2, layer_norm=False)))


def case_lstm_variants():
    coupled = rnn.CoupledInputForgetGateLSTMCell
    return measured(
        two_steps(
            coupled(3, True, None, 2, 0.3, 4, 2, state_is_tuple=False),
            coupled(4, True, layer_norm=True),
            rnn.GLSTMCell(4, tf.ones_initializer(), 2, 2, activation=tf.nn.softsign),
        )
    )


def case_phased():
    cell, inputs = rnn.PhasedLSTMCell(5, True, 0.1, 0.5), (sequence(2, 3, 1) * 3, sequence())
    return measured(tf.nn.dynamic_rnn(cell, inputs, dtype=tf.float32))


def case_convolutional():
    line = rnn.Conv1DLSTMCell(input_shape=[4, 1], output_channels=2, kernel_shape=[2])
    plane = rnn.ConvLSTMCell(2, [3, 3, 2], 2, [3, 2], use_bias=False)
    return measured(
        [
            two_steps(line, inputs=sequence(2, 2, 4, 1)),
            two_steps(plane, inputs=sequence(2, 2, 3, 3, 2)),
        ]
    )


def case_other_cells():
    return measured(
        two_steps(
            rnn.NASCell(3, 2, True),
            rnn.UGRNNCell(2),
            rnn.IntersectionRNNCell(3, 3),
            rnn.SRUCell(2),
            rnn.IndRNNCell(2),
            rnn.IndyGRUCell(2),
            rnn.IndyLSTMCell(2, 0.5, tf.nn.softsign),
        )
    )


class WithoutInit(tf.nn.rnn_cell.RNNCell):
    """A cell in the style of TensorFlow 1.0."""

    def __init__(self, size):
        self._size = size

    state_size = output_size = property(lambda self: self._size)

    def __call__(self, inputs, state, scope=None):
        with tf.variable_scope(scope or type(self).__name__):
            state = tf.tanh(core_rnn_cell._linear([inputs, state], self._size, True))
        return state, state


class WithBuild(rnn.LayerRNNCell):
    state_size = output_size = 2

    def build(self, inputs_shape):
        self.kernel = self.add_variable("kernel", [inputs_shape[1].value, 2])
        self.built = True

    def call(self, inputs, state):
        state = tf.tanh(tf.matmul(inputs, self.kernel) + state)
        return state, state


class WithCall(rnn.GRUCell):
    def call(self, inputs, state):
        return super().call(tf.layers.dense(inputs, 4, name="before"), state)


def case_subclasses():
    stack = rnn.MultiRNNCell([rnn.DropoutWrapper(WithoutInit(2)), WithoutInit(3)])
    results = tf.nn.dynamic_rnn(stack, sequence(), LENGTHS, dtype=tf.float32)
    return measured([results, two_steps(WithoutInit(2), WithBuild(), WithCall(2))])


def case_copies():
    cells = [
        rnn.MultiRNNCell([rnn.DropoutWrapper(rnn.GRUCell(2), tf.constant(1.0))]),
        rnn.OutputProjectionWrapper(rnn.LSTMBlockCell(2), 3),
    ]
    return measured(two_steps(*cells, *map(copy.deepcopy, cells)))


def case_one_cell_in_two_layers_and_reuse():
    shared = rnn.MultiRNNCell([rnn.BasicLSTMCell(4)] * 2)
    results = two_steps(shared, shared, rnn.LayerNormBasicLSTMCell(4))
    with tf.variable_scope(tf.get_variable_scope(), reuse=True):
        results += two_steps(rnn.MultiRNNCell([rnn.BasicLSTMCell(4)]))
    return measured(results)


def case_dropout_masks():
    """Seeded ops draw the same numbers in both versions."""
    tf.set_random_seed(1)
    cells = [
        rnn.DropoutWrapper(rnn.BasicLSTMCell(4), 0.7, 0.6, 0.8, seed=3),
        rnn.DropoutWrapper(rnn.GRUCell(4), 0.7, 0.6, 0.8, True, 4, tf.float32, seed=3),
        rnn.LayerNormBasicLSTMCell(4, dropout_keep_prob=0.7, dropout_prob_seed=3),
    ]
    return measured(two_steps(*cells))


def case_default_initialisers():
    """Each kernel's bound and spread, and whether two cells of one shape start differently."""
    two_steps(rnn.BasicLSTMCell(60), rnn.BasicLSTMCell(60), rnn.GRUCell(60), rnn.LSTMBlockCell(60))
    with tf.variable_scope("scoped", initializer=tf.random_uniform_initializer(-0.5, 0.5)):
        two_steps(rnn.LSTMCell(60), rnn.GRUCell(60))
    with session() as run:
        run.run(tf.global_variables_initializer())
        kernels = run.run([v for v in tf.global_variables() if "kernel" in v.name])
    spreads = [[round(float(k.max()), 2), round(float(k.std() / k.max()), 0)] for k in kernels]
    return spreads, bool((kernels[0] != kernels[1]).any())
