"""`tensorflow.python`, with the names that programs import from it where 1.15 had them."""

import importlib
from typing import Any

from tensorflow.python.data.util import nest as data_nest
from tensorflow.python.framework import tensor_shape
from tensorflow.python.util import nest

from graphkit.tf1_shim.estimators import estimator_package
from graphkit.tf1_shim.overlay import Overlay, descend

_ROOT = "tensorflow.python"
_OWN = "."
_CELLS = ("tf.nn.rnn_cell", _OWN)
_LAYERS = "tf_keras.src.legacy_tf_layers"
_VARIABLES = (".ops.variable_v1", ".ops.ref_variable")

#: Where to look for the names of a module below `tensorflow.python`, in order. A place is the
#: module itself (`_OWN`), another one there (".a.b"), a part of the stand-in for `tensorflow`
#: ("tf.a.b"), or another package's module. TensorFlow holds an old copy of Keras's layers and
#: cells, so those of `tf.layers` and `tf.nn.rnn_cell` come first.
_PLACES: dict[str, tuple[str, ...]] = {
    "": (_OWN, "tf"),
    "data.ops.dataset_ops": (_OWN, ".data.ops.options"),
    "feature_column.feature_column_v2": (_OWN, ".feature_column.feature_column_v2_types"),
    "framework.graph_util": (_OWN, "tf.graph_util"),
    "framework.graph_util_impl": (_OWN, "tf.graph_util"),
    "framework.ops": (
        *(_OWN, ".framework.indexed_slices", ".framework.tensor", ".framework.stack"),
        *(".framework.tensor_conversion", ".framework.tensor_conversion_registry"),
    ),
    "framework.tensor_util": (_OWN, ".ops.shape_util"),
    "layers.base": (f"{_LAYERS}.base", "tf.layers", _OWN),
    "layers.convolutional": (f"{_LAYERS}.convolutional", _OWN),
    "layers.core": (f"{_LAYERS}.core", _OWN),
    "layers.layers": ("tf.layers", _OWN),
    "layers.normalization": (f"{_LAYERS}.normalization",),
    "layers.pooling": (f"{_LAYERS}.pooling", _OWN),
    "ops.array_ops": (_OWN, ".ops.array_ops_stack", ".ops.tensor_getitem_override"),
    "ops.control_flow_ops": (_OWN, ".ops.control_flow_switch_case", ".ops.control_flow_case"),
    "ops.math_ops": (_OWN, "tf.math"),
    "ops.nn": (_OWN, "tf.nn"),
    "ops.nn_impl": (_OWN, ".ops.nn_impl_distribute"),
    "ops.random_ops": (_OWN, ".ops.random_crop_ops"),
    "ops.rnn_cell": _CELLS,
    "ops.rnn_cell_impl": _CELLS,
    "ops.standard_ops": (_OWN, "tf"),
    "ops.variable_scope": (_OWN, ".ops.resource_variables_toggle", ".ops.ref_variable"),
    "ops.variables": (_OWN, *_VARIABLES),
    "pywrap_tensorflow": (_OWN, ".training.py_checkpoint_reader"),
    "training.checkpoint_management": (".checkpoint.checkpoint_management",),
    "training.tracking": (".trackable",),
    "training.tracking.tracking": (".trackable.autotrackable", ".trackable.resource"),
    "training.tracking.util": (".checkpoint.checkpoint",),
    "training.training_ops": (".ops.gen_training_ops",),
}
#: Names that no module has any more, by the module that had them.
_LOST: dict[str, dict[str, Any]] = {
    "data.util.nest": {"is_sequence": data_nest.is_nested},
    "framework.tensor_shape": {
        "scalar": lambda: tensor_shape.TensorShape([]),
        "vector": lambda length: tensor_shape.TensorShape([length]),
        "matrix": lambda rows, cols: tensor_shape.TensorShape([rows, cols]),
    },
    "util.nest": {"is_sequence": nest.is_nested},
}
_CHANGED = {
    ".".join(path.split(".")[:depth]) for path in (*_PLACES, *_LOST) for depth in range(1, 4)
}


class Private(Overlay):
    """The module at the dotted `path` below `tensorflow.python`. Its places load on first use.

    `top` is the stand-in for `tensorflow`. Only the modules that changed, and the packages above
    them, are of this class: all others are TensorFlow's own.
    """

    def __init__(self, top: Any, path: str = "", **names: Any) -> None:
        super().__init__(f"{_ROOT}.{path}".rstrip("."), **_LOST.get(path, {}), **names)
        vars(self).update(_top=top, _path=path)

    def __getattr__(self, name: str) -> Any:
        below = f"{self._path}.{name}".lstrip(".")
        if below == "estimator":
            return estimator_package().python.estimator
        if below in _CHANGED:
            return vars(self).setdefault(name, Private(self._top, below))
        if name != "__all__":
            for place in self._places():
                try:
                    return getattr(place, name) if name[0] == "_" else descend(place, [name])
                except (AttributeError, ImportError):
                    continue
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        """Change the name where it lives, as a program that patches TensorFlow means to."""
        holders = (place for place in self._places() if name in vars(place))
        vars(next(holders, self))[name] = value

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *(name for place in self._places() for name in dir(place))})

    def _places(self) -> list[Any]:
        if "_loaded" not in vars(self):
            vars(self)["_loaded"] = list(map(self._load, _PLACES.get(self._path, [_OWN])))
        return self._loaded

    def _load(self, place: str) -> Any:
        first, *rest = place.split(".")
        if first == "tf":
            return descend(self._top, rest)
        name = self.__name__ if place == _OWN else place if first else _ROOT + place
        return importlib.import_module(name)
