"""Where a checkpoint keeps each of a graph's variables: under the key that its Saver gives."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from graphkit.graphdef.model_graph import ModelGraph
from graphkit.graphdef.nodes import Port
from graphkit.weights.averages import is_named_after, swapped_variables
from graphkit.weights.partitions import whole_name, with_parts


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


def saver_keys(graph: ModelGraph, names: Collection[str], stored: Collection[str]) -> list[str]:
    """Return the key of each variable in `names`: its Saver's, or else its own name.

    Of several Savers' keys, the first that is among the checkpoint's `stored` ones counts.
    """
    places = _places(graph)
    keys = ([place.key for place in places[name]] or [name] for name in names)
    return [next((key for key in own if key in stored), own[0]) for own in keys]


def _places(graph: ModelGraph) -> dict[str, list[_Place]]:
    """Map each variable to the checkpoint entries from which the graph's Savers restore it.

    The Saver that wrote the graph comes first, since another may only have loaded starting values.
    """
    main = graph.view.ancestors([Port.parse(graph.meta.saver_def.restore_op_name).node])
    restores = sorted(graph.averages.wiring.restores(), key=lambda each: each.assign not in main)
    places = defaultdict[str, list[_Place]](list)
    for restore in restores:
        places[restore.variable].append(_Place(restore.key, restore.part))
    # `open_weights` has given swapped weights and averages their own names back.
    first = {name: own[0].key for name, own in places.items()}
    for average, weight in swapped_variables(first, graph.averages.followed):
        places[average], places[weight] = places[weight][:1], places[average][:1]
    for name, own in places.items():
        # Whether a weight reads as its average is the user's choice, and not the Saver's.
        if is_named_after(own[0].key, name):
            own.insert(0, own[0]._replace(key=whole_name(name)))
    return places
