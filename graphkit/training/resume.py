"""What may change between a checkpoint and the command that resumes it."""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from graphkit.config import Config, with_settings
from graphkit.config.nested import flatten, leaves
from graphkit.config.options import ValidationOptions
from graphkit.config.resolve import ignored_among, validate_config, with_settled_keys
from graphkit.data.dataset import Dataset, example_bytes, indices_to_score, spread
from graphkit.errors import InputError
from graphkit.notices import Notice, notify, warn
from graphkit.runs.log import Log
from graphkit.runs.wording import change_text, setting_text
from graphkit.runtime import core_count
from graphkit.stage import registry
from graphkit.stage.base import Group, Stage
from graphkit.stage.data_identity import DataIdentity
from graphkit.stage.names import short_name
from graphkit.weights.record import Change, Digest, Record

#: Keys, or whole sections, that do not change what an update computes.
_FREE = ("stage", "preset", "train", "devices", "input", "summaries", "validation", "checkpoints")
_DATA_PATHS = ("data.paths", "data.val_paths")
_RATE_KEYS = ("optimizer.learning_rate", "optimizer.schedule.")
_VALIDATION_SAMPLE = 64
#: Prefixes of the keys in `_FREE` whose changes are recorded, and marked on a run's curves.
_RECORDED = (
    *("train.", "validation.", "checkpoints.every", "summaries.log_every", "data.val_paths"),
    *("devices.gpus", "devices.towers", "devices.precision", "devices.sync_batch_norm"),
)


def thread_count(config: Config) -> int:
    """Return the number of threads per op: `devices.threads`, or else one per core."""
    return config.devices.threads or core_count()


def stored_config(config: Config, record: Record, run: object) -> Config:
    """Return `record`'s config, validated.

    Raise `InputError` if its stage is not `config`'s. `run` is the run's folder, or anything else
    whose `str` names it in messages.
    """
    stage = short_name(record.config["stage"])
    if stage != short_name(config.stage):
        raise InputError(f"{run} holds a run of stage {stage}. Choose another --run-dir.")
    config_class = registry.config_class(config.stage)
    layers = [("", config.defaults), (str(run), with_settled_keys(config_class, record.config))]
    return validate_config(config_class, layers)


def keep_batch(config: Config, stored: Config, batch_was_given: bool) -> Config:
    """Return `config` with the batch size that keeps `stored`'s number of examples per update.

    If `batch_was_given` by the user and makes another number, raise `InputError`.
    """
    total, accumulate = stored.examples_per_update, config.train.accumulate
    divided = divide_batch(config, total)
    if batch_was_given and config.examples_per_update != total:
        raise InputError(
            f"This run makes each update from {total} examples, but train.batch_size "
            f"{config.batch_size} x train.accumulate {accumulate} is {config.examples_per_update}. "
            f"Use --batch-size {total // accumulate}, or another --run-dir."
        )
    return divided


def divide_batch(config: Config, total: int) -> Config:
    """Return `config` with the batch size that makes `total` examples per update.

    Raises `InputError` if `total` does not divide among the towers and micro-batches.
    """
    towers, accumulate = config.devices.tower_count, config.train.accumulate
    if total % (towers * accumulate):
        raise InputError(
            f"This run makes each update from {total} examples, which do not divide among "
            f"{towers} towers x {accumulate} micro-batches. Choose counts that divide {total}."
        )
    return with_settings(config, {"train.batch_size": total // accumulate})


def note_kept_batch(asked: Config, kept: Config, stored: Config) -> None:
    """Tell the user if `keep_batch` changed the batch size from `asked`'s to `kept`'s.

    It is a warning only if the requested value differs from the run's `stored` one.
    """
    if asked.batch_size == kept.batch_size:
        return
    key = "batch_size" if asked.train.batch_size else "batch_per_tower"
    value = getattr(asked.train, key)
    text = (
        f"train.{key} = {value} would make each update from {asked.examples_per_update} examples, "
        f"but a resume keeps the run's {kept.examples_per_update}, so the batch size is "
        f"{kept.batch_size}. For another batch, start a new run with --init-from."
    )
    notify(Notice(text, warning=value != getattr(stored.train, key)))


def validation_digest(data: Dataset | None, options: ValidationOptions) -> Digest:
    """Return the count and a checksum of the examples of `data` that validation scores.

    The checksum covers the contents of a sample, so moving the files does not change it.
    """
    if data is None:
        return Digest(count=0, checksum=0)
    scored, checksum = indices_to_score(len(data), options.examples, options), len(data) % 2**32
    for index in (scored[place] for place in spread(len(scored), _VALIDATION_SAMPLE)):
        checksum = zlib.crc32(example_bytes(data.example, index), checksum)
    return Digest(count=len(scored), checksum=checksum)


def is_due(step: int, every: int) -> bool:
    """Return whether `step` is a multiple of `every`. An `every` of 0 means never."""
    return every > 0 and step % every == 0


def validates_at(step: int, config: Config) -> bool:
    """Return whether validation is due after `step`. It always is after the last."""
    return step == config.train.steps or is_due(step, config.validation.every)


def owes_validation(stored: Config, record: Record, log: Log) -> bool:
    """Return whether a validation was due at `record`'s step and did not succeed.

    `stored` and `log` are the run's config and log.
    """
    if record.owes_validation is not None:
        return record.owes_validation
    # Version 0.1.0 did not record that, so it is inferred from the log.
    was_validated = any(line["step"] == record.step for line in log.validations())
    return validates_at(record.step, stored) and bool(log.last_steps()) and not was_validated


def best_is_comparable(
    config: Config, stored: Config, record: Record, val: Dataset | None, data: DataIdentity
) -> bool:
    """Return whether validation will score the same examples as it did for `record.best`.

    `config`, `val` and `data` are this command's, and `stored` is the checkpoint's config.
    """
    if record.val_checksum not in (None, data.val):
        return False
    if record.validation:
        return record.validation == validation_digest(val, config.validation)
    # Early builds of 0.1.0 recorded no digest, so the settings are compared instead.
    length = 0 if val is None else len(val)
    counts = {min(c.validation.examples or length, length) for c in (config, stored)}
    return len(counts) == 1 and config.data.val_paths == stored.data.val_paths


def changes_at(step: int, stored: Config, config: Config) -> list[Change]:
    """Return the allowed changes from `stored` to `config` that a resume at `step` records."""
    old, new = (leaves(one.model_dump(mode="json")) for one in (stored, config))
    return [
        Change(step=step, key=key, before=old.get(key), after=value)
        for key, value in new.items()
        if old.get(key) != value and (config.may_change(key) or key.startswith(_RECORDED))
    ]


def check_resume(
    stage: Stage[Any, Any],
    stored: Config,
    record: Record,
    data: DataIdentity,
    run: object,
) -> None:
    """Raise `InputError` if the stage's config differs from `stored` in a key that may not change.

    Allowed changes, such as to the learning rate or the data, are reported as notices. `stored` is
    the config in `record`, that of the resumed checkpoint. `data` identifies the current data.
    `run` is the run's folder, or anything else whose `str` names it in messages.
    """
    config = stage.config
    new, old = flatten(config.model_dump(mode="json")), flatten(stored.model_dump(mode="json"))
    same_data = data.has_same_training_data(record)
    settled = stage.settle_resume(stored)
    # If the two are different models, the key that selects one says more than all the others.
    dropped = ignored_among(config, old) | ignored_among(stored, new)
    changed = [
        f"  {key}: {setting_text(old.get(key))} -> {setting_text(new.get(key))}"
        for key in {**old, **new}
        if old.get(key) != new.get(key)
        and key not in dropped
        and key.partition(".")[0] not in _FREE
        and key not in settled
        and not config.may_change(key)
        and not (key in _DATA_PATHS and same_data)  # the same files in another place
        and not (key.startswith("init.") and config.init.source in (None, "none"))
    ]
    if changed:
        raise InputError(
            f"{run} holds a run with other settings:\n" + "\n".join(changed[:12]) + "\n"
            "Those settings cannot change in a run. Resume with --run-dir alone, which keeps the "
            "run's settings; or start from its weights with --init-from, in another --run-dir."
        )
    if not same_data:
        warn(
            f"The training data has changed since the checkpoint ({record.examples} examples "
            f"then, {data.examples} now), so this resume is not exact. Unless examples were only "
            "appended, any that are held out of it may include trained ones."
        )
    pooled = config.devices.sync_batch_norm
    if pooled != stored.devices.sync_batch_norm and config.devices.tower_count > 1:
        warn(
            f"The run was trained {'without' if pooled else 'with'} --sync-batch-norm and goes on "
            f"{'with' if pooled else 'without'} it, which changes its batch statistics."
        )
    if record.threads not in (None, thread_count(config)):
        notify(
            Notice(
                f"The run used {record.threads} threads and now has {thread_count(config)}, "
                "which changes rounding. Set devices.threads to repeat it bit for bit.",
                warning=False,
            )
        )
    changes = changes_at(record.step, stored, config)
    if allowed := [change for change in changes if config.may_change(change.key)]:
        texts = "; ".join(map(change_text, allowed))
        notify(Notice(f"After step {record.step}, {texts}.", warning=False))
    if config.train.steps != stored.train.steps:
        notify(_steps_changed(config, stored, stage.groups()))


def rate_change_notices(
    changes: Sequence[Change], before: float | None, now: float
) -> Iterator[Notice]:
    """Yield a notice of the learning rate in effect, if a resume's `changes` concern it.

    `before` is the last logged rate, and `now` is that of the first resumed step. The notice is a
    warning if a schedule or the stage overrides the rate that the user gave.
    """
    rates = [change.after for change in changes if change.key == "optimizer.learning_rate"]
    if rates and now > 1.001 * rates[0]:
        yield Notice(
            f"The rate is {now:.3g}, above optimizer.learning_rate, because of its schedule. Lower "
            "the schedule's own rates too, such as optimizer.schedule.end_rate, or set "
            "optimizer.schedule.kind=fixed."
        )
    elif rates and now == before:
        yield Notice(
            f"The rate is still {now:.3g}: at this step, the schedule does not follow "
            "optimizer.learning_rate. Change the schedule too."
        )
    elif any(change.key.startswith(_RATE_KEYS) for change in changes):
        yield Notice(f"The rate, with its schedule, is now {now:.3g}.", warning=False)


def _steps_changed(config: Config, stored: Config, groups: Sequence[Group]) -> Notice:
    """Return a notice that `train.steps` changes: a warning if a schedule's period does too."""

    def periods(one: Config) -> dict[str, int]:
        own = {
            f"group {group.name}'s schedule": group.optimizer.schedule.period(one.train.steps)
            for group in groups
            if group.optimizer
            and group.optimizer.schedule != config.optimizer.schedule
            and "every_fraction" not in group.optimizer.schedule.idle_settings()
        }
        return one.schedule_periods() | own

    before, after = periods(stored), periods(config)
    moved = [
        f"The period of {name} changes with it, from {before[name]} to {period} steps, so its "
        "value may jump."
        for name, period in after.items()
        if before.get(name, period) != period
    ]
    text = f"train.steps changes from {stored.train.steps} to {config.train.steps}."
    return Notice(" ".join([text, *moved]), warning=bool(moved))
