"""Tower-graph training for TensorFlow-1-era vision models.

A name is public if it is in its module's `__all__`; docs/formats-and-api.md lists them all. Those
here load on first use, so importing this package does not import TensorFlow.
"""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

__version__ = "0.2.0"

# In a checkout, `stages`, `cli` and `configs` lie beside this package instead of inside it.
_checkout = Path(__file__).resolve().parent.parent
if (_checkout / "setup.py").is_file() and (_checkout / "stages").is_dir():
    __path__.append(str(_checkout))

_WITHOUT_TENSORFLOW = {
    "config": ["Config", "Options"],
    "data.dataset": [
        "READ_KEY",
        "WRITE_KEY",
        "Arrays",
        "DataReport",
        "Dataset",
        "Example",
        "Field",
        "Splits",
    ],
    "errors": ["GraphkitError", "InputError", "RunError"],
    "formats.outputs": ["Outputs"],
    "inspection.page": ["write_page"],
    "notices": ["Notice", "progress", "warn"],
    "stage.base": ["Evaluation", "Group", "Model", "Signature", "Stage"],
    "stage.scores": ["Breakdown"],
    "stage.settings": ["Settings"],
    "stage.turns": ["Turn"],
    "tower.output": ["Tensors", "TowerOutput"],
    "training.events": ["Finished", "Profiled", "Started", "Stepped", "Validated"],
    "trusted": ["trust"],
}
_WITH_TENSORFLOW = {
    "export.checkpoint": ["export_checkpoint"],
    "graph.feed": ["split_batch"],
    "graph.gradients": ["accumulate_gradients", "average_gradients"],
    "graph.summaries": ["histogram_summaries", "image_summaries", "scalar_summaries"],
    "graph.towers": ["build_towers"],
    "inference.checkpoint": ["evaluate", "load_model", "predict"],
    "inspection.data_checks": ["check_data"],
    "inspection.files": ["inspect_file"],
    "inspection.stages": ["inspect_stage"],
    "tower.context": ["Context"],
    "tower.variables": ["shared_on_purpose", "statistic"],
    "training.train": ["train"],
}
_MODULES = {
    name: module
    for module, names in (_WITHOUT_TENSORFLOW | _WITH_TENSORFLOW).items()
    for name in names
}

if TYPE_CHECKING:
    from graphkit.config import Config as Config, Options as Options
    from graphkit.data.dataset import (
        READ_KEY as READ_KEY,
        WRITE_KEY as WRITE_KEY,
        Arrays as Arrays,
        DataReport as DataReport,
        Dataset as Dataset,
        Example as Example,
        Field as Field,
        Splits as Splits,
    )
    from graphkit.errors import (
        GraphkitError as GraphkitError,
        InputError as InputError,
        RunError as RunError,
    )
    from graphkit.export.checkpoint import export_checkpoint as export_checkpoint
    from graphkit.formats.outputs import Outputs as Outputs
    from graphkit.graph.feed import split_batch as split_batch
    from graphkit.graph.gradients import (
        accumulate_gradients as accumulate_gradients,
        average_gradients as average_gradients,
    )
    from graphkit.graph.summaries import (
        histogram_summaries as histogram_summaries,
        image_summaries as image_summaries,
        scalar_summaries as scalar_summaries,
    )
    from graphkit.graph.towers import build_towers as build_towers
    from graphkit.inference.checkpoint import (
        evaluate as evaluate,
        load_model as load_model,
        predict as predict,
    )
    from graphkit.inspection.data_checks import check_data as check_data
    from graphkit.inspection.files import inspect_file as inspect_file
    from graphkit.inspection.page import write_page as write_page
    from graphkit.inspection.stages import inspect_stage as inspect_stage
    from graphkit.notices import Notice as Notice, progress as progress, warn as warn
    from graphkit.stage.base import (
        Evaluation as Evaluation,
        Group as Group,
        Model as Model,
        Signature as Signature,
        Stage as Stage,
    )
    from graphkit.stage.scores import Breakdown as Breakdown
    from graphkit.stage.settings import Settings as Settings
    from graphkit.stage.turns import Turn as Turn
    from graphkit.tower.context import Context as Context
    from graphkit.tower.output import Tensors as Tensors, TowerOutput as TowerOutput
    from graphkit.tower.variables import (
        shared_on_purpose as shared_on_purpose,
        statistic as statistic,
    )
    from graphkit.training.events import (
        Finished as Finished,
        Profiled as Profiled,
        Started as Started,
        Stepped as Stepped,
        Validated as Validated,
    )
    from graphkit.training.train import train as train
    from graphkit.trusted import trust as trust
else:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'graphkit' has no attribute '{name}'")
        if _MODULES[name] in _WITH_TENSORFLOW:
            importlib.import_module("graphkit.runtime").load_tensorflow()
        return getattr(importlib.import_module(f"graphkit.{_MODULES[name]}"), name)
