"""`tf.contrib`. It needs the extra `tf1`.

Each module or package here whose name has no leading underscore stands for the package of that name
in `tf.contrib`, and has a function `stand_in` that returns it. It is imported on first use.
"""

import importlib
import pkgutil
from typing import Any

from graphkit.tf1_shim.contrib._packages import GONE
from graphkit.tf1_shim.missing import Missing
from graphkit.tf1_shim.overlay import Overlay
from graphkit.tf1_shim.remedies import CONTRIB

_PACKAGES = [found.name for found in pkgutil.iter_modules(__path__) if found.name[0] != "_"]


class Contrib(Overlay):
    """The module `tf.contrib`."""

    def __init__(self) -> None:
        super().__init__("tf.contrib", lacking=GONE)

    def __getattr__(self, name: str) -> Any:
        if name not in _PACKAGES and name in CONTRIB:
            return Missing(f"tf.contrib.{name}")  # `gan = tf.contrib.gan` is as good as an import
        if name not in _PACKAGES:
            return super().__getattr__(name)
        vars(self)[name] = package = importlib.import_module(f"{__name__}.{name}").stand_in()
        return package

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *_PACKAGES})
