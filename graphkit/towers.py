"""Building one function once per device, with the variables shared."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tensorflow.compat.v1 as tf

from graphkit.context import Context
from graphkit.devices import DeviceFunction
from graphkit.errors import InputError, name_some
from graphkit.onednn import safe_filter_gradients
from graphkit.regularization import with_regularization
from graphkit.stage import Stage, Tensors, TowerOutput
from graphkit.variables import model_scope, watch_requests

T = TypeVar("T")
_LOG = logging.getLogger(__name__)
_SHARING_REMEDY = (
    "Give each its own name; or if that is meant, build them inside "
    "tf.compat.v1.variable_scope(..., reuse=tf.compat.v1.AUTO_REUSE)."
)

#: Keys that the engine itself writes to a line of metrics.jsonl.
RESERVED_NAMES = frozenset(
    ["step", "split", "loss", "learning_rate", "gradient_norm", "step_seconds", "input_wait"]
)


class UnsharedVariablesError(InputError):
    def __init__(self, tower: int, names: list[str]) -> None:
        super().__init__(
            f"Tower {tower} made variables of its own: {name_some(names)}. "
            "Make them with tf.compat.v1.get_variable, under the same names in every tower."
        )
        self.names = names


def build_towers(
    build: Callable[[int], T], devices: Sequence[str | DeviceFunction], seed: int = 0
) -> list[T]:
    """Call `build(index)` under each device, in the name scope `tower_<index>`.

    A device given as text gets a `replica_device_setter` that keeps variables on the first CPU.
    Take gradients inside `build`, so that they are computed on the tower too.
    """

    def watched(index: int) -> T:
        with watch_requests() as requests:
            result = build(index)
        if index == 0 and requests.tied:
            _LOG.warning("%s", tied_warning(requests.tied))
        return result

    return replicate(watched, devices, seed)


def replicate(
    build: Callable[[int], T], devices: Sequence[str | DeviceFunction], seed: int
) -> list[T]:
    """`build_towers`, for a caller that reports tied variables itself."""
    results = []
    for index, device in enumerate(devices):
        if isinstance(device, str):
            device = tf.train.replica_device_setter(1, "/device:CPU:0", device)
        known = len(tf.global_variables())
        scope = tf.name_scope(f"tower_{index}")
        with tf.device(device), model_scope(seed), scope, safe_filter_gradients():
            results.append(build(index))
        if index and (own := tf.global_variables()[known:]):
            raise UnsharedVariablesError(index, [variable.op.name for variable in own])
    return results


def call_tower(
    stage: Stage[Any], batch: Tensors, context: Context
) -> tuple[TowerOutput, list[str]]:
    """The stage's tower with its regularisation, and warnings of names that it uses twice."""
    known = len(tf.get_collection(tf.GraphKeys.REGULARIZATION_LOSSES))
    with watch_requests() as requests:
        output = stage.tower(batch, context)
    if not isinstance(output, TowerOutput) or not output.losses:
        raise InputError("tower() must return a TowerOutput with at least one loss.")
    warnings = [tied_warning(requests.tied)] if requests.tied else []
    if repeated := context.repeated_draws:
        warnings.append(
            f"Two dropouts or other random draws are both named {name_some(repeated)}, so they "
            f"share their numbers: the same mask. {_SHARING_REMEDY}"
        )
    collected = tf.get_collection(tf.GraphKeys.REGULARIZATION_LOSSES)[known:]
    return with_regularization(output, requests, collected), warnings


def tied_warning(names: Sequence[str]) -> str:
    return f"Two layers have the same name, so they share {name_some(names)}. {_SHARING_REMEDY}"


def tower_scalars(output: TowerOutput) -> dict[str, tf.Tensor]:
    """`loss`, the sum of the terms; then each term and each metric, all as float32."""
    if twice := set(output.losses) & set(output.metrics):
        raise InputError(f"tower() returns {name_some(twice)} as both a loss and a metric.")
    scalars = {n: tf.cast(t, tf.float32) for n, t in {**output.losses, **output.metrics}.items()}
    for name, tensor in scalars.items():
        if not tensor.shape.is_compatible_with([]):
            raise InputError(f"'{name}' has shape {tensor.shape}. Reduce it to a scalar.")
        is_whole_loss = name == "loss" and list(output.losses) == [name]
        if name in RESERVED_NAMES and not is_whole_loss:
            raise InputError(f"The engine reports '{name}' itself. Choose another name.")
    return {"loss": tf.add_n([scalars[name] for name in output.losses], name="loss")} | scalars
