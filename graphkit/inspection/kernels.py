"""Which GPU kernel an op has for its types, if any. The CUDA build knows this without a GPU."""

import functools
from collections.abc import Collection
from typing import Any

from graphkit import tf_private
from graphkit.graphdef.nodes import GraphView, Node, Port, dtype_of
from graphkit.tf_private import op_definition

_NOTABLE_BYTES = 16_000
#: Ops that make a tensor once, need only its shape, or pass it on as it is.
_NO_WORK = frozenset(
    ["Const", "Shape", "ShapeN", "Size", "Rank", "Identity", "Reshape", "ExpandDims", "Squeeze"]
)


def ops_without_gpu_kernel(view: GraphView, names: Collection[str]) -> dict[str, list[str]]:
    """Return the ops among `names` that are placed on a GPU but have no kernel for it.

    They are grouped by op type and dtypes, as in `{"Svd (float16)": [name, ...]}`.
    """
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


def ops_on_host(view: GraphView, names: Collection[str]) -> dict[str, dict[str, int]]:
    """Return the ops among `names` that are on a GPU but keep all their results in host memory.

    The result is `{"AddV2 (int32)": {name: bytes read and written}}`. Ops under 16 kB are left out,
    since arithmetic on shapes is meant to run on the host.
    """
    found: dict[str, dict[str, int]] = {}
    for name, node in view.nodes.items():
        if name not in names or "GPU" not in view.devices[name] or node.op in _NO_WORK:
            continue
        kernel, definition = _kernel(node), op_definition(node.op)
        results = {output.name for output in definition.output_arg} if kernel else set()
        if results and results <= set(kernel.host_memory_arg):
            count = len(node.proto.attr["_output_shapes"].list.shape)
            ports = [*node.inputs, *(Port(name, index) for index in range(count))]
            if (size := sum(view.bytes(port) or 0 for port in ports)) >= _NOTABLE_BYTES:
                found.setdefault(_label(node), {})[name] = size
    return found


def _lacks_kernel(node: Node) -> bool:
    """Return whether an op has no GPU kernel; False if this TensorFlow does not know the op."""
    return op_definition(node.op) is not None and _kernel(node) is None


def _kernel(node: Node) -> Any:
    """Return the KernelDef that a GPU would use for `node`, or None if there is none."""
    for kernel, constraints in _gpu_kernels(node.op):
        if all(set(_types(node, name)) <= allowed for name, allowed in constraints.items()):
            return kernel
    return None


@functools.cache
def _gpu_kernels(op: str) -> list[tuple[Any, dict[str, set[int]]]]:
    """Return (KernelDef, allowed DataType numbers by attribute) for each GPU kernel of type `op`.

    Kernels written for GPUs come before the DEFAULT ones, which suit any device.
    """
    registered = tf_private.registered_kernels(op).kernel
    return [
        (kernel, {limit.name: set(limit.allowed_values.list.type) for limit in kernel.constraint})
        for device in ("GPU", "DEFAULT")
        for kernel in registered
        if kernel.device_type == device and not kernel.label
    ]


def _types(node: Node, attribute: str) -> Any:
    """Return the DataType numbers in a node's `attribute`, which holds one type or a list.

    The result is a sequence of ints, which is empty if the node lacks the attribute.
    """
    value = node.attribute(attribute)
    if value is None:
        return ()
    return [value.type] if value.type else value.list.type


def _label(node: Node) -> str:
    """Return an op's type with its dtypes, such as "Svd (float16)"."""
    attributes = [a.name for a in op_definition(node.op).attr if a.type == "type"]
    dtypes = [dtype_of(number) for name in attributes for number in _types(node, name)]
    names = ", ".join(dict.fromkeys(dtype.name for dtype in dtypes if dtype))
    return f"{node.op} ({names})" if names else node.op
