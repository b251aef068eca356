"""A stage for `--batch-size auto` on a card that other tests share."""

from dataclasses import replace

import tensorflow.compat.v1 as tf

from support import toy
from support.gpu_work import is_rehearsal

GREEDY = "support.gpu_stages:Greedy"


class Greedy(toy.Linear):
    """With over two examples, a GPU's tower asks for a petabyte, and so is given nothing."""

    def tower(self, batch, context):
        # A product for the test to find on the GPU. TF32 leaves these ones as they are.
        ones = tf.ones_like(batch["x"]) + tf.cast(batch["id"][:, None] < 0, tf.float32)
        metrics = {"product": tf.reduce_max(tf.matmul(ones, ones, transpose_b=True))}
        # A trial that fell back to the CPU would find that the whole batch fits.
        if context.training and context.batch_size > 2 and (context.on_gpu or is_rehearsal()):
            metrics["huge"] = tf.reduce_max(tf.random_normal([2**20, 2**20, 2**8]))
        return replace(super().tower(batch, context), metrics=metrics)
