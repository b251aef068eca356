"""Which examples `evaluate` scores: by default, none that the weights were trained on."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from graphkit.config import with_settings
from graphkit.data.dataset import Dataset, Splits
from graphkit.errors import InputError, name_some
from graphkit.notices import collected
from graphkit.stage.base import Stage
from graphkit.stage.data_identity import DataIdentity
from graphkit.stage.settings import require_data
from graphkit.weights.record import Record

_REMEDY = "Give other --data, or add --include-trained for a score that flatters the model."


def scored_data(
    stage: Stage[Any, Any], record: Record | None, paths: Sequence[Path], include_trained: bool
) -> tuple[Dataset, str]:
    """Return the examples to score, and a sentence on those that were left out, or "".

    They are the data at `paths`, or without any the run's validation split. Unless
    `include_trained`, what the weights were trained on is left out, and InputError is raised if
    that is all. `record` is the weights' own, or None if another program wrote them.
    """
    if not paths:
        require_data(stage.config)
        if (held_out := stage.training_data().val) is None:
            raise InputError("This run had no validation data. Name data to score with --data.")
        return held_out, ""
    given = _stage_on(stage, paths, ())
    require_data(given.config)
    if include_trained or record is None or not stage.config.data.paths:
        return given.evaluation_data(), ""
    named = name_some(map(str, paths))
    if (again := _split_again(stage, record, paths)) and again.val is not None:
        return again.val, f"The run trained on the rest of {named}."
    data = given.evaluation_data()
    trained = again.train if again else _trained_examples(stage)
    rest, dropped = (data, ()) if trained is None else given.without_trained(data, trained)
    if rest is None or (again and not dropped and not _has_own_split(given, again.train)):
        raise InputError(f"The run was trained on all of {named}. {_REMEDY}")
    if not dropped:
        return rest, ""
    return rest, f"{len(dropped):,} that the run trained on are left out: {name_some(dropped, 3)}."


def _stage_on(
    stage: Stage[Any, Any], paths: Sequence[Path], val_paths: Sequence[Path]
) -> Stage[Any, Any]:
    """Return a stage like `stage` that reads other data."""
    places = {"data.paths": paths, "data.val_paths": val_paths}
    return type(stage)(with_settings(stage.config, places))


def _split_again(stage: Stage[Any, Any], record: Record, paths: Sequence[Path]) -> Splits | None:
    """Return the data at `paths` split as in the run, if it is the run's training data; else None.

    It is recognised by its content, so it may have moved. `val` is None if the run held none of it
    out, because it had other validation data or too little.
    """
    # With validation data of its own, a run trains on all. Any path will do to say so.
    val_paths = paths if stage.config.data.val_paths else ()
    with suppress(InputError), collected():  # data that is only meant for scoring may not split
        again = _stage_on(stage, paths, val_paths)
        splits = again.training_data()
        if len(splits.train) == record.examples:
            identity = DataIdentity.of(again, Splits(splits.train))
            if identity.has_same_training_data(record):
                return Splits(splits.train, None if val_paths else splits.val)
    return None


def _trained_examples(stage: Stage[Any, Any]) -> Dataset | None:
    """Return the run's training set, or None if its files are gone or its data is code."""
    options = stage.config.data
    if not all(path.exists() for path in options.paths):
        return None
    with suppress(InputError), collected():
        val_paths = options.paths if options.val_paths else ()
        return _stage_on(stage, options.paths, val_paths).training_data().train
    return None


def _has_own_split(given: Stage[Any, Any], trained: Dataset) -> bool:
    """Return whether the data of `given` brings validation examples besides all of `trained`."""
    with collected():
        splits = given.training_data()
    return splits.val is not None and len(splits.train) == len(trained)
