"""A small classifier, written for TensorFlow 1. Nothing in this file knows of graphkit."""

import tensorflow as tf

slim = tf.contrib.slim


def shape_net(images, classes, is_training):
    with slim.arg_scope(
        [slim.conv2d],
        normalizer_fn=slim.batch_norm,
        normalizer_params={"is_training": is_training, "decay": 0.9},
        weights_regularizer=slim.l2_regularizer(1e-4),
    ):
        net = slim.conv2d(images / 127.5 - 1, 16, 3, scope="conv1")
        net = slim.conv2d(net, 32, 3, stride=2, scope="conv2")
        net = slim.conv2d(net, 32, 3, stride=2, scope="conv3")
    net = tf.reduce_mean(net, [1, 2])
    net = slim.dropout(net, 0.8, is_training=is_training)
    return slim.fully_connected(net, classes, activation_fn=None, scope="head")
