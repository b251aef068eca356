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
from graphkit.stage.data_identity import DataIdentity
from graphkit.stage.names import short_name
from graphkit.stage.settings import require_data
from graphkit.weights.record import READING, Record

#: The keys that may shape a run's examples, apart from those that say where its files are.
_SHAPING, _PLACES = ("seed", "data.", "model.", "train."), ("paths", "root", "accept_changes")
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
    if record:
        _require_own_split(stage, record)
    if not paths:
        return _validation_data(stage, record), ""
    given = _on(stage, paths, splits=True)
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
    if dropped and not again and _has_changed(stage, record):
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
    if record and _has_changed(stage, record):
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
        as_trained = _as_trained(again, record)
        splits = as_trained.training_data()
        if len(splits.train) == record.examples:
            identity = DataIdentity.of(as_trained, Splits(splits.train))
            if identity.has_same_training_data(record):
                splits = splits if as_trained is again else again.training_data()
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
    return stage.with_changes({"data.paths": paths, "data.val_paths": () if splits else paths})


def _changed_settings(stage: Stage[Any, Any], record: Record) -> dict[str, Any]:
    """Return the run's value of each key that shapes its examples, and that `stage` has changed."""
    stored = leaves(with_settled_keys(type(stage.config), record.config))
    now = leaves(stage.config.model_dump(mode="json"))
    shaping = (key for key in now if key.startswith(_SHAPING) and not key.endswith(_PLACES))
    return {key: stored[key] for key in shaping if stored.get(key, now[key]) != now[key]}


def _as_trained(stage: Stage[Any, Any], record: Record) -> Stage[Any, Any]:
    """Return `stage` with the settings under which `record`'s checksums were taken."""
    settings = _changed_settings(stage, record)
    return stage.with_changes(settings) if settings else stage


def _require_own_split(stage: Stage[Any, Any], record: Record) -> None:
    """Raise InputError if the settings ask for another split than the run's."""
    if keys := [key for key in _changed_settings(stage, record) if key.startswith("data.split_")]:
        raise InputError(
            f"Another {name_some(keys)} would hold out examples that the run trained on. Leave it "
            "out, or add --include-trained for a score that may flatter the model."
        )


def _has_changed(stage: Stage[Any, Any], record: Record) -> bool:
    """Return whether the run's training data and its validation data both differ from `record`'s.

    While either is as it was, no example can have crossed from one to the other. The result is
    False where the checksums cannot be compared, as for another stage or older readers.
    """
    if record.reading < READING or short_name(record.config["stage"]) != short_name(
        stage.config.stage
    ):
        return False
    with suppress(InputError), collected():
        as_trained = _as_trained(stage, record)
        identity = DataIdentity.of(as_trained, as_trained.training_data())
        has_same_held_out = not stage.config.data.val_paths and record.val_checksum == identity.val
        return not (
            identity.has_same_training_data(record)
            or (identity.val is not None and has_same_held_out)
        )
    return False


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
