"""Tower-graph training for TensorFlow-1-era vision models.

The names here, `graphkit.layers`, `graphkit.schedules` and `graphkit.testing` are the public
interface. Each loads on first use, so importing this package does not import TensorFlow.
"""

import importlib
from pathlib import Path
from typing import Any

__version__ = "0.1.0"

# In a checkout, `stages`, `cli` and `configs` lie beside this package instead of inside it.
_checkout = Path(__file__).resolve().parent.parent
if (_checkout / "setup.py").is_file() and (_checkout / "stages").is_dir():
    __path__.append(str(_checkout))

_WITHOUT_TENSORFLOW = {
    "config": ["Config", "Options"],
    "data.dataset": ["READ_KEY", "WRITE_KEY", "DataReport", "Dataset", "Field", "Splits"],
    "errors": ["GraphkitError", "InputError", "RunError"],
    "formats.outputs": ["Outputs"],
    "inspection.page": ["write_page"],
    "stage.settings": ["Settings"],
    "stage.base": ["Evaluation", "Group", "Signature", "Stage"],
    "tower.output": ["TowerOutput"],
    "training.events": ["Finished", "Notice", "Profiled", "Started", "Stepped", "Validated"],
}
_WITH_TENSORFLOW = {
    "inspection.data_checks": ["check_data"],
    "tower.context": ["Context"],
    "export.checkpoint": ["export_checkpoint"],
    "graph.gradients": ["accumulate_gradients", "average_gradients"],
    "graph.feed": ["split_batch"],
    "inspection.files": ["inspect_file"],
    "inspection.stages": ["inspect_stage"],
    "inference.model": ["Model"],
    "graph.summaries": ["histogram_summaries", "image_summaries", "scalar_summaries"],
    "graph.towers": ["build_towers"],
    "inference.checkpoint": ["evaluate", "load_model", "predict"],
    "training.train": ["train"],
    "tower.variables": ["statistic"],
}
_MODULES = {
    name: module
    for module, names in (_WITHOUT_TENSORFLOW | _WITH_TENSORFLOW).items()
    for name in names
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'graphkit' has no attribute '{name}'")
    if _MODULES[name] in _WITH_TENSORFLOW:
        importlib.import_module("graphkit.runtime").load_tensorflow()
    return getattr(importlib.import_module(f"graphkit.{_MODULES[name]}"), name)
