"""A small stage with every kind of batch statistics."""

import tensorflow.compat.v1 as tf

import graphkit
from graphkit import layers
from support.toy import Rows, ToyConfig

NORMS = f"{__file__}:Norms"


def run_out_of_memory():
    """TensorFlow reports this as it does its allocator's failure, which takes ten seconds."""
    raise MemoryError


class NormsConfig(ToyConfig):
    kind: str = "layers"


class Norms(graphkit.Stage):
    config_class = NormsConfig

    def fields(self):
        return {"x": graphkit.Field((3,)), "y": graphkit.Field(())}

    def training_data(self):
        return graphkit.Splits(Rows(self.config))

    def tower(self, batch, context):
        size, kind = context.batch_size, self.config.kind
        x = tf.reshape(layers.dense(context, batch["x"], 24, "spread") + 3, [size, 2, 3, 4])
        x = context.recompute(lambda y: self.block(context, y, kind), x)
        x = layers.dense(context, tf.reshape(x, [size, -1]), 3, "join")
        if kind == "layers":
            x = layers.batch_norm(context, x, "rows", decay=0.5, epsilon=0.1)
        error = tf.reduce_sum(x * batch["x"], 1) - batch["y"]
        return graphkit.TowerOutput({"data": 0.2 * tf.reduce_mean(error**2)})

    def block(self, context, x, kind):
        tower = tf.get_default_graph().get_name_scope().partition("/")[0]
        match kind:
            case "fused":
                return self.fused(context, x)
            case "moments":
                return tf.nn.batch_normalization(x, *tf.nn.moments(x, [0, 1, 2]), None, None, 0.1)
            case "written out":
                centred = x - tf.reduce_mean(x, 0)
                # Over each example alone, which must stay so.
                own = tf.nn.moments(x, [1, 2], keepdims=True)[1]
                return centred / tf.sqrt(tf.reduce_mean(tf.square(centred), 0) + own)
            case "mean of squares":
                mean, square = (tf.reduce_mean(t, [-4, 1, 2]) for t in (x - 3, (x - 3) ** 2))
                return (x - 3 - mean) / tf.sqrt(square - mean**2)
            case "time first":
                turned = tf.transpose(x, [2, 0, 1, 3])
                mean, variance = tf.nn.moments(turned, [0, 1, 2])
                context.update(graphkit.statistic("mean", (4,), 0.0), 0.5 * mean)
                return (x - mean) / tf.sqrt(variance)
            case "each example alone":
                rows = [x[i] / tf.nn.moments(x[i], [0, 1])[1] ** 0.5 for i in range(x.shape[0])]
                flat = tf.transpose(tf.reshape(tf.stack(rows), [x.shape[0], 24]))
                x = tf.reshape(tf.transpose(flat / tf.nn.moments(flat, [0])[1] ** 0.5), x.shape)
                return self.fused(context, tf.map_fn(tf.image.per_image_standardization, x))
            case "layer norm":
                import tf_keras

                x = tf_keras.layers.LayerNormalization(center=False, scale=False, name="ln")(x)
                return self.fused(context, x)
            case "products":
                mean = tf.reduce_mean(x - 3, 0)
                shifted = x - 3
                return (shifted - mean) / tf.sqrt(tf.reduce_mean(shifted * shifted, 0) + 1)
            case "in a branch":
                return tf.cond(context.step < 9, lambda: context.over_towers(x), lambda: x)
            case "fused in a branch":
                ones = tf.ones([4])
                norm = tf.nn.fused_batch_norm
                return tf.cond(context.step < 9, lambda: norm(x, ones, ones)[0], lambda: x)
            case "first tower only":
                return context.over_towers(x) if tower == "tower_0" else x
            case "last tower fails" if tower == "tower_2":
                x += tf.reshape(tf.numpy_function(run_out_of_memory, [], tf.float32), [])
        x = tf.tanh(layers.batch_norm(context, x, "maps", decay=0.5, unbiased=True))
        kernel = tf.get_variable("kernel", [1, 1, 4, 4])
        kernel, shift = layers.fold_batch_norm(context, x, kernel, "folded", decay=0.5)
        volume = tf.tanh(layers.convolve(context, x, kernel) + shift)[:, :, :, None] * [[1], [2]]
        limits = layers.RenormLimits(1.5, 0.3)
        return tf.tanh(layers.batch_renorm(context, volume + 1, "volume", limits=limits, decay=0.5))

    def fused(self, context, x):
        gain = tf.get_variable("gain", [4], initializer=tf.ones_initializer())
        old = [graphkit.statistic(name, (4,), 1.0) for name in ("mean", "variance")]
        y, *new = tf.nn.fused_batch_norm(x, gain, gain, *old, exponential_avg_factor=0.5)
        for variable, value in zip(old, new, strict=True):
            context.update(variable, value)
        return tf.tanh(y)
