"""What cannot be carried over is refused or warned of by name, with the user's file and line."""

import numpy as np
import pytest

from support.cli import graphkit, graphkit_json, sets, stored
from support.imported import X, arrays, fit, function, write

# A case's own lines start at line 7 of its file.
START = 'w = tf.Variable([0.5, -1.0, 2.0], name="w")\nloss = tf.reduce_mean(tf.square(x * w))\n'
END = '\nreturn {"loss": loss, "z": x * w}'
MEAN = 'mean = tf.Variable(0.0, trainable=False, name="level")\n'

REFUSED = {
    "a queue": ("loss += tf.FIFOQueue(2, tf.float32, []).dequeue()", "Queue", 7),
    "a table": (
        "pairs = tf.lookup.KeyValueTensorInitializer([1], [2.0])\n"
        "loss += tf.lookup.StaticHashTable(pairs, 0.0).lookup(tf.constant(1))",
        "LookupTableFindV2, which has a state",
        8,
    ),
    "a streaming metric": ("loss += tf.metrics.mean(x)[1]", "tf.metrics sums over batches", 7),
    "a lost contrib op": (
        "tf.contrib.resampler.resampler(x, x)",
        "tf.contrib.resampler is gone",
        7,
    ),
    "a lost contrib import": (
        "from tensorflow.contrib.image import rotate",
        "contrib.image is gone",
        7,
    ),
    "python 2": ("print 'hello'", "2to3", 7),
    "a written weight": (
        "tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, tf.assign(w, tf.abs(w), name='clip'))",
        "also writes it",
        7,
    ),
    "its own training op": (
        "with tf.control_dependencies([tf.train.AdamOptimizer().minimize(loss)]): loss += 0",
        "own optimiser",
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
WARNED = {
    "a variable without gradient": (
        'tf.Variable(1.0, name="spare")',
        "No gradient reaches spare (",
        7,
    ),
    "a statistic that nothing updates": (
        f"{MEAN}tf.assign(mean, tf.reduce_mean(x))\nloss += mean",
        "Nothing updates level (",
        7,
    ),
    "two writes": (
        f"{MEAN}for i in (1, 2): tf.add_to_collection('update_ops', tf.assign_add(mean, 1.0))",
        "writes level more than once",
        8,
    ),
    "a second optimiser": (
        "tf.train.AdamOptimizer().minimize(loss)\ntf.train.RMSPropOptimizer(1).minimize(loss)",
        "2 optimisers",
        8,
    ),
    "an optimiser of some weights": (
        "b = tf.Variable(1.0); loss += b\ntf.train.AdamOptimizer().minimize(loss, var_list=[b])",
        "leaves w alone",
        8,
    ),
    "weight decay in 'losses'": (
        "tf.add_to_collection('losses', tf.nn.l2_loss(w))",
        "weight decay",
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
    "a constraint": (
        "loss += tf.Variable(1.0, name='b', constraint=tf.nn.relu)",
        "constrains or clips b (",
        7,
    ),
    "clipping on the side": ("w.assign(tf.clip_by_value(w, -1, 1))", "or clips w (", 5),
    "a Keras layer frozen late": (
        "layer = tf.keras.layers.Dense(1); loss += tf.reduce_mean(layer(x))\n"
        "layer.trainable = False",
        "dense/kernel (",
        7,
    ),
    "a Keras regulariser": (
        "loss += tf.reduce_mean(tf.keras.layers.Dense(1, kernel_regularizer='l2')(x))",
        "Keras penalty on dense/kernel (",
        7,
    ),
    "a switch with a default": (
        "mode = tf.placeholder_with_default(False, [], 'mode')\n"
        "loss += tf.reduce_mean(tf.layers.dropout(x, training=mode))",
        "stays False in training",
        7,
    ),
    "a switch in a variable": (
        "mode = tf.Variable(False, False, name='mode')\n"
        "loss += tf.reduce_mean(tf.layers.dropout(x, training=mode))",
        "stays False in training",
        7,
    ),
    "a dropout level with a default": (
        "loss += tf.reduce_mean(tf.nn.dropout(x, tf.placeholder_with_default(1.0, [])))",
        "stays 1.0 in training",
        7,
    ),
    "a constant that is drawn anew": (
        "if is_training: np.random.rand()\n"
        "loss += tf.reduce_mean(x @ np.random.randn(3, 3).astype('f'))",
        "has other values in inference",
        8,
    ),
    "dropout in inference": ("loss += tf.reduce_mean(tf.nn.dropout(x, 0.5))", "draws random", 7),
    "weights set in a session": ("tf.Session().run(w.assign([1, 2, 3]))", "runs a Session", 7),
}
#: The near misses of those.
FINE = {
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
    "printing": "with tf.control_dependencies([tf.print(x)]): loss += 0",
}


@pytest.mark.parametrize("case", FINE)
def test_not_warned(tmp_path, case):
    said = fit(function(tmp_path, START + FINE[case] + END), tmp_path, "--dry-run").stderr
    assert "Warning" not in said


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


def test_both_of_two_writes_count(tmp_path):
    fit(function(tmp_path, START + WARNED["two writes"][0] + END), tmp_path, "--towers", 2, steps=2)
    assert stored(tmp_path / "run")["level"] == 4


def test_a_statistic_that_nothing_updates_fails_the_check_unless_it_is_frozen(tmp_path):
    stage = function(tmp_path, START + WARNED["a statistic that nothing updates"][0] + END)
    arguments = ["inspect-graph", "--stage", stage, "--data", arrays(tmp_path / "a.npz"), "--check"]
    findings = graphkit_json(*arguments, status=1)["findings"]
    assert [f["message"][:21] for f in findings if f["severity"] == "fault"] == [
        "Nothing updates level"
    ]
    graphkit(*arguments, *sets(optimizer__freeze="[level]"))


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
    said = fit(function(tmp_path, "import old", "x"), tmp_path, status=2).stderr
    assert "old.py, line 2" in said and "2to3" in said


def test_without_the_extra_the_error_gives_the_command(tmp_path, monkeypatch):
    monkeypatch.setattr("graphkit.tf1_shim.old_tensorflow.find_spec", lambda name: None)
    for line in ("tf.layers.dense(x, 1)", "import tensorflow.contrib.slim"):
        said = fit(function(tmp_path, line), tmp_path, status=2).stderr
        assert "pip install tf-keras==" in said
