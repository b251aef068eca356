"""A complete stage: find the centre of a bright blob in a noisy image.

graphkit train --stage examples/blobs.py:Blobs --towers 2
"""

import numpy as np
import tensorflow.compat.v1 as tf

import graphkit
from graphkit import layers


class BlobConfig(graphkit.Config):
    defaults = {"train": {"steps": 300, "batch_per_tower": 16}}
    channels: int = 8  # --set channels=16


class Pictures(graphkit.Dataset):
    description = "synthetic blobs"

    def __len__(self):
        return 512

    def example(self, index, rng):
        centre = rng.uniform(-0.8, 0.8, 2)
        grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 16)] * 2), axis=-1)
        blob = np.exp(-20 * np.square(grid - centre).sum(axis=-1, keepdims=True))
        return {"image": blob + rng.normal(0, 0.05, blob.shape), "centre": centre}


class Blobs(graphkit.Stage):
    config_class = BlobConfig

    def fields(self):
        return {"image": graphkit.Field((16, 16, 1)), "centre": graphkit.Field((2,))}

    def training_data(self):
        # Examples are generated from `rng`, which has different seeds in training and validation.
        return graphkit.Splits(train=Pictures(), val=Pictures())

    def network(self, inputs, context):
        x = tf.nn.relu(
            layers.conv(context, inputs["image"], self.config.channels, 3, "conv", stride=2)
        )
        flat = tf.reshape(x, [-1, 64 * self.config.channels])
        return {"centre": layers.dense(context, flat, 2, "head")}

    def tower(self, batch, context):
        error = self.network(batch, context)["centre"] - batch["centre"]
        return graphkit.TowerOutput(losses={"squared_error": tf.reduce_mean(error**2)})

    def signature(self):
        return graphkit.Signature("centre", {"image": ((None, 16, 16, 1), "float32")}, self.network)
