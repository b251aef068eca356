"""`keras.applications`, from the package that standalone Keras itself took them from.

tf-keras's differ in their layers' names, which programs and files of weights rely on.
"""

import importlib
import inspect
from functools import partial
from typing import Any

from graphkit.tf1_shim.overlay import Overlay

_MODULES = (
    *("vgg16", "vgg19", "resnet50", "inception_v3", "inception_resnet_v2", "xception"),
    *("mobilenet", "mobilenet_v2", "densenet", "nasnet", "resnet", "resnet_v2", "resnext"),
    "imagenet_utils",
)


class Applications(Overlay):
    """The package, which is filled in on first use. `keras` is the stand-in that builds models."""

    def __init__(self, keras: Overlay) -> None:
        super().__init__("keras.applications")
        self._keras, self._is_filled = keras, False

    def __getattr__(self, name: str) -> Any:
        if self._is_filled or (name.startswith("__") and name != "__all__"):
            return super().__getattr__(name)
        self._is_filled = True
        parts = {n: getattr(self._keras, n) for n in ("backend", "layers", "models", "utils")}
        for module in reversed(_MODULES):  # so that the first of two ResNet50 wins
            made = vars(self)[module] = _bound(module, parts)
            vars(self).update({n: f for n, f in vars(made).items() if n[0].isupper()})
        vars(self)["mobilenetv2"] = self.mobilenet_v2
        relu6 = partial(parts["backend"].relu, max_value=6)  # these two were here until Keras 2.1
        vars(self.mobilenet).update(relu6=relu6, DepthwiseConv2D=parts["layers"].DepthwiseConv2D)
        return getattr(self, name)


def _bound(name: str, parts: dict[str, Any]) -> Overlay:
    """Return one module. Its functions get `parts`, the modules of Keras that they are to use."""
    module = importlib.import_module(f"keras_applications.{name}")
    functions = {
        key: partial(function, **parts)
        for key, function in inspect.getmembers(module, inspect.isfunction)
        if inspect.getfullargspec(function).varkw and not key.startswith("_")
    }
    if "decode_predictions" not in functions:
        shared = importlib.import_module("keras_applications.imagenet_utils")
        functions["decode_predictions"] = partial(shared.decode_predictions, **parts)
    return Overlay(f"keras.applications.{name}", module, **functions)
