"""What a `--stage` value means, and how it is written. Nothing here imports a stage."""

import re
from contextlib import suppress
from importlib.metadata import entry_points
from pathlib import Path
from typing import NamedTuple

from graphkit.errors import InputError
from graphkit.stage.plugins import FUNCTION_MARK, is_function
from graphkit.trusted import trust
from graphkit.weights.locate import locate

ENTRY_POINT_GROUP = "graphkit.stages"


class BuiltIn(NamedTuple):
    """A stage class in `graphkit.stages.<package>.stage`, and its config class in `.options`."""

    package: str
    stage_class: str
    config_class: str
    summary: str
    #: Whether the family's module `trajectory` has an `evaluate_trajectory`.
    scores_trajectories: bool = False

    @property
    def family(self) -> str:
        """The folder in `stages/`. The stages of a family share presets and config files."""
        return self.package.partition(".")[0]


BUILT_IN = {
    "stage1": BuiltIn("deepv2d.published", "Stage1", "Stage1Config", "DeepV2D camera motion"),
    "stage2": BuiltIn("deepv2d.published", "Stage2", "Stage2Config", "DeepV2D video to depth"),
    "deeplab": BuiltIn("deeplab", "DeepLab", "DeepLabConfig", "DeepLab-v2 segmentation"),
    "crf-finetune": BuiltIn("deeplab", "CrfFinetune", "CrfFinetuneConfig", "DeepLab with CRF-RNN"),
    "rpn": BuiltIn("rpn", "Rpn", "RpnConfig", "PointNet proposals for LiDAR scans"),
    "odometry": BuiltIn(
        "odometry", "Odometry", "OdometryConfig", "CNN + LSTM + EKF odometry", True
    ),
}


def installed_stages() -> dict[str, str]:
    """Return the plug-ins installed as entry points, as a map from name to `module:Class`."""
    return {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)}


def trust_stage(name: str, *, remember: bool = True) -> None:
    """Mark a stage's code as trusted, because the user or trusted code has named it.

    Built-in names and saved graphs need no trust. `remember` extends it to later commands.
    """
    if ":" in name and not is_saved_graph(name):
        trust(name, remember=remember)


def canonical_name(name: str) -> str:
    """Return the form of a stage's name that also finds it from another working directory."""
    if is_saved_graph(name):
        with suppress(InputError):  # it may have moved since the run began
            return str(locate(Path(name)).absolute())
        return name
    file, colon, attribute = name.removesuffix(FUNCTION_MARK).rpartition(":")
    if not (colon and file.endswith(".py")):
        return name
    mark = FUNCTION_MARK if not attribute.islower() and is_function(name) else ""
    return f"{Path(file).resolve()}:{attribute}{mark}"


def short_name(name: str) -> str:
    """Return a stage's name without its file or module, for a heading or a folder name."""
    if is_saved_graph(name):
        return re.sub(r"(?<=.)\.(pb|h5|hdf5)$", "", Path(canonical_name(name)).name)
    return name.rpartition(":")[2].removesuffix(FUNCTION_MARK)


def is_saved_graph(name: str) -> bool:
    """Return whether a stage's name is a saved graph's path, not a word or `SOURCE:NAME`."""
    if name in BUILT_IN or name.endswith(".py") or re.fullmatch(r".+:\w+(\(\))?", name):
        return False
    if "/" in name or name.endswith((".pb", ".meta", ".pbtxt", ".h5", ".hdf5")):
        return True
    is_there = Path(name).exists() or Path(f"{name}.meta").exists()
    return bool(name) and is_there and name not in installed_stages()


def is_imported(name: str) -> bool:
    """Return whether a stage is a user's TensorFlow 1 model: a function or a saved graph."""
    return is_saved_graph(name) or is_function(name)
