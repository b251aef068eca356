"""Building one function once per device, with the variables shared."""

import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

import tensorflow.compat.v1 as tf

from graphkit.devices.placement import DeviceFunction
from graphkit.errors import InputError, name_some
from graphkit.tower.call import tied_warning
from graphkit.tower.onednn import safe_filter_gradients
from graphkit.tower.variables import model_scope, watch_requests

T = TypeVar("T")
_LOG = logging.getLogger(__name__)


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
