"""Stages small enough to recompute in NumPy, with switches that plant faults."""

import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

import graphkit
from graphkit import layers

LINEAR = f"{__file__}:Linear"
NOISY = f"{__file__}:Noisy"
SHIFTED = f"{__file__}:Shifted"
SEEDED = f"{__file__}:Seeded"
WARNING = f"{__file__}:Warns"
LATER = f"{__file__}:Later"
PICTURED = f"{__file__}:Pictured"
GREEDY = f"{__file__}:Greedy"
CARRIED = f"{__file__}:Carried"

COUNT = 24
_rng = np.random.default_rng(7)
X = _rng.normal(size=(COUNT, 3)).astype(np.float32)
IDS = _rng.integers(0, 5, COUNT)
Y = (X @ [1.0, -2.0, 0.5] + IDS).astype(np.float32)
W0 = np.array([0.1, 0.2, -0.3], np.float32)


class ToyConfig(graphkit.Config):
    defaults = {
        "train": {"steps": 5, "batch_size": 4},
        "optimizer": {"name": "sgd", "learning_rate": 0.05},
        "summaries": {"log_every": 1},
    }
    rows: int = 5
    shuffle: bool = False
    poisoned: tuple[int, ...] = ()  # examples whose input is NaN
    needs_file: Path | None = None  # example 9 reads it
    fault: str = ""


class Rows(graphkit.Dataset):
    description = "rows of a table"

    def __init__(self, config):
        self.config = config

    def __len__(self):
        return COUNT

    def order(self, epoch, rng):
        if self.config.fault == "other order on workers" and "worker" in sys.argv:
            return range(COUNT)[::-1]
        return super().order(epoch, rng) if self.config.shuffle else range(COUNT)

    def name(self, index):
        return f"row-{index}"

    def example(self, index, rng):
        if index == 9 and self.config.needs_file:
            from graphkit.formats.files import read_bytes

            read_bytes(self.config.needs_file)
        if self.config.fault == "odd example":
            graphkit.warn("said by a loader")
        x = X[index] + (rng.normal(0, 0.1, 3) if self.config.shuffle else 0)
        x = x + np.random.rand() if self.config.fault == "global generator" else x
        x = x + ("worker" in sys.argv) if self.config.fault == "differs on workers" else x
        x = x * np.nan if index in self.config.poisoned else x
        return {"x": x, "id": IDS[index], "y": Y[index]}


class Linear(graphkit.Stage):
    """y = x . w + table[id], where the table's gradient is sparse and its rate doubled."""

    config_class = ToyConfig

    def fields(self):
        return {
            "x": graphkit.Field((3,)),
            "id": graphkit.Field((), "int32"),
            "y": graphkit.Field(()),
        }

    def training_data(self):
        clean = self.config.model_copy(update={"poisoned": (), "needs_file": None})
        return graphkit.Splits(Rows(self.config), Rows(clean))

    def groups(self):
        return [graphkit.Group("body"), graphkit.Group("head", ["head/*"], rate_multiplier=2)]

    def residual(self, x, batch):
        limited = self.config.fault == "constraint"
        w = tf.get_variable("w", initializer=W0, constraint=tf.nn.relu if limited else None)
        table = tf.get_variable(
            "head/table", [self.config.rows], initializer=tf.zeros_initializer()
        )
        return tf.reduce_sum(x * w, 1) + tf.gather(table, batch["id"]) - batch["y"], w

    def tower(self, batch, context):
        error, w = self.residual(batch["x"], batch)
        match self.config.fault:
            case "own variable":
                error += tf.Variable(0.0, name="offset")
            case "unused variable":
                tf.get_variable("spare", [2])
            case "stateful noise":
                error += tf.random_normal([])
            case "huge":
                huge = tf.random_normal([2**20, 2**20, 2**8])
                error += tf.reduce_max(huge)
            case "tf.layers":
                error = tf.layers.dense(error, 1)
            case "by collection":
                w = tf.concat(tf.trainable_variables(), 0)
                error += tf.nn.embedding_lookup(tf.trainable_variables()[1], batch["id"])
            case "lookup in a branch":
                table = tf.trainable_variables()[1]
                lookup = partial(tf.nn.embedding_lookup, table, batch["id"])
                error += tf.cond(context.step < 3, lookup, lambda: 2 * lookup())
            case "counting in place":
                zero = tf.zeros_initializer()
                calls = tf.get_variable("calls", [], initializer=zero, trainable=False)
                with tf.control_dependencies([calls.assign_add(1.0)]):
                    error = tf.identity(error)
            case "unread ids" if context.training:
                ids = graphkit.statistic("ids", (context.batch_size,), 0.0)
                context.update(ids, tf.cast(batch["id"], tf.float32))
                error = tf.reduce_sum(batch["x"] * w, 1)
            case "noise pictures" if context.training:
                error += 0.01 * tf.cast(tf.train.get_global_step(), tf.float32)
                noise = context.normal([2, 2, 1], "noise")
                pictures = {"noise": noise, "array": np.ones((1, 2, 2, 1), "f")}
                return graphkit.TowerOutput({"data": tf.reduce_mean(error**2)}, images=pictures)
            case "drawing":
                batch = {"x": tf.erf(batch["x"])}
            case "int32 sums" | "int64 sums":
                whole = tf.cast(error[:, None] * tf.ones([5000]), self.config.fault[:5])
                error += 0.001 * tf.reduce_mean(tf.cast(-whole, tf.float32), 1)
            case "failures":
                failed = tf.reduce_sum(tf.cast(tf.equal(batch["id"], 4), tf.float32))
                losses = {"data": tf.reduce_mean(error**2)}
                return graphkit.TowerOutput(losses, failures={"odd_rows": failed})
            case "vector loss":
                return graphkit.TowerOutput({"data": error})
        return graphkit.TowerOutput(
            losses={"data": tf.reduce_mean(error**2), "decay": 0.01 * tf.reduce_sum(w**2)},
            metrics={"seen_step": context.step},
            images={"inputs": batch["x"][None, :, :, None]},
        )


class Noisy(Linear):
    """With batch statistics and dropout."""

    def tower(self, batch, context):
        x = layers.batch_norm(context, batch["x"], "norm", decay=0.5)
        error, _ = self.residual(layers.dropout(context, x, 0.8, "drop"), batch)
        return graphkit.TowerOutput({"data": tf.reduce_mean(error**2)})


class Warns(Linear):
    def training_data(self):
        graphkit.warn("said by the data")
        return graphkit.Splits(Rows(self.config), Rows(self.config))

    def tower(self, batch, context):
        graphkit.warn("said by the tower")
        if self.config.fault == "raise":
            raise ValueError("planted")
        return super().tower(batch, context)


class LaterConfig(ToyConfig):
    starts_from = LINEAR


class Later(Linear):
    config_class = LaterConfig


class Pictured(Linear):
    def evaluate(self, model, data, most):
        pictures = [{"ramp": np.arange(12, dtype=np.uint8).reshape(2, 2, 3)}]
        return graphkit.Evaluation(super().evaluate(model, data, most).metrics, pictures=pictures)


class Greedy(Linear):
    """A training step holds 0.5 GB for each example, or crashes unless oneDNN is restricted."""

    def tower(self, batch, context):
        def hold(x):
            if self.config.fault != "wide vectors":
                np.ones((len(x), 500_000_000), np.uint8)
            elif "ONEDNN_MAX_CPU_ISA" not in os.environ:
                os.abort()
            return x

        if context.training:
            batch = {**batch, "x": tf.py_func(hold, [batch["x"]], tf.float32)}
        return super().tower(batch, context)


class ShiftedRows(Rows):
    def example(self, index, rng):
        offset = float((self.config.data.val_paths[0] / "offset.txt").read_text())
        return super().example(index, rng) | {"y": Y[index] + offset}


class Shifted(Linear):
    """Its validation targets are off by the number in `--val-data`'s offset.txt."""

    def training_data(self):
        return graphkit.Splits(Rows(self.config), ShiftedRows(self.config))


class Seeded(Linear):
    """Its update is finite only from its `initial_weights`."""

    def tower(self, batch, context):
        error, w = self.residual(batch["x"], batch)
        return graphkit.TowerOutput({"data": tf.reduce_mean(error**2) + tf.log(w[2])})

    def initial_weights(self):
        return {"w": np.abs(W0)}


class Windows(Rows):
    """Four lanes of six windows: example i is window i // 4 of lane i % 4."""

    def example(self, index, rng):
        return {
            "time_major": X[index],
            "layered": np.full((2, 1), Y[index]),
            graphkit.READ_KEY: (index - 4) % COUNT,
            graphkit.WRITE_KEY: index,
        }


class Carried(graphkit.Stage):
    """Each lane adds its inputs to a running total. Batch axes are 1 and 2."""

    config_class = ToyConfig

    def fields(self):
        return {
            "time_major": graphkit.Field((3,), batch_axis=1),
            "layered": graphkit.Field((2, 1), batch_axis=2),
        }

    def state_fields(self):
        return {"total": graphkit.Field((2, 1), batch_axis=2)}

    def training_data(self):
        return graphkit.Splits(Windows(self.config), Windows(self.config))

    def tower(self, batch, context):
        total = context.state["total"] + batch["layered"] * tf.reduce_sum(batch["time_major"], 0)
        level = tf.get_variable("level", [], initializer=tf.zeros_initializer())
        return graphkit.TowerOutput(
            losses={"gap": tf.reduce_mean((total - level) ** 2)},
            metrics={
                "mean_square": tf.reduce_mean(total**2),
                "found": tf.reduce_mean(tf.cast(context.state_found, tf.float32)),
            },
            state={"total": total},
        )


def numpy_gradients(w, table, step, size):
    """The loss of `Linear` on the examples of one update, and its two gradients, in float64."""
    rows = np.arange(step * size, (step + 1) * size) % COUNT
    error = X[rows] @ w + table[IDS[rows]] - Y[rows]
    by_table = np.bincount(IDS[rows], 2 * error / size, len(table))
    return np.mean(error**2) + 0.01 * w @ w, 2 * error @ X[rows] / size + 0.02 * w, by_table
