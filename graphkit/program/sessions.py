"""A program's sessions, each of which runs a copy of its graph that suits this machine.

In the copy, ops are on devices that exist, besides what `kernels.sessions` changes for any graph.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial

import tensorflow.compat.v1 as tf

from graphkit.graphdef.mixed_precision import MIXED_PRECISION_RULES
from graphkit.kernels.rules import Rewriters
from graphkit.kernels.sessions import Copy
from graphkit.program.collectives import NCCL_OPS, without_nccl
from graphkit.program.placement import Placement, fit_to_machine, fit_visible_gpus
from graphkit.program.settings import Settings
from graphkit.tf_private import default_session_config
from graphkit.tf_private.sessions import diverted_sessions


class _Copy(Copy):
    """The graph that one session runs in place of the program's `graph`, and its config."""

    _placement: Placement | None = None

    def __init__(self, settings: Settings, graph: tf.Graph, config: tf.ConfigProto | None) -> None:
        first = MIXED_PRECISION_RULES if settings.mixed_precision else ()
        super().__init__(graph, _config(config, settings), Rewriters(self._is_on_gpu, first))

    def update(self, session: tf.Session) -> None:
        self._placement = self._placement or Placement.of_session(session)
        super().update(session)

    def nodes_of(self, ops: Sequence[tf.Operation]) -> list[tf.NodeDef]:
        assert self._placement
        nodes = []
        for op in ops:
            is_nccl = op.type in NCCL_OPS
            made = [without_nccl(op, ops, self._placement)] if is_nccl else super().nodes_of([op])
            for node in made:
                node.device = self._placement.of(op.device)[0]
            nodes += made
        return nodes

    def _is_on_gpu(self, device: str) -> bool:
        assert self._placement
        return self._placement.of(device)[1]


def adapted(settings: Settings) -> AbstractContextManager[None]:
    """Return a context in which each new session runs such a copy."""
    return diverted_sessions(partial(_Copy, settings))


def _config(given: tf.ConfigProto | None, settings: Settings) -> tf.ConfigProto:
    """Return a changed copy of the config that the program gave a session, if it gave one."""
    fit_visible_gpus()
    config = tf.ConfigProto()
    config.CopyFrom(default_session_config() if given is None else given)
    fit_to_machine(config)
    # Grappler does the work of this older pass, which would keep every slot's initial value.
    if not config.graph_options.rewrite_options.disable_meta_optimizer:
        config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
    if settings.xla:
        config.graph_options.optimizer_options.global_jit_level = tf.OptimizerOptions.ON_1
    return config
