"""Ops, parameters and FLOPs, added up by name scope."""

from collections.abc import Mapping, Sequence

from graphkit.inspection.report import Ops, Scope, Variable
from graphkit.weights.record import MODEL_ROLES

MAX_DEPTH = 16  # deeper scopes are counted in the one at this depth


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
