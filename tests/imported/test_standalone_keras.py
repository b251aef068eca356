"""Standalone Keras 2.2 computes as it did, where `tf.keras` differs under the same name."""

import numpy as np
import pytest

from support.cli import logged, stored
from support.imported import X, Y, arrays, fit, function, predicted


def computed(folder, expression, x=X, package="import keras"):
    body = f"""
        {package}
        K, layers = keras.backend, keras.layers
        return {{"loss": tf.Variable(1.0) + 0, "found": {expression}}}
    """
    data = arrays(folder / "data.npz", x=x)
    fit(function(folder, body, "x"), folder, data=data)
    return predicted(folder / "run", data, folder)["found"]


def test_bilinear_upsampling_starts_at_the_first_pixel(tmp_path):
    x = np.tile(np.float32([0, 4, 12])[:, None], (8, 1, 1, 1))
    found = computed(tmp_path, "layers.UpSampling2D((1, 2), interpolation='bilinear')(x)", x)
    assert found[0].ravel().tolist() == [0, 2, 4, 8, 12, 12]


def test_a_convolution_takes_the_arguments_of_keras_1(tmp_path):
    layer = "layers.Convolution2D(2, 3, 1, border_mode='valid', init='ones', trainable=False)"
    found = computed(tmp_path, f"{layer}(x)", np.ones((8, 5, 4, 1), "f"))
    assert found.shape == (8, 3, 4, 2) and (found == 3).all()


@pytest.mark.parametrize(
    ("package", "loss", "expected"),
    [
        ("import keras", "hinge(0 * x, x)", 1),
        ("import keras", "cosine_proximity(2 * x, x)", -1),
        ("from tensorflow import keras", "cosine_proximity(2 * x, x)", 1),
    ],
)
def test_losses(tmp_path, package, loss, expected):
    found = computed(tmp_path, f"keras.losses.{loss}", package=package)
    np.testing.assert_allclose(found, np.full(8, expected), rtol=1e-5)


def test_batch_dot_takes_all_leading_axes_as_a_batch(tmp_path):
    x = np.random.default_rng(0).normal(size=(8, 2, 3, 4)).astype("f")
    found = computed(tmp_path, "K.batch_dot(x[:, :, 0], x, [2, 3])", x)
    np.testing.assert_allclose(found, np.einsum("bcd,bcid->bci", x[:, :, 0], x), atol=1e-5)


def test_moving_statistics_start_from_the_first_batch(tmp_path):
    body = """
        import keras
        hidden = keras.layers.BatchNormalization(name="norm")(x, training=is_training)
        return {"loss": tf.reduce_mean(hidden**2)}
    """
    fit(function(tmp_path, body, "x, is_training"), tmp_path)
    found = stored(tmp_path / "run")
    np.testing.assert_allclose(found["norm/moving_mean"], X.mean(0), rtol=1e-4)
    np.testing.assert_allclose(found["norm/moving_variance"], X.var(0) * 8 / 6.999, rtol=1e-4)


@pytest.mark.parametrize(
    ("freezing", "whole", "moved"),
    [
        ("a.trainable = False; base.trainable = True", "Sequential([base, head])", "b head"),
        ("base.trainable = False", "Sequential([base, head])", "head"),
        ("base.trainable = False", "Model(base.input, head(base.output))", "a b head"),
        ("base.compile('sgd', 'mse'); a.trainable = False", "Sequential([base, head])", "b head"),
    ],
)
def test_a_model_keeps_trainable_to_itself(tmp_path, freezing, whole, moved):
    body = f"""
        import keras
        from keras.layers import Dense
        a = Dense(2, name="a", kernel_initializer="ones", input_shape=[3])
        b, head = (Dense(1, name=n, kernel_initializer="ones") for n in ("b", "head"))
        base = keras.Sequential([a, b])
        {freezing}
        net = keras.{whole}
        net.compile("sgd", "mse")
        return net
    """
    fit(function(tmp_path, body, ""), tmp_path)
    found = stored(tmp_path / "run")
    assert [n for n in ("a", "b", "head") if (found[f"{n}/kernel"] != 1).any()] == moved.split()


@pytest.mark.parametrize(
    "net",
    [
        "keras.Sequential([layer])",
        "type('Net', (keras.Model,), {'call': lambda self, x: self.layer(x)})(); net.layer = layer",
    ],
)
def test_a_model_that_is_compiled_before_it_is_built_from_the_private_package(tmp_path, net):
    body = f"""
        from tensorflow.python import keras
        from tensorflow.python.keras.layers import Dense
        layer = Dense(1, kernel_initializer="ones", kernel_regularizer=keras.regularizers.l2(2))
        net = {net}
        net.compile("sgd", "mse", weighted_metrics=["mae"])
        return net
    """
    fit(function(tmp_path, body, ""), tmp_path)
    line, errors = logged(tmp_path / "run")[0], X.sum(1) - Y
    assert line["loss"] == pytest.approx((errors**2).mean() + 6)
    assert line["mae"] == pytest.approx(np.abs(errors).mean())
