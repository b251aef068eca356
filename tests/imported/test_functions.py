"""Models from source: one construct each, against arithmetic done by hand."""

import shutil

import numpy as np
import pytest

import graphkit as library
from graphkit.testing import check_stage
from support.cli import graphkit, graphkit_json, logged, sets, stored, train
from support.imported import EXAMPLE, W, X, Y, arrays, fit, function, predicted, write

LINEAR = """
w = tf.Variable([0.5, -1.0, 2.0], name="w")
guess = tf.reduce_sum(x * w, 1)
loss = tf.reduce_mean(tf.square(guess - y))
"""
RESULTS = 'return {"loss": loss, "guess": guess}'
LOSS = np.mean((X @ W - Y) ** 2)
SLOPE = 2 * (X @ W - Y) @ X / len(X)
SPLITS = [["--towers", 1], ["--towers", 2, "--batch-size", 4, "--accumulate", 2]]


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("added", ["", "loss += tf.losses.get_regularization_loss()"])
def test_a_regulariser_counts_once(tmp_path, split, added):
    body = f"""
with tf.device("/gpu:3"):
    decay = tf.contrib.layers.l2_regularizer(0.4)
    w = tf.get_variable("w", initializer=[0.5, -1.0, 2.0], regularizer=decay)
loss = tf.reduce_mean(tf.square(tf.reduce_sum(x * w, 1) - y))
{added}
return {{"loss": loss}}"""
    fit(function(tmp_path, body), tmp_path, *split)
    assert logged(tmp_path / "run")[0]["loss"] == pytest.approx(LOSS + 0.2 * W @ W, rel=1e-5)
    np.testing.assert_allclose(
        stored(tmp_path / "run")["w"], W - 0.1 * (SLOPE + 0.4 * W), rtol=1e-5
    )


@pytest.mark.parametrize(
    ("layer", "name"),
    [
        (
            "tf.layers.batch_normalization(x, momentum=0.9, training=is_training)",
            "batch_normalization",
        ),
        ("tf.contrib.slim.batch_norm(x, 0.9, is_training=tf.constant(is_training))", "BatchNorm"),
        (
            "tf.contrib.layers.batch_norm(x, 0.9, is_training=is_training, "
            "updates_collections=None)",
            "BatchNorm",
        ),
        ("tf.keras.layers.BatchNormalization(momentum=0.9)(x)", "batch_normalization"),
    ],
)
def test_statistics_move_once_per_step_and_serve_inference(tmp_path, layer, name):
    body = f"z = {layer}\nreturn {{'loss': tf.reduce_mean(tf.square(z[:, 0] - y)), 'z': z}}"
    same = np.tile(X[:1], (8, 1))
    data = arrays(tmp_path / "same.npz", x=same, y=Y)
    said = fit(function(tmp_path, body), tmp_path, *SPLITS[1], data=data, steps=2).stderr
    assert "Warning" not in said
    weights = {key.removeprefix(f"{name}/"): v for key, v in stored(tmp_path / "run").items()}
    np.testing.assert_allclose(weights["moving_mean"], 0.19 * X[0], rtol=1e-5)
    np.testing.assert_allclose(weights["moving_variance"], 0.81, rtol=1e-5)
    expected = (X - 0.19 * X[0]) / np.sqrt(0.811) * weights.get("gamma", 1) + weights["beta"]
    found = predicted(tmp_path / "run", arrays(tmp_path / "x.npz", x=X), tmp_path)
    np.testing.assert_allclose(found["z"], expected, atol=1e-5)


#: As TensorFlow 1.15.5 names and shapes them for the same code.
NAMES_BODY = """
slim, rnn = tf.contrib.slim, tf.contrib.rnn
image = tf.reshape(tf.tile(x, [1, 16]), [-1, 4, 4, x.get_shape()[1].value])
norm = {"normalizer_fn": slim.batch_norm, "normalizer_params": {"is_training": is_training}}
net = slim.repeat(image, 2, slim.conv2d, 2, 1, **norm)
net = slim.conv2d_transpose(slim.separable_conv2d(net, 2, 1, 1), 2, 1)
net = tf.contrib.layers.layer_norm(tf.layers.conv2d(tf.layers.conv2d(net, 2, 1), 2, 1))
net = tf.keras.layers.Dense(2)(slim.fully_connected(tf.layers.dense(slim.flatten(net), 2), 2))
with tf.name_scope("a"), tf.variable_scope("b"):
    bias = tf.Variable(np.zeros(2, np.float32))
    bias += tf.Variable(tf.zeros([net.shape[1] / 1]))
steps = [net + bias for _ in xrange(2)]
cell = rnn.MultiRNNCell([rnn.BasicLSTMCell(2), tf.nn.rnn_cell.GRUCell(2)])
start = cell.zero_state(tf.shape(x)[0], tf.float32)
steps, _ = tf.contrib.legacy_seq2seq.rnn_decoder(steps, start, cell)
cells = [rnn.BasicRNNCell(1)], [rnn.LSTMCell(1)]
out = rnn.stack_bidirectional_dynamic_rnn(*cells, tf.stack(steps, 1), dtype=tf.float32)[0]
layers = tf.keras.layers
out = layers.Bidirectional(layers.GRU(1, return_sequences=True))(out)
out = layers.RNN([layers.SimpleRNNCell(1), layers.SimpleRNNCell(1)], return_sequences=True)(out)
return {"loss": tf.reduce_mean(layers.LSTM(1)(out)) * np.float(1)}
"""
NAMES = """
Repeat/convolution2d_1/weights Repeat/convolution2d_1/BatchNorm/beta
Repeat/convolution2d_1/BatchNorm/moving_mean Repeat/convolution2d_1/BatchNorm/moving_variance
Repeat/convolution2d_2/weights Repeat/convolution2d_2/BatchNorm/beta
Repeat/convolution2d_2/BatchNorm/moving_mean Repeat/convolution2d_2/BatchNorm/moving_variance
SeparableConv2d/depthwise_weights SeparableConv2d/pointwise_weights SeparableConv2d/biases
Conv2d_transpose/weights Conv2d_transpose/biases conv2d/kernel conv2d/bias conv2d_1/kernel
conv2d_1/bias LayerNorm/beta LayerNorm/gamma dense/kernel dense/bias fully_connected/weights
fully_connected/biases dense_1/kernel dense_1/bias a/b/Variable a/b/Variable_1
rnn_decoder/multi_rnn_cell/cell_0/basic_lstm_cell/kernel
rnn_decoder/multi_rnn_cell/cell_0/basic_lstm_cell/bias
rnn_decoder/multi_rnn_cell/cell_1/gru_cell/gates/kernel
rnn_decoder/multi_rnn_cell/cell_1/gru_cell/gates/bias
rnn_decoder/multi_rnn_cell/cell_1/gru_cell/candidate/kernel
rnn_decoder/multi_rnn_cell/cell_1/gru_cell/candidate/bias
stack_bidirectional_rnn/cell_0/bidirectional_rnn/fw/basic_rnn_cell/kernel
stack_bidirectional_rnn/cell_0/bidirectional_rnn/fw/basic_rnn_cell/bias
stack_bidirectional_rnn/cell_0/bidirectional_rnn/bw/lstm_cell/kernel
stack_bidirectional_rnn/cell_0/bidirectional_rnn/bw/lstm_cell/bias
bidirectional/forward_gru/kernel bidirectional/forward_gru/recurrent_kernel
bidirectional/forward_gru/bias bidirectional/backward_gru/kernel
bidirectional/backward_gru/recurrent_kernel bidirectional/backward_gru/bias
rnn/kernel rnn/recurrent_kernel rnn/bias rnn/kernel_1 rnn/recurrent_kernel_1 rnn/bias_1
lstm/kernel lstm/recurrent_kernel lstm/bias
"""


@pytest.mark.slow
def test_variables_have_the_names_that_tensorflow_1_gave_them(tmp_path):
    described = graphkit_json(
        "inspect-graph",
        "--stage",
        function(tmp_path, NAMES_BODY),
        "--data",
        arrays(tmp_path / "a.npz"),
    )
    own = [v["name"] for v in described["variables"] if v["role"] in ("weight", "statistic")]
    assert sorted(own) == sorted(NAMES.split())


def test_own_placeholders_flags_and_a_graph_built_at_import(tmp_path):
    write(
        tmp_path / "script.py",
        """
        import tensorflow as tf
        tf.app.flags.DEFINE_integer("batch", 4, "")
        tf.reset_default_graph()
        print("building")
        x = tf.placeholder(tf.float32, [tf.app.flags.FLAGS.batch, 3])
        y, keep = tf.placeholder(tf.float32, [4, 1]), tf.placeholder(tf.float32, name="keep")
        w = tf.Variable([[0.5], [-1.0], [2.0]])
        guess = tf.nn.dropout(x, keep) @ w
        loss = tf.reduce_mean(tf.square(guess - y))
        tf.train.AdamOptimizer().minimize(loss, tf.Variable(0, trainable=False))
        """,
    )
    body = "import script as s\nreturn dict(loss=s.loss, guess=s.guess, inputs=dict(x=s.x, y=s.y))"
    stage = function(tmp_path, body, arguments="")
    assert "level that was fed to keep (" in fit(stage, tmp_path, status=2).stderr
    result = fit(
        stage, tmp_path, "--towers", 2, *sets(model__training__keep=1, model__inference__keep=1)
    )
    assert "building" not in result.stdout
    weights = stored(tmp_path / "run")
    assert set(weights) == {"Variable", "Variable_1", "global_step"}
    np.testing.assert_allclose(weights["Variable"][:, 0], W - 0.1 * SLOPE, rtol=1e-5)
    found = predicted(tmp_path / "run", arrays(tmp_path / "x.npz", x=X[:5]), tmp_path)
    np.testing.assert_allclose(found["guess"], X[:5] @ weights["Variable"], rtol=1e-5)


@pytest.mark.parametrize(
    "changed",
    [
        """
@tf.custom_gradient
def scaled(value):
    factor = tf.zeros_like(value) - 3
    return tf.identity(value), lambda upstream: upstream * factor
w = scaled(w + 0)""",
        """
tf.RegisterGradient("Reversed")(lambda op, upstream: -3 * upstream)
with tf.get_default_graph().gradient_override_map({"Identity": "Reversed"}):
    w = tf.identity(w + 0)""",
    ],
)
def test_a_models_own_gradients_are_used(tmp_path, changed):
    first, _, rest = LINEAR.strip().partition("\n")
    fit(function(tmp_path, f"{first}{changed}\n{rest}\n{RESULTS}"), tmp_path, "--towers", 2)
    np.testing.assert_allclose(stored(tmp_path / "run")["w"], W + 0.3 * SLOPE, rtol=1e-5)


def test_python_in_the_graph_runs_but_is_not_exported(tmp_path):
    doubled = "x = tf.py_func(lambda rows: 2 * rows, [x], tf.float32)\nx.set_shape([None, 3])"
    body = doubled + LINEAR + RESULTS
    fit(function(tmp_path, body), tmp_path)
    assert logged(tmp_path / "run")[0]["loss"] == pytest.approx(np.mean((2 * X @ W - Y) ** 2))
    said = graphkit("export-ckpt", tmp_path / "run", "--output", tmp_path / "a.pb", status=2).stderr
    assert "model.py, line 5), a py_func" in said


def test_the_global_step_is_the_runs(tmp_path):
    body = f"{LINEAR}return {{'loss': loss, 'seen': tf.train.get_or_create_global_step() * 2}}"
    fit(function(tmp_path, body), tmp_path, steps=3)
    assert [line["seen"] for line in logged(tmp_path / "run")] == [0, 2, 4]


def test_a_new_head_on_old_weights_with_groups_and_freezing(tmp_path):
    body = """
hidden = tf.layers.dense(x, 3, name="body") + tf.get_variable("shift", [3])
return {"loss": tf.reduce_mean(tf.layers.dense(hidden, 1, name="head"))}"""
    old = {
        "body/kernel": np.eye(3, dtype="f"),
        "body/bias": W,
        "shift": W,
        "head/kernel": np.ones((3, 5), "f"),
    }
    given = ["--init-from", arrays(tmp_path / "old.npz", **old)]
    stage = function(tmp_path, body)
    assert "init.exclude=[head/*]" in fit(stage, tmp_path, *given, status=2).stderr
    given += sets(init__exclude="[head/*]", optimizer__freeze="[body/*]")
    fit(
        stage,
        tmp_path,
        *given,
        *sets(model__groups__new="{patterns: [head/*], rate_multiplier: 10}"),
    )
    weights = stored(tmp_path / "run")
    np.testing.assert_array_equal(weights["body/kernel"], np.eye(3))
    assert weights["head/bias"] == pytest.approx(-1.0)  # from 0, at ten times the rate
    first_head = weights["head/kernel"][:, 0] + (X + 2 * W).mean(0)
    np.testing.assert_allclose(weights["shift"], W - 0.1 * first_head, atol=1e-5)


def test_starting_values_follow_the_seed_and_not_the_towers(tmp_path):
    body = """
a, b = tf.Variable(tf.random_normal([50])), tf.Variable(np.random.randn(50).astype("f"))
return {"loss": 0 * tf.reduce_sum(a + b + tf.get_variable("c", [50])) * tf.reduce_mean(x)}"""
    stage, found = function(tmp_path, body), []
    for arguments in (["--towers", 1], ["--towers", 2], ["--seed", 1]):
        fit(stage, tmp_path, *arguments)
        found.append(
            np.stack([stored(tmp_path / "run")[n] for n in ("Variable", "Variable_1", "c")])
        )
        shutil.rmtree(tmp_path / "run")
    np.testing.assert_array_equal(found[0], found[1])
    assert (found[0] != found[2]).all() and found[0][0].std() == pytest.approx(1, abs=0.3)


def test_weights_predict_with_only_the_fields_that_the_outputs_need(tmp_path):
    body = """
size = x.shape[0].value
logits = tf.reshape(x, [size, 3]) * tf.get_variable("w", [3])
return {"loss": tf.losses.sparse_softmax_cross_entropy(label, logits), "logits": logits}"""
    stage, weights = function(tmp_path, body, "x, label"), arrays(tmp_path / "w.npz", w=W)
    np.save(tmp_path / "x.npy", X)
    for data in (arrays(tmp_path / "x.npz", x=X), tmp_path / "x.npy"):
        found = predicted(weights, data, tmp_path, "--stage", stage, *sets(train__batch_size=3))
        np.testing.assert_allclose(found["logits"], X * W)


def test_a_run_outlives_its_source_and_a_resume_notices_a_change(tmp_path):
    write(tmp_path / "old/factor.py", "FACTOR = 1")
    stage = function(tmp_path / "old", f"import factor{LINEAR}guess *= factor.FACTOR\n{RESULTS}")
    fit(stage, tmp_path)
    (tmp_path / "old").rename(tmp_path / "new")
    run, expected = tmp_path / "run", X @ (W - 0.1 * SLOPE)
    assert graphkit_json("evaluate", run)["metrics"]["loss"] == pytest.approx(
        np.mean((expected - Y) ** 2), rel=1e-5
    )
    np.testing.assert_allclose(
        predicted(run, tmp_path / "data.npz", tmp_path)["guess"], expected, rtol=1e-5
    )
    graphkit("export-ckpt", run, "--output", tmp_path / "a.pb")
    moved = stage.replace("/old/", "/new/")
    write(tmp_path / "new/factor.py", "FACTOR  =  1  # only a comment")
    fit(moved, tmp_path, steps=2)
    trained = predicted(run, tmp_path / "data.npz", tmp_path)["guess"]
    write(tmp_path / "new/factor.py", "FACTOR = 2")
    assert (
        "changed since the checkpoint, in factor.py"
        in fit(moved, tmp_path, steps=3, status=2).stderr
    )
    np.testing.assert_array_equal(predicted(run, tmp_path / "data.npz", tmp_path)["guess"], trained)
    assert "factor.py has changed" in graphkit("evaluate", run, "--stage", moved).stderr
    fit(moved, tmp_path, *sets(model__accept_changes=True), steps=3)
    fit(moved, tmp_path, steps=4)


def test_noise_in_inference_differs_between_batches_and_is_an_input_of_the_export(tmp_path):
    fit(
        function(tmp_path, f"{LINEAR}guess = tf.random_normal(tf.shape(guess))\n{RESULTS}"),
        tmp_path,
    )
    found = predicted(tmp_path / "run", tmp_path / "data.npz", tmp_path, *sets(train__batch_size=2))
    assert len(np.unique(found["guess"])) == 8
    exported = graphkit_json("export-ckpt", tmp_path / "run", "--output", tmp_path / "a.pb")
    assert [endpoint["name"] for endpoint in exported["inputs"]] == ["x", "noise_seed"]


@pytest.mark.slow
def test_the_slim_example_conforms_and_exports(tmp_path):
    stage, data = f"{EXAMPLE}/model.py:model", f"{EXAMPLE}/shapes.py:Shapes"
    check_stage(stage, library.Settings(values={"data.paths": [data], "train.batch_per_tower": 4}))
    said = graphkit(
        "inspect-graph", "--stage", stage, "--data", data, "--towers", 2, "--check"
    ).stdout
    assert "masks change with the tower count" in said
    train(stage, tmp_path / "run", "--data", data, "--steps", 20)
    for format in ("onnx", "tflite", "frozen", "saved-model"):
        exported = graphkit_json(
            "export-ckpt", tmp_path / "run", "--format", format, "--output", tmp_path / format
        )
        assert exported["differences"]["logits"] < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "tolerance"),
    [(["--xla"], 1e-5), (["--precision", "mixed"], 3e-2), (["--input", "queue"], 1e-5)],
)
@pytest.mark.grappler
def test_the_engines_switches_keep_the_update(tmp_path, flags, tolerance):
    body = LINEAR.replace("tf.reduce_sum(x * w, 1)", "(x @ w[:, None])[:, 0]") + RESULTS
    fit(function(tmp_path, body), tmp_path, "--towers", 2, *flags)
    np.testing.assert_allclose(stored(tmp_path / "run")["w"], W - 0.1 * SLOPE, rtol=tolerance)
    assert (logged(tmp_path / "run")[0]["loss"] != pytest.approx(LOSS, rel=1e-5)) == (
        "mixed" in flags
    )


def test_editing_the_source_does_not_reach_a_run_that_is_going_on(tmp_path):
    stage, data = function(tmp_path, LINEAR + RESULTS), arrays(tmp_path / "a.npz")
    values = {"data.paths": [data], "data.val_paths": [data], "train.steps": 2}
    settings = library.Settings(values=values, overrides=["optimizer.learning_rate=0"])
    for event in library.train(stage, settings, tmp_path / "run"):
        if isinstance(event, library.Stepped):
            function(tmp_path, f"{LINEAR}loss *= 100\n{RESULTS}")
    assert event.evaluation.metrics["loss"] == pytest.approx(LOSS, rel=1e-5)


def test_a_model_without_a_loss_in_inference_trains_without_validation(tmp_path):
    body = f"{LINEAR}return dict(loss=loss) if is_training else dict(guess=guess)"
    assert "there is no validation" in fit(function(tmp_path, body), tmp_path).stderr
    found = predicted(tmp_path / "run", tmp_path / "data.npz", tmp_path)
    np.testing.assert_allclose(found["guess"], X @ (W - 0.1 * SLOPE), rtol=1e-5)


def test_bytes_arrive_as_floats_and_convert_as_bytes(tmp_path):
    body = """
scaled = tf.image.convert_image_dtype(image[..., None], tf.float32) * tf.Variable(1.0, name="w")
return {"scaled": scaled[..., 0], "centred": image - 128}"""
    image = np.uint8([[0, 51, 255]])
    given = [arrays(tmp_path / "w.npz", w=np.float32(1)), arrays(tmp_path / "a.npz", image=image)]
    found = predicted(*given, tmp_path, "--stage", function(tmp_path, body, "image"))
    np.testing.assert_allclose(found["scaled"], [[0, 0.2, 1]], rtol=1e-6)
    np.testing.assert_array_equal(found["centred"], [[-128, -77, 127]])
