"""Ops, parameters and FLOPs, added up by name scope, and which ops only hold variables."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from graphkit.inspection.report import Edge, Ops, Scope, Variable
from graphkit.weights.frozen import VARIABLE_OPS
from graphkit.weights.record import MODEL_ROLES

MAX_DEPTH = 16  # deeper scopes are counted in the one at this depth
_UPKEEP = ("ReadVariableOp", "VarIsInitializedOp", "IsVariableInitialized")


def scope_path(name: str) -> tuple[str, ...]:
    """Return the scopes around an op or a variable, outermost first: `a/b/w` gives (a, b)."""
    return tuple(name.split("/", MAX_DEPTH)[:-1])


def op_scope_path(name: str, ops: Ops) -> tuple[str, ...]:
    """Return `scope_path` of an op in `ops`, but put a constant beside the op it is named after.

    The constant `slice/begin` belongs with the op `slice`, and so makes no scope of its own.
    """
    owner = name.rpartition("/")[0]
    return scope_path(owner if owner in ops and ops[name].type == "Const" else name)


def scope_tree(variables: Sequence[Variable], ops: Ops, flops: Mapping[str, int]) -> Scope:
    """Return the nameless root of the tree of scopes, each with its ops, parameters and FLOPs.

    `flops` gives the FLOPs by op name, and may leave out ops that have none.
    """
    root = Scope("")
    chains: dict[tuple[str, ...], list[Scope]] = {(): [root]}

    def chain(path: tuple[str, ...]) -> list[Scope]:
        if path not in chains:
            outer, scope = chain(path[:-1]), Scope(path[-1])
            outer[-1].children.append(scope)
            chains[path] = [*outer, scope]
        return chains[path]

    for name, (_, device) in ops.items():
        for scope in chain(op_scope_path(name, ops)):
            scope.ops += 1
            scope.flops += flops.get(name, 0)
            scope.devices[device] = scope.devices.get(device, 0) + 1
    for variable in variables:
        if variable.role in MODEL_ROLES:
            for scope in chain(scope_path(variable.name)):
                scope.parameters += variable.size
    return root


def storage_ops(ops: Ops, edges: Iterable[Edge]) -> set[str]:
    """Return the names of the ops that only hold, initialise or read variables and constants.

    Those are the ops named after one, such as `w/Initializer/zeros` and `w/read`, and the ops that
    compute a variable's initial value under other names.
    """
    holders = {name for name, op in ops.items() if op.type == "Const" or op.type in VARIABLE_OPS}
    sources = defaultdict(list)
    for edge in edges:
        sources[edge.target].append(edge.source)
    found: set[str] = set()
    pending = [f"{name}/Assign" for name in holders]
    while pending:
        if (name := pending.pop()) in ops and name not in found:
            found.add(name)
            pending += sources[name]
    for name, op in ops.items():
        names = accumulate(name.split("/", MAX_DEPTH), "{}/{}".format)
        if op.type in _UPKEEP or not holders.isdisjoint(names):
            found.add(name)
    return found
