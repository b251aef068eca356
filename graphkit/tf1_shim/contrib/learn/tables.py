"""`tf.contrib.learn.datasets.base`: small data sets in CSV files."""

import csv
import urllib.request
from typing import Any, NamedTuple

import numpy as np
import tensorflow.compat.v1 as tf


class Dataset(NamedTuple):
    data: Any
    target: Any


class Datasets(NamedTuple):
    train: Any
    validation: Any
    test: Any


def load_csv_with_header(
    filename: str, target_dtype: Any, features_dtype: Any, target_column: int = -1
) -> Dataset:
    """Read a file whose first line starts with the numbers of examples and of features."""
    header, *rows = _rows(filename)
    found = _split(rows, target_dtype, features_dtype, target_column)
    count, width = int(header[0]), int(header[1])
    if len(rows) > count or found.data.shape[1] != width:
        raise ValueError(
            f"The first line of {filename} promises {count} examples of {width} features, but the "
            f"file has the shape {found.data.shape}."
        )
    # Examples that the header counts and the file lacks are zeros, as they were in 1.15.
    lacking = (0, count - len(rows))
    return Dataset(np.pad(found.data, [lacking, (0, 0)]), np.pad(found.target, lacking))


def load_csv_without_header(
    filename: str, target_dtype: Any, features_dtype: Any, target_column: int = -1
) -> Dataset:
    return _split(_rows(filename), target_dtype, features_dtype, target_column)


def maybe_download(filename: str, work_directory: str, source_url: str) -> str:
    """Return the path of `filename` in `work_directory`, after fetching it if it is not there."""
    path = tf.io.gfile.join(work_directory, filename)
    if not tf.gfile.Exists(path):
        tf.gfile.MakeDirs(work_directory)
        tf.gfile.Copy(urllib.request.urlretrieve(source_url)[0], path)
    return path


def _rows(filename: str) -> list[list[str]]:
    with tf.gfile.GFile(filename) as file:
        return list(csv.reader(file))


def _split(rows: list[list[str]], target_dtype: Any, features_dtype: Any, column: int) -> Dataset:
    targets = [row.pop(column) for row in rows]
    return Dataset(np.array(rows, features_dtype), np.array(targets, target_dtype))
