"""What a share of the batch lacks of the loss that the model would compute from all of it."""

from collections.abc import Mapping
from dataclasses import dataclass

import tensorflow.compat.v1 as tf

from graphkit.data.dataset import Field
from graphkit.errors import InputError
from graphkit.graphdef.batch_sums import Sized, UnclearGrowthError, at_size, loss_terms
from graphkit.graphdef.nodes import Node, Port
from graphkit.graphdef.optimizer_settings import OptimizerSettings
from graphkit.graphdef.ordering import needed_for
from graphkit.graphdef.program import Program, input_node
from graphkit.imported.blueprint import LOSS, Blueprint

_POWERS = {"Mul": 1, "RealDiv": -1, "Div": -1}


@dataclass(frozen=True)
class WholeBatch:
    """A batch of `shares` times `size` examples with these `fields`, for a model that takes it.

    `traced` is a function's training blueprint for that batch, and None for a saved graph.
    """

    fields: Mapping[str, Field]
    size: int
    shares: int
    traced: Blueprint | None = None

    def terms(self, share: Blueprint, loss: Port, update: OptimizerSettings) -> dict[Port, float]:
        """Return the terms of a `loss` of `share`, each with the factor that it lacks on one share.

        `update` is the optimiser that minimises it. The result is empty if nothing lacks.
        """
        graph, scalings = share.graph, _scalings(update)
        wanted = {LOSS: loss} | {str(port): port for port, _ in scalings}
        program = share.program(wanted, [])
        scalings = [(program.results[str(port)], power) for port, power in scalings]
        try:
            sizes = self._sizes(share, program, loss)
            terms = loss_terms(*sizes, self.shares, program.results[LOSS], scalings)
        except UnclearGrowthError as error:
            raise InputError(
                f"{graph.label} does not show whether {graph.describe(error.args[0])} sums over "
                "the batch, so the batch cannot be divided among towers or micro-batches. If the "
                f"loss is a mean over examples, add --set model.batch_size={self.size}. Otherwise "
                "give its tensors static shapes, or train on one tower without --accumulate."
            ) from None
        return {port: factor for port, factor in terms.items() if port.node in graph.view.nodes}

    def _sizes(self, share: Blueprint, program: Program, loss: Port) -> tuple[Sized, Sized]:
        """Return `program` at the size of a share, and at that of the whole batch."""
        if self.traced is None:
            specs = {n: tf.TensorSpec(self.fields[n].shape, share.dtype(n)) for n in program.inputs}
            whole = self.size * self.shares
            return at_size(program, specs, self.size), at_size(program, specs, whole)
        nodes, other = share.graph.view.nodes, self.traced.graph.view.nodes
        if loss.node not in other or _forward(nodes, loss) != _forward(other, loss):
            raise UnclearGrowthError(loss.node)  # the code builds ops for each example
        return _as_traced(share, program.nodes), _as_traced(self.traced, other)


def _forward(nodes: Mapping[str, Node], loss: Port) -> int:
    """Return the number of ops behind `loss`, without gradients, which shapes may simplify."""
    return sum("gradients" not in name for name in needed_for(nodes, [loss.node], controls=False))


def _as_traced(blueprint: Blueprint, nodes: Mapping[str, Node]) -> Sized:
    inputs = {Port(input_node(name)): port for name, port in blueprint.inputs.items()}
    return Sized(nodes, lambda port: blueprint.graph.view.shape(inputs.get(port, port)))


def _scalings(update: OptimizerSettings) -> list[tuple[Port, int]]:
    """Return (a scalar, its power) for each count or constant that scales the first gradient."""
    view, own = update.graph.view, update.training
    first = needed_for(update.graph.view.nodes, update.turn.descents[:1], controls=False)
    found = []
    for node in (n for n in first.values() if n.name in update.behind_gradients):
        for index, port in enumerate(node.inputs if node.op in _POWERS else ()):
            is_gradient = port in update.gradients or port.node in update.behind_gradients
            if is_gradient or view.shape(port) != ():
                continue
            if port.node in own.from_data or port.node not in own.computed:
                found.append((port, _POWERS[node.op] if index else 1))
    return found
