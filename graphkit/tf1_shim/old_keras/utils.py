"""Helpers of `keras.utils`, `keras.preprocessing` and `Sequential` that tf-keras dropped."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import h5py
import numpy as np
import tensorflow.compat.v1 as tf
from tf_keras.api._v1 import keras
from tf_keras.src.preprocessing import image
from tf_keras.src.utils import conv_utils

from graphkit.tf1_shim.overlay import added, replaced


@contextmanager
def lost_methods() -> Iterator[None]:
    """Within the block, `Sequential` predicts classes, and pictures shift along the named axis."""

    def transform(*arguments: Any, **named: Any) -> np.ndarray:
        # tf-keras's own exchanges the axes, so that `width_shift_range` moves pictures vertically.
        module = importlib.import_module("keras_preprocessing.image")
        return module.apply_affine_transform(*arguments, **named)

    methods = {"predict_classes": _predict_classes, "predict_proba": _predict_proba}
    with added(keras.Sequential, methods), replaced(image, {"apply_affine_transform": transform}):
        yield


def _predict_proba(model: Any, x: Any, batch_size: int = 32, verbose: int = 0) -> np.ndarray:
    return model.predict(x, batch_size=batch_size, verbose=verbose)


def _predict_classes(model: Any, x: Any, batch_size: int = 32, verbose: int = 0) -> np.ndarray:
    """Return the index of the highest score, or for a single score whether it is above 0.5."""
    scores = _predict_proba(model, x, batch_size, verbose)
    return scores.argmax(-1) if scores.shape[-1] > 1 else (scores > 0.5).astype("int32")


def multi_gpu_model(
    model: Any,
    gpus: int | Sequence[int] | None = None,
    cpu_merge: bool = True,
    cpu_relocation: bool = False,
) -> Any:
    """Return a model that gives each GPU a share of the batch. The last takes any remainder."""
    gpus = len(tf.config.get_visible_devices("GPU")) if gpus is None else gpus
    indices = list(range(gpus) if isinstance(gpus, int) else gpus)
    if len(indices) < 2:
        raise ValueError(f"multi_gpu_model needs at least two GPUs, but gpus is {gpus}.")
    if cpu_relocation:
        with tf.device("/cpu:0"):
            model = keras.models.clone_model(model)
    towers = []
    for position, index in enumerate(indices):
        with tf.device(f"/gpu:{index}"), tf.name_scope(f"replica_{index}"):
            share = {"position": position, "count": len(indices)}
            inputs = [keras.layers.Lambda(_share, arguments=share)(x) for x in model.inputs]
            towers.append(tf.nest.flatten(model(inputs)))
    names = model.output_names
    if len(set(names)) < len(names):
        names = [f"{name}_{names[: index + 1].count(name)}" for index, name in enumerate(names)]
    with tf.device("/cpu:0") if cpu_merge else nullcontext():
        outputs = [
            keras.layers.concatenate(parts, axis=0, name=name)
            for name, *parts in zip(names, *towers, strict=True)
        ]
    return keras.Model(model.inputs, outputs)


def _share(batch: tf.Tensor, position: int, count: int) -> tf.Tensor:
    size = tf.shape(batch)[0] // count
    return batch[position * size : None if position == count - 1 else (position + 1) * size]


class HDF5Matrix:
    """The rows `start` to `end` of a dataset in an HDF5 file, read only when they are indexed."""

    def __init__(
        self,
        datapath: Any,
        dataset: str,
        start: int = 0,
        end: int | None = None,
        normalizer: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self.data = h5py.File(datapath, "r")[dataset]
        self.start, self.end = start, len(self.data) if end is None else end
        self.normalizer = normalizer
        first = self[:1]
        self.shape, self.dtype = (len(self), *first.shape[1:]), first.dtype
        self.ndim, self.size = len(self.shape), int(np.prod(self.shape))

    def __len__(self) -> int:
        return self.end - self.start

    def __getitem__(self, key: Any) -> np.ndarray:
        rows = np.arange(self.start, self.end)[key]
        # h5py reads rows only in rising order.
        unique, back = np.unique(rows, return_inverse=True)
        values = self.data[unique][back.reshape(rows.shape)]
        return self.normalizer(values) if self.normalizer else values


def convert_kernel(kernel: Any) -> np.ndarray:
    """Mirror a [..., in, out] convolution kernel, from Theano's convention or to it."""
    return np.flip(kernel, tuple(range(np.ndim(kernel) - 2))).copy()


def convert_all_kernels_in_model(model: Any) -> None:
    for layer in model.layers:
        if type(layer).__name__ in ("Conv1D", "Conv2D", "Conv3D", "Conv2DTranspose"):
            mirrored = convert_kernel(keras.backend.get_value(layer.kernel))
            keras.backend.set_value(layer.kernel, mirrored)


def deconv_length(
    dim_size: Any,
    stride_size: int,
    kernel_size: int,
    padding: str,
    output_padding: int | None = None,
    dilation: int = 1,
) -> Any:
    """Return the length of a transposed convolution's output along one axis."""
    return conv_utils.deconv_output_length(
        dim_size, kernel_size, padding, output_padding, stride_size, dilation
    )
