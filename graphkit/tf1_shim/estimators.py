"""`tf.estimator`, from its last release, which expects a few parts that TensorFlow has lost."""

import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import tensorflow as tf
from tensorflow.python.feature_column import feature_column, feature_column_v2
from tensorflow.python.util import tf_export

from graphkit.tf1_shim.overlay import Overlay, added, replaced

MODES = SimpleNamespace(TRAIN="train", EVAL="eval", PREDICT="infer")
_PACKAGE = "tensorflow_estimator"


class _Unused(Overlay):
    """A module for TPUs that is imported but never used off one. Each of its names is a class."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return type(name, (), {})


class Estimators(Overlay):
    """The module `tf.estimator`, which is imported only when more than its modes are needed."""

    def __init__(self, lacking: str) -> None:
        super().__init__("tf.estimator", lacking=lacking, ModeKeys=MODES)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not find_spec(_PACKAGE):
            return super().__getattr__(name)
        return getattr(estimator_api(), name)

    def __dir__(self) -> list[str]:
        return dir(estimator_api()) if find_spec(_PACKAGE) else super().__dir__()


class EstimatorPackage(Overlay):
    """The package `tensorflow_estimator`, which cannot be imported in the usual way."""

    def __init__(self, lacking: str) -> None:
        super().__init__(_PACKAGE, lacking=lacking, estimator=Estimators(lacking))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not find_spec(_PACKAGE):
            return super().__getattr__(name)
        return getattr(estimator_package(), name)


def estimator_package() -> Any:
    """Return the real package `tensorflow_estimator`."""
    estimator_api()
    return sys.modules[_PACKAGE]


@functools.cache
def estimator_api() -> Any:
    """Import and return the real `tf.estimator`. Its stand-ins are gone again afterwards."""
    lost: dict[str, Any] = {
        f"tpu.{name}": _Unused(name)
        for name in ("session_support", "tpu_embedding", "tpu_embedding_gradient")
    }
    lost["distribute.estimator_training"] = Overlay(
        "estimator_training",
        init_run_config=_read_cluster,
        should_run_distribute_coordinator=lambda _: False,
    )
    with ExitStack() as stack:
        for path, module in lost.items():
            package, _, name = f"tensorflow.python.{path}".rpartition(".")
            stack.enter_context(added(importlib.import_module(package), {name: module}))
            sys.modules[f"{package}.{name}"] = module
            stack.callback(sys.modules.pop, f"{package}.{name}")
        stack.enter_context(added(tf_export, {"ESTIMATOR_API_NAME": "estimator"}))
        for table, end in ((tf_export.API_ATTRS, ""), (tf_export.API_ATTRS_V1, "_v1")):
            names = (f"_estimator_api_{part}{end}" for part in ("names", "constants"))
            stack.enter_context(patch.dict(table, estimator=tf_export._Attributes(*names)))
        # Its models, heads and metrics are made of Keras 2, which it takes from `tf.keras`.
        stack.callback(sys.modules.update, tensorflow=sys.modules["tensorflow"])
        sys.modules["tensorflow"] = _with_keras_2()
        return importlib.import_module(f"{_PACKAGE}.python.estimator.api._v1.estimator")


def _read_cluster(config: Any, tf_config: dict[str, Any]) -> None:
    """Finish a `RunConfig` that has a distribution strategy, from the JSON in `TF_CONFIG`.

    A cluster is refused, because its coordinator is gone and each worker would train alone.
    """
    jobs = tf_config.get("cluster")
    if config._experimental_distribute or (jobs and "master" not in jobs):
        raise NotImplementedError(
            "An Estimator can no longer spread a distribution strategy over a cluster. Remove "
            "experimental_distribute, and either TF_CONFIG or train_distribute and eval_distribute."
        )
    config._distribute_coordinator_mode = None
    config._init_distributed_setting_from_environment_var(tf_config)


def _with_keras_2() -> Overlay:
    """Return today's `tensorflow`, with Keras 2 as its `keras` and `layers`."""
    from tf_keras.api._v1 import keras as first
    from tf_keras.api._v1.keras.__internal__ import legacy
    from tf_keras.api._v2 import keras as second

    versions = {
        "v1": Overlay("v1", tf.compat.v1, keras=first, layers=legacy.layers),
        "v2": Overlay("v2", tf.compat.v2, keras=second),
    }
    compat = Overlay("compat", tf.compat, **versions)
    return Overlay("tensorflow", tf, keras=second, compat=compat, __spec__=tf.__spec__)


@contextmanager
def converting_categories(convert: Callable[[Any], Any]) -> Iterator[None]:
    """Within the block, pass what a categorical feature column gets through `convert` first.

    A column ignores -1 in a dense tensor, and would take a padding of zeros for a category.
    """
    name = "_to_sparse_input_and_drop_ignore_values"

    def converted(own: Callable[..., Any], tensor: Any, *rest: Any, **named: Any) -> Any:
        return own(convert(tensor), *rest, **named)

    with ExitStack() as stack:
        for module in (feature_column, feature_column_v2):
            wrapped = functools.partial(converted, getattr(module, name))
            stack.enter_context(replaced(module, {name: wrapped}))
        yield
