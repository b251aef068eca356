"""Turning lookup tables into constants, so that they need no state, no initialiser and no file.

Each lookup keeps its op, and gets the table's keys and values as attributes. `stand_ins.py` builds
it as a binary search.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.errors import InputError
from graphkit.graphdef.allowed_ops import checked_library
from graphkit.graphdef.model_graph import ModelGraph
from graphkit.graphdef.nodes import GraphView, Node, Port
from graphkit.graphdef.ordering import needed_for
from graphkit.graphdef.stand_ins import LOOKUP, TABLE_KEYS, TABLE_VALUES

_TABLE, _SIZE, _FROM_FILE = "HashTableV2", "LookupTableSizeV2", "InitializeTableFromTextFileV2"
_INITIALISERS = ("InitializeTableV2", "LookupTableImportV2", _FROM_FILE)


def with_constant_tables(graph: ModelGraph, folder: Path | None = None) -> ModelGraph:
    """Return a copy of `graph` in which each table that never changes is held by its lookups.

    `folder` is where a stored graph lies. Its vocabulary files are read only from `assets/` there,
    whatever path it names. Return `graph` itself if it has no such table.
    """
    view, contents = graph.view, {}
    for node in view.nodes.values():
        if node.op in _INITIALISERS and (table := _table_behind(view, node.inputs[0])):
            contents[table] = node
    if not contents:
        return graph
    meta, read = tf.MetaGraphDef(), dict[str, list[np.ndarray]]()
    meta.CopyFrom(graph.meta)
    for proto in meta.graph_def.node:
        node = view.nodes[proto.name]
        table = _table_behind(view, node.inputs[0]) if node.op in (LOOKUP, _SIZE) else None
        if table not in contents:
            continue
        if table not in read:
            read[table] = _read(graph, view.nodes[table], contents[table], folder)
        keys, values = read[table]
        if node.op == LOOKUP:
            proto.input[0] = proto.input[1]
            proto.attr[TABLE_KEYS].tensor.CopyFrom(tf.make_tensor_proto(keys))
            proto.attr[TABLE_VALUES].tensor.CopyFrom(tf.make_tensor_proto(values))
        else:
            proto.op, proto.input[:] = "Const", []
            proto.attr["dtype"].type = tf.int64.as_datatype_enum
            proto.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(len(keys), tf.int64))
    return replace(graph, meta=meta)


def _table_behind(view: GraphView, port: Port) -> str | None:
    """Return the name of the immutable table that a handle belongs to, or None."""
    node = view.origin(port)
    return node.name if node and node.op == _TABLE else None


def _read(graph: ModelGraph, table: Node, start: Node, folder: Path | None) -> list[np.ndarray]:
    """Run the initialiser `start` of `table`, and return [its sorted keys, their values]."""
    nodes = needed_for(graph.view.nodes, [start.name])
    part, feeds = tf.GraphDef(versions=graph.meta.graph_def.versions), {}
    if not graph.code:
        checked_library(graph, nodes.values(), [_TABLE, *_INITIALISERS])
        for node in (node for node in nodes.values() if node.op == _FROM_FILE):
            source = node.inputs[1]
            feeds[f"{source.node}:{source.output}"] = str(_asset(graph, nodes[source.node], folder))
    part.node.extend(node.proto for node in nodes.values())
    for proto in part.node:
        proto.device = ""
    types = [table.attribute(name).type for name in ("key_dtype", "value_dtype")]
    with (
        tf.Graph().as_default() as scratch,
        tf.Session(config=tf.ConfigProto(device_count={"GPU": 0})) as session,
    ):
        tf.import_graph_def(part, name="")
        handle = scratch.get_tensor_by_name(f"{table.name}:0")
        export = tf.raw_ops.LookupTableExportV2(
            table_handle=handle, Tkeys=types[0], Tvalues=types[1]
        )
        try:
            session.run(start.name, feeds)
        except tf.errors.OpError as error:
            cause = error.message.rpartition(f"Node: '{start.name}'")[2].strip().partition("\n")[0]
            raise InputError(
                f"The table {graph.describe(table.name)} of {graph.label} cannot be filled: {cause}"
            ) from error
        keys, values = session.run(export)
    order = np.argsort(keys)
    return [keys[order], values[order]]


def _asset(graph: ModelGraph, source: Node, folder: Path | None) -> Path:
    """Return the file in `folder`/assets that is named like the path in the constant `source`."""
    texts = source.proto.attr["value"].tensor.string_val if source.op == "Const" else []
    name = Path(texts[0].decode(errors="replace")).name if texts else "its vocabulary"
    path = (folder or Path()) / "assets" / name
    if path.is_symlink() or path.parent.is_symlink() or not path.is_file():
        raise InputError(f"{graph.label} reads a table from a file. Put a copy of it at {path}.")
    return path
