"""NCCL's ops need a GPU of their own for each member. Where GPUs are shared, plain ops stand in."""

from collections.abc import Sequence

import tensorflow.compat.v1 as tf

from graphkit.program.placement import Placement

NCCL_OPS = ("NcclAllReduce", "NcclReduce", "NcclBroadcast")


def without_nccl(op: tf.Operation, ops: Sequence[tf.Operation], placement: Placement) -> tf.NodeDef:
    """Return the node to run for one of `NCCL_OPS`. Its fellow members are among `ops`.

    That is its own node if all members have their GPUs, or if it reduces by anything but a sum.
    """
    node, members = op.node_def, [op]
    if op.type == "NcclAllReduce":
        group = op.get_attr("shared_name")
        members = [o for o in ops if o.type == op.type and o.get_attr("shared_name") == group]
        if len(members) != op.get_attr("num_devices"):
            return node
    terms = [tensor for member in members for tensor in member.inputs]
    devices = {each.device for each in (*members, *terms, *op.outputs[0].consumers())}
    has_its_gpus = all(placement.of(device)[0] == device for device in devices)
    is_sum = op.type == "NcclBroadcast" or op.get_attr("reduction") == b"sum"
    if (has_its_gpus and placement.of(op.device)[1]) or not is_sum:
        return node
    inputs = [term.name for term in terms] + [name for name in node.input if name[0] == "^"]
    attributes = {"T": node.attr["T"], "N": tf.AttrValue(i=len(terms))}
    return tf.NodeDef(name=node.name, op="AddN", input=inputs, attr=attributes)
