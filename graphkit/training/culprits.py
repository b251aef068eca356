"""After a step has failed: whether its examples or the weights are at fault, and which examples."""

import math
import time
from collections.abc import Sequence

import tensorflow.compat.v1 as tf

from graphkit.data.dataset import Dataset
from graphkit.errors import name_some
from graphkit.stage.base import Model
from graphkit.tower.failures import ModelFailure

_MOST_SECONDS = 20.0
_MOST_NAMED = 64
#: The factors of growth in the loss that show divergence. Inference is allowed more, because moving
#: statistics start far from their final values.
_TRAINING_GROWTH, _INFERENCE_GROWTH = 1e2, 1e6


def describe_examples(model: Model, data: Dataset, step: int, indices: Sequence[int]) -> str:
    """Return a sentence that names the examples to blame for a failed `step`.

    `indices` are its examples in `data`. Each is run alone; if that singles out none, all are
    named.
    """
    distinct = list(dict.fromkeys(indices))
    deadline, failing, passing = time.monotonic() + _MOST_SECONDS, [], False
    for index in distinct:
        loss = _loss(model, data, [index] * _smallest_batch(model))
        if loss is None or time.monotonic() > deadline:
            break
        if math.isfinite(loss):
            passing = True
        else:
            failing.append(data.name(index))
    if failing and passing:  # if every example fails, none of them is to blame
        return f"Step {step} fails on: {name_some(failing, _MOST_NAMED)}."
    return f"The examples of step {step}: {name_some(map(data.name, distinct), _MOST_NAMED)}."


def has_diverged(
    model: Model, data: Dataset, indices: Sequence[int], first_loss: float, last_loss: float
) -> bool:
    """Return whether the loss has grown so much that the weights have clearly diverged.

    `first_loss` and `last_loss` are training losses. `indices` are the examples that gave
    `first_loss`, and `model` scores them again with its current weights.
    """
    scale, config = max(abs(first_loss), 1.0), model.stage.config
    batch = indices[: config.tower_batch_size]
    now = _loss(model, data, batch)
    is_ruined = now is not None and not abs(now) < _INFERENCE_GROWTH * scale
    return is_ruined or abs(last_loss) > _TRAINING_GROWTH * scale


def _smallest_batch(model: Model) -> int:
    return model.stage.config.fixed_tower_batch() or 1


def _loss(model: Model, data: Dataset, batch: Sequence[int]) -> float | None:
    """Return the loss on the examples at the indices `batch`, in inference mode.

    It is NaN if an op fails on them, and None if the model cannot compute a loss outside training.
    """
    try:
        ((_, scalars, _),) = model.run_tower(data, [batch])
    except (ModelFailure, tf.errors.OpError):
        return math.nan
    except Exception:
        return None
    return scalars["loss"]
