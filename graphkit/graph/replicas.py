"""Copies of the variables near the towers that read them.

Every tower is built on the same variables, and its reads are redirected afterwards. So code that
finds variables by name, in a collection or from an earlier tower gets the same either way.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import tensorflow.compat.v1 as tf

from graphkit import tf_private
from graphkit.devices.all_reduce import by_machine
from graphkit.devices.packing import Packing
from graphkit.devices.placement import Placement
from graphkit.tower.rewiring import called_by, is_conditional, reroute

Variables = Mapping[str, tf.Variable]

_COLLECTION = "graphkit_replicas"
_WRITES = re.compile("Assign|Resource(Scatter|Apply|SparseApply)")


def replica_prefix(tower: int) -> str:
    """Of the names of a tower's copies. The first tower has the variables themselves."""
    return f"replica_{tower}/" if tower else ""


def replicate(variables: Variables, tower: int, device: str, ops: set[tf.Operation]) -> Variables:
    """Copy the variables to a later tower's device, and have its `ops` use the copies.

    The exception is a variable that the tower itself ties to the first copy, which stays shared.
    """
    with tf.device(device), tf.name_scope(None):
        copies = {name: _blank(v, replica_prefix(tower) + name) for name, v in variables.items()}
    free = {name: v for name, v in variables.items() if not _is_tied(v.handle, ops)}
    for name, variable in free.items():
        reroute(variable.handle, copies[name].handle, ops)
    beside = {b"loc:@" + v.op.name.encode(): copies[name] for name, v in free.items()}
    for op in ops:
        for copy in (beside[group] for group in op.colocation_groups() if group in beside):
            tf_private.set_attribute(
                op, "_class", tf.AttrValue(list={"s": copy.op.colocation_groups()})
            )
            tf_private.set_device(op, device)
    return copies


def fill_replicas(variables: Variables, replicas: Sequence[Variables]) -> tf.Operation:
    """Give each copy its variable's value. Run it whenever those have been set from outside."""
    fills = []
    for copies in replicas:
        for name, copy in copies.items():
            with tf.device(copy.device):
                fills.append(copy.assign(current_value(variables[name]), read_value=False))
    return tf.group(fills)


def read_once_per_machine(
    variables: Variables, placement: Placement, tower_ops: Sequence[set[tf.Operation]]
) -> None:
    """Have each machine fetch other tasks' shared variables once for all its towers, packed."""
    task_ops = [set().union(*own) for own in by_machine(tower_ops, placement.machines)]
    for device, held in by_device(variables).items():
        packing = Packing(held)
        with tf.device(device):
            buffers = packing.pack({name: current_value(v) for name, v in held.items()})
        for task, ops in enumerate(task_ops):
            if tf.DeviceSpec.from_string(device).task == task:
                continue
            with tf.device(placement.host_of(task)):
                values = packing.unpack(buffers)
            for name, variable in held.items():
                for read in filter(_is_plain_read, ops.intersection(variable.handle.consumers())):
                    reroute(read.outputs[0], values[name], ops)


def by_device(variables: Variables) -> dict[str, dict[str, tf.Variable]]:
    held: dict[str, dict[str, tf.Variable]] = defaultdict(dict)
    for name, variable in variables.items():
        held[variable.device][name] = variable
    return held


def current_value(variable: tf.Variable) -> tf.Tensor:
    """The read op that each variable comes with, which spares building thousands more."""
    return variable.graph.as_graph_element(variable)


def _blank(like: tf.Variable, name: str) -> tf.Variable:
    return tf.Variable(
        lambda: tf.zeros(like.shape, like.dtype),
        trainable=False,
        collections=[_COLLECTION],
        name=name,
        constraint=like.constraint,
    )


def _is_tied(handle: tf.Tensor, ops: set[tf.Operation]) -> bool:
    """Whether one of `ops` writes the variable, or has a body that is colocated with it.

    Copies that each tower wrote for itself would drift apart, and a body cannot be changed.
    """
    pending, seen = [handle], set[tf.Operation]()
    while pending:
        for op in ops.intersection(pending.pop().consumers()) - seen:
            seen.add(op)
            if _WRITES.search(op.type) or any(map(_ties, called_by(op))):
                return True
            pending += [tensor for tensor in op.outputs if tensor.dtype == tf.resource]
    return False


def _ties(inner: tf.Operation) -> bool:
    is_lookup = inner.type == "ResourceGather" and "_class" in inner.node_def.attr
    return is_lookup or bool(_WRITES.search(inner.type))


def _is_plain_read(op: tf.Operation) -> bool:
    return op.type == "ReadVariableOp" and not op.control_inputs and not is_conditional(op)
