"""Rules that make somebody else's convolutions and dense layers multiply in bfloat16."""

from collections.abc import Sequence

import tensorflow.compat.v1 as tf

from graphkit.kernels.substitution import Rule, rebuilt

_CONVOLUTIONS = (
    *("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter"),
    *("Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"),
)
_PASSES_ON = ("Identity", "Enter", "RefEnter", "Switch", "RefSwitch", "ReadVariableOp", "Reshape")


def _is_float32(op: tf.Operation) -> bool:
    return op.outputs[0].dtype == tf.float32


def _multiplies_weights(op: tf.Operation) -> bool:
    """Return whether a product's second operand is a variable. Any other may be geometry."""
    source = op.inputs[1].op
    while source.type in _PASSES_ON:
        source = source.inputs[0].op
    return _is_float32(op) and source.type in ("Variable", "VariableV2", "VarHandleOp")


def _in_bfloat16(op: tf.Operation, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
    narrow = [tf.cast(x, tf.bfloat16) if x.dtype == tf.float32 else x for x in inputs]
    kind = tf.AttrValue(type=tf.bfloat16.as_datatype_enum)
    return tf.cast(rebuilt(op, narrow, {"T": kind}), tf.float32)


MIXED_PRECISION_RULES = (
    Rule("bfloat16", _CONVOLUTIONS, _is_float32, _in_bfloat16),
    Rule("bfloat16", ["MatMul"], _multiplies_weights, _in_bfloat16),
)
