"""Which examples `evaluate` scores: by default, none that the weights were trained on."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from graphkit.config.nested import leaves
from graphkit.config.resolve import with_settled_keys
from graphkit.data.dataset import Dataset, Splits
from graphkit.errors import InputError, name_some
from graphkit.notices import collected
from graphkit.stage.base import Stage
from graphkit.stage.data_identity import DataIdentity, first_example_checksum
from graphkit.stage.settings import require_data
from graphkit.weights.record import READING, Record

_SHAPING = ("stage", "seed", "data.", "model.", "train.")
_REMEDY = "Give other --data, or add --include-trained for a score that may flatter the model."


def scored_data(
    stage: Stage[Any, Any], record: Record | None, paths: Sequence[Path], include_trained: bool
) -> tuple[Dataset, str]:
    """Return the examples to score, and a sentence on how they relate to the run's own, or "".

    They are the data at `paths`, or without any the run's validation split. Unless
    `include_trained`, what the weights were trained on is left out, and InputError is raised if
    that is all. `record` is the weights' own, or None if another program wrote them.
    """
    record = None if include_trained or not stage.config.data.paths else record
    if not paths:
        return _validation_data(stage, record), ""
    given = stage.with_data(paths)
    require_data(given.config)
    if record is None:
        return given.evaluation_data(), ""
    named = name_some(map(str, paths))
    again = _split_again(stage, record, paths)
    if again and again.val is not None:
        return again.val, f"The run trained on the rest of {named}."
    data = given.evaluation_data()
    trained = again.train if again else _trained_examples(stage)
    if trained is None:
        return data, "The run's own data cannot be read now, so an overlap with it would not show."
    rest, dropped = given.without_trained(data, trained)
    if dropped and not again and _has_changed(stage, record, trained):
        raise _changed(stage)
    if rest is None or (again and not dropped and not _has_own_split(given, trained)):
        raise InputError(f"The run was trained on all of {named}. {_REMEDY}")
    if not dropped:
        return rest, ""
    return rest, f"{len(dropped):,} that the run trained on are left out: {name_some(dropped, 3)}."


def _validation_data(stage: Stage[Any, Any], record: Record | None) -> Dataset:
    """Return the run's validation split. With a `record`, it must still be the one held out."""
    require_data(stage.config)
    splits = stage.training_data()
    if splits.val is None:
        raise InputError("This run had no validation data. Name data to score with --data.")
    if record and _has_changed(stage, record, splits.train):
        whole = _trained_examples(stage, splits=False)
        if whole is not None and len(whole) > len(splits.train):  # so graphkit chose the split
            raise _changed(stage)
    return splits.val


def _split_again(stage: Stage[Any, Any], record: Record, paths: Sequence[Path]) -> Splits | None:
    """Return the data at `paths` split as in the run, if it is the run's training data; else None.

    It is recognised by its content, so it may have moved. `val` is None if the run held none of it
    out, because it had other validation data or too little.
    """
    has_other_validation = bool(stage.config.data.val_paths)
    with suppress(InputError), collected():  # data that is only meant for scoring may not split
        again = _on(stage, paths, splits=not has_other_validation)
        splits = again.training_data()
        if len(splits.train) == record.examples:
            identity = DataIdentity.of(again, Splits(splits.train))
            if identity.has_same_training_data(record):
                return Splits(splits.train, None if has_other_validation else splits.val)
    return None


def _trained_examples(stage: Stage[Any, Any], splits: bool = True) -> Dataset | None:
    """Return the run's training set as it is now, or None if it cannot be read.

    Without `splits`, nothing is held out of it.
    """
    options = stage.config.data
    with suppress(InputError), collected():
        return _on(stage, options.paths, splits and not options.val_paths).training_data().train
    return None


def _on(stage: Stage[Any, Any], paths: Sequence[Path], splits: bool) -> Stage[Any, Any]:
    """Return `stage` on the data at `paths`, of which it holds examples out only if it `splits`."""
    # A stage that has validation data holds nothing out, and any path will do to say so.
    return stage.with_data(paths, () if splits else paths)


def _has_changed(stage: Stage[Any, Any], record: Record, trained: Dataset) -> bool:
    """Return whether `trained` has more, fewer or reordered examples than when `record` was saved.

    A correction inside an example moves none across the split, and does not count.
    """
    if record.examples is None or record.reading < READING:
        return False
    # Other settings, such as a size or a window, make other examples of the same files.
    stored = leaves(with_settled_keys(type(stage.config), record.config))
    now = leaves(stage.config.model_dump(mode="json"))
    if any(stored.get(key, now[key]) != now[key] for key in now if key.startswith(_SHAPING)):
        return False
    found = len(trained), first_example_checksum(stage, trained)
    return found != (record.examples, record.data_checksum)


def _changed(stage: Stage[Any, Any]) -> InputError:
    return InputError(
        f"{name_some(map(str, stage.config.data.paths))} has changed since this checkpoint, so the "
        f"examples that it was trained on cannot be told from the others. {_REMEDY}"
    )


def _has_own_split(given: Stage[Any, Any], trained: Dataset) -> bool:
    """Return whether the data of `given` brings validation examples besides all of `trained`."""
    with collected():
        splits = given.training_data()
    return splits.val is not None and len(splits.train) == len(trained)
