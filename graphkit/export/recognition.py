"""Telling graphkit's exports from other programs' files, by their content.

This is for exports without a mark: copies, and those of version 0.1.0.
"""

import re
import zipfile
from pathlib import Path
from typing import get_args

import h5py
import tensorflow.compat.v1 as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from graphkit.export.inference import MODEL_SCOPE
from graphkit.weights.hdf5 import ROLE_ATTRIBUTE
from graphkit.weights.locate import part
from graphkit.weights.record import Role, is_record

# Frozen graphs, SavedModels and TFLite files have no place for their author's name. A stage's are
# known by how their ops are named, together with the TensorFlow that wrote them.
_TENSORFLOW_VERSION, _GRAPH_VERSION = b"2.22.", 2474


def is_export(output: Path, format: str) -> bool:
    """Whether what lies at `output` shows that it is graphkit's export in that format."""
    try:
        match format:
            case "h5":
                with h5py.File(output, "r", locking=False) as file:
                    return bool(file.visititems(lambda _, x: ROLE_ATTRIBUTE in x.attrs or None))
            case "npz":
                with zipfile.ZipFile(output) as archive:
                    return any(m.comment.decode() in get_args(Role) for m in archive.infolist())
            case "ckpt":
                return is_record(part(output, ".json"))
            case "onnx":
                return b"converted from graphkit" in output.read_bytes()
            case "tflite":
                return _is_stage_tflite(output.read_bytes())
            case "frozen":
                return _is_stage_graph(tf.GraphDef.FromString(output.read_bytes()))
            case _:
                graphs = SavedModel.FromString((output / "saved_model.pb").read_bytes()).meta_graphs
                return any(_is_stage_graph(meta.graph_def) for meta in graphs)
    except (OSError, ValueError, zipfile.BadZipFile, DecodeError):
        return False


def _is_stage_graph(graph: tf.GraphDef) -> bool:
    """Its ops lie in the scope, but its variables do not, and each output is renamed outside."""
    scope = f"{MODEL_SCOPE}/"
    kinds = {node.name: node.op for node in graph.node}
    leaving = {
        node.op
        for node in graph.node
        if not node.name.startswith(scope) and any(name.startswith(scope) for name in node.input)
    }
    entering = {
        kinds.get(name)
        for node in graph.node
        if node.name.startswith(scope)
        for name in node.input
        if not name.startswith(scope)
    }
    reads_variables = bool(entering & {"Const", "VarHandleOp"})
    return graph.versions.producer == _GRAPH_VERSION and leaving == {"Identity"} and reads_variables


def _is_stage_tflite(content: bytes) -> bool:
    scope = f"{MODEL_SCOPE}/".encode()
    output_of_another = re.search(rb"(%s[^\0]*|PartitionedCall[_0-9]*):0\0" % scope, content)
    signs = (_TENSORFLOW_VERSION, scope, b"serving_default")
    return all(sign in content for sign in signs) and not output_of_another
