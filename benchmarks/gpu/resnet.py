"""The ResNet-50 job that graphkit, a bare loop and PyTorch all do.

Each step takes a batch of bytes from the host's memory, and makes one update with momentum and
weight decay. The rate is tiny, so that random labels cannot make it diverge.
"""

import numpy as np

RATE, MOMENTUM, WEIGHT_DECAY, CLASSES = 1e-5, 0.9, 1e-4, 1000
BATCHES = 4

SOURCE = f"""
import tensorflow as tf
from tensorflow.contrib import slim
from tensorflow.contrib.slim.nets import resnet_v1

def resnet(image, label, is_training):
    with slim.arg_scope(resnet_v1.resnet_arg_scope(weight_decay={WEIGHT_DECAY})):
        scaled = tf.cast(image, tf.float32) / 127.5 - 1
        logits, _ = resnet_v1.resnet_v1_50(scaled, {CLASSES}, is_training)
    logits = tf.reshape(logits, [-1, {CLASSES}])
    return {{"loss": tf.losses.sparse_softmax_cross_entropy(label, logits)}}
"""


def batches(rehearsal: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return uint8 pictures [BATCHES, B, H, W, 3] and their int64 labels [BATCHES, B]."""
    size, side = (2, 32) if rehearsal else (64, 224)
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (BATCHES, size, side, side, 3), np.uint8)
    return images, rng.integers(0, CLASSES, (BATCHES, size))
