"""What `contrib.seq2seq` and its relatives refuse, and what they run although 1.15 could not."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.behaviour import tensorflow_1
from graphkit.tf1_shim.contrib import Contrib

pytestmark = pytest.mark.slow


@pytest.fixture
def contrib():
    with tensorflow_1(), tf.Graph().as_default():
        yield Contrib()


def evaluate(fetches):
    """The values of `fetches` when every variable holds 0.5."""
    with tf.Session() as session:
        for variable in tf.global_variables():
            variable.load(np.full(variable.shape.as_list(), 0.5), session)
        return session.run(fetches)


def test_scores_in_their_older_form_make_their_variables(contrib):
    inner = contrib.seq2seq.python.ops.attention_wrapper
    query, keys = tf.constant([[1.0, 0.0]]), tf.constant([[[0.0, 2.0], [3.0, -1.0]]])
    with tf.variable_scope("plain"):
        plain = [inner._bahdanau_score(query, keys, False), inner._luong_score(query, keys, False)]
    with tf.variable_scope("scaled"):
        scaled = inner._luong_score(query, keys, True)
    with tf.variable_scope("normed"):
        normed = inner._bahdanau_score(query, keys, normalize=True)

    sums = np.array([[1.0, 2.0], [4.0, -1.0]])
    expected = [np.tanh(sums).sum(1) / 2, [0, 3], [0, 1.5], np.tanh(sums + 0.5).sum(1) / 8**0.5]
    np.testing.assert_allclose(np.concatenate(evaluate([*plain, scaled, normed])), expected, 1e-5)
    assert [variable.op.name for variable in tf.global_variables()] == [
        *("plain/attention_v", "scaled/attention_g"),
        *("normed/attention_v", "normed/attention_g", "normed/attention_b"),
    ]


def test_masks_take_their_older_arguments(contrib):
    inner = contrib.seq2seq.python.ops.attention_wrapper
    score = inner._maybe_mask_score(tf.ones([1, 2]), [1], -9.0)
    memory = inner._prepare_memory(tf.ones([1, 2, 1]), [1], True)
    assert [each.tolist() for each in evaluate([score, memory])] == [[[1, -9]], [[[1], [0]]]]


def test_a_patch_that_would_have_no_effect_is_refused(contrib):
    with pytest.raises(NotImplementedError, match="attention_fn"):
        contrib.seq2seq.python.ops.attention_wrapper._compute_attention = print


def test_a_state_that_is_not_tiled_names_the_remedy(contrib):
    cell = contrib.rnn.GRUCell(2)
    with pytest.raises(ValueError, match="tile_batch"):
        contrib.seq2seq.BeamSearchDecoder(cell, tf.ones([4, 2]), [0, 0], 1, tf.zeros([2, 2]), 3)


def test_attention_to_an_empty_memory_fails(contrib):
    lengths = tf.placeholder_with_default([0], [1])
    mechanism = contrib.seq2seq.LuongAttention(2, tf.ones([1, 3, 2]), lengths)
    with pytest.raises(tf.errors.InvalidArgumentError, match="memory_sequence_length is 0"):
        evaluate(mechanism(tf.ones([1, 2]), None))


def test_buckets_that_get_one_cell_keep_the_encoder_apart_from_the_decoder(contrib):
    legacy, cell = contrib.legacy_seq2seq, contrib.rnn.BasicRNNCell(2)
    ids, states = [tf.constant([0])] * 2, []

    def model(source, target):
        outputs, state = legacy.embedding_rnn_seq2seq(source, target, cell, 3, 3, 2)
        states.append(state)
        return outputs, state

    legacy.model_with_buckets(ids, ids, ids, [tf.ones([1])] * 2, [(1, 1), (2, 2)], model)
    kernels = [v for v in tf.global_variables() if v.op.name.endswith("basic_rnn_cell/kernel")]
    assert len(kernels) == 2
    assert None not in tf.gradients(states[1], kernels)


def test_a_crf_ignores_the_tags_in_the_padding(contrib):
    likelihood, _ = contrib.crf.crf_log_likelihood(tf.zeros([1, 3, 4]), [[1, 2, -1]], [2])
    assert evaluate(likelihood) == pytest.approx([np.log(1 / 16)])
