"""What cannot be carried over is refused by name, with the user's file and line."""

import numpy as np
import pytest

from support.cli import graphkit, logged, sets, stored, train
from support.imported import W, X, arrays, fit, function, write

# A case's own lines start at line 7 of its file.
START = 'w = tf.Variable([0.5, -1.0, 2.0], name="w")\nloss = tf.reduce_mean(tf.square(x * w))\n'
END = '\nreturn {"loss": loss, "z": x * w}'
MEAN = 'mean = tf.Variable(0.0, trainable=False, name="level")\n'

REFUSED = {
    "a queue": ("loss += tf.FIFOQueue(2, tf.float32, []).dequeue()", "Queue", 7),
    "a table that changes": (
        "table = tf.lookup.experimental.DenseHashTable(tf.int64, tf.float32, 0.0, -1, -2)\n"
        "loss += table.lookup(tf.constant([1], tf.int64))[0]",
        "whose table can change",
        8,
    ),
    "a streaming metric": ("loss += tf.metrics.mean(x)[1]", "tf.metrics sums over batches", 7),
    "a lost contrib op": ("tf.contrib.image.bipartite_match(x)", "Replace it with other ops", 7),
    "a lost contrib import": (
        "from tensorflow.contrib.quantize import create_training_graph as go; go()",
        "quantise with tf.lite",
        7,
    ),
    "python 2 without its syntax": ("{}.iteritems()", "PYTHON2 = 1L", 7),
    "a written weight": (
        "tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, tf.assign(w, tf.abs(w), name='clip'))",
        "also writes it",
        7,
    ),
    "a loss for each example": ("loss = tf.reduce_sum(x * w, 1)", "Reduce it to a scalar", 7),
    "an op without gradient": (
        "loss += tf.reduce_sum(tf.image.adjust_hue(tf.reshape(w, [1, 1, 3]), 0.1))",
        "has no gradient",
        7,
    ),
    "a variable in one mode": (
        "if is_training: loss += tf.Variable(1.0)\nloss += tf.Variable(2.0)",
        "is a different variable in inference",
        7,
    ),
    "a layer in one mode": (
        "if is_training: loss += tf.reduce_mean(tf.layers.dense(x, 1))\n"
        "loss += tf.reduce_mean(tf.layers.dense(x, 1))",
        "is a different variable in inference",
        7,
    ),
    "a layer in one mode, made by a helper": (
        "def head(): return tf.reduce_mean(tf.contrib.slim.fully_connected(x, 1))\n"
        "if is_training: loss += head()\nloss += head()",
        "is a different variable in inference",
        7,
    ),
    "a field of another type": ("tf.one_hot(y, 3)", "y as float32. Choose others in model.dt", 7),
    "printing to a file": (
        "with tf.control_dependencies([tf.print(x, output_stream='file://log')]): loss += 0",
        "which writes a file",
        7,
    ),
    "a batch size built in": ("loss += tf.reduce_sum(tf.reshape(x, [5, -1]))", "Reshape", 7),
    "labels out of range": (
        "loss += tf.losses.sparse_softmax_cross_entropy(tf.fill(tf.shape(y), 9), x * w)",
        "label value of 9",
        7,
    ),
    "an exit": ("import sys; sys.exit(0)", "ends the program", 7),
}
SGD = "tf.train.GradientDescentOptimizer"
#: What only the author's loop knew: the lines, the key that the error names, and a value for it.
OPEN = {
    "a rate that is fed": (
        f"{SGD}(tf.placeholder(tf.float32)).minimize(loss)",
        "optimizer.learning_rate",
        0.1,
    ),
    "a rate with a default": (
        f"{SGD}(tf.placeholder_with_default(0.5, [])).minimize(loss)",
        "optimizer.learning_rate",
        0.1,
    ),
    "a schedule on a rate that is fed": (
        "step, rate = tf.train.get_or_create_global_step(), tf.placeholder('float', [], 'rate'); "
        f"{SGD}(tf.train.exponential_decay(rate, step, 1, 0.5)).minimize(loss, step)",
        "model.training",
        "{rate: 0.1}",
    ),
    "a step that the optimiser does not count": (
        f"{SGD}(0.1 / tf.to_float(tf.train.get_or_create_global_step() + 1)).minimize(loss)",
        "model.updates",
        "{global_step: true}",
    ),
    "two optimisers to choose from": (
        f"{SGD}(0.1).minimize(loss); tf.train.AdamOptimizer().minimize(loss)",
        "optimizer.turns",
        "[turn_1]",
    ),
    "a rate that is assigned": (
        f"rate = tf.Variable(0.0, False); rate.assign(tf.placeholder(tf.float32)); "
        f"{SGD}(rate).minimize(loss)",
        "optimizer.learning_rate",
        0.1,
    ),
    "a rate that the loop decays": (
        f"rate = tf.Variable(0.1, False); rate.assign(rate / 2); {SGD}(rate).minimize(loss)",
        "optimizer.learning_rate",
        0.1,
    ),
    "a momentum that is fed": (
        "tf.train.MomentumOptimizer(0.1, tf.placeholder(tf.float32, name='m')).minimize(loss)",
        "model.training",
        "{m: 0.9}",
    ),
    "a dropout level with a default": (
        "loss += tf.reduce_mean(tf.nn.dropout(x, tf.placeholder_with_default(1.0, [], 'keep')))",
        "model.training",
        "{keep: 0.5}",
    ),
    "a statistic that nothing updates": (
        f"{MEAN[:-1]}; tf.assign(mean, tf.reduce_mean(x)); loss += mean",
        "model.updates",
        "{level: true}",
    ),
    "a target network": (
        "target = tf.Variable(tf.zeros(3), name='target'); target.assign(w); "
        f"{SGD}(0.1).minimize(loss + tf.reduce_sum(w * target), var_list=[w])",
        "model.updates",
        "{target: false}",
    ),
    "weight decay on the side": ("w.assign(0.9 * w)", "model.updates", "{w: false}"),
    "weight decay in 'losses'": (
        "tf.add_to_collection('losses', tf.nn.l2_loss(w))",
        "model.penalties",
        True,
    ),
    "a term on top of the optimiser's loss": (
        f"{SGD}(0.1).minimize(loss); loss += tf.nn.l2_loss(w)",
        "model.loss",
        "loss",
    ),
    "gradients that are summed in variables": (
        "total = tf.Variable(tf.zeros(3), False); total.assign_add(tf.gradients(loss, w)[0]); "
        f"{SGD}(0.1).apply_gradients([(total, w)])",
        "model.own_optimizer",
        False,
    ),
    "an update under a condition": (
        f"tf.cond(loss < 9, lambda: {SGD}(0.1).minimize(loss), tf.no_op)",
        "model.own_optimizer",
        False,
    ),
    "a constant that is drawn anew": (
        "np.random.rand(int(is_training)); "
        "loss += tf.reduce_mean(x @ np.random.randn(3, 3).astype('f'))",
        "model.mode_constants",
        True,
    ),
}
#: What is done as the source says, although its author may not have meant it.
WARNED = {
    "a variable without gradient": (
        'tf.Variable(1.0, name="spare")',
        "No gradient reaches spare (",
        7,
    ),
    "batch statistics in inference": (
        "loss += tf.reduce_mean(tf.contrib.slim.batch_norm(x))",
        "still takes batch statistics",
        7,
    ),
    "batch statistics in inference, not fused": (
        "loss += tf.reduce_mean(tf.layers.batch_normalization(x, training=True))",
        "still takes batch statistics",
        7,
    ),
    "dropout in inference": ("loss += tf.reduce_mean(tf.nn.dropout(x, 0.5))", "draws random", 7),
}
#: The near misses of those.
USE_KEPT = "\nloss += tf.reduce_mean(kept)"
FINE = {
    "a loss that waits for its training op": (
        "with tf.control_dependencies([tf.train.AdamOptimizer().minimize(loss)]): loss += 0"
    ),
    "the step beside an optimiser": (
        "step = tf.train.get_or_create_global_step()\n"
        "if is_training: loss *= tf.cast(step, tf.float32)\n"
        "tf.train.AdamOptimizer().minimize(loss, step)"
    ),
    "a last layer in one mode": (
        "loss += tf.reduce_mean(tf.layers.dense(x, 1))\n"
        "if is_training: loss += tf.reduce_mean(tf.layers.dense(x, 1))"
    ),
    "a Keras regulariser that is added": (
        "layer = tf.keras.layers.Dense(1, kernel_regularizer='l2', activity_regularizer='l1')\n"
        "with tf.name_scope('net'): loss += tf.reduce_mean(layer(x)) + sum(layer.losses)"
    ),
    "a switch that follows the mode": (
        "mode = tf.placeholder_with_default(is_training, [])\n"
        "loss += tf.reduce_mean(tf.layers.dropout(x, training=mode))"
    ),
    "a constant that is drawn alike": "loss += tf.reduce_mean(x @ np.random.randn(3, 3))",
    "a weight decay of zero": "tf.add_to_collection('losses', tf.nn.l2_loss(w) * 0.0)",
    "layer norm": "loss += tf.reduce_mean(tf.contrib.layers.layer_norm(x))",
    "dropout under a constant false": (
        "kept = tf.cond(tf.constant(False), lambda: tf.nn.dropout(x, 0.5), lambda: x)" + USE_KEPT
    ),
    "dropout beside a constant false": (
        "kept = tf.where_v2(False, tf.nn.dropout(x, 0.5), x)" + USE_KEPT
    ),
    "dropout before a constant false": (
        "thinned = tf.nn.dropout(x, 0.5)\n"
        "kept = tf.cond(tf.cast(0, tf.bool), lambda: thinned, lambda: x)" + USE_KEPT
    ),
    "dropout under a flag that is compared": (
        "kept = tf.layers.dropout(x, training=tf.equal(tf.constant('test'), 'train'))" + USE_KEPT
    ),
    "dropout with a rate times false": (
        "kept = tf.nn.dropout(x, rate=0.5 * tf.to_float(tf.constant(False)))" + USE_KEPT
    ),
    "Keras's dropout under a constant false": (
        "kept = tf.keras.layers.Dropout(0.5)(x, training=tf.constant(False))" + USE_KEPT
    ),
    "dimensions as 1.15 took them": (
        "kept = tf.get_variable('v', [3.0, True, np.float32(2)])" + USE_KEPT
    ),
    "printing": "with tf.control_dependencies([tf.print(x)]): loss += 0",
}


@pytest.mark.parametrize("case", FINE)
def test_not_warned(tmp_path, case):
    said = fit(function(tmp_path, START + FINE[case] + END), tmp_path, "--dry-run").stderr
    assert "Warning" not in said and "random numbers" not in said


@pytest.mark.parametrize("case", REFUSED)
def test_refused(tmp_path, case):
    lines, words, line = REFUSED[case]
    said = fit(function(tmp_path, START + lines + END), tmp_path, status=2).stderr
    error = said[said.index("Error: ") :]
    assert words in error and f"{tmp_path}/model.py, line {line}" in error


@pytest.mark.parametrize("case", WARNED)
def test_warned(tmp_path, case):
    lines, words, line = WARNED[case]
    said = fit(function(tmp_path, START + lines + END), tmp_path, "--dry-run").stderr
    (warning,) = (text for text in said.splitlines() if words in text)
    assert warning.startswith("Warning") and f"{tmp_path}/model.py, line {line}" in warning


@pytest.mark.parametrize("case", OPEN)
def test_what_cannot_be_known_is_refused_with_the_key_that_settles_it(tmp_path, case):
    lines, key, value = OPEN[case]
    stage, data = function(tmp_path, START + lines + END), arrays(tmp_path / "data.npz")
    flags = ["--data", data, "--steps", 1, "--batch-size", 2]
    said = train(stage, tmp_path / "run", *flags, status=2).stderr
    error = said[said.index("Error: ") :]
    assert key in error and f"{tmp_path}/model.py, line 7" in error
    train(stage, tmp_path / "run", *flags, "--set", f"{key}={value}")


def test_a_loose_write_runs_in_every_step_if_the_user_says_so(tmp_path):
    stage = function(tmp_path, START + OPEN["a statistic that nothing updates"][0] + END)
    fit(stage, tmp_path, *sets(model__updates__level=True))
    assert stored(tmp_path / "run")["level"] == pytest.approx(X.mean())


@pytest.mark.parametrize("own", ["", f"\n{SGD}(0.1).minimize(loss)"])
def test_a_loose_write_to_a_weight_runs_after_every_update_if_the_user_says_so(tmp_path, own):
    stage = function(tmp_path, START + OPEN["weight decay on the side"][0] + own + END)
    fit(stage, tmp_path, *sets(model__updates__w=True))
    expected = 0.9 * (W - 0.1 * 2 * W * (X**2).mean(0) / 3)
    np.testing.assert_allclose(stored(tmp_path / "run")["w"], expected, rtol=1e-5)


@pytest.mark.parametrize(("penalties", "added"), [(True, (W**2).sum() / 2), (False, 0)])
def test_the_user_says_whether_weight_decay_is_added(tmp_path, penalties, added):
    stage = function(tmp_path, START + OPEN["weight decay in 'losses'"][0] + END)
    fit(stage, tmp_path, *sets(model__penalties=penalties))
    assert logged(tmp_path / "run")[0]["loss"] == pytest.approx(((X * W) ** 2).mean() + added)


def test_both_of_two_writes_count(tmp_path):
    lines = f"{MEAN}for i in (1, 2): tf.add_to_collection('update_ops', tf.assign_add(mean, 1.0))"
    said = fit(function(tmp_path, START + lines + END), tmp_path, "--towers", 2, steps=2).stderr
    assert stored(tmp_path / "run")["level"] == 4 and "Warning" not in said


def test_an_output_whose_first_axis_is_not_the_example_is_refused(tmp_path):
    stage = function(tmp_path, "return {'z': tf.transpose(x * tf.Variable(1.0, name='w'))}", "x")
    given = [arrays(tmp_path / "w.npz", w=np.float32(1)), arrays(tmp_path / "x.npz", x=X[:3])]
    said = graphkit(
        "predict", *given, "--stage", stage, "--output", tmp_path / "out", status=2
    ).stderr
    assert "'z' has shape [3, 3], and its first axis does not follow the examples" in said
    assert not (tmp_path / "out/outputs.npz").exists()


def test_predict_notices_any_dependence_on_the_rest_of_the_batch(tmp_path):
    body = "return {'z': x - tf.reduce_mean(x, 0), 'own': x * tf.Variable(1.0, name='w')}"
    given = [arrays(tmp_path / "w.npz", w=np.float32(1)), arrays(tmp_path / "x.npz", x=X)]
    given += ["--stage", function(tmp_path, body, "x"), "--output", tmp_path / "out"]
    assert "An example's z depends on the others" in graphkit("predict", *given).stderr


def test_mistakes_in_the_call_name_the_remedy(tmp_path):
    stage = function(tmp_path, "return x", "x, yy")
    assert (
        "takes yy, and the data has only x, y. Did you mean 'y'?"
        in fit(stage, tmp_path, status=2).stderr
    )
    assert (
        "Return a dictionary" in fit(stage, tmp_path, *sets(data__rename__yy="y"), status=2).stderr
    )
    assert "Did you mean 'model'?" in fit(stage + "s", tmp_path, status=2).stderr
    assert (
        "Give yours with --data"
        in graphkit("train", "--stage", stage, "--dry-run", status=2).stderr
    )
    write(tmp_path / "old.py", "x = 1\nprint 'x'\n")
    said = fit(function(tmp_path, "if x is not None: import old", "x"), tmp_path, status=2).stderr
    assert "old.py, line 2" in said and "import it at the top of model.py" in said


def test_without_the_extra_the_error_gives_the_command(tmp_path, monkeypatch):
    monkeypatch.setattr("graphkit.tf1_shim.extra.find_spec", lambda name: None)
    for line in ("tf.layers.dense(x, 1)", "import tensorflow.contrib.slim"):
        said = fit(function(tmp_path, line), tmp_path, status=2).stderr
        assert "pip install tf-keras==" in said
