"""Finding ops and tensors in a graph, by name or by walking along its edges."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.ops import op_selector

Pattern = str | re.Pattern[str]


def as_ops(ops: Any) -> list[tf.Operation]:
    """Return the ops of a graph or an iterable, or a list that holds the one op given."""
    return op_selector.make_list_of_op(ops)


def as_tensors(tensors: Any) -> list[tf.Tensor]:
    """Return the tensors of a graph or an iterable, or a list that holds the one tensor given."""
    return op_selector.make_list_of_t([tensors] if tf.is_tensor(tensors) else tensors)


def filter_ops(ops: Any, positive_filter: Any) -> list[tf.Operation]:
    """Return the `ops` for which the function `positive_filter` holds. True keeps them all."""
    return [op for op in as_ops(ops) if positive_filter is True or positive_filter(op)]


def filter_ts(ops: Any, positive_filter: Any) -> list[tf.Tensor]:
    """Like `filter_ops`, for the inputs of `ops` and then their outputs, each listed once."""
    ops = as_ops(ops)
    inputs = [tensor for op in ops for tensor in op.inputs]
    outputs = [tensor for op in ops for tensor in op.outputs]
    tensors = dict.fromkeys(inputs + outputs)
    return [tensor for tensor in tensors if positive_filter is True or positive_filter(tensor)]


def filter_ops_from_regex(ops: Any, regex: Pattern) -> list[tf.Operation]:
    return filter_ops(ops, lambda op: re.search(regex, op.name))


def filter_ts_from_regex(ops: Any, regex: Pattern) -> list[tf.Tensor]:
    return filter_ts(ops, lambda tensor: re.search(regex, tensor.name))


def get_name_scope_ops(ops: Any, scope: str) -> list[tf.Operation]:
    return filter_ops_from_regex(ops, f"^{scope.removesuffix('/')}($|/)")


def select_ops(
    *args: Any, graph: tf.Graph | None = None, positive_filter: Any = None
) -> list[tf.Operation]:
    """Return the ops that `args` name, each once.

    An argument is an op, several ops, or a regular expression for the names of ops in `graph`.
    """
    found: list[tf.Operation] = []
    for argument in args:
        if not isinstance(argument, str | re.Pattern):
            found += op_selector.make_list_of_op(argument, ignore_ts=True)
        elif graph is None:
            raise ValueError(f"Pass graph=..., in which to look for the pattern {argument!r}.")
        elif not re.compile(argument).pattern.startswith("(?#ts)"):  # marks a pattern for tensors
            found += filter_ops_from_regex(graph, argument)
    return filter_ops(list(dict.fromkeys(found)), positive_filter or True)


def reachable(
    seeds: Iterable[tf.Operation], neighbours: Callable[[tf.Operation], Iterable[tf.Operation]]
) -> list[tf.Operation]:
    """Return `seeds` and all that `neighbours` leads to from them, the nearest first."""
    found = list(dict.fromkeys(seeds))
    seen = set(found)
    for op in found:  # the list grows while it is read
        for neighbour in neighbours(op):
            if neighbour not in seen:
                seen.add(neighbour)
                found.append(neighbour)
    return found


def get_forward_walk_ops(
    seed_ops: Any,
    inclusive: bool = True,
    within_ops: Any = None,
    within_ops_fn: Callable[[tf.Operation], bool] | None = None,
    stop_at_ts: Any = (),
) -> list[tf.Operation]:
    """Return the ops that compute with the results of `seed_ops`, directly or not.

    A tensor among the seeds stands for the ops that read it. The walk stays among `within_ops` and
    the ops that `within_ops_fn` accepts, and does not cross the tensors `stop_at_ts`.
    """
    if isinstance(seed_ops, tf.Operation | tf.Tensor):
        seed_ops = [seed_ops]
    seeds = [
        op for seed in seed_ops for op in (seed.consumers() if tf.is_tensor(seed) else as_ops(seed))
    ]
    allowed = None if within_ops is None else set(as_ops(within_ops))
    if allowed:
        seeds = [op for op in seeds if op in allowed]
    stops = set(as_tensors(stop_at_ts))

    def readers(op: tf.Operation) -> list[tf.Operation]:
        ops = [reader for out in op.outputs if out not in stops for reader in out.consumers()]
        if allowed is not None:
            ops = [reader for reader in ops if reader in allowed]
        return list(filter(within_ops_fn, ops)) if within_ops_fn else ops

    found = reachable(seeds, readers)
    return found if inclusive else found[len(set(seeds)) :]


def get_backward_walk_ops(
    seed_ops: Any,
    inclusive: bool = True,
    within_ops: Any = None,
    within_ops_fn: Callable[[tf.Operation], bool] | None = None,
    stop_at_ts: Any = (),
    control_inputs: bool = False,
) -> list[tf.Operation]:
    """Return the ops that `seed_ops` need. The limits are those of `get_forward_walk_ops`."""
    if isinstance(seed_ops, tf.Operation | tf.Tensor):
        seed_ops = [seed_ops]
    return op_selector.get_backward_walk_ops(
        seed_ops, inclusive, within_ops, within_ops_fn, stop_at_ts, control_inputs
    )
