"""Inferring a stored graph's train op, variable roles and faults from its collections and names."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

import tensorflow.compat.v1 as tf

from graphkit.graphdef.model_graph import APPLIES, ModelGraph
from graphkit.graphdef.nodes import Port, dtype_of, shape_of
from graphkit.graphdef.tensors import Endpoint
from graphkit.inspection import checks
from graphkit.inspection.report import Finding, SignatureInfo
from graphkit.weights.record import Role
from graphkit.weights.roles import guess_role

_TOWER_SCOPE = re.compile(r"(tower|clone|gpu|replica)_?[0-9]+/", re.IGNORECASE)
_SUMMARY = re.compile(r"(Write)?(Scalar|Image|Histogram|Audio|Tensor)Summary(V2)?")
_OWN_TRAIN_OP = "update/train"


class ForeignGraph(ModelGraph):
    """A stored graph under inspection, which any program may have written."""

    @cached_property
    def applies(self) -> set[str]:
        """The names of the optimiser's update ops, such as ApplyAdam."""
        return {name for name, node in self.view.nodes.items() if APPLIES.fullmatch(node.op)}

    @cached_property
    def step(self) -> set[str]:
        """The names of the ops that a training step runs; empty for an inference graph.

        A script may wrap its train op in a group, so everything that waits for it counts too.
        """
        train = [*self.collection(tf.GraphKeys.TRAIN_OP), *self.applies, _OWN_TRAIN_OP]
        return self.view.ancestors(self.view.descendants(train))

    def roles(self) -> dict[str, Role]:
        """Return each variable's role, guessed from its name and the graph's collections."""
        names = self.view.variables
        roles = {name: guess_role(name, names) for name in names}
        for name in self.averages.followed:
            roles[name] = roles[name] if self.averages.is_applied_to_data(name) else "average"
        for name in names.keys() & self.collection(tf.GraphKeys.LOCAL_VARIABLES):
            roles[name] = "accumulator"
        for name in names.keys() & self.collection(tf.GraphKeys.GLOBAL_STEP):
            roles[name] = "step"
        return roles | {name: "accumulator" for name in names if name.endswith("/Accumulator")}

    def signatures(self) -> dict[str, SignatureInfo]:
        """Return the inputs and outputs of each signature, by its key."""

        def endpoints(infos: Mapping[str, tf.TensorInfo]) -> list[Endpoint]:
            described = []
            for key, info in sorted(infos.items()):
                # Early SavedModels give only the tensor's name.
                port = Port.parse(info.name)
                dtype = dtype_of(info.dtype) or self.view.dtype(port)
                has_shape = info.HasField("tensor_shape")
                shape = shape_of(info.tensor_shape) if has_shape else self.view.shape(port)
                described.append(Endpoint(key, shape, dtype.name if dtype else None))
            return described

        return {
            name: SignatureInfo(endpoints(signature.inputs), endpoints(signature.outputs))
            for name, signature in sorted(self.meta.signature_def.items())
            if not name.startswith("__")
        }

    def summaries(self) -> dict[str, list[str]]:
        """Return the names of the summary ops by kind, such as "scalars" or "images"."""
        by_kind = defaultdict(list)
        for name, node in self.view.nodes.items():
            if match := _SUMMARY.fullmatch(node.op):
                by_kind[f"{match[2].lower()}s"].append(name)
        return dict(by_kind)

    def faults(self) -> list[Finding]:
        """Run the structural checks of `--check`, and return their findings, notes included."""
        view, step = self.view, self.step
        found = checks.duplicated(self._tower_copies())
        found += checks.gpu_kernels(view, step or view.nodes)
        if not step:
            return found
        updates = self.collection(tf.GraphKeys.UPDATE_OPS) or [
            name for name in view.nodes if "AssignMovingAvg" in name and view.written_by(name)
        ]
        found += checks.unrun_updates(view, updates, step)
        if trainable := self.collection(tf.GraphKeys.TRAINABLE_VARIABLES):
            written = {variable for name in step for variable in view.written_by(name)}
            found += checks.no_gradient([name for name in trainable if name not in written])
            found += checks.frozen_written(view, view.variables.keys() - trainable, self.applies)
        return found

    def _tower_copies(self) -> list[str]:
        """Return the weights whose names differ only in a leading `tower_1/` or the like."""
        copies = defaultdict(list)
        for name, role in self.roles().items():
            if role == "weight" and (scope := _TOWER_SCOPE.match(name)):
                copies[name[scope.end() :]].append(name)
        return [name for names in copies.values() if len(names) > 1 for name in names]
