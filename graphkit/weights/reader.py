"""Opening stored variables of any format."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.errors import InputError, name_some
from graphkit.formats.sizes import is_plausible
from graphkit.weights.averages import with_averages
from graphkit.weights.base import Entry, Weights
from graphkit.weights.frozen import frozen_weights
from graphkit.weights.graphs import graph_beside, graph_of_other_step, read_graph
from graphkit.weights.hdf5 import open_h5
from graphkit.weights.kinds import file_kind
from graphkit.weights.locate import (
    open_located,
    part,
    pruned_error,
    record_beside,
    saved_model_file,
    shards,
)
from graphkit.weights.npz import open_npz
from graphkit.weights.record import DamagedError, Role
from graphkit.weights.roles import guess_role

_READER_ERRORS = (tf.errors.OpError, IndexError, ValueError, RuntimeError, TypeError)
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"  # TensorFlow 2's bookkeeping, not a variable


def open_weights(path: Path, best: bool = False, graph: Path | None = None) -> Weights:
    """Open a run folder (its newest checkpoint, or its `best`), or any other stored variables.

    `path` may also be a V1 or V2 checkpoint's prefix or any of its files, a SavedModel, an `.h5` or
    `.npz` file, or a frozen graph, whose constants are read. `graph` is the file in which to look
    for a checkpoint's moving averages, if none was saved with it.
    """
    return open_located(path, best, lambda found: _open_found(found, graph))


def _open_found(found: Path, graph: Path | None) -> Weights:
    """Open the variables or frozen constants at a path from `locate`, or raise InputError."""
    weights = stored_variables(found, graph)
    if weights is None:
        weights = frozen_weights(read_graph(saved_model_file(found) or found))
    if weights is None:
        raise InputError(f"{found} is a graph without weights. Give the checkpoint that has them.")
    return weights


def stored_variables(found: Path, graph: Path | None = None) -> Weights | None:
    """Open the variables at a path that `locate` returned; return None if it holds only a graph.

    `graph` is as for `open_weights`.
    """
    weights = _open_variables(found)
    if weights is None or weights.record:
        return weights
    stored = None
    with suppress(InputError):  # a damaged graph is reported by the commands that need it
        stored = graph_beside(weights)
        if stored is None and weights.kind.endswith("checkpoint"):
            given = graph and graph.exists() and (saved_model_file(graph) or graph)
            stored = graph_of_other_step(found) or (read_graph(given) if given else None)
    return with_averages(weights, stored.meta if stored else None)


def _open_variables(found: Path) -> Weights | None:
    """Open the variables at a path from `locate`, with roles that go by their names alone."""
    if found.is_dir():
        prefix = found / "variables" / "variables"
        if not (part(prefix, ".index").is_file() or shards(prefix, ".data")):
            return None
        return replace(open_checkpoint(prefix), path=found, kind="SavedModel")
    if part(found, ".index").is_file():
        return open_checkpoint(found)
    if not found.is_file():
        if not (files := shards(found)) and (pruned := pruned_error(found)):
            raise pruned
        return _open_v1(found, files)
    match file_kind(found):
        case "h5":
            return open_h5(found)
        case "npz":
            return open_npz(found)
        case "v1":
            return _open_v1(found, [found])
    return None


def open_checkpoint(prefix: Path) -> Weights:
    """Open the V2 checkpoint at `prefix`, with its record if graphkit wrote it."""
    index, data = part(prefix, ".index"), shards(prefix, ".data")
    record = record_beside(prefix)
    _require_all(data, part(prefix, ".data-00000-of-00001"))
    weights = _open(prefix, "", [index], data, record.roles if record else {})
    if record and weights:
        # TensorFlow opens the data file on the first read, and then keeps it. So once this has
        # returned, a live run may prune the checkpoint.
        weights.read(min(weights, key=lambda name: weights.entries[name].size))
    return replace(weights, record=record, kind="V2 checkpoint")


def _open_v1(prefix: Path, files: list[Path]) -> Weights:
    """Open a V1 checkpoint. `files` are its shards, or `[prefix]` if it is a single file."""
    if files != [prefix]:
        _require_all(files, prefix)
    return replace(_open(prefix, "*", files, files, {}), kind="V1 checkpoint")


def _require_all(files: list[Path], expected: Path) -> None:
    """Raise DamagedError unless `files` are all the shards that their `-of-NNNNN` names promise.

    `expected` is the path to report as missing if there are none.
    """
    if not files:
        raise DamagedError(f"{expected} is missing, so its checkpoint is damaged.")
    count = int(files[0].name[-5:])
    if len(files) < count:
        raise DamagedError(
            f"{files[0]} is one of {count} shards, of which {len(files)} are there. Copy them all."
        )


def _open(
    prefix: Path, wildcard: str, index: list[Path], data: list[Path], roles: Mapping[str, Role]
) -> Weights:
    """Open a V1 or V2 checkpoint with TensorFlow's reader.

    `index` are the files that list the variables and `data` those with the values; in V1 they are
    the same. `wildcard` is "*" for V1 and "" for V2. A variable that is not in `roles` gets a role
    guessed from its name. The names of all those files start with that of `prefix`, and `roles` is
    keyed by variable name.
    """
    # TensorFlow treats [ ] * ? and \ in a path as a pattern, so it sees only links to the files.
    links = tempfile.TemporaryDirectory(prefix="graphkit-")
    for file in {*index, *data}:
        Path(links.name, "model" + file.name.removeprefix(prefix.name)).symlink_to(file.absolute())

    def damaged(files: list[Path], what: str) -> InputError:
        if not all(file.exists() for file in files) and (pruned := pruned_error(prefix)):
            return pruned
        return DamagedError(
            f"{name_some(map(str, files), 2)} is damaged or is not a checkpoint: "
            f"{what} cannot be read."
        )

    try:
        reader = tf.train.NewCheckpointReader(str(Path(links.name, "model" + wildcard)))
        shapes, dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
    except _READER_ERRORS:
        links.cleanup()
        raise damaged(index, "its index") from None

    stored_bytes = sum(file.stat().st_size for file in data if file.exists())

    def read(name: str, _keep_alive: object = links) -> np.ndarray:
        if not is_plausible(entries[name].bytes, stored_bytes):
            raise damaged(data, f"'{name}'")
        try:
            # Strings are read as objects, or NumPy would cut off their trailing zero bytes.
            return np.asarray(
                reader.get_tensor(name), object if dtypes[name] == tf.string else None
            )
        except _READER_ERRORS:
            raise damaged(data, f"'{name}'") from None

    entries = {
        name: Entry(
            tuple(shapes[name]), dtypes[name].name, roles.get(name) or guess_role(name, shapes)
        )
        for name in sorted(shapes)
        if name != _OBJECT_GRAPH
    }
    return Weights(prefix, entries, read)
