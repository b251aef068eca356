"""The names of standalone Keras's `keras.backend` that tf-keras lost, or gave another meaning."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse
import tensorflow.compat.v1 as tf
from tf_keras.src import backend
from tf_keras.src.utils import conv_utils, generic_utils

from graphkit.tf1_shim.old_keras.arguments import DATA_FORMATS
from graphkit.tf1_shim.old_keras.patching import state
from graphkit.tf1_shim.overlay import replaced


class Function(backend.GraphExecutionFunction):
    """`K.function`: it takes one value for each input, and returns a list of arrays."""

    def __init__(self, inputs: Any, outputs: Any, updates: Any = None, **named: Any) -> None:
        self._placeholders = tf.nest.flatten(inputs)
        self._only_updates = isinstance(outputs, list | tuple) and not outputs
        outputs = list(outputs) if isinstance(outputs, tuple) else outputs
        outputs = [tf.constant(0)] if self._only_updates else outputs
        super().__init__(inputs, outputs, updates, **named)

    def __call__(self, inputs: Any) -> Any:
        # The base class would take the items of a nested list for separate inputs.
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        outputs = super().__call__(list(map(_feedable, self._placeholders, values)))
        return [] if self._only_updates else outputs


def function(inputs: Any, outputs: Any, updates: Any = None, **named: Any) -> Function:
    return Function(inputs, outputs, updates, **named)


def _feedable(placeholder: Any, value: Any) -> Any:
    """Return `value` as an array, or for a sparse `placeholder` as indices, values and shape."""
    if isinstance(value, np.ndarray) and isinstance(placeholder, tf.Tensor):
        return value
    if isinstance(placeholder, tf.SparseTensor) and not isinstance(value, tuple):
        matrix = scipy.sparse.coo_matrix(value)
        return np.stack([matrix.row, matrix.col], 1), matrix.data, np.array(matrix.shape)
    if scipy.sparse.issparse(value):
        return value.toarray()
    if value is None or tf.is_tensor(value) or isinstance(placeholder, tf.SparseTensor):
        return value
    return np.asarray(value)


def ctc_decode(y_pred: tf.Tensor, input_length: Any, *rest: Any, **named: Any) -> Any:
    """Return the labels of each best path, padded with -1 to the longest, and their scores."""
    paths, scores = backend.ctc_decode(y_pred, input_length, *rest, **named)
    return [path[:, : tf.reduce_max(tf.count_nonzero(path + 1, 1))] for path in paths], scores


def transpose_shape(shape: Sequence[Any], target_format: str, spatial_axes: Sequence[int]) -> Any:
    """Return a channels-last `shape` in the order of `target_format`."""
    if conv_utils.normalize_data_format(target_format) == "channels_last":
        return shape
    moved = [*shape[: spatial_axes[0]], shape[-1], *(shape[axis] for axis in spatial_axes)]
    return moved if isinstance(shape, list) else tuple(moved)


def image_dim_ordering() -> str:
    return "th" if backend.image_data_format() == "channels_first" else "tf"


def set_image_dim_ordering(dim_ordering: str) -> None:
    backend.set_image_data_format(DATA_FORMATS.get(dim_ordering, dim_ordering))


LOST_NAMES: dict[str, Any] = {
    "np": np,
    "_BACKEND": "tensorflow",
    "Function": Function,
    "function": function,
    "ctc_decode": ctc_decode,
    "slice": lambda x, start, size: tf.slice(x, start, size),
    "is_tensor": tf.is_tensor,
    "get_variable_shape": backend.int_shape,
    "normalize_data_format": conv_utils.normalize_data_format,
    "transpose_shape": transpose_shape,
    "has_arg": generic_utils.has_arg,
    "image_dim_ordering": image_dim_ordering,
    "set_image_dim_ordering": set_image_dim_ordering,
}


class _Sessions:
    """Where tf-keras keeps its session. Standalone Keras has one for all threads, not one each."""

    def __init__(self) -> None:
        self._shared, self._local = None, threading.local()

    @property
    def session(self) -> Any:
        return self._shared if state.standalone else getattr(self._local, "session", None)

    @session.setter
    def session(self, session: Any) -> None:
        self._shared = self._local.session = session


def clear_session() -> None:
    """Start a new graph and session. The old session stays open, since the program may own it."""
    backend.set_session(None)
    backend.clear_session()


@contextmanager
def one_session() -> Iterator[None]:
    """Within the block, standalone Keras keeps one session, which initialises all variables."""
    sessions, get_session, get_variables = _Sessions(), backend._get_session, backend._get_variables

    def session(inputs: Any = ()) -> tf.Session:
        if state.standalone and sessions.session and not tf.get_default_session():
            return sessions.session
        return get_session(inputs)

    def variables(graph: tf.Graph) -> Any:
        own = get_variables(graph)
        return {*own, *tf.global_variables()} if state.standalone else own

    with replaced(
        backend, {"_SESSION": sessions, "_get_session": session, "_get_variables": variables}
    ):
        yield
