"""`tf.contrib`, put together from tf-slim, tf-keras and `sequences`. It needs the extra `tf1`."""

import importlib
from functools import partial
from types import SimpleNamespace
from typing import Any

import tensorflow.compat.v1 as tf
import tf_slim
from tensorflow.python.framework import smart_cond
from tensorflow.python.util import nest
from tf_keras.api._v1 import keras
from tf_slim.ops import arg_scope, variables

from graphkit.tf1_shim import sequences
from graphkit.tf1_shim.overlay import Overlay

_GONE = "is gone from TensorFlow, and graphkit has no stand-in. Replace it with other ops."
_NETS = (
    *("alexnet", "inception", "inception_v1", "inception_v2", "inception_v3", "overfeat"),
    *("resnet_utils", "resnet_v1", "resnet_v2", "vgg"),
)

# The attribute `tf_slim.layers` is a module inside this package.
_SLIM_LAYERS = importlib.import_module("tf_slim.layers")

LAYERS = keras.__internal__.legacy.layers
CELLS = keras.__internal__.legacy.rnn_cell


class HParams(SimpleNamespace):
    """A minimal stand-in for `tf.contrib.training.HParams`."""

    def values(self) -> dict[str, Any]:
        return dict(vars(self))

    def add_hparam(self, name: str, value: Any) -> None:
        setattr(self, name, value)

    set_hparam = add_hparam

    def override_from_dict(self, values: dict[str, Any]) -> "HParams":
        vars(self).update(values)
        return self


def _module(path: str, /, *bases: Any, **names: Any) -> Overlay:
    """Return the module `tf.contrib{path}`, which holds `names` and the attributes of `bases`.

    `path` is empty or starts with a dot, as ".layers" does. `bases` are modules or overlays.
    """
    return Overlay(f"tf.contrib{path}", *bases, lacking=_GONE, **names)


def contrib() -> Overlay:
    """Return the stand-in for `tf.contrib`, with common inner paths such as `layers.python`."""
    nets = _module(
        ".slim.nets",
        **{net: importlib.import_module(f"tf_slim.nets.{net}") for net in _NETS},
    )
    slim_inside = _module(".slim.python.slim", tf_slim, nets=nets)
    framework_ops = _module(
        ".framework.python.ops", _module("", arg_scope, variables), variables=variables
    )
    rnn = partial(
        _module,
        ".rnn",
        CELLS,
        static_rnn=tf.nn.static_rnn,
        static_bidirectional_rnn=tf.nn.static_bidirectional_rnn,
        stack_bidirectional_dynamic_rnn=sequences.stack_bidirectional_dynamic_rnn,
    )
    return _module(
        "",
        slim=_module(".slim", tf_slim, nets=nets, python=_module(".slim.python", slim=slim_inside)),
        layers=_module(
            ".layers", _SLIM_LAYERS, python=_module(".layers.python", layers=_SLIM_LAYERS)
        ),
        framework=_module(
            ".framework",
            arg_scope,
            variables,
            nest=nest,
            smart_cond=smart_cond.smart_cond,
            is_tensor=tf.is_tensor,
            sort=tf.sort,
            argsort=tf.argsort,
            list_variables=tf.train.list_variables,
            load_variable=tf.train.load_variable,
            init_from_checkpoint=tf.train.init_from_checkpoint,
            python=_module(".framework.python", ops=framework_ops),
        ),
        rnn=rnn(python=_module(".rnn.python", ops=rnn(core_rnn_cell=CELLS, rnn_cell=CELLS))),
        legacy_seq2seq=_module(
            ".legacy_seq2seq",
            rnn_decoder=sequences.rnn_decoder,
            sequence_loss_by_example=sequences.sequence_loss_by_example,
            sequence_loss=sequences.legacy_sequence_loss,
        ),
        seq2seq=_module(".seq2seq", sequence_loss=sequences.sequence_loss),
        losses=tf_slim.losses,
        distributions=_module(".distributions", tf.distributions),
        training=_module(".training", HParams=HParams),
        keras=keras,
    )
