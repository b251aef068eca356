"""Summary ops, and the ones that a training step fetches."""

from collections.abc import Iterable

import tensorflow.compat.v1 as tf

from graphkit import tf_private
from graphkit.config import Config
from graphkit.tower.output import Tensors
from graphkit.tower.rewiring import ancestors, is_conditional
from graphkit.tower.variables import by_name


def image_summary_when_due(
    config: Config, step: tf.Tensor, images: Tensors, needed: Iterable[tf.Tensor]
) -> tf.Tensor:
    """Return a serialised summary of `images`, or an empty string in steps when none is due.

    One is due every `summaries.images_every` steps and in the last; `step` counts the updates done
    before this one. In other steps, the ops that only the images use, and no tensor in `needed`,
    are switched off. Another set of fetches would do that too, but cost another optimisation of the
    whole graph.
    """
    if not (images and (every := config.summaries.images_every)):
        return tf.constant(b"")
    done = step + 1
    due = tf.equal(done % every, 0) | (done >= config.train.steps)
    if_not_due, if_due = map(tf.identity, tf.raw_ops.Switch(data=due, pred=due))
    images = {name: tf.convert_to_tensor(batch) for name, batch in images.items()}
    own = ancestors(*images.values()) - ancestors(step, *needed, controls=True)
    for op in own:
        if not is_conditional(op) and any(tensor.op not in own for tensor in op.inputs):
            tf_private.add_control_input(op, if_due.op)
    with tf.control_dependencies([if_not_due]):
        nothing = tf.constant(b"")
    summary = image_summaries(images, tf.cast(if_due, tf.int32))
    return tf.raw_ops.Merge(inputs=[nothing, summary]).output


def scalar_summaries(scalars: Tensors, prefix: str = "") -> tf.Tensor:
    """Return one serialised summary with each scalar under exactly `prefix` + its name."""
    with tf.device("/device:CPU:0"):
        tags = [prefix + name for name in scalars]
        return tf.raw_ops.ScalarSummary(tags=tags, values=tf.stack(list(scalars.values())))


def image_summaries(images: Tensors, count: int | tf.Tensor = 1, prefix: str = "") -> tf.Tensor:
    """Return one serialised summary of the first `count` (0 or 1) images of each [n, H, W, C].

    Each is tagged with `prefix` + its name. C is 1, 3 or 4. A uint8 image is shown as it is, and a
    float one is rescaled to fit 0 to 255.
    """
    summaries = []
    for name, batch in images.items():
        with tf.device(batch.device):
            chosen = batch[:count]
        with tf.device("/device:CPU:0"):
            summaries.append(
                tf.raw_ops.ImageSummary(tag=prefix + name, tensor=chosen, max_images=1)
            )
    return _merged(summaries)


def histogram_summaries(variables: Iterable[tf.Variable]) -> tf.Tensor:
    """Return one serialised summary with a histogram of each variable, under its name."""
    with tf.device("/device:CPU:0"):
        named = by_name(variables).items()
        return _merged([tf.raw_ops.HistogramSummary(tag=name, values=v) for name, v in named])


def _merged(summaries: list[tf.Tensor]) -> tf.Tensor:
    with tf.device("/device:CPU:0"):
        return tf.raw_ops.MergeSummary(inputs=summaries) if summaries else tf.constant(b"")
