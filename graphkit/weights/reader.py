"""Opening a checkpoint."""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.weights.base import Entry, Weights
from graphkit.weights.locate import locate, part
from graphkit.weights.record import DamagedError, Record
from graphkit.weights.roles import guess_role

_READER_ERRORS = (tf.errors.OpError, IndexError, ValueError, RuntimeError)


def open_weights(path: Path, best: bool = False) -> Weights:
    """Open a run folder (its newest checkpoint, or its `best`), a prefix, or any of its files."""
    return open_checkpoint(locate(path, best))


def open_checkpoint(prefix: Path) -> Weights:
    record_path = part(prefix, ".json")
    record = Record.read(record_path) if record_path.is_file() else None
    # TensorFlow treats [ ] * ? and \ in a path as a pattern, so it sees only links to the files.
    links = tempfile.TemporaryDirectory(prefix="graphkit-")
    for file in prefix.parent.iterdir():
        if file.name == prefix.name or file.name.startswith(prefix.name + "."):
            Path(links.name, "model" + file.name.removeprefix(prefix.name)).symlink_to(
                file.absolute()
            )

    def damaged(what: str) -> DamagedError:
        return DamagedError(f"{prefix} is damaged or is not a checkpoint: {what} cannot be read.")

    try:
        reader = tf.train.NewCheckpointReader(str(Path(links.name, "model")))
        shapes, dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
    except _READER_ERRORS:
        links.cleanup()
        raise damaged("its index") from None

    def read(name: str, _keep_alive: object = links) -> np.ndarray:
        try:
            return np.asarray(reader.get_tensor(name))
        except _READER_ERRORS:
            raise damaged(f"'{name}'") from None

    roles = record.roles if record else {}
    entries = {
        name: Entry(tuple(shapes[name]), dtypes[name].name, roles.get(name) or guess_role(name))
        for name in sorted(shapes)
    }
    return Weights(prefix, entries, read, record)
