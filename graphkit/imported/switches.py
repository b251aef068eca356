"""The values of a graph's training switches and dropout levels in each mode."""

from collections.abc import Collection
from typing import Any

from graphkit.graphdef.folding import scalar_value
from graphkit.graphdef.nodes import Port
from graphkit.graphdef.recipe import Recipe


def switch_values(
    recipe: Recipe, training: bool, settled: Collection[Port]
) -> tuple[dict[Port, Any], list[Port]]:
    """Return each switch's value in one mode, and the dropout levels for which that is not known.

    The tensors in `settled` are left out. A level is known in training only if its default drops
    something. An unknown one gets the value that drops nothing.
    """
    nodes, values, unknown = recipe.graph.view.nodes, {}, []
    for port, (in_training, in_inference) in recipe.switches.items():
        if port in settled:
            continue
        values[port] = in_training if training else in_inference
        if training and not isinstance(in_training, bool):
            default = [scalar_value(nodes, source) for source in nodes[port.node].inputs]
            if default and default[0] != in_inference:
                del values[port]
            else:
                unknown.append(port)
    return values, unknown
