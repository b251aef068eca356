"""What a `train` command asks for, given what its run folder holds. TensorFlow is not loaded."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from graphkit.config import Config, with_settings
from graphkit.config.nested import leaves
from graphkit.config.resolve import (
    describe_unused,
    ignored_among,
    read_file,
    typed_keys,
    unused_among,
    with_scaled_rates,
)
from graphkit.errors import InputError
from graphkit.runs.activity import Activity
from graphkit.runs.folder import RunFolder, run_path
from graphkit.runs.fork import Fork
from graphkit.runs.wording import setting_text
from graphkit.stage.names import short_name
from graphkit.stage.settings import Settings, StageName, given_keys, named_stage
from graphkit.stage.stored_settings import read_record
from graphkit.stage.trusted_settings import require_trusted_config
from graphkit.training import resume
from graphkit.trusted import require_inside
from graphkit.weights.record import Record

AUTO = "auto"
_BATCH = "train.batch_size"
_KINDS_OF_TOWER = ("devices.gpus", "devices.towers")


@dataclass(frozen=True)
class Request:
    """A `train` command's resolved config, the settings that the user gave, and its run folder."""

    config: Config
    settings: Settings
    folder: RunFolder
    #: Whether `settings` apply on top of the run's own, and not on top of a preset.
    continues: bool = False
    #: Whether the user gave `--batch-size auto`.
    finds_batch: bool = False
    fork: Fork | None = None

    @property
    def gives_batch(self) -> bool:
        """Whether the command line sets `train.batch_size`."""
        return _BATCH in _typed(self.settings)

    def with_batch(self, values: Mapping[str, int]) -> "Request":
        """Return a copy with the result of `find_batch` applied, as if the user had typed it.

        `values` holds "train.batch_size" and "train.accumulate", under those keys.
        """
        settings = replace(self.settings, values={**self.settings.values, **values})
        return replace(self, config=with_settings(self.config, values), settings=settings)

    def earlier(self) -> "Request | None":
        """Return the request for the stage that a new run trains first, or None."""
        if self.fork or (config := self.settings.resolve_earlier(self.config)) is None:
            return None
        folder = RunFolder(self.folder.path / short_name(config.stage))
        require_inside(folder.path, self.folder.path)
        if self.continues:
            if (stored := folder.current_settings()) is None:
                raise InputError(
                    f"{folder.path} is gone, and with it the earlier stage's settings. Repeat the "
                    "command that began the run."
                )
            resolved = _without_clashes(self.settings).resolve_earlier(self.config, stored)
            config = _with_stored_batch(resolved or config, self.settings, stored)
        require_trusted_config(config)
        return replace(self, config=config, folder=folder)

    def unused_setting_warnings(self) -> list[str]:
        """Return warnings about the user's settings that have no effect."""
        if not self.continues:
            return self.settings.unused_setting_warnings(self.config)
        typed = _typed(self.settings)  # the run's own were reported when it began
        return describe_unused(unused_among(self.config, typed))

    def with_schedule_of(self, stored: Config) -> Config:
        """Return the config with `stored`'s learning rate, schedule and clipping.

        Values that the user gave are kept. Without this, repeating a run's first command would undo
        every change made since.
        """
        if self.continues or self.config.preset != stored.preset:
            return self.config
        given = given_keys(self.config, self.settings)
        kept = leaves(stored.model_dump()).items()
        config = with_settings(
            self.config, {k: v for k, v in kept if stored.may_change(k) and k not in given}
        )
        rate_keys = [k for k in config.schedule_rates if stored.may_change(k) and k not in given]
        return with_scaled_rates(config, stored.optimizer.learning_rate, rate_keys)

    def with_settled_keys_of(
        self, config: Config, stored: Mapping[str, Any], prefix: str = ""
    ) -> Config:
        """Return `config` with the `settled_keys` of a run's nested `stored` config.

        Keys that the user gave keep their values, as do those that do not start with `prefix`.
        """
        given, values = given_keys(config, self.settings), leaves(stored)
        kept = {
            key: values.get(key, former)
            for key, former in config.settled_keys.items()
            if key.startswith(prefix) and key not in given
        }
        return with_settings(config, kept)

    def record_of_start(self) -> Record | None:
        """Return the record of the weights that a new run starts from, if they have one yet."""
        with suppress(InputError):  # the source may be no file, and a bad one is reported later
            if earlier := self.earlier():
                return earlier.folder.newest_record()
            if self.config.init.source not in (None, "none"):
                return read_record(Path(str(self.config.init.source)))
        return None

    def unused_edits(self, stored: Config, config: Config) -> list[str]:
        """Return, as "key=value", the edits to the run's `config.yaml` that this command ignores.

        They are the values that match neither the checkpoint's `stored` config nor the new
        `config`.
        """
        if self.continues:
            return []
        old, new = (leaves(one.model_dump(mode="json")) for one in (stored, config))
        in_file = leaves(self.folder.current_settings() or {})
        skipped = _typed(self.settings).union(ignored_among(config, in_file))
        return [
            f"{key}={setting_text(value)}"
            for key, value in in_file.items()
            if key not in skipped and value not in (old.get(key), new.get(key))
        ]


def make_request(
    stage: StageName | None, settings: Settings, run_dir: str | Path | None, fork: str | Path | None
) -> Request:
    """Return the `Request` to train `stage` in `run_dir` (default `runs/<stage>`), or resume it.

    With `stage` and no `fork`, `settings` apply on top of a preset. Otherwise they apply on top of
    the settings of the run that is resumed or forked. `fork` is another run or its checkpoint, to
    continue in `run_dir`.
    """
    finds_batch = settings.values.get(_BATCH) == AUTO
    if finds_batch:
        settings = replace(
            settings, values={k: v for k, v in settings.values.items() if k != _BATCH}
        )
    if stage is not None and fork is None:
        config = settings.resolve(stage)
        require_trusted_config(config)
        return Request(config, settings, RunFolder(run_path(config, run_dir)), False, finds_batch)
    if run_dir is None:
        raise InputError(
            "--fork needs --run-dir, to name the new run's folder."
            if fork
            else "Give --stage to start a run, or --run-dir to resume one."
        )
    folder = RunFolder(Path(run_dir))
    origin = _pending_fork(Fork.of(Path(fork)), folder) if fork else None
    stored = origin.record.config if origin else _settings_to_resume(folder)
    file = None if origin else folder.settings_file()
    if settings.preset not in (None, stored["preset"]):
        raise InputError(
            f"This run has the preset {stored['preset']}, not {settings.preset}. Leave out "
            "--preset, or start a new run with --stage and another --run-dir."
        )
    name = stored["stage"] if stage is None else named_stage(stage)
    layered = _without_clashes(settings)
    # The run's config.yaml is passed as a file, so that an error in an edited one names it.
    layered = replace(layered, files=[*filter(None, [file]), *settings.files])
    config = layered.resolve_stored(name, stored if origin else folder.stored_settings())
    require_trusted_config(config)
    last = leaves(stored) if origin else _last_used(folder)
    if file:
        config = _with_rates_of_file_scaled(config, settings, file, last)
    # Version 0.1.0 stored the keys that apply to one command only, so they are reset here.
    resets = {k: v for k, v in config.for_one_command.items() if last.get(k, v) != v}
    config = with_settings(
        config, {k: resets[k] for k in resets.keys() - given_keys(config, settings)}
    )
    config = _with_stored_batch(config, settings, stored)
    if origin and config.train.steps <= origin.record.step:
        raise InputError(
            f"{fork} is at step {origin.record.step}, so a fork that ends at step "
            f"{config.train.steps} has nothing to do. Give a larger --steps."
        )
    return Request(config, settings, folder, True, finds_batch, origin)


def _pending_fork(fork: Fork, folder: RunFolder) -> Fork | None:
    """Return `fork`, or None if `folder` already holds it, so that the same command resumes.

    Raises `InputError` if `folder` holds another run.
    """
    if (record := folder.newest_record()) is None:
        return fork
    if not fork.is_origin_of(record):
        raise InputError(f"{folder.path} holds another run. Give --fork a new --run-dir.")
    return None


def _settings_to_resume(folder: RunFolder) -> dict[str, Any]:
    """Return the nested settings of the run in `folder`. Raise `InputError` if there are none."""
    if settings := folder.current_settings():
        return settings
    if folder.holds_run():
        raise InputError(
            f"{folder.path} does not say which stage it is for. Repeat the command that began it."
        )
    raise InputError(f"{folder.path} holds no run to resume. Add --stage to start one there.")


def _typed(settings: Settings) -> set[str]:
    """Return the dotted keys given on the command line, by named flags or `--set`."""
    return {*settings.values, *typed_keys(settings.overrides)}


def _last_used(folder: RunFolder) -> dict[str, Any]:
    """Return the newest checkpoint's settings by dotted key, with any unsaved changes since."""
    record, activity = folder.newest_record(), Activity.read(folder.activity)
    if record is None:
        return {}
    changes = [c for c in (activity.changes if activity else ()) if c.step == record.step]
    return leaves(record.config) | {change.key: change.after for change in changes}


def _with_rates_of_file_scaled(
    config: Config, settings: Settings, file: Path, before: Mapping[str, Any]
) -> Config:
    """Return `config` with the schedule's rates from `file` scaled to its learning rate.

    `file` is the run's `config.yaml`, which lists every rate although the user has not given them.
    A rate that still has its value in `before`, the settings last used by dotted key, is scaled
    from the learning rate there. An edited rate is scaled from the file's learning rate.
    """
    stated, given = leaves(read_file(file)), given_keys(config, settings)
    now = leaves(config.model_dump(mode="json"))
    for key in config.schedule_rates:
        if key in stated and key not in given:
            source = before if before.get(key) == now[key] else stated
            with suppress(KeyError, TypeError, ValueError):  # a bad edit that a flag overrides
                former = float(source["optimizer.learning_rate"])
                config = with_scaled_rates(config, former, [key])
    return config


def _without_clashes(settings: Settings) -> Settings:
    """Return `settings` with values added that reset stored settings which should not carry over.

    They are profiling, the batch size and, if the user gave `--num-gpus` or `--towers`, the other
    of those two.
    """
    typed = _typed(settings)
    cleared: dict[str, Any] = {"summaries.profile": False, _BATCH: None}
    if typed.intersection(_KINDS_OF_TOWER):
        cleared |= dict.fromkeys(_KINDS_OF_TOWER)
    untyped = {key: value for key, value in cleared.items() if key not in typed}
    return replace(settings, values={**untyped, **settings.values})


def _with_stored_batch(config: Config, settings: Settings, stored: Any) -> Config:
    """Return `config` with the examples per update of the run's nested `stored` settings.

    If the user gave a batch size that divides them, the accumulation is adjusted; if none, the
    batch size is.
    """
    typed, train = _typed(settings), stored["train"]
    if not train.get("batch_size"):
        return config
    total = train["batch_size"] * train["accumulate"]
    if _BATCH not in typed:
        return resume.divide_batch(config, total)
    if "train.accumulate" in typed or total % config.batch_size:
        return config
    return with_settings(config, {"train.accumulate": total // config.batch_size})
