"""What may change between a checkpoint and the command that resumes it."""

from typing import Any

from graphkit import registry
from graphkit.config import Config, validate_config, with_settings
from graphkit.config.resolve import flatten
from graphkit.errors import InputError
from graphkit.loaders import core_count
from graphkit.training.events import Notice
from graphkit.weights.record import Record

#: Keys, or whole sections, that do not change what an update computes.
_FREE = ("stage", "preset", "train", "devices", "input", "summaries", "validation", "checkpoints")
_DATA_PATHS = ("data.paths", "data.val_paths")


def thread_count(config: Config) -> int:
    return config.devices.threads or core_count()


def stored_config(config: Config, record: Record, run: object) -> Config:
    """The checkpoint's config, if it belongs to the same stage."""
    stage = registry.short_name(record.config["stage"])
    if stage != registry.short_name(config.stage):
        raise InputError(f"{run} holds a run of stage {stage}. Choose another --run-dir.")
    return validate_config(type(config), [("", config.defaults), (str(run), record.config)])


def keep_batch(config: Config, stored: Config, batch_was_given: bool) -> Config:
    """Divide the stored examples per update among the towers and micro-batches now asked for."""
    total, accumulate = stored.examples_per_update, config.train.accumulate
    towers = config.devices.tower_count
    if total % (towers * accumulate):
        raise InputError(
            f"This run makes each update from {total} examples, which do not divide among "
            f"{towers} towers x {accumulate} micro-batches. Choose counts that divide {total}."
        )
    if batch_was_given and config.examples_per_update != total:
        raise InputError(
            f"This run makes each update from {total} examples, but train.batch_size "
            f"{config.batch_size} x train.accumulate {accumulate} is {config.examples_per_update}. "
            f"Use --batch-size {total // accumulate}, or another --run-dir."
        )
    return with_settings(config, {"train.batch_size": total // accumulate})


def check_resume(
    config: Config, stored: Config, record: Record, examples: int, checksum: int, run: object
) -> list[Notice]:
    """Refuse a change to what is being trained; describe the changes that are allowed."""
    new, old = flatten(config.model_dump(mode="json")), flatten(stored.model_dump(mode="json"))
    same_data = (examples, checksum) == (record.examples, record.data_checksum)
    changed = [
        f"  {key}: {_shown(old.get(key))} -> {_shown(new.get(key))}"
        for key in {**old, **new}
        if old.get(key) != new.get(key)
        and key.partition(".")[0] not in _FREE
        and not (key in _DATA_PATHS and same_data)  # the same files in another place
        and not (key.startswith("init.") and config.init.source is None)
    ]
    if changed:
        raise InputError(
            f"{run} holds a run with other settings:\n" + "\n".join(changed[:12]) + "\n"
            "Repeat its settings to resume it (--config with its config.yaml does that), or "
            "choose another --run-dir; --init-from starts a new run from its weights."
        )
    notices = []
    if not same_data:
        notices.append(
            Notice(
                f"The training data has changed since the checkpoint ({record.examples} examples "
                f"then, {examples} now), so this resume is not exact."
            )
        )
    if record.threads not in (None, thread_count(config)):
        notices.append(
            Notice(
                f"The run used {record.threads} threads and now has {thread_count(config)}, "
                "which changes rounding. Set devices.threads to repeat it bit for bit.",
                warning=False,
            )
        )
    if config.train.steps != stored.train.steps:
        notices.append(Notice(_steps_changed(config, stored), warning=False))
    return notices


def _steps_changed(config: Config, stored: Config) -> str:
    text = f"train.steps changes from {stored.train.steps} to {config.train.steps}."
    schedule = config.optimizer.schedule
    before, after = stored.schedule_period, config.schedule_period
    if before == after or schedule.kind in ("fixed", "piecewise"):
        return f"{text} The learning-rate schedule does not depend on it."
    return (
        f"{text} The period of the {schedule.kind} learning-rate schedule changes with it, from "
        f"{before} to {after} steps, so the rate may jump. optimizer.schedule.every fixes the "
        "period from the start of a run."
    )


def _shown(value: Any) -> str:
    return "none" if value in (None, []) else str(value)
