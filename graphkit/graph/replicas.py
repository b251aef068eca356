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
    """Return the name prefix of a tower's copies: empty for tower 0, which has the originals."""
    return f"replica_{tower}/" if tower else ""


def replicate(variables: Variables, tower: int, device: str, ops: set[tf.Operation]) -> Variables:
    """Copy `variables` to `device`, and redirect the `ops` of tower number `tower` to the copies.

    Returns the copies by the originals' names; `fill_replicas` gives them their values. The tower
    goes on using an original that it writes, or that a loop or branch body is colocated with.
    """
    with tf.device(device), tf.name_scope(None):
        copies = {
            name: _zeros_variable(v, replica_prefix(tower) + name) for name, v in variables.items()
        }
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
    """Return an op that assigns each variable's value to its copies in `replicas`.

    Run it whenever the variables have been initialised or restored.
    """
    fills = []
    for copies in replicas:
        for name, copy in copies.items():
            with tf.device(copy.device):
                fills.append(copy.assign(current_value(variables[name]), read_value=False))
    return tf.group(fills)


def read_once_per_machine(
    variables: Variables, placement: Placement, tower_ops: Sequence[set[tf.Operation]]
) -> None:
    """Rewire the towers so that each machine fetches remote shared variables once per run, packed.

    `tower_ops` holds each tower's ops, as `ops_of` returns them.
    """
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
    """Group `variables` by the device that holds them."""
    held: dict[str, dict[str, tf.Variable]] = defaultdict(dict)
    for name, variable in variables.items():
        held[variable.device][name] = variable
    return held


def current_value(variable: tf.Variable) -> tf.Tensor:
    """Return the output of the variable's built-in read op, which saves building another."""
    return variable.graph.as_graph_element(variable)


def _zeros_variable(like: tf.Variable, name: str) -> tf.Variable:
    """Create a zero-filled variable like `like`, neither trainable nor in GLOBAL_VARIABLES."""
    return tf.Variable(
        lambda: tf.zeros(like.shape, like.dtype),
        trainable=False,
        collections=[_COLLECTION],
        name=name,
        constraint=like.constraint,
    )


def _is_tied(handle: tf.Tensor, ops: set[tf.Operation]) -> bool:
    """Return whether one of `ops` writes the variable of `handle`, or has a body colocated with it.

    Such a variable must stay shared: copies that each tower wrote would drift apart, and the body
    of a loop or branch cannot be changed.
    """
    pending, seen = [handle], set[tf.Operation]()
    while pending:
        for op in ops.intersection(pending.pop().consumers()) - seen:
            seen.add(op)
            if _WRITES.search(op.type) or any(map(_ties_variable, called_by(op))):
                return True
            pending += [tensor for tensor in op.outputs if tensor.dtype == tf.resource]
    return False


def _ties_variable(inner: tf.Operation) -> bool:
    """Return whether an op in a function body writes a variable or is a colocated lookup."""
    is_lookup = inner.type == "ResourceGather" and "_class" in inner.node_def.attr
    return is_lookup or bool(_WRITES.search(inner.type))


def _is_plain_read(op: tf.Operation) -> bool:
    """Return whether `op` reads a variable unconditionally and without control dependencies."""
    return op.type == "ReadVariableOp" and not op.control_inputs and not is_conditional(op)
