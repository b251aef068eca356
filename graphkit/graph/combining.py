"""Averaging the towers' gradients over towers and micro-batches, for each copy of the variables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import tensorflow.compat.v1 as tf

from graphkit.devices.all_reduce import all_reduce, machine_sums
from graphkit.devices.packing import Packing
from graphkit.devices.placement import Placement
from graphkit.graph.gradients import Accumulation, accumulate_gradients
from graphkit.graph.replicas import Variables, by_device
from graphkit.stage.turns import weight_of
from graphkit.tower.output import Tensors
from graphkit.tower.sums import tree_sum


@dataclass(frozen=True)
class Combined:
    """An update's mean gradients, and the ops that accumulate them (none for one micro-batch)."""

    #: For each copy of the variables: the mean over towers and micro-batches.
    means: Sequence[Tensors]
    accumulations: Sequence[Accumulation]


def combine_gradients(
    towers: Sequence[Tensors], copies: Sequence[Variables], placement: Placement, count: int
) -> Combined:
    """Average each tower's gradients, by weight name, over the towers and `count` micro-batches.

    `copies` holds the weights that have a gradient in some tower: one mapping if they are shared,
    or one per tower if they are replicated. Replicas accumulate their own micro-batches, so that
    they communicate only once per update.
    """
    if not copies[0]:
        return Combined([{} for _ in copies], [])
    if len(copies) == 1:
        with tf.name_scope("average_gradients"):
            towers = [_mean_beside_variables(towers, copies[0], placement)]
    accumulations = []
    if count > 1:
        accumulations = [
            accumulate_gradients([(own[name], copy[name]) for name in own], count)
            for own, copy in zip(towers, copies, strict=True)
        ]
        towers = [
            {name: mean for name, (mean, _) in zip(own, accumulation.means, strict=True)}
            for own, accumulation in zip(towers, accumulations, strict=True)
        ]
    if len(copies) > 1:
        with tf.name_scope("all_reduce"):
            towers = _mean_on_every_tower(towers, copies[0], placement)
    return Combined(towers, accumulations)


def combine_slices(
    towers: Sequence[Mapping[str, tf.IndexedSlices]], count: int
) -> tuple[dict[str, tf.IndexedSlices], Accumulation]:
    """Average sparse gradients, by name, over the towers and `count` micro-batches.

    The slices are joined and never added, so the result is what one tower would give for the whole
    batch. That matters because TensorFlow clips slices as they are, with their repeated rows. The
    accumulation holds the ops and variables that collect them, and has no `means`.
    """
    means, lists, additions = {}, [], []
    for name in towers[0]:
        parts = [tf.concat([tower[name].values for tower in towers], 0) / (len(towers) * count)]
        parts.append(tf.concat([tower[name].indices for tower in towers], 0))
        for index, part in enumerate(parts if count > 1 else ()):
            lists.append(_empty_list(part, f"{weight_of(name)}/Accumulator"))
            parts[index] = tf.concat([part, lists[-1].read_value()], 0)
            additions.append(lists[-1].assign(parts[index], read_value=False))
        means[name] = tf.IndexedSlices(*parts)
    return means, Accumulation(tf.no_op(), tf.group(additions), [], lists)


def _empty_list(like: tf.Tensor, name: str) -> tf.Variable:
    """Create a local variable with no rows, which can take any number of rows of `like`."""
    with tf.name_scope(None):
        return tf.Variable(
            lambda: tf.zeros([0, *like.shape[1:]], like.dtype),
            trainable=False,
            collections=[tf.GraphKeys.LOCAL_VARIABLES],
            name=name,
            shape=tf.TensorShape([None, *like.shape[1:]]),
        )


def _mean_on_every_tower(
    towers: Sequence[Tensors], weights: Variables, placement: Placement
) -> list[Tensors]:
    """All-reduce the towers' gradients of `weights`, and return the mean on each tower."""
    packing, devices = Packing(weights), placement.tower_devices
    packed = _pack_each(packing, towers, devices)
    sums = [all_reduce(b, placement.machines, placement.nccl) for b in zip(*packed, strict=True)]
    means: list[Tensors] = []
    for buffers, device in zip(zip(*sums, strict=True), devices, strict=True):
        with tf.device(device):
            means.append(packing.unpack([buffer / len(towers) for buffer in buffers]))
    return means


def _mean_beside_variables(
    towers: Sequence[Tensors], weights: Variables, placement: Placement
) -> Mapping[str, tf.Tensor]:
    """Return the mean of the towers' gradients by name, on the devices of the shared `weights`."""
    if len(towers) == 1:
        return towers[0]
    if placement.options.task_count == 1:
        with tf.device(placement.host_device):
            return {n: tree_sum([t[n] for t in towers if n in t]) / len(towers) for n in weights}
    means: dict[str, tf.Tensor] = {}
    for device, held in by_device(weights).items():
        packing = Packing(held)
        packed = _pack_each(packing, towers, placement.tower_devices)
        # Summing within each machine first sends only one gradient per machine over the network.
        sums = [machine_sums(b, placement.machines) for b in zip(*packed, strict=True)]
        with tf.device(device):
            means |= packing.unpack([tree_sum(parts) / len(towers) for parts in sums])
    return {name: means[name] for name in weights}


def _pack_each(
    packing: Packing, towers: Sequence[Tensors], devices: Sequence[str]
) -> list[list[tf.Tensor]]:
    """Pack each tower's gradients on its device. The result is towers x buffers."""
    packed = []
    for gradients, device in zip(towers, devices, strict=True):
        with tf.device(device):
            packed.append(packing.pack(gradients))
    return packed
