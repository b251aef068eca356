"""What can be read off any graph, whether a stage built it or a file holds it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from graphkit.formats.files import natural_key
from graphkit.graphdef.nodes import GraphView, dtype_of, element_bytes, element_count, shape_of
from graphkit.inspection.flops import op_flops
from graphkit.inspection.flow import edges
from graphkit.inspection.report import Inspection, Op, Variable
from graphkit.inspection.scopes import scope_tree
from graphkit.inspection.traffic import Runs, transfers
from graphkit.weights.record import MODEL_ROLES, Role


def graph_variables(view: GraphView, roles: Mapping[str, Role]) -> list[Variable]:
    """Return the variables that a graph declares, without values.

    `roles` is keyed by the name of each variable's op, and must have them all.
    """
    variables = []
    for name, node in view.variables.items():
        shape = shape_of(node.proto.attr["shape"].shape)
        dtype = dtype_of(node.proto.attr["dtype"].type)
        size = element_count(shape) or 0
        dtype_name, width = (dtype.name, element_bytes(dtype)) if dtype else ("unknown", 0)
        variables.append(
            Variable(name, shape, dtype_name, roles[name], size, size * width, view.devices[name])
        )
    return variables


def describe_variables(
    source: str, kind: str, facts: Mapping[str, str], variables: Sequence[Variable]
) -> Inspection:
    """Return an `Inspection` of `variables` alone, to which `with_graph` can add a graph.

    `source` is the stage's name or the file's path, `kind` is "stage" or the file's format, and
    `facts` are labelled lines for the overview.
    """
    parameters = sum(variable.size for variable in variables if variable.role in MODEL_ROLES)
    return Inspection(source, kind, facts, parameters, variables, scope_tree(variables, {}, {}))


def with_graph(inspection: Inspection, view: GraphView, runs: Runs) -> Inspection:
    """Return `inspection` with the graph's op counts, and the FLOPs and transfers of `runs`.

    `runs` has (names of the ops, times run per step) for each `Session.run` of a step.
    """
    flops: Counter[str] = Counter()
    uncounted = set()
    for run, count in runs:
        for name in run:
            if (own := op_flops(view, view.nodes[name])) is None:
                uncounted.add(name)
            elif own:
                flops[name] += count * own
    facts = dict(inspection.facts)
    if uncounted:
        facts["not in FLOPs"] = f"{len(uncounted):,} ops whose shapes are not recorded"
    has_shapes = any("_output_shapes" in node.proto.attr for node in view.nodes.values())
    moved = transfers(view, runs) if has_shapes else None
    inner = [n for body in view.functions.values() for n in body.nodes.values() if n.op != "_Arg"]
    ops = {name: Op(node.op, view.devices[name]) for name, node in view.nodes.items()}
    devices = Counter(view.devices.values())
    return replace(
        inspection,
        facts=facts,
        scopes=scope_tree(inspection.variables, ops, flops),
        nodes=len(view.nodes),
        function_nodes=len(inner),
        op_types=dict(Counter(node.op for node in (*view.nodes.values(), *inner)).most_common()),
        devices={device: devices[device] for device in sorted(devices, key=natural_key)},
        flops=None if uncounted and not flops else flops.total(),
        transfers=moved,
        network_bytes=None if moved is None else sum(t.bytes for t in moved if t.network),
        ops=ops,
        edges=partial(edges, view, runs),
    )
