"""Summary ops, and the ones that a training step fetches."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import tensorflow.compat.v1 as tf

from graphkit import tf_private
from graphkit.config import Config
from graphkit.tower.output import Tensors
from graphkit.tower.rewiring import ancestors, is_conditional
from graphkit.tower.variables import by_name


@dataclass(frozen=True)
class Summaries:
    """All but the `histograms` are fetched with `Update.train`."""

    names: Sequence[str]
    values: tf.Tensor  # [len(names)] float32
    images: tf.Tensor
    histograms: tf.Tensor | None


def build_summaries(
    config: Config, scalars: Tensors, pictures: tf.Tensor, trained: Iterable[tf.Variable]
) -> Summaries:
    return Summaries(
        list(scalars),
        tf.stack(list(scalars.values())),
        pictures,
        histogram_summaries(trained) if config.summaries.histograms_every else None,
    )


def pictures_when_due(
    config: Config, step: tf.Tensor, images: Tensors, needed: Iterable[tf.Tensor]
) -> tf.Tensor:
    """The `images` as a summary in the steps that are due for them and in the last; else empty.

    In other steps, the ops that nothing in `needed` uses are switched off. Another set of fetches
    would do that too, but cost another optimisation of the whole graph.
    """
    if not (images and (every := config.summaries.images_every)):
        return tf.constant(b"")
    done = step + 1
    due = tf.equal(done % every, 0) | (done >= config.train.steps)
    idle, drawing = map(tf.identity, tf.raw_ops.Switch(data=due, pred=due))
    images = {name: tf.convert_to_tensor(pictures) for name, pictures in images.items()}
    own = ancestors(*images.values()) - ancestors(step, *needed, controls=True)
    for op in own:
        if not is_conditional(op) and any(tensor.op not in own for tensor in op.inputs):
            tf_private.add_control_input(op, drawing.op)
    with tf.control_dependencies([idle]):
        nothing = tf.constant(b"")
    drawn = image_summaries(images, tf.cast(drawing, tf.int32))
    return tf.raw_ops.Merge(inputs=[nothing, drawn]).output


def scalar_summaries(scalars: Tensors, prefix: str = "") -> tf.Tensor:
    """One serialised summary with each scalar under exactly `prefix` + its name."""
    with tf.device("/device:CPU:0"):
        tags = [prefix + name for name in scalars]
        return tf.raw_ops.ScalarSummary(tags=tags, values=tf.stack(list(scalars.values())))


def image_summaries(images: Tensors, count: int | tf.Tensor = 1, prefix: str = "") -> tf.Tensor:
    """The first `count` (0 or 1) pictures of each [n, H, W, C] tensor."""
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
