"""Keras 1's arguments, which standalone Keras took until 2.3."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

from tf_keras.api._v1 import keras
from tf_keras.src.engine import functional, training

from graphkit.tf1_shim.old_keras.patching import state
from graphkit.tf1_shim.overlay import Overlay, replaced

layers = keras.layers
#: Each table maps an old name to the new one, or to "" if Keras 2 dropped the argument.
_WEIGHTS = {
    "init": "kernel_initializer",
    "W_regularizer": "kernel_regularizer",
    "b_regularizer": "bias_regularizer",
    "W_constraint": "kernel_constraint",
    "b_constraint": "bias_constraint",
    "bias": "use_bias",
}
_ORDER = {"dim_ordering": "data_format"}
_WINDOWS = {"border_mode": "padding", "subsample": "strides", "nb_filter": "filters", **_ORDER}
_RECURRENT = _WEIGHTS | {
    "inner_init": "recurrent_initializer",
    "inner_activation": "recurrent_activation",
    "U_regularizer": "recurrent_regularizer",
    "dropout_W": "dropout",
    "dropout_U": "recurrent_dropout",
    "forget_bias_init": "",
    "consume_less": "",
}
#: By the names of the classes that they apply to.
_OLD_NAMES: dict[str, dict[str, str]] = {
    "Dense": {"output_dim": "units", **_WEIGHTS},
    "Conv1D": {"filter_length": "kernel_size", "subsample_length": "strides"} | _WINDOWS | _WEIGHTS,
    "Conv2D Conv3D": _WINDOWS | _WEIGHTS,
    "Conv2DTranspose": _WINDOWS | _WEIGHTS | {"output_shape": ""},
    "SeparableConv2D": _WINDOWS | _WEIGHTS,
    "ConvLSTM2D": _WINDOWS | _RECURRENT,
    "SimpleRNN GRU LSTM": {"output_dim": "units", **_RECURRENT},
    "MaxPool1D AvgPool1D": {"pool_length": "pool_size", "stride": "strides", **_WINDOWS},
    "MaxPool2D AvgPool2D MaxPool3D AvgPool3D": _WINDOWS,
    "GlobalMaxPool2D GlobalAvgPool2D GlobalMaxPool3D GlobalAvgPool3D": _ORDER,
    "UpSampling2D UpSampling3D ZeroPadding2D ZeroPadding3D Cropping2D Cropping3D": _ORDER,
    "UpSampling1D": {"length": "size"},
    "Dropout GaussianDropout SpatialDropout1D": {"p": "rate"},
    "SpatialDropout2D SpatialDropout3D": {"p": "rate", **_ORDER},
    "GaussianNoise": {"sigma": "stddev"},
    "PReLU": {"init": "alpha_initializer"},
    "BatchNormalization": {"beta_init": "beta_initializer", "gamma_init": "gamma_initializer"},
    "Embedding": {
        "init": "embeddings_initializer",
        "W_regularizer": "embeddings_regularizer",
        "W_constraint": "embeddings_constraint",
        "dropout": "",
    },
}
#: The layers that took each of their kernel's sizes as an argument, with the names of those.
_KERNEL_SIZES = {
    **dict.fromkeys(
        ["Conv2D", "Conv2DTranspose", "SeparableConv2D", "ConvLSTM2D"], ("nb_row", "nb_col")
    ),
    "Conv3D": ("kernel_dim1", "kernel_dim2", "kernel_dim3"),
}
DATA_FORMATS = {"tf": "channels_last", "th": "channels_first", "default": None}


def renamed(named: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """Return the keyword arguments `named`, with the old `names` replaced by the new."""
    for old in named.keys() & names.keys():
        if names[old] in named:
            raise TypeError(f"Both {old} and its newer name, {names[old]}, are given. Give one.")
    return {new: value for old, value in named.items() if (new := names.get(old, old))}


@contextmanager
def keras_1_arguments() -> Iterator[None]:
    """Within the block, standalone Keras's layers and `Model` also take Keras 1's arguments."""
    is_functional = training.is_functional_model_init_params
    ends = {"input": "inputs", "output": "outputs"}
    with ExitStack() as stack:
        for kinds, names in _OLD_NAMES.items():
            for name in kinds.split():
                kind = getattr(layers, name)
                lenient = _accepting(kind.__init__, name, names)
                stack.enter_context(replaced(kind, {"__init__": lenient}))
        lenient = _accepting(functional.Functional.__init__, "Model", ends)
        stack.enter_context(replaced(functional.Functional, {"__init__": lenient}))
        test = {"is_functional_model_init_params": lambda a, k: is_functional(a, renamed(k, ends))}
        stack.enter_context(replaced(training, test))
        yield


def _accepting(usual: Any, name: str, names: Mapping[str, str]) -> Callable[..., None]:
    """Wrap `usual`, the `__init__` of the class called `name`, so that it takes the old `names`."""

    @wraps(usual)
    def initialise(layer: Any, *arguments: Any, **named: Any) -> None:
        if state.standalone:
            if name in _KERNEL_SIZES:
                arguments = _with_one_kernel_size(arguments, named, _KERNEL_SIZES[name])
            _convert_values(name, named)
            named = renamed(named, names)
        usual(layer, *arguments, **named)

    return initialise


def _with_one_kernel_size(
    arguments: tuple[Any, ...], named: dict[str, Any], axes: tuple[str, ...]
) -> tuple[Any, ...]:
    """Move a kernel's separate sizes to `named["kernel_size"]`, and return the other `arguments`.

    `Conv2D(32, 3, 3)` has a 3x3 kernel, and not a stride of 3.
    """
    sizes = [*arguments[1:], *(named[axis] for axis in axes if axis in named)]
    if len(sizes) != len(axes) or not all(isinstance(size, int) for size in sizes):
        return arguments
    for axis in axes:
        named.pop(axis, None)
    named["kernel_size"] = tuple(sizes)
    return arguments[:1]


def _convert_values(name: str, named: dict[str, Any]) -> None:
    """Convert in place those arguments of the layer class `name` that need more than a new name."""
    if "dim_ordering" in named:
        named["dim_ordering"] = DATA_FORMATS.get(named["dim_ordering"], named["dim_ordering"])
    if name == "Conv1D" and "input_dim" in named:
        named["input_shape"] = (named.pop("input_length", None), named.pop("input_dim"))
    if name == "SeparableConv2D" and "init" in named:
        named["depthwise_initializer"] = named["pointwise_initializer"] = named.pop("init")
    if name == "BatchNormalization" and (mode := named.pop("mode", 0)):
        raise TypeError(f"BatchNormalization(mode={mode}) needs Keras 1. Keras 2 had only mode 0.")


def atrous(kind: Any) -> Callable[..., Any]:
    """Return Keras 1's dilated form of the convolution class `kind`."""
    return lambda *sizes, **named: kind(*sizes, **renamed(named, {"atrous_rate": "dilation_rate"}))


class Merge(Overlay):
    """`keras.layers.merge`, which is a module, and until Keras 2.1 was also a function."""

    def __call__(
        self,
        inputs: list[Any],
        mode: Any = "sum",
        concat_axis: int = -1,
        dot_axes: Any = -1,
        output_shape: Any = None,
        name: str | None = None,
    ) -> Any:
        name = name or f"merge_{keras.backend.get_uid('Merge')}"
        if callable(mode):
            return layers.Lambda(mode, output_shape, name=name)(inputs)
        if mode == "concat":
            return layers.concatenate(inputs, concat_axis, name=name)
        if mode == "dot":
            return layers.dot(inputs, dot_axes, name=name)
        kinds = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}
        if mode not in kinds:
            raise NotImplementedError(
                f"merge(mode={mode!r}) is not covered. For 'cos', use "
                "keras.layers.dot(inputs, axes, normalize=True)."
            )
        return getattr(layers, kinds[mode])(name=name)(inputs)


def legacy_get_updates_support(get_updates: Callable[..., Any]) -> Callable[..., Any]:
    """Let an optimiser's `get_updates(loss, params)` also take (params, constraints, loss)."""

    @wraps(get_updates)
    def method(optimizer: Any, *arguments: Any, **named: Any) -> Any:
        if arguments and isinstance(arguments[0], list | tuple):
            loss = named["loss"] if "loss" in named else arguments[2]
            return get_updates(optimizer, loss=loss, params=arguments[0])
        return get_updates(optimizer, *arguments, **named)

    return method


def interfaces() -> Overlay:
    """Return `keras.legacy.interfaces`, whose decorators users put on their own classes."""
    decorators = {
        "dense": "Dense",
        "conv1d": "Conv1D",
        "conv2d": "Conv2D",
        "conv3d": "Conv3D",
        "deconv2d": "Conv2DTranspose",
        "separable_conv2d": "SeparableConv2D",
        "convlstm2d": "ConvLSTM2D",
        "recurrent": "LSTM",
        "embedding": "Embedding",
        "batchnorm": "BatchNormalization",
        "dropout": "Dropout",
        "pooling1d": "MaxPool1D",
        "pooling2d": "MaxPool2D",
        "global_pooling": "GlobalMaxPool2D",
        "upsampling2d": "UpSampling2D",
        "prelu": "PReLU",
    }
    tables = {name: names for kinds, names in _OLD_NAMES.items() for name in kinds.split()}

    def decorator(name: str) -> Callable[..., Any]:
        return lambda usual: _accepting(usual, name, tables[name])

    return Overlay(
        "keras.legacy.interfaces",
        legacy_get_updates_support=legacy_get_updates_support,
        **{f"legacy_{word}_support": decorator(name) for word, name in decorators.items()},
    )
