"""Another program's graph together with what its collections say: variables, optimisers, loops."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import tensorflow.compat.v1 as tf
from google.protobuf.message import DecodeError
from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.core.protobuf.control_flow_pb2 import CondContextDef, WhileContextDef

from graphkit.errors import InputError, did_you_mean
from graphkit.graphdef.nodes import GraphView, Port, shape_of, writes_first_input
from graphkit.graphdef.tensors import Shape
from graphkit.weights.graph_averages import GraphAverages
from graphkit.weights.roles import guess_role
from graphkit.weights.wiring import FORWARDS

APPLIES = re.compile(r"(Resource)?(Sparse)?Apply\w+")
_UPDATE_SCOPE = re.compile(r"(.+?)/update_")
_KEYS = tf.GraphKeys


@dataclass(frozen=True)
class VariableSpec:
    """A variable's shape (None if its rank is unknown), dtype, and whether it is trained."""

    shape: Shape | None
    dtype: tf.DType
    trainable: bool


class CustomGradient(NamedTuple):
    """The backward pass of a `tf.custom_gradient`, as a subgraph.

    `arguments` names a placeholder for each output's incoming gradient. `results` holds each
    input's gradient, or None where it has none.
    """

    arguments: list[str]
    results: list[Port | None]


class Gradient(NamedTuple):
    """A weight's gradient in a graph. A sparse one has slices as `values`, and their `rows`."""

    values: Port
    rows: Port | None = None


class BackwardPass(NamedTuple):
    """One call of `tf.gradients`: the tensor whose sum it differentiates, and the gradients.

    `gradients` is keyed by variable name. `loss` is None if the graph does not show it.
    """

    loss: Port | None
    gradients: Mapping[str, Gradient]


@dataclass(frozen=True)
class Code:
    """What is known about a graph only if it was traced from Python source in this process.

    Holding a `Code` keeps the traced graph and the user's modules alive.
    """

    #: Given an op's name, returns "FILE, line N" of the user's code that made it, or "".
    place: Callable[[str], str]
    #: Given an op's name, returns (file, line) for each of the user's frames in its traceback.
    callers: Callable[[str], tuple[tuple[str, int], ...]]
    #: Gradient functions that the code registered, by their names.
    gradients: Mapping[str, Callable[..., Any]]
    #: The backward pass of each `tf.custom_gradient`, by the name of its op.
    custom_gradients: Mapping[str, CustomGradient]
    #: Each time that the code differentiated by variables.
    passes: Sequence[BackwardPass] = ()
    #: The names of the ops that the function returned, by their keys. They run in every step; and
    #: if `runs_only_returned`, as for an Estimator, nothing else does.
    returned_ops: Mapping[str, str] = field(default_factory=dict)
    runs_only_returned: bool = False
    #: Whether inference is known to read the weights themselves, and not their averages.
    ignores_averages: bool = False
    #: Ops that graphkit added to apply the weights' `constraint`s after its own optimiser.
    constraints: Sequence[str] = ()
    #: The names of the weights of frozen Keras layers, and Keras's penalties that the loss lacks.
    frozen_in_keras: Collection[str] = ()
    losses_in_keras: Sequence[Port] = ()
    #: The variables of Keras optimisers, including the settings that no update uses.
    keras_optimizer_variables: Collection[str] = ()
    #: The ops that the code has run in a Session, and the values that it so gave to variables.
    ran: Collection[str] = ()
    assigned: Mapping[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class ModelGraph:
    """A MetaGraph, with lookups of its variables, optimisers and collections.

    `label` names the model in messages. `code` is None for a graph that was read from a file.
    """

    meta: tf.MetaGraphDef
    label: str
    code: Code | None = None

    @cached_property
    def view(self) -> GraphView:
        return GraphView(self.meta.graph_def)

    @cached_property
    def averages(self) -> GraphAverages:
        return GraphAverages(self.meta.graph_def)

    def describe(self, name: str) -> str:
        """Return an op's or a variable's name, followed by its source line if that is known."""
        place = self.code.place(name) if self.code else ""
        return f"{name} ({place})" if place else name

    def describe_some(self, names: list[str], most: int = 3) -> str:
        """Return a list for messages that describes the first `most` names and counts the rest."""
        rest = f" and {len(names) - most} more" if len(names) > most else ""
        return ", ".join(map(self.describe, names[:most])) + rest

    def digest(self) -> str:
        """Return a 12-digit hex checksum of the ops' names, types and edges."""
        ops = sorted((n.name, n.op, *n.input) for n in self.meta.graph_def.node)
        return hashlib.sha256(repr(ops).encode()).hexdigest()[:12]

    def port(self, name: str, key: str) -> Port:
        """Return the tensor called `name`, or raise InputError if the graph has no such op.

        `key` is the flag or setting that gave the name, and is quoted in the error.
        """
        port = Port.parse(name)
        if port.node not in self.view.nodes:
            raise InputError(
                f"{key}: the graph has no op "
                f"'{port.node}'.{did_you_mean(port.node, self.view.nodes)} inspect-graph lists "
                "likely inputs and outputs."
            )
        return port

    def ports(self, key: str) -> list[Port]:
        """Return the tensors, ops or variables in collection `key`; empty if it is absent."""
        if key not in self.meta.collection_def:
            return []
        names = [definition.variable_name for definition in self._parsed(key, VariableDef)]
        return [Port.parse(n) for n in (*self.meta.collection_def[key].node_list.value, *names)]

    def collection(self, key: str) -> list[str]:
        """Return the op names of the members of collection `key`."""
        return [port.node for port in self.ports(key)]

    @cached_property
    def variable_definitions(self) -> dict[str, Any]:
        """The VariableDef of each global, local or trainable variable, by op name."""
        keys = (_KEYS.TRAINABLE_VARIABLES, _KEYS.LOCAL_VARIABLES, _KEYS.GLOBAL_VARIABLES)
        found = (definition for key in keys for definition in self._parsed(key, VariableDef))
        return {Port.parse(definition.variable_name).node: definition for definition in found}

    @cached_property
    def variables(self) -> dict[str, VariableSpec]:
        """The spec of every variable, by op name. Only float variables count as trainable."""
        nodes = self.view.variables
        # Files from before TensorFlow 1.9 have only the collection, and a bare GraphDef neither.
        trainable = (
            {name for name, known in self.variable_definitions.items() if known.trainable}
            or set(self.collection(_KEYS.TRAINABLE_VARIABLES))
            or {
                n
                for n in nodes
                if not self.variable_definitions and guess_role(n, nodes) == "weight"
            }
        )
        specs = {}
        for name, node in nodes.items():
            dtype = tf.as_dtype(node.proto.attr["dtype"].type).base_dtype
            shape = shape_of(node.attribute("shape").shape)
            specs[name] = VariableSpec(shape, dtype, name in trainable and dtype.is_floating)
        return specs

    @cached_property
    def optimizers(self) -> dict[str, list[str]]:
        """A map from the name of each optimiser in the graph to its weight-update ops."""
        found = defaultdict(list)
        for name, node in self.view.nodes.items():
            scope = _UPDATE_SCOPE.match(name)
            if APPLIES.fullmatch(node.op) or (scope and self.view.written_by(name)):
                found[scope[1] if scope else node.op].append(name)
        return dict(found)

    @cached_property
    def writes(self) -> dict[str, str]:
        """A map from each op that writes a variable, as its first input, to that variable."""
        nodes, found = self.view.nodes, {}
        for name, node in nodes.items():
            target, passed = node, set()
            # A write's output is the variable again, so the next write may take that.
            while (target.op in FORWARDS or writes_first_input(target.op)) and target.inputs:
                if target.name in passed or target.inputs[0].node not in nodes:
                    break
                passed.add(target.name)
                target = nodes[target.inputs[0].node]
            if writes_first_input(node.op) and target.name in self.variables:
                found[name] = target.name
        return found

    @cached_property
    def steps(self) -> set[str]:
        """The names of the global-step variables, including any that an optimiser increments."""
        view = self.view
        counted = {
            variable
            for name in self.optimizers
            for counter in (name, f"{name}/AssignAddVariableOp")
            for variable in view.written_by(counter)
        }
        return view.variables.keys() & {
            *counted,
            *self.collection(_KEYS.GLOBAL_STEP),
            _KEYS.GLOBAL_STEP,
        }

    @cached_property
    def loops_without_gradient(self) -> set[str]:
        """The frame names of loops built with `back_prop=False`, which only collections record."""
        loops = list(self._parsed(_KEYS.WHILE_CONTEXT, WhileContextDef))
        pending, found = [*loops, *self._parsed(_KEYS.COND_CONTEXT, CondContextDef)], set()
        while pending:
            context = pending.pop()
            if isinstance(context, WhileContextDef) and not context.back_prop:
                found.add(context.context_name)
            pending += [
                getattr(inner, inner.WhichOneof("ctxt")) for inner in context.nested_contexts
            ]
        return found

    def _parsed(self, key: str, message: Any) -> Iterator[Any]:
        """Yield the entries of collection `key` as protos of class `message`, until one fails."""
        stored = self.meta.collection_def
        try:
            yield from map(
                message.FromString, stored[key].bytes_list.value if key in stored else ()
            )
        except DecodeError:
            return
