"""The run folder: its lock, `config.yaml` and `metrics.jsonl`."""

import fcntl
import itertools
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from graphkit.config import Config
from graphkit.config.resolve import CONFIG_FORMAT
from graphkit.errors import InputError
from graphkit.formats.figures import json_ready
from graphkit.formats.files import read_bytes, write_atomically
from graphkit.formats.outputs import Outputs
from graphkit.notices import warn
from graphkit.stage.registry import short_name
from graphkit.training.checkpoints import Checkpoints
from graphkit.weights.locate import CHECKPOINT_FOLDER, checkpoint_prefix, part, saved_steps
from graphkit.weights.record import Record

_HEADER = "# The settings of a graphkit run. This file also works as --config.\n"
REPORT_OPENING = '<!doctype html><html lang="en"><meta charset="utf-8"><title>graphkit '


def run_path(config: Config, given: str | Path | None) -> Path:
    return Path(given or Path("runs", short_name(config.stage)))


def config_text(config: Config) -> str:
    return _with_header({"format": CONFIG_FORMAT, **config.model_dump(mode="json")})


def _with_header(settings: Mapping[str, Any]) -> str:
    return _HEADER + yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def _opens_as(file: Path, opening: bytes) -> bool:
    """Whether a file starts with `opening`, or is as much of that as a kill let it become."""
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        return opening.startswith(opened.read(len(opening)))


class RunFolder:
    """Nothing inside names the folder itself, so it can be moved or copied."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.checkpoints = path / CHECKPOINT_FOLDER
        self.state = path / "state.sqlite"
        self.report = path / "report.html"
        self.traces = path / "traces"
        self.lock = path / ".lock"

    def require_ours(self, last_step: int) -> None:
        """Refuse a folder in which a run up to `last_step` would replace somebody else's files."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give a folder as --run-dir.")
        checkpoints = Checkpoints(self.checkpoints)
        saved = checkpoints.has_own()
        begun = saved or self._has_own_config()

        def recognise(file: Path) -> bool:
            if file == self.metrics:
                return saved or (begun and (bool(self.logged()) or _opens_as(file, b'{"step"')))
            if file == self.report:
                return _opens_as(file, REPORT_OPENING.encode())
            if file == self.lock:
                return _opens_as(file, b"process ")
            return begun

        outputs = Outputs(flag="--run-dir", recognise=recognise)
        own = (self.config, self.metrics, self.report, self.state, self.lock, checkpoints.staging)
        for file in (*own, *self.traces.glob("step-*.json")):
            outputs.plan(file)
        checkpoints.require_own_records()
        if not begun:
            checkpoints.require_free(range(1, last_step + 1), variables=None)

    def _has_own_config(self) -> bool:
        """A copy to which the user has added comments, or a layout of their own, is theirs."""
        if not (self.config.is_file() and _opens_as(self.config, _HEADER.encode())):
            return False
        content = read_bytes(self.config)
        try:
            return content == _with_header(yaml.safe_load(content)).encode()
        except yaml.YAMLError:
            return False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder. The system frees the lock when its process ends, however it ends."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            file = self.lock.open("a+")
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another --run-dir."
            ) from None
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.seek(0)
                raise InputError(
                    f"{self.path} is in use by another run ({file.read().strip()}). "
                    "Wait for it, or choose another --run-dir."
                ) from None
            file.truncate(0)
            os.write(file.fileno(), f"process {os.getpid()} on {os.uname().nodename}\n".encode())
            yield

    def write_config(self, config: Config) -> None:
        """A `config.yaml` that the user edited or put there is kept under another name."""
        content = config_text(config).encode()
        is_runs_own = self.metrics.exists() and self._has_own_config()
        if self.config.is_file() and not is_runs_own and read_bytes(self.config) != content:
            names = (self.path / f"config.before-{number}.yaml" for number in itertools.count(1))
            kept = self.config.rename(next(name for name in names if not name.exists()))
            warn(f"{self.config} now has the run's settings. Yours is kept as {kept}.")
        write_atomically(self.config, content)

    def stored_settings(self) -> dict[str, Any] | None:
        """The config in the newest checkpoint record that can be read."""
        for step in reversed(saved_steps(self.checkpoints)):
            with suppress(InputError):
                return Record.read(part(checkpoint_prefix(self.checkpoints, step), ".json")).config
        return None

    def log(self, step: int, split: str, values: Mapping[str, Any]) -> None:
        line = json.dumps(json_ready({"step": step, "split": split, **values}))
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(line + "\n")

    def logged(self) -> list[dict[str, Any]]:
        """Every whole line of the log. A kill may have torn the last one."""
        lines = []
        for text in self.metrics.read_bytes().splitlines() if self.metrics.exists() else []:
            try:
                line = json.loads(text)
            except ValueError:
                continue
            if isinstance(line, dict) and {"step", "split"} <= line.keys():
                lines.append(line)
        return lines

    def rewind_log(self, step: int) -> None:
        """Drop the lines after `step`, which are about to be written again."""
        kept = [json.dumps(line) + "\n" for line in self.logged() if line["step"] <= step]
        write_atomically(self.metrics, "".join(kept).encode())
