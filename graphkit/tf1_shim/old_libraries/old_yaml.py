"""PyYAML before 6, where `load` needed no loader."""

from typing import Any

import yaml

# Imported by name, because programs replace `yaml.load` with a function that calls ours.
from yaml import load as _load, load_all as _load_all

from graphkit.tf1_shim.old_libraries.views import Changes


def load(stream: Any, Loader: Any = yaml.FullLoader) -> Any:
    """The default loader is the last that PyYAML had. It builds tuples, but calls no code."""
    return _load(stream, Loader)


def load_all(stream: Any, Loader: Any = yaml.FullLoader) -> Any:
    return _load_all(stream, Loader)


MODULES = {"yaml": Changes(changed={"load": load, "load_all": load_all})}
