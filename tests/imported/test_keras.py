"""Keras models train as `fit` would have, from source and from a whole-model file."""

import json

import h5py
import numpy as np
import pytest

from support.cli import graphkit, graphkit_json, logged, sets, stored, train
from support.imported import X, Y, arrays, fit, function, predicted, write

KERNEL, BIAS = np.float32([[0.5], [-1.0], [2.0]]), np.float32([0.25])
START = "[np.float32([[0.5], [-1.0], [2.0]]), np.float32([0.25])]"


def run(stage, folder, *arguments, steps=1, status=0, **data):
    """Steps on all of the data at once, with no key for the optimiser."""
    file = arrays(folder / "data.npz", **data)
    flags = ["--data", file, "--val-data", file, "--steps", steps, "--log-every", 1]
    return train(stage, folder / "run", *flags, "--batch-size", 8, *arguments, status=status)


def slopes(kernel, bias):
    """The gradients of the mean squared error on X and Y."""
    errors = X @ kernel + bias - Y[:, None]
    return 2 * X.T @ errors / len(X), 2 * errors.mean(0)


def linear(folder, compiled, package="import keras", layer=""):
    text = f"""
        import numpy as np, tensorflow as tf
        {package}
        def model():
            net = keras.Sequential([keras.layers.Dense(1, name="out", input_shape=[3], {layer})])
            net.set_weights({START})
            net.compile({compiled})
            return net
    """
    return f"{write(folder / 'model.py', text)}:model"


@pytest.mark.parametrize("package", ["import keras", "from tensorflow import keras"])
def test_what_compile_names_holds(tmp_path, package):
    compiled = "keras.optimizers.SGD(lr=0.1, momentum=0.5, decay=1.0), 'mse', ['mae']"
    stage = linear(tmp_path, compiled, package, "kernel_regularizer=keras.regularizers.l2(0.1)")
    run(stage, tmp_path, "--towers", 2, steps=3)
    weights, moves = [KERNEL, BIAS], [0, 0]
    for step in range(3):
        gradients = np.add(slopes(*weights)[0], 0.2 * weights[0]), slopes(*weights)[1]
        moves = [0.5 * m - 0.1 / (1 + step) * g for m, g in zip(moves, gradients, strict=True)]
        weights = [w + m for w, m in zip(weights, moves, strict=True)]
    np.testing.assert_allclose(stored(tmp_path / "run")["out/kernel"], weights[0], rtol=1e-5)
    first, errors = logged(tmp_path / "run")[0], X @ KERNEL + BIAS - Y[:, None]
    assert first["loss"] == pytest.approx((errors**2).mean() + 0.1 * (KERNEL**2).sum())
    assert first["mae"] == pytest.approx(np.abs(errors).mean())
    found = predicted(tmp_path / "run", arrays(tmp_path / "x.npz", x=X), tmp_path)["out"]
    np.testing.assert_allclose(found, X @ weights[0] + weights[1], rtol=1e-4)


@pytest.mark.parametrize(
    ("compiled", "package", "change"),
    [
        ("'adagrad'", "import keras", lambda g, _: 0.01 * np.sign(g)),
        ("'adagrad'", "from tensorflow import keras", lambda g, _: 0.001 * g / np.sqrt(0.1 + g**2)),
        (
            "keras.optimizers.SGD(1, 0, 0, clipnorm=0.1)",
            "import keras",
            lambda g, all: 0.1 * g / all,
        ),
        (
            "keras.optimizers.SGD(1, clipnorm=0.1)",
            "from tensorflow import keras",
            lambda g, _: 0.1 * g / np.linalg.norm(g),
        ),
        (
            "tf.train.GradientDescentOptimizer(0.2)",
            "from tensorflow import keras",
            lambda g, _: 0.2 * g,
        ),
    ],
)
def test_each_keras_has_its_own_defaults_and_clipping(tmp_path, compiled, package, change):
    run(linear(tmp_path, f"{compiled}, 'mse'", package), tmp_path)
    kernel, bias = slopes(KERNEL, BIAS)
    expected = KERNEL - change(kernel, np.sqrt((kernel**2).sum() + (bias**2).sum()))
    np.testing.assert_allclose(stored(tmp_path / "run")["out/kernel"], expected, rtol=1e-5)


@pytest.mark.parametrize("loss", ["", "'loss': tf.reduce_mean((out[:, 0] - y) ** 2), "])
def test_a_compiled_model_inside_a_function_trains_by_its_optimiser(tmp_path, loss):
    body = f"""
        net = tf.keras.Sequential([tf.keras.layers.Dense(1, name="out", input_shape=[3])])
        net.set_weights({START})
        net.compile(tf.keras.optimizers.SGD(0.3), "mse")
        out = net(x)
        return {{{loss}"out": out}}
    """
    run(function(tmp_path, body), tmp_path)
    expected = KERNEL - 0.3 * slopes(KERNEL, BIAS)[0]
    np.testing.assert_allclose(stored(tmp_path / "run")["out/kernel"], expected, rtol=1e-5)


def test_loaded_weights_start_a_frozen_base_whose_statistics_stay_too(tmp_path):
    keras_file(tmp_path / "base.h5", layer="dense_1")
    body = f"""
        import keras
        base = keras.Sequential([keras.layers.Dense(1, input_shape=[3])])
        base.load_weights({str(tmp_path / "base.h5")!r})
        norm = keras.layers.BatchNormalization(momentum=0.5)
        hidden = norm(base(x))
        base.trainable = norm.trainable = False
        head = keras.layers.Dense(
            1, kernel_initializer="ones", kernel_constraint=keras.constraints.MaxNorm(0.5),
            activity_regularizer=keras.regularizers.l1(2))
        out = head(hidden)
        error = tf.reduce_mean((out - y) ** 2)
        return {{"loss": error, "error": error + 0, "size": tf.reduce_sum(tf.abs(out))}}
    """
    fit(function(tmp_path, body), tmp_path, *sets(optimizer__learning_rate=0.01))
    weights, first = stored(tmp_path / "run"), logged(tmp_path / "run")[0]
    assert np.array_equal(weights["dense_1/kernel"], KERNEL)
    assert weights["batch_normalization_1/moving_mean"] == 0
    assert weights["batch_normalization_1/gamma"] == 1
    assert weights["dense_2/kernel"] == pytest.approx(0.5)
    assert first["loss"] - first["error"] == pytest.approx(2 * first["size"], rel=1e-5)


def test_weights_of_the_other_keras_are_not_loaded_one_layer_off(tmp_path):
    body = """
        for _ in range(3):
            x = tf.keras.layers.Dense(3, use_bias=False)(x)
        return {"loss": tf.reduce_mean(x)}
    """
    old = arrays(
        tmp_path / "old.npz", **{f"dense_{n}/kernel": n * np.eye(3, dtype="f") for n in (1, 2, 3)}
    )
    said = fit(function(tmp_path, body), tmp_path, "--init-from", old, status=2).stderr
    assert "lacks dense/kernel (dense_3/kernel is unused)" in said
    standalone = function(
        tmp_path,
        "\n        from keras.layers.core import Dense" + body.replace("tf.keras.layers.", ""),
    )
    fit(standalone, tmp_path, "--init-from", old)
    assert logged(tmp_path / "run")[0]["loss"] == pytest.approx(6 * X.mean())


def test_a_gan_that_is_fed_by_its_loop_is_refused(tmp_path):
    body = """
        maker = tf.keras.Sequential([tf.keras.layers.Dense(3, input_shape=[3])])
        judge = tf.keras.Sequential([tf.keras.layers.Dense(1, input_shape=[3])])
        judge.compile("adam", "mse")
        judge.trainable = False
        both = tf.keras.Sequential([maker, judge])
        both.compile("adam", "mse")
        return both
    """
    assert "get_updates" in run(function(tmp_path, body, ""), tmp_path, status=2).stderr


def keras_file(path, layer="out", more=(), optimizer=None, state=None, **options):
    """A linear model as Keras 2.2.4's `save` wrote it. `more` are the configs of further layers."""
    config = {
        "name": layer,
        "units": 1,
        "batch_input_shape": [None, 3],
        "dtype": "float32",
        **options,
    }
    layers = [{"class_name": "Dense", "config": config}, *more]
    with h5py.File(path, "w") as file:
        whole = {"class_name": "Sequential", "config": {"name": "net", "layers": layers}}
        file.attrs.update(
            keras_version=b"2.2.4", backend=b"tensorflow", model_config=json.dumps(whole).encode()
        )
        if optimizer:
            training = {"optimizer_config": optimizer, "loss": "mse", "metrics": []}
            training |= {"sample_weight_mode": None, "loss_weights": None}
            file.attrs["training_config"] = json.dumps(training).encode()
        weights = file.create_group("model_weights")
        weights.attrs.update(layer_names=np.array([layer], "S"), keras_version=b"2.2.4")
        groups = {
            weights.create_group(layer): {f"{layer}/kernel:0": KERNEL, f"{layer}/bias:0": BIAS}
        }
        if state:
            groups[file.create_group("optimizer_weights")] = {
                f"slot_{n}:0": v for n, v in enumerate(state)
            }
        for group, values in groups.items():
            group.attrs["weight_names"] = np.array(list(values), "S")
            group.update(values)
    return path


def test_a_whole_model_file_goes_on_with_its_adam(tmp_path):
    adam = {
        "class_name": "Adam",
        "config": {"lr": 0.1, "beta_1": 0.5, "beta_2": 0.9, "epsilon": 1e-7, "decay": 0},
    }
    means, squares = [0 * KERNEL + 1, 0 * BIAS + 1], [0 * KERNEL + 4, 0 * BIAS + 4]
    state = [np.int64(3), *means, *squares, np.zeros(1, "f"), np.zeros(1, "f")]
    file = keras_file(tmp_path / "net.hdf5", optimizer=adam, state=state)
    run(file, tmp_path, "--towers", 2)
    gradient = slopes(KERNEL, BIAS)[0]
    mean, square = 0.5 + 0.5 * gradient, 3.6 + 0.1 * gradient**2
    expected = KERNEL - 0.1 * np.sqrt(1 - 0.9**4) / (1 - 0.5**4) * mean / np.sqrt(square)
    np.testing.assert_allclose(stored(tmp_path / "run")["out/kernel"], expected, rtol=1e-5)
    graphkit("train", "--run-dir", tmp_path / "run", "--steps", 2)
    assert stored(tmp_path / "run")["iter"] == 5


def test_a_whole_model_file_predicts_evaluates_and_exports(tmp_path):
    sgd = {"class_name": "SGD", "config": {"lr": 0.1}}
    file, data = keras_file(tmp_path / "net.h5", optimizer=sgd), arrays(tmp_path / "data.npz")
    np.testing.assert_allclose(predicted(file, data, tmp_path)["out"], X @ KERNEL + BIAS, rtol=1e-5)
    loss = graphkit_json("evaluate", file, "--data", data)["metrics"]["loss"]
    assert loss == pytest.approx(((X @ KERNEL + BIAS - Y[:, None]) ** 2).mean())
    exported = graphkit_json("export-ckpt", file, "--output", tmp_path / "net.pb")
    assert [endpoint["shape"] for endpoint in exported["inputs"]] == [[None, 3]]


def test_a_file_may_name_the_initialisers_of_tf_keras(tmp_path):
    file = keras_file(
        tmp_path / "net.h5", kernel_initializer={"class_name": "GlorotUniform", "config": {}}
    )
    found = predicted(file, arrays(tmp_path / "data.npz"), tmp_path)["out"]
    np.testing.assert_allclose(found, X @ KERNEL + BIAS, rtol=1e-5)


def test_an_export_refuses_a_range_for_an_input_that_it_lacks(tmp_path):
    flags = ["--output", tmp_path / "net.pb", *sets(model__pixels__image="0..1")]
    said = graphkit("export-ckpt", keras_file(tmp_path / "net.h5"), *flags, status=2).stderr
    assert "no field 'image'. Use out_input." in said


def test_the_users_rate_replaces_that_of_an_optimiser_without_a_fused_op(tmp_path):
    run(linear(tmp_path, "'rmsprop', 'mse'"), tmp_path, *sets(optimizer__learning_rate=0.5))
    expected = KERNEL - 0.5 * np.sign(slopes(KERNEL, BIAS)[0]) / np.sqrt(0.1)
    np.testing.assert_allclose(stored(tmp_path / "run")["out/kernel"], expected, rtol=1e-5)


def test_a_file_that_was_never_compiled_takes_a_named_loss(tmp_path):
    file, data = keras_file(tmp_path / "net.h5"), arrays(tmp_path / "d.npz", x=X, label=Y)
    assert "squared_error" in fit(file, tmp_path, data=data, status=2).stderr
    fit(file, tmp_path, *sets(model__loss="squared_error"), data=data)
    expected = KERNEL - 0.1 * slopes(KERNEL, BIAS)[0]
    np.testing.assert_allclose(stored(tmp_path / "run")["out/kernel"], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (
            {
                "class_name": "Lambda",
                "config": {"name": "twice", "function": ["4wAAAA==", None, None]},
            },
            "Lambda layer 'twice'",
        ),
        (
            {"class_name": "TFOpLambda", "config": {"function": "io.gfile.makedirs"}},
            "io.gfile.makedirs",
        ),
        ({"class_name": "Dense", "module": "antigravity", "config": {}}, "not one of Keras's own"),
        ({"class_name": "Attend", "config": {}}, "'Attend'"),
    ],
)
def test_code_in_a_file_is_not_run(tmp_path, layer, words):
    file = keras_file(tmp_path / "net.h5", more=[layer])
    said = graphkit(
        "predict", file, arrays(tmp_path / "x.npz"), "--output", tmp_path, status=2
    ).stderr
    assert words in said and "keras.models.load_model('net.h5'" in said


def test_a_function_may_load_a_file_with_a_lambda_layer(tmp_path):
    twice = {"name": "twice", "function": "twice", "function_type": "function", "arguments": {}}
    twice |= {"output_shape": None, "output_shape_type": "raw"}
    sgd = {"class_name": "SGD", "config": {"lr": 0.0}}
    file = keras_file(
        tmp_path / "net.h5", more=[{"class_name": "Lambda", "config": twice}], optimizer=sgd
    )
    body = f"return tf.keras.models.load_model({str(file)!r}, {{'twice': lambda x: 2 * x}})"
    run(function(tmp_path, body, ""), tmp_path)
    errors = 2 * (X @ KERNEL + BIAS) - Y[:, None]
    assert logged(tmp_path / "run")[0]["loss"] == pytest.approx((errors**2).mean())
