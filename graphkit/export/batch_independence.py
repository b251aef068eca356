"""Checking that, in an exported graph, one example's result does not depend on the others."""

import numpy as np

from graphkit.errors import InputError, name_some
from graphkit.export.agreement import RELATIVE_TOLERANCE
from graphkit.export.inference import Inference
from graphkit.graph.training_mode import batch_statistics
from graphkit.notices import warn


def check_batch_independence(inference: Inference, as_built: bool, is_foreign: bool) -> None:
    """Warn or raise InputError if an example's outputs depend on the rest of its batch.

    A first axis need not be a batch, so this raises only if the graph takes batch statistics and
    `as_built` is false. Without batch statistics, only another program's graph (`is_foreign`) is
    tested.
    """
    pooling = [op.name for op in batch_statistics(inference.session.graph.get_operations())]
    values = inference.sample.values
    if not (pooling or is_foreign):
        return
    batched = {
        name: value
        for name, value in values.items()
        if value.ndim
        and value.dtype.kind in "fui"
        and (pooling or not inference.inputs[name].shape[:1].is_fully_defined())
    }
    if not batched:
        return
    size = len(next(iter(batched.values())))
    # Integers may be indices, of which 0 is the safest.
    others = {
        n: np.concatenate([v[:1], 3 * v[1:] + 1 if v.dtype.kind == "f" else 0 * v[1:]])
        for n, v in batched.items()
    }
    try:
        again = inference.sample.run(
            inference.session, inference.outputs, inference.inputs, {**values, **others}
        )
    except InputError:
        return
    moved = [
        name
        for name, first in inference.expected.items()
        if np.shape(first)[:1] == (size,)
        and np.shape(again[name]) == first.shape
        and first.dtype.kind in "fui"
        and np.abs(again[name][0] - first[0].astype(float)).max(initial=0)
        > RELATIVE_TOLERANCE * np.abs(first[0]).max(initial=0) + 1e-6
    ]
    text = f"An example's {name_some(moved)} depends on the others in its batch"
    if moved and pooling and not as_built:
        raise InputError(
            f"{text}: {name_some(pooling, 3)} takes batch statistics, as in training, "
            "and cannot be given moving ones. Build the model for inference. "
            "If the model is meant to work so, add --as-built."
        )
    if moved:
        through = f", through {name_some(pooling, 3)}" if pooling else ""
        warn(f"{text}, if the first axis is one{through}.")
    elif pooling and size == 1 and not as_built:
        warn(
            f"{name_some(pooling, 3)} normalises by its own input's statistics, "
            "as batch norm does in training."
        )
