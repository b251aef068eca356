"""A `Session.run` that is optimised once, ahead of its first call."""

from collections.abc import Callable
from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tensorflow.python.client.session import _FetchHandler


def prepared(session: tf.Session, fetches: Any) -> Callable[[], Any]:
    """Each call gives `session.run(fetches)`.

    `Session.make_callable` would look the fetches up by name in every call, and would optimise
    the graph in the first, which would then seem to have waited for its input.
    """
    handler = _FetchHandler(session.graph, fetches, {})
    run = session._make_callable_from_options(
        CallableOptions(
            fetch=[tensor.name for tensor in handler.fetches()],
            target=[op.name for op in handler.targets()],
        )
    )
    return lambda: handler.build_results(session, run())
