"""Another program's graph together with what its collections say: variables, optimisers, loops."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import tensorflow.compat.v1 as tf
from google.protobuf.message import DecodeError
from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.core.protobuf.control_flow_pb2 import CondContextDef, WhileContextDef

from graphkit.errors import InputError, did_you_mean
from graphkit.graphdef.nodes import GraphView, Port, shape_of
from graphkit.graphdef.tensors import Shape
from graphkit.weights.roles import guess_role

APPLIES = re.compile(r"(Resource)?(Sparse)?Apply\w+")
_UPDATE_SCOPE = re.compile(r"(.+?)/update_")
_KEYS = tf.GraphKeys


@dataclass(frozen=True)
class VariableSpec:
    shape: Shape | None
    dtype: tf.DType
    trainable: bool


class CustomGradient(NamedTuple):
    """Ops from the placeholders `arguments`, one for each output, to each input's gradient."""

    arguments: list[str]
    results: list[Port | None]


@dataclass(frozen=True)
class Code:
    """What only a graph that was built in this process has. It keeps that graph's Python alive."""

    #: "FILE, line N" of the user's own code that made an op, or "".
    place: Callable[[str], str]
    #: All of the user's lines in that op's stack.
    callers: Callable[[str], tuple[tuple[str, int], ...]]
    #: Gradient functions that the code registered, by their names.
    gradients: Mapping[str, Callable[..., Any]]
    #: Those of `tf.custom_gradient`, by the op that has them.
    custom_gradients: Mapping[str, CustomGradient]
    #: What only the model's own training loop would heed: variables with a `constraint`, and the
    #: weights and losses of Keras layers.
    constrained: Sequence[str] = ()
    frozen_in_keras: Sequence[str] = ()
    losses_in_keras: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class ModelGraph:
    """`label` is what messages call it."""

    meta: tf.MetaGraphDef
    label: str
    code: Code | None = None

    @cached_property
    def view(self) -> GraphView:
        return GraphView(self.meta.graph_def)

    def describe(self, name: str) -> str:
        """An op or a variable, with the line that made it if that is known."""
        place = self.code.place(name) if self.code else ""
        return f"{name} ({place})" if place else name

    def describe_some(self, names: list[str], most: int = 3) -> str:
        rest = f" and {len(names) - most} more" if len(names) > most else ""
        return ", ".join(map(self.describe, names[:most])) + rest

    def digest(self) -> str:
        """A checksum of the ops and their edges."""
        ops = sorted((n.name, n.op, *n.input) for n in self.meta.graph_def.node)
        return hashlib.sha256(repr(ops).encode()).hexdigest()[:12]

    def port(self, name: str, key: str) -> Port:
        """The tensor that the flag or the setting `key` names."""
        port = Port.parse(name)
        if port.node not in self.view.nodes:
            raise InputError(
                f"{key}: the graph has no op "
                f"'{port.node}'.{did_you_mean(port.node, self.view.nodes)} inspect-graph lists "
                "likely inputs and outputs."
            )
        return port

    def ports(self, key: str) -> list[Port]:
        """A collection of tensors, ops or variables."""
        if key not in self.meta.collection_def:
            return []
        names = [definition.variable_name for definition in self._parsed(key, VariableDef)]
        return [Port.parse(n) for n in (*self.meta.collection_def[key].node_list.value, *names)]

    def collection(self, key: str) -> list[str]:
        return [port.node for port in self.ports(key)]

    @cached_property
    def variable_definitions(self) -> dict[str, Any]:
        """The VariableDef of each variable that is in a collection."""
        keys = (_KEYS.TRAINABLE_VARIABLES, _KEYS.LOCAL_VARIABLES, _KEYS.GLOBAL_VARIABLES)
        found = (definition for key in keys for definition in self._parsed(key, VariableDef))
        return {Port.parse(definition.variable_name).node: definition for definition in found}

    @cached_property
    def variables(self) -> dict[str, VariableSpec]:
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
        """The graph's own optimisers by name, each with the ops that change a weight."""
        found = defaultdict(list)
        for name, node in self.view.nodes.items():
            scope = _UPDATE_SCOPE.match(name)
            if APPLIES.fullmatch(node.op) or (scope and self.view.written_by(name)):
                found[scope[1] if scope else node.op].append(name)
        return dict(found)

    @cached_property
    def steps(self) -> set[str]:
        """The variables that count updates, whatever they are called."""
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
        """The frames of loops built with `back_prop=False`, which the ops do not show."""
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
        stored = self.meta.collection_def
        try:
            yield from map(
                message.FromString, stored[key].bytes_list.value if key in stored else ()
            )
        except DecodeError:
            return
