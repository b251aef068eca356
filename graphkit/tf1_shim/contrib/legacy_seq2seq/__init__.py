"""`tf.contrib.legacy_seq2seq`, whose sequences are Python lists with one tensor per step."""

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.contrib.legacy_seq2seq import decoders, losses, models
from graphkit.tf1_shim.overlay import Overlay


def stand_in() -> Overlay:
    files = (decoders, losses, models)
    names = {name: getattr(file, name) for file in files for name in file.PROVIDES}
    return package("legacy_seq2seq", inner=["python.ops.seq2seq"], **names)
