"""`tf.contrib.legacy_seq2seq`."""

from graphkit.tf1_shim.contrib import _sequences
from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


def stand_in() -> Overlay:
    return package(
        "legacy_seq2seq",
        rnn_decoder=_sequences.rnn_decoder,
        sequence_loss_by_example=_sequences.sequence_loss_by_example,
        sequence_loss=_sequences.legacy_sequence_loss,
    )
