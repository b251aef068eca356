"""A whole Keras model in an `.h5` file, which is data: it may name only Keras's own classes."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import h5py

from graphkit.errors import InputError
from graphkit.graphdef.allowed_ops import ALLOWED_OPS
from graphkit.tf1_shim.extra import NEEDS_EXTRA, has_extra
from graphkit.tf1_shim.importer import Importer
from graphkit.weights.hdf5 import keras_config, open_h5

#: The name of the function that `KerasFile.load` offers.
FUNCTION = "model"
_STRUCTURES = frozenset(
    [
        *("Model", "Functional", "Sequential", "TensorShape", "__tuple__", "__ellipsis__"),
        *("TensorFlowOpLayer", "TFOpLambda", "SlicingOpLambda", "MeanMetricWrapper"),
        *("AddLoss", "AddMetric"),
    ]
)
_PACKAGES = (
    "layers",
    "initializers",
    "regularizers",
    "constraints",
    "optimizers",
    "losses",
    "metrics",
)
#: The TensorFlow functions that a layer may name. They only compute.
_FUNCTIONS = re.compile(
    r"(compat\.v1\.)?((math|nn|linalg|__operators__)\.\w+|image\.resize\w*|cast|clip_by_value|concat"
    r"|expand_dims|gather|identity|pad|reshape|shape|split|squeeze|stack|tile|transpose|unstack|where)"
)


class KerasFile(Importer):
    """What stands for the source of the model in the file `entry`: a function that loads it.

    Unless `compile` is true, the file's optimiser and losses are left out.
    """

    def __init__(self, entry: Path, compile: bool) -> None:
        if not has_extra():
            raise InputError(f"{entry}, a Keras model, {NEEDS_EXTRA}")
        self.entry, self.files, self._compile = entry, {}, compile
        self._changed = entry.stat().st_mtime_ns
        open_h5(entry)  # which refuses arrays that are kept elsewhere, or are implausibly large
        self._config = keras_config(entry) or ""
        with h5py.File(entry, "r", locking=False) as file:
            training = file.attrs.get("training_config", "null")
            if link := file.visititems_links(
                lambda n, to: None if isinstance(to, h5py.HardLink) else n
            ):
                raise InputError(f"{entry} takes '{link}' from another place, which is refused.")
        with self.user_errors():
            _require_no_code(entry, [json.loads(self._config), json.loads(training)])

    def load(self) -> ModuleType:
        from graphkit.tf1_shim.standalone_keras import load_model

        module = ModuleType(self.entry.name)
        setattr(module, FUNCTION, lambda: load_model(self.entry, compile=self._compile))
        return module

    def is_current(self) -> bool:
        return self.entry.is_file() and self.entry.stat().st_mtime_ns == self._changed

    def digests(self) -> list[str]:
        return [f"{self.entry.name} {hashlib.sha256(self._config.encode()).hexdigest()[:12]}"]

    @contextmanager
    def active(self) -> Iterator[None]:
        yield

    @contextmanager
    def user_errors(self) -> Iterator[None]:
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"The Keras model in {self.entry} cannot be rebuilt: {cause}\n{_remedy(self.entry)}"
            ) from error


def _require_no_code(path: Path, configs: list[Any]) -> None:
    """Raise InputError if the parsed JSON `configs` hold code, or name anything but Keras's own."""
    from tf_keras.api._v1 import keras as first
    from tf_keras.api._v2 import keras as second

    packages = [getattr(api, name) for api in (first, second) for name in _PACKAGES]
    packages.append(first.optimizers.schedules)
    known = {n for package in packages for n in dir(package) if n[0].isupper()} | _STRUCTURES
    pending = list(configs)
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += item
        if not isinstance(item, dict):
            continue
        pending += item.values()
        kind, name = item.get("class_name"), str(item.get("name", ""))
        if kind == "Lambda":
            name = str(item.get("config", {}).get("name", name))
            raise InputError(
                f"{path} has the Lambda layer {name!r}, which is code, and is not run from a file. "
                + _remedy(path)
            )
        is_foreign = not re.fullmatch(r"(tf_)?keras(\.\w+)*", item.get("module") or "keras")
        op, function = item.get("node_def", {}).get("op"), item.get("function")
        if (kind and kind not in known) or is_foreign:
            culprit = kind
        elif op and op not in ALLOWED_OPS:
            culprit = op
        elif function and not (isinstance(function, str) and _FUNCTIONS.fullmatch(function)):
            culprit = function
        else:
            continue
        raise InputError(
            f"{path} needs {str(culprit)[:80]!r}, which is not one of Keras's own. {_remedy(path)}"
        )


def _remedy(path: Path) -> str:
    return (
        "If you trust the file, give --stage a function of your own that returns "
        f"keras.models.load_model({path.name!r}, custom_objects), or that builds the model and "
        "calls load_weights."
    )
