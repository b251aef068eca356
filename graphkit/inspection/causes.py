"""Finding the ops in a tower that make its update depend on how the batch is divided."""

from graphkit.graph.build import TrainGraph
from graphkit.graphdef.nodes import GraphView, Node
from graphkit.graphdef.stand_ins import STATELESS_RANDOM_OPS
from graphkit.graphdef.training_mode import batch_statistics
from graphkit.tf_private import op_definition

BATCH_STATISTICS = "batch statistics"
UNEQUAL_COUNTS = "unequal valid counts"
STATEFUL_RANDOMNESS = "stateful random ops"
STATELESS_RANDOMNESS = "random ops seeded by the share"

_DIVISIONS = frozenset(["RealDiv", "Div", "DivNoNan", "Reciprocal"])


def structural_causes(graph: TrainGraph, batch_size: int) -> dict[str, list[str]]:
    """Return {cause: the loss terms it affects} for ops that depend on how the batch is divided.

    A cause is `BATCH_STATISTICS`, `UNEQUAL_COUNTS`, `STATEFUL_RANDOMNESS` or
    `STATELESS_RANDOMNESS`, and is a key only if it affects a term. `graph` has one tower, with
    `batch_size` > 1 examples.
    """
    view, towers = GraphView(graph.graph.as_graph_def(add_shapes=True)), graph.first_towers
    from_data = view.descendants(tensor.op.name for tensor in graph.feed.input.batch.values())
    moving = view.ancestors(
        value.op.name for tower in towers for value in tower.statistics.values()
    )
    statistics = from_data.intersection(batch_statistics(view.nodes, moving))

    def cause(node: Node) -> str | None:
        if node.name in statistics:
            return BATCH_STATISTICS
        if node.op in _DIVISIONS and node.inputs[-1].node in from_data:
            # A divisor without a batch axis was computed over the whole batch.
            sizes = view.shape(node.inputs[-1]) or ()
            return None if any(n and n % batch_size == 0 for n in sizes) else UNEQUAL_COUNTS
        if node.op == "Mean" and node.name in from_data:
            shape = view.shape(node.inputs[0])
            return UNEQUAL_COUNTS if shape and shape[0] is None else None  # after a boolean mask
        if node.op in STATELESS_RANDOM_OPS:
            return STATELESS_RANDOMNESS
        is_random = "Random" in node.op or node.op in ("TruncatedNormal", "Multinomial")
        return STATEFUL_RANDOMNESS if is_random and op_definition(node.op).is_stateful else None

    causes: dict[str, list[str]] = {}
    for term in dict.fromkeys(term for tower in towers for term in tower.output.losses):
        used = view.ancestors(t.scalars[term].op.name for t in towers if term in t.output.losses)
        for found in sorted(filter(None, {cause(view.nodes[name]) for name in used})):
            causes.setdefault(found, []).append(term)
    return causes
