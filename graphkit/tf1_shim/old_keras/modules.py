"""The inner modules of standalone Keras, and of `tensorflow.python.keras`, with their old names."""

from functools import partial
from typing import Any

import numpy as np
from tf_keras.api._v1 import keras
from tf_keras.src import initializers
from tf_keras.src.datasets import cifar
from tf_keras.src.engine import node, training_utils_v1
from tf_keras.src.layers.convolutional.base_conv import Conv
from tf_keras.src.layers.merging.base_merge import _Merge
from tf_keras.src.layers.pooling import base_global_pooling2d, base_pooling1d, base_pooling2d
from tf_keras.src.layers.rnn import base_conv_rnn
from tf_keras.src.saving.legacy import hdf5_format, serialization
from tf_keras.src.utils import (
    conv_utils,
    data_utils,
    generic_utils,
    io_utils,
    layer_utils,
    tf_utils,
)

from graphkit.tf1_shim.old_keras import arguments, objectives, saving, scikit_learn, utils
from graphkit.tf1_shim.old_keras.backend import transpose_shape
from graphkit.tf1_shim.overlay import Overlay

_LAYER_MODULES = (
    *("advanced_activations", "convolutional", "convolutional_recurrent", "core", "embeddings"),
    *("local", "noise", "normalization", "pooling", "recurrent", "wrappers", "cudnn_recurrent"),
)
_ENGINE_MODULES = (
    *("base_layer", "input_layer", "topology", "training", "network", "sequential", "saving"),
    "training_utils",
)
_UTILS_MODULES = (
    *("data_utils", "layer_utils", "np_utils", "vis_utils", "io_utils", "generic_utils"),
    *("multi_gpu_utils", "training_utils"),
)
SERIALIZATION = {
    "serialize_keras_object": serialization.serialize_keras_object,
    "deserialize_keras_object": serialization.deserialize_keras_object,
}
#: What `tf.keras.utils` had in 1.15.
LOST_UTILS = {
    "multi_gpu_model": utils.multi_gpu_model,
    "HDF5Matrix": utils.HDF5Matrix,
    "convert_all_kernels_in_model": utils.convert_all_kernels_in_model,
}
WRAPPERS = Overlay("keras.wrappers", scikit_learn=scikit_learn)


def inner_modules(title: str, K: Overlay, models: Overlay) -> dict[str, Overlay]:
    """Return `layers`, `engine`, `utils` and others, given the stand-ins `backend` and `models`.

    `title` names the kind of Keras in errors. The modules inside a package all show all its names.
    """
    module = partial(Overlay, lacking=f"is not in graphkit's {title}.")
    # Programs rely on `from keras.layers import *` for these.
    shared: dict[str, Any] = {"K": K, "np": np, **SERIALIZATION}
    small = {
        "activations": module("keras.activations", keras.activations, **shared),
        "regularizers": module("keras.regularizers", keras.regularizers, **shared),
        "initializers": module(
            "keras.initializers",
            keras.initializers,
            zero=keras.initializers.zeros,
            one=keras.initializers.ones,
            _compute_fans=initializers.initializers._compute_fans,
            **shared,
        ),
        "constraints": module(
            "keras.constraints",
            keras.constraints,
            maxnorm=keras.constraints.MaxNorm,
            nonneg=keras.constraints.NonNeg,
            unitnorm=keras.constraints.UnitNorm,
            **shared,
        ),
    }
    tools, interfaces = _utils(module), arguments.interfaces()
    layers = module("keras.layers", keras.layers, **small, **shared, **_lost_layers())
    vars(layers).update(
        dict.fromkeys(_LAYER_MODULES, layers),
        merge=arguments.Merge("keras.layers.merge", layers),
        conv_utils=tools.conv_utils,
        interfaces=interfaces,
    )
    engine = module("keras.engine", layers, models, saving, hdf5_format, training_utils_v1)
    vars(engine).update(
        dict.fromkeys(_ENGINE_MODULES, engine),
        Network=keras.Model,
        Container=keras.Model,
        Node=node.Node,
        get_source_inputs=layer_utils.get_source_inputs,
        weighted_masked_objective=objectives.weighted_masked_objective,
        make_batches=generic_utils.make_batches,
    )
    return small | {
        "layers": layers,
        "engine": engine,
        "utils": tools,
        "legacy": module("keras.legacy", interfaces=interfaces, layers=layers),
        "datasets": module("keras.datasets", keras.datasets, cifar=cifar),
        "wrappers": WRAPPERS,
    }


def _lost_layers() -> dict[str, Any]:
    layers = keras.layers
    return {
        **dict.fromkeys(["Deconvolution2D", "Deconv2D"], layers.Conv2DTranspose),
        **dict.fromkeys(["Deconvolution3D", "Deconv3D"], layers.Conv3DTranspose),
        **dict.fromkeys(["AtrousConvolution1D", "AtrousConv1D"], arguments.atrous(layers.Conv1D)),
        **dict.fromkeys(["AtrousConvolution2D", "AtrousConv2D"], arguments.atrous(layers.Conv2D)),
        "ConvRNN2D": partial(base_conv_rnn.ConvRNN, 2),
        "_Merge": _Merge,
        "_Conv": Conv,
        "_Pooling1D": base_pooling1d.Pooling1D,
        "_Pooling2D": base_pooling2d.Pooling2D,
        "_GlobalPooling2D": base_global_pooling2d.GlobalPooling2D,
    }


def _utils(module: Any) -> Overlay:
    bases = (keras.utils, generic_utils, layer_utils, data_utils, io_utils)
    tools = module("keras.utils", *bases, **LOST_UTILS, **SERIALIZATION)
    vars(tools).update(
        dict.fromkeys(_UTILS_MODULES, tools),
        __all__=[name for name in dir(keras.utils) if name[0] != "_"]
        + [*LOST_UTILS, *_UTILS_MODULES, "conv_utils", "print_summary"],
        unpack_singleton=lambda values: values[0] if len(values) == 1 else values,
        transpose_shape=transpose_shape,
        tf_utils=tf_utils,
        conv_utils=module(
            "keras.utils.conv_utils",
            conv_utils,
            convert_kernel=utils.convert_kernel,
            deconv_length=utils.deconv_length,
        ),
    )
    return tools
