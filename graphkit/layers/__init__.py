"""Layers on `get_variable`, channels last. `name` is the scope of a layer's variables."""

from graphkit.layers.convolution import add_bias, conv, conv_transpose, convolve
from graphkit.layers.dense import dense, dropout
from graphkit.layers.normalization import batch_norm, fold_batch_norm
from graphkit.layers.recurrent import lstm
from graphkit.layers.renormalization import RenormLimits, batch_renorm

__all__ = [
    "RenormLimits",
    "add_bias",
    "batch_norm",
    "batch_renorm",
    "conv",
    "conv_transpose",
    "convolve",
    "dense",
    "dropout",
    "fold_batch_norm",
    "lstm",
]
