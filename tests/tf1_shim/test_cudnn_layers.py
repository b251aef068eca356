"""What 1.15 cannot show of cuDNN's layers without a GPU: dropout, batch-major inputs, refusals."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.behaviour import tensorflow_1
from graphkit.tf1_shim.contrib.cudnn_rnn.layers import CudnnGRU, CudnnLSTM, CudnnRNNRelu

pytestmark = pytest.mark.slow


@pytest.fixture
def session():
    with tensorflow_1(), tf.Graph().as_default(), tf.Session() as opened:
        yield opened


def test_dropout_comes_only_between_layers_and_only_in_training(session):
    layer = CudnnRNNRelu(2, 1, dropout=0.75, seed=1, kernel_initializer=tf.ones_initializer())
    outputs = [layer(tf.ones([1, 400, 1]), training=mode)[0] for mode in (True, False)]
    session.run(layer.kernel.initializer)
    trained, inferred = session.run(outputs)
    assert set(trained.flat) == {0, 4}
    assert (trained == 0).mean() == pytest.approx(0.75, abs=0.08)
    assert set(inferred.flat) == {1}


def test_batch_major_inputs_have_batch_major_outputs_and_states(session):
    layer = CudnnRNNRelu(1, 1, kernel_initializer=tf.ones_initializer())
    steps, start = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([10, 20])
    results = layer(tf.constant(steps[..., None]), (start[:, None, None],), time_major=False)
    session.run(layer.kernel.initializer)
    outputs, (state,) = session.run(results)
    assert outputs[..., 0].tolist() == [[11, 13, 16], [24, 29, 35]]
    assert state.tolist() == [[[16]], [[35]]]


def test_a_layer_without_input_matrices_is_refused(session):
    with pytest.raises(NotImplementedError, match=r"skip_input.*Use 'linear_input'"):
        CudnnGRU(1, 2, "skip_input")(tf.ones([1, 1, 2]))


def test_a_state_must_be_a_tuple(session):
    with pytest.raises(TypeError, match=r"must be a tuple \(h, c\)"):
        CudnnLSTM(1, 2)(tf.ones([1, 1, 2]), tf.zeros([2, 1, 1, 2]))
