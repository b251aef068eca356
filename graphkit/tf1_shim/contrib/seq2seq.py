"""`tf.contrib.seq2seq`."""

from graphkit.tf1_shim.contrib import _sequences
from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


def stand_in() -> Overlay:
    return package("seq2seq", sequence_loss=_sequences.sequence_loss)
