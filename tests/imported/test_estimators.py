"""An Estimator's `model_fn` is a stage as it stands; and tables, strings and sparse labels."""

import json

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.behaviour import tensorflow_1
from support.cli import graphkit, graphkit_json, logged, sets, stored, train
from support.imported import W, X, Y, arrays, fit, function, predicted, write

MODEL_FN = """
    import tensorflow as tf

    def model_fn(features, labels, mode, params):
        sizes = map(int, params["sizes"].split(","))
        w = tf.get_variable("w", initializer=[0.5, -1.0, 2.0][: sizes[0]])
        guess = tf.reduce_sum(FEATURE * w, 1)
        if mode == tf.estimator.ModeKeys.PREDICT:
            return tf.estimator.EstimatorSpec(mode, {"guess": guess, "sign": guess > 0})
        loss = tf.losses.mean_squared_error(labels, guess)
        if mode == tf.estimator.ModeKeys.EVAL:
            scores = {
                "rmse": tf.metrics.root_mean_squared_error(labels, guess),
                "precision": tf.metrics.precision(labels > 0, guess > 0),
            }
            return tf.estimator.EstimatorSpec(mode, loss=loss, eval_metric_ops=scores)
        step = tf.train.get_global_step()
        tf.train.AdamOptimizer(9.0).minimize(loss, step)  # built, but never run
        rate = params["rate"] / tf.to_float(step + 1)
        train_op = tf.train.GradientDescentOptimizer(rate).minimize(loss, step)
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)

    def usual():
        return {"sizes": "3,1", "rate": 0.1}
"""


def estimator(folder, feature='features["x"]', text=MODEL_FN):
    return f"{write(folder / 'model.py', text.replace('FEATURE', feature))}:model_fn"


def run(stage, folder, data, *arguments, steps=1, status=0):
    flags = ["--data", data, "--val-data", data, "--steps", steps, "--log-every", 1]
    return train(stage, folder / "run", *flags, *arguments, status=status)


def descended(rates):
    w = W
    for rate in rates:
        w = w - rate * 2 * X.T @ (X @ w - Y) / len(X)
    return w


@pytest.mark.parametrize(
    ("feature", "params"),
    [
        ('features["x"]', sets(model__params='{sizes: "3", rate: 1e-1}')),
        ("tf.reshape(features, [-1, 3])", sets(model__params_from="usual")),
    ],
)
def test_a_model_fn_trains_scores_and_predicts_in_its_three_modes(tmp_path, feature, params):
    data, w = arrays(tmp_path / "data.npz"), descended([0.1, 0.05, 0.1 / 3])
    flags = [*params, "--batch-size", 8, "--towers", 2]
    assert (
        "Warning" not in run(estimator(tmp_path, feature), tmp_path, data, *flags, steps=2).stderr
    )
    graphkit("train", "--run-dir", tmp_path / "run", "--steps", 3)
    np.testing.assert_allclose(stored(tmp_path / "run")["w"], w, rtol=1e-5)

    (tmp_path / "model.py").unlink()  # the run has kept its graph
    scores = graphkit_json("evaluate", tmp_path / "run", *sets(train__batch_size=3))["metrics"]
    assert scores["rmse"] == pytest.approx(np.sqrt(((X @ w - Y) ** 2).mean()), rel=1e-5)
    assert scores["precision"] == pytest.approx((Y[X @ w > 0] > 0).mean())
    found = predicted(tmp_path / "run", arrays(tmp_path / "x.npz", x=X), tmp_path)
    np.testing.assert_allclose(found["guess"], X @ w, rtol=1e-4)
    assert np.array_equal(found["sign"], X @ w > 0)


def test_sums_over_batches_leave_out_the_padding_of_a_fixed_batch(tmp_path):
    flags = sets(model__params_from="usual", model__params__rate=0, model__batch_size=3)
    run(estimator(tmp_path), tmp_path, arrays(tmp_path / "data.npz"), *flags)
    rmse = logged(tmp_path / "run", "val")[0]["rmse"]
    assert rmse == pytest.approx(np.sqrt(((X @ W - Y) ** 2).mean()), rel=1e-5)


def test_its_checkpoint_loads_unrenamed_and_goes_on_at_its_step(tmp_path):
    with tensorflow_1(), tf.Graph().as_default(), tf.Session() as session:
        tf.Variable(descended([0.1]), name="w", dtype=tf.float32)
        tf.Variable(np.int64(1), name="global_step")
        session.run(tf.global_variables_initializer())
        old = tf.train.Saver().save(session, str(tmp_path / "old/model.ckpt"), 1)
    stage, data = estimator(tmp_path), arrays(tmp_path / "data.npz")
    usual = sets(model__params_from="usual")
    found = predicted(old, arrays(tmp_path / "x.npz", x=X), tmp_path, "--stage", stage, *usual)
    np.testing.assert_allclose(found["guess"], X @ descended([0.1]), rtol=1e-4)
    run(stage, tmp_path, data, *usual, "--init-from", tmp_path / "old", "--batch-size", 8)
    np.testing.assert_allclose(stored(tmp_path / "run")["w"], descended([0.1, 0.05]), rtol=1e-5)


def test_a_missing_param_or_feature_is_named(tmp_path):
    data = arrays(tmp_path / "data.npz")
    assert (
        "--set model.params.sizes=VALUE"
        in run(estimator(tmp_path), tmp_path, data, status=2).stderr
    )
    stage = estimator(tmp_path, 'features["xs"]')
    said = run(stage, tmp_path, data, *sets(model__params_from="usual"), status=2).stderr
    assert "data.rename.xs" in said


def rows(path, *examples):
    path.write_text("".join(json.dumps(example) + "\n" for example in examples))
    return path


def test_feature_columns_take_words_and_lists_without_their_padding(tmp_path):
    (tmp_path / "colours.txt").write_text("red\ngreen\n")
    text = f"""
        import tensorflow as tf
        column = tf.feature_column
        def model_fn(features, labels, mode):
            colour = column.categorical_column_with_vocabulary_file(
                "colour", {str(tmp_path / "colours.txt")!r}, num_oov_buckets=1)
            tags = column.categorical_column_with_identity("tags", 3)
            columns = [column.indicator_column(c) for c in (colour, tags)]
            seen = column.input_layer(features, columns)
            guess = tf.layers.dense(seen, 1, kernel_initializer=tf.zeros_initializer())
            if mode == "infer":
                return tf.estimator.EstimatorSpec(mode, {{"seen": seen, "guess": guess}})
            loss = tf.reduce_mean((guess[:, 0] - tf.to_float(labels)) ** 2)
            update = tf.train.AdagradOptimizer(1).minimize(loss)
            return tf.estimator.EstimatorSpec(mode, None, loss, update)
    """
    data = rows(
        tmp_path / "data.jsonl",
        {"colour": "green", "tags": [1, 2, 2], "label": 1},
        {"colour": "mauve", "tags": [0], "label": 0},
        {"colour": "red", "tags": [], "label": 1},
        {"colour": "red", "tags": [1], "label": 0},
    )
    run(estimator(tmp_path, text=text), tmp_path, data, "--batch-size", 4, "--towers", 2)
    (tmp_path / "colours.txt").unlink()  # the run has kept the table
    expected = [[0, 1, 0, 0, 1, 2], [0, 0, 1, 1, 0, 0], [1, 0, 0, 0, 0, 0], [1, 0, 0, 0, 1, 0]]
    assert predicted(tmp_path / "run", data, tmp_path)["seen"].tolist() == expected


@pytest.mark.parametrize("own_placeholder", [False, True])
def test_sparse_labels_lack_the_padding_and_a_sparse_output_is_padded(tmp_path, own_placeholder):
    body = f"""
        label = {"tf.sparse_placeholder(tf.int32)" if own_placeholder else "label"}
        logits = tf.transpose(x * tf.Variable(1.0, name="w"), [1, 0, 2])
        steps = tf.fill(tf.shape(x)[:1], 4)
        return {{
            "inputs": {{{'"label": label' if own_placeholder else ""}}},
            "loss": tf.reduce_mean(tf.nn.ctc_loss(label, logits, steps)),
            "count": tf.size(label.values),
            "read": tf.nn.ctc_greedy_decoder(logits, steps)[0][0],
        }}
    """
    frames = 30 * np.eye(3)  # the last class is the blank
    examples = [([0, 2, 1, 0], [0, 1, 0]), ([2, 1, 1, 2], [1])]
    data = rows(
        tmp_path / "data.jsonl", *({"x": frames[x].tolist(), "label": y} for x, y in examples)
    )
    stage = function(tmp_path, body, "x" if own_placeholder else "x, label")
    if not own_placeholder:
        assert "model.dtypes.FIELD=sparse" in fit(stage, tmp_path, data=data, status=2).stderr
    sparse = [] if own_placeholder else sets(model__dtypes__label="sparse")
    fit(stage, tmp_path, *sparse, "--batch-size", 2, "--towers", 2, data=data)
    first = logged(tmp_path / "run")[0]
    assert first["loss"] < 1e-5 and first["count"] == 2  # the mean of the two towers' 3 and 1
    assert predicted(tmp_path / "run", data, tmp_path)["read"].tolist() == [[0, 1, 0], [1, -1, -1]]


def test_a_saved_graph_looks_words_up_in_its_assets_alone(tmp_path):
    (tmp_path / "words.txt").write_text("the\ncat\nsat\n")
    with tensorflow_1(), tf.Graph().as_default(), tf.Session() as session:
        start = tf.lookup.TextFileInitializer(
            str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1
        )
        ids = tf.lookup.StaticHashTable(start, 3).lookup(tf.placeholder(tf.string, [None], "word"))
        tf.gather(tf.Variable([10.0, 20.0, 30.0, 40.0]), ids, name="logits")
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, str(tmp_path / "old/net"))
    data = rows(tmp_path / "data.jsonl", *({"word": word} for word in ["sat", "dog", "the"]))
    net, output = tmp_path / "old/net.meta", ["--output", tmp_path / "out"]
    assert "old/assets/words.txt" in graphkit("predict", net, data, *output, status=2).stderr
    write(tmp_path / "old/assets/words.txt", "the\ncat\nsat\n")
    assert predicted(net, data, tmp_path)["logits"].tolist() == [30, 40, 10]


AVERAGING = """
    import tensorflow as tf

    def model_fn(features, labels, mode):
        w = tf.get_variable("w", initializer=[0.5, -1.0, 2.0])
        guess = tf.reduce_sum(tf.nest.map_structure(tf.identity, features)["x"] * w, 1)
        average = tf.train.ExponentialMovingAverage(0.75)
        scaffold = tf.train.Scaffold(saver=FEATURE)
        if mode == "infer":
            return tf.estimator.EstimatorSpec(mode, guess, scaffold=scaffold)
        loss = tf.losses.mean_squared_error(labels, guess)
        if mode == "eval":
            return tf.estimator.EstimatorSpec(mode, loss=loss, scaffold=scaffold)
        with tf.control_dependencies([tf.train.GradientDescentOptimizer(0.1).minimize(loss)]):
            return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=average.apply([w]))
"""


@pytest.mark.parametrize(
    ("saver", "share"), [("None", 1), ("tf.train.Saver(average.variables_to_restore([w]))", 0.25)]
)
def test_averages_are_used_only_if_its_saver_restores_them(tmp_path, saver, share):
    data, w = arrays(tmp_path / "data.npz"), W + share * (descended([0.1]) - W)
    run(estimator(tmp_path, saver, AVERAGING), tmp_path, data, "--batch-size", 8)
    assert logged(tmp_path / "run", "val")[0]["loss"] == pytest.approx(((X @ w - Y) ** 2).mean())
    found = predicted(tmp_path / "run", data, tmp_path)["predictions"]
    np.testing.assert_allclose(found, X @ w, rtol=1e-4)


def test_a_head_and_a_linear_model_of_columns(tmp_path):
    text = """
        import tensorflow as tf
        def model_fn(features, labels, mode):
            column = tf.feature_column
            logits = column.linear_model(features, [column.numeric_column("x", [3])])
            descend = tf.train.GradientDescentOptimizer(0.1).minimize
            return tf.estimator.RegressionHead().create_estimator_spec(
                features, mode, logits, labels, train_op_fn=descend)
    """
    run(estimator(tmp_path, text=text), tmp_path, arrays(tmp_path / "data.npz"), "--batch-size", 8)
    found = stored(tmp_path / "run")["linear_model/x/weights"]
    np.testing.assert_allclose(found[:, 0], 0.2 * X.T @ Y / 8, rtol=1e-5)
