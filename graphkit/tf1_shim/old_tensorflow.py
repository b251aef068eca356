"""What `import tensorflow` gives a user's files: `compat.v1`, and what that lacks of 1.15."""

import importlib
from functools import partial
from typing import Any

import absl
import absl.app
import absl.flags
import tensorflow.compat.v1 as tf
from tensorflow.python.framework import ops

from graphkit.tf1_shim.bounds import bounding_functions
from graphkit.tf1_shim.bytes import convert_image_dtype
from graphkit.tf1_shim.estimators import EstimatorPackage, Estimators
from graphkit.tf1_shim.extra import NEEDS_EXTRA, has_extra
from graphkit.tf1_shim.old_signatures import nn_functions, top_functions
from graphkit.tf1_shim.overlay import Overlay
from graphkit.tf1_shim.private_modules import Private
from graphkit.tf1_shim.tutorials import examples

_VERSION = "1.15.5"
#: These become no-ops, as they would change the whole process or the graph that is being traced.
_SWITCHES = (
    *("disable_v2_behavior", "disable_eager_execution", "disable_control_flow_v2"),
    *("disable_resource_variables", "disable_v2_tensorshape", "reset_default_graph"),
)


class _TensorFlow(Overlay):
    """The module `tensorflow`."""

    @property
    def Tensor(self) -> type:
        """A graph's tensors are now of a subclass, for which `type(x) is tf.Tensor` must hold."""
        is_eager = tf.executing_eagerly() or tf.executing_eagerly_outside_functions()
        return tf.Tensor if is_eager else ops.SymbolicTensor


def device_names() -> list[str]:
    return [device.name for device in tf.config.list_logical_devices()]


def tensorflow_modules(conventions: int, whole_program: bool = False) -> dict[str, Any]:
    """Return the stand-ins for `tensorflow`, `keras` and `absl`, by import name.

    `conventions` is `model.conventions`. A `whole_program` has the process to itself. Otherwise a
    function is being traced, and each call gets its own flags, which keep their default values.
    """
    packages = _packages(conventions, whole_program)
    top = _TensorFlow(
        "tensorflow",
        tf,
        __version__=_VERSION,
        VERSION=_VERSION,
        version=Overlay("tf.version", tf.version, VERSION=_VERSION),
        config=Overlay("tf.config", tf.config, experimental_list_devices=device_names),
        core=importlib.import_module("tensorflow.core"),
        contrib=packages["contrib"],
        layers=packages["layers"],
        keras=packages["keras"],
        nn=Overlay("tf.nn", tf.nn, rnn_cell=packages["nn.rnn_cell"], **nn_functions(whole_program)),
        estimator=Estimators(NEEDS_EXTRA),
        examples=examples(),
        **top_functions(),
    )
    python = Private(top, **({"keras": packages["python.keras"]} if conventions > 1 else {}))
    vars(top).update(python=python, pywrap_tensorflow=python.pywrap_tensorflow)
    vars(top)["compat"] = Overlay("tf.compat", tf.compat, v1=top)
    if has_extra():
        _show_through_keras(top, packages["standalone keras"])
    modules = {
        "tensorflow": top,
        "tensorflow_core": top,
        "tensorflow_estimator": EstimatorPackage(NEEDS_EXTRA),
        "keras": packages["keras" if conventions == 1 else "standalone keras"],
    }
    if whole_program:
        # A stage keeps its NaNs, so that graphkit's training can report where they arose.
        bounds = bounding_functions()
        vars(top).update(bounds, math=Overlay("tf.math", tf.math, **bounds))
        return modules
    values = absl.flags.FlagValues()
    values.mark_as_parsed()
    flags = _flags(tf.flags, values)
    vars(top).update(
        dict.fromkeys(_SWITCHES, lambda: None),
        image=Overlay(
            "tf.image", tf.image, convert_image_dtype=partial(convert_image_dtype, conventions)
        ),
        flags=flags,
        app=Overlay("tf.app", tf.app, flags=flags),
    )
    return modules | {"absl": Overlay("absl", absl, flags=_flags(absl.flags, values))}


def _packages(conventions: int, whole_program: bool) -> dict[str, Any]:
    """Return `tf.contrib`, `tf.layers`, `tf.keras` and the like, by name without "tf.".

    "standalone keras" is the package `keras`. Without the extra `tf1`, they are stubs whose errors
    say how to install it.
    """
    names = ("contrib", "layers", "nn.rnn_cell", "keras", "python.keras", "standalone keras")
    if not has_extra():
        return {name: Overlay(f"tf.{name}", lacking=NEEDS_EXTRA) for name in names}
    from tf_keras.api._v1.keras.__internal__ import legacy

    from graphkit.tf1_shim.contrib import Contrib
    from graphkit.tf1_shim.standalone_keras import kinds_of_keras

    found = (Contrib(), legacy.layers, legacy.rnn_cell, *kinds_of_keras(conventions, whole_program))
    return dict(zip(names, found, strict=True))


def _show_through_keras(top: Overlay, keras: Overlay) -> None:
    """Add the parts of TensorFlow that Keras imported, which programs reach as in `K.tf`."""
    ops_of_1_15 = top.python.ops
    vars(keras.optimizers)["tf"] = top
    vars(keras.backend).update(
        tf=top,
        tf_ops=top.python.framework.ops,
        control_flow_ops=ops_of_1_15.control_flow_ops,
        functional_ops=ops_of_1_15.functional_ops,
        tensor_array_ops=ops_of_1_15.tensor_array_ops,
        ctc=ops_of_1_15.ctc_ops,
        moving_averages=top.python.training.moving_averages,
        device_lib=top.python.client.device_lib,
    )


def _flags(module: Any, values: absl.flags.FlagValues) -> Overlay:
    """Return a view of the flags `module` that defines and reads flags in `values` alone.

    `module` has the interface of `absl.flags`, with functions such as `DEFINE_string`.
    """
    bound = {
        name: partial(getattr(module, name), flag_values=values)
        for name in dir(module)
        if name.startswith(("DEFINE_", "mark_", "register_validator"))
    }
    return Overlay(module.__name__, module, FLAGS=values, **bound)
