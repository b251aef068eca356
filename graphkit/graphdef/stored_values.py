"""Where a checkpoint keeps each of a graph's variables: under the key that its Saver gives."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from graphkit.graphdef.model_graph import ModelGraph
from graphkit.graphdef.nodes import GraphView, Port
from graphkit.weights.partitions import with_parts

_RESTORES = ("RestoreV2", "RestoreSlice", "Restore")


class _Place(NamedTuple):
    """Where a checkpoint stores a variable: a key, and for a partitioned variable a slice spec."""

    key: str
    part: str  # such as "4 2 0,2:-": the whole's shape, then each axis's start and length

    def read(self, weights: Mapping[str, np.ndarray]) -> np.ndarray:
        axes = self.part.rpartition(" ")[2].split(":") if self.part else []
        spans = [[int(n) for n in axis.split(",")] if axis != "-" else None for axis in axes]
        return weights[self.key][tuple(slice(s and s[0], s and sum(s)) for s in spans) or ...]


def stored_values(
    graph: ModelGraph, names: Collection[str], weights: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return the values in `weights` of the variables `names`, omitting any that are missing.

    Each is looked up under the key that the graph's Saver uses, and then under its own name. The
    result is keyed by `names`.
    """
    places = _places(graph)
    own = with_parts(weights, {name: graph.variables[name].shape for name in names})
    values = {}
    for name in names:
        if place := next((place for place in places[name] if place.key in weights), None):
            values[name] = place.read(weights)
        elif name in own:
            values[name] = own[name]
    return values


def saver_keys(graph: ModelGraph, names: Collection[str]) -> list[str]:
    """Return the checkpoint key of each variable in `names`: its Saver's, or else its own name."""
    places = _places(graph)
    return [places[name][0].key if places[name] else name for name in names]


def _places(graph: ModelGraph) -> dict[str, list[_Place]]:
    """Map each variable to the checkpoint entries from which the graph's Savers restore it.

    The Saver that wrote the graph comes first, since another may only have loaded starting values.
    """
    view, places = graph.view, defaultdict[str, list[_Place]](list)
    main = view.ancestors([Port.parse(graph.meta.saver_def.restore_op_name).node])
    for name in sorted(view.nodes, key=lambda name: name not in main):
        node = view.nodes[name]
        source = node.inputs[1] if node.op in ("Assign", "AssignVariableOp") else None
        while source and view.nodes[source.node].op in ("Identity", "Reshape"):
            source = view.nodes[source.node].inputs[0]
        if source and (restore := view.nodes[source.node]).op in _RESTORES:
            key, *part = (_string(view, port, source.output) for port in restore.inputs[1:3])
            for variable in view.written_by(name):
                places[variable].append(_Place(key, "".join(part)))
    return places


def _string(view: GraphView, constant: Port, index: int) -> str:
    """Return element `index` of a string Const, or "" if it holds no values.

    As in any TensorProto, the last stored value stands for all later ones.
    """
    values = view.nodes[constant.node].proto.attr["value"].tensor.string_val
    return values[min(index, len(values) - 1)].decode(errors="replace") if values else ""
