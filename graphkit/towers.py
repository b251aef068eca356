"""Building one function once per device, with the variables shared."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import tensorflow.compat.v1 as tf

from graphkit.devices import DeviceFunction
from graphkit.errors import InputError, name_some
from graphkit.onednn import safe_filter_gradients
from graphkit.stage import TowerOutput
from graphkit.variables import model_scope

T = TypeVar("T")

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


def tower_scalars(output: TowerOutput) -> dict[str, tf.Tensor]:
    """`loss`, the sum of the terms; then each term and each metric, all as float32."""
    if not isinstance(output, TowerOutput) or not output.losses:
        raise InputError("tower() must return a TowerOutput with at least one loss.")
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
