"""Whether an op has a GPU kernel for its types. The CUDA build knows this without a GPU."""

import functools
from collections.abc import Collection
from typing import Any

from tensorflow.python.framework import kernels

from graphkit.tf1.nodes import GraphView, Node, dtype_of, op_definition


def ops_without_gpu_kernel(view: GraphView, names: Collection[str]) -> dict[str, list[str]]:
    """Those of `names` that are on a GPU but cannot run there, by op and types: `Svd (float16)`."""
    found: dict[str, list[str]] = {}
    for name, node in view.nodes.items():
        if name not in names or "GPU" not in view.devices[name]:
            continue
        inside = [
            inner
            for body in view.called_by(node)
            for inner in body.nodes.values()
            if inner.name not in body.arguments and "CPU" not in body.devices[inner.name]
        ]
        for lacking in dict.fromkeys(_label(n) for n in (node, *inside) if _lacks_kernel(n)):
            found.setdefault(lacking, []).append(name)
    return found


def _lacks_kernel(node: Node) -> bool:
    """False for an op that this TensorFlow does not know: nothing can be said of it."""
    return op_definition(node.op) is not None and not any(
        all(set(_types(node, attribute)) <= allowed for attribute, allowed in constraints.items())
        for constraints in _gpu_kernels(node.op)
    )


@functools.cache
def _gpu_kernels(op: str) -> list[dict[str, set[int]]]:
    """For each kernel, the types that it allows for each attribute."""
    return [
        {limit.name: set(limit.allowed_values.list.type) for limit in kernel.constraint}
        for kernel in kernels.get_registered_kernels_for_op(op).kernel
        if kernel.device_type in ("GPU", "DEFAULT") and not kernel.label
    ]


def _types(node: Node, attribute: str) -> Any:
    value = node.attribute(attribute)
    return () if value is None else [value.type] if value.type else value.list.type


def _label(node: Node) -> str:
    attributes = [a.name for a in op_definition(node.op).attr if a.type == "type"]
    dtypes = [dtype_of(number) for name in attributes for number in _types(node, name)]
    names = ", ".join(dict.fromkeys(dtype.name for dtype in dtypes if dtype))
    return f"{node.op} ({names})" if names else node.op
