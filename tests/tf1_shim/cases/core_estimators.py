"""Estimators from training to serving."""

import os
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.contrib import predictor
from tensorflow.contrib.tpu.python.tpu import tpu_config, tpu_estimator
from tensorflow.python.estimator.canned import head

columns = tf.feature_column
FEATURES = {
    "x": np.array([[0.5, 1], [2, -1], [0, 3], [1, 1]], np.float32),
    "a": np.array([0, 1, 2, 1]),
    "b": np.array([2, 2, 0, 1]),
}
LABELS = np.array([1, 0, 1, 0])


def batches():
    return tf.data.Dataset.from_tensor_slices((FEATURES, LABELS)).batch(4)


def ramp(shape, dtype=None, partition_info=None):
    return np.linspace(-0.5, 0.7, np.prod(shape)).reshape(shape).astype(np.float32)


class Ramps(tf.train.SessionRunHook):
    """Gives each trainable variable a known start, since random ones differ between versions."""

    def after_create_session(self, session, coord):
        for variable in session.graph.get_collection("trainable_variables"):
            variable.load(ramp(variable.shape.as_list()), session)


def categories():
    return [columns.categorical_column_with_identity(key, 3) for key in "ab"]


def dense_columns():
    shared = columns.shared_embedding_columns(categories(), 2)
    return [columns.numeric_column("x", 2), columns.indicator_column(categories()[0]), *shared]


def model_fn(features, labels, mode):
    logits = tf.layers.dense(columns.input_layer(features, dense_columns()), 1)
    optimizer = tf.contrib.estimator.clip_gradients_by_norm(tf.train.AdamOptimizer(0.1), 0.1)
    made = tf.contrib.estimator.binary_classification_head()
    return made.create_estimator_spec(features, mode, logits, labels, optimizer)


def receiver():
    shapes = {key: (tf.as_dtype(each.dtype), each.shape) for key, each in FEATURES.items()}
    fed = {key: tf.placeholder(*shape) for key, shape in shapes.items()}
    return tf.estimator.export.ServingInputReceiver(fed, fed)


def trained(estimator):
    estimator.train(lambda: batches().repeat(), steps=2, hooks=[Ramps()])
    return {name: estimator.get_variable_value(name) for name in estimator.get_variable_names()}


def case_train_evaluate_and_export():
    with tempfile.TemporaryDirectory() as folder:
        estimator = tf.estimator.Estimator(model_fn, folder)
        inputs = tf.estimator.inputs.numpy_input_fn(FEATURES, LABELS, 4, None, shuffle=False)
        best = tf.estimator.BestExporter(
            "best", receiver, compare_fn=lambda best_eval_result, current_eval_result: True
        )
        scores, (exported,) = tf.estimator.train_and_evaluate(
            estimator,
            tf.estimator.TrainSpec(inputs, 2, [Ramps()]),
            tf.estimator.EvalSpec(batches, exporters=best),
        )
        again = estimator.export_savedmodel(folder, receiver)
        return [
            scores,
            estimator.get_variable_names(),
            Path(os.fsdecode(again), "saved_model.pb").exists(),
            predictor.from_saved_model(exported, "predict")(FEATURES)["logits"],
            predictor.from_estimator(estimator, receiver, "predict")(FEATURES)["logits"],
        ]


def case_wide_and_deep():
    with tempfile.TemporaryDirectory() as folder:
        estimator = tf.estimator.DNNLinearCombinedClassifier(
            folder,
            [categories()[0], columns.crossed_column(categories(), 4)],
            dnn_feature_columns=[*dense_columns(), columns.embedding_column(categories()[1], 2)],
            dnn_hidden_units=[2],
            batch_norm=True,
        )
        return [trained(estimator), estimator.evaluate(batches)]


def case_tpu_estimator_off_a_tpu():
    def model(features, labels, mode, params):
        guess = tf.layers.dense(features["x"], 1, kernel_initializer=ramp)
        if mode == tf.estimator.ModeKeys.PREDICT:
            return tf.contrib.tpu.TPUEstimatorSpec(mode, predictions={"guess": guess})
        loss = tf.losses.mean_squared_error(labels, guess[:, 0]) / params["batch_size"]
        step = tf.train.GradientDescentOptimizer(0.1).minimize(loss, tf.train.get_global_step())
        metrics = (lambda guess: {"mean": tf.metrics.mean(guess)}, [guess])
        return tpu_estimator.TPUEstimatorSpec(mode, loss=loss, train_op=step, eval_metrics=metrics)

    def inputs(params):
        return tf.data.Dataset.from_tensor_slices((FEATURES, LABELS)).batch(params["batch_size"])

    with tempfile.TemporaryDirectory() as folder:
        per_host = tf.contrib.tpu.InputPipelineConfig.PER_HOST_V2
        settings = tpu_config.TPUConfig(10, 8, per_host_input_for_training=per_host)
        estimator = tf.contrib.tpu.TPUEstimator(
            model,
            config=tf.contrib.tpu.RunConfig(cluster=None, model_dir=folder, tpu_config=settings),
            use_tpu=False,
            train_batch_size=2,
            eval_batch_size=4,
            predict_batch_size=4,
        )
        estimator.train(inputs, max_steps=2)
        saved = sorted(path.name for path in Path(folder).glob("*.index"))
        return [estimator.evaluate(inputs), list(estimator.predict(inputs)), saved]


def case_mirrored_on_one_device():
    def model(features, labels, mode):
        logits = tf.layers.dense(features["x"], 1, kernel_initializer=ramp)
        optimizer = tf.train.MomentumOptimizer(0.1, 0.9)
        made = head._regression_head(loss_reduction=tf.losses.Reduction.SUM_OVER_BATCH_SIZE)
        return made.create_estimator_spec(features, mode, logits, labels, optimizer)

    with tempfile.TemporaryDirectory() as folder:
        strategy = tf.contrib.distribute.MirroredStrategy(num_gpus=0)
        config = tf.estimator.RunConfig(folder, train_distribute=strategy)
        estimator = tf.estimator.Estimator(model, config=config)
        estimator.train(lambda: batches().repeat(), steps=2)
        return {name: estimator.get_variable_value(name) for name in estimator.get_variable_names()}
