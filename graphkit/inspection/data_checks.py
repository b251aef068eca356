"""`check-data`: a stage's own checks of its data, and loading a sample of its examples."""

from typing import Any

import numpy as np

from graphkit.config import Config
from graphkit.config.limit_checks import require_within_limits
from graphkit.data.batches import non_finite, stack_examples
from graphkit.data.dataset import DataReport, Dataset, Splits, spread
from graphkit.errors import InputError
from graphkit.graph.build import build_graph
from graphkit.graph.label_ranges import check_labels
from graphkit.notices import collected
from graphkit.stage.base import Stage, example_fields
from graphkit.stage.names import BUILT_IN
from graphkit.stage.settings import Settings, StageName, fit_to_data, require_data

_EXAMPLES_TRIED = 16


def check_data(stage: StageName, settings: Settings | None = None) -> DataReport:
    """Check the data that `settings` name for `stage`, and return the report.

    `stage` is a name, a path or a `Stage` class, and `settings` of None means its defaults. An
    unreadable file is listed among the report's `problems` instead of raising.
    """
    config = (settings or Settings()).resolve(stage)
    require_within_limits(config)
    require_data(config)
    with collected() as notices:
        report = _check(config)
    warned = [notice.text for notice in notices if notice.warning]
    report.warnings = list(dict.fromkeys([*warned, *report.warnings]))
    return report


def _check(config: Config) -> DataReport:
    """Run the stage's own data checks, then load a few examples and check them and the labels."""
    report = DataReport()
    try:
        stage = fit_to_data(config)
        report = stage.check_data(quick=False)
        if report.problems:
            return report
        splits = stage.training_data()
        held_out = "none" if splits.val is None else splits.val.description
        report.facts = {"training": splits.train.description, "validation": held_out} | report.facts
        data, fields = splits.train, example_fields(stage)
        for index in spread(len(data), _EXAMPLES_TRIED):
            example = data.example(index, np.random.default_rng(index))
            for name in non_finite(stack_examples(fields, [example], data, [index])):
                report.problems.append(f"{data.name(index)}: '{name}' holds NaN or infinity.")
        if config.stage not in BUILT_IN:  # built-in stages check their own labels
            _check_labels(stage, splits, report)
    except InputError as error:
        report.problems.append(str(error))
    return report


def _check_labels(stage: Stage[Any, Any], splits: Splits[Dataset], report: DataReport) -> None:
    """Add to `report` any labels outside the model's range, or a warning if it cannot build."""
    try:
        graph = build_graph(stage)
    except Exception as error:  # the data of a model that is not finished can still be checked
        cause = str(error).partition("\n")[0]
        report.warnings.append(f"The labels are not checked, as the model does not build: {cause}")
        return
    found = check_labels(stage, graph, splits, quick=False)
    report.problems += found.problems
    report.warnings += found.warnings
