"""Finding a stage by name. Built-in stages are strings here, so nothing loads until it is used."""

import importlib
import importlib.util
import re
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, NamedTuple

from graphkit.config import Config
from graphkit.errors import InputError, did_you_mean
from graphkit.runtime import load_tensorflow
from graphkit.stage.base import Evaluation, Stage
from graphkit.stage.plugins import FUNCTION_MARK, import_plugin, is_function
from graphkit.trusted import trust
from graphkit.weights.locate import locate

ENTRY_POINT_GROUP = "graphkit.stages"


class BuiltIn(NamedTuple):
    """A stage class in `graphkit.stages.<family>.stage`, and its config class in `.options`."""

    family: str
    stage_class: str
    config_class: str
    summary: str
    #: Whether the family's module `trajectory` has an `evaluate_trajectory`.
    scores_trajectories: bool = False


BUILT_IN = {
    "stage1": BuiltIn("deepv2d", "Stage1", "Stage1Config", "DeepV2D camera motion"),
    "stage2": BuiltIn("deepv2d", "Stage2", "Stage2Config", "DeepV2D video to depth"),
    "deeplab": BuiltIn("deeplab", "DeepLab", "DeepLabConfig", "DeepLab-v2 segmentation"),
    "crf-finetune": BuiltIn("deeplab", "CrfFinetune", "CrfFinetuneConfig", "DeepLab with CRF-RNN"),
    "rpn": BuiltIn("rpn", "Rpn", "RpnConfig", "PointNet proposals for LiDAR scans"),
    "odometry": BuiltIn(
        "odometry", "Odometry", "OdometryConfig", "CNN + LSTM + EKF odometry", True
    ),
}


def installed_stages() -> dict[str, str]:
    """Plug-ins installed as entry points: name to `module:Class`."""
    return {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)}


def trust_stage(name: str, *, remember: bool = True) -> None:
    """Note that the user, or code that they trust, has named this stage."""
    if ":" in name and not is_saved_graph(name):
        trust(name, remember=remember)


def canonical_name(name: str) -> str:
    """The form of a stage's name that still finds it from another working directory."""
    if is_saved_graph(name):
        with suppress(InputError):  # it may have moved since the run began
            return str(locate(Path(name)).absolute())
        return name
    file, colon, attribute = name.removesuffix(FUNCTION_MARK).rpartition(":")
    if not (colon and file.endswith(".py")):
        return name
    needs_mark = not attribute.islower() and is_function(name)
    return f"{Path(file).resolve()}:{attribute}{FUNCTION_MARK * needs_mark}"


def short_name(name: str) -> str:
    """A stage's name as a heading or a folder name."""
    if is_saved_graph(name):
        return Path(canonical_name(name)).name.removesuffix(".pb")
    return name.rpartition(":")[2].removesuffix(FUNCTION_MARK)


def is_saved_graph(name: str) -> bool:
    """Whether a stage's name is a path, and not a word or `SOURCE:NAME`."""
    if name in BUILT_IN or name.endswith(".py") or re.fullmatch(r".+:\w+(\(\))?", name):
        return False
    if "/" in name or name.endswith((".pb", ".meta", ".pbtxt")):
        return True
    is_there = Path(name).exists() or Path(f"{name}.meta").exists()
    return bool(name) and is_there and name not in installed_stages()


def is_imported(name: str) -> bool:
    """Whether a stage is a TensorFlow 1 model of the user's, as a function or as a saved graph."""
    return is_saved_graph(name) or is_function(name)


def family_of(name: str) -> list[str]:
    """The stages that share presets and config files with this one."""
    if name not in BUILT_IN:
        earlier = config_class(name).starts_from
        return [name, *([earlier] if earlier else [])]
    return [other for other, entry in BUILT_IN.items() if entry.family == BUILT_IN[name].family]


def config_class(name: str) -> type[Config]:
    """The class of a stage's settings. For a built-in stage, TensorFlow stays unloaded."""
    if is_imported(name):
        return importlib.import_module("graphkit.imported.options").ImportedConfig
    if name not in BUILT_IN:
        return stage_class(name).config_class
    entry = BUILT_IN[name]
    module = importlib.import_module(f"graphkit.stages.{entry.family}.options")
    return getattr(module, entry.config_class)


def stage_class(name: str) -> type[Stage[Any, Any]]:
    """Load a built-in name, an entry point, `module:Class`, `file.py:Class` or a user's model."""
    if is_imported(name):
        load_tensorflow()
        return importlib.import_module("graphkit.imported.stage").ImportedStage
    if name in BUILT_IN:
        load_tensorflow()
        entry = BUILT_IN[name]
        module = importlib.import_module(f"graphkit.stages.{entry.family}.stage")
        return getattr(module, entry.stage_class)
    installed = installed_stages()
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
    return [name for name, entry in BUILT_IN.items() if entry.scores_trajectories]


def trajectory_scorer(name: str) -> Callable[[Path, Path, str], Evaluation]:
    """Of one of `trajectory_stages`. It takes the estimate, the truth and the kind of alignment."""
    module = importlib.import_module(f"graphkit.stages.{BUILT_IN[name].family}.trajectory")
    return module.evaluate_trajectory
