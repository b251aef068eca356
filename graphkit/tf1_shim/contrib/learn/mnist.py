"""The MNIST reader of TensorFlow 1's tutorials. It reads local files and downloads nothing."""

import gzip
import os
from pathlib import Path
from typing import IO, Any

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.contrib.learn.tables import Datasets

DEFAULT_SOURCE_URL = "https://storage.googleapis.com/cvdf-datasets/mnist/"
_FILES = [
    f"{part}-{kind}-ubyte.gz"
    for part in ("train", "t10k")
    for kind in ("images-idx3", "labels-idx1")
]


class DataSet:
    """Images and labels, served in batches that run on from one epoch into the next.

    `images` is uint8 [N, H, W, 1]. With `reshape` they become [N, H * W], and as float32 they lie
    in [0, 1]. As in 1.15, making one seeds NumPy's global generator, from `seed` or the graph's.
    """

    def __init__(
        self,
        images: Any,
        labels: Any,
        fake_data: bool = False,
        one_hot: bool = False,
        dtype: Any = tf.float32,
        reshape: bool = True,
        seed: int | None = None,
    ) -> None:
        of_graph, of_op = tf.get_seed(seed)
        np.random.seed(of_graph if seed is None else of_op)
        dtype = tf.as_dtype(dtype).base_dtype
        if dtype not in (tf.uint8, tf.float32):
            raise TypeError(f"dtype must be uint8 or float32, but got {dtype.name}.")
        if len(images) != len(labels):
            raise ValueError(f"There are {len(images)} images, but {len(labels)} labels.")
        if reshape and not fake_data:
            images = images.reshape(len(images), images.shape[1] * images.shape[2])
        if dtype == tf.float32 and not fake_data:
            images = images.astype(np.float32) * np.float32(1 / 255)
        # Programs reach for these private names, to replace the data or to start an epoch anew.
        self._images, self._labels, self.one_hot = images, labels, one_hot
        self._num_examples = 10000 if fake_data else len(images)
        self._epochs_completed = self._index_in_epoch = 0

    images = property(lambda self: self._images)
    labels = property(lambda self: self._labels)
    num_examples = property(lambda self: self._num_examples)
    epochs_completed = property(lambda self: self._epochs_completed)

    def next_batch(
        self, batch_size: int, fake_data: bool = False, shuffle: bool = True
    ) -> tuple[Any, Any]:
        """Return the next images and labels. `shuffle` reorders the data before each epoch."""
        if fake_data:
            label = [1, *[0] * 9] if self.one_hot else 0
            return [[1] * 784] * batch_size, [label] * batch_size
        if shuffle and not self._epochs_completed and not self._index_in_epoch:
            self._shuffle()
        left = self._num_examples - self._index_in_epoch
        if batch_size <= left:
            return self._take(batch_size)
        old = self._take(left)
        self._epochs_completed, self._index_in_epoch = self._epochs_completed + 1, 0
        if shuffle:
            self._shuffle()
        new = self._take(batch_size - left)
        return np.concatenate([old[0], new[0]]), np.concatenate([old[1], new[1]])

    def _take(self, count: int) -> tuple[Any, Any]:
        rows = slice(self._index_in_epoch, self._index_in_epoch + count)
        self._index_in_epoch = rows.stop
        return self._images[rows], self._labels[rows]

    def _shuffle(self) -> None:
        order = np.random.permutation(self._num_examples)
        self._images, self._labels = self._images[order], self._labels[order]


def read_data_sets(
    train_dir: str,
    fake_data: bool = False,
    one_hot: bool = False,
    dtype: Any = tf.float32,
    reshape: bool = True,
    validation_size: int = 5000,
    seed: int | None = None,
    source_url: str = DEFAULT_SOURCE_URL,
) -> Datasets:
    """Read MNIST's four files in `train_dir`. The first training examples go to validation."""
    if fake_data:
        return Datasets(*(DataSet([], [], True, one_hot, dtype, seed=seed) for _ in range(3)))
    paths = [tf.io.gfile.join(os.fspath(train_dir), name) for name in _FILES]
    if missing := [Path(path).name for path in paths if not tf.gfile.Exists(path)]:
        raise FileNotFoundError(
            f"graphkit does not download MNIST. Fetch {', '.join(missing)} from "
            f"{source_url or DEFAULT_SOURCE_URL} and put the files, still compressed, in "
            f"{Path(train_dir).absolute()}."
        )
    arrays = []
    for path in paths:
        with tf.gfile.GFile(path, "rb") as file:
            is_images = path.endswith("idx3-ubyte.gz")
            arrays.append(extract_images(file) if is_images else extract_labels(file, one_hot))
    images, labels, *test = arrays
    if not 0 <= validation_size <= len(images):
        raise ValueError(
            f"validation_size must be from 0 to {len(images)}, but got {validation_size}."
        )
    cut = validation_size
    parts = [(images[cut:], labels[cut:]), (images[:cut], labels[:cut]), test]
    return Datasets(*(DataSet(x, y, False, one_hot, dtype, reshape, seed) for x, y in parts))


def load_mnist(train_dir: str = "MNIST-data") -> Datasets:
    return read_data_sets(train_dir)


def load_dataset(name: str) -> Datasets:
    if name != "mnist":
        raise NotImplementedError(
            f"load_dataset has only 'mnist', not {name!r}. Read a CSV file of that data with "
            "datasets.base.load_csv_with_header."
        )
    return load_mnist()


def extract_images(f: IO[bytes]) -> np.ndarray:
    """Return uint8 [N, H, W, 1] from an open, gzipped IDX file."""
    return _read_idx(f, rank=3)[..., None]


def extract_labels(f: IO[bytes], one_hot: bool = False, num_classes: int = 10) -> np.ndarray:
    """Return uint8 [N], or float64 [N, num_classes], from an open, gzipped IDX file."""
    labels = _read_idx(f, rank=1)
    return dense_to_one_hot(labels, num_classes) if one_hot else labels


def dense_to_one_hot(labels_dense: np.ndarray, num_classes: int) -> np.ndarray:
    return np.eye(num_classes)[labels_dense.ravel()]


def _read_idx(file: IO[bytes], rank: int) -> np.ndarray:
    """Read the IDX format: 0, 0, 8 for bytes, the rank, big-endian dimensions, and the values."""
    content = gzip.decompress(file.read())
    if content[:4] != bytes([0, 0, 8, rank]):
        raise ValueError(f"{file.name} is not an IDX file of bytes in {rank} dimensions.")
    shape = np.frombuffer(content, ">u4", count=rank, offset=4).tolist()
    return np.frombuffer(content, np.uint8, np.prod(shape), 4 + 4 * rank).reshape(shape)
