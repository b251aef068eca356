"""The run folder: its lock, its settings, and which files in it are its own."""

import itertools
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import yaml

from graphkit.config import Config
from graphkit.config.resolve import CONFIG_FORMAT
from graphkit.config.yaml_text import MAX_STORED_BYTES, read_typed
from graphkit.errors import InputError
from graphkit.formats.files import (
    list_folders,
    read_bytes,
    starts_with,
    with_line_feeds,
    write_atomically,
)
from graphkit.formats.html import OPENING
from graphkit.formats.locks import holding, is_held, this_process
from graphkit.formats.outputs import Outputs
from graphkit.notices import warn
from graphkit.runs.activity import Activity
from graphkit.runs.checkpoints import Checkpoints
from graphkit.runs.log import Log
from graphkit.stage.names import short_name
from graphkit.trusted import require_inside
from graphkit.weights.locate import CHECKPOINT_FOLDER, checkpoint_prefix, part, saved_steps
from graphkit.weights.record import Record

_HEADER = "# The settings of a graphkit run. This file also works as --config.\n"
#: How `report.html` starts in early builds of 0.1.0.
_EARLY_REPORT_OPENING = b'<!doctype html><html lang="en"><meta charset="utf-8"><title>graphkit '


def run_path(config: Config, given: str | Path | None) -> Path:
    """Return the run folder: the `given` one, or else `runs/<stage>`."""
    return Path(given or Path("runs", short_name(config.stage)))


def config_text(config: Config) -> str:
    """Return `config` as the text of a run's `config.yaml`."""
    return _with_header({"format": CONFIG_FORMAT, **config.model_dump(mode="json")})


def _with_header(settings: Mapping[str, Any]) -> str:
    return _HEADER + yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def _opens_as(file: Path, opening: bytes) -> bool:
    """Return whether `file` starts with `opening`, or was cut short within it."""
    return starts_with(file, opening, or_part=True)


class RunFolder:
    """The paths and contents of one run's folder, which need not exist yet.

    Nothing inside names the folder itself, so it can be moved or copied.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.checkpoints = path / CHECKPOINT_FOLDER
        self.state = path / "state.sqlite"
        self.report = path / "report.html"
        self.traces = path / "traces"
        self.lock = path / ".lock"
        self.activity = path / "graphkit-status.json"
        self.log = Log(self.metrics)

    def holds_run(self) -> bool:
        """Return whether a run has begun here, even if only its earlier stage has."""
        if self.metrics.is_file() and self.settings_file():
            return True
        return Checkpoints(self.checkpoints).has_own() or self.earlier_run() is not None

    def earlier_run(self) -> "RunFolder | None":
        """Return the subfolder of the stage that is trained before this one, or None."""
        if not (self.lock.is_file() and _opens_as(self.lock, b"process ")):
            return None
        for folder in map(RunFolder, list_folders(self.path)):
            settings = folder.current_settings()
            if settings and short_name(settings["stage"]) == folder.path.name:
                return folder
        return None

    def require_ours(self, last_step: int) -> None:
        """Raise `InputError` if a run up to `last_step` would replace somebody else's files."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give a folder as --run-dir.")
        # Writes to these would follow a link. The other files are replaced whole, link and all.
        for own in (self.lock, self.metrics, self.state, self.checkpoints, self.traces):
            require_inside(own, self.path)
        checkpoints = Checkpoints(self.checkpoints)
        saved = checkpoints.has_own()
        begun = saved or self._has_own_config()

        def recognise(file: Path) -> bool:
            if file == self.metrics:
                return saved or (begun and (_opens_as(file, b'{"step"') or bool(self.log.lines())))
            if file == self.report:
                return any(_opens_as(file, o) for o in (OPENING.encode(), _EARLY_REPORT_OPENING))
            if file == self.activity:
                return _opens_as(file, b'{\n "format"')
            if file == self.lock:
                return _opens_as(file, b"process ")
            return begun

        outputs = Outputs(flag="--run-dir", recognise=recognise)
        files = (self.config, self.metrics, self.report, self.state, self.lock, checkpoints.staging)
        for file in (*files, self.activity, *self.traces.glob("step-*.json")):
            outputs.plan(file)
        checkpoints.require_own_records()
        if not begun:
            checkpoints.require_free(range(1, last_step + 1), variables=None)

    def _has_own_config(self) -> bool:
        """Return whether `config.yaml` is laid out exactly as graphkit writes it.

        A copy with the user's comments or layout counts as theirs.
        """
        if not (self.config.is_file() and _opens_as(self.config, _HEADER.encode())):
            return False
        try:
            return self._config_bytes() == _with_header(read_typed(self.config)).encode()
        except InputError:
            return False

    def _config_bytes(self) -> bytes:
        return with_line_feeds(read_bytes(self.config, MAX_STORED_BYTES))

    def locked(self) -> AbstractContextManager[None]:
        """Return a context that holds the folder's lock, and raises if another run has it."""
        return holding(self.lock, f"{self.path} is in use by another run", "--run-dir")

    def is_locked(self) -> bool:
        return is_held(self.lock)

    def note_stopped(self) -> None:
        """Mark this process's run as stopped in the status file, just before an immediate exit."""
        with suppress(OSError, InputError):
            for run in filter(None, [self, self.earlier_run()]):
                activity = Activity.read(run.activity)
                if activity and activity.state == "running" and activity.process == this_process():
                    activity.changed(state="stopped", detail="").write(run.activity)

    def write_config(self, config: Config) -> None:
        """Write `config.yaml`. One that the user edited or put there is renamed, with a warning."""
        content = config_text(config).encode()
        is_runs_own = self.metrics.exists() and self._has_own_config()
        if self.config.is_file() and not is_runs_own and self._config_bytes() != content:
            names = (self.path / f"config.before-{number}.yaml" for number in itertools.count(1))
            kept = self.config.rename(next(name for name in names if not name.exists()))
            warn(f"{self.config} now has the run's settings. Yours is kept as {kept}.")
        write_atomically(self.config, content)
        self.metrics.touch()  # a log tells a run's own config from one that was copied here

    def newest_record(self) -> Record | None:
        """Return the newest checkpoint record that can be read, or None if there is none."""
        for step in reversed(saved_steps(self.checkpoints)):
            with suppress(InputError):
                return Record.read(part(checkpoint_prefix(self.checkpoints, step), ".json"))
        return None

    def stored_settings(self) -> dict[str, Any] | None:
        """Return the nested config in the newest checkpoint, or None if there is no checkpoint."""
        return record.config if (record := self.newest_record()) else None

    def settings_file(self) -> Path | None:
        """Return the path of `config.yaml` if a run wrote it, edited since or not.

        Otherwise None.
        """
        if not self.config.is_file():
            return None
        # Tools that edit YAML drop comments, so beside a checkpoint the header is not needed.
        has_header = _HEADER.strip().encode() in self._config_bytes()
        return self.config if has_header or Checkpoints(self.checkpoints).has_own() else None

    def current_settings(self) -> dict[str, Any] | None:
        """Return the nested settings of the last command, which may have saved no checkpoint.

        They come from `config.yaml`, or else from the newest checkpoint. None if neither is usable.
        """
        with suppress(InputError):
            if (file := self.settings_file()) and _has_status_keys(settings := read_typed(file)):
                return {key: value for key, value in settings.items() if key != "format"}
        stored = self.stored_settings()
        return stored if _has_status_keys(stored) else None


def _has_status_keys(settings: Any) -> bool:
    """Return whether `settings`, which may have been edited, have the keys that `status` reads."""
    match settings:
        case {"stage": str(), "train": {"steps": int()}, "devices": {}, "validation": {}}:
            return isinstance(settings["validation"].get("patience"), int | None)
    return False
