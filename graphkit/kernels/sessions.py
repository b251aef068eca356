"""Sessions that run a copy of their graph, in which rules have replaced some ops.

Every op keeps its name, and names are all that TensorFlow takes from feeds and fetches. So the
graph itself stays as it was written, and that is what savers, exports and TensorBoard are given.
"""

import threading
from collections.abc import Sequence
from functools import partial

import tensorflow.compat.v1 as tf

from graphkit.kernels.functions import substitute_in
from graphkit.kernels.memory import limit_backward_loops
from graphkit.kernels.rules import Rewriters, is_gpu
from graphkit.tf_private.sessions import BareGraph, DivertedSession


class Copy:
    """The graph that one session runs in place of `graph`, and the session's `config`.

    `rewriters` has the rules for each device.
    """

    def __init__(self, graph: tf.Graph, config: tf.ConfigProto, rewriters: Rewriters) -> None:
        self.config, self.rewriters = config, rewriters
        self.bare = BareGraph(graph, lambda function: substitute_in(function, rewriters.of))
        self._graph, self._lock = graph, threading.Lock()
        self._version = self._copied = 0

    def update(self, session: tf.Session) -> None:
        """Copy the ops that were built since the last call."""
        if self._version == self._graph.version:
            return
        with self._lock, self.bare.original_unchanged():
            version, ops = self._graph.version, self._graph.get_operations()[self._copied :]
            self.bare.add(self.nodes_of(ops))
            self._version, self._copied = version, self._copied + len(ops)

    def nodes_of(self, ops: Sequence[tf.Operation]) -> list[tf.NodeDef]:
        """Return the nodes to run for `ops`."""
        nodes = [node for op in ops for node in self.rewriters.of(op.device).nodes_of(op)]
        if not self.rewriters.is_on_gpu(""):  # a loop may span devices, and has one limit for all
            limit_backward_loops(nodes)
        return nodes


def open_session(graph: tf.Graph, config: tf.ConfigProto, target: str = "") -> tf.Session:
    """Return a session on such a copy. `config` must give its number of GPUs, which may be 0."""
    rewriters = Rewriters(partial(is_gpu, by_default=config.device_count["GPU"] > 0))
    return DivertedSession(target, graph, Copy(graph, config, rewriters))
