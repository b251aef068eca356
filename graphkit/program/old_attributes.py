"""Leaving out of a program's GraphDefs the attributes that ops have gained since 1.15.

TensorFlow 1.15 refuses a meta graph, SavedModel or frozen graph that has even one of them.
Functions stay as they are: a graph refuses to import another version of a function that it has.
"""

import functools
import re
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.tf_private import op_definition

#: These only label an op or advise a compiler, so any value of theirs can go.
_HINTS = ("grad_a", "grad_b", "grad_x", "grad_y", "debug_name", "metadata")
#: By a pattern of op types, the attributes that can go where they have their default values.
_ADDED = {
    "FusedBatchNorm.*": "exponential_avg_factor",
    "MaxPool.*|DepthwiseConv2dNative.*": "explicit_paddings",
    "VarHandleOp": "allowed_devices",
    "AssignVariableOp": "validate_shape",
    ".*ApplyFtrl.*": "multiply_linear_by_lr",
    "GatherNd|.*ScatterNd.*|TensorScatter.*": "bad_indices_policy",
    "SparseSegment.*": "Tsegmentids sparse_gradient",
    "I?RFFT.*": "Treal Tcomplex",
    "TopKV2": "Tk index_type",
    "ConcatOffset": "shape_type",
    "MergeV2Checkpoints": "allow_missing_files",
    "CTCGreedyDecoder": "blank_index",
    "InitializeTableFromTextFile.*": "offset",
    "TensorList[GS]etItem": "Tshape resize_if_index_out_of_bounds",
    "TridiagonalSolve": "perturb_singular",
    "QuantizeAndDequantizeV[23]": "axis",
    "QuantizeV2|Dequantize": "axis dtype narrow_range ensure_minimum_range",
    ".*Dataset": "buffer_size_min force_synchronous is_files log_warning replicate_on_split",
}


def drop_new_attributes(definition: tf.GraphDef) -> None:
    """Edit `definition`. Today's TensorFlow fills the defaults in again when it reads it."""
    for node in definition.node:
        for name, default in _droppable(node.op).items():
            if name in node.attr and (name in _HINTS or node.attr[name] == default):
                del node.attr[name]


@functools.cache
def _droppable(op: str) -> dict[str, Any]:
    """Return the default value of each attribute that this type of op has gained."""
    added = " ".join(names for types, names in _ADDED.items() if re.fullmatch(types, op)).split()
    attributes = getattr(op_definition(op), "attr", [])  # a function's call has no definition
    defaults = {each.name: each.default_value for each in attributes}
    return {name: defaults[name] for name in (*added, *_HINTS) if name in defaults}
