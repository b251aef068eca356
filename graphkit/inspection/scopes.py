"""Ops, parameters and FLOPs, added up by name scope."""

from collections.abc import Mapping, Sequence

from graphkit.inspection.report import Scope, Variable
from graphkit.weights.record import MODEL_ROLES

MAX_DEPTH = 16  # deeper scopes are counted in the one at this depth


def scope_path(name: str) -> tuple[str, ...]:
    """The scopes around an op or a variable, outermost first."""
    return tuple(name.split("/", MAX_DEPTH)[:-1])


def scope_tree(
    variables: Sequence[Variable], devices: Mapping[str, str], flops: Mapping[str, int]
) -> Scope:
    """The nameless outermost scope. `devices` has every op, and `flops` those with any."""
    root = Scope("")
    chains: dict[tuple[str, ...], list[Scope]] = {(): [root]}

    def chain(path: tuple[str, ...]) -> list[Scope]:
        if path not in chains:
            outer, scope = chain(path[:-1]), Scope(path[-1])
            outer[-1].children.append(scope)
            chains[path] = [*outer, scope]
        return chains[path]

    for name, device in devices.items():
        for scope in chain(scope_path(name)):
            scope.ops += 1
            scope.flops += flops.get(name, 0)
            scope.devices[device] = scope.devices.get(device, 0) + 1
    for variable in variables:
        if variable.role in MODEL_ROLES:
            for scope in chain(scope_path(variable.name)):
                scope.parameters += variable.size
    return root
