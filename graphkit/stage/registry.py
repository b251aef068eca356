"""Finding a stage by name. Built-in stages are strings here, so nothing loads until it is used."""

import importlib
import importlib.util
import sys
import traceback
import zlib
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from graphkit.config import Config
from graphkit.errors import InputError, did_you_mean
from graphkit.runtime import load_tensorflow
from graphkit.stage.base import Stage

ENTRY_POINT_GROUP = "graphkit.stages"
FILE_MODULE_PREFIX = "graphkit_plugin_"


class BuiltIn(NamedTuple):
    """A stage class in `graphkit.stages.<family>.stage`, and its config class in `.options`."""

    family: str
    stage_class: str
    config_class: str
    summary: str


BUILT_IN = {
    "stage1": BuiltIn("deepv2d", "Stage1", "Stage1Config", "DeepV2D camera motion"),
    "stage2": BuiltIn("deepv2d", "Stage2", "Stage2Config", "DeepV2D video to depth"),
    "deeplab": BuiltIn("deeplab", "DeepLab", "DeepLabConfig", "DeepLab-v2 segmentation"),
    "crf-finetune": BuiltIn("deeplab", "CrfFinetune", "CrfFinetuneConfig", "DeepLab with CRF-RNN"),
    "rpn": BuiltIn("rpn", "Rpn", "RpnConfig", "PointNet proposals for LiDAR scans"),
    "odometry": BuiltIn("odometry", "Odometry", "OdometryConfig", "CNN + LSTM + EKF odometry"),
}

_REMOVED_LIBRARIES = ("slim", "contrib", "tf_keras", "legacy_tf_layers", "Keras 3", "'layers'")
_plugin_files: set[str | None] = set()  # so that an error can point into the user's own code


def installed_stages() -> dict[str, str]:
    """Plug-ins installed as entry points: name to `module:Class`."""
    return {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)}


def canonical_name(name: str) -> str:
    """The form of a stage's name that still finds it from another working directory."""
    file, colon, attribute = name.rpartition(":")
    return f"{Path(file).resolve()}:{attribute}" if colon and file.endswith(".py") else name


def short_name(name: str) -> str:
    """A stage's name as a heading or a folder name."""
    return name.rpartition(":")[2]


def family_of(name: str) -> list[str]:
    """The stages that share presets and config files with this one."""
    if name not in BUILT_IN:
        earlier = config_class(name).starts_from
        return [name, *([earlier] if earlier else [])]
    return [other for other, entry in BUILT_IN.items() if entry.family == BUILT_IN[name].family]


def config_class(name: str) -> type[Config]:
    """The class of a stage's settings. For a built-in stage, TensorFlow stays unloaded."""
    if name not in BUILT_IN:
        return stage_class(name).config_class
    entry = BUILT_IN[name]
    module = importlib.import_module(f"graphkit.stages.{entry.family}.options")
    return getattr(module, entry.config_class)


def stage_class(name: str) -> type[Stage[Any]]:
    """Load a built-in name, an entry point, `module:Class` or `file.py:Class`."""
    if name in BUILT_IN:
        load_tensorflow()
        entry = BUILT_IN[name]
        module = importlib.import_module(f"graphkit.stages.{entry.family}.stage")
        return getattr(module, entry.stage_class)
    installed = installed_stages()
    source, colon, attribute = installed.get(name, name).rpartition(":")
    if not colon:
        known = [*BUILT_IN, *installed]
        raise InputError(
            f"Unknown stage '{name}'.{did_you_mean(name, known)} "
            f"Choose one of {', '.join(known)}, or give file.py:Class."
        )
    module = _import_plugin(source)
    found = getattr(module, attribute, None)
    if not (isinstance(found, type) and issubclass(found, Stage)):
        hint = did_you_mean(attribute, set(vars(module)) - {attribute})
        raise InputError(f"{source} has no subclass of graphkit.Stage named '{attribute}'.{hint}")
    if found.__abstractmethods__:
        missing = ", ".join(sorted(found.__abstractmethods__))
        raise InputError(f"{source}: {attribute} must define {missing}.")
    return found


def plugin_error(error: BaseException) -> InputError | None:
    """Describe an exception by the last line of a plug-in that it passed through, if any."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in _plugin_files]
    if isinstance(error, SyntaxError):
        place = f"{error.filename}, line {error.lineno}"
    elif frames:
        place = f"{frames[-1].filename}, line {frames[-1].lineno}: {frames[-1].line}"
    else:
        return None
    message = f"{place}\n{type(error).__name__}: {error}"
    if any(word in str(error) for word in _REMOVED_LIBRARIES):
        message += (
            "\nslim, tf.contrib and tf.layers do not run on current TensorFlow. "
            "Use graphkit.layers (conv, dense, batch_norm, dropout) instead."
        )
    return InputError(message)


def _import_plugin(source: str) -> ModuleType:
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise InputError(f"{source} does not exist. --stage takes file.py:Class.")
    load_tensorflow()
    try:
        if is_file:
            return _import_file(str(Path(source).resolve()))
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))  # last, so that it can shadow nothing
        if source not in sys.modules and (spec := importlib.util.find_spec(source)):
            _plugin_files.add(spec.origin)
        return importlib.import_module(source)
    except Exception as error:
        raise plugin_error(error) or InputError(
            f"Cannot import '{source}': {error}. Install it, or give file.py:Class."
        ) from error


def _import_file(file: str) -> ModuleType:
    name = f"{FILE_MODULE_PREFIX}{zlib.crc32(file.encode(errors='replace')):08x}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        _plugin_files.add(file)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        sys.path.append(str(Path(file).parent))  # so that it can import its neighbours
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
