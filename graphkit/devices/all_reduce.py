"""Sums over towers, of which every tower gets the same bits.

Apart from NCCL's, they are plain ops and copies. So none can wait for a tower that is not running,
and a cluster goes on after losing a task, which TensorFlow's collective ops do not allow. They add
as `tree_sum` does, machine by machine.
"""

from collections.abc import Sequence
from itertools import islice
from typing import TypeVar

import tensorflow.compat.v1 as tf

from graphkit.tower.sums import tree_sum

#: The towers' device names: machines x towers.
Machines = Sequence[Sequence[str]]
T = TypeVar("T")


def all_reduce(buffers: Sequence[tf.Tensor], machines: Machines, nccl: bool) -> list[tf.Tensor]:
    """Sum one vector [n] per tower, and return a copy of the sum on each tower's device.

    With `nccl`, NCCL does the sums within a machine. Tower j of a machine sums slice j, first over
    that machine and then with the other machines' towers j. So each of M machines sends 2 (M - 1) /
    M times the buffer, and receives as much. `buffers` and the result are in tower order.
    `machines` lists each machine's tower devices, and all must have equally many.
    """
    local = by_machine(buffers, machines)
    if nccl and len(machines) == 1:
        return _nccl_sum(buffers, machines[0])
    slices = [_scatter_sum(*own, nccl) for own in zip(local, machines, strict=True)]
    columns = [
        _gather(_scatter_sum(parts, devices, nccl=False), devices)
        for parts, devices in zip(
            zip(*slices, strict=True), zip(*machines, strict=True), strict=True
        )
    ]
    rows = zip(zip(*columns, strict=True), machines, strict=True)
    return [total for parts, devices in rows for total in _gather(parts, devices)]


def machine_sums(values: Sequence[tf.Tensor], machines: Machines) -> list[tf.Tensor]:
    """Sum one value per tower within each machine, and return each sum on its first tower.

    `values` are in tower order, and `machines` lists each machine's tower devices. The result has
    one tensor per machine.
    """
    sums = []
    for own, devices in zip(by_machine(values, machines), machines, strict=True):
        with tf.device(devices[0]):
            sums.append(tree_sum(own))
    return sums


def by_machine(values: Sequence[T], machines: Machines) -> list[list[T]]:
    """Group `values`, one per tower in tower order, into a list for each machine."""
    rest = iter(values)
    return [list(islice(rest, len(devices))) for devices in machines]


def _scatter_sum(
    buffers: Sequence[tf.Tensor], devices: Sequence[str], nccl: bool
) -> list[tf.Tensor]:
    """Reduce-scatter one vector per device: return slice j of their sum on device j, for each j.

    `buffers` are the vectors, all [n], and the slices are nearly equal in length. With `nccl`, NCCL
    does the sum, so `devices` must be GPUs of one machine.
    """
    count, length = len(devices), buffers[0].shape[0]
    if count == 1:
        return list(buffers)
    sizes = [(length + index) // count for index in range(count)]
    slices = []
    for buffer, device in zip(
        _nccl_sum(buffers, devices) if nccl else buffers, devices, strict=True
    ):
        with tf.device(device):
            slices.append(tf.split(buffer, sizes))
    sums = []
    for index, device in enumerate(devices):
        with tf.device(device):
            sums.append(slices[index][index] if nccl else tree_sum([s[index] for s in slices]))
    return sums


def _gather(slices: Sequence[tf.Tensor], devices: Sequence[str]) -> list[tf.Tensor]:
    """All-gather: return the concatenation of `slices` on each of `devices`."""
    if len(devices) == 1:
        return list(slices)
    joined = []
    for device in devices:
        with tf.device(device):
            joined.append(tf.concat(slices, 0))
    return joined


def _nccl_sum(buffers: Sequence[tf.Tensor], devices: Sequence[str]) -> list[tf.Tensor]:
    """Sum one buffer per GPU of a machine with NCCL, and return the sum on each GPU."""
    if len(devices) == 1:
        return list(buffers)
    key, sums = tf.get_default_graph().unique_name("nccl"), []
    for buffer, device in zip(buffers, devices, strict=True):
        # NCCL waits for ever for a tower that has failed, so none starts until all can.
        with tf.device(device), tf.control_dependencies(buffers):
            sums.append(
                tf.raw_ops.NcclAllReduce(
                    input=buffer, reduction="sum", num_devices=len(devices), shared_name=key
                )
            )
    return sums
