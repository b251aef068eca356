"""After a step has failed: whether its examples or the weights are at fault, and which examples."""

import math
import time
from collections.abc import Sequence

from graphkit.data.dataset import Dataset
from graphkit.errors import name_some
from graphkit.stage.base import Model

_MOST_SECONDS = 20.0
_MOST_NAMED = 64
_SOUND_LOSS_GROWTH = 10.0


def describe_examples(model: Model, data: Dataset, step: int, indices: Sequence[int]) -> str:
    """A sentence on the examples of a failed step. Each is tried alone, to single some out."""
    distinct = list(dict.fromkeys(indices))
    deadline, failing, passing = time.monotonic() + _MOST_SECONDS, [], False
    for index in distinct:
        if time.monotonic() > deadline:
            break
        if math.isfinite(_loss(model, data, [index] * _smallest_batch(model))):
            passing = True
        else:
            failing.append(data.name(index))
    if failing and passing:  # if all fail alone, that says nothing of any one
        return f"Step {step} fails on: {name_some(failing, _MOST_NAMED)}."
    return f"The examples of step {step}: {name_some(map(data.name, distinct), _MOST_NAMED)}."


def has_sound_weights(model: Model, data: Dataset, indices: Sequence[int], loss: float) -> bool:
    """Whether the model still scores these examples about as well as the `loss` they once had."""
    config = model.stage.config
    batch = indices[: config.batch_size // config.devices.tower_count]
    return _loss(model, data, batch) <= _SOUND_LOSS_GROWTH * abs(loss)


def _smallest_batch(model: Model) -> int:
    return model.stage.config.fixed_tower_batch() or 1


def _loss(model: Model, data: Dataset, batch: Sequence[int]) -> float:
    """NaN if the model fails on the batch."""
    try:
        ((_, scalars, _),) = model.run_tower(data, [batch])
    except Exception:
        return math.nan
    return scalars["loss"]
