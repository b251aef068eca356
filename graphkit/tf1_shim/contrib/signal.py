"""`tf.contrib.signal`, which moved to `tf.signal`."""

import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay

_MODULES = "mel_ops mfcc_ops reconstruction_ops shape_ops spectral_ops window_ops"


def stand_in() -> Overlay:
    return package("signal", tf.signal, inner=[f"python.ops.{name}" for name in _MODULES.split()])
