"""Turning the data that standalone Keras was given into batches for a model's functions.

A batch is a list of arrays: the inputs, then the targets and their sample weights, if any.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, repeat
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf
from tf_keras.api._v1 import keras
from tf_keras.src.engine import training_utils_v1 as checks

from graphkit.tf1_shim.old_keras import compiling
from graphkit.tf1_shim.old_keras.objectives import sparse_categorical_crossentropy
from graphkit.tf1_shim.old_keras.patching import is_users

Batch = list[Any]


def inputs_of(model: Any, x: Any) -> Batch:
    """Return one array for each input. A model that has no inputs yet is first built for `x`."""
    if not model.inputs:
        model._set_inputs(x)
    if vars(model).get("optimizer") and model.total_loss is None:
        compiling.build_objectives(model)
    shapes = model._feed_input_shapes if model._is_graph_network else None
    return _arrays(x, model._feed_input_names, shapes, "input")


def standardize(
    model: Any,
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    class_weight: Any = None,
    **_: Any,
) -> tuple[Batch, Batch, Batch]:
    """Return the inputs, the targets and their sample weights, each in the model's order."""
    inputs = inputs_of(model, x)
    if y is None:
        return inputs, [], []
    compiling.require_compiled(model)
    names = model._feed_output_names
    shapes = list(map(_target_shape, model._feed_output_shapes, model._feed_loss_fns))
    targets = _arrays(y, names, shapes if model._is_graph_network else None, "target")
    weights = map(
        _weights,
        targets,
        checks.standardize_sample_weights(sample_weight, names),
        checks.standardize_class_weights(class_weight, names),
        model._feed_sample_weight_modes,
    )
    return inputs, targets, list(weights)


def batch_of(model: Any, *data: Any, **named: Any) -> Batch:
    """Return what `standardize` does as one batch, which must have all the model's targets."""
    inputs, targets, weights = standardize(model, *data, **named)
    compiling.require_compiled(model)
    if len(targets) != len(model._feed_targets):
        raise ValueError(f"{model.name} needs targets for {model._feed_output_names}. Give y.")
    return [*inputs, *targets, *weights]


def _arrays(data: Any, names: Sequence[str], shapes: Any, role: str) -> Batch:
    if isinstance(data, tuple):
        data = list(data)
    return list(checks.standardize_input_data(data, names, shapes, False, role))


def _target_shape(shape: Any, loss: Any) -> Any:
    """Return the shape that `loss` needs of a target for an output of `shape`, if that is known."""
    if loss is sparse_categorical_crossentropy:
        return (*shape[:-1], 1)
    return None if is_users(loss) or isinstance(loss, keras.losses.Loss) else shape


def _weights(target: Any, by_sample: Any, by_class: Any, mode: str | None) -> Any:
    """Return [B] sample weights, or [B, T] if `mode` is "temporal". Those given by sample win."""
    by_class = by_class if by_sample is None else None
    weights = checks.standardize_weights(target, by_sample, by_class, mode)
    if weights is not None:
        return weights
    sizes = [tf.dimension_value(size) or 1 for size in target.shape[: 2 if mode else 1]]
    return np.ones(sizes, keras.backend.floatx())


def size_of(batch: Batch) -> int:
    """Return the number of samples, or 1 if the data comes from tensors."""
    return batch[0].shape[0] if batch and not tf.is_tensor(batch[0]) else 1


def sample_count(arrays: Batch) -> int:
    """Return the number of samples in `arrays`, which are to be cut into batches."""
    if not arrays or any(map(tf.is_tensor, arrays)):
        raise ValueError("The data comes from tensors, so give the number of steps to run.")
    if len(counts := {array.shape[0] for array in arrays}) > 1:
        raise ValueError(f"All arrays need the same number of samples, but have {sorted(counts)}.")
    return counts.pop()


def slices(arrays: Batch, size: int, order: np.ndarray | None = None) -> Iterator[Batch]:
    """Yield batches of up to `size` samples, taken in the `order` of those indices if given."""
    for start in range(0, sample_count(arrays), size):
        chosen = slice(start, start + size) if order is None else order[start : start + size]
        yield [array[chosen] for array in arrays]


def is_sequence(source: Any) -> bool:
    """Return whether `source` is a `keras.utils.Sequence`, or has the methods of one."""
    return all(hasattr(source, name) for name in ("__getitem__", "__len__", "on_epoch_end"))


def is_generator(source: Any) -> bool:
    return is_sequence(source) or hasattr(source, "__next__") or hasattr(source, "next")


def steps_of(source: Any, steps: float | None, argument: str) -> int:
    """Return `steps` rounded up, or the length of a Sequence. `argument` names it in the error."""
    if steps is None and not is_sequence(source):
        raise ValueError(f"A generator has no length, so give {argument}.")
    return len(source) if steps is None else int(np.ceil(steps))


@contextmanager
def drawn(
    source: Any, workers: int, processes: bool, queue_size: int, shuffle: bool = False
) -> Iterator[Iterator[Any]]:
    """Yield the items of a generator, or endlessly those of a Sequence, made ahead by `workers`."""
    if not is_sequence(source) and not hasattr(source, "__next__"):
        source = (each.next() for each in repeat(source))
    if not workers:
        yield chain.from_iterable(repeat(source)) if is_sequence(source) else source
        return
    if is_sequence(source):
        enqueuer = keras.utils.OrderedEnqueuer(source, processes, shuffle)
    else:
        enqueuer = keras.utils.GeneratorEnqueuer(source, processes)
    enqueuer.start(workers, queue_size)
    try:
        yield enqueuer.get()
    finally:
        enqueuer.stop()


def take(items: Iterator[Any], steps: int) -> Iterator[Any]:
    """Yield the next `steps` items. Running out is an error, as it was in Keras 2.2."""
    for step in range(steps):
        if (item := next(items, None)) is None:
            raise ValueError(f"The generator ended after {step} of {steps} steps. Let it loop.")
        yield item
