"""Calling a stage's tower, and checking what it returns."""

from collections.abc import Callable, Sequence

import tensorflow.compat.v1 as tf

from graphkit.errors import InputError, name_some
from graphkit.tower.context import Context
from graphkit.tower.output import Tensors, TowerOutput
from graphkit.tower.regularization import with_regularization
from graphkit.tower.variables import added_to, watch_requests

_SHARING_REMEDY = (
    "Give each its own name; or if the sharing is intended, build them inside "
    "tf.compat.v1.variable_scope(..., reuse=tf.compat.v1.AUTO_REUSE)."
)

#: Keys that the engine itself writes to a line of metrics.jsonl.
RESERVED_NAMES = frozenset(
    ["step", "split", "loss", "learning_rate", "gradient_norm", "step_seconds", "input_wait"]
)


def call_tower(
    tower: Callable[[Tensors, Context], TowerOutput], batch: Tensors, context: Context
) -> tuple[TowerOutput, list[str]]:
    """Call `tower(batch, context)`, and return its output and a list of warnings.

    The output's losses include the regularisation. The warnings are about layers or random ops that
    have the same name.
    """
    with watch_requests() as requests, added_to(tf.GraphKeys.REGULARIZATION_LOSSES) as collected:
        output = tower(batch, context)
    if not isinstance(output, TowerOutput) or not output.losses:
        raise InputError("tower() must return a TowerOutput with at least one loss.")
    warnings = [tied_warning(requests.tied)] if requests.tied else []
    if repeated := context.repeated_draws:
        warnings.append(
            f"Two dropouts or other random ops are both named {name_some(repeated)}, so they "
            f"share their numbers: the same mask. {_SHARING_REMEDY}"
        )
    return with_regularization(output, requests, collected), warnings


def tied_warning(names: Sequence[str]) -> str:
    """Return the warning that two layers share the variables in `names`, perhaps by accident."""
    return f"Two layers have the same name, so they share {name_some(names)}. {_SHARING_REMEDY}"


def tower_scalars(output: TowerOutput) -> dict[str, tf.Tensor]:
    """Return the float32 scalars to log: `loss`, then each loss term, metric and failure count.

    `loss` is the sum of the terms. Raises InputError for a non-scalar, or a name that is reserved
    or used twice.
    """
    if twice := set(output.metrics) & set(output.failures):
        raise InputError(f"tower() returns {name_some(twice)} as both a metric and a failure.")
    metrics = {**output.metrics, **output.failures}
    if twice := set(output.losses) & set(metrics):
        raise InputError(f"tower() returns {name_some(twice)} as both a loss and a metric.")
    scalars = {n: tf.cast(t, tf.float32) for n, t in {**output.losses, **metrics}.items()}
    for name, tensor in scalars.items():
        if not tensor.shape.is_compatible_with([]):
            raise InputError(f"'{name}' has shape {tensor.shape}. Reduce it to a scalar.")
        is_whole_loss = name == "loss" and list(output.losses) == [name]
        if name in RESERVED_NAMES and not is_whole_loss:
            raise InputError(f"The engine reports '{name}' itself. Choose another name.")
    return {"loss": tf.add_n([scalars[name] for name in output.losses], name="loss")} | scalars
