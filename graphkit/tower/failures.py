"""Turning TensorFlow's long op errors into a line that names the op and the code that made it."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import tensorflow.compat.v1 as tf

from graphkit.errors import InputError

#: A collection of identity ops on labels that must lie from 0 to 1.
PROBABILITIES = "graphkit_probabilities"

_origins: WeakKeyDictionary[tf.Graph, dict[str, Callable[[str], str]]] = WeakKeyDictionary()


class ModelFailure(InputError):
    """An op of a user's graph rejected its inputs."""


def note_origin(graph: tf.Graph, prefix: str, describe: Callable[[str], str]) -> None:
    """Record that the ops of `graph` whose names start with `prefix` are copies of a user's.

    `describe` turns an op's original name, without the prefix, into the text for messages.
    """
    _origins.setdefault(graph, {})[prefix] = describe


def describe_op(graph: tf.Graph, name: str) -> str:
    """Return an op's or variable's name for a message, with the user's source line if known."""
    origins = _origins.get(graph, {})
    prefix = max(
        (p for p in origins if name.startswith(p)), key=len, default=next(iter(origins), None)
    )
    return name if prefix is None else origins[prefix](name.removeprefix(prefix))


def failed_op(error: tf.errors.OpError) -> str | None:
    """Return the name of the op that raised `error`, or None if the message names none."""
    node = re.search(r"\[\[\{*node ([^\s}\]]+)", error.message)
    return node[1] if node else None


def describe_failure(graph: tf.Graph, error: tf.errors.OpError) -> str:
    """Return " at OP: CAUSE", or ": CAUSE" if the op is unknown, to append to "The model fails".

    This leaves out the stack trace with which TensorFlow's message starts.
    """
    node = failed_op(error)
    place = f" at {describe_op(graph, node)}" if node else ""
    cause = re.split(r"^Node: '.*'$", error.message, flags=re.MULTILINE)[-1]
    return f"{place}: {cause.strip().splitlines()[0]}"


@contextmanager
def explaining_model_errors(graph: tf.Graph, always: bool = False) -> Iterator[None]:
    """Raise ModelFailure if an op rejects its inputs in the block: a fault of the model or data.

    Unless `always`, this applies only if `graph` holds a user's imported model, and TensorFlow's
    error passes through otherwise.
    """
    try:
        yield
    except (
        tf.errors.InvalidArgumentError,
        tf.errors.UnimplementedError,
        tf.errors.NotFoundError,
        tf.errors.UnknownError,
    ) as error:
        if not (always or graph in _origins):
            raise
        advice = "Check the data's shapes and labels."
        if graph in _origins:
            advice += " If the model has a batch size built in, give it as model.batch_size."
        raise ModelFailure(f"The model fails{describe_failure(graph, error)}\n{advice}") from error


@contextmanager
def explaining_missing_gradients(graph: tf.Graph) -> Iterator[None]:
    """Turn TensorFlow's "No gradient defined" in the block into an InputError that names the op."""
    try:
        yield
    except LookupError as error:
        if not (op := re.search(r"No gradient defined for operation ?'(.+?)'", str(error))):
            raise
        raise InputError(
            f"{describe_op(graph, op[1])} has no gradient, yet it lies between a weight and the "
            "loss. Put tf.stop_gradient around it, or name the weights before it in "
            "optimizer.freeze."
        ) from error
