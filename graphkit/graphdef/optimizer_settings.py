"""Where an optimiser's settings stand among its ops, so that they can be shown and replaced."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from posixpath import dirname
from typing import Any

from graphkit.graphdef.folding import scalar_value
from graphkit.graphdef.model_graph import APPLIES, Gradient, ModelGraph
from graphkit.graphdef.nodes import Node, Port
from graphkit.graphdef.own_training import OwnTraining, OwnTurn
from graphkit.tf_private import op_definition

#: The key in `optimizer.*` for each argument of the `Apply` ops, and each name of a scalar.
_KEYS = {
    **dict.fromkeys(["lr", "alpha", "learning_rate"], "learning_rate"),
    **dict.fromkeys(["rho", "decay"], "decay"),
    **dict.fromkeys(["beta1", "beta_1"], "beta1"),
    **dict.fromkeys(["beta2", "beta_2"], "beta2"),
    **{name: name for name in ("momentum", "epsilon", "l1", "l2")},
    "lr_power": "rate_power",
}
_KINDS = {"gradientdescent": "sgd", "kerasmomentum": "momentum", "adagradv2": "adagrad"}
_CLIPS = {
    "clip_by_global_norm": re.compile(r"(.+)/\1/_[0-9]+"),
    "clip_by_norm": re.compile(r"(.*/)?clip_by_norm(_[0-9]+)?"),
    "clip_by_value": re.compile(r"(.*/)?clip_by_value(_[0-9]+)?"),
}
_READS = ("Identity", "ReadVariableOp", "Cast")


@dataclass(frozen=True, eq=False)
class OptimizerSettings:
    """The kind, rates, other settings and clipping of the optimiser that takes `turn`."""

    training: OwnTraining
    turn: OwnTurn

    @property
    def graph(self) -> ModelGraph:
        return self.training.graph

    @cached_property
    def kinds(self) -> list[str]:
        """The kinds of optimiser, as in `optimizer.name` if that has them; [] if hand-written."""
        nodes = self.graph.view.nodes
        applies = [
            nodes[name].op for name in self.turn.descents if APPLIES.fullmatch(nodes[name].op)
        ]
        names = [op.partition("Apply")[2] for op in applies]
        scopes = (self.training.scope_of(name).split("/")[-1] for name in self.turn.descents)
        names = names or [re.sub(r"_[0-9]+$", "", scope) for scope in scopes if scope]
        return list(dict.fromkeys(_KINDS.get(name.lower(), name.lower()) for name in names))

    @cached_property
    def ops(self) -> dict[str, Node]:
        """The ops that the turn's descents and companions compute with, behind the gradients."""
        nodes, found = self.graph.view.nodes, set[str]()
        pending = [*self.turn.descents, *self.turn.companions]
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += [port.node for port in nodes[name].inputs if port not in self.gradients]
        return {name: node for name, node in nodes.items() if name in found}

    @cached_property
    def gradients(self) -> set[Port]:
        """The tensors in which the backward passes deliver their gradients."""
        pairs = (gradient for each in self.turn.passes for gradient in each.gradients.values())
        return {port for gradient in pairs for port in gradient if port}

    @cached_property
    def used_gradients(self) -> set[Port]:
        """The gradient tensors that the update uses. A pass may also have computed others."""
        return {port for node in self.ops.values() for port in node.inputs} & self.gradients

    @cached_property
    def behind_gradients(self) -> set[str]:
        """The names of those `ops` that work on gradients."""
        first = [name for name, node in self.ops.items() if self.gradients & {*node.inputs}]
        return self.graph.view.users(first) & self.ops.keys()

    @cached_property
    def ports(self) -> Mapping[str, list[Port]]:
        """The tensors that hold each setting, by its key in `optimizer.*`, in order of use."""
        found = defaultdict[str, dict[Port, None]](dict)
        for name in self.turn.descents:
            node = self.ops[name]
            if APPLIES.fullmatch(node.op):
                names = [argument.name for argument in op_definition(node.op).input_arg]
                own = dict(zip(names, node.inputs, strict=True))
            else:
                own = self._named_scalars(name) or self._rate_of_plain_step(node)
            for argument, port in own.items():
                if argument in _KEYS:
                    found[_KEYS[argument]][port] = None
        return {key: list(ports) for key, ports in found.items()}

    def slots(self, argument: str) -> list[str]:
        """Return the variables that the `Apply` ops take as their `argument`, such as "accum"."""
        found = []
        for node in (self.ops[name] for name in self.turn.descents):
            arguments = op_definition(node.op).input_arg if APPLIES.fullmatch(node.op) else ()
            for declared, port in zip(arguments, node.inputs, strict=False):
                found += [self._source(port).name] if declared.name == argument else []
        return [name for name in dict.fromkeys(found) if name in self.graph.variables]

    def value(self, port: Port) -> Any:
        """Return the value of a scalar that is constant, or None.

        A traced variable that nothing writes counts, because Keras keeps its settings in those.
        """
        graph, name = self.graph, self._source(port).name
        known = graph.variable_definitions.get(name)
        if graph.code and known and name not in map(graph.writes.get, self.training.writes):
            start = scalar_value(graph.view.nodes, Port.parse(known.initial_value_name))
            return graph.code.assigned.get(name, start)
        return scalar_value(graph.view.nodes, port)

    def unscaled(self, port: Port) -> tuple[Port | None, float]:
        """Split a rate into (a tensor, a constant factor). The tensor is None for a constant."""
        if (value := self.value(port)) is not None:
            return None, float(value)
        node = self.graph.view.nodes[port.node]
        if node.op in ("Identity", "Cast"):
            return self.unscaled(node.inputs[0])
        orders = {"Mul": [node.inputs, node.inputs[::-1]], "RealDiv": [node.inputs]}
        for base, factor in orders.get(node.op, ()):
            if (value := self.value(factor)) is not None:
                inner, scale = self.unscaled(base)
                return inner, scale * float(value) ** (1 if node.op == "Mul" else -1)
        return (Port(self._source(port).name) if node.op == "ReadVariableOp" else port), 1.0

    def clips(self, kind: str) -> dict[str, Port]:
        """Map each op that ends a clipping of a gradient to the tensor that it clips.

        `kind` is TensorFlow's function: "clip_by_global_norm", "clip_by_norm" or "clip_by_value".
        """
        found = {}
        for name in filter(_CLIPS[kind].fullmatch, self.behind_gradients):
            scope, port = f"{name}/", self.ops[name].inputs[0]
            if kind == "clip_by_global_norm":  # which ends in a product, whatever it is named
                found[name] = self.ops[port.node].inputs[0]
                continue
            while port not in self.gradients and self._is_clipping(self.ops[port.node], scope):
                port = self.ops[port.node].inputs[0]
            found[name] = port
        return found

    def final_gradient(self, descent: str) -> Gradient | None:
        """Return the gradient as the optimiser gets it for one weight, after any changes.

        Return None if the update is hand-written, and so has no such place.
        """
        inside = self.ops_of_weight(descent)
        entering = dict.fromkeys(
            port
            for name in inside
            for port in self.ops[name].inputs
            if port.node not in inside
            and (port in self.gradients or port.node in self.behind_gradients)
        )
        dtypes = {port: self.graph.view.dtype(port) for port in entering}
        values = [port for port, dtype in dtypes.items() if dtype and dtype.is_floating]
        rows = [port for port in entering if port not in values]
        return Gradient(*values, *rows) if len(values) == 1 and len(rows) <= 1 else None

    def ops_of_weight(self, descent: str) -> list[str]:
        """Return the ops that an optimiser built for one weight alone; [] if it is hand-written."""
        if scope := self.training.scope_of(descent):
            own = f"{scope}/update_{self.graph.writes[descent]}"
            prefix = descent[: descent.index("/", len(own)) + 1]
            return self._by_scope[prefix]
        return [descent] if APPLIES.fullmatch(self.ops[descent].op) else []

    @cached_property
    def _by_scope(self) -> Mapping[str, list[str]]:
        """The names of `ops` under each name scope that an optimiser made for a weight."""
        found = defaultdict(list)
        for name in (name for name in self.ops if "/update_" in name):
            for slash in re.finditer("/", name):
                found[name[: slash.end()]].append(name)
        return found

    @staticmethod
    def _is_clipping(node: Node, scope: str) -> bool:
        is_inside = node.name.startswith(scope) or scope.startswith(
            f"{node.name.rpartition('/')[0]}/"
        )
        return node.op in ("Mul", "RealDiv", "Minimum") and is_inside and "clip_by" in node.name

    def _named_scalars(self, descent: str) -> dict[str, Port]:
        """Return the settings of an optimiser that has no fused op for `descent`, by their names.

        They are the scalars that its ops for that weight take from outside. A rate that is computed
        has no name, but it is the only such scalar that multiplies the step.
        """
        inside, found = self.ops_of_weight(descent), {}
        for port in (p for name in inside for p in self.ops[name].inputs if p.node not in inside):
            source = self._source(port).name
            # Keras keeps its settings in variables, one scope above its ops.
            scope = self.training.scope_of(descent)
            is_kept = source in self.graph.variables and dirname(source) == dirname(scope) != ""
            if is_kept or source.startswith(f"{scope}/"):
                found[source.rpartition("/")[2]] = port
        if inside and "learning_rate" not in found:
            others = [p for p in self._factors(inside) if p not in found.values()]
            found |= {"learning_rate": others[0]} if len(others) == 1 else {}
        return found

    def _factors(self, inside: Sequence[str]) -> list[Port]:
        """Return the scalars from outside that the ops `inside` multiply by."""
        products = (self.ops[name] for name in inside if self.ops[name].op == "Mul")
        ports = dict.fromkeys(p for node in products for p in node.inputs if p.node not in inside)
        return [port for port in ports if self._is_setting(port)]

    def _rate_of_plain_step(self, descent: Node) -> dict[str, Port]:
        """Return {"lr": its tensor} if a write has the form `weight -= rate * direction`, or {}."""
        if len(descent.inputs) != 2:
            return {}
        step = self.ops.get(descent.inputs[1].node)
        if step and step.op == "Sub":
            step = self.ops.get(step.inputs[1].node)
        rates = [p for p in step.inputs if self._is_setting(p)] if step and step.op == "Mul" else []
        return {"lr": rates[0]} if len(rates) == 1 else {}

    def _is_setting(self, port: Port) -> bool:
        """Return whether a tensor is a scalar that depends on no gradient."""
        if port in self.gradients or port.node in self.behind_gradients:
            return False
        spec = self.graph.variables.get(self._source(port).name)
        return not (spec.shape if spec else self.graph.view.shape(port))

    def _source(self, port: Port) -> Node:
        """Return the op that `port` merely reads or casts."""
        node = self.graph.view.nodes[port.node]
        while node.op in _READS:
            node = self.graph.view.nodes[node.inputs[0].node]
        return node
