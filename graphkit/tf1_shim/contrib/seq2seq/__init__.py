"""`tf.contrib.seq2seq`.

Programs subclass these classes and import private functions. So names with a leading underscore,
of attributes too, are those of TensorFlow 1.15 and have to stay. So do the scopes, which end up in
the names of variables.
"""

from typing import Any

from tensorflow.python.ops.rnn import _transpose_batch_time
from tf_keras.src.layers.rnn.legacy_cells import _zero_state_tensors

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.contrib.seq2seq import (
    attention,
    attention_wrapper,
    beam_search,
    beam_step,
    beams,
    decoder,
    helpers,
    loss,
    monotonic,
    training_helpers,
)
from graphkit.tf1_shim.overlay import Overlay

_FILES = (
    *(attention, attention_wrapper, beam_search, beam_step, beams, decoder),
    *(helpers, loss, monotonic, training_helpers),
)
_INNER_MODULES = (
    *("attention_wrapper", "basic_decoder", "beam_search_decoder", "beam_search_ops"),
    *("decoder", "helper", "loss"),
)


class _InnerModule(Overlay):
    """A module that refuses patches, since the code here would go on using the original."""

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("__") and getattr(self, name, value) is not value:
            raise NotImplementedError(
                f"graphkit cannot replace {self.__name__}.{name}. Override the method that uses "
                "it in a subclass. For _compute_attention, give AttentionWrapper an attention_fn."
            )
        super().__setattr__(name, value)


def stand_in() -> Overlay:
    top = package(
        "seq2seq",
        inner=[f"python.ops.{name}" for name in _INNER_MODULES],
        _transpose_batch_time=_transpose_batch_time,
        _zero_state_tensors=_zero_state_tensors,
        **{name: getattr(file, name) for file in _FILES for name in file.PROVIDES},
    )
    for name in _INNER_MODULES:
        getattr(top.python.ops, name).__class__ = _InnerModule
    return top
