"""Working out how a saved graph is meant to be used: its inputs, switches, outputs and loss."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.data.dataset import field_name
from graphkit.graphdef.backward import backward_passes
from graphkit.graphdef.endpoints import is_named_like_output, likely_outputs
from graphkit.graphdef.folding import Folded
from graphkit.graphdef.model_graph import ModelGraph
from graphkit.graphdef.nodes import Port
from graphkit.graphdef.ordering import SWITCHES, needed_for, topologically_sorted
from graphkit.graphdef.program import cut
from graphkit.graphdef.training_mode import count_training_ops

_FED = re.compile(r"Placeholder(V2)?|QueueDequeue\w*|IteratorGetNext\w*|ParseExample\w*")
_LOSS_NAME = re.compile(r"(total_)?(loss|cost)(_op)?|cross_entropy(_mean)?", re.IGNORECASE)
_SERVING = "serving_default"
_MOST_TRIED = 16  # candidates of each kind, since each costs a pass over the graph

Constants = Mapping[Port, Any]


def tensor_name(port: Port) -> str:
    """Return TensorFlow's full name for a tensor, such as "logits:0"."""
    return f"{port.node}:{port.output}"


@dataclass(frozen=True, eq=False)
class Recipe:
    """The inputs, outputs, loss and mode switches of a saved graph, inferred from its ops."""

    graph: ModelGraph

    def port(self, name: str, key: str) -> Port:
        """Return the tensor with the signature key or tensor name `name`, or raise InputError.

        `key` is the flag or setting that gave the name, and is quoted in the error.
        """
        return (self.signature_outputs | self.signature_inputs).get(name) or self.graph.port(
            name, key
        )

    @cached_property
    def signature_inputs(self) -> dict[str, Port]:
        return {key: Port.parse(info.name) for key, info in sorted(self._signature.inputs.items())}

    @cached_property
    def signature_outputs(self) -> dict[str, Port]:
        return {key: Port.parse(info.name) for key, info in sorted(self._signature.outputs.items())}

    @cached_property
    def losses(self) -> list[Port]:
        """The tensors that the graph's optimisers minimise, or else scalars named like a loss."""
        view = self.graph.view
        named = (n for n in view.nodes if _LOSS_NAME.fullmatch(n.rpartition("/")[2]))
        scalars = [n for n in named if not view.shape(Port(n)) and n in self._fed]
        return self.minimised or [self._named_loss(name) for name in scalars]

    @cached_property
    def minimised(self) -> list[Port]:
        """The tensors that the graph's own optimisers minimise.

        Tensors that are differentiated only for a saliency map, or for a gradient penalty inside a
        loss, are left out.
        """
        losses = list(dict.fromkeys(each.loss for each in backward_passes(self.graph) if each.loss))
        return [self._named_loss(self._unscaled(loss.node)) for loss in losses]

    @cached_property
    def scalars(self) -> list[Port]:
        """Candidates for an unknown loss: scalar means and sums of fed data, latest first."""
        view = self.graph.view
        ends = [n for n in view.nodes if view.nodes[n].op in ("Mean", "Sum") and n in self._fed]
        return [Port(n) for n in reversed(ends) if "gradients" not in n and not view.shape(Port(n))]

    @cached_property
    def outputs(self) -> dict[str, Port]:
        """The signature's outputs by key, or else the likely outputs that need fewest inputs.

        The likely outputs are keyed by their tensors' names, as `str(port)` gives them.
        """
        if self.signature_outputs:
            return self.signature_outputs
        view = self.graph.view
        learned = view.descendants(view.variables) if view.variables else view.nodes.keys()
        ends = [
            node
            for node in likely_outputs(view)
            if node.name in learned
            and node.name in self._fed
            and view.shape(Port(node.name)) != ()
            and not any(view.nodes[port.node].op in SWITCHES for port in node.inputs)
        ]
        scores = [n.inputs[0] for n in view.nodes.values() if n.op.endswith("EntropyWithLogits")]
        named = [
            Port(n.name)
            for n in ends
            if is_named_like_output(n) and "EntropyWithLogits" not in n.op
        ]
        unnamed = [Port(node.name) for node in ends if Port(node.name) not in self.losses]
        candidates = (named or scores or unnamed)[:_MOST_TRIED]
        needs = {port: len(self.inputs_of([port])) for port in candidates}
        return {str(port): port for port in needs if needs[port] == min(needs.values())}

    def inputs_of(self, ends: Iterable[Port], given: Iterable[Port] = ()) -> list[Port]:
        """Return the tensors that must be fed to compute `ends`, apart from mode switches.

        The search stops at the signature's inputs and at the tensors in `given`, which count as
        fed.
        """
        nodes, stops = self.graph.view.nodes, {*given, *self.signature_inputs.values()}
        found, seen, pending = set(), set(), list(ends)
        while pending:
            port = pending.pop()
            if port in seen or port.node not in nodes:
                continue
            seen.add(port)
            node = nodes[port.node]
            if port in stops or _FED.fullmatch(node.op):
                found.add(port)
            else:
                pending += [
                    *node.inputs,
                    *(
                        Port(n)
                        for n in node.controls
                        if n in nodes and not _FED.fullmatch(nodes[n].op)
                    ),
                ]
        order = {name: index for index, name in enumerate(nodes)}
        return sorted(found - self.switches.keys(), key=lambda p: (order[p.node], p.output))

    def suggested_field(self, port: Port) -> str:
        """Return a data field name for an input, from its signature key or else its op's name."""
        keys = [key for key, known in self.signature_inputs.items() if known == port]
        return field_name(keys[0] if keys else str(port).rpartition("/")[2])

    @cached_property
    def switches(self) -> dict[Port, tuple[Any, Any]]:
        """A map from each mode-setting placeholder or variable to its (training, inference) values.

        For a dropout rate or keep probability, both values are the one that drops nothing, because
        the graph does not record the value that training used.
        """
        view = self.graph.view
        scalars = [
            Port(name)
            for name, node in view.nodes.items()
            if node.op.startswith("Placeholder") and not view.shape(Port(name))
        ]
        flags = [Port(n) for n, spec in self.graph.variables.items() if spec.dtype == tf.bool]
        flags += [port for port in scalars if view.dtype(port) == tf.bool]
        found: dict[Port, tuple[Any, Any]] = {}
        for port in flags[:_MOST_TRIED]:
            if (training := self._training_value(port)) is not None:
                found[port] = (training, not training)
        has_random_ops = any(node.op == "RandomUniform" for node in view.nodes.values())
        masks = self._folded({}).dropouts if has_random_ops and scalars else []
        setting = view.ancestors(level.node for _, level, _ in masks)
        levels = [p for p in scalars if p.node in setting and view.dtype(p) == tf.float32]
        for port in levels[:_MOST_TRIED]:
            unused = {
                level: len(self._folded({port: level}).unused_random_ops)
                for level in (0.5, 1.0, 0.0)
            }
            if (level := max(unused, key=unused.__getitem__)) != 0.5:
                found[port] = (level, level)
        return found

    def as_config(self) -> dict[str, Any]:
        """Return `{"model": ...}`, with those settings of that section that can be inferred.

        The keys are "inputs" (field name to tensor name), "outputs" (a list of tensor names),
        "loss" (a tensor name), and "training" and "inference" (a switch's tensor name to its value
        in that mode). Empty ones are left out.
        """
        ends = [*self.outputs.values(), *self.losses[:1]]
        inputs = {self.suggested_field(port): tensor_name(port) for port in self.inputs_of(ends)}
        section = {
            "inputs": inputs,
            "outputs": [tensor_name(port) for port in self.outputs.values()],
            "loss": tensor_name(self.losses[0]) if self.losses else None,
            # Dropout levels are left out, because in a config they would silently disable dropout.
            "training": {
                tensor_name(port): value
                for port, (value, _) in self.switches.items()
                if isinstance(value, bool)
            },
            "inference": {tensor_name(port): values[1] for port, values in self.switches.items()},
        }
        return {"model": {key: value for key, value in section.items() if value}}

    @cached_property
    def _signature(self) -> Any:
        """The serving SignatureDef, or else the graph's only one, or else an empty one."""
        known = {k: s for k, s in self.graph.meta.signature_def.items() if not k.startswith("__")}
        chosen = [known[_SERVING]] if _SERVING in known else list(known.values())
        return chosen[0] if len(chosen) == 1 else tf.MetaGraphDef().signature_def[_SERVING]

    @cached_property
    def _fed(self) -> set[str]:
        """The names of the ops that depend on a placeholder, queue, iterator or parsed example."""
        view = self.graph.view
        return view.descendants(
            name for name, node in view.nodes.items() if _FED.fullmatch(node.op)
        )

    def _named_loss(self, name: str) -> Port:
        """Return an Identity of op `name` that is named like a loss, or else that op's output.

        Scripts name a loss with an Identity, which leaves no op in the gradients.
        """
        view = self.graph.view
        names = (n for n in view.consumers.get(name, ()) if view.nodes[n].op == "Identity")
        return Port(next((n for n in names if _LOSS_NAME.fullmatch(n.rpartition("/")[2])), name))

    def _unscaled(self, name: str) -> str:
        """Return the name of the loss before loss scaling, or `name` if that op is not scaled.

        Training in float16 multiplies the loss by a constant, and divides the gradients by it.
        """
        nodes = self.graph.view.nodes
        values = self._folded({}).values if nodes[name].op == "Mul" else {}
        for loss, factor in permutations(nodes[name].inputs) if values else ():
            scale = float(values.get(factor.node, 0))
            if scale > 1 and self._undoes(scale):
                return loss.node
        return name

    def _undoes(self, scale: float) -> bool:
        """Return whether an optimiser takes gradients that have been divided by `scale`."""
        nodes = self.graph.view.nodes
        applies = [nodes[op] for ops in self.graph.optimizers.values() for op in ops]
        given = [nodes[port.node] for node in applies for port in node.inputs[1:]]
        wanted = {"RealDiv": scale, "Mul": 1 / scale}
        return any(
            np.allclose(tf.make_ndarray(nodes[port.node].proto.attr["value"].tensor), wanted[n.op])
            for n in given
            if n.op in wanted
            for port in n.inputs
            if nodes[port.node].op == "Const"
        )

    def _folded(self, constants: Constants) -> Folded:
        """Return the forward pass, constant-folded with the tensors in `constants` fixed."""
        nodes, _ = cut(self.graph, {}, constants, defaults=False)
        forward = [name for name in nodes if "gradients" not in name]
        return Folded(topologically_sorted(needed_for(nodes, forward)))

    def _training_value(self, port: Port) -> bool | None:
        """Return the value of the boolean `port` that selects training, or None if neither does.

        That is the value under which more batch statistics, dropout and updates run. On a tie, it
        is True if the op is named like a training flag.
        """
        difference = count_training_ops(self._folded({port: True}).nodes)
        difference -= count_training_ops(self._folded({port: False}).nodes)
        if difference:
            return difference > 0
        return True if re.search("train|learning_phase", port.node, re.IGNORECASE) else None
