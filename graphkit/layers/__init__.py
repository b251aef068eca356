"""Layers on `get_variable`, channels last. `name` is the scope of a layer's variables."""

from graphkit.layers.convolution import conv, conv_transpose, convolve
from graphkit.layers.dense import dense, dropout
from graphkit.layers.normalization import batch_norm

__all__ = ["batch_norm", "conv", "conv_transpose", "convolve", "dense", "dropout"]
