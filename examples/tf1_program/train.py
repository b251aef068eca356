"""A TensorFlow 1 program as its author left it: flags, slim, a second GPU, a saver and summaries.

It tells discs from squares in synthetic pictures. In place of `python train.py --steps 200`:

    graphkit run train.py --steps 200
"""

import os

import numpy as np
import tensorflow as tf
from tensorflow.contrib import slim

tf.app.flags.DEFINE_integer("steps", 200, "Training steps.")
tf.app.flags.DEFINE_string("device", "/gpu:1", "Where the network runs.")
tf.app.flags.DEFINE_string("train_dir", "shapes_model", "Where checkpoints and summaries go.")
FLAGS = tf.app.flags.FLAGS


def draw(rng, count):
    """Return pictures [count, 16, 16, 1] from 0 to 1, and labels: 0 for a disc, 1 for a square."""
    labels = rng.randint(2, size=count).astype(np.int)
    dy, dx = np.abs(np.mgrid[:16, :16][:, None] - rng.uniform(6, 10, (2, count, 1, 1)))
    distance = np.where(labels[:, None, None], np.maximum(dy, dx), np.hypot(dy, dx))
    inside = distance < rng.uniform(3, 5.5, (count, 1, 1))
    return (0.7 * inside + rng.uniform(0, 0.3, inside.shape))[..., None].astype("f"), labels


def network(image):
    start = slim.xavier_initializer(seed=1)
    with slim.arg_scope([slim.conv2d, slim.fully_connected], weights_initializer=start):
        net = slim.max_pool2d(slim.conv2d(image, 16, 3, scope="conv1"), 2)
        net = tf.reduce_max(slim.conv2d(net, 32, 3, scope="conv2"), [1, 2])
        return tf.identity(slim.fully_connected(net, 2, None, scope="head"), "logits")


def main(_):
    image = tf.placeholder(tf.float32, [None, 16, 16, 1], "image")
    label = tf.placeholder(tf.int64, [None], "label")
    with tf.device(FLAGS.device):
        logits = network(image)
        loss = tf.losses.sparse_softmax_cross_entropy(label, logits)
    step = tf.train.get_or_create_global_step()
    train_op = tf.train.AdamOptimizer(0.01).minimize(loss, step)
    summary, saver = tf.summary.scalar("loss", loss), tf.train.Saver()

    rng = np.random.RandomState(0)
    with tf.Session() as session, tf.summary.FileWriter(FLAGS.train_dir, session.graph) as writer:
        session.run(tf.global_variables_initializer())
        for number in range(FLAGS.steps):
            pictures, labels = draw(rng, 32)
            _, value, event = session.run(
                [train_op, loss, summary], {image: pictures, label: labels}
            )
            writer.add_summary(event, number)
            if number < 5 or number % 50 == 49:
                print(f"step {number + 1}: loss {value:.5f}")
        saver.save(session, os.path.join(FLAGS.train_dir, "model.ckpt"), step)

        pictures, labels = draw(np.random.RandomState(1), 500)
        guesses = session.run(logits, {image: pictures}).argmax(1)
        print(f"accuracy on new pictures: {np.mean(guesses == labels):.3f}; guessing gives 0.5")


if __name__ == "__main__":
    tf.app.run()
