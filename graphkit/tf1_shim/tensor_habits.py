"""How tensors and shapes behaved in 1.15 towards Python and NumPy.

Today's TensorFlow and Keras rely on the new ways, so the old ones apply only to other callers.
"""

import sys
from types import FrameType
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

_CURRENT = {"tensorflow", "tensorflow_estimator", "tf_keras", "tf_slim", "keras", "graphkit"}
_OLD_LIBRARIES = f"{__package__}.old_libraries"
_as_array, _is_true = tf.Tensor.__array__, tf.Dimension.__bool__
_shapes_equal = tf.TensorShape.__eq__


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_numpy(frame: FrameType) -> bool:
    """Return whether `frame` is NumPy's, or that of a stand-in around one of its functions."""
    return _package(frame) == "numpy" or frame.f_globals.get("__package__") == _OLD_LIBRARIES


def _as_element(tensor: tf.Tensor, *arguments: Any, **named: Any) -> np.ndarray:
    """Let NumPy take tensors in a list for objects, so that `np.prod([height, width])` works.

    A function such as `np.mean` that is given a tensor itself still fails, as it did.
    """
    caller = sys._getframe(1)
    while _is_numpy(caller) and caller.f_back:
        if any(value is tensor for value in caller.f_locals.values()):
            return _as_array(tensor, *arguments, **named)
        caller = caller.f_back
    if _package(caller) in _CURRENT:
        return _as_array(tensor, *arguments, **named)
    holder = np.empty((), object)
    holder[()] = tensor
    return holder


def _dimension_is_true(dimension: tf.Dimension) -> bool:
    """Every dimension was true, even an unknown one."""
    return _package(sys._getframe(1)) not in _CURRENT or _is_true(dimension)


def _compare(shape: tf.TensorShape, other: Any, caller: FrameType) -> Any:
    """Two unknown dimensions were not equal, which decides if a block gets a projection, say."""
    equal = _shapes_equal(shape, other)
    if equal is not True or shape is other or shape.rank is None or _package(caller) in _CURRENT:
        return equal
    return shape.is_fully_defined()


def _equal(shape: tf.TensorShape, other: Any) -> Any:
    return _compare(shape, other, sys._getframe(1))


def _unequal(shape: tf.TensorShape, other: Any) -> Any:
    equal = _compare(shape, other, sys._getframe(1))
    return equal if equal is NotImplemented else not equal


def tensor_habits(whole_program: bool) -> list[tuple[Any, dict[str, Any]]]:
    """Return classes, each with the methods to replace in it.

    A traced function keeps today's view of unknown dimensions, because graphkit may leave the size
    of its batch open where its author's program did not.
    """
    habits: list[tuple[Any, dict[str, Any]]] = [(tf.Tensor, {"__array__": _as_element})]
    if whole_program:
        habits.append((tf.Dimension, {"__bool__": _dimension_is_true}))
        habits.append((tf.TensorShape, {"__eq__": _equal, "__ne__": _unequal}))
    return habits
