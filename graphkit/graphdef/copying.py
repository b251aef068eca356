"""Building a `Program` in the default graph, op by op.

Loops and branches are built anew with TensorFlow 1's own control flow, not imported: gradients
need the Python objects that only building makes, and a pruned loop has lost some of its ops.
"""

import zlib
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit import tf_private
from graphkit.errors import InputError
from graphkit.graphdef.model_graph import CustomGradient
from graphkit.graphdef.nodes import Node, Port
from graphkit.graphdef.ordering import (
    ENTERS,
    EXITS,
    MERGES,
    SWITCHES,
    Branch,
    Nesting,
    is_loop_merge,
    sources,
)
from graphkit.graphdef.portable_noise import PORTABLE_RANDOM_OPS
from graphkit.graphdef.program import Program, input_node
from graphkit.graphdef.stand_ins import ON_VALUES, RANDOM_OPS
from graphkit.kernels.layouts import Attributes, needs_channels_last, with_channels_last
from graphkit.tf_private import CondContext, op_definition, v1_control_flow
from graphkit.tower.control_flow import use_v1_control_flow
from graphkit.tower.failures import note_origin
from graphkit.tower.output import Tensors
from graphkit.tower.sums import distinct_rows, order_matters, ordered_sum

_PRODUCTS = frozenset(["Conv2D", "Conv3D", "Conv2DBackpropInput", "MatMul"])
_OVERRIDE = "_gradient_op_type"
_ITERATIONS_APART = 1_000_003
#: Before this graph version, a placeholder with any unknown size was written as a scalar.
_PARTIAL_SHAPES_SINCE = 22


@dataclass(frozen=True)
class Copy:
    """The tensors that `copy_program` built, with `results` under the program's names for them."""

    results: Tensors
    #: The next value of each variable that the program writes.
    updates: Tensors


def copy_program(
    program: Program,
    inputs: Tensors,
    variables: Mapping[str, tf.Tensor | tf.Variable],
    seed: int | None = None,
    position: tf.Tensor | int = 0,
    compute_dtype: tf.DType = tf.float32,
    portable_noise: bool = False,
) -> Copy:
    """Build `program` in the default graph, under the current name scope.

    `inputs` and `variables` are keyed by the program's names for them. Random ops become stateless
    functions of `seed`, `position` (an integer that differs from batch to batch) and the op's name;
    if `seed` is None they stay stateful. Convolutions and matrix products run in `compute_dtype`.
    With `portable_noise`, the usual random ops become slower ones that every export format has.
    """
    graph = tf.get_default_graph()
    _import_library(program)
    use_v1_control_flow(graph)
    built: dict[str, Any] = {input_node(name): [inputs[name]] for name in program.inputs}
    for name in program.variables:
        variable = variables[name]
        built[name] = [
            variable.handle if name in program.handles else tf.convert_to_tensor(variable)
        ]
    scope = graph.get_name_scope()
    shared = _Shared(
        program, graph, f"{scope}/" if scope else "", seed, compute_dtype, portable_noise
    )
    builder = _Builder(
        shared, (), built, tf.cast(position, tf.int64) if program.random_ops else None
    )
    note_origin(graph, shared.prefix, program.graph.describe)
    with v1_control_flow():
        return Copy(
            {name: builder.tensor(port) for name, port in program.results.items()},
            {name: builder.tensor(Port(writes[-1])) for name, writes in program.writes.items()},
        )


def _import_library(program: Program) -> None:
    """Import the program's functions into the default graph, if it needs them.

    If it uses deprecated ops, the file's graph version is imported too, or they would be refused.
    """
    source, view = program.graph.meta.graph_def, program.graph.view
    definitions = filter(
        None, {node.op: op_definition(node.op) for node in program.nodes.values()}.values()
    )
    versions = tf.get_default_graph().graph_def_versions
    if any(definition.HasField("deprecation") for definition in definitions):
        versions = source.versions
    elif not any(map(view.called_directly_by, program.nodes.values())):
        return
    tf.import_graph_def(tf.GraphDef(versions=versions, library=program.library), name="")


@dataclass
class _Frame:
    """The ops that make up one loop. Each Merge holds a loop variable."""

    enters: list[Node] = field(default_factory=list)
    merges: list[Node] = field(default_factory=list)
    switches: list[Node] = field(default_factory=list)
    exits: list[Node] = field(default_factory=list)
    has_random_ops: bool = False


@dataclass(frozen=True)
class _Shared:
    """What all the `_Builder`s of one `copy_program` call have in common."""

    program: Program
    graph: tf.Graph
    prefix: str
    seed: int | None
    compute_dtype: tf.DType
    portable_noise: bool

    @cached_property
    def frames(self) -> Mapping[Any, _Frame]:
        """The control-flow ops of each while loop, keyed by its `Loop`."""
        nodes, nestings = self.program.nodes, self.program.nestings
        frames: dict[Any, _Frame] = defaultdict(_Frame)
        for name, node in nodes.items():
            if node.op in ENTERS:
                frames[nestings[name][-1]].enters.append(node)
            elif is_loop_merge(nodes, node):
                frames[nestings[name][-1]].merges.append(node)
            elif node.op in SWITCHES and nodes[node.inputs[1].node].op == "LoopCond":
                frames[nestings[name][-1]].switches.append(node)
            elif node.op in EXITS:
                frames[nestings[node.inputs[0].node][-1]].exits.append(node)
            for level in nestings[name] if node.op in RANDOM_OPS else ():
                frames[level].has_random_ops = True
        return frames


class _Builder:
    """A builder of nodes on demand, for the top level or for one loop's condition or body."""

    def __init__(
        self,
        shared: _Shared,
        nesting: Nesting,
        built: MutableMapping[str, Any],
        position: tf.Tensor | None,
        outer: "_Builder | None" = None,
    ) -> None:
        self.shared, self.nesting, self.position, self.outer = shared, nesting, position, outer
        self.nodes, self.nestings = shared.program.nodes, shared.program.nestings
        #: Each node's output tensors; or the op itself if it has none.
        self.own = built
        self.built: Mapping[str, Any] = ChainMap(built, outer.built) if outer else built  # type: ignore[arg-type]
        self.contexts = {nesting: tf_private.control_flow_context(shared.graph)}

    def tensor(self, port: Port) -> tf.Tensor:
        """Return the copy of the tensor `port`, building it and its dependencies if necessary."""
        self._build(port.node)
        return self.built[port.node][port.output]

    def _build(self, root: str) -> None:
        """Build the node called `root`, after any of its dependencies that are not yet built."""
        pending = [root]
        with self.shared.graph.name_scope(self.shared.prefix):
            while pending:
                node = self.nodes[pending[-1]]
                if node.name in self.built:
                    pending.pop()
                elif self.outer and self.nestings[node.name][: len(self.nesting)] != self.nesting:
                    self.outer._build(node.name)
                elif missing := [name for name in self._needs(node) if name not in self.built]:
                    pending += reversed(missing)
                else:
                    self._build_node(node)

    def _needs(self, node: Node) -> list[str]:
        """Return the names of the nodes that must be built before `node`."""
        branches = [b for b in self.nestings[node.name] if isinstance(b, Branch)]
        own = self._frame(node).enters if node.op in EXITS else [node]
        return [*(name for n in own for name in sources(n)), *(b.predicate.node for b in branches)]

    def _frame(self, exit: Node) -> _Frame:
        """Return the loop to which an Exit op belongs."""
        return self.shared.frames[self.nestings[exit.inputs[0].node][-1]]

    def _build_node(self, node: Node) -> None:
        """Build `node` in its control-flow context. For an Exit, build its whole loop."""
        try:
            with self._inside(self.nestings[node.name]):
                if node.op in EXITS:
                    self._build_loop(self._frame(node))
                else:
                    self.own[node.name] = self._make(node)
        except (ValueError, TypeError, IndexError, tf.errors.OpError) as error:
            graph = self.shared.program.graph
            cause = str(error).strip().partition(" for '{{node")[0].partition("\n")[0]
            shapes = [
                str(self.built[p.node][p.output].shape)
                for p in node.inputs[:3]
                if p.node in self.built
            ]
            raise InputError(
                f"{graph.describe(node.name)} of {graph.label} cannot be built on inputs of shape "
                f"{', '.join(shapes) or 'none'}: {cause}. Check the data's shapes and the batch "
                "size."
            ) from error

    def _make(self, node: Node) -> Any:
        """Build a node whose inputs are built. Return its outputs, or the op if it has none."""
        inputs = [self.built[port.node][port.output] for port in node.inputs]
        if node.op in SWITCHES:  # a branch's context adds its own Switch to outside tensors
            return [inputs[0], inputs[0]]
        if node.op in ENTERS:  # a loop's context likewise adds its own Enter
            return inputs
        if node.op in MERGES:
            for index, port in enumerate(node.inputs):
                with self._inside(self.nestings.of(port)):
                    inputs[index] = tf.identity(inputs[index], f"{node.name}/branch")
            return tf.raw_ops.Merge(inputs=inputs, name=node.name)
        awaited = [self.built[name] for name in node.controls]
        with self.shared.graph.control_dependencies(
            [made if isinstance(made, tf.Operation) else made[0].op for made in awaited]
        ):
            return self._make_op(node, inputs)

    def _make_op(self, node: Node, inputs: list[tf.Tensor]) -> Any:
        """Build a node that is not control flow on `inputs`. Return its outputs, or else its op."""
        shared = self.shared
        on_handle = bool(inputs) and inputs[0].dtype == tf.resource
        if node.op in RANDOM_OPS and shared.seed is not None:
            key = shared.seed << 32 | zlib.crc32(node.name.encode())
            with tf.name_scope(node.name):
                if shared.portable_noise and node.op in PORTABLE_RANDOM_OPS:
                    return [PORTABLE_RANDOM_OPS[node.op](node, key, self.position, *inputs)]
                seed = tf.stack([tf.constant(key, tf.int64), self.position])
                return [RANDOM_OPS[node.op](node, seed, *inputs)]
        if node.op in ON_VALUES and not on_handle:
            with tf.name_scope(f"{node.name}/on_value"):
                value = ON_VALUES[node.op](node, *inputs)
            return [tf.identity(value, node.name)]
        if node.op in ("ResourceScatterAdd", "ResourceScatterSub") and on_handle:
            with tf.name_scope(f"{node.name}/distinct"):
                inputs[1:] = distinct_rows(*inputs[1:])
        op = node.op
        attributes = {k: v for k, v in node.proto.attr.items() if not k.startswith("_")}
        if op in ("Identity", "RefIdentity") or (op == "ReadVariableOp" and not on_handle):
            op, attributes = "Identity", {"T": tf.AttrValue(type=inputs[0].dtype.as_datatype_enum)}
        model = shared.program.graph
        if op == "Placeholder" and model.meta.graph_def.versions.producer < _PARTIAL_SHAPES_SINCE:
            shape = tf.TensorShape(model.view.shape(Port(node.name)))
            attributes["shape"] = tf.AttrValue(shape=shape.as_proto())
        if order_matters(op, inputs) and _OVERRIDE not in node.proto.attr:
            with tf.name_scope(f"{node.name}/in_order"):
                inputs = [ordered_sum(inputs[:-1]), inputs[-1]]
            attributes["N"] = tf.AttrValue(i=2)
        is_reduced = op in _PRODUCTS and inputs[-1].dtype == tf.float32 != shared.compute_dtype
        if is_reduced:
            inputs = [
                tf.cast(x, shared.compute_dtype) if x.dtype.is_floating else x for x in inputs
            ]
            attributes["T"] = tf.AttrValue(type=shared.compute_dtype.as_datatype_enum)
        if needs_channels_last(op, attributes) and _OVERRIDE not in node.proto.attr:

            def build(given: Sequence[tf.Tensor], changed: Attributes) -> tf.Tensor:
                name = f"{node.name}/channels_last"
                return tf_private.create_op(shared.graph, op, given, name, changed).outputs[0]

            inputs = [with_channels_last(op, inputs, attributes, build)]
            op, attributes = "Identity", {"T": attributes["T"]}
        made = tf_private.create_op(shared.graph, op, inputs, node.name, attributes)
        if _OVERRIDE in node.proto.attr:
            self._override_gradient(made, node)
        if is_reduced:
            return [tf.cast(made.outputs[0], tf.float32)]
        if shared.program.has_traced_shapes:
            for index, output in enumerate(made.outputs):
                if not output.shape.is_fully_defined():
                    output.set_shape(shared.program.graph.view.shape(Port(node.name, index)))
        return made.outputs or made

    def _override_gradient(self, made: tf.Operation, node: Node) -> None:
        """Give the new op `made` the gradient override that the original `node` had."""
        code, override = self.shared.program.graph.code, node.proto.attr[_OVERRIDE]
        if code and node.name in code.custom_gradients:
            replay = partial(self._replay, code.custom_gradients[node.name])
            tf_private.set_gradient_function(made, replay)
        elif code and (gradient := code.gradients.get(override.s.decode())):
            tf_private.set_gradient_function(made, gradient)
        else:
            tf_private.set_attribute(made, _OVERRIDE, override)

    def _replay(self, gradient: CustomGradient, op: tf.Operation, *given: Any) -> list[Any]:
        """Return the gradient for each input of `op`, from the gradients `given` for its outputs.

        The ops of the `tf.custom_gradient` are copied, and read this copy of the forward pass.
        `given` has one gradient for each output, where None counts as zeros. The result has None
        for an input that gets no gradient.
        """
        model = self.shared.program.graph
        arrived = {
            name: [tf.zeros_like(output) if value is None else tf.convert_to_tensor(value)]
            for name, output, value in zip(gradient.arguments, op.outputs, given, strict=True)
        }
        built = ChainMap(arrived, self.built)  # type: ignore[arg-type]
        pending = [port.node for port in gradient.results if port]
        while pending:
            node = model.view.nodes[pending[-1]]
            if node.name in built:
                pending.pop()
            elif missing := [port.node for port in node.inputs if port.node not in built]:
                pending += missing
            elif node.op in SWITCHES or op_definition(node.op).is_stateful:
                raise InputError(
                    f"A custom gradient needs {model.describe(node.name)}, an op of type "
                    f"{node.op}, which cannot be carried over. Use plain arithmetic there."
                )
            else:
                arrived[node.name] = self._make_op(
                    node, [built[p.node][p.output] for p in node.inputs]
                )
        return [port and built[port.node][port.output] for port in gradient.results]

    def _build_loop(self, frame: _Frame) -> None:
        """Rebuild a loop with `tf.while_loop`, and record its results under its Exits' names."""
        nodes, model = self.nodes, self.shared.program.graph
        nesting = self.nestings[frame.merges[0].name]
        places = {merge.name: index for index, merge in enumerate(frame.merges)}
        ends = [
            sorted(m.inputs, key=lambda p: nodes[p.node].op not in ENTERS) for m in frame.merges
        ]
        starts = [self.tensor(nodes[enter.node].inputs[0]) for enter, _ in ends]
        shapes = [self._invariant(m, start) for m, start in zip(frame.merges, starts, strict=True)]
        if frame.has_random_ops:  # without a counter, each iteration would repeat its numbers
            assert self.position is not None
            starts, shapes = (
                [*starts, self.position * _ITERATIONS_APART],
                [*shapes, tf.TensorShape([])],
            )

        def builder(*values: tf.Tensor) -> _Builder:
            built = {name: [values[index]] for name, index in places.items()}
            built |= {s.name: [values[places[s.inputs[0].node]]] * 2 for s in frame.switches}
            return _Builder(self.shared, nesting, built, values[-1], self)

        def condition(*values: tf.Tensor) -> tf.Tensor:
            return builder(*values).tensor(nodes[frame.switches[0].inputs[1].node].inputs[0])

        def iterate(*values: tf.Tensor) -> list[tf.Tensor]:
            inner = builder(*values)
            results = [tf.identity(inner.tensor(nodes[back.node].inputs[0])) for _, back in ends]
            for result, shape in zip(results, shapes, strict=False):
                result.set_shape(shape)
            return [*results, *(counter + 1 for counter in values[len(results) :])]

        name = nesting[-1][0]
        finals = tf.while_loop(
            condition,
            iterate,
            starts,
            shapes,
            parallel_iterations=frame.enters[0].attribute("parallel_iterations").i,
            back_prop=name not in model.loops_without_gradient,
            return_same_structure=True,
            name="loop",
        )
        for exit in frame.exits:
            merge = nodes[exit.inputs[0].node].inputs[0].node
            self.own[exit.name] = [tf.identity(finals[places[merge]], exit.name)]

    def _invariant(self, merge: Node, start: tf.Tensor) -> tf.TensorShape:
        """Return the shape invariant of the loop variable `merge`, whose first value is `start`.

        If the file records no shape, only the rank is fixed.
        """
        if "_output_shapes" in merge.proto.attr:
            recorded = tf.TensorShape(self.shared.program.graph.view.shape(Port(merge.name)))
            return recorded.most_specific_compatible_shape(start.shape)
        return tf.TensorShape(None if start.shape.rank is None else [None] * start.shape.rank)

    @contextmanager
    def _inside(self, nesting: Nesting) -> Iterator[None]:
        """Make the control-flow context of `nesting` the graph's current one for the block."""
        graph = self.shared.graph
        before = tf_private.control_flow_context(graph)
        tf_private.set_control_flow_context(graph, self._context(nesting))
        try:
            yield
        finally:
            tf_private.set_control_flow_context(graph, before)

    def _context(self, nesting: Nesting) -> Any:
        """Return the control-flow context of `nesting`, making a branch's on first use.

        That is TensorFlow's CondContext or WhileContext for the innermost branch or loop, or None
        outside any.
        """
        if nesting not in self.contexts:
            *around, branch = nesting
            assert isinstance(branch, Branch)
            with self._inside(tuple(around)), tf.name_scope("cond"):
                predicate = tf.identity(self.tensor(branch.predicate), "pred_id")
                pivot = tf.raw_ops.Switch(data=predicate, pred=predicate)[branch.taken]
                self.contexts[nesting] = CondContext(predicate, tf.identity(pivot), branch.taken)
        return self.contexts[nesting]
