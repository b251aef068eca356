"""Copying ops, and changing the inputs of ops that are already built."""

import graphlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.contrib.graph_editor.selecting import (
    as_ops,
    as_tensors,
    get_backward_walk_ops,
    reachable,
    select_ops,
)

_STANDARD_COLLECTIONS = [key for name, key in vars(tf.GraphKeys).items() if name.isupper()]


class SubGraphView:
    """Some ops of one graph. `select_ops` describes the arguments."""

    def __init__(self, *args: Any, graph: tf.Graph | None = None) -> None:
        self.ops = select_ops(*args, graph=graph)

    def __iter__(self) -> Iterator[tf.Operation]:
        return iter(self.ops)


class TransformerInfo:
    """Which op or tensor is the copy of which. Programs read the two dictionaries directly."""

    def __init__(self) -> None:
        self._transformed_ops: dict[tf.Operation, tf.Operation] = {}
        self._transformed_ts: dict[tf.Tensor, tf.Tensor] = {}

    def transformed(self, original: Any, missing_fn: Callable[[Any], Any] | None = None) -> Any:
        """Return the copies of ops and tensors, in the same nesting of lists and dicts.

        What was not copied gives `missing_fn(it)`, or None.
        """
        copies = self._transformed_ops | self._transformed_ts

        def look_up(item: Any) -> Any:
            if not isinstance(item, tf.Operation | tf.Tensor):
                raise TypeError(f"Only ops and tensors have copies, but got {item!r}.")
            if item in copies:
                return copies[item]
            return missing_fn(item) if missing_fn else None

        return tf.nest.map_structure(look_up, original)


def copy_with_input_replacements(
    sgv: Any,
    replacement_ts: Mapping[tf.Tensor, tf.Tensor],
    dst_graph: tf.Graph | None = None,
    dst_scope: str = "",
    src_scope: str = "",
    reuse_dst_scope: bool = False,
) -> tuple[SubGraphView, TransformerInfo]:
    """Build the ops `sgv` once more, and return the copies and which op each is a copy of.

    Where an original reads a tensor from outside `sgv`, its copy reads that tensor's entry in
    `replacement_ts`, or else the same tensor. Names begin with `dst_scope` in place of `src_scope`.
    """
    ops, info = _in_order(as_ops(sgv)), TransformerInfo()
    if not ops:
        return SubGraphView(), info
    graph = ops[0].graph
    if dst_graph not in (None, graph):
        raise NotImplementedError(
            "graph_editor cannot copy into another graph (dst_graph). Use tf.import_graph_def."
        )
    dst_scope, src_scope = dst_scope.removesuffix("/"), src_scope.removesuffix("/")
    if dst_scope and not reuse_dst_scope:
        dst_scope = graph.unique_name(dst_scope)

    def renamed(name: str) -> str:
        if src_scope:
            if not name.startswith(f"{src_scope}/"):
                raise ValueError(f"{name} is outside src_scope={src_scope!r}. Leave that out.")
            name = name.removeprefix(f"{src_scope}/")
        return f"{dst_scope}/{name}" if dst_scope else name

    new_ops, new_tensors = info._transformed_ops, info._transformed_ts
    for op in ops:
        node = tf.NodeDef(
            name=graph.unique_name(renamed(op.name)),
            op=op.type,
            device=op.device,
            attr=op.node_def.attr,
        )
        new_ops[op] = tf.Operation.from_node_def(
            node,
            graph,
            inputs=[new_tensors.get(old, replacement_ts.get(old, old)) for old in op.inputs],
            control_inputs=[new_ops.get(earlier, earlier) for earlier in op.control_inputs],
            input_types=op._input_types,
        )
        new_ops[op]._outputs = new_ops[op].outputs  # gradient checkpointing uses this old name
        new_tensors.update(zip(op.outputs, new_ops[op].outputs, strict=True))

    copies = new_ops | new_tensors
    for key in graph.get_all_collection_keys():
        for member in graph.get_collection(key):
            if isinstance(member, tf.Operation | tf.Tensor) and member in copies:
                new_key = key if key in _STANDARD_COLLECTIONS else renamed(key)
                graph.add_to_collection(new_key, copies[member])
    return SubGraphView(list(new_ops.values())), info


def _needs(op: tf.Operation) -> list[tf.Operation]:
    return [tensor.op for tensor in op.inputs] + op.control_inputs


def _in_order(ops: list[tf.Operation]) -> list[tf.Operation]:
    """Sort `ops` so that each follows those it needs, as far as possible in order of creation."""
    ordered = sorted(ops, key=lambda op: op._id)
    members = set(ops)
    needs = {op: [other for other in _needs(op) if other in members] for op in ordered}
    if all(other._id < op._id for op in ordered for other in needs[op]):
        return ordered
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise _loop_error(error.args[1][0]) from None


def _loop_error(op: tf.Operation) -> NotImplementedError:
    return NotImplementedError(
        f"graph_editor cannot copy the tf.while_loop that holds {op.name}. Call the code that "
        "builds the loop a second time, or use tf.gradients if the copy was to save memory."
    )


def graph_replace(
    target_ts: Any,
    replacement_ts: Mapping[tf.Tensor, tf.Tensor],
    dst_scope: str = "",
    src_scope: str = "",
    reuse_dst_scope: bool = False,
) -> Any:
    """Return `target_ts`, tensors in any nesting, as computed from other inputs.

    `replacement_ts` maps each tensor to the one that takes its place. The originals stay as they
    are.
    """
    needed = get_backward_walk_ops(tf.nest.flatten(target_ts), control_inputs=True)
    dependents = defaultdict(list)
    for op in needed:
        for earlier in _needs(op):
            dependents[earlier].append(op)
    replaced = set(as_tensors(list(replacement_ts)))
    readers = [op for op in needed if not replaced.isdisjoint(op.inputs)]
    if not readers:
        raise ValueError("graph_replace: no target depends on a tensor that is to be replaced.")
    between = reachable(readers, dependents.__getitem__)
    for op in between:
        if op.type in ("Enter", "RefEnter"):
            raise _loop_error(op)
    _, info = copy_with_input_replacements(
        between, replacement_ts, None, dst_scope, src_scope, reuse_dst_scope
    )
    return info.transformed(target_ts, lambda unchanged: unchanged)


def reroute_ts(ts0: Any, ts1: Any, can_modify: Any = None, cannot_modify: Any = None) -> int:
    """Make the ops that read a tensor of `ts1` read its partner in `ts0`, and count the changes.

    Only ops among `can_modify` change, if that is given, and none among `cannot_modify`.
    """
    allowed = None if can_modify is None else set(as_ops(can_modify))
    barred = set() if cannot_modify is None else set(as_ops(cannot_modify))
    changes = []  # all are found first, so that none follows from another
    for new, old in zip(as_tensors(ts0), as_tensors(ts1), strict=True):
        if not (
            new.dtype.is_compatible_with(old.dtype) and new.shape.is_compatible_with(old.shape)
        ):
            raise ValueError(f"{new} cannot replace {old}: they need the same type and shape.")
        for op in dict.fromkeys(old.consumers()):
            if new is not old and op not in barred and (allowed is None or op in allowed):
                changes += [(op, i, new) for i, tensor in enumerate(op.inputs) if tensor is old]
    for op, index, new in changes:
        op._update_input(index, new)
    return len(changes)


def add_control_inputs(op: tf.Operation, cops: Any) -> None:
    """Make `op` wait for the ops `cops`."""
    op._add_control_inputs(as_ops(cops))
