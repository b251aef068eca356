"""Checks of a graph's structure. Each returns a list of findings, which is empty if all is well."""

from collections.abc import Collection, Iterable, Sequence

import tensorflow.compat.v1 as tf

from graphkit.errors import name_some
from graphkit.graphdef.nodes import GraphView
from graphkit.inspection.kernels import ops_on_host, ops_without_gpu_kernel
from graphkit.inspection.report import Finding, Variable
from graphkit.inspection.wording import scaled
from graphkit.tf_private import op_definition


def no_gradient(names: Sequence[str]) -> list[Finding]:
    """Return a fault for the trainable variables `names` that no gradient reaches, if any."""
    return _fault(
        "no_gradient",
        names,
        "No gradient reaches the trainable {}, which will keep the starting values. Connect each "
        "to a loss, or freeze it.",
    )


def duplicated(names: Sequence[str]) -> list[Finding]:
    """Return a fault for the variables `names` that towers copy instead of sharing, if any."""
    return _fault(
        "duplicated_variable",
        names,
        "Towers do not share {}: each trains a copy of its own. Make variables with get_variable, "
        "under the same names in every tower.",
    )


def unrun_updates(view: GraphView, updates: Iterable[str], step: Collection[str]) -> list[Finding]:
    """Return a fault for the ops named in `updates` that are not in `step`, if there are any.

    `step` names the ops that the train op runs. If several towers update the same variable, running
    one of those updates is enough.
    """
    updated = {variable for name in step for variable in view.written_by(name)}

    def is_covered(name: str) -> bool:
        inputs = view.nodes[name].inputs if name in view.nodes else ()
        return name in step or (bool(inputs) and view.variable_behind(inputs[0]) in updated)

    return _fault(
        "update_never_run",
        [name for name in updates if not is_covered(name)],
        "The train op never runs the update {}, so moving statistics will stay as they start. A "
        "stage hands them to context.update; a script makes its train op depend on them.",
    )


def frozen_written(view: GraphView, frozen: Collection[str], ops: Collection[str]) -> list[Finding]:
    """Return a fault if any of the ops named in `ops` writes one of the `frozen` variables."""
    writers = {v: name for name in view.nodes if name in ops for v in view.written_by(name)}
    names = [variable for variable in writers if variable in frozen]
    return _fault(
        "frozen_written",
        names,
        "A step writes the frozen {}. Remove that write, or declare the variable as what it is.",
        [f"{variable} (by {writers[variable]})" for variable in names],
    )


def gpu_kernels(view: GraphView, ops: Collection[str]) -> list[Finding]:
    """Return faults for the named `ops` that lack a GPU kernel, and notes for host-side ones.

    Only ops placed on a GPU count. A TensorFlow without CUDA gives a note that nothing was checked.
    """
    if not any("GPU" in device for device in view.devices.values()):
        return []
    if not tf.test.is_built_with_cuda():
        message = "GPU kernels were not checked: this TensorFlow was built without CUDA."
        return [Finding("not_checked", "note", message)]
    missing = [
        Finding(
            "no_gpu_kernel",
            "fault",
            f"{label} has no GPU kernel, so {name_some(names, 3)} would fall back to the CPU and "
            "copy tensors each step. Use another op or type, or place it on the CPU.",
            names,
        )
        for label, names in ops_without_gpu_kernel(view, ops).items()
    ]
    on_host = [
        Finding(
            "runs_on_host",
            "note",
            f"{label} is placed on a GPU but runs on the host, where {name_some(sizes, 3)} read "
            f"and write {scaled(sum(sizes.values()), 'B')} per micro-batch. The GPU waits for the "
            "copies. Work in floats or int64, and slice integers rather than unstack them.",
            list(sizes),
            sum(sizes.values()),
        )
        for label, sizes in ops_on_host(view, ops).items()
    ]
    return missing + sorted(on_host, key=lambda finding: -(finding.bytes or 0))


def not_finite(variables: Sequence[Variable]) -> list[Finding]:
    """Return a fault if the statistics of any of `variables` show NaN or infinity."""
    return _fault(
        "not_finite",
        [v.name for v in variables if v.statistics and v.statistics.not_finite],
        "NaN or infinity in {}. Use an older checkpoint.",
    )


def unknown_ops(view: GraphView) -> list[Finding]:
    """Return a note if the graph has op types that this TensorFlow lacks."""
    ops = {node.op for graph in (view, *view.functions.values()) for node in graph.nodes.values()}
    unknown = sorted(op for op in ops if op not in view.functions and not op_definition(op))
    message = f"This TensorFlow lacks the op {name_some(unknown)}, so it cannot run the graph."
    return [Finding("unknown_op", "note", message, unknown)] if unknown else []


def missing_inputs(view: GraphView) -> list[Finding]:
    """Return a fault if ops take inputs from nodes that are not in the graph."""
    missing = [name for name in view.consumers if name not in view.nodes]
    return _fault(
        "missing_input", missing, "Ops need {}, which the graph lacks. The file may be cut short."
    )


def _fault(kind: str, names: Sequence[str], text: str, shown: Sequence[str] = ()) -> list[Finding]:
    """Return a list of one fault of `kind` about `names`, or an empty list if there are no names.

    The message is `text`, with its `{}` filled by the first few of `shown`, or else of `names`.
    """
    return [Finding(kind, "fault", text.format(name_some(shown or names)), names)] if names else []
