"""Recording what a user's code does besides building its graph: differentiating, and sessions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.client.session import BaseSession
from tensorflow.python.framework import ops, stack
from tensorflow.python.ops import gradients_util

from graphkit.tf1_shim.overlay import replaced

_WRITES = ("Assign", "Scatter", "ResourceScatter", "Apply", "ResourceApply")
_SPARSE = (tf.SparseTensor, tf.IndexedSlices)


class Differentiation(NamedTuple):
    """One call of `tf.gradients` or of a tape. Each field is a list, and an entry may be None."""

    ys: Sequence[Any]
    xs: Sequence[Any]
    grad_ys: Sequence[Any]
    gradients: Sequence[Any]
    stop_gradients: Sequence[Any] = ()


@contextmanager
def recording_gradients() -> Iterator[list[Differentiation]]:
    """Yield a list that gets an entry each time the block differentiates."""
    calls: list[Differentiation] = []
    helper, tape = gradients_util._GradientsHelper, tf.GradientTape.gradient

    def note(ys: Any, xs: Any, grad_ys: Any, gradients: Any, stops: Any = None) -> Any:
        ys, xs, found = map(tf.nest.flatten, (ys, xs, gradients))
        weights = [None for _ in ys] if grad_ys is None else tf.nest.flatten(grad_ys)
        calls.append(Differentiation(ys, xs, weights, found, tf.nest.flatten(stops or [])))
        return gradients

    def differentiate(ys: Any, xs: Any, grad_ys: Any = None, *rest: Any, **options: Any) -> Any:
        gradients = helper(ys, xs, grad_ys, *rest, **options)
        stops = rest[4] if len(rest) > 4 else options.get("stop_gradients")
        return gradients if options.get("src_graph") else note(ys, xs, grad_ys, gradients, stops)

    def from_tape(
        self: Any, target: Any, sources: Any, output_gradients: Any = None, **options: Any
    ) -> Any:
        gradients = tape(self, target, sources, output_gradients, **options)
        return note(target, sources, output_gradients, gradients)

    with (
        replaced(gradients_util, {"_GradientsHelper": differentiate}),
        replaced(tf.GradientTape, {"gradient": from_tape}),
    ):
        yield calls


class Sessions:
    """The sessions that a user's code ran, and the variables that it set in them.

    A variable counts as set if anything but its own initialiser wrote it last, or if that was fed.
    """

    def __init__(self) -> None:
        self._set: dict[BaseSession, dict[tf.Operation, None]] = {}
        self._values: dict[tf.Operation, np.ndarray] = {}
        #: The writes that have been run.
        self.ran: set[tf.Operation] = set()
        self._run: Callable[..., Any] = BaseSession.run

    def note(self, session: BaseSession, fetches: Any, feeds: Mapping[Any, Any] | None) -> None:
        """Record the writes that `session.run(fetches, feeds)` has just made."""
        graph, known = session.graph, self._set.setdefault(session, {})
        variables = graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES)
        initialisers = {variable.initializer for variable in variables}
        fed = {getattr(key, "name", key) for key in feeds or ()}
        parts = tf.nest.flatten(fetches)
        ends = (graph.as_graph_element(p.values if isinstance(p, _SPARSE) else p) for p in parts)
        pending, seen = [getattr(end, "op", end) for end in ends], set[tf.Operation]()
        while pending:
            if (op := pending.pop()) in seen:
                continue
            seen.add(op)
            pending += [*(t.op for t in op.inputs if t.name not in fed), *op.control_inputs]
            if op.type.startswith(_WRITES) and (variable := op.inputs[0].op).type.startswith("Var"):
                self.ran.add(op)
                self._values.pop(variable, None)
                if op in initialisers and op.inputs[1].name not in fed:
                    known.pop(variable, None)
                else:
                    known[variable] = None

    def read(self, session: BaseSession) -> None:
        """Keep the values of the variables that were set in `session`, which is about to close."""
        if not (wanted := self._set.pop(session, None)):
            return
        every = session.graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES)
        variables = [variable for variable in every if variable.op in wanted]
        values = self._run(session, variables)
        self._values |= {v.op: np.asarray(x) for v, x in zip(variables, values, strict=True)}

    def values(self, graph: tf.Graph) -> dict[str, np.ndarray]:
        """Close the sessions, and return the values set for `graph`'s variables, by name."""
        self.close()
        return {op.name: value for op, value in self._values.items() if op.graph is graph}

    def close(self) -> None:
        for session in list(self._set):
            session.close()


@contextmanager
def recording_sessions() -> Iterator[Sessions]:
    """Yield a record of the block's sessions.

    Afterwards they are closed, and a default session or graph that the block left entered is gone.
    """
    sessions, run, close = Sessions(), BaseSession.run, BaseSession.close

    def noted(session: Any, fetches: Any, feed_dict: Any = None, *rest: Any, **named: Any) -> Any:
        results = run(session, fetches, feed_dict, *rest, **named)
        sessions.note(session, fetches, feed_dict)
        return results

    def closed(session: BaseSession) -> None:
        sessions.read(session)
        close(session)

    with ExitStack() as exits:
        for defaults in (stack._default_session_stack, ops._default_graph_stack):
            exits.enter_context(_restoring(defaults))
        exits.enter_context(replaced(BaseSession, {"run": noted, "close": closed}))
        exits.callback(sessions.close)
        yield sessions


@contextmanager
def _restoring(defaults: Any) -> Iterator[None]:
    """Leave the entries that the block adds to one of TensorFlow's stacks of defaults, if it won't.

    Each is left through the context manager that entered it, because that would otherwise pop
    another entry whenever it is collected.
    """
    enter, entered = defaults.get_controller, list[Any]()

    def noted(default: Any) -> Any:
        entered.append(enter(default))
        return entered[-1]

    with replaced(defaults, {"get_controller": noted}):
        try:
            yield
        finally:
            for controller in reversed(entered):
                if controller.gen.gi_suspended:
                    controller.__exit__(None, None, None)
