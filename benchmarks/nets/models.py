"""Models in the usual shapes, as TensorFlow 1 code that runs unchanged on 1.15 and Python 3.7.

Each takes a batch of `x` and its labels `y`, and returns its loss and its own training op.
"""

import numpy as np
import tensorflow as tf


def _trained(logits, y, adam=False):
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=y, logits=logits))
    optimizer = tf.train.AdamOptimizer(1e-4) if adam else tf.train.MomentumOptimizer(1e-4, 0.9)
    with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
        return {"loss": loss, "train_op": optimizer.minimize(loss)}


def _normed(x, is_training):
    return tf.layers.batch_normalization(x, training=is_training)


def _conv_norm(x, channels, size, stride, is_training):
    return _normed(tf.layers.conv2d(x, channels, size, stride, "same", use_bias=False), is_training)


def nothing(x, y):
    """A net so small that its memory is the libraries' own."""
    x = tf.layers.conv2d(x, 4, 3, activation=tf.nn.relu)
    return _trained(tf.layers.dense(tf.reduce_mean(x, [1, 2]), 10), y)


def two_layers(x, y):
    """Two 3x3 or 3x3x3 convolutions that keep the number of channels."""
    axes = list(range(1, len(x.shape) - 1))
    layer = tf.layers.conv2d if len(axes) == 2 else tf.layers.conv3d
    for _ in range(2):
        x = layer(x, int(x.shape[-1]), 3, padding="same", activation=tf.nn.relu)
    return _trained(tf.reduce_mean(x, axes), y)


def vgg(x, y):
    """VGG-16."""
    for channels, count in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]:
        for _ in range(count):
            x = tf.layers.conv2d(x, channels, 3, padding="same", activation=tf.nn.relu)
        x = tf.layers.max_pooling2d(x, 2, 2)
    x = tf.layers.flatten(x)
    for _ in range(2):
        x = tf.layers.dense(x, 4096, tf.nn.relu)
    return _trained(tf.layers.dense(x, 1000), y)


def resnet(x, y, is_training):
    """ResNet-50."""
    x = tf.nn.relu(_conv_norm(x, 64, 7, 2, is_training))
    x = tf.layers.max_pooling2d(x, 3, 2, "same")
    for channels, count in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for block in range(count):
            stride = 2 if block == 0 and channels > 64 else 1
            skip = x if block else _conv_norm(x, 4 * channels, 1, stride, is_training)
            x = tf.nn.relu(_conv_norm(x, channels, 1, 1, is_training))
            x = tf.nn.relu(_conv_norm(x, channels, 3, stride, is_training))
            x = tf.nn.relu(skip + _conv_norm(x, 4 * channels, 1, 1, is_training))
    return _trained(tf.layers.dense(tf.reduce_mean(x, [1, 2]), 1000), y)


def mobilenet(x, y, is_training):
    """MobileNet, version 1."""
    x = tf.nn.relu6(_conv_norm(x, 32, 3, 2, is_training))
    widths = [64, 128, 128, 256, 256] + [512] * 6 + [1024] * 2
    for number, channels in enumerate(widths):
        stride = 2 if number in (1, 3, 5, 11) else 1
        kernel = tf.get_variable(f"depthwise_{number}", [3, 3, x.shape[-1], 1])
        x = tf.nn.depthwise_conv2d(x, kernel, [1, stride, stride, 1], "SAME")
        x = tf.nn.relu6(_normed(x, is_training))
        x = tf.nn.relu6(_conv_norm(x, channels, 1, 1, is_training))
    return _trained(tf.layers.dense(tf.reduce_mean(x, [1, 2]), 1000), y)


def _u_net(x, y, widths, conv, pool, enlarge):
    def block(x, channels):
        for _ in range(2):
            x = conv(x, channels, 3, padding="same", activation=tf.nn.relu)
        return x

    skips = []
    for channels in widths[:-1]:
        skips.append(block(x, channels))
        x = pool(skips[-1], 2, 2)
    x = block(x, widths[-1])
    for channels in reversed(widths[:-1]):
        x = block(tf.concat([skips.pop(), enlarge(x, channels, 2, 2)], -1), channels)
    return _trained(conv(x, 4, 1), y, adam=True)


def u_net(x, y):
    layers = tf.layers.conv2d, tf.layers.max_pooling2d, tf.layers.conv2d_transpose
    return _u_net(x, y, [32, 64, 128, 256, 512], *layers)


def u_net_3d(x, y):
    layers = tf.layers.conv3d, tf.layers.max_pooling3d, tf.layers.conv3d_transpose
    return _u_net(x, y, [16, 32, 64, 128], *layers)


def lstm(x, y):
    """A language model of two layers, with 10,000 words."""
    x = tf.nn.embedding_lookup(tf.get_variable("embedding", [10000, 650]), x)
    cell = tf.nn.rnn_cell.MultiRNNCell([tf.nn.rnn_cell.LSTMCell(650) for _ in range(2)])
    x, _ = tf.nn.dynamic_rnn(cell, x, dtype=tf.float32)
    return _trained(tf.layers.dense(x, 10000), y)


def transformer(x, y):
    """An encoder of four layers of width 512 with eight heads, and 8,000 words."""
    length, width, heads = int(x.shape[1]), 512, 8

    def layer_norm(x, name):
        mean, variance = tf.nn.moments(x, [-1], keep_dims=True)
        gain = tf.get_variable(f"{name}/gain", [width], initializer=tf.ones_initializer())
        bias = tf.get_variable(f"{name}/bias", [width], initializer=tf.zeros_initializer())
        return tf.nn.batch_normalization(x, mean, variance, bias, gain, 1e-6)

    def by_head(x):
        return tf.transpose(tf.reshape(x, [-1, length, heads, width // heads]), [0, 2, 1, 3])

    x = tf.nn.embedding_lookup(tf.get_variable("embedding", [8000, width]), x)
    x += tf.get_variable("positions", [length, width])
    for number in range(4):
        query, key, value = (by_head(tf.layers.dense(x, width)) for _ in range(3))
        weights = tf.nn.softmax(tf.matmul(query, key, transpose_b=True) / np.sqrt(width // heads))
        mixed = tf.reshape(tf.transpose(weights @ value, [0, 2, 1, 3]), [-1, length, width])
        x = layer_norm(x + tf.layers.dense(mixed, width), f"attention_{number}")
        inner = tf.layers.dense(x, 4 * width, tf.nn.relu)
        x = layer_norm(x + tf.layers.dense(inner, width), f"inner_{number}")
    return _trained(tf.layers.dense(x, 8000), y, adam=True)
