"""Sessions that run another graph than the one they show."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

import tensorflow.compat.v1 as tf
from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.client.session import BaseSession
from tensorflow.python.framework import c_api_util
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph

_extend = BaseSession._extend_graph


class BareGraph:
    """A graph that a session can run but Python cannot read, with the functions of `original`.

    It takes NodeDefs in batches. That is several times quicker than `tf.import_graph_def`, which
    makes a Python object for each op. `edit` may change the copy of each FunctionDef.
    """

    def __init__(self, original: tf.Graph, edit: Callable[[Any], None]) -> None:
        self.graph, self._original, self._edit = tf.Graph(), original, edit
        self._ops: dict[str, Any] = {}
        self._position, self._functions = 0, set[str]()

    def original_unchanged(self) -> AbstractContextManager[None]:
        """Return a context during which other threads wait before they add to the original."""
        return self._original._session_run_lock()

    def add(self, nodes: Sequence[tf.NodeDef]) -> None:
        """Add `nodes`, whose inputs are each other or nodes that were added before."""
        definition = tf.GraphDef(node=nodes, versions=self._original.graph_def_versions)
        for name in self._original._functions.keys() - self._functions:
            function = self._original._functions[name]
            definition.library.function.append(function.cached_definition)
            with self._original.as_default():
                self._edit(definition.library.function[-1])
            if gradient := getattr(function, "grad_func_name", None):
                definition.library.gradient.add(function_name=name, gradient_func=gradient)
            self._functions.add(name)
        scoped = c_api_util.ScopedTFImportGraphDefOptions()
        c_api.TF_ImportGraphDefOptionsSetValidateColocationConstraints(scoped.options, False)
        self._list_ops()
        for source in {name for node in nodes for name in node.input} if self._ops else ():
            name, _, index = source.removeprefix("^").partition(":")
            if name in self._ops and source.startswith("^"):
                c_api.TF_ImportGraphDefOptionsRemapControlDependency(
                    scoped.options, name, self._ops[name]
                )
            elif name in self._ops:
                output = c_api_util.tf_output(self._ops[name], int(index or 0))
                c_api.TF_ImportGraphDefOptionsAddInputMapping(
                    scoped.options, name, output.index, output
                )
        with (
            self.graph._c_graph.get() as graph,
            c_api_util.tf_buffer(definition.SerializeToString()) as serialized,
        ):
            results = c_api.TF_GraphImportGraphDefWithResults(graph, serialized, scoped.options)
            c_api.TF_DeleteImportGraphDefResults(results)

    def _list_ops(self) -> None:
        """Look up the ops that were added so far. Only a later batch needs them."""
        with self.graph._c_graph.get() as graph:
            op, position = c_api.TF_GraphNextOperation(graph, self._position)
            while op is not None:
                self._ops[c_api.TF_OperationName(op)], self._position = op, position
                op, position = c_api.TF_GraphNextOperation(graph, position)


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
