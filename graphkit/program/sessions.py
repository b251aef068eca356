"""A program's sessions, each of which runs a copy of its graph that suits this machine.

In the copy, ops are on devices that exist, and avoid CPU kernels that are lacking, faulty or slow.
Every op keeps its name, and names are all that TensorFlow takes from feeds and fetches. So the
program's own graph stays as it was written, and that is what its savers and exports store.
"""

import threading
from contextlib import AbstractContextManager
from functools import partial

import tensorflow.compat.v1 as tf

from graphkit.graphdef.cpu_kernels import CPU_RULES
from graphkit.graphdef.mixed_precision import MIXED_PRECISION_RULES
from graphkit.graphdef.substitution import substituted
from graphkit.program.collectives import NCCL_OPS, without_nccl
from graphkit.program.placement import Placement, fit_to_machine, fit_visible_gpus
from graphkit.program.settings import Settings
from graphkit.tf_private import BareGraph, default_session_config, diverted_sessions

#: A larger constant is copied by itself, as one GraphDef holds at most 2 GB.
_LARGE_CONSTANT_BYTES = 2**24


class _Copy:
    """The graph that one session runs in place of the program's `graph`, and its config."""

    def __init__(self, settings: Settings, graph: tf.Graph, config: tf.ConfigProto | None) -> None:
        self.bare, self.config = BareGraph(graph), _config(config, settings)
        self._graph, self._lock = graph, threading.Lock()
        self._version = self._copied = 0
        self._placement: Placement | None = None
        self._on_gpu = MIXED_PRECISION_RULES if settings.mixed_precision else ()
        self._on_cpu = (*self._on_gpu, *CPU_RULES)

    def update(self, session: tf.Session) -> None:
        """Copy the ops that the program has built since the last call."""
        if self._version == self._graph.version:
            return
        with self._lock, self.bare.original_unchanged():
            self._placement = self._placement or Placement.of_session(session)
            version, ops = self._graph.version, self._graph.get_operations()[self._copied :]
            nodes = []
            for op in ops:
                device, is_on_gpu = self._placement.of(op.device)
                if op.type in NCCL_OPS:
                    made = [without_nccl(op, ops, self._placement)]
                else:
                    made = substituted(op, self._on_gpu if is_on_gpu else self._on_cpu)
                for node in made:
                    node.device = device
                    if not node.input and node.ByteSize() > _LARGE_CONSTANT_BYTES:
                        self.bare.add([node])
                    else:
                        nodes.append(node)
            self.bare.add(nodes)
            self._version, self._copied = version, self._copied + len(ops)


def adapted(settings: Settings) -> AbstractContextManager[None]:
    """Return a context in which each new session runs such a copy."""
    return diverted_sessions(partial(_Copy, settings))


def _config(given: tf.ConfigProto | None, settings: Settings) -> tf.ConfigProto:
    """Return a changed copy of the config that the program gave a session, if it gave one."""
    fit_visible_gpus()
    config = tf.ConfigProto()
    config.CopyFrom(default_session_config() if given is None else given)
    fit_to_machine(config)
    if settings.xla:
        config.graph_options.optimizer_options.global_jit_level = tf.OptimizerOptions.ON_1
    return config
