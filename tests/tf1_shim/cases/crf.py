"""`tf.contrib.crf`."""

import numpy as np
import tensorflow as tf
from tensorflow.contrib import crf


def chain(lengths, steps, shape):
    random = np.random.RandomState(steps)
    batch = len(lengths)
    scores = tf.placeholder_with_default(random.randn(batch, steps, 3).astype("f"), shape)
    tags = tf.placeholder_with_default(random.randint(0, 3, (batch, steps)), shape[:2])
    allowed = (random.rand(batch, steps, 3) < 0.5) | (np.arange(3) == 1)
    lengths = tf.constant(lengths)
    likelihood, transitions = crf.crf_log_likelihood(scores, tags, lengths)
    some = crf.crf_multitag_sequence_score(scores, allowed, lengths, transitions)
    best = crf.crf_decode(scores, transitions, lengths)
    results = [
        (likelihood, some, best),
        crf.crf_unary_score(tags, lengths, scores),
        crf.crf_log_norm(scores, lengths, transitions),
        tf.gradients(likelihood + some, [scores, transitions]),
    ]
    with tf.Session() as session:
        transitions.load(random.randn(3, 3), session)
        return session.run(results), transitions.name, best[0].dtype.name


def case_padded_batch():
    return chain([4, 2, 1, 0], 4, [None, None, 3])


def case_one_position():
    return chain([1, 0], 1, [None, None, 3])


def case_known_shapes():
    return chain(np.int64([3, 2]), 3, [2, 3, 3])


def case_viterbi_in_numpy():
    random = np.random.RandomState(0)
    return [crf.viterbi_decode(random.randn(steps, 4), random.randn(4, 4)) for steps in (1, 6)]


def case_cells():
    random = np.random.RandomState(0)
    scores, state, transitions = (tf.constant(random.randn(3, 3), tf.float32) for _ in range(3))
    totals = crf.CrfForwardRnnCell(transitions)(scores, state)
    pointers, best = crf.CrfDecodeForwardRnnCell(transitions)(scores, state)
    tags = crf.CrfDecodeBackwardRnnCell(3)(pointers, tf.constant([[0], [2], [1]]))
    with tf.Session() as session:
        return session.run([totals, pointers, best, tags])
