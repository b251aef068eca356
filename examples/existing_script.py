"""graphkit's helpers in a script that keeps its own session and loop.

It fits y = 3 x - 1 on two towers, with two micro-batches per update: python existing_script.py
"""

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit import (
    accumulate_gradients,
    average_gradients,
    build_towers,
    scalar_summaries,
    split_batch,
)

DEVICES = ["/cpu:0", "/cpu:1"]  # or "/gpu:0", "/gpu:1"


def main():
    batch = {name: tf.placeholder(tf.float32, [8]) for name in ("x", "y")}
    shares = split_batch(batch, len(DEVICES))
    optimizer = tf.train.GradientDescentOptimizer(0.2)

    def tower(index):
        slope, offset = tf.get_variable("slope", []), tf.get_variable("offset", [])
        loss = tf.reduce_mean((slope * shares[index]["x"] + offset - shares[index]["y"]) ** 2)
        return loss, optimizer.compute_gradients(loss)

    losses, gradients = zip(*build_towers(tower, DEVICES), strict=True)
    accumulation = accumulate_gradients(average_gradients(gradients), count=2)
    apply = optimizer.apply_gradients(accumulation.means)
    summary = scalar_summaries({"loss": tf.reduce_mean(losses)})

    rng = np.random.default_rng(0)

    def feed():
        x = rng.normal(size=8)
        return {batch["x"]: x, batch["y"]: 3 * x - 1}

    with tf.Session(config=tf.ConfigProto(device_count={"CPU": 2})) as session:
        session.run([tf.global_variables_initializer(), tf.local_variables_initializer()])
        for _ in range(50):
            session.run(accumulation.zero)
            session.run(accumulation.accumulate, feed())
            _, logged = session.run([apply, summary], feed())  # for a tf.summary.FileWriter
        slope, offset = session.run(tf.trainable_variables())
    loss = tf.Summary.FromString(logged).value[0].simple_value
    print(f"slope {slope:.3f} offset {offset:.3f} loss {loss:.3f}")


if __name__ == "__main__":
    with tf.Graph().as_default():
        main()
