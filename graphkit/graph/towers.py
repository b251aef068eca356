"""Building one function once per device, with the variables shared."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import tensorflow.compat.v1 as tf

from graphkit.devices.placement import DeviceFunction
from graphkit.errors import InputError, name_some
from graphkit.kernels.as_built import replacing_as_built
from graphkit.notices import warn
from graphkit.tower.call import tied_warning
from graphkit.tower.variables import added_to, by_name, model_scope, watch_requests

T = TypeVar("T")


class UnsharedVariablesError(InputError):
    """A tower after the first created the variables in `names` instead of sharing the first's."""

    def __init__(self, tower: int, names: list[str]) -> None:
        super().__init__(
            f"Tower {tower} made variables of its own: {name_some(names)}. "
            "Make them with tf.compat.v1.get_variable, under the same names in every tower."
        )
        self.names = names


def build_towers(
    build: Callable[[int], T], devices: Sequence[str | DeviceFunction], seed: int = 0
) -> list[T]:
    """Call `build(index)` under each device in the name scope `tower_<index>`; return the results.

    The towers share the variables of `get_variable`, whose initial values depend on `seed`. A
    device given as text gets a `replica_device_setter` that keeps variables on the first CPU. Take
    gradients inside `build`, so that they are computed on the tower too.
    """
    results = []
    for index, device in enumerate(devices):
        if isinstance(device, str):
            device = tf.train.replica_device_setter(1, "/device:CPU:0", device)
        with (
            on_tower(index, device, seed, f"tower_{index}"),
            replacing_as_built(),
            watch_requests() as requests,
        ):
            results.append(build(index))
        if index == 0 and requests.tied:
            warn(tied_warning(requests.tied))
    return results


@contextmanager
def on_tower(
    index: int, device: DeviceFunction, seed: int, scope: str
) -> Iterator[list[tf.Variable]]:
    """Build the block's ops as part of tower `index`, on `device` and in the name scope `scope`.

    Yields a list that holds the block's new variables once it has ended. Only tower 0 may create
    any; another raises UnsharedVariablesError. `seed` is passed to `model_scope`.
    """
    with (
        tf.device(device),
        model_scope(seed),
        tf.name_scope(scope),
        added_to(tf.GraphKeys.GLOBAL_VARIABLES) as made,
    ):
        yield made
    if index and made:
        raise UnsharedVariablesError(index, list(by_name(made)))
