"""The linear toy stage, with switches for what a plug-in may ask of the engine."""

import numpy as np
import tensorflow.compat.v1 as tf

import graphkit
from graphkit import layers, schedules
from graphkit.config import OptimizerOptions
from support import toy

GROUPED = f"{__file__}:Grouped"
REGULARISED = f"{__file__}:Regularised"
SCHEDULED = f"{__file__}:Scheduled"
NAMED = f"{__file__}:Named"


class GroupsConfig(toy.ToyConfig):
    head: dict | None = None  # what the head's own optimiser sets
    frozen: tuple[str, ...] | None = None  # a frozen group's patterns; none of them takes the rest
    norm: bool = False


class Grouped(toy.Linear):
    """Every variable is matched by some group's pattern, unless `frozen` is empty."""

    config_class = GroupsConfig

    def groups(self):
        frozen, head = self.config.frozen, self.config.head
        return [
            graphkit.Group("body", ["w"]),
            graphkit.Group("head", ["head/*"], 2, optimizer=head and OptimizerOptions(**head)),
            *([] if frozen is None else [graphkit.Group("norm", frozen, frozen=True)]),
        ]

    def tower(self, batch, context):
        if self.config.norm:
            x = layers.batch_norm(context, batch["x"], "norm", decay=0.5)
            batch = {**batch, "x": layers.batch_norm(context, x, "head/norm", decay=0.5)}
        return super().tower(batch, context)


class Scheduled(Grouped):
    def learning_rate(self, step):
        return schedules.piecewise(step, {0: 0.05, **self.config.optimizer.schedule.rates})


class Regularised(toy.Linear):
    """`Linear`, with its decay of 0.01 |w|^2 asked for in one of TensorFlow 1's ways."""

    def tower(self, batch, context):
        def penalty(w):
            return 0.01 * tf.reduce_sum(w**2)

        way = self.config.fault
        with tf.variable_scope("", regularizer=penalty if way == "scope" else None):
            own = {"scope": None, "collection": tf.no_regularizer}.get(way, penalty)
            w = tf.get_variable("w", initializer=toy.W0, regularizer=own)
            if way == "scope":
                graphkit.statistic("moving_variance", (3,), 1.0)  # which no decay should weigh
        if way == "partitioned":
            parts, ones = tf.fixed_size_partitioner(2), tf.ones_initializer()
            tf.get_variable("parts", [4], initializer=ones, regularizer=penalty, partitioner=parts)
        if way == "collection":
            tf.add_to_collection(tf.GraphKeys.REGULARIZATION_LOSSES, penalty(w))
        table = tf.get_variable("head/table", initializer=np.zeros(5, "f"))
        error = tf.reduce_sum(batch["x"] * w, 1) + tf.gather(table, batch["id"]) - batch["y"]
        loss = tf.reduce_mean(error**2)
        if way == "added by the stage":
            loss += tf.losses.get_regularization_loss()
        return graphkit.TowerOutput({"loss": loss})


class Named(toy.Linear):
    """Applies two layers, or two dropouts, of one name."""

    def tower(self, batch, context):
        kind, _, reuse = self.config.fault.partition(" with ")

        def layer(x):
            if kind == "dropout":
                return layers.dropout(context, x, 0.5, "twin")
            return layers.dense(context, x, 3, "twin")

        first = layer(batch["x"])
        with tf.variable_scope("", reuse={"True": True, "AUTO_REUSE": tf.AUTO_REUSE}.get(reuse)):
            second = context.recompute(layer, batch["x"])
        output = super().tower({**batch, "x": first + second}, context)
        return graphkit.TowerOutput(output.losses, {"gap": tf.norm(first - second)})
