"""Reading stored graphs as data. Nothing is imported into TensorFlow, so nothing can run."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf
from google.protobuf import message, text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from graphkit.errors import InputError
from graphkit.formats.files import list_files, read_bytes
from graphkit.weights.base import Weights
from graphkit.weights.locate import CHECKPOINT_FOLDER, part, saved_model_file
from graphkit.weights.record import DamagedError

MAX_BINARY_BYTES = 2**31 - 1  # protocol buffers' own limit
MAX_TEXT_BYTES = 2**28
MAX_NODES = 2_000_000  # function bodies included
FROZEN_KIND = "frozen"  # the start of `Weights.kind` when they are a graph's constants

_KINDS = {tf.GraphDef: "GraphDef", tf.MetaGraphDef: "MetaGraph", SavedModel: "SavedModel"}
_TEXT_START = re.compile(rb"(\xef\xbb\xbf)?(\s|#[^\n]*\n)*+[a-z_]+\s*[:{<]")
_ESTIMATOR_GRAPH = "graph.pbtxt"  # what an Estimator or a Supervisor keeps beside its checkpoints
_EVENTS = "tfevents"
_EVENTS_BEFORE_GRAPH = 10


@dataclass(frozen=True)
class StoredGraph:
    """A parsed graph file. `kind` names its format for users, such as "text GraphDef".

    A plain GraphDef is held as a `meta` without collections or signatures.
    """

    path: Path
    kind: str
    meta: tf.MetaGraphDef

    @property
    def folder(self) -> Path:
        """The folder that holds the file, and in a SavedModel also `assets/`."""
        return self.path if self.path.is_dir() else self.path.parent


def graph_beside(weights: Weights) -> StoredGraph | None:
    """Read the graph that `weights` belong to, or return None if none was saved with them.

    It comes from their SavedModel, frozen graph, `.meta` or `graph.pbtxt`, or a run's event file.
    """
    path = weights.path
    if path.is_dir() and (file := saved_model_file(path)):
        return read_graph(file)
    if weights.kind.startswith(FROZEN_KIND):
        return read_graph(path)
    if part(path, ".meta").is_file():
        return read_graph(part(path, ".meta"))
    folder = path.absolute().parent
    if (
        weights.kind.endswith("checkpoint")
        and not weights.record
        and (folder / _ESTIMATOR_GRAPH).is_file()
    ):
        return read_graph(folder / _ESTIMATOR_GRAPH)
    if weights.record and folder.name == CHECKPOINT_FOLDER:
        events = [file for file in list_files(folder.parent, [""]) if _EVENTS in file.name]
        return next(filter(None, map(_graph_in_events, reversed(events))), None)
    return None


def graph_of_other_step(prefix: Path) -> StoredGraph | None:
    """Read the newest `.meta` of the series that the checkpoint `prefix` is from, or return None.

    Many programs write the graph only once, as `model.ckpt-0.meta` or `model.ckpt.meta`.
    """
    series, dash, step = prefix.name.rpartition("-")
    if not (dash and step.isdecimal()):
        return None
    pattern = re.compile(rf"{re.escape(series)}(-[0-9]+)?\.meta")
    files = [file for file in list_files(prefix.parent, [".meta"]) if pattern.fullmatch(file.name)]
    return read_graph(files[-1]) if files else None


def read_graph(path: Path) -> StoredGraph:
    """Read a binary or text GraphDef, MetaGraph or SavedModel file, or an event file's graph.

    Raise DamagedError if the file is none of those.
    """
    graph = _graph_in_events(path) if _EVENTS in path.name else _parse_file(path)
    if graph is None:
        raise DamagedError(
            f"{path} is damaged, or is not a checkpoint, a graph, a SavedModel, or weights in "
            "h5 or npz. Check the path, or copy the file again."
        )
    return graph


def _parse_file(path: Path) -> StoredGraph | None:
    """Parse a binary or text GraphDef, MetaGraph or SavedModel; return None for any other file."""
    with path.open("rb") as file:
        is_text = _TEXT_START.match(file.read(1 << 16)) is not None
    limit = MAX_TEXT_BYTES if is_text else MAX_BINARY_BYTES
    if (size := path.stat().st_size) > limit:
        raise InputError(
            f"{path} has {size:,} bytes, and a {'text' if is_text else 'binary'} graph may have "
            f"{limit:,}. {'Save it as binary.' if is_text else 'Is it the right file?'}"
        )
    content = read_bytes(path)
    # A binary graph starts with a line feed and can pass for text, so binary is always tried.
    for parse in (_from_binary, _from_text) if is_text else (_from_binary,):
        for message_class, kind in _KINDS.items():
            try:
                parsed = parse(content, message_class())
            except (message.DecodeError, text_format.ParseError, UnicodeError, RecursionError):
                continue
            if graph := _checked(path, f"text {kind}" if parse is _from_text else kind, parsed):
                return graph
    return None


def _from_binary(content: bytes, empty: Any) -> Any:
    """Parse binary `content` into the protobuf message `empty`, and return that."""
    empty.ParseFromString(content)
    return empty


def _from_text(content: bytes, empty: Any) -> Any:
    """Parse text-format `content` into the protobuf message `empty`, and return that."""
    return text_format.Merge(content.decode("utf-8-sig"), empty)


def _checked(path: Path, kind: str, parsed: Any) -> StoredGraph | None:
    """Wrap a `parsed` GraphDef, MetaGraphDef or SavedModel, or return None if it holds no graph.

    `path` is the file that it came from, and `kind` names the format for users, such as
    "text GraphDef".

    Many other files also parse, as a message with no known field. Raise InputError if the graph has
    more than `MAX_NODES` nodes.
    """
    if isinstance(parsed, SavedModel):
        serving = [meta for meta in parsed.meta_graphs if "serve" in meta.meta_info_def.tags]
        meta = next(iter(serving or parsed.meta_graphs), tf.MetaGraphDef())
    else:
        meta = parsed if isinstance(parsed, tf.MetaGraphDef) else tf.MetaGraphDef(graph_def=parsed)
    nodes, functions = meta.graph_def.node, meta.graph_def.library.function
    if not nodes or not (nodes[0].name and nodes[0].op):
        return None
    if (count := len(nodes) + sum(len(f.node_def) for f in functions)) > MAX_NODES:
        raise InputError(
            f"{path} has {count:,} nodes, and a graph may have {MAX_NODES:,}. "
            "Save it with fewer towers or unrolled steps."
        )
    return StoredGraph(path, kind, meta) if all(n.name and n.op for n in nodes) else None


def _graph_in_events(path: Path) -> StoredGraph | None:
    """Return an event file's graph, or None if it has none, as when the run was killed early."""
    try:
        records = tf.io.tf_record_iterator(str(path.absolute()))
        for _, record in zip(range(_EVENTS_BEFORE_GRAPH), records, strict=False):
            if content := tf.Event.FromString(record).graph_def:
                return _checked(path, "event file", tf.GraphDef.FromString(content))
    except (tf.errors.OpError, message.DecodeError):
        pass
    return None
