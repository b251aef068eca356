"""Writing weights as h5, npz or a checkpoint, and comparing the file with its source."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.errors import InputError, RunError, name_some
from graphkit.export.inference import cpu_session
from graphkit.runtime import tensorflow_writing
from graphkit.weights.base import Weights, pieces
from graphkit.weights.hdf5 import write_h5
from graphkit.weights.locate import part
from graphkit.weights.npz import write_npz
from graphkit.weights.reader import open_weights


def write_weights(weights: Weights, format: str, path: Path) -> None:
    """Write `weights`, with their record if any, to `path` in the format "h5", "npz" or "ckpt"."""
    if weights.record:
        roles = {name: entry.role for name, entry in weights.entries.items()}
        record = weights.record.model_copy(update={"roles": roles, "best": None})
        weights = replace(weights, record=record)
    if format == "ckpt":
        with tensorflow_writing(path):
            _write_checkpoint(weights, path)
        return
    if odd := [f"{n} ({e.dtype})" for n, e in weights.entries.items() if not _is_plain(e.dtype)]:
        raise InputError(
            f"{format} cannot hold {name_some(odd, 3)}. Use --format ckpt, or --exclude."
        )
    (write_h5 if format == "h5" else write_npz)(weights, path)


def verify_weights(
    path: Path, source: Weights, dtypes: Mapping[str, str]
) -> tuple[float, list[str]]:
    """Raise RunError unless the file at `path` holds `source`, cast to `dtypes`, bit for bit.

    Return the largest absolute change that the cast made, and the names of the variables that hold
    NaN or infinity. `dtypes` maps each variable's name to the name of its dtype in the file, such
    as "float16".
    """
    stored = open_weights(path)
    if stored.keys() != source.keys() or (stored.record is None) != (source.record is None):
        names = name_some(sorted(stored.keys() ^ source.keys())) or "its record"
        raise RunError(f"The export differs from its source in {names}, so it was not kept.")
    differences = {
        name: _difference(name, stored[name], source[name], dtypes[name]) for name in source
    }
    largest = max(difference for difference, _ in differences.values())
    return largest, [name for name, (_, finite) in differences.items() if not finite]


def _difference(
    name: str, stored: np.ndarray, source: np.ndarray, dtype: str
) -> tuple[float, bool]:
    """Raise RunError unless the variable `stored` equals `source`, cast to `dtype`, bit for bit.

    Return the largest change that the cast made to a finite value, and whether all values are
    finite.
    """
    different = RunError(f"{name} does not read back as it was written, so nothing was kept.")
    if stored.shape != source.shape:
        raise different
    if source.dtype.hasobject:
        if stored.tolist() != source.tolist():
            raise different
        return 0.0, True
    largest, all_finite = 0.0, True
    for ours, theirs in zip(pieces(stored), pieces(source), strict=True):
        expected = theirs.astype(np.float16) if dtype == "float16" else theirs
        if ours.dtype != expected.dtype or ours.tobytes() != expected.tobytes():
            raise different
        finite = np.isfinite(theirs)
        all_finite &= bool(finite.all())
        if ours.dtype != theirs.dtype:
            gaps = np.abs(ours[finite].astype(np.float64) - theirs[finite].astype(np.float64))
            largest = max(largest, float(gaps.max(initial=0)))
    return largest, all_finite


def _is_plain(dtype: str) -> bool:
    """Return whether `dtype` is one of NumPy's own numeric types, unlike bfloat16 or a string."""
    return dtype in {np.dtype(code).name for code in "?bhiqBHIQefdFD"}


def _write_checkpoint(weights: Weights, prefix: Path) -> None:
    """Write `weights` as a V2 checkpoint at `prefix`, and any record as `.json` beside it."""
    with tf.Graph().as_default() as graph, cpu_session(graph) as session:
        feeds = {tf.placeholder(e.dtype, e.shape): weights[n] for n, e in weights.entries.items()}
        save = tf.raw_ops.SaveV2(
            prefix=str(prefix),
            tensor_names=list(weights),
            shape_and_slices=[""] * len(weights),
            tensors=list(feeds),
        )
        session.run(save, feeds)
    if weights.record:
        part(prefix, ".json").write_text(weights.record.model_dump_json(indent=1), "utf-8")
