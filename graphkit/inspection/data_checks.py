"""`check-data`: a stage's own checks, and for every stage a pass over its examples."""

import numpy as np

from graphkit.config.limit_checks import require_within_limits
from graphkit.data.batches import stack_examples
from graphkit.data.dataset import DataReport, spread
from graphkit.errors import InputError
from graphkit.stage.base import example_fields
from graphkit.stage.settings import Settings, StageName, fit_to_data, require_data

_EXAMPLES_TRIED = 16


def check_data(stage: StageName, settings: Settings | None = None) -> DataReport:
    """Check the data that `settings` name. An unreadable file is a problem in the report."""
    config = (settings or Settings()).resolve(stage)
    require_within_limits(config)
    require_data(config)
    report = DataReport()
    try:
        fitted, _ = fit_to_data(config)
        report = fitted.check_data(quick=False)
        if report.problems:
            return report
        splits = fitted.training_data()
        held_out = "none" if splits.val is None else splits.val.description
        report.facts = {"training": splits.train.description, "validation": held_out} | report.facts
        report.warnings = list(dict.fromkeys([*splits.warnings, *report.warnings]))
        data = splits.train
        for index in spread(len(data), _EXAMPLES_TRIED):
            example = data.example(index, np.random.default_rng(index))
            for name, array in stack_examples(
                example_fields(fitted), [example], data, [index]
            ).items():
                if not np.isfinite(array).all():
                    report.problems.append(f"{data.name(index)}: '{name}' holds NaN or infinity.")
    except InputError as error:
        report.problems.append(str(error))
    return report
