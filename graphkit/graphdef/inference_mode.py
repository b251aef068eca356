"""Taking a graph out of training mode, however that is switched or wired."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.data.dataset import Arrays
from graphkit.errors import InputError, name_some
from graphkit.graphdef.folding import Folded
from graphkit.graphdef.model_graph import APPLIES, ModelGraph
from graphkit.graphdef.nodes import Node, Port
from graphkit.graphdef.ordering import MERGES, SWITCHES, Nodes, needed_for, topologically_sorted
from graphkit.graphdef.program import cut
from graphkit.graphdef.recipe import Recipe
from graphkit.graphdef.stale_statistics import (
    frozen_in_training,
    initial_variances,
    require_none_stale,
    stored_variances,
)
from graphkit.graphdef.stand_ins import RANDOM_OPS
from graphkit.graphdef.stored_values import stored_values
from graphkit.graphdef.training_mode import (
    count_training_ops,
    is_training_batch_norm,
    reduced_axes,
    reduces_batch_axis,
)
from graphkit.notices import Notice, notify

#: Ops that may lie between a statistic and its moving average's update. A search follows all
#: inputs of the first set, and only the first input of the second.
_ARITHMETIC = frozenset(
    ["Add", "AddV2", "Sub", "Mul", "RealDiv", "Div", "Select", "SelectV2", *MERGES]
)
_PASS_THROUGH = frozenset(
    ["Identity", "IdentityN", "Cast", "Squeeze", "Reshape", "StopGradient", *SWITCHES]
)
_SCALINGS = {"Mul": lambda keep: 1 / keep, "RealDiv": lambda keep: keep, "Div": lambda keep: keep}
_STATISTIC_NAMES = (
    r"(moving|running|pop|ema)_?(mean|avg)|mean(/EMA)?",
    r"(moving|running|pop|ema)_?var(iance)?|variance(/EMA)?",
)
_MOST_SWITCHES = 32


@dataclass(frozen=True)
class InferenceGraph:
    """A graph in inference mode, with a record of what `for_inference` changed."""

    graph: ModelGraph
    #: The value of each switch in inference.
    constants: Mapping[Port, Any]
    #: The moving statistics that took the place of a batch's, and the dropouts that were removed.
    statistics: list[str]
    dropouts: list[str]
    #: The moving variances that the graph's own batch norms read in inference.
    variances: Sequence[str] = ()

    def announce(self) -> None:
        """Tell the user what was changed, if anything was."""
        changes = {
            "switches set": [f"{port} = {value}" for port, value in self.constants.items()],
            "batch statistics replaced by": self.statistics,
            "dropout removed at": self.dropouts,
        }
        if said := [f"{what} {name_some(names, 3)}" for what, names in changes.items() if names]:
            notify(Notice(f"Taken out of training mode: {'; '.join(said)}.", warning=False))

    def require_updated_statistics(self, weights: Arrays, flag: str) -> None:
        """Raise InputError if the moving statistics in `weights` still have their initial values.

        `flag` is what the user can add to keep the graph as it was built. `weights` is keyed as in
        the checkpoint, and statistics that it lacks are skipped.
        """
        known = stored_values(self.graph, self.statistics, weights)
        zeros = [name for name, value in known.items() if not value.any()]
        ones = [name for name, value in known.items() if (value == 1).all()]
        # A layer whose input is always zero has statistics of zero, however long it was trained.
        if ones or (zeros and len(zeros) == len(known)):
            raise InputError(
                f"{name_some([*zeros, *ones], 3)} of {self.graph.label} was never updated, so it "
                f"cannot stand in for the batch's statistics. Add {flag} to keep those."
            )
        if initial := initial_variances(self.graph, self.variances, weights):
            frozen = frozen_in_training(self.graph, initial)
            require_none_stale([n for n in initial if n not in frozen], self.graph.label, flag)


def for_inference(
    graph: ModelGraph,
    results: Iterable[Port],
    inputs: Mapping[str, Port],
    given: Mapping[Port, Any] | None = None,
) -> InferenceGraph:
    """Set a graph's switches for inference, use moving statistics, and remove dropout.

    Only the ops that `results` need are changed, in a copy. `inputs` maps input names to the
    tensors to feed, which stay inputs even if they are switches. `given` maps tensors to the user's
    own numbers or booleans for them. If one of them is not a switch's inference value, as for Monte
    Carlo dropout, the other switches are set but no op is changed.
    """
    ends = [port.node for port in results]

    def needed(constants: Mapping[Port, Any]) -> Folded:
        nodes, _ = cut(graph, inputs, constants, defaults=False)
        folded = Folded(topologically_sorted(needed_for(nodes, ends)))
        folded.nodes = needed_for(
            folded.nodes, [n for n in ends if n in folded.nodes], controls=False
        )
        return folded

    constants: dict[Port, Any] = {}
    known = Recipe(graph).switches
    for port in _scalars(graph, needed(constants).nodes)[:_MOST_SWITCHES]:
        off, on = (count_training_ops(needed(constants | {port: value}).nodes) for value in (0, 1))
        half = (
            count_training_ops(needed(constants | {port: 0.5}).nodes)
            if _dtype(graph, port).is_floating
            else off
        )
        if off != on or half != off:
            constants[port] = bool(on < off) if _dtype(graph, port).is_bool else int(on < off)
        elif port in known:
            constants[port] = known[port][1]
    given = given or {}
    if any(constants.get(port, value) != value for port, value in given.items()):
        return InferenceGraph(graph, {**constants, **given}, [], [])
    folded = needed({**constants, **given})
    editor, variances = _Editor(graph, folded), stored_variances(graph, folded.nodes)
    statistics, dropouts = editor.use_moving_statistics(), editor.remove_dropouts()
    edited = replace(graph, meta=editor.meta) if statistics or dropouts else graph
    return InferenceGraph(edited, constants, statistics, dropouts, variances)


def _dtype(graph: ModelGraph, port: Port) -> tf.DType:
    """Return the dtype of a variable or a tensor, or `tf.string` if it is unknown."""
    variable = graph.variables.get(port.node)
    return variable.dtype if variable else graph.view.dtype(port) or tf.string


def _scalars(graph: ModelGraph, nodes: Nodes) -> list[Port]:
    """Return the scalar placeholders and variables that could be mode switches, booleans first."""
    found = [
        Port(name)
        for name, node in nodes.items()
        if (node.op.startswith("Placeholder") and not graph.view.shape(Port(name)))
        or ((spec := graph.variables.get(name)) and spec.shape == () and name not in graph.steps)
    ]
    numbers = (tf.bool, tf.int32, tf.int64, tf.float32)
    return sorted(
        (p for p in found if _dtype(graph, p) in numbers), key=lambda p: _dtype(graph, p) != tf.bool
    )


class _Editor:
    """An editor of `meta`, a copy of `graph`. `folded` holds the ops that the results need."""

    def __init__(self, graph: ModelGraph, folded: Folded) -> None:
        self.meta = tf.MetaGraphDef()
        self.meta.CopyFrom(graph.meta)
        self._graph, self._view, self._folded = graph, graph.view, folded
        self._protos = {node.name: node for node in self.meta.graph_def.node}

    def use_moving_statistics(self) -> list[str]:
        """Replace batch statistics by their moving averages, and return those variables' names."""
        followers: dict[Port, str] = {}
        for variable, port in self._averages():
            # A zero-debiased average is computed from a helper variable named NAME/biased.
            whole = [
                name for name in self._graph.variables if f"/{variable}".endswith(f"/{name}/biased")
            ]
            followers.setdefault(port, max(whole, key=len, default=variable))
        used = []
        for name, node in self._folded.nodes.items():
            if is_training_batch_norm(self._folded.nodes, node):
                pair = [
                    followers.get(Port(name, n)) or self._statistic_by_name(node, n - 1)
                    for n in (1, 2)
                ]
                if pair[0] and pair[1]:
                    self._protos[name].attr["is_training"].b = False
                    self._protos[name].input[3:5] = [
                        self._read(pair[0], [-1]),
                        self._read(pair[1], [-1]),
                    ]
                    used += [pair[0], pair[1]]
            elif moving := followers.get(Port(name)):
                self._replace(name, self._read(moving, self._shape_like(node, moving)))
                used.append(moving)
        self._stop_waiting_for_updates(set(used))
        return list(dict.fromkeys(used))

    def _stop_waiting_for_updates(self, statistics: set[str]) -> None:
        """Remove the control edges from the ops that write these variables."""
        view = self._view
        updates = {f"^{name}" for name in view.nodes if statistics & set(view.written_by(name))}
        for proto in self._protos.values():
            if updates.intersection(proto.input):
                proto.input[:] = [text for text in proto.input if text not in updates]

    def remove_dropouts(self) -> list[str]:
        """Replace each dropout by its input, and return the names of the replaced ops.

        Only inverted dropout is removed, which scales the values that it keeps.
        """
        nodes, values, removed = self._folded.nodes, self._folded.values, []
        for random_op, level, keeps_all in self._folded.dropouts:
            if (
                random_op not in nodes
                or nodes[random_op].op not in RANDOM_OPS
                or values.get(level.node) is None
            ):
                continue
            keep = float(values[level.node]) if keeps_all else 1 - float(values[level.node])
            masks = [random_op]
            for _ in range(7):  # the most ops between the random op and the masked product
                masks = [
                    n for mask in masks for n in self._view.consumers.get(mask, ()) if n in nodes
                ]
                if found := [(n, x) for n in masks for x in self._unscaled(nodes[n], keep)]:
                    self._replace(found[0][0], str(found[0][1]))
                    removed.append(found[0][0])
                    break
        return removed

    def _unscaled(self, product: Node, keep: float) -> Iterator[Port]:
        """Yield the dropout's input, if `product` masks a tensor that was scaled by 1 / `keep`.

        `keep` is the probability that a value is kept, from 0 to 1. If it is 0, nothing is yielded.
        """
        nodes, values = self._folded.nodes, self._folded.values
        for port in product.inputs if product.op in ("Mul", "Select", "SelectV2") and keep else ():
            if (scaling := nodes[port.node]).op in _SCALINGS:
                factor = values.get(scaling.inputs[1].node)
                if factor is not None and np.isclose(factor, _SCALINGS[scaling.op](keep), 1e-3):
                    yield self._view.nodes[scaling.name].inputs[0]

    def _averages(self) -> Iterator[tuple[str, Port]]:
        """Yield (variable name, tensor) for each moving average and the statistic it follows."""
        view, needed = self._view, self._folded.nodes
        over_batch = [n for n, node in needed.items() if reduces_batch_axis(needed, node)]
        pooled = view.descendants(over_batch)

        def is_statistic(port: Port, node: Node) -> bool:
            if is_training_batch_norm(needed, needed[port.node]):
                return True
            return port.node in pooled and node.op not in SWITCHES and self._is_batch_reduced(port)

        for name, write in view.nodes.items():
            is_update = write.op.startswith("Assign") and not APPLIES.fullmatch(write.op)
            for variable in view.written_by(name) if is_update else ():
                pending, seen = [write.inputs[1]], set()
                while pending and self._graph.variables[variable].shape != ():
                    if (port := pending.pop()) in seen:
                        continue
                    seen.add(port)
                    node = view.nodes[port.node]
                    if port.node in needed and is_statistic(port, node):
                        yield variable, port
                    elif node.op == "IdentityN":
                        pending.append(node.inputs[port.output])
                    elif node.op in _PASS_THROUGH:
                        pending += node.inputs[:1]
                    elif node.op in _ARITHMETIC or node.op.startswith("Assign"):
                        pending += node.inputs

    def _is_batch_reduced(self, port: Port) -> bool:
        """Return whether a tensor depends on the batch only through means or sums over it."""
        nodes, pending, seen = self._folded.nodes, [port.node], set()
        while pending:
            node = nodes[pending.pop()]
            if (
                node.name in seen
                or reduces_batch_axis(nodes, node)
                or node.op in ("Shape", "Size", "Const")
            ):
                continue
            if not node.inputs and node.name not in self._graph.variables:
                return False
            seen.add(node.name)
            pending += [source.node for source in node.inputs]
        return True

    def _statistic_by_name(self, fused: Node, which: int) -> str | None:
        """Return a fused batch norm's moving mean (`which` = 0) or variance (1), or None.

        The variable is found by its name, in the scope of the layer's offset. That works in a graph
        that lacks the update ops.
        """
        read = self._view.nodes[fused.inputs[2].node]
        offset = self._view.variable_behind(
            read.inputs[0] if read.op == "ReadVariableOp" else fused.inputs[2]
        )
        scope = offset and offset[: offset.rfind("/") + 1]
        pattern = re.compile(f"{re.escape(scope or '')}({_STATISTIC_NAMES[which]})")
        return next(
            (name for name in self._graph.variables if offset and pattern.fullmatch(name)), None
        )

    def _shape_like(self, node: Node, variable: str) -> list[int]:
        """Return the shape, with -1 for unknown sizes, in which `variable` can replace `node`."""
        recorded, own = (
            self._view.shape(Port(node.name)),
            self._graph.variables[variable].shape or (),
        )
        sizes = [size or -1 for size in recorded or own]
        nodes = self._folded.nodes
        while not recorded and node.op in _ARITHMETIC | {"Identity", "StopGradient", "Sqrt"}:
            node = nodes[node.inputs[0].node]
        if not recorded and reduces_batch_axis(nodes, node) and node.attribute("keep_dims").b:
            sizes = [size for size in sizes if size != 1] or [1]
            rank = len(sizes) + len(reduced_axes(nodes, node))
            for axis in sorted(axis % rank for axis in reduced_axes(nodes, node)):
                sizes.insert(axis, 1)
        return sizes

    def _read(self, variable: str, shape: list[int]) -> str:
        """Add ops that read `variable` and reshape it to `shape`, and return the result's name."""
        dtype, value = self._graph.variables[variable].dtype.as_datatype_enum, variable
        name = f"{variable}/in_inference_{len(self.meta.graph_def.node)}"
        add = self.meta.graph_def.node.add
        if self._view.nodes[variable].op == "VarHandleOp":
            value = f"{name}/read"
            add(name=value, op="ReadVariableOp", input=[variable]).attr["dtype"].type = dtype
        sizes = add(name=f"{name}/shape", op="Const")
        sizes.attr["dtype"].type = tf.int32.as_datatype_enum
        sizes.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(shape, tf.int32))
        add(name=name, op="Reshape", input=[value, sizes.name]).attr["T"].type = dtype
        return name

    def _replace(self, name: str, value: str) -> None:
        """Turn the op `name` into an Identity of the tensor called `value`."""
        node, dtype = self._protos[name], self._view.dtype(Port(name)) or tf.float32
        node.op, node.input[:] = "Identity", [value]
        node.ClearField("attr")
        node.attr["T"].type = dtype.as_datatype_enum
