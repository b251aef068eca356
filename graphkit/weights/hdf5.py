"""HDF5 files of weights: graphkit's own, Keras', and any other tree of arrays."""

import io
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from graphkit.errors import InputError
from graphkit.formats.sizes import require_plausible
from graphkit.weights.annotations import noted_role, parse_record, record_text
from graphkit.weights.base import Entry, Weights
from graphkit.weights.record import DamagedError

KERAS_KIND = "Keras h5"
ROLE_ATTRIBUTE = "graphkit_role"
_RECORD, _NAME = "graphkit", "graphkit_name"  # names of HDF5 attributes
_H5_ERRORS = (OSError, KeyError, ValueError, RuntimeError, TypeError)


def open_h5(path: Path) -> Weights:
    """Open an HDF5 file of arrays as `Weights`, or raise InputError.

    Keras' weights are named `<layer>/<weight>`, and come in the order that Keras loads them.
    """
    try:
        file = h5py.File(path, "r", locking=False)
        datasets = datasets_in(file, path)
        keras = _keras_names(file, datasets)
        named = keras or {_text(d.attrs.get(_NAME, key)): d for key, d in datasets.items()}
        entries = {
            name: Entry(
                d.shape, d.dtype.name, noted_role(_text(d.attrs.get(ROLE_ATTRIBUTE)), name, named)
            )
            for name, d in named.items()
        }
        text = file.attrs.get(_RECORD)
    except _H5_ERRORS:
        raise DamagedError(f"{path} is damaged: it cannot be read as HDF5.") from None
    if not entries:
        raise InputError(f"{path} holds no arrays of numbers. Is it the right file?")

    require_plausible(path, {name: (entry.shape, entry.bytes) for name, entry in entries.items()})

    def read(name: str) -> np.ndarray:
        try:
            return np.asarray(named[name][()], named[name].dtype.newbyteorder("="))
        except _H5_ERRORS:
            raise DamagedError(f"{path} is damaged: '{name}' cannot be read.") from None

    record = None if text is None else parse_record(text, entries, path)
    return Weights(path, entries, read, record, KERAS_KIND if keras else "h5")


def keras_config(path: Path) -> str | None:
    """Return the JSON that describes a Keras model's layers, or None if the file has none."""
    with h5py.File(path, "r", locking=False) as file:
        return _text(file.attrs["model_config"]) if "model_config" in file.attrs else None


def write_h5(weights: Weights, path: Path) -> None:
    """Write `weights` with their roles and record as HDF5, one variable in memory at a time."""
    with _ErrorKeepingFile(path, "w+") as opened, h5py.File(opened, "w") as file:
        if weights.record:
            file.attrs[_RECORD] = record_text(weights.record)
        for name, entry in weights.entries.items():
            key = _dataset_key(name, weights)
            dataset = file.create_dataset(key, data=weights[name])
            dataset.attrs[ROLE_ATTRIBUTE] = entry.role
            if key != name:
                dataset.attrs[_NAME] = name
            if opened.error:
                break
    if opened.error:
        raise opened.error


class _ErrorKeepingFile(io.FileIO):
    """A file that keeps its first write error in `error` instead of raising it.

    HDF5 crashes if a write fails, as on a full disk, so the caller raises the error afterwards.
    """

    error: OSError | None = None

    def write(self, content: Any) -> int:
        rest = whole = memoryview(content).cast("B")
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = self.error or error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0


def _dataset_key(name: str, names: Collection[str]) -> str:
    """Return the HDF5 path for the variable `name`, given the `names` of all variables.

    A dataset cannot also be a group, so beside `w`, `w/Adam` is stored as `w%2FAdam`.
    """
    parts = name.split("/")
    if "" in parts or "." in parts:
        return "%2F".join(["", *parts])
    for count in range(1, len(parts)):
        if (scope := "/".join(parts[:count])) in names:
            return "%2F".join([scope, *parts[count:]])
    return name


def datasets_in(file: h5py.File, path: Path) -> dict[str, h5py.Dataset]:
    """Return the numeric datasets of an open HDF5 file, by their paths in it.

    No link is followed, and a dataset that is stored in another file raises an InputError that
    names `path`.
    """
    found = {}

    def visit(key: str | bytes, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or item.shape is None:
            return
        if item.external or item.is_virtual:
            raise InputError(f"{path} takes '{_text(key)}' from another file, which is refused.")
        if item.dtype.kind in "biufc":
            found[_text(key)] = item

    file.visititems(visit)
    return found


def _keras_names(file: h5py.File, datasets: dict[str, h5py.Dataset]) -> dict[str, h5py.Dataset]:
    """Return `datasets` keyed by `<layer>/<weight>`, in Keras' order.

    The result is empty unless Keras 1 or 2 wrote the file. `datasets` are those of `file`, by their
    HDF5 paths without a leading slash. Any that no layer lists come last, under that path without
    `:0`.
    """
    root = "model_weights/" if any(key.startswith("model_weights/") for key in datasets) else ""
    holders = {key.removeprefix(root).partition("/")[0] for key in datasets}
    named = {}
    for layer in _name_list(file[root or "/"], "layer_names"):
        if layer.partition("/")[0] not in holders:
            continue
        for weight in _name_list(file[root + layer], "weight_names"):
            # Keras numbers a scope when one process builds the model twice.
            own = re.sub(rf"^{re.escape(layer)}(_[0-9]+)?/|:0$", "", weight)
            named[f"{layer}/{own}"] = datasets[f"{root}{layer}/{weight}"]
    if named:
        listed = {dataset.name for dataset in named.values()}
        named |= {k.removesuffix(":0"): d for k, d in datasets.items() if d.name not in listed}
    return named


def _name_list(group: h5py.Group, attribute: str) -> list[str]:
    """Return the names that Keras lists in a group's `attribute`.

    Keras splits a long list into `<attribute>0`, `<attribute>1` and so on.
    """
    keys = [attribute, *(f"{attribute}{number}" for number in range(len(group.attrs)))]
    return [_text(name) for key in keys for name in group.attrs.get(key, ())]


def _text(value: object) -> str:
    """Return an HDF5 name or attribute as a string, decoding it if it is bytes."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def is_keras_model(path: Path) -> bool:
    """Return whether `path` is an HDF5 file with a whole Keras model, and not just its weights."""
    try:
        return path.is_file() and h5py.is_hdf5(path) and keras_config(path) is not None
    except _H5_ERRORS:
        return False
