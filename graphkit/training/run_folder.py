"""The run folder: its lock, `config.yaml` and `metrics.jsonl`."""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from graphkit.config import Config
from graphkit.config.resolve import CONFIG_FORMAT
from graphkit.errors import InputError
from graphkit.formats.figures import json_ready
from graphkit.formats.files import write_atomically
from graphkit.weights.locate import CHECKPOINT_FOLDER

_HEADER = "# The settings of a graphkit run. This file also works as --config.\n"


def config_text(config: Config) -> str:
    content = {"format": CONFIG_FORMAT, **config.model_dump(mode="json")}
    return _HEADER + yaml.safe_dump(content, sort_keys=False, allow_unicode=True)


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

    def require_ours(self) -> None:
        """Refuse a folder in which a run would overwrite somebody else's files."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give a folder as --run-dir.")
        if self.config.is_file() and b"\nformat:" in self.config.read_bytes():
            return
        for file in (self.config, self.metrics, self.report, self.state):
            if file.exists():
                raise InputError(
                    f"{file} is not from a graphkit run and would be overwritten. "
                    "Choose another --run-dir."
                )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder. The system frees the lock when its process ends, however it ends."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            file = (self.path / ".lock").open("a+")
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
        write_atomically(self.config, config_text(config).encode())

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
