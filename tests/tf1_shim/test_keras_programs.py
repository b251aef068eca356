"""A whole program of standalone Keras gives what it gave with Keras 2.2.4 on TensorFlow 1.15.5."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tf_keras.api._v1 import keras
from tf_keras.src.saving.legacy.hdf5_format import preprocess_weights_for_loading

from graphkit.tf1_shim.behaviour import tensorflow_1
from graphkit.tf1_shim.old_keras.callbacks import Logs, ModelCheckpoint
from graphkit.tf1_shim.old_keras.tf_keras_habits import tf_keras_1_15
from graphkit.tf1_shim.old_keras.utils import multi_gpu_model
from support.programs import run_program

PROGRAM = Path(__file__).with_name("cases") / "keras_programs" / "standalone.py"


def leaves(value, path=""):
    """The numbers and texts in `value`, each under its path."""
    if not isinstance(value, dict | list):
        return {path: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, part in parts for k, v in leaves(part, f"{path}/{key}").items()}


@pytest.mark.slow
def test_a_program_trains_and_saves_as_on_keras_2_2(tmp_path):
    run_program(tmp_path, PROGRAM, "found.json", TMPDIR=str(tmp_path))
    found = json.loads((tmp_path / "found.json").read_text())
    expected = json.loads(PROGRAM.with_suffix(".json").read_text())
    found, expected = leaves(found), leaves(expected)
    assert found.keys() == expected.keys(), found
    for path, value in expected.items():
        close = pytest.approx(value, rel=1e-4, abs=1e-5) if isinstance(value, float) else value
        assert found[path] == close, path


@pytest.mark.slow
def test_a_program_that_imports_merge_gets_the_masks_of_keras_2_1(tmp_path):
    program = PROGRAM.with_name("before_2_2.py")
    done = run_program(tmp_path, program)
    expected = json.loads(program.with_suffix(".json").read_text())
    assert json.loads(done.stdout) == pytest.approx(expected, abs=1e-5)
    assert "as before Keras 2.2" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "settings"), [("LSTM", {}), ("GRU", {"reset_after": True})])
def test_a_cudnn_layer_equals_the_plain_one_that_keras_converts_it_to(kind, settings):
    random = np.random.default_rng(0)
    x = tf.constant_initializer(random.normal(size=(2, 4, 3)))
    with tensorflow_1(), tf.Graph().as_default(), tf.Session() as session:
        cudnn = getattr(keras.layers, f"CuDNN{kind}")(2, return_sequences=True)
        plain = getattr(keras.layers, kind)(
            2, recurrent_activation="sigmoid", return_sequences=True, **settings
        )
        outputs = [layer(x([2, 4, 3])) for layer in (cudnn, plain)]
        weights = [random.normal(size=weight.shape.as_list()) for weight in cudnn.weights]
        cudnn.set_weights(weights)
        plain.set_weights(preprocess_weights_for_loading(plain, weights))
        np.testing.assert_allclose(*session.run(outputs), atol=1e-5)


def test_each_gpu_gets_its_share_of_the_batch_and_the_last_the_remainder():
    with tensorflow_1(), tf.Graph().as_default():
        x = keras.Input([1])
        model = keras.Model(x, keras.layers.Lambda(lambda x: x - tf.reduce_mean(x))(x))
        found = multi_gpu_model(model, 2).predict(np.float32([[0], [2], [10], [20], [30]]))
    assert found.ravel().tolist() == [-1, 1, -10, 0, 10]


def test_logs_also_answer_to_the_names_of_keras_2_3():
    logs = Logs(val_acc=0.5, head_mean_absolute_error=2)
    assert (logs["val_accuracy"], logs.get("head_mae"), logs.get("accuracy")) == (0.5, 2, None)
    assert type(pickle.loads(pickle.dumps(logs))) is dict
    checkpoint = ModelCheckpoint("{epoch}-{val_accuracy}")
    checkpoint.model = keras.Sequential()
    assert checkpoint._get_file_path(0, None, dict(logs)) == "1-0.5"


@pytest.mark.slow
def test_tf_keras_counts_masked_steps_in_a_loss_and_owns_a_lambdas_variable():
    with tensorflow_1(), tf_keras_1_15(), tf.Graph().as_default():
        words = keras.Input([4])
        ones = keras.layers.Embedding(2, 1, "ones", mask_zero=True)(words)
        scale = keras.layers.Lambda(lambda x: x * tf.Variable(3.0), mask=lambda _, mask: mask)
        model = keras.Model(words, scale(ones))
        model.compile("sgd", "mse")
        assert model.test_on_batch(np.array([[1, 0, 0, 0]]), np.zeros((1, 4, 1))) == 3**2 / 4
        assert scale.get_weights() == [3]
