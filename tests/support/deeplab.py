"""Helpers for the segmentation tests."""

import numpy as np
import tensorflow.compat.v1 as tf
from PIL import Image

from graphkit.config.resolve import resolve_config
from graphkit.data.dataset import DataReport, Dataset, Splits
from graphkit.stage.registry import config_class, stage_class
from graphkit.stages.deeplab.stage import DeepLab
from graphkit.tower.variables import assign, model_scope

#: Overrides that make both stages tiny.
TINY = (
    "data.crop_height=32",
    "data.crop_width=32",
    "model.extra_scales=[0.5]",
    "model.aspp_rates=[2]",
    "crf.iterations=1",
    "train.batch_per_tower=2",
    "validation.examples=2",
)
TINY_FLAGS = tuple(word for setting in TINY for word in ("--set", setting))


class RecordedBatches(Dataset):
    """The `images` and `labels` of a recording, unshuffled and unaugmented."""

    def __init__(self, path):
        with np.load(path) as recorded:
            self.images = recorded["images"].astype(np.float32)
            self.labels = np.where(recorded["labels"] < 21, recorded["labels"].astype("i4"), -1)

    def __len__(self):
        return len(self.images)

    def order(self, epoch, rng):
        return range(len(self))

    def example(self, index, rng):
        return {"images": self.images[index], "labels": self.labels[index]}


class RecordedDeepLab(DeepLab):
    """DeepLab that trains on the recording that `--data` names."""

    def training_data(self):
        return Splits(RecordedBatches(self.config.data.paths[0]))

    def settings_from_data(self):
        return {}

    def check_data(self, quick):
        return DataReport()


def make_stage(name, *overrides, preset=None, data=(), val_data=()):
    """Return the stage `name`, configured with "key=value" `overrides` and these data paths."""
    flags = {"data.paths": tuple(data), "data.val_paths": tuple(val_data)}
    config = resolve_config(
        config_class(name), name, preset=preset, overrides=overrides, flags=flags
    )
    return stage_class(name)(config)


def compute(build, weights=None, feeds=None):
    """Evaluate what `build()` returns in a new graph. Variables not in `weights` start as usual."""
    config = tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True  # slower than one run
    with tf.Graph().as_default(), tf.Session(config=config) as session:
        with model_scope(0):
            fetches = build()
        variables = {v.op.name: v for v in tf.global_variables()}
        given = {name: v for name, v in variables.items() if name in (weights or {})}
        assign(session, given, weights)
        session.run([v.initializer for name, v in variables.items() if name not in given])
        return session.run(fetches, feeds)


def gradients_by_name(loss):
    """Return the gradient of `loss` for each trainable variable, by the variable's name."""
    variables = tf.trainable_variables()
    return dict(zip([v.op.name for v in variables], tf.gradients(loss, variables), strict=True))


def error(actual, expected):
    """Return the largest absolute difference divided by the largest expected magnitude."""
    assert np.shape(actual) == np.shape(expected)
    return np.abs(actual - expected).max() / np.abs(expected).max()


def write_folder(root, count=4, size=(24, 32), classes=3):
    """Write `images/`, where image i is all grey level i, and random `labels/`. Return `root`."""
    for folder in ("images", "labels"):
        (root / folder).mkdir(parents=True)
    for index in range(count):
        labels = np.random.default_rng(index).integers(0, classes, size, np.uint8)
        Image.fromarray(labels).save(root / "labels" / f"scene {index}.png")
        image = np.full((*size, 3), index, np.uint8)
        Image.fromarray(image).save(root / "images" / f"scene {index}.png")
    return root
