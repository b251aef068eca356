"""Importing the classes that a stage's name stands for. Nothing loads until it is used."""

import importlib
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

from graphkit.config import Config
from graphkit.errors import InputError, did_you_mean
from graphkit.runtime import load_tensorflow
from graphkit.stage.base import Evaluation, Stage
from graphkit.stage.names import BUILT_IN, installed_stages, is_imported
from graphkit.stage.plugins import import_plugin


def family_of(name: str) -> list[str]:
    """Return the names of the stages that share presets and config files, `name` included."""
    if name not in BUILT_IN:
        earlier = config_class(name).starts_from
        return [name, *([earlier] if earlier else [])]
    return [other for other, entry in BUILT_IN.items() if entry.family == BUILT_IN[name].family]


def config_class(name: str) -> type[Config]:
    """Return a stage's config class. For a built-in stage, this does not load TensorFlow."""
    if is_imported(name):
        return importlib.import_module("graphkit.imported.options").ImportedConfig
    if name not in BUILT_IN:
        return stage_class(name).config_class
    entry = BUILT_IN[name]
    module = importlib.import_module(f"graphkit.stages.{entry.package}.options")
    return getattr(module, entry.config_class)


def stage_class(name: str) -> type[Stage[Any, Any]]:
    """Import and return the `Stage` class for a `--stage` value.

    This loads TensorFlow. `name` is a built-in name, an entry point, `module:Class`,
    `file.py:Class` or a user's TensorFlow 1 model.
    """
    if is_imported(name):
        load_tensorflow()
        return importlib.import_module("graphkit.imported.stage").ImportedStage
    if name in BUILT_IN:
        load_tensorflow()
        entry = BUILT_IN[name]
        module = importlib.import_module(f"graphkit.stages.{entry.package}.stage")
        return getattr(module, entry.stage_class)
    # Listing entry points reads every installed package's metadata, and `FILE.py:NAME` is none.
    installed = {} if ":" in name else installed_stages()
    target = installed.get(name, name)
    source, colon, attribute = target.rpartition(":")
    if not colon:
        known = [*BUILT_IN, *installed]
        raise InputError(
            f"Unknown stage '{name}'.{did_you_mean(name, known)} "
            f"Choose one of {', '.join(known)}, or give file.py:Class, file.py:function or a saved "
            "graph."
        )
    module = import_plugin(target, is_entry_point=name in installed)
    found = getattr(module, attribute, None)
    if not (isinstance(found, type) and issubclass(found, Stage)):
        hint = did_you_mean(attribute, set(vars(module)) - {attribute})
        raise InputError(f"{source} has no subclass of graphkit.Stage named '{attribute}'.{hint}")
    if found.__abstractmethods__:
        missing = ", ".join(sorted(found.__abstractmethods__))
        raise InputError(f"{source}: {attribute} must define {missing}.")
    return found


def trajectory_stages() -> list[str]:
    """Return the built-in stages that support `evaluate --trajectory`."""
    return [name for name, entry in BUILT_IN.items() if entry.scores_trajectories]


def trajectory_scorer(name: str) -> Callable[[Path, Path, str], Evaluation]:
    """Return the function that scores a pose file, for one of `trajectory_stages`.

    The function takes the estimated poses' file, the true poses' file and the alignment: "none",
    "se3" or "sim3".
    """
    module = importlib.import_module(f"graphkit.stages.{BUILT_IN[name].family}.trajectory")
    return module.evaluate_trajectory
