"""Verifying a graph file: on its sample, and if it was converted, on other inputs too."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.data.dataset import Arrays
from graphkit.errors import InputError
from graphkit.export.agreement import disagreement, is_finite, require_agreement
from graphkit.export.graph_files import GraphFormat, Runner
from graphkit.export.inference import Inference
from graphkit.export.probes import Probe, probes
from graphkit.graphdef.nodes import GraphView
from graphkit.graphdef.ordering import EXITS, MERGES, Nestings, needed_for, topologically_sorted
from graphkit.graphdef.stand_ins import RANDOM_OPS
from graphkit.tower.output import Tensors

_MOST_SUSPECTS = 40  # ops to compute again from the runtime's own inputs, the earliest first
_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
_NUMBERS = (tf.float32, tf.float64, tf.int32, tf.int64, tf.uint8, tf.bool)


def verify_graph(inference: Inference, kind: GraphFormat, path: Path) -> dict[str, float]:
    """Raise unless the file at `path` computes what `inference` does; return the differences.

    Those are `require_agreement`'s, on the sample. An op that means something else in the format's
    runtime raises InputError, and any other difference on the sample RunError.
    """
    run, sample = kind.load(inference, path), inference.sample
    found = run(sample.values)
    if not kind.portable:
        return require_agreement(found, inference.expected, kind.runtime)
    verifier = _Verifier(inference, kind, run)
    if disagreement(found, inference.expected):
        verifier.check(Probe(sample.values, "on the sample"))
    differences = require_agreement(found, inference.expected, kind.runtime)
    for probe in probes(inference):
        verifier.check(probe)
    return differences


class _Verifier:
    """A comparison of a converted file, as `run` computes it, with its graph in TensorFlow."""

    def __init__(self, inference: Inference, kind: GraphFormat, run: Runner) -> None:
        self._inference, self._kind, self._run = inference, kind, run

    def check(self, probe: Probe) -> None:
        """Raise InputError if the file fails or errs on inputs that TensorFlow takes."""
        inference, runtime = self._inference, self._kind.runtime
        if (expected := self._in_tensorflow(inference.outputs, probe)) is None:
            return
        try:
            found = self._run(probe.values)
        except InputError as error:
            # The other runtimes stop at a division by zero, or at an empty tensor.
            if not all(map(is_finite, expected.values())) or self._is_too_small(probe, empty=True):
                return
            cause = str(error).partition("\n")[0].partition(": ")[2]
            raise self._refusal(f"{runtime} fails {probe.description}: {cause}") from error
        if not (problem := disagreement(found, expected, inference.expected)):
            return
        if disagreement(self._in_tensorflow(inference.outputs, probe) or expected, expected):
            return  # these inputs switch noise on
        if not self._is_too_small(probe) and (fault := self._fault(probe)):
            raise self._refusal(f"{fault} in {runtime}: {probe.description}, {problem}")

    def _refusal(self, text: str) -> InputError:
        return InputError(
            f"{text.rstrip('. ')}. Nothing was written. Use --format saved-model or frozen. If "
            "only some sizes are wrong, give the graph a fixed one, as by --inputs NAME=1x64x64x3."
        )

    def _in_tensorflow(self, tensors: Tensors, probe: Probe) -> Arrays | None:
        """Return the values of `tensors`, or None if TensorFlow rejects the probe."""
        inference = self._inference
        try:
            return inference.sample.run(inference.session, tensors, inference.inputs, probe.values)
        except InputError:
            return None

    def _is_too_small(self, probe: Probe, empty: bool = False) -> bool:
        """Return whether a filter is wider than its input, or with `empty` if any tensor is empty.

        TensorFlow does not reject every such convolution, and then gives any result.
        """
        tensors = {t.name: t for t in (*self._inference.inputs.values(), *self._inner.values())}
        values = self._in_tensorflow(tensors, probe) or {}
        for op in (tensor.op for tensor in self._inner.values()):
            if op.type in _CONVOLUTIONS and op.get_attr("padding") == b"VALID":
                sides = np.shape(values.get(op.inputs[0].name, 0))[1:-1]
                window = op.inputs[1].shape.as_list() if op.inputs[1].shape.rank else ()
                spans = zip(sides, window, op.get_attr("dilations")[1:], strict=False)
                if any(size and side <= (size - 1) * rate for side, size, rate in spans):
                    return True
        return empty and any(np.size(value) == 0 for value in values.values())

    def _fault(self, probe: Probe) -> str | None:
        """Say which op makes the outputs differ, or return None if only rounding does.

        Rounding can break a tie, or grow in a division. So an op is to blame only if TensorFlow
        computes something else from the very inputs that the op had in the other runtime.
        """
        inference, inner = self._inference, self._inner
        unknown = "The graph computes something else"
        expected = self._in_tensorflow(inner, probe)
        try:
            with self._converted(inner) as run:
                found = run(probe.values)
        except InputError:
            return unknown
        if expected is None:
            return unknown
        suspects = [n for n in inner if disagreement({n: found[n]}, {n: expected[n]}, exact=True)]
        theirs = {tensor.name: found[name] for name, tensor in inner.items()}
        fed = {inference.inputs[name]: value for name, value in probe.values.items()}
        for name in suspects[:_MOST_SUSPECTS]:
            op = inner[name].op
            given = {t: theirs[t.name] for t in op.inputs if t.name in theirs}
            given = {t: value for t, value in given.items() if op.graph.is_feedable(t)}
            try:
                again = inference.session.run(inner[name], fed | given)
            except (tf.errors.OpError, ValueError):
                continue
            values = [np.asarray((fed | given).get(tensor, 0)) for tensor in op.inputs]
            is_wrong = disagreement({name: found[name]}, {name: again}, exact=True)
            if is_wrong and not _is_undefined(op, values):
                what = "loop or branch" if op.type in (*EXITS, *MERGES) else f"op {op.type}"
                return f"The {what} (at {op.name}) means something else"
        # Without a suspect, the fault is in ops that the converter merges if it may.
        return None if suspects else unknown

    @cached_property
    def _inner(self) -> Tensors:
        """The tensors between the inputs and the outputs, in order, under made-up names.

        Those inside loops and branches are left out, since they cannot be fetched.
        """
        inference, graph = self._inference, self._inference.session.graph
        view = GraphView(graph.as_graph_def())
        ends = [tensor.op.name for tensor in inference.outputs.values()]
        nodes = topologically_sorted(needed_for(view.nodes, ends))
        nestings = Nestings(nodes)
        computed = view.users(tensor.op.name for tensor in inference.inputs.values())
        ops = [
            graph.get_operation_by_name(name)
            for name, node in nodes.items()
            if name in computed and node.inputs and not nestings[name] and "Switch" not in node.op
        ]
        tensors = [
            tensor
            for op in ops
            for tensor in op.outputs
            if tensor.dtype in _NUMBERS and (op.name in ends or _is_used(tensor, nodes))
        ]
        return {f"tensor_{number}": tensor for number, tensor in enumerate(tensors)}

    @contextmanager
    def _converted(self, outputs: Tensors) -> Iterator[Runner]:
        """Convert the graph again with other `outputs`, and yield what runs that file."""
        inference = replace(self._inference, outputs=outputs, notes=None)
        with tempfile.TemporaryDirectory(prefix="graphkit-") as folder:
            self._kind.write(inference, path := Path(folder, "model"))
            yield self._kind.load(inference, path)


def _is_used(tensor: tf.Tensor, needed: Collection[str]) -> bool:
    return any(op.name in needed for op in tensor.consumers())


def _is_undefined(op: tf.Operation, inputs: list[np.ndarray]) -> bool:
    """Return whether TensorFlow's own result for these `inputs` depends on the device or chance."""
    if op.type in RANDOM_OPS:
        return True
    if op.type == "Cast" and inputs[0].dtype.kind == "f" and op.outputs[0].dtype.is_integer:
        dtype = op.outputs[0].dtype
        return not ((inputs[0] > dtype.min - 1) & (inputs[0] < dtype.max + 1)).all()
    if op.type == "TensorScatterUpdate" and inputs[1].ndim:
        places = inputs[1].reshape(-1, inputs[1].shape[-1])
        return len(np.unique(places, axis=0)) < len(places)
    has_nan = any(value.dtype.kind == "f" and np.isnan(value).any() for value in inputs)
    return has_nan and not op.type.startswith("Select")
