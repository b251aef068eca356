"""What layers that users wrote for standalone Keras expect of their base class."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import tensorflow.compat.v1 as tf
from tf_keras.api._v1 import keras
from tf_keras.src.engine.base_layer_v1 import Layer
from tf_keras.src.mixed_precision.policy import Policy

from graphkit.tf1_shim.old_keras.patching import (
    Methods,
    is_users,
    overriding,
    settable,
    state,
    wrapping,
)
from graphkit.tf1_shim.overlay import added, replaced


@contextmanager
def custom_layers() -> Iterator[None]:
    """Within the block, shapes are tuples, and a layer may set its name and its weights."""
    habits: Methods = {
        "__call__": _call,
        "_maybe_build": _build,
        "add_weight": _add_weight,
        "trainable_weights": lambda usual, layer: _Weights(usual(layer), layer._trainable_weights),
        "non_trainable_weights": lambda usual, layer: _Weights(
            usual(layer), layer._non_trainable_weights
        ),
        "input_shape": lambda usual, layer: _single(usual(layer)),
        "output_shape": lambda usual, layer: _single(usual(layer)),
    }
    setters = {
        "name": lambda layer, name: setattr(layer, "_name", name),
        "dtype": lambda layer, dtype: layer._set_dtype_policy(Policy(tf.as_dtype(dtype).name)),
        "trainable_weights": lambda layer, weights: _set_weights(layer, weights, True),
        "non_trainable_weights": lambda layer, weights: _set_weights(layer, weights, False),
    }
    defaults = {"compute_output_shape": lambda layer, input_shape: input_shape}
    lambdas: Methods = {"call": _call_function, "compute_output_shape": _shape_of_function}
    add_update, make_input = Layer.add_update, keras.layers.InputLayer.__init__

    def add_pairs(layer: Any, updates: Any, inputs: Any = None) -> None:
        listed = updates if isinstance(updates, list) else [] if updates is None else [updates]
        add_update(layer, [tf.assign(*u) if isinstance(u, tuple) else u for u in listed])

    def make_shaped_input(layer: Any, *arguments: Any, **named: Any) -> None:
        make_input(layer, *arguments, **named)
        if state.standalone:
            _note_shapes(layer.output)

    with ExitStack() as stack:
        stack.enter_context(wrapping(Layer, habits))
        stack.enter_context(overriding(Layer, defaults | {"get_config": _config}))
        stack.enter_context(settable(Layer, setters))
        stack.enter_context(wrapping(keras.layers.Lambda, lambdas))
        stack.enter_context(replaced(Layer, {"add_update": add_pairs}))
        stack.enter_context(replaced(keras.layers.InputLayer, {"__init__": make_shaped_input}))
        stack.enter_context(added(Layer, {"batch_input_shape": _BATCH_INPUT_SHAPE}))
        yield


_BATCH_INPUT_SHAPE = property(
    lambda layer: layer._batch_input_shape,
    lambda layer, shape: vars(layer).update(_batch_input_shape=shape),
)


class _Weights(list[tf.Variable]):
    """A layer's `weights`, such that what is added to them also reaches the layer's `own` list."""

    def __init__(self, weights: Iterable[tf.Variable] = (), own: Any = None) -> None:
        super().__init__(weights)
        self._own = [] if own is None else own

    def append(self, weight: tf.Variable) -> None:
        self.extend([weight])

    def extend(self, weights: Iterable[tf.Variable]) -> None:
        weights = list(weights)
        super().extend(weights)
        self._own.extend(weights)


def _set_weights(layer: Any, weights: Iterable[tf.Variable], trainable: bool) -> None:
    """Replace the layer's trainable weights, or its others. No weight stays in both lists."""
    weights, names = list(weights), ["_non_trainable_weights", "_trainable_weights"]
    others = [w for w in vars(layer).get(names[not trainable], ()) if w not in weights]
    vars(layer).update({names[trainable]: weights, names[not trainable]: others})


def _single(values: Any) -> Any:
    """Return the only item of a list of one, and anything else as it is."""
    return values[0] if isinstance(values, list) and len(values) == 1 else values


def _shape(tensor: Any) -> tuple[int | None, ...] | None:
    return keras.backend.int_shape(tensor) if tf.is_tensor(tensor) else None


def _shapes(inputs: Any) -> Any:
    """Return the shape of one tensor as a tuple, or those of several as a list of tuples."""
    return _single([_shape(tensor) for tensor in tf.nest.flatten(inputs)])


def _note_shapes(outputs: Any) -> None:
    for output in filter(tf.is_tensor, tf.nest.flatten(outputs)):
        output._keras_shape = _shape(output)


def _build(usual: Any, layer: Any, inputs: Any) -> None:
    """Build a layer. A user's `build` gets tuples of integers, and not `TensorShape`s."""
    if not layer.built and is_users(layer.build):
        if layer.dtype is None:
            layer._set_dtype_policy(Policy(keras.backend.floatx()))
        with tf.init_scope():
            layer.build(_shapes(inputs))
        layer.built = True
    usual(layer, inputs)


def _call(usual: Any, layer: Any, *arguments: Any, **named: Any) -> Any:
    """Call a layer without AutoGraph, and give its outputs the shapes that it declares."""
    outputs = _single(tf.autograph.experimental.do_not_convert(usual)(layer, *arguments, **named))
    is_declared = isinstance(layer, keras.layers.Lambda) and layer._output_shape is not None
    if arguments and (is_declared or is_users(layer.compute_output_shape)):
        _fill_in_shapes(layer, arguments[0], tf.nest.flatten(outputs))
    _note_shapes(outputs)
    return outputs


def _fill_in_shapes(layer: Any, inputs: Any, outputs: list[Any]) -> None:
    """Take from `compute_output_shape` those sizes of `outputs` that TensorFlow does not know.

    Keras built the next layer from that shape alone. Nothing checked it, so one that contradicts
    TensorFlow's is passed over, and so is its batch size.
    """
    shapes = [_shape(output) for output in outputs]
    is_known = all(shape is not None and None not in shape[1:] for shape in shapes)
    if is_known or any(_shape(tensor) is None for tensor in tf.nest.flatten(inputs)):
        return
    declared = layer.compute_output_shape(_shapes(inputs))
    if not isinstance(declared, list | tuple) or not any(
        isinstance(each, list | tuple | tf.TensorShape) for each in declared
    ):
        declared = [declared]
    for output, shape in zip(outputs, declared, strict=False):
        if isinstance(output, tf.Tensor) and (sizes := tf.TensorShape(shape)).rank:
            sizes = tf.TensorShape([None]).concatenate(sizes[1:])
            if output.shape.is_compatible_with(sizes):
                output.set_shape(sizes)


def _add_weight(usual: Any, layer: Any, *arguments: Any, **named: Any) -> tf.Variable:
    """Add a weight. Its shape may come before its name, and its initialiser may take just that."""
    if arguments and isinstance(arguments[0], list | tuple):
        named |= dict(zip(["shape", "name"], arguments, strict=False))
        arguments = ()
    if callable(initializer := named.get("initializer")) and is_users(initializer):
        given = keras.initializers.get(initializer)
        named["initializer"] = lambda shape, dtype=None: given(
            tuple(tf.TensorShape(shape).as_list())
        )
    return usual(layer, *arguments, **named)


def _config(layer: Any) -> dict[str, Any]:
    """Return the base class's configuration, even if a subclass's own arguments are not in it."""
    config = {"name": layer.name, "trainable": layer.trainable, "dtype": layer.dtype}
    if hasattr(layer, "_batch_input_shape"):
        config["batch_input_shape"] = layer._batch_input_shape
    return config


def _call_function(_: Any, layer: Any, inputs: Any, mask: Any = None, training: Any = None) -> Any:
    """Call a `Lambda`'s function. It may make variables, which are then no weights of the model."""
    extras = {"mask": mask} if layer._fn_expects_mask_arg else {}
    if layer._fn_expects_training_arg and training is not None:
        extras["training"] = training
    return layer.function(inputs, **{**layer.arguments, **extras})


def _shape_of_function(usual: Any, layer: Any, input_shape: Any) -> Any:
    """Return a `Lambda`'s output shape. If it declares none, try it on placeholders."""
    if layer._output_shape is not None:
        return usual(layer, input_shape)
    shapes = input_shape if isinstance(input_shape, list) else [input_shape]
    inputs = [keras.backend.placeholder(tf.TensorShape(shape).as_list()) for shape in shapes]
    return tf.nest.map_structure(lambda output: output.shape, layer.call(_single(inputs)))
