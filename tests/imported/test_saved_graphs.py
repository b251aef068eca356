"""Models without source. The recordings in `fixtures/tf1-saved` are TensorFlow 1.15's."""

import json
import shutil

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
import yaml

from graphkit.tf1_shim.behaviour import tensorflow_1
from support.cli import assert_same_run, graphkit, graphkit_json, logged, sets, stored, train
from support.foreign import KERNEL, MEAN, save_training_run
from support.imported import SAVED, SGD, X, arrays, fit, predicted

NETS = ["slim_bn_cond", "while_rnn"]


def recording(net):
    return dict(np.load(SAVED / net / "expected.npz"))


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


def save(prefix, build):
    """`build` may return the Saver's variables by their keys."""
    with tensorflow_1(), tf.Graph().as_default(), tf.Session() as session:
        keys = build()
        session.run(tf.global_variables_initializer())
        tf.train.Saver(keys).save(session, str(prefix))
    return f"{prefix}.meta"


@pytest.mark.parametrize("net", NETS)
def test_five_steps_give_the_recorded_losses_and_weights(net, tmp_path):
    expected = recording(net)
    data = arrays(tmp_path / "data.npz", x=expected["x"], y=expected["y"])
    said = fit(SAVED / net / "model.meta", tmp_path, data=data, status=2).stderr
    assert "--set 'model.training={keep_prob:0: 0.5}'" in said
    afresh = sets(model__training__keep_prob=1, model__carry_over=False)
    said = fit(SAVED / net / "model.meta", tmp_path, *afresh, data=data, steps=5).stderr
    assert "model.inputs: x: x:0, y: y:0" in said
    assert_close([line["loss"] for line in logged(tmp_path / "run")], expected["losses"])
    weights = stored(tmp_path / "run")
    assert {f"after/{name}" for name in weights} == {key for key in expected if "after/" in key}
    assert weights.pop("global_step") == 5  # a run counts its own steps
    for name, value in weights.items():
        assert_close(value, expected[f"after/{name}"])
    only_x = arrays(tmp_path / "x.npz", x=expected["x"])
    assert_close(predicted(tmp_path / "run", only_x, tmp_path)["logits"], expected["logits_after"])
    assert_close(predicted(SAVED / net, only_x, tmp_path)["logits"], expected["logits"])


@pytest.mark.parametrize("net", NETS)
def test_a_frozen_graph_predicts_and_retrains_on_two_towers(net, tmp_path):
    expected, frozen = recording(net), SAVED / net / "frozen.pb"
    data = arrays(tmp_path / "data.npz", x=expected["x"], label=expected["y"])
    assert_close(predicted(frozen, data, tmp_path)["logits"], expected["logits"])
    assert "set model.loss to" in fit(frozen, tmp_path, data=data, status=2).stderr
    arguments = ["--towers", 2, *sets(model__loss="cross_entropy", model__training__keep_prob=1)]
    said = fit(frozen, tmp_path, *arguments, data=data, steps=5).stderr
    before, after = stored(frozen), stored(tmp_path / "run")
    still = {name for name in before if np.array_equal(before[name], after[name])}
    if net == "while_rnn":  # with no batch statistics or penalties, it is the same model
        assert_close([line["loss"] for line in logged(tmp_path / "run")], expected["losses"])
        assert still == set()
    else:  # freezing has dropped what was in UPDATE_OPS
        assert still == {name for name in before if name.startswith("Conv") and "moving" in name}
        assert "Nothing updates Conv/BatchNorm/moving_mean" in said


@pytest.mark.slow
@pytest.mark.parametrize("net", NETS)
def test_pasted_config_resumes_exactly_with_dropout_and_exports_after_the_graph_is_gone(
    net, tmp_path
):
    expected = recording(net)
    folder = shutil.copytree(SAVED / net, tmp_path / "old")
    printed = graphkit("inspect-graph", folder).stdout
    config = yaml.safe_load(printed[printed.index("# To use it") :])
    assert config == graphkit_json("inspect-graph", folder)["config"]
    assert config["model"]["inference"] == {"is_training:0": False, "keep_prob:0": 1.0}
    assert config["model"]["training"] == {"is_training:0": True}
    (tmp_path / "model.yaml").write_text(yaml.safe_dump(config))
    data = arrays(tmp_path / "data.npz", x=expected["x"], y=expected["y"])
    given = ["--config", tmp_path / "model.yaml", "--set", "model.training={keep_prob:0: 0.5}"]
    given += ["--data", data, "--val-data", data, "--batch-size", 8, "--towers", 2, *SGD]
    given += ["--log-every", 1, *sets(validation__every=2)]
    for name, steps in (("whole", 4), ("resumed", 2), ("resumed", 4)):
        train(folder / "model.meta", tmp_path / name, "--steps", steps, *given)
    assert_same_run(tmp_path / "whole", tmp_path / "resumed")
    assert abs(logged(tmp_path / "whole")[0]["loss"] - expected["losses"][0]) > 1e-4
    shutil.rmtree(folder)
    for output in ("a.onnx", "a.pb"):
        graphkit("export-ckpt", tmp_path / "whole", "--output", tmp_path / output)
    scores = graphkit_json("evaluate", tmp_path / "whole")["metrics"]
    assert scores["loss"] == pytest.approx(logged(tmp_path / "whole", "val")[-1]["loss"])


@pytest.mark.parametrize("resource", [False, True])
def test_a_graph_with_a_queue_and_a_fixed_batch_predicts_any_number(tmp_path, resource):
    prefix = save_training_run(tmp_path / "net", resource=resource)
    data = arrays(tmp_path / "x.npz", rows=X[:7])
    found = predicted(prefix, data, tmp_path, *sets(model__outputs="[tower_0/prediction]"))
    np.testing.assert_allclose(found["tower_0/prediction"], X[:7] @ KERNEL - MEAN, atol=1e-5)


def test_a_fixed_batch_is_each_towers_and_padding_does_not_count_in_scores(tmp_path):
    def build():
        x, y = tf.FIFOQueue(8, [tf.float32, tf.int32], [[3], []]).dequeue_many(3)
        logits = tf.identity(tf.reshape(x, [3, 3]) @ tf.Variable(KERNEL, name="kernel"), "logits")
        tf.train.AdamOptimizer().minimize(tf.losses.sparse_softmax_cross_entropy(y, logits))

    stage, labels = save(tmp_path / "net", build), np.arange(8) % 2
    data = arrays(tmp_path / "data.npz", rows=X, classes=labels)
    each = np.log(np.exp(X @ KERNEL).sum(1)) - (X @ KERNEL)[np.arange(8), labels]
    scores = graphkit_json("evaluate", stage, "--data", data)["metrics"]
    assert scores["loss"] == pytest.approx(each.mean(), rel=1e-5)
    assert "Give --batch-size 6" in fit(stage, tmp_path, "--towers", 2, data=data, status=2).stderr
    said = train(stage, tmp_path / "run", "--data", data, "--towers", 2, "--steps", 1).stderr
    assert "3 per tower x 2 towers" in said
    checked = graphkit_json(
        "inspect-graph", "--stage", stage, "--data", data, "--towers", 2, "--check"
    )
    assert checked["comparison"]["relative_difference"] < 1e-6


def test_a_partitioned_variable_is_cut_from_its_whole(tmp_path):
    def build():
        whole = tf.get_variable(
            "kernel",
            [3, 2],
            initializer=lambda shape, dtype, partition_info: KERNEL[partition_info.var_offset[0] :][
                : shape[0]
            ],
            partitioner=tf.fixed_size_partitioner(2),
        )
        tf.identity(tf.placeholder(tf.float32, [None, 3], "x") @ tf.convert_to_tensor(whole), "y")

    stage = save(tmp_path / "net", build)
    found = predicted(stage, arrays(tmp_path / "x.npz", x=X), tmp_path)
    np.testing.assert_allclose(found["y"], X @ KERNEL, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "label", "loss", "baseline"),
    [
        ("squared_error", X[:, :2], np.mean((X @ KERNEL - X[:, :2]) ** 2), X[:, :2].var(0).mean()),
        (
            "absolute_error",
            X[:, :2],
            np.abs(X @ KERNEL - X[:, :2]).mean(),
            np.abs(X[:, :2] - np.median(X[:, :2], 0)).mean(),
        ),
        (
            "cross_entropy",
            np.tile([1.0, 0.0], (8, 1)),
            np.log1p(np.exp(np.diff(X @ KERNEL))).mean(),
            0,
        ),
    ],
)
def test_named_losses_and_their_baselines(tmp_path, kind, label, loss, baseline):
    def build():
        scores = tf.placeholder(tf.float32, [None, 3], "x") @ tf.Variable(KERNEL)
        tf.identity(tf.nn.softmax(scores) if kind == "cross_entropy" else scores, "output")

    data = arrays(tmp_path / "data.npz", x=X, label=label)
    scores = graphkit_json(
        "evaluate", save(tmp_path / "net", build), "--data", data, *sets(model__loss=kind)
    )
    assert scores["metrics"]["loss"] == pytest.approx(loss, rel=1e-5)
    assert scores["baseline"]["loss"] == pytest.approx(baseline, rel=1e-5)


LOGITS, CLASSES = X @ KERNEL, np.arange(8) % 2
ENTROPY = np.log(np.exp(LOGITS).sum(1)) - LOGITS[np.arange(8), CLASSES]
TAGS = np.float32(X[:, :2] > 0.3)


def logits_of():
    return tf.placeholder(tf.float32, [None, 3], "x") @ tf.Variable(KERNEL, name="kernel")


def entropy_of(logits):
    label = tf.placeholder(tf.int32, [None], "label")
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels=label, logits=logits)


def scored(tmp_path, end, label, status=0):
    def build():
        logits = logits_of()
        tf.argmax(logits, 1, name="classes")
        tf.identity(end(logits), "output")

    data = arrays(tmp_path / "data.npz", x=X, label=label)
    given = sets(model__loss="cross_entropy", model__outputs="[classes, output]")
    stage = save(tmp_path / "net", build)
    return graphkit("evaluate", stage, "--data", data, *given, "--json", status=status)


@pytest.mark.parametrize(
    "end",
    [
        lambda logits: tf.reshape(tf.nn.softmax(logits), tf.shape(logits)),
        lambda logits: tf.squeeze(tf.nn.softmax(logits[:, None, None]), [1, 2]),
        lambda logits: (raised := tf.exp(logits)) / tf.reduce_sum(raised, 1, keepdims=True),
    ],
)
def test_cross_entropy_finds_the_logits_of_any_softmax(tmp_path, end):
    scores = json.loads(scored(tmp_path, end, CLASSES).stdout)
    assert scores["metrics"]["loss"] == pytest.approx(ENTROPY.mean(), rel=1e-5)


def test_behind_a_sigmoid_each_score_is_a_question_of_its_own(tmp_path):
    def entropy(probability):
        return -np.log(np.where(TAGS, probability, 1 - probability)).mean()

    scores = json.loads(scored(tmp_path, tf.sigmoid, TAGS).stdout)
    assert scores["metrics"]["loss"] == pytest.approx(entropy(1 / (1 + np.exp(-LOGITS))), rel=1e-5)
    assert scores["baseline"]["loss"] == pytest.approx(entropy(TAGS.mean(0)), rel=1e-5)


@pytest.mark.parametrize(
    ("end", "label", "words"),
    [
        (tf.sigmoid, 255 * TAGS, "must lie from 0 to 1"),
        (tf.nn.softmax, TAGS, "must add up to 1"),
        (tf.nn.softmax, CLASSES / 2, "must be whole numbers"),
        (lambda logits: tf.nn.softmax(logits[..., None], 1), CLASSES, "on the last axis"),
    ],
)
def test_labels_that_cross_entropy_cannot_mean_are_refused(tmp_path, end, label, words):
    assert words in scored(tmp_path, end, label, status=2).stderr


def with_saliency(logits, loss, optimizer):
    tf.gradients(tf.reduce_max(logits), tf.trainable_variables())
    optimizer.minimize(loss)


def with_loss_scaling(logits, loss, optimizer):
    pairs = optimizer.compute_gradients(loss * 128)
    optimizer.apply_gradients([(gradient / 128, weight) for gradient, weight in pairs])


def with_an_unused_penalty(logits, loss, optimizer):
    tf.add_to_collection(tf.GraphKeys.REGULARIZATION_LOSSES, tf.nn.l2_loss(logits))
    optimizer.minimize(loss)


def with_a_loss_for_each_example(logits, loss, optimizer):
    optimizer.minimize(loss.op.inputs[0] * 1)


@pytest.mark.parametrize(
    "rest", [with_saliency, with_loss_scaling, with_an_unused_penalty, with_a_loss_for_each_example]
)
def test_the_loss_is_what_the_graphs_optimiser_minimised(tmp_path, rest):
    def build():
        logits = tf.identity(logits_of(), "logits")
        rest(logits, tf.reduce_mean(entropy_of(logits)), tf.train.AdamOptimizer())

    data = arrays(tmp_path / "data.npz", x=X, label=CLASSES)
    said = fit(save(tmp_path / "net", build), tmp_path, data=data).stderr
    first = ENTROPY.sum() if rest is with_a_loss_for_each_example else ENTROPY.mean()
    assert logged(tmp_path / "run")[0]["loss"] == pytest.approx(first, rel=1e-5)
    assert "random" not in said
    weights = stored(tmp_path / "run")["kernel"]
    after = np.log(np.exp(X @ weights).sum(1)) - (X @ weights)[np.arange(8), CLASSES]
    scores = graphkit_json("evaluate", tmp_path / "run")["metrics"]
    assert scores["loss"] == pytest.approx(after.mean(), rel=1e-5)


def test_without_an_optimiser_the_likely_losses_are_listed(tmp_path):
    def build():
        tf.reduce_mean(entropy_of(logits_of()))

    data = arrays(tmp_path / "data.npz", x=X, label=CLASSES)
    said = fit(save(tmp_path / "net", build), tmp_path, data=data, status=2).stderr
    assert "It might be Mean:0." in said


def test_a_switch_in_a_variable_and_keys_of_the_savers_own(tmp_path):
    def build():
        mode, logits = tf.Variable(True, False, name="mode"), logits_of()
        tf.identity(tf.cond(mode, lambda: tf.nn.dropout(logits, 0.5), lambda: logits), "output")
        return {"a": mode, "b": tf.trainable_variables()[0]}

    stage, data = save(tmp_path / "net", build), arrays(tmp_path / "a.npz", x=X, label=LOGITS)
    np.testing.assert_allclose(predicted(stage, data, tmp_path)["output"], LOGITS, atol=1e-6)
    fit(stage, tmp_path, *sets(model__loss="squared_error"), data=data)
    # Dropped or doubled, each value is off by itself.
    assert logged(tmp_path / "run")[0]["loss"] == pytest.approx(np.mean(LOGITS**2), rel=1e-5)


@pytest.mark.parametrize("by_hand", [False, True])
def test_statistics_of_any_name_stay_untrained_in_a_frozen_graph(tmp_path, by_hand):
    with tensorflow_1(), tf.Graph().as_default() as graph, tf.Session() as session:
        logits, mode = logits_of(), tf.placeholder(tf.bool, [], "is_training")
        kept = tf.Variable([0.5, 1], name="centre"), tf.Variable([2.0, 3], name="spread")
        mean, variance = tf.cond(mode, lambda: tf.nn.moments(logits, 0), lambda: kept)
        normal = tf.nn.batch_normalization(logits, mean, variance, None, None, 1e-3)
        tf.identity((logits - mean) / tf.sqrt(variance + 1e-3) if by_hand else normal, "output")
        session.run(tf.global_variables_initializer())
        frozen = tf.graph_util.convert_variables_to_constants(
            session, graph.as_graph_def(), ["output"]
        )
    (stage := tmp_path / "frozen.pb").write_bytes(frozen.SerializeToString())
    data = arrays(tmp_path / "a.npz", x=X, label=LOGITS)
    given = sets(model__loss="squared_error", model__training__is_training=False)
    said = fit(stage, tmp_path, *given, *sets(init__exclude="[kernel]"), data=data, status=2).stderr
    assert "holds no initialisers" in said
    fit(stage, tmp_path, *given, data=data)
    before, after = stored(stage), stored(tmp_path / "run")
    assert [name for name in before if (before[name] != after[name]).any()] == ["kernel"]


def test_inputs_that_cannot_be_told_apart_are_listed(tmp_path):
    def build():
        a, b = (tf.placeholder(tf.float32, [None, 3], name) for name in "ab")
        tf.identity((a - b) @ tf.Variable(KERNEL), "output")

    stage, data = save(tmp_path / "net", build), arrays(tmp_path / "data.npz", p=X, q=2 * X)
    said = graphkit("predict", stage, data, "--output", tmp_path / "out", status=2).stderr
    assert "needs a:0 (float32 [None, 3]), b:0" in said and "has p (float32 [3]), q" in said
    found = predicted(stage, data, tmp_path, *sets(model__inputs__q="a"))
    np.testing.assert_allclose(found["output"], X @ KERNEL, atol=1e-6)


@pytest.mark.parametrize(
    ("path", "slope", "offset"),
    [
        ("v2_ckpt_regression", 0.213962, 1.049525),
        ("saved_model_regression", 0.213962, 1.049525),
        ("frozen/regression.pb", 0.213962, 1.049525),
        ("v1_ckpt_sharded_half_plus_two", 0.5, 2),
        ("saved_model_half_plus_three", 0.5, 3),
    ],
)
def test_old_files_predict(shared, tmp_path, path, slope, offset):
    data = arrays(tmp_path / "x.npz", x=X[:, :1])
    (found,) = predicted(shared / "data/tf1_artifacts" / path, data, tmp_path).values()
    np.testing.assert_allclose(found, slope * X[:, :1] + offset, atol=1e-5)


def test_the_frozen_lstm_predicts_what_tensorflow_does(shared, tmp_path):
    path, images = (
        shared / "data/tf1_artifacts/frozen/lstm.pb",
        np.random.default_rng(0).random((3, 784)),
    )
    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(tf.GraphDef.FromString(path.read_bytes()), name="")
        expected = session.run("output:0", {"X:0": images, "keep_prob:0": 1})
    assert_close(
        predicted(path, arrays(tmp_path / "x.npz", X=images), tmp_path)["output"], expected
    )


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("pbtxt/run1.pbtxt", "a graph without weights"),
        ("v1_ckpt_mnist", "Add --stage"),
        ("v2_ckpt_mnist_no_meta", "Add --stage"),
        ("keras/tiny_xception.h5", "takes 'x' in shape [64, 64, 1]"),
    ],
)
def test_old_files_that_cannot_predict_say_why(shared, tmp_path, path, reason):
    arguments = [
        shared / "data/tf1_artifacts" / path,
        arrays(tmp_path / "x.npz"),
        "--output",
        tmp_path,
    ]
    assert reason in graphkit("predict", *arguments, status=2).stderr
