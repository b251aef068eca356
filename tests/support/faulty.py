"""A regression stage with a switch for each thing that `--check` and `export-ckpt` must notice."""

import numpy as np
import tensorflow.compat.v1 as tf

import graphkit
from graphkit import layers

FAULTY = f"{__file__}:Faulty"


class FaultyConfig(graphkit.Config):
    defaults = {"train": {"steps": 2, "batch_per_tower": 4}}
    fault: str = ""


class Rows(graphkit.Dataset):
    def __len__(self):
        return 64

    def example(self, index, rng):
        valid = np.arange(5) < (1 if index % 8 < 4 else 5)  # so that two towers' counts differ
        return {"x": rng.normal(size=3), "y": rng.normal(size=5), "valid": valid}

    def order(self, epoch, rng):
        return range(len(self))


class Faulty(graphkit.Stage):
    """y = x @ w, with w of shape [3, 5]."""

    config_class = FaultyConfig

    def fields(self):
        return {
            "x": graphkit.Field((3,)),
            "y": graphkit.Field((5,)),
            "valid": graphkit.Field((5,)),
        }

    def training_data(self):
        return graphkit.Splits(Rows())

    def tower(self, batch, context):
        faults, x = self.config.fault.split("+"), batch["x"]
        if "batch norm" in faults:
            x = layers.batch_norm(context, x, "norm")
        if "mixes examples" in faults:
            x = x + tf.roll(x, 1, 0)
        if "differs by tower" in faults:
            x = x + float("tower_1" in tf.get_default_graph().get_name_scope())
        if "stateful noise" in faults:
            x = x + tf.random_normal(x.shape)
        if "no kernel" in faults:
            x = tf.image.resize_area(x[:, :, None, None], [3, 1])[:, :, 0, 0]
        if "no kernel in a loop" in faults:
            x = tf.while_loop(
                lambda i, _: i < 2,
                lambda i, x: (i + 1, tf.image.resize_area(x, [3, 1])),
                (0, x[:, :, None, None]),
            )[1][:, :, 0, 0]
        if "no kernel for the type" in faults:
            counts = tf.cast(x, tf.int32)[:, :, None]
            x = x + tf.cast(counts @ tf.ones([x.shape[0], 1, 1], tf.int32), tf.float32)[:, :, 0]
        if "cannot run" in faults:
            root = tf.cholesky(tf.cast(tf.eye(3) * (1 + x[0, 0] * 0), tf.float16))
            x = x @ tf.cast(root, tf.float32)
        if "unused variable" in faults:
            tf.get_variable("spare", [2])
        if "own variable" in faults:
            x = x + tf.Variable(0.0, name="offset")
        if "stray update" in faults:
            level = graphkit.statistic("level", (), 0.0)
            tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, level.assign(tf.reduce_mean(x)))
        if "writes frozen" in faults:
            gain = tf.get_variable("gain", initializer=1.0, trainable=False)
            x = x * tf.cond(context.step >= 0, lambda: gain.assign_add(0.0), lambda: 1.0)
        if "not finite" in faults:
            x = x / 0
        squares = (x @ tf.get_variable("w", [3, 5]) - batch["y"]) ** 2
        if "sum" in faults:
            return graphkit.TowerOutput({"error": tf.reduce_sum(squares)})
        if "masked" in faults:
            valid = batch["valid"]
            error = tf.reduce_sum(squares * valid) / tf.maximum(tf.reduce_sum(valid), 1)
            return graphkit.TowerOutput({"error": error})
        return graphkit.TowerOutput({"error": tf.reduce_mean(squares)})

    def signature(self):
        def build(inputs, context):
            y = inputs["x"] @ tf.get_variable("w", [3, 5])
            if self.config.fault == "cholesky":
                y = tf.cholesky(tf.matmul(y, y, transpose_a=True) + np.eye(5))
            if self.config.fault == "wrong when portable" and context.portable:
                y = y * 1.01
            return {"y": y, "x": inputs["x"] * 2}

        return graphkit.Signature("y", {"x": ((None, 3), "float32")}, build)
