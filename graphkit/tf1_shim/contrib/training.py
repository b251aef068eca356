"""`tf.contrib.training`."""

from types import SimpleNamespace
from typing import Any

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


class HParams(SimpleNamespace):
    """A minimal stand-in for `tf.contrib.training.HParams`."""

    def values(self) -> dict[str, Any]:
        return dict(vars(self))

    def add_hparam(self, name: str, value: Any) -> None:
        setattr(self, name, value)

    set_hparam = add_hparam

    def override_from_dict(self, values: dict[str, Any]) -> "HParams":
        vars(self).update(values)
        return self


def stand_in() -> Overlay:
    return package("training", HParams=HParams)
