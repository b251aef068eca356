"""A stage whose examples are sentences: a varying number of tokens and words, and a string."""

import numpy as np
import tensorflow.compat.v1 as tf

import graphkit

SENTENCES = f"{__file__}:Sentences"
TOKENS = [[1], [2, 3], [4, 1, 1, 2, 3], [], [], [], [], [], [3], [2, 2, 4], [1, 4], [3]]
TITLES = ["a", "", "größe", "two words", "x", "y\0", "z", "", "b", "cc", "ddd", "e"]


class SentencesConfig(graphkit.Config):
    defaults = {
        "train": {"steps": 3, "batch_size": 4},
        "optimizer": {"name": "sgd", "learning_rate": 0.1},
        "summaries": {"log_every": 1},
    }


class Lines(graphkit.Dataset):
    def __len__(self):
        return len(TOKENS)

    def order(self, epoch, rng):
        return range(len(self))

    def example(self, index, rng):
        words = np.array([f"w{token}" for token in TOKENS[index]], object)
        return {"tokens": TOKENS[index], "words": words, "title": np.array(TITLES[index], object)}


class Sentences(graphkit.Stage):
    """Its loss counts the padding on purpose, so that a tower with another width would show."""

    config_class = SentencesConfig

    def fields(self):
        return {
            "tokens": graphkit.Field((None,), "int64"),
            "words": graphkit.Field((None,), "string", batch_axis=1),
            "title": graphkit.Field((), "string"),
        }

    def training_data(self):
        return graphkit.Splits(Lines(), Lines())

    def tower(self, batch, context):
        table = tf.get_variable("table", initializer=np.ones(5, "f"))
        scale = tf.get_variable("scale", initializer=np.float32(1))
        letters = tf.reduce_sum(tf.strings.length(batch["words"]), 0)
        letters = tf.cast(letters + tf.strings.length(batch["title"]), tf.float32)
        total = tf.reduce_sum(tf.gather(table, batch["tokens"]), 1) + scale * letters
        width = tf.cast(tf.shape(batch["tokens"])[1], tf.float32)
        return graphkit.TowerOutput({"total": tf.reduce_mean(total)}, {"width": width})
