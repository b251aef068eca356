"""Sessions that run another graph than the one they show."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from graphlib import TopologicalSorter
from typing import Any, Protocol

import tensorflow.compat.v1 as tf
from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.client.session import BaseSession
from tensorflow.python.framework import c_api_util
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph
from tensorflow.python.framework.ops import _reconstruct_sequence_inputs

_LARGE_GRAPH_BYTES = 2**28
_extend = BaseSession._extend_graph


class BareGraph:
    """A graph that a session can run but Python cannot read, with the functions of `original`.

    It takes NodeDefs in batches. That is several times quicker than `tf.import_graph_def`, which
    makes a Python object for each op. `edit` may change the copy of each FunctionDef.
    """

    def __init__(self, original: tf.Graph, edit: Callable[[Any], None]) -> None:
        self.graph, self._original, self._edit = tf.Graph(), original, edit
        self._ops: dict[str, Any] = {}
        self._is_empty, self._functions = True, set[str]()

    def original_unchanged(self) -> AbstractContextManager[None]:
        """Return a context during which other threads wait before they add to the original."""
        return self._original._session_run_lock()

    def add(self, nodes: Sequence[tf.NodeDef]) -> None:
        """Add `nodes`, whose inputs are each other or nodes that were added before."""
        # Importing is the quicker way. But it refuses a name that is the scope of an earlier op's,
        # and a GraphDef holds at most 2 GB.
        at_once = self._is_empty and sum(n.ByteSize() for n in nodes) < _LARGE_GRAPH_BYTES
        definition = tf.GraphDef(
            node=nodes if at_once else (), versions=self._original.graph_def_versions
        )
        for name in self._original._functions.keys() - self._functions:
            function = self._original._functions[name]
            with self._original.as_default():  # or reading it would add it to the eager context
                definition.library.function.append(function.cached_definition)
                self._edit(definition.library.function[-1])
            if gradient := getattr(function, "grad_func_name", None):
                definition.library.gradient.add(function_name=name, gradient_func=gradient)
            self._functions.add(name)
        scoped = c_api_util.ScopedTFImportGraphDefOptions()
        c_api.TF_ImportGraphDefOptionsSetValidateColocationConstraints(scoped.options, False)
        with self.graph._c_graph.get() as graph:
            if at_once or definition.library.function:
                with c_api_util.tf_buffer(definition.SerializeToString()) as text:
                    results = c_api.TF_GraphImportGraphDefWithResults(graph, text, scoped.options)
                c_api.TF_DeleteImportGraphDefResults(results)
            if not at_once:
                self._add_singly(graph, {node.name: node for node in nodes})
        self._is_empty = False

    def _add_singly(self, graph: Any, nodes: Mapping[str, tf.NodeDef]) -> None:
        """Add `nodes` to the C `graph`, each after its inputs, and then close their loops."""

        def node_of(source: str) -> str:
            return source.lstrip("^").partition(":")[0]

        def output(source: str) -> Any:
            index = int(source.partition(":")[2] or 0)
            return c_api_util.tf_output(self._ops[node_of(source)], index)

        if not self._ops:  # a graph that is added in one go never needs this list
            op, position = c_api.TF_GraphNextOperation(graph, 0)
            while op is not None:
                self._ops[c_api.TF_OperationName(op)] = op
                op, position = c_api.TF_GraphNextOperation(graph, position)

        back_edges = {name for name, node in nodes.items() if node.op.endswith("NextIteration")}
        earlier = {
            name: [n for n in map(node_of, node.input) if n not in back_edges]
            for name, node in nodes.items()
        }
        open_inputs = []
        for name in filter(nodes.__contains__, TopologicalSorter(earlier).static_order()):
            node = nodes[name]
            sources = [source for source in node.input if source[0] != "^"]
            if looped := [source for source in sources if node_of(source) in back_edges]:
                # A Merge's other input stands in for now.
                open_inputs += [(name, sources.index(source), source) for source in looped]
                sources = [next(s for s in sources if s not in looped)] * len(sources)
            made = c_api.TF_NewOperation(graph, node.op, name)
            c_api.TF_SetDevice(made, node.device)
            signature = self._original.op_def_for_type(node.op)
            for given in _reconstruct_sequence_inputs(
                signature, [*map(output, sources)], node.attr
            ):
                add = c_api.TF_AddInputList if isinstance(given, list) else c_api.TF_AddInput
                add(made, given)
            for source in node.input[len(sources) :]:
                c_api.TF_AddControlInput(made, output(source).oper)
            for key, value in node.attr.items():
                c_api.TF_SetAttrValueProto(made, key, value.SerializeToString())
            self._ops[name] = c_api.TF_FinishOperation(made)
        for name, index, source in open_inputs:
            target = c_api.TF_Input()
            target.oper, target.index = self._ops[name], index
            c_api.UpdateEdge(graph, output(source), target)


class Diversion(Protocol):
    """What a session is really opened with. `update` is called before each run."""

    bare: BareGraph
    config: tf.ConfigProto

    def update(self, session: tf.Session) -> None: ...


class DivertedSession(tf.Session):
    """A session that shows `graph`, but runs that of its `diversion`.

    Feeds and fetches are matched by name.
    """

    def __init__(self, target: str, graph: tf.Graph, diversion: Diversion) -> None:
        super().__init__(target, diversion.bare.graph, diversion.config)
        self._graph, self._diversion = graph, diversion

    def _extend_graph(self) -> None:
        _extend_diverted(self)


@contextmanager
def diverted_sessions(divert: Callable[[tf.Graph, Any], Diversion]) -> Iterator[None]:
    """Make each plain session that is opened in the block behave as a `DivertedSession`.

    `divert(graph, config)` is given the session's own.
    """
    start, extend = BaseSession.__init__, BaseSession._extend_graph

    def started(session: Any, target: Any = "", graph: Any = None, config: Any = None) -> None:
        if isinstance(session, DivertedSession):
            start(session, target, graph, config)
            return
        graph = tf.get_default_graph() if graph is None else graph
        if not isinstance(graph, tf.Graph) or not isinstance(config, tf.ConfigProto | None):
            start(session, target, graph, config)  # which says what is wrong
        diversion = divert(graph, config)
        start(session, target, diversion.bare.graph, diversion.config)
        session._graph, session._diversion = graph, diversion

    BaseSession.__init__, BaseSession._extend_graph = started, _extend_diverted
    try:
        yield
    finally:
        BaseSession.__init__, BaseSession._extend_graph = start, extend


def _extend_diverted(session: Any) -> None:
    if hasattr(session, "_diversion"):
        session._diversion.update(session)
    _extend(session)


def body_of(function: Any) -> tf.Graph:
    """Return a graph of the ops of a FunctionDef. They have the names of its nodes."""
    return function_def_to_graph(function, include_library_functions=False)
