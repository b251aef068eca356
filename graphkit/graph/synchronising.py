"""`--sync-batch-norm`: joining the towers' exchanges, and pooling TensorFlow's own batch norms."""

from collections.abc import Iterable, Sequence

import tensorflow.compat.v1 as tf

from graphkit import tf_private
from graphkit.devices.all_reduce import Machines, by_machine, machine_sums
from graphkit.errors import InputError, name_some
from graphkit.graph.training_mode import (
    batch_major,
    find_moments,
    is_training_batch_norm,
    means_feeding,
    reduced_axes,
)
from graphkit.layers.moments import POOLED, pooled
from graphkit.notices import warn
from graphkit.tower.context import Context
from graphkit.tower.exchanges import Exchanges, conditional_statistics_error
from graphkit.tower.failures import describe_op
from graphkit.tower.rewiring import called_by, is_conditional, reroute
from graphkit.tower.sums import tree_sum


def connect(turns: Sequence[Sequence[Exchanges]], machines: Machines) -> None:
    """Rewire the placeholder identity ops of each turn's towers to means over those towers."""
    if not any(tower.identities for towers in turns for tower in towers):
        warn("--sync-batch-norm has no effect: it finds no batch statistics in the model.")
    for towers in turns:
        _connect_towers(towers, machines)


def _connect_towers(towers: Sequence[Exchanges], machines: Machines) -> None:
    """Rewire the towers' placeholder identity ops to means over all towers.

    Each mean crosses the network once each way. Raises InputError if the towers do not all take the
    same batch statistics. `towers` are in tower order, and `machines` lists each machine's tower
    devices.
    """
    keys = towers[0].identities.keys()
    if odd := {key[0] for tower in towers for key in keys ^ tower.identities.keys()}:
        raise InputError(
            f"The towers take different batch statistics, in {name_some(sorted(odd))}. "
            "--sync-batch-norm needs tower() to build the same layers every time."
        )
    for key in keys:
        identities = [tower.identities[key] for tower in towers]
        sums = machine_sums([identity.inputs[0] for identity in identities], machines)
        with tf.device(machines[0][0]):
            mean = tree_sum(sums) / len(towers)
        for task, own in enumerate(by_machine(identities, machines)):
            with tf.device(machines[task][0]):
                arrived = tf.identity(mean) if task else mean
            for identity in own:
                tf_private.replace_input(identity, 0, arrived)


def pool_other_norms(
    ops: Sequence[tf.Operation],
    inputs: Iterable[tf.Tensor],
    statistics: Iterable[tf.Tensor],
    context: Context,
) -> dict[str, tf.Tensor]:
    """Rewire the batch statistics that `graphkit.layers` did not build to be over all towers.

    `ops` are one tower's forward pass, `inputs` its batch-major fields, and `statistics` the next
    values of its moving statistics. This pools fused batch norms, and moments that feed a moving
    statistic or reduce over the examples. Returns each replacement tensor by the name of the one
    that it replaces; `ops` already read the replacements.
    """
    assert context._exchanges
    inner = [inner for op in ops for inner in called_by(op)]
    means = _batch_means([*ops, *inner], inputs, statistics, context.batch_size)
    context._exchanges.has_other_means = bool(means)
    readers, replacements = set(ops), {}
    for op in (*inner, *ops):
        if not (op in means or _is_unpooled_norm(op)):
            continue
        if is_conditional(op):
            raise conditional_statistics_error(describe_op(ops[0].graph, op.name))
        with tf.name_scope(POOLED):
            new = [context.over_towers(op.outputs[0])] if op in means else _pooled_norm(op, context)
        for old, tensor in zip(op.outputs, new, strict=False):
            reroute(old, tensor, readers)
            replacements[old.name] = tensor
    return replacements


def require_not_recomputed(backward: Sequence[tf.Operation], exchanges: Exchanges) -> None:
    """Raise InputError if the `backward` ops recompute batch statistics that are not pooled.

    A recomputed block is differentiated at once, before its norms could be pooled.
    """
    again = [means[0] for means in find_moments(backward)] if exchanges.has_other_means else []
    for op in [*filter(_is_unpooled_norm, backward), *again]:
        raise InputError(
            f"--recompute runs {op.name} again, which takes batch statistics and is not one of "
            "graphkit.layers. Use those, or leave out --recompute or --sync-batch-norm."
        )


def _batch_means(
    ops: Sequence[tf.Operation],
    inputs: Iterable[tf.Tensor],
    statistics: Iterable[tf.Tensor],
    size: int,
) -> set[tf.Operation]:
    """Return the Mean ops among `ops` that are moments of the batch rather than of one example.

    Those feed one of `statistics`, or reduce over the first axis of `inputs`, which has `size`
    examples. Warns about moments that could be either.
    """
    if not (moments := find_moments(ops)):
        return set()
    graph, followed = ops[0].graph, means_feeding(statistics)
    over_examples = batch_major([op for op in ops if op.graph is graph], inputs, size)
    chosen, unsure = set(), []
    for means in moments:
        first = means[0]
        is_known = first.graph is graph and first.inputs[0].name in over_examples
        if followed.intersection(means) or (is_known and 0 in reduced_axes(first)):
            chosen.update(means)
        elif not is_known:
            unsure.append(describe_op(graph, first.name))
    if unsure and graph.get_name_scope().partition("/")[0] == "tower_0":
        warn(
            f"--sync-batch-norm leaves the moments at {name_some(unsure, 3)} to each tower. No "
            "moving average is updated from them, and they are not known to be over the batch axis."
        )
    return chosen


def _is_unpooled_norm(op: tf.Operation) -> bool:
    """Return whether `op` is a training-mode fused batch norm over one tower's examples only."""
    is_ours = op.name.rpartition("/")[2].startswith(POOLED)
    return is_training_batch_norm(op) and not is_ours


def _pooled_norm(op: tf.Operation, context: Context) -> list[tf.Tensor]:
    """Rebuild the fused batch norm `op` over all towers; return its output, mean and variance."""
    given, gain, offset, old_mean, old_variance = op.inputs
    x, rank = tf.cast(given, tf.float32), len(op.get_attr("data_format"))
    channel_axis = op.get_attr("data_format").index(b"C")
    axes = [axis for axis in range(rank) if axis != channel_axis]
    mean, variance = pooled(context, *tf.nn.moments(x, axes))
    shape = [1 if axis in axes else -1 for axis in range(rank)]
    vectors = [tf.reshape(vector, shape) for vector in (mean, variance, offset, gain)]
    y = tf.nn.batch_normalization(x, *vectors, op.get_attr("epsilon"))
    assert context._exchanges
    count = tf.cast(tf.size(x) // tf.size(mean), tf.float32) * context._exchanges.towers
    variance *= count / tf.maximum(count - 1, 1)
    if (share := op.get_attr("exponential_avg_factor")) != 1:
        mean = old_mean + share * (mean - old_mean)
        variance = old_variance + share * (variance - old_variance)
    return [tf.cast(y, given.dtype), *map(tf.stop_gradient, (mean, variance))]
