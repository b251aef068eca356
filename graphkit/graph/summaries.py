"""Summary ops, and the ones that a training step fetches."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import tensorflow.compat.v1 as tf

from graphkit.config import Config
from graphkit.tower.output import Tensors
from graphkit.tower.variables import by_name


@dataclass(frozen=True)
class Summaries:
    """All but the `histograms` are fetched with `Update.train`."""

    names: Sequence[str]
    values: tf.Tensor  # [len(names)] float32
    scalars: tf.Tensor
    images: tf.Tensor
    histograms: tf.Tensor | None


def build_summaries(
    config: Config,
    step: tf.Tensor,
    scalars: Tensors,
    images: Tensors,
    trained: Iterable[tf.Variable],
) -> Summaries:
    """Pictures are made in the steps that are due for them, and in the last."""
    count: tf.Tensor | int = 0
    if every := config.summaries.images_every:
        done = step + 1
        count = tf.cast(tf.equal(done % every, 0) | (done >= config.train.steps), tf.int32)
    return Summaries(
        list(scalars),
        tf.stack(list(scalars.values())),
        scalar_summaries(scalars),
        image_summaries(images, count),
        histogram_summaries(trained) if config.summaries.histograms_every else None,
    )


def scalar_summaries(scalars: Tensors, prefix: str = "") -> tf.Tensor:
    """One serialised summary with each scalar under exactly `prefix` + its name."""
    with tf.device("/device:CPU:0"):
        tags = [prefix + name for name in scalars]
        return tf.raw_ops.ScalarSummary(tags=tags, values=tf.stack(list(scalars.values())))


def image_summaries(images: Tensors, count: int | tf.Tensor = 1, prefix: str = "") -> tf.Tensor:
    """The first `count` (0 or 1) pictures of each [n, H, W, C] tensor.

    A count of 0 turns the pictures off without another set of fetches, which would cost another
    optimisation of the whole graph.
    """
    summaries = []
    for name, pictures in images.items():
        with tf.device(pictures.device):
            chosen = pictures[:count]
        with tf.device("/device:CPU:0"):
            summaries.append(
                tf.raw_ops.ImageSummary(tag=prefix + name, tensor=chosen, max_images=1)
            )
    return _merged(summaries)


def histogram_summaries(variables: Iterable[tf.Variable]) -> tf.Tensor:
    """A histogram of each variable, under its name."""
    with tf.device("/device:CPU:0"):
        named = by_name(variables).items()
        return _merged([tf.raw_ops.HistogramSummary(tag=name, values=v) for name, v in named])


def _merged(summaries: list[tf.Tensor]) -> tf.Tensor:
    with tf.device("/device:CPU:0"):
        return tf.raw_ops.MergeSummary(inputs=summaries) if summaries else tf.constant(b"")
