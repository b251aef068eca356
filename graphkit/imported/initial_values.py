"""Running a model's own initialisers, apart from the training graph."""

import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.errors import InputError
from graphkit.graphdef.allowed_ops import UnfitOpError, checked_library
from graphkit.graphdef.model_graph import ModelGraph
from graphkit.graphdef.nodes import Node, Port
from graphkit.graphdef.ordering import needed_for
from graphkit.graphdef.stand_ins import RANDOM_OPS
from graphkit.weights.frozen import VARIABLE_OPS

_ASSIGNMENTS = ("Assign", "AssignVariableOp")
#: What initialisers do beyond computing. None of these reaches outside the scratch session.
_INITIALISING_OPS = frozenset(
    [
        *(*_ASSIGNMENTS, "IsVariableInitialized", "VarIsInitializedOp"),
        *("ParameterizedTruncatedNormal", *RANDOM_OPS),
    ]
)


def initial_values(model: ModelGraph, names: list[str], seed: int) -> dict[str, np.ndarray]:
    """Run the initialisers of the variables `names` on the CPU, and return the values by name.

    Random ops that have no seed of their own are seeded from `seed` and the op's name.
    """
    definitions = model.variable_definitions
    if unlisted := [name for name in names if name not in definitions]:
        raise InputError(
            f"{model.describe_some(unlisted)} is in no collection of variables, so nothing "
            "initialises it. Add tf.GraphKeys.GLOBAL_VARIABLES to its collections."
        )
    starts = [Port.parse(definitions[name].initializer_name).node for name in names]
    reads = [definitions[name].snapshot_name for name in names]
    nodes = needed_for(model.view.nodes, [*starts, *(Port.parse(read).node for read in reads)])
    source = model.meta.graph_def
    part = tf.GraphDef(versions=source.versions, library=_library(model, nodes.values()))
    for node in nodes.values():
        copy = part.node.add()
        copy.CopyFrom(node.proto)
        copy.device = ""
        for hint in ("_class", "_output_shapes"):
            copy.attr.pop(hint, None)
        if "seed2" in copy.attr and not (copy.attr["seed"].i or copy.attr["seed2"].i):
            copy.attr["seed"].i, copy.attr["seed2"].i = seed + 1, zlib.crc32(node.name.encode())
    config = tf.ConfigProto(device_count={"GPU": 0})
    # These ops run once, and folding their constants would only make more copies of them.
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
    with tf.Graph().as_default(), tf.Session(config=config) as session:
        tf.import_graph_def(part, name="")
        try:
            if not (direct := _assigned_tensors(nodes, starts)):
                session.run(starts)
                return dict(zip(names, map(np.asarray, session.run(reads)), strict=True))
            values = session.run(direct)  # variables would hold a second copy of each
        except tf.errors.OpError as error:
            failed = model.describe(error.node_def.name) if error.node_def else "one of them"
            raise InputError(
                f"The initialisers of {model.label} fail at {failed}. A starting value cannot "
                "depend on the data, and a file that it is read from must exist."
            ) from error
    # A fetched array keeps TensorFlow's memory, and a variable that is fed it would share that
    # memory until its first update. With copies, the variables reuse it instead.
    return dict(zip(names, map(np.array, values), strict=True))


def _assigned_tensors(nodes: Mapping[str, Node], starts: list[str]) -> list[str] | None:
    """Return the tensors that the ops `starts` assign, unless one of them depends on a variable."""
    if any(nodes[start].op not in _ASSIGNMENTS for start in starts):
        return None
    ports = [nodes[start].inputs[1] for start in starts]
    needed = needed_for(nodes, [port.node for port in ports])
    if any(node.op in VARIABLE_OPS for node in needed.values()):
        return None
    return [f"{port.node}:{port.output}" for port in ports]


def _library(model: ModelGraph, nodes: Iterable[Node]) -> Any:
    """Return the FunctionDefLibrary to import with the initialiser ops `nodes`.

    Raise InputError if the model is a saved graph and they include an op that is not allowed.
    """
    if model.code:  # the user's own code may read its starting values from wherever it likes
        return model.meta.graph_def.library
    try:
        return checked_library(model, nodes, _INITIALISING_OPS)
    except UnfitOpError as error:
        raise InputError(
            f"The initialisers of {model.label} need {error.name}, an op of type {error.op}, which "
            "a saved graph may not run: it could touch a file. Give the new values as an .npz "
            "with --init-from, in place of init.exclude."
        ) from None
